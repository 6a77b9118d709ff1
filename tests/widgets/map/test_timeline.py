"""The kernel's side of the timeline, and of a comparison on a map and in the Designer."""

import pandas as pd
import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from tests.scenes import FIX, at, fix, seconds, stored, until
from tests.widgets.designer.driver import DesignerDriver
from tests.widgets.parts import canvas_of, open_widgets

EVENTS = [fix(0, 1, "a"), fix(10, 2, "a", n=90), fix(15, 5, "b"), fix(20, 3, "a")]


def on_show(live_map):
    """Return the x of each point, and of each position in a trail."""
    canvas = canvas_of(live_map)
    points = [group for layer in canvas.past or canvas.layers for group in layer.points()]
    return sorted(x for group in points for x in group.events["x"].to_pylist()), sum(
        len(group.trails.ids) for group in points
    )


@pytest.fixture
def harbor(service, folder):
    feed = service.input(gs.inputs.Push(record="tape"), FIX, name="feed")
    feed.output(gs.outputs.History("past"))
    feed.incident("n > 80", name="fast", label="Fast").output(gs.outputs.Memory(last=9), name="alerts")
    service.start()
    return service


def fed(service):
    service.push("feed", EVENTS)
    service.flush()
    return service


def test_a_map_goes_to_the_past_follows_a_track_plays_and_returns(harbor):
    before = open_widgets()
    live_map = gw.LiveMap(harbor)
    timeline = live_map.timeline
    fed(harbor)
    (alert,) = until(lambda: timeline.snapshot().content["alerts"])
    assert alert == [at(10).value // 10**6, "a", "Notification", "Fast: a"]
    timeline.go_to(at(16))
    until(lambda: on_show(live_map) == ([2, 5], 2))
    live_map.follow("a")
    until(lambda: on_show(live_map) == ([2, 5], 3))
    timeline.receive({"go": alert[0], "track": "a"})
    until(lambda: on_show(live_map) == ([2], 2))
    timeline.play(1000)
    until(lambda: timeline.time == at(20) and on_show(live_map) == ([3, 5], 4))
    harbor.push("feed", fix(30, 4, "a"))
    timeline.go_live()
    until(lambda: on_show(live_map) == ([4, 5], 0))
    timeline.receive({"go": "noon"})
    assert "is not a time" in timeline.snapshot().content["note"]
    live_map.close()
    assert open_widgets() <= before


@pytest.mark.parametrize("kind", ["history", "recording", "file"])
def test_a_history_a_recording_or_a_file_is_shown_with_no_service(harbor, kind):
    fed(harbor).stop()
    pd.DataFrame(EVENTS).rename(columns={"t": "time", "y": "lat"}).assign(lon=lambda rows: rows["x"]).to_csv(
        "a.csv", index=False
    )
    source = {"history": gs.History("past"), "recording": gs.inputs.Recording("tape"), "file": gs.inputs.File("a.csv")}
    live_map = gw.LiveMap(source[kind])
    until(lambda: on_show(live_map)[0] == [3, 5])
    live_map.timeline.go_to("2024-01-01 00:00:05")
    until(lambda: on_show(live_map)[0] == [1])
    live_map.close()


def test_a_service_with_no_history_has_a_timeline_only_when_asked(service):
    stored(service, EVENTS).output(gs.outputs.Memory())
    plain, asked = gw.LiveMap(service), gw.LiveMap(service, timeline=True)
    assert plain.timeline is None
    asked.timeline.go_to(at(12))
    until(lambda: on_show(asked)[0] == [2])
    for live_map in (plain, asked):
        live_map.close()


def test_the_designer_tries_a_change_on_the_past_and_maps_it(harbor):
    driver = DesignerDriver(fed(harbor))
    assert driver.see()["trial"] is None
    assert driver.say("set", "fast", option="open", value="x > 4")["trial"]["own"] == "past"
    driver.say("try", path="", hours="24")
    table = until(lambda: driver.see()["trial"].get("table"))
    assert table["rows"] == [["alerts", "1", "1", "1", "1", "0"]]
    assert driver.say("map trial")["editor"] == "What the changes would have done"
    (points,) = canvas_of(driver.designer.editor).layers[0].points()
    assert points.events.data.select(["change", "lon"]).to_pylist() == [
        {"change": "added", "lon": 5},
        {"change": "removed", "lon": 3},
    ]
    assert seconds(harbor.alerts()["start"]) == [10]
    assert "table" not in driver.say("set", "fast", option="open", value="x > 3")["trial"]
    assert driver.designer.editor is None
    driver.designer.close()
