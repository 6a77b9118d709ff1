"""The kernel's side of the map, on real services and with no browser."""

from types import SimpleNamespace

import geopandas
import ipyleaflet
import numpy as np
import pandas as pd
import pytest
import shapely
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz_widgets.map.data import positions
from geostreamz_widgets.shared import frame_limiter, timer
from tests.scenes import until
from tests.widgets.parts import canvas_of, data_of, open_widgets, watches_of

ROWS = pd.DataFrame(
    {
        "id": ["a", "b", "c", "a"],
        "time": pd.to_datetime([0, 3000, 3300, 3600], unit="s", utc=True),
        "x": [0.0, 1.2, 5.0, 1.5],
        "y": 1.5,
        "ship": ["Anna", "Bea", "Annabel", "Anna"],
        "course": [0.0, 511.0, None, 90.0],
        "length": [40.0, 5.0, None, 40.0],
    }
)
BOATS = gs.Definition.infer(ROWS, track_id="id", time="time", x="x", y="y")
BUFFERS = {"places": "<u4", "ids": "<u4", "colors": "u1", "diameters": "u1", "headings": "u1", "trail_lengths": "<u4"}
BUFFERS |= {"trail_places": "<u4", "paths": "<u4", "path_places": "<f8", "stale": "u1"}


@pytest.fixture(autouse=True)
def _by_hand(monkeypatch):
    """These tests take the snapshots themselves."""
    monkeypatch.setattr(timer, "add", lambda callback: None)


@pytest.fixture
def service(request):
    return gs.Service(request.node.name)


@pytest.fixture
def boats(service):
    return service.input(gs.inputs.Frame(ROWS), BOATS, name="boats")


def content(live_map):
    return canvas_of(live_map).snapshot().content


def layer(live_map, number=0):
    about, buffers = canvas_of(live_map).snapshot()
    own = zip(BUFFERS.items(), buffers[1 + number * len(BUFFERS) :], strict=False)
    return SimpleNamespace(**about["layers"][number], **{n: np.frombuffer(b, kind).tolist() for (n, kind), b in own})


def occupancy(live_map):
    counts = np.frombuffer(canvas_of(live_map).snapshot().buffers[0], "<u4").tolist()
    return dict(zip([name for name, _ in canvas_of(live_map).fences["shapes"]], counts, strict=True))


def longitudes(live_map):
    return [x * 360 - 180 for x in canvas_of(live_map).fit["extent"][::2]]


def test_sizes_headings_trails_and_fading(service, boats):
    live_map = gw.LiveMap(boats, size="length", heading="course", trail="2h", stale_after="8min")
    service.run()
    drawn = layer(live_map)
    assert drawn.diameters == [21, 6, 4]
    assert [entry["text"] for entry in drawn.legends[0][1]] == [
        "0 to 9",
        "10 to 19",
        "20 to 29",
        "30 to 40",
        "no value",
    ]
    assert drawn.headings == [60, 255, 255]
    assert drawn.trail_lengths == [2, 1, 1]
    assert (drawn.stale, drawn.silence) == ([0, 1, 0], "silent for over 8min")


def test_a_list_of_numbers_is_no_size():
    flow = gs.testing.source(BOATS.with_fields({"loads": gs.Field("double", many=True)}))
    with pytest.raises(gs.Error, match=r"size: 'loads' is a .*list.*Name a field with numbers"):
        gw.LiveMap(flow, size="loads")


def test_lines_and_areas_are_sent_as_paths(service):
    ring = shapely.box(0, 0, 4, 4).difference(shapely.box(1, 1, 2, 2))
    lines = shapely.MultiLineString([[(0, 0), (9, 9)], [(1, 0), (2, 0), (3, 1)]])
    frame = geopandas.GeoDataFrame({"n": range(4)}, geometry=[lines, None, shapely.Point(1, 1), ring], crs=4326)
    live_map = gw.LiveMap(service.input(gs.inputs.Frame(frame), gs.Definition.infer(frame)))
    service.run()
    drawn = layer(live_map)
    assert (len(drawn.ids), drawn.tracked) == (3, False)
    assert drawn.paths == [2, 5, 2, 2, 5, 3, 0, 2, 1, 0, 3, 1]
    assert len(drawn.path_places) == 30
    live_map.fit()
    assert longitudes(live_map) == pytest.approx([0, 9])


def test_flows_are_layers_with_their_own_options_and_a_switch(service, boats):
    live_map = gw.LiveMap([boats.calculate({"east": "x > 2"}), boats], color="east")
    for _ in range(2):  # as when the cell is run again
        live_map.add_flow(boats.filter("x > 2"), name="far", size=9)
    service.run()
    first, second, far = (layer(live_map, number) for number in range(3))
    assert len(content(live_map)["layers"]) == 3
    assert (len(first.colors), second.colors) == (3, [])
    assert len({*first.colors, second.color, far.color}) == 4
    assert (far.name, len(far.ids), far.radius) == ("far", 1, 9)
    canvas_of(live_map).receive({"layer": far.key, "visible": False})
    assert (layer(live_map, 2).ids, len(layer(live_map).ids)) == ([], 3)
    live_map.remove_flow("far")
    with pytest.raises(gs.Error, match="no flow 'far'"):
        live_map.remove_flow("far")
    live_map.close()
    assert not watches_of(service)


def test_occupancy_counts_each_track_once_and_follows_an_edit(service, boats):
    zones = gs.Geofences({"yard": shapely.box(1, 1, 2, 2), "empty": shapely.box(8, 1, 9, 2)})
    live_map = gw.LiveMap([boats, boats.filter("id == 'a'")], fences=zones)
    service.run()
    assert occupancy(live_map) == {"yard": 2, "empty": 0}
    zones.remove("yard")
    zones.add_circle("buoy", 5, 1.5, 100)
    assert occupancy(live_map) == {"empty": 0, "buoy": 1}


def test_occupancy_goes_by_a_tracks_newest_position_and_keeps_inputs_apart(service, boats):
    zones = gs.Geofences({"start": shapely.box(-1, 1, 0.5, 2), "yard": shapely.box(1, 1, 2, 2)})
    buses = service.input(gs.inputs.Frame(ROWS.copy()), BOATS, name="buses")
    live_map = gw.LiveMap([boats, boats.filter("x < 1"), buses], fences=zones)
    service.run()
    assert occupancy(live_map) == {"start": 0, "yard": 4}


def test_a_fence_that_is_not_active_holds_nobody(service, boats):
    zones = gs.Geofences()
    zones.add("open", shapely.box(1, 1, 2, 2), active_until="2200-01-01")
    zones.add("later", shapely.box(1, 1, 2, 2), active_from="2200-01-01")
    live_map = gw.LiveMap(boats, fences=zones)
    service.run()
    assert occupancy(live_map) == {"open": 2, "later": 0}


def inactive(live_map):
    content(live_map)
    shapes = canvas_of(live_map).fences["shapes"]
    return [shapes[number][0] for number in np.frombuffer(canvas_of(live_map).inactive, "<u4")]


def test_fences_are_inactive_by_the_services_clock_or_else_by_the_present_time(service, boats):
    always, zones = gs.Geofences({"always": shapely.box(0, 0, 1, 1)}), gs.Geofences()
    zones.add("then", shapely.box(1, 1, 2, 2), active_until="1971-01-01")
    zones.add("now", shapely.box(1, 1, 2, 2), active_from="1971-01-01")
    live_map = gw.LiveMap(boats, fences=[always, zones])
    assert inactive(live_map) == ["then"]
    service.run()
    assert inactive(live_map) == inactive(gw.LiveMap(boats, fences=zones)) == ["now"]
    zones.change("now", attributes={"active_from": None})
    assert inactive(live_map) == []


@pytest.mark.parametrize(
    ("values", "names", "places"),
    [
        ([0, 1], ["0", "1"], [0, 1]),
        ([7, 7], ["7"], [0, 0]),
        ([-1, 3, 1], ["-1", "0", "1", "2", "3"], [0, 4, 2]),
        ([0, 2, 3, 12], ["0 to 4", "5 to 9", "10 to 15"], [0, 0, 0, 2]),
        ([0, 24, 25, 125], ["0 to 24", "25 to 49", "50 to 74", "75 to 99", "100 to 125"], [0, 0, 1, 4]),
        ([0, 0.5, 1.5], ["0 to 0.5", "0.5 to 1", "1 to 1.5"], [0, 1, 2]),
    ],
)
def test_a_legend_of_whole_numbers_has_whole_ranges(service, values, names, places):
    rows = pd.DataFrame({"x": 0.0, "y": 0.0, "n": values})
    flow = service.input(gs.inputs.Frame(rows), gs.Definition.infer(rows, x="x", y="y"))
    live_map = gw.LiveMap(flow, color="n")
    service.run()
    drawn = layer(live_map)
    named = {entry["color"]: entry["text"] for entry in drawn.legends[0][1]}
    assert list(named.values()) == names
    assert [named[color] for color in drawn.colors] == [names[place] for place in places]


def test_the_row_of_a_feed_that_is_down_is_no_track(service):
    feed, gaps = streamz.Stream(), gs.outputs.Memory(last=9)
    flow = service.input(gs.inputs.Streamz(feed), gs.steps.TRACK_GAP.copy(time=None))
    flow.output(gaps)
    live_map = gw.LiveMap(flow, trail=3, color="gap")
    service.start()
    down, silent = {"gap": True}, {"trackId": "a", "gap": True, "geometry": shapely.Point(1, 1)}
    for count, (row, points) in enumerate([(down, 0), (silent, 1), (down, 1)], 1):
        feed.emit(row)
        until(lambda count=count: len(gaps.to_pandas()) == count)
        until(lambda points=points: sum(n for _, n in content(live_map)["layers"][0]["groups"]) == points)
    service.stop()


def test_a_plain_layer_avoids_the_colours_of_classes(service, boats):
    live_map = gw.LiveMap(boats, color="ship")
    for number in range(5):
        live_map.add_flow(boats, name=str(number))
    service.run()
    assert len({*layer(live_map).colors, *(layer(live_map, number).color for number in range(1, 6))}) == 8


def test_a_map_opened_mid_run_counts_tracks_that_entered_before(service):
    feed, entries = streamz.Stream(), gs.outputs.Memory(last=9)
    flow = service.input(gs.inputs.Streamz(feed), BOATS.copy(time=None))
    flow.geofence(gs.Geofences({"yard": shapely.box(1, 1, 2, 2)})).output(entries)
    service.start()
    feed.emit(ROWS)
    until(lambda: len(entries.to_pandas()) == 2)
    live_map = gw.LiveMap(service)
    feed.emit(ROWS.iloc[1:])
    until(lambda: occupancy(live_map) == {"yard": 2})
    service.stop()


def test_a_track_is_found_by_id_or_label_and_followed_from_when_it_appears(service, boats):
    live_map = gw.LiveMap(boats, label="ship")
    live_map.follow("c")
    assert content(live_map)["following"]["pick"] is None
    service.run()
    following = content(live_map)["following"]
    canvas_of(live_map).receive({"pick": following["pick"]})
    assert following["title"] == content(live_map)["details"]["title"] == "Annabel"
    for text, tracks in {"ANN": [["a", "Anna"], ["c", "Annabel"]], "c": [["c", "Annabel"]], ".*": []}.items():
        canvas_of(live_map).receive({"find": text})
        assert content(live_map)["found"]["tracks"] == tracks
    live_map.fit()
    assert (longitudes(live_map), live_map.following) == (pytest.approx([1.2, 5]), None)


def test_a_map_needs_no_flow_and_takes_other_layers():
    live_map = gw.LiveMap(fences=gs.Geofences({"yard": shapely.box(1, 1, 2, 2)}))
    live_map.add(marker := ipyleaflet.Marker())
    assert content(live_map)["status"] is None
    assert longitudes(live_map) == pytest.approx([1, 2])
    assert marker in live_map.layers


def test_thousands_of_tracks_add_no_widget_and_no_state(service):
    rows = pd.DataFrame({"id": np.arange(20_000) % 5_000, "x": np.linspace(0, 1, 20_000), "y": 0.0})
    flow = service.input(gs.inputs.Frame(rows), gs.Definition.infer(rows, track_id="id", x="x", y="y"))
    live_map = gw.LiveMap(flow, trail=3, center=(0, 0))
    before = open_widgets(), live_map.get_state(), canvas_of(live_map).get_state()
    service.run()
    assert layer(live_map).trail_lengths == [3] * 5_000
    assert (open_widgets(), live_map.get_state(), canvas_of(live_map).get_state()) == before


def test_a_busy_process_gets_few_frames_and_then_the_last(service, boats, monkeypatch):
    clocks = SimpleNamespace(wall=0.0, own=0.0, others=0.0)
    fake = SimpleNamespace(
        monotonic=lambda: clocks.wall, thread_time=lambda: clocks.own, process_time=lambda: clocks.own + clocks.others
    )
    monkeypatch.setattr(frame_limiter, "time", fake)
    monkeypatch.setattr(positions, "ENOUGH_WAITING_ROWS", 0)
    live_map, frames = gw.LiveMap(boats), []
    canvas, snapshot = canvas_of(live_map), canvas_of(live_map).snapshot

    def costly():
        clocks.own += 0.02
        frames.append(snapshot())
        return frames[-1]

    def tick(count, load):
        frames.clear()
        for _ in range(count):
            clocks.wall += 0.05
            clocks.others += 0.05 * load
            canvas.refresh()
        return len(frames)

    monkeypatch.setattr(canvas, "snapshot", costly)
    assert tick(20, load=0.2) == 20
    tick(20, load=1)
    assert 3 <= tick(200, load=1) <= 4
    service.run()
    tick(1, load=1)
    assert not any(store.waiting_rows for store in data_of(live_map).positions.values())
    assert tick(40, load=0) >= 20
    assert frames[-1].content["layers"][0]["groups"][0][1] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "ship"}, "size: 'ship' is a string. Name a field with numbers"),
        ({"size": 0}, "size should be a field, or a radius"),
        ({"heading": "corse"}, "heading: .*Did you mean 'course'"),
        ({"trail": True}, "trail should be a number of positions from 2, or a duration"),
        ({"trail": "long"}, "trail should be a duration"),
        ({"trails": 3}, "no option 'trails'. Did you mean 'trail'"),
        ({"colors": {"a": "red"}}, "Name that field with color="),
    ],
)
def test_a_mistake_is_named(service, boats, options, message):
    with pytest.raises(gs.Error, match=message):
        gw.LiveMap(boats, **options)
    with pytest.raises(gs.Error, match=message):
        gw.LiveMap().add_flow(boats, **options)
    assert not watches_of(service)
