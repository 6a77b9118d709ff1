"""Holds, dwells, crossings, and fences that change by themselves."""

import json

import pandas as pd
import pyproj
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, at, boxes, fix, live, result, seconds, stored, story, until

STORM = gs.Definition("storms", fields={"storm": "string", "t": "date", "area": "geometry"}, track_id="storm", time="t")
STORM = STORM.copy(geometry="area")


def harness(fences, definition=FIX, **options):
    return gs.testing.Harness(gs.testing.source(definition).geofence(fences, name="fence", **options))


def brief(rows):
    return [(second, transition) for second, _, transition, *_ in story(rows)]


def test_holds_keep_jitter_from_flapping():
    run = harness(boxes(H=0), enter_hold="20s", exit_hold="30s")
    run.feed([fix(t, 0.5 if t in (0, 20, 40) else OUTSIDE) for t in (-10, 0, 20, 30, 40, 100, 130)])
    rows = run.rows()
    assert brief(rows) == [(20, "enter"), (130, "exit")]
    assert (seconds(rows["visit_start"]), rows["visit_seconds"].tolist()) == ([0, 0], [20, 100])


def test_one_stray_position_never_enters_however_long_the_silence():
    run = harness(boxes(H=0), enter_hold="20s", expire_after="1h")
    run.feed([fix(0), fix(600, OUTSIDE), fix(700)])
    run.advance("1d")
    assert run.rows().empty


def test_the_margin_is_metres_on_the_ground():
    run = harness(gs.Geofences({"H": shapely.box(0, 60, 1, 61)}), exit_margin="50m")
    east = {metres: pyproj.Geod(ellps="WGS84").fwd(1, 60.5, 90, metres)[0] for metres in (10, 49, 51)}
    run.feed([fix(t, x, y=60.5) for t, x in enumerate([east[10], 0.99, east[49], east[51], east[10]])])
    assert brief(run.rows()) == [(1, "enter"), (3, "exit")]


def test_a_dwell_comes_once_and_needs_no_further_report():
    run = harness(boxes(H=0), dwell="10min")
    run.feed([fix(0, n=1), fix(0, id="passing"), fix(599, OUTSIDE, "passing"), fix(700, n=2), fix(2000, OUTSIDE)])
    rows = run.rows().query("id == 'a'")
    assert brief(rows) == [(0, "enter"), (600, "dwell"), (2000, "exit")]
    assert (rows["n"].tolist(), rows["visit_id"].nunique()) == ([1, 1, 0], 1)
    assert "dwell" not in run.rows().query("id == 'passing'")["transition"].tolist()


def test_an_outage_proves_no_dwell():
    run = harness(boxes(H=0), dwell="10min", transitions="dwell")
    run.feed([fix(0), fix(0, id="left")])
    run.outage("1h")
    run.feed([fix(3600), fix(3600, OUTSIDE, "left")])
    assert story(run.rows()) == [(3600, "a", "dwell", "H", "moved")]


def test_a_live_backlog_dwells_by_event_time(service):
    stream, fixes = live(service)
    rows = fixes.geofence(boxes(H=0), dwell="10min").output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit([fix(0), fix(300), fix(650)])
    service.flush()
    assert brief(rows.to_pandas()) == [(0, "enter"), (650, "dwell")]


@pytest.mark.parametrize(("apart", "expected"), [(10, [(10, "cross")]), (7200, [])])
def test_a_jump_through_a_fence_is_a_cross(apart, expected):
    metres = FIX.copy(geometry={"x": "x", "y": "y", "crs": 32618})
    fences = gs.Geofences({"gate": shapely.box(40, 0, 60, 1)}, crs=32618)
    run = harness(fences, metres, transitions=["enter", "exit", "cross"])
    run.feed([fix(0, 0), fix(apart, 100)])
    assert brief(run.rows()) == expected


WIRE = shapely.LineString([(1, 0), (1, 1), (1, 2)])


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([(0, 0.5), (2, 0.5), (0, 0.5)], ["left_to_right", "right_to_left"]),
        ([(0, 0.5), (1, 0.5), (1, 0.7), (2, 0.5)], ["left_to_right"]),
        ([(2, 0.5), (1, 0.5), (0, 0.5)], ["right_to_left"]),
        ([(0, 1), (2, 1)], ["left_to_right"]),
        ([(0, 0), (1, 1), (2, 2)], ["left_to_right"]),
        ([(0, 3), (2, 3), (2, 0.5)], []),
    ],
)
def test_a_tripwire_counts_each_passage_once_even_by_way_of_the_line_or_a_vertex(path, expected):
    for direction in ("both", "left_to_right"):
        run = harness(gs.Geofences({"wire": WIRE}), transitions="cross", direction=direction)
        run.feed([fix(t, x, y=y) for t, (x, y) in enumerate(path)])
        assert run.rows()["direction"].tolist() == [row for row in expected if direction in ("both", row)]
        assert run.rows()["visit_id"].is_unique


def test_a_move_over_the_antimeridian_goes_the_short_way():
    fences = gs.Geofences({"date line": shapely.LineString([(-179.9, 0), (-179.9, 1)]), "far": shapely.box(0, 0, 1, 1)})
    run = harness(fences, transitions="cross")
    run.feed([fix(0, 179.5), fix(1, -179.5)])
    assert run.rows()[["fence", "direction"]].to_numpy().tolist() == [["date line", "left_to_right"]]


def test_a_fence_is_active_from_its_start_up_to_its_end(service):
    fences = gs.Geofences()
    fences.add("regatta", shapely.box(0, 0, 1, 1), active_from=at(100), active_until="2024-01-01T00:03:20Z")
    fixes = stored(service, [fix(0), fix(100), fix(199), fix(200), fix(500)])
    tagged = fixes.geotag(fences).output(gs.outputs.Memory(), name="tagged")
    assert story(result(fixes.geofence(fences))) == [
        (100, "a", "enter", "regatta", "fence_changed"),
        (200, "a", "exit", "regatta", "fence_changed"),
    ]
    assert tagged.to_pandas()["fences"].map(len).tolist() == [0, 1, 1, 0, 0]


def write_fences(path, **properties_by_name):
    features = [
        {"type": "Feature", "geometry": shapely.box(properties["left"], 0, properties["left"] + 1, 1).__geo_interface__}
        | {"properties": {"name": name, **properties}}
        for name, properties in properties_by_name.items()
    ]
    path.with_suffix(".new").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("saved_as", ["again.gpkg", "again.geojson"])
def test_the_range_comes_from_any_two_columns_and_survives_a_save(folder, saved_as):
    write_fences(folder / "works.geojson", A={"left": 0, "OPENS": "2024-01-01T00:01:00Z"}, B={"left": 0, "OPENS": ""})
    gs.Geofences.read("works.geojson", active_from="OPENS").save(saved_as)
    run = harness(gs.Geofences.read(saved_as, name="name", category="category"))
    run.feed([fix(0), fix(90)])
    assert [(second, fence) for second, _, _, fence, _ in story(run.rows())] == [(0, "B"), (60, "A")]


@pytest.mark.parametrize(
    ("limits", "words"),
    [({"active_from": "soon"}, "active_from: 'soon'"), ({"active_from": at(5), "active_until": at(1)}, "before its")],
)
def test_a_range_that_makes_no_sense_is_refused(limits, words):
    with pytest.raises(gs.Error, match=words):
        gs.Geofences().add("A", shapely.box(0, 0, 1, 1), **limits)


def test_fences_follow_their_file_and_outlive_a_bad_one(service, folder):
    path = folder / "zones.geojson"
    write_fences(path, A={"left": 0}, B={"left": 2})
    stream, fixes = live(service)
    visits = fixes.geofence(gs.Geofences.read(path, refresh="10ms"), name="fence")
    rows = visits.output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit([fix(0), fix(0, 2.5, "b"), fix(0, 4.5, "c")])
    service.flush()
    path.write_text("{")
    until(lambda: "last good version stays" in str(service.stats().loc["fence", "error"]))
    write_fences(path, C={"left": 4}, B={"left": 2})
    until(lambda: len(rows.to_pandas()) == 4)
    assert [row[1:] for row in story(rows.to_pandas())[2:]] == [
        ("a", "exit", "A", "fence_changed"),
        ("c", "enter", "C", "fence_changed"),
    ]
    assert visits.current()[["id", "fence"]].to_numpy().tolist() == [["b", "B"], ["c", "C"]]


def storm(t, left, name="Ida"):
    return {"storm": name, "t": at(t), "area": None if left is None else shapely.box(left, 0, left + 1, 1).wkt}


@pytest.mark.parametrize("batch_rows", [1, 2, 100])
def test_another_flow_moves_the_fences(batch_rows, folder):
    pd.DataFrame([fix(0), fix(0, 2.5, "b"), fix(25, 2.6, "b"), fix(80, 2.6, "b"), fix(99, 2.6, "b")]).to_csv("a.csv")
    pd.DataFrame([storm(10, 0), storm(15, None), storm(20, 2), storm(21, 2, None)]).to_csv("b.csv")
    service = gs.Service("storms", batch_rows=batch_rows)
    ships, storms = service.input(gs.inputs.File("a.csv"), FIX), service.input(gs.inputs.File("b.csv"), STORM)
    rows = result(ships.geofence(storms, expire_after="70s", name="fence"))
    assert story(rows) == [
        (10, "a", "enter", "Ida", "fence_changed"),
        (20, "a", "exit", "Ida", "fence_changed"),
        (20, "b", "enter", "Ida", "fence_changed"),
        (90, "b", "exit", "Ida", "fence_changed"),
    ]
    assert set(rows["fence_category"]) == {"storms"}
    assert service.rejects()["reason"].tolist() == ["storm: the track id is empty."]
    service.save("storms.yaml")
    assert gs.Service.load("storms.yaml").run().loc["fence", "out"] == 4


def test_fed_fences_survive_a_restart_with_their_range():
    storms = gs.testing.source(STORM.with_fields({"active_until": "date"}), "storms")
    run = gs.testing.Harness(gs.testing.source(FIX).geofence(storms))
    run.feed([storm(0, 0) | {"active_until": at(60)}, storm(1, 2, "Joe")], to="storms")
    run.feed([fix(2), fix(2, 2.5, "b")], to="source")
    run.restart()
    run.feed(storm(0, 7, "Joe"), to="storms")
    run.advance("1h")
    assert story(run.rows())[2:] == [(60, "a", "exit", "Ida", "fence_changed")]


def test_who_is_inside_now(service):
    visits = stored(service, [fix(0), fix(1, id="b"), fix(2, id="c"), fix(3, OUTSIDE, "b"), fix(61)])
    visits = visits.geofence(boxes(H=0), dwell="1min", transitions="exit")
    with pytest.raises(gs.Error, match="has not run"):
        visits.current()
    result(visits)
    now = visits.current()[["id", "transition", "visit_seconds"]]
    assert now.to_numpy().tolist() == [["c", "enter", 0], ["a", "dwell", 61]]


def test_a_step_that_holds_nothing_says_so(service):
    result(flow := stored(service, [fix(0)]).filter("n == 0"))
    with pytest.raises(gs.Error, match="holds nothing open"):
        flow.current()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"transitions": "dwell"}, "dwell: say how long"), ({"direction": "left_to_right"}, "add 'cross'")],
)
def test_options_that_do_not_fit_are_refused(options, words):
    with pytest.raises(gs.Error, match=words):
        harness(boxes(H=0), **options)
