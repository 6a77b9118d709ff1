"""The kernel's side of the widgets, on real services and with no browser."""

import json
import threading
from pathlib import Path

import pandas as pd
import pytest
import shapely

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz_widgets.map.data.positions import PositionStore
from geostreamz_widgets.shared import timer
from tests.scenes import until
from tests.widgets.parts import canvas_of, data_of, open_widgets, watches_of

ROWS = pd.DataFrame({"id": ["a", "b", "a", "a"], "x": [0.0, 5.0, 1.5, 3.0], "y": 1.5})
BOATS = gs.Definition.infer(ROWS, track_id="id", x="x", y="y")


@pytest.fixture(autouse=True)
def _by_hand(monkeypatch, request):
    """These tests take the snapshots themselves."""
    if "threads" not in request.node.name:
        monkeypatch.setattr(timer, "add", lambda callback: None)


@pytest.fixture
def build(request):
    def build(twice="x * 2", output=None):
        service = gs.Service(request.node.name)
        zones = gs.Geofences({"yard": shapely.box(1, 1, 2, 2)})
        flow = service.input(gs.inputs.Frame(ROWS), BOATS, name="boats").calculate({"twice": twice})
        flow.geofence(zones).output(output or gs.outputs.Memory())
        return service, flow, zones

    return build


def seen(live_map):
    return canvas_of(live_map).snapshot().content


def column(live_map, name):
    return [value for points in data_of(live_map).points() for value in points.events[name].to_pylist()]


def marks(live_map):
    return [transition.kind for transition in data_of(live_map).transitions.read()]


def fence_names(live_map):
    seen(live_map)
    return [name for name, _ in canvas_of(live_map).fences["shapes"]]


def test_a_dashboard_made_before_the_run_sees_all_of_it(build):
    service, _, _ = build()
    board = gw.Dashboard(service)
    assert board.controls.snapshot().content["status"] == "new"
    assert len(board.throughput.snapshot().content["elements"]) == 4
    for _ in range(2):
        service.run()
        assert column(board.map, "twice") == [6, 10]
        listed = board.transitions.snapshot().content["rows"]
        assert [row[1:] for row in listed] == [["exit", "a", "yard"], ["enter", "a", "yard"]]
        chart = board.throughput.snapshot().content
        assert (chart["total"], len(chart["rates"])) == (4, 1)


def test_events_of_an_earlier_run_are_no_part_of_the_rate(tmp_path):
    service = gs.Service("boats", state=tmp_path)
    service.input(gs.inputs.Push(), BOATS, name="boats").output(gs.outputs.Memory(last=1))
    chart = gw.Throughput(service)
    for total in (4, 8):
        service.start()
        assert {rate for _ in range(2) for _, rate in chart.snapshot().content["rates"]} == {0}
        service.push("boats", ROWS)
        service.flush()
        shown = chart.snapshot().content
        assert shown["total"] == total
        assert 0 < shown["rate"] <= 4
        service.stop()


def test_a_dashboard_made_after_the_end_shows_the_counts_and_can_start_again(build):
    service, _, _ = build()
    service.run()
    board = gw.Dashboard(service)
    assert board.throughput.snapshot().content["total"] == 4
    assert fence_names(board.map) == ["yard"]
    board.controls.receive({"command": "start"})
    until(lambda: column(board.map, "twice") == [6, 10])


def test_widgets_follow_the_name_from_the_first_row_of_an_edited_service(build):
    service, _, _ = build()
    board = gw.Dashboard(service)
    service.run()
    edited, _, zones = build("x * 3")
    zones.add_circle("buoy", 5, 1.5, 100)
    edited.run()
    assert column(board.map, "twice") == [9, 15]
    assert marks(board.map) == ["enter", "enter", "exit"]
    assert fence_names(board.map) == ["yard", "buoy"]


@pytest.mark.parametrize(
    ("pace", "shown"),
    [
        ({}, (True, None)),
        ({"speed": 600}, (True, 600)),
        ({"rate": 100}, (False, None)),
        ({"pause": "1s"}, (False, None)),
    ],
)
def test_a_generator_with_a_rate_has_no_replay_speed(request, pace, shown):
    service = gs.Service(request.node.name)
    movers = {"count": 2, "area": [4, 52, 5, 53]}
    service.input(gs.inputs.Generator(movers=movers, **pace)).output(gs.outputs.Memory(last=1))
    board = gw.Dashboard(service)
    service.start()
    head = board.controls.snapshot().content
    service.stop()
    assert (head["replays"], head["speed"]) == shown


def test_a_rate_that_is_set_from_a_cell_hides_the_replay_speed(request):
    service = gs.Service(request.node.name)
    generator = gs.inputs.Generator(movers={"count": 2, "area": [4, 52, 5, 53]}, speed=1)
    service.input(generator, name="made").output(gs.outputs.Memory(last=1))
    board = gw.Dashboard(service)
    service.start()
    service.set_rate("made", 50)
    head, asked = board.controls.snapshot().content, service.stats().loc["made", "asked_rate"]
    service.stop()
    assert (head["replays"], asked) == (False, 50)


def test_a_start_that_fails_is_shown_as_text(request, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    service = gs.Service(request.node.name)
    service.input(gs.inputs.File(tmp_path / "rows.csv"), BOATS).output(gs.outputs.Memory())
    board = gw.Dashboard(service)
    (tmp_path / "rows.csv").unlink()
    board.controls.receive({"command": "start"})
    (error,) = until(lambda: board.controls.snapshot().content["errors"])
    assert error.startswith("Could not start: ")
    assert "rows.csv" in error


def test_stop_does_not_hold_up_the_kernel(request):
    service, reached, released = gs.Service(request.node.name), threading.Event(), threading.Event()

    def slow(frame):
        reached.set()
        released.wait(60)
        return frame.assign(z=1.0)

    service.input(gs.inputs.Frame(ROWS), BOATS).apply(slow, adds={"z": "double"}).output(gs.outputs.Memory())
    board = gw.Dashboard(service)
    service.start()
    assert reached.wait(60)
    board.controls.receive({"command": "stop"})
    assert board.controls.snapshot().content["doing"] == "stop"
    released.set()
    until(lambda: board.controls.snapshot().content["doing"] is None)
    assert service.status in ("stopped", "finished")


def test_a_flow_marks_its_own_transitions_or_those_downstream(build):
    service, flow, _ = build()
    other = gs.Geofences({"quay": shapely.box(4, 1, 6, 2), "unused": shapely.box(8, 1, 9, 2)})
    upstream, aside = gw.LiveMap(service["boats"]), gw.LiveMap(flow.filter("id == 'b'"))
    own = gw.LiveMap(flow.geofence(other, select="quay", prefix="zone_"))
    service.run()
    assert (marks(upstream), marks(aside), marks(own)) == (["enter", "exit"], [], ["enter"])
    assert column(aside, "id") == ["b"]
    assert sorted(fence_names(own)) == ["quay", "yard"]


def test_a_track_that_feeds_two_geofence_steps_is_shown_once(build):
    service, _, zones = build()
    service["boats"].geofence(zones).output(gs.outputs.Memory(), name="second")
    live_map = gw.LiveMap(service)
    service.run()
    assert column(live_map, "twice") == [6, 10]


def test_the_map_fits_to_fences_else_to_data_unless_it_is_placed(build, request):
    service, _, _ = build()
    fitted, logical, moved = gw.LiveMap(service), gw.LiveMap(service, center=(1, 1)), gw.LiveMap(service)
    moved.center = (3, 3)
    plain = gs.Service(f"{request.node.name} plain")
    plain.input(gs.inputs.Frame(ROWS), BOATS)
    to_data = gw.LiveMap(plain)
    plain.run()
    for live_map in (fitted, logical, moved, to_data):
        seen(live_map)
    assert [x * 360 - 180 for x in canvas_of(fitted).fit["extent"][::2]] == pytest.approx([1, 2])
    assert [x * 360 - 180 for x in canvas_of(to_data).fit["extent"][::2]] == pytest.approx([3, 5])
    assert canvas_of(logical).fit == canvas_of(moved).fit == {}


def test_a_fault_in_a_widget_never_touches_the_data(build, monkeypatch):
    monkeypatch.setattr(PositionStore, "add", lambda self, batch: 1 / 0)
    memory = gs.outputs.Memory()
    service, _, _ = build(output=memory)
    gw.Dashboard(service)
    service.run()
    assert memory.to_pandas()["transition"].tolist() == ["enter", "exit"]


@pytest.mark.slow
def test_close_ends_watches_widgets_and_threads(build, monkeypatch):
    callbacks, add, remove = [], timer.add, timer.remove
    monkeypatch.setattr(timer, "add", lambda callback: (callbacks.append(callback), add(callback)))
    monkeypatch.setattr(timer, "remove", lambda callback: (callbacks.remove(callback), remove(callback)))

    def census():
        timers = [thread for thread in threading.enumerate() if thread.name == "geostreamz widgets"]
        return len(watches_of(service)), open_widgets(), timers, len(callbacks)

    service, _, _ = build()
    before = census()
    board = gw.Dashboard(service)
    assert (len(census()[2]), len(callbacks)) == (1, 5)
    board.close()
    board.close()
    assert census() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color": "twise"}, "color: .*'twise'.*Did you mean 'twice'"),
        ({"colour": "twice"}, "no option 'colour'. Did you mean 'color'"),
        ({"fences": "zones.zip"}, "fences should be gs.Geofences"),
        ({"forget_after": "soon"}, "forget_after should be a duration"),
        ({"last": 0}, "last should be a whole number"),
        ({"background": "missing.geojson"}, "missing.geojson"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_watch(build, options, message):
    service, _, _ = build()
    with pytest.raises(gs.Error, match=message):
        gw.Dashboard(service, **options)
    assert not watches_of(service)


def test_the_tutorial_has_no_outputs_and_builds_the_sample_service(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = json.loads((Path(__file__).parents[3] / "notebooks/01_harbor.ipynb").read_text("utf-8"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
    names = {}
    exec("".join(cells[0]["source"]), names)
    sample = gs.Service.load(gs.sample.SERVICE)
    assert list(names["harbor"].description) == list(sample.description)
    pd.testing.assert_frame_equal(names["entries"].preview(9_000), sample["entries"].preview(9_000))
