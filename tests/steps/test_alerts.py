"""Incidents that people acknowledge, assign and annotate, and those that escalate."""

import random

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, at, fix, result, seconds, stored, until

WORK = ["status", "dismissed", "assignedTo", "note"]


class Desk:
    """A live service with one incident step."""

    def __init__(self, name, open="n > 80", state=False, cluster=None, **options):
        self.service = gs.Service(name, state=state)
        self.flow = self.service.input(gs.inputs.Push(), FIX, name="feed").incident(open, name="speeding", **options)
        self.memory = self.flow.output(gs.outputs.Memory(last=10_000), name="seen")
        self.service.start(cluster=cluster)

    def push(self, *events):
        self.service.push("feed", list(events))
        return self.rows()

    def rows(self):
        self.service.flush()
        return self.memory.to_pandas()

    def work(self):
        return self.rows()[WORK].fillna("").to_numpy().tolist()


@pytest.mark.parametrize("open", ["n > 80", "n > 80 and coalesce(previous(n), 0) >= 0"])
def test_each_change_is_a_row_and_stays_on_the_later_rows(service, open):
    desk = Desk(service.name, open)
    (incident,) = desk.push(fix(0, n=90))["id"]
    desk.flow.assign(incident, "day shift")
    desk.flow.acknowledge(incident, by="night shift", note="called the bridge")
    desk.push(fix(10, n=90), fix(20, n=0))
    desk.service.annotate(incident, "")
    desk.push(fix(30, n=90))
    assert desk.work() == [
        ["Started", False, "", ""],
        ["Ongoing", False, "day shift", ""],
        *[["Ongoing", True, "night shift", "called the bridge"]] * 2,
        ["Ended", True, "night shift", "called the bridge"],
        ["Ended", True, "night shift", ""],
        ["Started", False, "", ""],
    ]
    rows = desk.rows()
    assert seconds(rows["timestamp"]) == [0, 0, 0, 10, 20, 20, 30]
    assert rows["description"][2].startswith("Acknowledged by night shift at 20")
    alerts = desk.service.alerts()
    assert alerts[["status", "dismissed"]].to_numpy().tolist() == [["Ongoing", False], ["Ended", True]]
    assert seconds(alerts["start"]) == [30, 0]
    assert alerts["step"].tolist() == ["speeding"] * 2


@pytest.mark.parametrize("drain", [True, False])
def test_work_outlasts_a_stop_and_a_crash_and_is_not_done_twice(service, folder, drain):
    desk = Desk(service.name, state="state")
    open, ended, _ = desk.push(fix(0, id="a", n=90), fix(0, id="b", n=90), fix(1, id="b"))["id"]
    desk.flow.acknowledge(ended, note="gone")
    desk.flow.acknowledge(open, by="night shift")
    desk.service.stop(drain=drain)
    for turn in range(2):
        desk = Desk(service.name, state="state")
        assert not len(desk.rows()) or not (drain or turn)
        alerts = desk.service.alerts().set_index("id").loc[[open, ended], WORK].fillna("").to_numpy().tolist()
        assert alerts == [["Ongoing", True, "night shift", ""], ["Ended", True, "", "gone"]]
        desk.service.stop()


def test_work_outlasts_an_edit_and_a_pause(service):
    desk = Desk(service.name)
    (incident,) = desk.push(fix(0, n=90))["id"]
    desk.service.pause()
    desk.flow.acknowledge(incident)
    desk.service.resume()
    desk.flow.filter("dismissed").output(gs.outputs.Memory(last=9), name="done")
    desk.service.start()
    assert desk.push(fix(1, n=90))["dismissed"].tolist() == [False, True, True]


def test_work_is_in_a_recording(service, folder):
    flow = service.input(gs.inputs.Push(record="tape"), FIX, name="feed").incident("n > 0", name="rule")
    memory = flow.output(gs.outputs.Memory(last=9))
    service.start()
    service.push("feed", fix(0, n=1))
    service.flush()
    flow.acknowledge(flow.current()["id"][0], by="night shift")
    service.stop()
    replayed = result(gs.Service("again").input(gs.inputs.Recording("tape")).incident("n > 0", name="rule"))
    pd.testing.assert_frame_equal(replayed, memory.to_pandas())
    assert replayed["dismissed"].tolist() == [False, True]


def test_mistakes_are_named(service):
    desk = Desk(service.name)
    (incident,) = desk.push(fix(0, n=90))["id"]
    with pytest.raises(gs.Error, match="no incident 'other' is open"):
        desk.flow.acknowledge("other")
    with pytest.raises(gs.Error, match="a note should be text of up to 2,000"):
        desk.flow.annotate(incident, "x" * 2001)
    with pytest.raises(gs.Error, match="nothing to change"):
        desk.flow.assign(incident, None)
    desk.service.stop()
    with pytest.raises(gs.Error, match="is not running"):
        desk.flow.acknowledge(incident)
    assert desk.service.alerts()["id"].tolist() == [incident]


@pytest.mark.parametrize("batch_rows", [7, 10_000])
def test_the_last_thousand_that_ended_are_kept(service, batch_rows):
    service = gs.Service(service.name, batch_rows=batch_rows * 20)
    result(stored(service, [fix(t, n=1) for t in range(2500)]).incident("n > 0", kind="point_in_time"))
    assert seconds(service.alerts()["start"]) == list(range(2499, 1499, -1))


def test_one_that_nobody_acknowledges_escalates_by_the_wall_clock_even_over_a_restart(service, folder):
    desk = Desk(service.name, state="state", escalate_after="1500ms")
    seen, _ = desk.push(fix(0, id="seen", n=90), fix(0, id="unseen", n=90))["id"]
    desk.flow.acknowledge(seen)
    desk.service.stop()
    desk = Desk(service.name, state="state", escalate_after="1500ms")
    until(lambda: "Urgent" in desk.service.alerts()["alertType"].tolist())
    assert desk.service.alerts()[["trackId", "alertType"]].to_numpy().tolist() == [
        ["unseen", "Urgent"],
        ["seen", "Notification"],
    ]
    assert desk.push(fix(5, id="unseen"))["alertType"].tolist()[-1] == "Urgent"


def slow_escalations(events, after, expire_after):
    """Return the second and the track of each, from events that are in time order."""
    found, last_clock = [], events[-1][0]
    for track in {track for _, track, _ in events}:
        own, start = [(t, fast) for t, name, fast in events if name == track], None
        for (t, fast), (following, _) in zip(own, [*own[1:], (last_clock, None)], strict=True):
            start = (t if start is None else start) if fast else None
            if start is not None and t <= start + after < min(following, t + expire_after):
                found.append((start + after, track))
            start = None if following > t + expire_after else start
    return sorted(found)


@pytest.mark.parametrize("seed", range(4))
def test_escalations_are_those_of_a_slow_count_at_any_batch_size(service, seed):
    draw = random.Random(seed)
    events = sorted(
        ((draw.randrange(400), draw.choice("abcd"), draw.random() < 0.8) for _ in range(200)),
        key=lambda event: event[0],
    )
    service = gs.Service(service.name, batch_rows=draw.choice([1, 7, 1000]))
    flow = stored(service, [fix(t, id=track, n=int(fast)) for t, track, fast in events])
    rows = result(flow.incident("n > 0", escalate_after="20s", expire_after="15s")["escalated"])
    times = pd.to_datetime(rows["description"].str.extract(r"^Not acknowledged in 20s, and escalated at (.*)\.$")[0])
    assert sorted(zip(seconds(times), rows["trackId"], strict=True)) == slow_escalations(events, 20, 15) != []
    assert set(rows["alertType"]) == {"Urgent"}


def test_a_point_in_time_incident_escalates_though_it_has_ended(service):
    flow = stored(service, [fix(0, n=1), fix(100)]).incident("n > 0", kind="point_in_time", escalate_after="1min")
    assert result(flow)[["status", "alertType", "timestamp"]].to_numpy().tolist() == [
        ["Ended", "Notification", at(0)],
        ["Ended", "Urgent", at(0)],
    ]


@pytest.mark.server
def test_work_reaches_the_worker_that_has_the_incident(service):
    pytest.importorskip("distributed")
    desk = Desk(service.name, cluster=2)
    for incident in desk.push(*(fix(0, id=str(n), n=90) for n in range(6)))["id"]:
        desk.flow.acknowledge(incident)
    assert desk.push(*(fix(1, id=str(n)) for n in range(6)))["dismissed"].tolist() == [False] * 6 + [True] * 12
    assert desk.service.alerts()["dismissed"].tolist() == [True] * 6
