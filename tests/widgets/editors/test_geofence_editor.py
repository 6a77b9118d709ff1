"""The kernel's side of the geofence editor, given the messages that its page sends."""

import base64

import pytest
import shapely
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz_widgets.shared import timer
from tests.scenes import until
from tests.widgets.parts import canvas_of, data_of, open_widgets, panel_of

TRIANGLE = {"polygons": [[[[4.0, 52.0], [4.2, 52.0], [4.1, 52.2]]]]}
BOATS = gs.Definition(
    fields={"id": "string", "x": "double", "y": "double"}, track_id="id", geometry={"x": "x", "y": "y"}
)


@pytest.fixture(autouse=True)
def _by_hand(monkeypatch, tmp_path):
    monkeypatch.setattr(timer, "add", lambda callback: None)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def surveyed():
    """Fences in metres, with a hole, two parts, attributes and a circle."""
    holed = shapely.box(500_000, 5_700_000, 509_000, 5_709_000) - shapely.box(501_000, 5_701_000, 502_000, 5_702_000)
    fences = gs.Geofences([], crs="EPSG:32631")
    fences.add("islands", holed | shapely.box(520_000, 5_700_000, 521_000.123, 5_701_000), depth=3)
    fences.add("quay", shapely.box(530_000, 5_700_000, 531_000, 5_701_000), category="port", owner="city")
    fences.add_circle("buoy", 3.5, 51.0, 250, crs="EPSG:4326")
    return fences


def do(editor, action, **more):
    panel_of(editor).receive({"do": action, **more})
    return panel_of(editor).snapshot().content


def everything(fences):
    return {(fence.category, fence.name): (fence.shape.wkb, dict(fence.attributes), fence.circle) for fence in fences}


def test_edits_reach_a_running_service_and_the_editor_follows_its_name(request):
    def build():
        service, feed, seen = gs.Service(request.node.name), streamz.Stream(), gs.outputs.Memory(last=9)
        service.input(gs.inputs.Streamz(feed), BOATS).geofence(zones := gs.Geofences()).output(seen)
        service.start()
        return service, feed, seen, zones

    service, feed, seen, zones = build()
    editor = gw.GeofenceEditor(service)
    feed.emit({"id": "tug", "x": 4.1, "y": 52.1})
    until(lambda: data_of(editor.map).points())
    key = do(editor, "draw", shape=TRIANGLE)["selected"]["key"]
    until(lambda: len(seen.to_pandas()) == 1)
    do(editor, "delete", key=key)
    until(lambda: len(seen.to_pandas()) == 2)
    assert seen.to_pandas()[["transition", "cause"]].values.tolist() == [
        ["enter", "fence_changed"],
        ["exit", "fence_changed"],
    ]
    assert editor.value is zones
    service, _, _, zones = build()
    assert editor.value is zones
    service.stop()


def test_a_reshape_moves_one_vertex_and_rewrites_nothing_else(surveyed):
    editor, before = gw.GeofenceEditor(surveyed), list(surveyed)
    selected = do(editor, "select", key=["fences", "islands"])["selected"]
    selected["shape"]["polygons"][0][0][1][0] += 0.001
    do(editor, "reshape", key=selected["key"], shape=selected["shape"])
    old, new = (set(map(tuple, shapely.get_coordinates(fence.shape))) for fence in (before[0], surveyed["islands"]))
    assert len(old - new) == len(new - old) == 1
    assert (surveyed.crs, surveyed["islands"].attributes["depth"]) == ("EPSG:32631", 3)
    assert all(fence.shape is surveyed[fence.name].shape for fence in before[1:])


def test_each_edit_can_be_undone(surveyed):
    editor, states, shape = gw.GeofenceEditor(surveyed), [], surveyed["quay"].shape
    for action, more in [
        ("rename", {"key": ["port", "quay"], "name": " pier ", "category": "old/port"}),
        ("draw", {"shape": {"circle": [3.0, 51.0, 100]}}),
        ("reshape", {"key": ["fences", "buoy"], "shape": {"circle": [3.5, 51.0, 900]}}),
        ("delete", {"key": ["fences", "islands"]}),
        ("delete", {"key": ["fences", "buoy"]}),
        ("import", {"path": str(gs.sample.ZONES), "options": {}}),
    ]:
        states.append(everything(surveyed))
        assert "problem" not in do(editor, action, **more)["answer"]
        assert everything(surveyed) != states[-1]
    assert surveyed["old/port/pier"].shape is shape
    while states:
        shown = do(editor, "undo")
        expected = states.pop()
        assert {key: (fence[0], fence[2]) for key, fence in everything(surveyed).items()} == {
            key: (fence[0], fence[2]) for key, fence in expected.items()
        }
    assert shown["undo"] is None
    assert (surveyed["islands"].attributes["depth"], surveyed["quay"].attributes["owner"]) == (3, "city")


@pytest.mark.parametrize(
    ("action", "more", "problem"),
    [
        ("rename", {"key": ["fences", "buoy"], "name": "islands", "category": ""}, "There is already a fence"),
        ("rename", {"key": ["fences", "buoy"], "name": " ", "category": "a"}, "A fence needs a name"),
        ("reshape", {"key": ["fences", "buoy"], "shape": {"circle": [3, 51, 0]}}, "The radius should be above 0"),
        ("delete", {"key": ["fences", "gone"]}, "There is no fence 'gone'"),
        ("import", {"path": "missing.zip", "options": {}}, "missing.zip"),
        ("import", {"path": "bad.geojson", "content": "e25v", "options": {}}, "bad.geojson"),
        ("save", {"path": "fences.txt"}, ".gpkg or .geojson"),
    ],
)
def test_a_mistake_is_told_and_changes_nothing(surveyed, action, more, problem):
    version = surveyed.current()
    assert problem in do(gw.GeofenceEditor(surveyed), action, **more)["answer"]["problem"]
    assert surveyed.current() is version


def test_a_file_is_replaced_only_when_asked_and_uploads_as_it_was(surveyed, tmp_path):
    editor, path = gw.GeofenceEditor(surveyed), tmp_path / "zones.gpkg"
    path.write_text("precious")
    assert do(editor, "save", path="zones.gpkg")["answer"]["exists"]
    assert path.read_text() == "precious"
    assert "Geofences.read" in do(editor, "save", path="zones.gpkg", replace=True)["python"]
    assert everything(gw.GeofenceEditor(path).value) == everything(surveyed)
    other = gw.GeofenceEditor(gs.Geofences([], crs="EPSG:32631"))
    do(other, "import", path="../zones.gpkg", content=base64.b64encode(path.read_bytes()).decode(), options={})
    assert everything(other.value) == everything(surveyed)


def test_python_edits_show_and_the_python_rebuilds_the_fences():
    editor = gw.GeofenceEditor()
    do(editor, "draw", shape=TRIANGLE)
    editor.value.add_circle('"; 1 / 0 #', 4.0, 52.0, 50)
    shown = panel_of(editor).snapshot().content
    assert shown["rows"] == [["fences", "fence 1", "polygon"], ["fences", '"; 1 / 0 #', "circle"]]
    assert shown["python"] == editor.python
    exec(editor.python, names := {})
    assert everything(names["fences"]) == everything(editor.value)


@pytest.mark.parametrize(("west", "east", "inside", "outside"), [(539, 541, -179.5, 0), (-100, 100, 0, 179)])
def test_a_fence_holds_what_it_was_drawn_round(west, east, inside, outside):
    editor = gw.GeofenceEditor()
    do(editor, "draw", shape={"polygons": [[[[west, 0], [east, 0], [east, 2], [west, 2]]]]})
    assert do(editor, "select_at", place=[inside, 1])["selected"]
    assert not do(editor, "select_at", place=[outside, 1])["selected"]


def test_thousands_of_fences_are_listed_a_page_at_a_time():
    editor = gw.GeofenceEditor(
        gs.Geofences({f"f{n}": shapely.box(n / 100, 0, n / 100 + 0.005, 1) for n in range(3000)})
    )
    shown = do(editor, "select_at", place=[25.001, 0.5])
    assert (shown["count"], len(shown["rows"]), shown["rows"][-1][1]) == (3000, 201, "f2500")
    assert "Save them" in shown["python"]
    assert do(editor, "search", text="F299")["matching"] == 11


def test_close_leaves_a_map_that_was_given_as_it_was():
    live_map = gw.LiveMap()
    before = open_widgets()
    for editor in (gw.GeofenceEditor(map=live_map), gw.GeofenceEditor()):
        editor.close()
    assert open_widgets() == before
    assert canvas_of(live_map).own_fences == []


def test_a_service_with_no_fences_is_refused(request):
    with pytest.raises(gs.Error, match="has no geofence step"):
        gw.GeofenceEditor(gs.Service(request.node.name))


def test_undo_brings_back_drawn_fences_that_a_new_description_left_behind():
    def cell():
        service = gs.Service("drawn fences")
        service.input(gs.inputs.Streamz(streamz.Stream()), BOATS).geofence(gs.Geofences()).output(
            gs.outputs.Memory(last=1)
        )
        return service

    editor = gw.GeofenceEditor(cell())
    do(editor, "draw", shape=TRIANGLE)
    cell()
    assert len(editor.value) == 0
    assert do(editor, "undo")["count"] == len(editor.value) == 1
    editor.close()


def test_the_time_range_of_a_fence_is_set_cleared_and_undone(surveyed):
    editor = gw.GeofenceEditor(surveyed)
    do(editor, "select", key=["port", "quay"])

    def limit(about, time):
        now = do(editor, "limit", key=["port", "quay"], about=about, text=time)
        return list(now["selected"]["limits"].values())[:2], now["answer"].get("problem", "")

    assert limit("active_from", "2026-07-04T20:00-04:00") == (["2026-07-05 00:00:00", ""], "")
    both = ["2026-07-05 00:00:00", "2026-07-05 03:00:00"]
    assert limit("active_until", "2026-07-05 03:00") == (both, "")
    for wrong, reason in {"soon": "'soon'", "2020-01-01": "before its From"}.items():
        kept, problem = limit("active_until", wrong)
        assert (kept, reason in problem) == (both, True)
    assert limit("active_from", " ") == (["", both[1]], "")
    assert list(do(editor, "undo")["selected"]["limits"].values())[:2] == both
    assert "active_until" in editor.python
    do(editor, "undo")
    assert list(do(editor, "undo")["selected"]["limits"].values())[:2] == ["", ""]
    editor.close()


def test_a_drag_that_began_under_the_old_name_holds_and_undo_takes_back_only_the_shape():
    editor = gw.GeofenceEditor()
    key = do(editor, "draw", shape=TRIANGLE)["selected"]["key"]
    drawn = editor.value["fence 1"].shape
    do(editor, "rename", key=key, name="quay", category="fences")
    assert "problem" not in do(editor, "reshape", key=key, shape={"circle": [4, 52, 50]})["answer"]
    editor.value.change("quay", depth=7)
    do(editor, "undo")
    assert everything(editor.value) == {("fences", "quay"): (drawn.wkb, {"depth": 7}, None)}
    editor.close()


def test_attributes_are_edited_and_searched(surveyed):
    editor, quay = gw.GeofenceEditor(surveyed), ["port", "quay"]
    for name, text in [("depth", "12.5"), ("code", "007"), ("owner", "12")]:
        do(editor, "attribute", key=quay, name=name, text=text)
    assert dict(surveyed["quay"].attributes) == {"depth": 12.5, "owner": "12", "code": "007"}
    assert "cannot hold 'deep'" in do(editor, "attribute", key=quay, name="depth", text="deep")["answer"]["problem"]
    assert "2025-01-01" in do(editor, "limit", key=quay, about="active_from", text="2025")["answer"]["problem"]
    found = [[row[1] for row in do(editor, "search", text=text)["rows"]] for text in ("007", "Depth = 3", "depth=12")]
    assert found == [["quay"], ["islands"], []]
    do(editor, "undo")
    assert surveyed["quay"].attributes["owner"] == "city"
    editor.close()


def test_drawn_fences_are_marked_offered_after_a_restart_and_forgotten_once_saved():
    editor = gw.GeofenceEditor()
    assert do(editor, "draw", shape={"circle": [4, 52, 50]})["unsaved"]
    drawn = everything(editor.value)
    editor.close()
    editor = gw.GeofenceEditor()
    assert do(editor, "search", text="")["offer"]
    assert (do(editor, "restore")["offer"], everything(editor.value)) == ("", drawn)
    assert not do(editor, "save", path="drawn.geojson")["unsaved"]
    editor.close()
    editor = gw.GeofenceEditor("drawn.geojson")
    assert do(editor, "search", text="")["offer"] == ""
    assert "done" in do(editor, "save", path="drawn.geojson")["answer"]
    gs.Geofences().save("drawn.geojson")
    assert "changed by another program" in do(editor, "save", path="drawn.geojson")["answer"]["problem"]
    editor.close()


def test_an_import_says_what_it_joined_and_converted(real_data):
    editor, file = gw.GeofenceEditor(), {"path": str(real_data / "fences/nyc_taxi_zones.zip")}
    assert "263 give 260" in do(editor, "import", **file, options={"name": "zone"})["answer"]["done"]
    assert editor.value.crs == "EPSG:2263"
    editor.close()
    editor = gw.GeofenceEditor(gs.Geofences([shapely.box(0, 0, 1, 1)]))
    done = do(editor, "import", **file, options={"name": "OBJECTID"})["answer"]["done"]
    assert done.startswith("Imported 263 fences. They were converted from EPSG:2263 to EPSG:4326")
    editor.close()
