"""A record that leaves a snapshot ends its track, and its last values are no position."""

import socket
import threading

import pandas as pd
import pytest
from aiohttp import web

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, fix, story, until
from tests.servers import web_server

FENCES = boxes(A=0)
RIDE = gs.Definition(
    "ride",
    fields={"bike": "string", "at": "date", "lon": "double", "lat": "double"},
    track_id="bike",
    time="at",
    geometry={"x": "lon", "y": "lat"},
)


def scooters(name="scooters"):
    """A flow for a harness, which asks no server."""
    return gs.Service(name).input(gs.inputs.Poll("http://127.0.0.1:1", key="id", snapshot=True), FIX, name="feed")


def changed(t, id="a", **more):
    return fix(t, id=id, **more) | {"change": "changed"}


def removed(t, id="a", **more):
    return fix(t, id=id, **more) | {"change": "removed"}


LEAVING = [changed(0), changed(1, "b"), changed(20), changed(30, "b"), removed(20), changed(100, "b")]


def fed(flow, records=LEAVING):
    """Return a harness that has had the records. They give the same together, and singly with restarts."""
    whole, singly = gs.testing.Harness(flow), gs.testing.Harness(flow)
    whole.feed(records)
    for record in records:
        singly.feed(record)
        singly.restart()
    for run in (whole, singly):
        run.finish()
        assert run.stats()["late"].sum() == len(run.rejects()) == 0
    pd.testing.assert_frame_equal(whole.rows(), singly.rows())
    return whole


def test_a_visit_ends_and_gets_no_dwell():
    run = fed(scooters().geofence(FENCES, dwell="1min"), [*LEAVING, changed(110)])
    assert [row for row in story(run.rows()) if row[1] == "a"] == [
        (0, "a", "enter", "A", "first_seen"),
        (30, "a", "exit", "A", "removed"),
        (110, "a", "enter", "A", "first_seen"),
    ]


BETWEEN = {
    "select": lambda flow: flow.select(["id", "t", "x", "y"]),
    "map_fields": lambda flow: flow.map_fields({"bike": "'no. ' + id"}, to=RIDE),
    "filter": lambda flow: flow.filter("change != 'removed'"),
    "filter, map_fields": lambda flow: flow.filter("change != 'removed'").map_fields({"bike": "'no. ' + id"}, to=RIDE),
    "filter, calculate": lambda flow: flow.filter("change != 'removed'").calculate({"id": "upper(id)"}),
    "filter, apply": lambda flow: flow.filter("change != 'removed'").apply(
        lambda row: 1 / (row["change"] != "removed"), adds={"one": "double"}, per="record"
    ),
    "filter, reorder": lambda flow: flow.filter("change != 'removed'").reorder("5s").motion(),
    "filter that follows": lambda flow: flow.filter("change != 'removed' or previous(n) == 7"),
    "filter, join": lambda flow: flow.filter("change != 'removed'").join(
        flow, prefix="r_", trigger="left", keep_unmatched=True
    ),
    "choice": lambda flow: flow.choice({"gone": "change == 'removed'"})["otherwise"],
    "motion": lambda flow: flow.motion(),
    "clean_tracks": lambda flow: flow.clean_tracks(),
    "throttle": lambda flow: flow.throttle("10min"),
    "deduplicate": lambda flow: flow.deduplicate("id"),
    "reorder": lambda flow: flow.reorder("5s"),
    "previous": lambda flow: flow.calculate({"before": "previous(n)"}),
    "join": lambda flow: flow.join(flow.filter("id == 'c'"), prefix="r_", keep_unmatched=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("between", BETWEEN)
def test_through_other_steps(between):
    run = fed(BETWEEN[between](scooters()).geofence(FENCES))
    assert run.rows()["cause"].tolist() == ["first_seen", "first_seen", "removed"]
    assert len(run.current()) == 1


def test_a_removal_that_is_filtered_is_in_no_rows_and_no_counts():
    run = fed(scooters().filter("change != 'removed'").select(["id", "t", "x", "y"]).motion())
    assert len(run.rows()) == 5
    assert run.stats()[["in", "filtered", "out"]].to_numpy().tolist() == [[6, 0, 6], [6, 1, 5], [5, 0, 5], [5, 0, 5]]


@pytest.mark.parametrize("condition", ["x < 1", "x < 1 and previous(n) != 7"])
def test_an_incident_ends(condition):
    rows = fed(scooters().incident(condition)).rows().query("trackId == 'a'")
    assert rows["status"].tolist()[-2:] == ["Ongoing" if condition == "x < 1" else "Started", "Ended"]
    assert rows["description"].iloc[-1].startswith("Ended by a removal")


def test_an_incident_can_be_about_removals_and_otherwise_they_begin_none():
    missing = fed(scooters().incident("change == 'removed'"), [*LEAVING, changed(110)]).rows()
    assert missing[["trackId", "status"]].to_numpy().tolist() == [["a", "Started"], ["a", "Ended"]]
    assert len(fed(scooters().incident("id == 'a'", kind="point_in_time")).rows()) == 2


def test_a_stay_and_a_meeting_end():
    stays = fed(scooters().idle(after="10s")).rows()
    assert stays[["id", "cause"]].to_numpy().tolist() == [["a", "stayed"], ["b", "stayed"], ["a", "removed"]]
    meetings = fed(scooters().proximity("1km"), [*LEAVING[:5], removed(30, "b")])
    assert meetings.rows()[["id", "transition", "cause"]].to_numpy().tolist() == [
        ["b", "meet", "first_seen"],
        ["a", "part", "removed"],
    ]


def test_a_track_that_is_gone_has_no_gap_no_speed_and_no_past():
    assert fed(scooters().track_gap("40s")).rows()["trackId"].tolist() == ["b", "b"]
    again = [*LEAVING, changed(110)]
    speeds = fed(scooters().motion(), again).rows().query("id == 'a'")
    assert speeds["speed_mps"].notna().tolist() == [False, True, False, False]
    assert pd.isna(fed(scooters().calculate({"before": "previous(n)"}), again).rows()["before"].iloc[-1])


def test_a_record_that_is_gone_is_joined_no_more_and_ends_no_other_track():
    flow = scooters()
    joined = flow.filter("id == 'a'").join(flow.filter("id == 'b'"), key="n", prefix="r_", keep_unmatched=True)
    records = [changed(0), changed(1, "b"), removed(1, "b"), changed(2)]
    assert fed(joined, records).rows()["r_id"].notna().tolist() == [False, True, True, False]
    assert fed(joined.geofence(FENCES), records).rows()["transition"].tolist() == ["enter"]


def test_a_fence_that_is_gone_ends_its_visits():
    flow = scooters()
    run = fed(flow.filter("id == 'b'").geofence(flow.filter("id == 'a'").buffer("1km")))
    assert story(run.rows()) == [(1, "b", "enter", "a", "first_seen"), (30, "b", "exit", "a", "fence_changed")]


def test_a_record_from_the_past_of_a_track_ends_nothing():
    run = fed(scooters().geofence(FENCES), [changed(0, x=OUTSIDE), changed(10), removed(0, x=OUTSIDE), changed(20)])
    assert story(run.rows()) == [(10, "a", "enter", "A", "moved")]


def test_a_real_poll_with_a_journal_and_its_recording(service, folder):
    gone, kept, watched, mapped = threading.Event(), [], [], []

    async def answer(request):
        both = [fix(0, id=name) | {"t": "2024-01-01T00:00:00Z"} for name in "ab"]
        return web.json_response(both[gone.is_set() :])

    def outputs(flow):
        present = flow.filter("change != 'removed'").select(["id", "t", "x", "y"])
        kept.append(present.output(gs.outputs.Memory(last=9), name="present"))
        present.watch(watched.append)
        present.watch(mapped.append, all_removals=True)
        visits = present.geofence(FENCES)
        rows = flow.calculate({"at": "received_time()"}).output(gs.outputs.Memory(last=9), name="rows")
        return visits, visits.output(gs.outputs.Memory(last=9), name="visits"), rows

    with web_server(answer) as url:
        live = gs.Service(service.name, state="state")
        visits, memory, rows = outputs(
            live.input(gs.inputs.Poll(url, every="10ms", key="id", snapshot=True, record="tape"), FIX)
        )
        live.start()
        until(lambda: len(memory.to_pandas()) == 2)
        gone.set()
        until(lambda: len(memory.to_pandas()) == 3)
        assert visits.current()["id"].tolist() == ["b"]
        live.stop()
    assert memory.to_pandas()["cause"].tolist() == ["first_seen", "first_seen", "removed"]
    assert (len(kept[0].to_pandas()), sum(map(len, watched)), sum(map(len, mapped))) == (2, 2, 3)
    assert rows.to_pandas()["change"].tolist() == ["added", "added", "removed"]
    assert rows.to_pandas()["at"].max() < pd.Timestamp.now("UTC")

    replay = gs.Service("replay of removals")
    _, again, _ = outputs(replay.input(gs.inputs.Recording("tape")))
    replay.run()
    pd.testing.assert_frame_equal(again.to_pandas(), memory.to_pandas())


def test_a_removal_has_a_latency_like_any_event(service):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        poll = gs.inputs.Poll(url, key="id", snapshot=True, wait_for_source=True)
        service.input(poll, FIX, name="feed").output(gs.outputs.Memory(last=9), name="kept")
        service.start()
        service.push("feed", removed(0))
        service.flush()
    assert service.stats().loc["kept", "p50_ms"] > 0


def test_a_parked_scooter_is_present_until_it_is_removed():
    records = [changed(0), changed(1, "b"), changed(130, "b"), removed(0), changed(250, "b")]
    assert fed(scooters().window("1min", present=True), records).rows()["count"].tolist() == [2, 2, 1, 1, 1]


def test_a_removal_ends_a_session_and_adds_nothing_to_a_running_total():
    assert fed(scooters("sessions").window(gap="1h")).rows()[["id", "count"]].to_numpy().tolist() == [
        ["a", 2],
        ["b", 3],
    ]
    assert fed(scooters().calculate({"all": "running_count(x)"}, key="y")).rows()["all"].tolist() == [1, 2, 3, 4, 4, 5]
