"""The widgets on a plain streamz pipeline."""

import json

import pytest
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz.extension import Pipeline
from tests.scenes import FIX, INSIDE, OUTSIDE, boxes, fix
from tests.widgets import parts


@pytest.fixture
def make():
    made = []
    yield lambda kind, *given, **options: made.append(kind(*given, **options)) or made[-1]
    for widget in made:
        widget.close()


def shown(panel):
    return json.loads(json.dumps(panel.snapshot().content))


def tracks(live_map):
    return sum(len(points.ids) for points in parts.data_of(live_map).points())


def moving(row):
    return row["n"] > 0


def test_a_dashboard_has_the_whole_graph_with_its_counts(make):
    source = streamz.Stream()
    crossings = source.map(dict).define(FIX).filter(moving).geofence(boxes(yard=0), name="crossings")
    crossings["late"].sink(print)
    board = make(gw.Dashboard, crossings, color="n")
    for record in (fix(0, OUTSIDE, n=1), fix(1, INSIDE, n=1), fix(2, id="still"), fix(3, y=99)):
        source.emit(record)
    details = shown(board.details)
    assert [(node["name"], node["type"], node["kind"]) for node in details["graph"]["nodes"]] == [
        ("stream", "Stream", "streamz"),
        ("dict", "map", "streamz"),
        ("fix", "define", "input"),
        ("moving", "filter", "streamz"),
        ("typed", "define", "step"),
        ("crossings", "geofence", "step"),
        ("print", "sink", "streamz"),
    ]
    assert [link["port"] for link in details["graph"]["links"]] == [None] * 5 + ["late"]
    assert Pipeline(crossings).links()["rows"].tolist() == [4, 3, 2, 2, 0]
    assert (details["chosen"], len(details["events"]["rows"]), details["rejected"]) == ("crossings", 1, 1)
    assert (shown(board.throughput)["total"], shown(board.controls)["status"]) == (4, "running")
    assert (tracks(board.map), [row[1:] for row in shown(board.transitions)["rows"]]) == (1, [["enter", "a", "yard"]])
    crossings.destroy()
    assert shown(board.controls)["status"] == "stopped"


def test_events_that_are_typed_twice_are_counted_once(make):
    again = (source := streamz.Stream()).define(FIX).map(dict).define(FIX)
    chart = make(gw.Throughput, again)
    source.emit(fix(0))
    assert shown(chart)["total"] == 1


def test_a_map_takes_any_stream_and_follows_steps_that_come_later(make):
    events = (source := streamz.Stream()).define(FIX)
    maps = [make(gw.LiveMap, stream) for stream in (source, events, events.filter(moving))]
    crossings = events.geofence(fences := boxes(yard=0))
    for record in (fix(0, n=1), fix(1, id="b")):
        source.emit(record)
    assert list(map(tracks, maps)) == [2, 2, 1]
    assert [own for own, _ in parts.data_of(maps[0]).fences] == [fences]
    assert len(parts.data_of(maps[1]).transitions.read()) == 2
    for live_map in maps:
        live_map.close()
    assert events.watches == crossings.watches == ()


def test_a_stream_with_no_definition_is_refused(make):
    for kind in (gw.Dashboard, gw.LiveMap, gw.Throughput, gw.FieldMapper):
        with pytest.raises(gs.Error, match="Call define first"):
            make(kind, streamz.Stream())


def test_the_mapper_shows_rows_and_changes_its_node(make):
    mapped = (source := streamz.Stream()).define(FIX).map_fields({"id": "id", "twice": "n * 2"})
    given, later = mapped.sink_to_list(), mapped.calculate({"more": "twice + 1"}).pluck("more").sink_to_list()
    source.emit(fix(0, n=4))
    mapper = make(gw.FieldMapper, mapped)
    assert shown(mapper)["after"]["rows"] == [["a", "8"]]
    mapper.value = gs.steps.MapFields(fields={"id": "id"})
    mapper.receive({"apply": True})
    assert "twice" in shown(mapper)["refusal"]
    mapper.value = gs.steps.MapFields(fields={"twice": "n + n + 100"})
    mapper.receive({"apply": True})
    source.emit(fix(1, n=4))
    assert (given[-1], later, shown(mapper)["refusal"]) == ({"twice": 108}, [9, 109], "")


@pytest.mark.parametrize(
    ("change", "expected"),
    [(FIX.with_fields({"name": "string"}), ["enter"]), (FIX.with_fields({"x": "float"}), ["enter", "exit", "enter"])],
    ids=["state goes on", "state is reset"],
)
def test_the_definition_editor_shows_records_and_changes_define(make, change, expected):
    events = (source := streamz.Stream()).define(FIX)
    given = events.filter(bool).geofence(boxes(yard=0)).sink_to_list()
    source.emit(fix(0) | {"name": "Ada"})
    editor = make(gw.DefinitionEditor, events)
    assert (editor.value, shown(editor)["sample"]["label"]) == (FIX, "The newest 1 record of fix")
    editor.value = change
    editor.receive({"apply": True})
    source.emit(fix(1))
    assert (events.definition, [row["transition"] for row in given]) == (change, expected)


def test_the_definition_editor_infers_from_a_stream_that_has_no_definition(make):
    (source := streamz.Stream()).emit({"id": "a", "speed": 4.5})
    assert list(make(gw.DefinitionEditor, source).value.fields) == ["id", "speed"]
