"""What a change would have done to the past."""

from pathlib import Path

import pytest
import shapely

import geostreamz as gs
from tests.runtime.restarts import contents
from tests.scenes import FIX, OUTSIDE, at, boxes, fix, real_week, seconds, stored

COUNTS = ["old", "new", "same", "added", "removed", "altered"]


def keep(events):
    service = gs.Service("keeping")
    stored(service, events).output(gs.outputs.History("past"))
    service.run()
    return gs.History("past")


def version(build):
    service = gs.Service("production")
    feed = service.input(gs.inputs.Tcp(port=9, record="tape"), FIX, name="feed")
    feed.output(gs.outputs.History("past"))
    build(feed).output(gs.outputs.File("live.csv"), name="log")
    return service


def test_transitions_match_by_track_fence_and_start_and_nothing_is_touched(folder):
    past = keep([fix(0, 0.5), fix(10, 1.2), fix(20, OUTSIDE), fix(0, 0.1, "b"), fix(5, OUTSIDE, "b"), fix(7, 1.2, "c")])
    before = contents(folder)
    change = gs.compare(
        version(lambda feed: feed.geofence(boxes(A=0))), version(lambda feed: feed.geofence(boxes(A=0.3))), replay=past
    )
    assert change.summary.loc["log", COUNTS].tolist() == [4, 3, 1, 1, 2, 1]
    assert change.added[["output", "id", "transition"]].to_numpy().tolist() == [["log", "c", "enter"]]
    assert change.removed["id"].tolist() == ["b", "b"]
    assert change.altered["changes"][0].startswith("t: 2024-01-01T00:00:10Z → 2024-01-01T00:00:20Z; x: 1.2 → 9")
    assert change.differences()["change"].to_pylist() == ["removed", "removed", "added", "altered"]
    assert contents(folder) == before


def test_incidents_count_once_and_match_though_a_rule_gives_them_other_ids(folder):
    speeds = {"same": [90, 90, 0], "longer": [90, 75, 0], "new": [0, 75, 0]}
    past = keep([fix(10 * t, id=name, n=n) for name, own in speeds.items() for t, n in enumerate(own)])
    old, new = (version(lambda feed, rule=rule: feed.incident(rule)) for rule in ("n > 80", "n > 70"))
    change = gs.compare(old, new, replay="past")
    assert change.summary.loc["log", COUNTS].tolist() == [2, 3, 1, 1, 0, 1]
    assert change.added[["trackId", "incident_start"]].to_numpy().tolist() == [["new", at(10)]]
    assert "duration: 10000 → 20000" in change.altered["changes"][0]
    assert gs.compare(old, new, replay=past.copy(end=at(5))).summary.loc["log", COUNTS].tolist() == [2, 2, 2, 0, 0, 0]


def test_a_copy_of_the_fences_under_another_name_changes_nothing(folder):
    for name in ("zones.geojson", "zones_2.geojson"):
        Path(name).write_text(shapely.to_geojson(shapely.box(0, 0, 1, 1)))
    old, new = (
        version(lambda feed, path=path: feed.geofence(gs.Geofences.read(path))) for path in folder.glob("zones*")
    )
    assert gs.compare(old, new, replay=keep([fix(0)])).summary.loc["log", COUNTS].tolist() == [1, 1, 1, 0, 0, 0]


def test_a_change_of_severity_shows_though_every_incident_escalates(folder):
    rules = [{"escalate_after": "1s", "severity": severity} for severity in ("notification", "warning")]
    old, new = (version(lambda feed, rule=rule: feed.incident("n > 0", **rule)) for rule in rules)
    change = gs.compare(old, new, replay=keep([fix(0, n=1), fix(9)]))
    assert change.altered["changes"].tolist() == ["alertType: Notification → Warning"]


def test_windows_match_by_key_and_start_and_new_fields_are_named(folder):
    keep([fix(0, n=1), fix(1, n=5), fix(60, n=5), fix(200, n=1)])
    old = version(lambda feed: feed.window("1min", key="id"))
    new = version(lambda feed: feed.filter("n > 1").window("1min", key="id", stats={"top": "max(n)"}))
    change = gs.compare(old, new, replay="past")
    assert change.summary.loc["log"].tolist() == [3, 2, 1, 0, 1, 1, "+top"]
    assert (seconds(change.altered["window_start"]), change.altered["changes"][0]) == ([0], "count: 2 → 1")


def test_an_output_that_only_one_has_and_a_service_that_is_the_same(folder):
    past, old, new = (
        keep([fix(0), fix(0)]),
        version(lambda feed: feed.filter("n == 0")),
        version(lambda feed: feed.filter("n == 0")),
    )
    assert gs.compare(old, new, replay=past).added.empty
    new["feed"].output(gs.outputs.Memory(last=1), name="more")
    assert gs.compare(old, new, replay=past).summary["added"].to_dict() == {"log": 0, "more": 2}


def test_a_running_service_is_left_alone(service, folder):
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    memory = flow.geofence(boxes(A=0)).output(gs.outputs.Memory(last=9))
    service.start()
    assert gs.compare(service, service, replay=keep([fix(0)])).summary["same"].tolist() == [1]
    assert (service.status, len(memory.to_pandas())) == ("running", 0)


def test_mistakes_are_named(folder):
    past, one = keep([fix(0)]), version(lambda feed: feed.filter("n > 0"))
    two = version(lambda feed: feed.merge(feed.service.input(gs.inputs.Push(), FIX, name="other")))
    with pytest.raises(gs.Error, match=r"the new service: it has several inputs.*feed, other"):
        gs.compare(one, two, replay=past)
    with pytest.raises(gs.Error, match="input other: it has no end, and was given no past"):
        gs.compare(one, two, replay={"feed": past})
    with pytest.raises(gs.Error, match="none in its range"):
        gs.compare(one, one, replay=past.copy(start="2030-01-01"))
    Path("empty").mkdir()
    with pytest.raises(gs.Error, match="neither a history nor a recording"):
        gs.compare(one, one, replay="empty")
    with pytest.raises(gs.Error, match="a replay sends nothing"):
        gs.compare(one, version(lambda feed: feed.call("http://127.0.0.1:9/{id}", adds={"a": "string"})), replay=past)


def test_a_filter_on_the_real_week_removes_the_rows_that_pandas_does(real_data, folder):
    events = real_week(real_data)
    old, new = (version(lambda feed, rule=rule: feed.filter(rule)) for rule in ("x < -74", "x < -74.02 or y > 40.75"))
    change, was, now = (
        gs.compare(old, new, replay=keep(events)),
        events["x"] < -74,
        (events["x"] < -74.02) | (events["y"] > 40.75),
    )
    assert change.removed["n"].tolist() == events["n"][was & ~now].tolist()
    assert change.added["n"].tolist() == events["n"][now & ~was].tolist()
