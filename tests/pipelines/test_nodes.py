"""Steps as nodes of a plain streamz pipeline."""

import asyncio
import gc
import inspect
import json
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import geopandas
import pandas as pd
import polars
import pyarrow as pa
import pytest
import shapely
import streamz
from streamz.core import RefCounter

import geostreamz as gs
from tests.scenes import FIX, INSIDE, OUTSIDE, boxes, fix, seconds, stored, story, until

VISIT = [fix(0, OUTSIDE), fix(1, INSIDE), fix(2, OUTSIDE)]


@pytest.fixture
def source():
    return streamz.Stream()


def emit(source, items):
    for item in items:
        source.emit(item)


def told(records):
    return [row[:3] for row in story(pd.DataFrame(records))] if records else []


def test_importing_streamz_does_not_import_us():
    code = "import streamz, sys; assert hasattr(streamz.Stream, 'geofence'); assert 'geostreamz' not in sys.modules"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True)


def test_every_step_has_an_entry_point_unless_streamz_has_the_name():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    points, theirs = set(project["entry-points"]["streamz.nodes"]), {"filter", "buffer", "union"}
    assert points == {"define", "step", *gs.catalog.type_names("step")} - theirs
    assert {inspect.unwrap(getattr(streamz.Stream, name)).__module__ for name in theirs} == {"streamz.core"}


def test_text_is_parsed_typed_enriched_and_geofenced(source):
    crossings = source.map(json.loads).define(FIX).enrich(pd.DataFrame({"id": ["a"], "ship": ["Ada"]}), key="id")
    said = crossings.geofence(boxes(yard=0)).map(lambda row: f"{row['ship']} {row['transition']}").sink_to_list()
    emit(source, [json.dumps(record, default=str) for record in VISIT])
    assert said == ["Ada enter", "Ada exit"]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (pd.DataFrame, pd.DataFrame),
        (pa.Table.from_pylist, pa.Table),
        (pa.RecordBatch.from_pylist, pa.Table),
        (lambda rows: polars.from_arrow(pa.Table.from_pylist(rows)), pa.Table),
        (lambda rows: [pd.DataFrame(rows)], pd.DataFrame),
    ],
)
def test_a_frame_gives_one_frame(source, make, kind):
    given = source.define(FIX).geofence(boxes(yard=0)).sink_to_list()
    emit(source, [make(VISIT), make(VISIT[-1:])])
    assert [(type(frame), len(frame)) for frame in given] == [(kind, 2)]


def test_a_geodataframe_gives_one_with_its_crs(source):
    frame = geopandas.GeoDataFrame({"id": ["a"]}, geometry=[shapely.Point(500_000, 4_000_000)], crs=32618)
    shapes = gs.Definition.infer(frame)
    given = source.define(shapes).project(4326).sink_to_list()
    source.emit(frame)
    assert (given[0].crs, round(given[0].geometry.x[0])) == ("EPSG:4326", -75)


def test_a_sender_may_change_what_it_has_sent(source):
    held = source.define(FIX).reorder("1h")
    given, frame, record = held.sink_to_list(), pd.DataFrame(VISIT), fix(3)
    source.emit(frame)
    frame.loc[:, "x"] = 5.0
    source.emit(frame.iloc[:0])
    held.finish()
    assert given[0]["x"].tolist() == [OUTSIDE, INSIDE, OUTSIDE]
    source.emit(record)
    record["x"] = 7
    held.finish()
    assert given[1]["x"] == INSIDE


@pytest.mark.parametrize(
    "bad", [fix(1) | {"x": "east"}, fix(1, y=91), "text", None, 7, pd.DataFrame({"q": [1]}), polars.Series([1])]
)
def test_a_bad_record_goes_to_the_rejects_of_every_stream_below(source, bad):
    crossings = source.define(FIX).geofence(boxes(yard=0))
    given, rejects, own = (
        crossings.sink_to_list(),
        crossings.rejects.sink_to_list(),
        crossings["rejects"].sink_to_list(),
    )
    emit(source, [VISIT[0], bad, VISIT[1]])
    reject = rejects[0].iloc[0] if isinstance(bad, pd.DataFrame) else rejects[0]
    assert (len(rejects), reject["element"], reject["position"], own) == (1, "fix", 2, [])
    assert told(given) == [(1, "a", "enter")]


def test_ports_and_late_rows_are_streams(source):
    events = source.define(FIX)
    branches, motion = events.choice({"big": "n > 5"}), events.motion()
    big, rest, late = (stream.sink_to_list() for stream in (branches["big"], branches["otherwise"], motion["late"]))
    emit(source, [fix(5, n=9), fix(1)])
    assert [seconds([row["t"] for row in rows]) for rows in (big, rest, late)] == [[5], [1], [1]]
    with pytest.raises(gs.Error, match="Did you mean 'late'"):
        motion["lat"]


def test_the_clock_passes_a_filter_that_drops_the_rows(source):
    gaps = source.define(FIX).filter(lambda row: row["id"] == "a").track_gap("10s").sink_to_list()
    emit(source, [fix(0), fix(60, id="b")])
    assert [row["gap"] for row in gaps] == [True]


def test_a_union_of_frames_is_in_the_order_that_a_service_gives(source, service):
    records = [fix(t, x=INSIDE if t % 3 else OUTSIDE, n=t % 2) for t in range(20)]
    expected = stored(service, records).geofence(boxes(yard=0)).output(gs.outputs.Memory())
    service.run()
    branches = source.define(FIX).choice({"odd": "n == 1"})
    given = branches["odd"].union(branches["otherwise"]).geofence(boxes(yard=0)).sink_to_list()
    source.emit(pd.DataFrame(records))
    assert story(given[0]) == story(expected.to_pandas())


@pytest.mark.parametrize(
    "between",
    [
        lambda stream: stream.unique(key=lambda row: row["t"]),
        lambda stream: stream.slice(0),
        lambda stream: stream.buffer(2),
        lambda stream: stream.rate_limit(0.001),
        lambda stream: stream.partition(3),
        lambda stream: stream.partition(3).flatten().filter(bool),
    ],
)
def test_the_definition_carries_through_nodes_that_leave_records_alone(source, between):
    renamed = FIX.with_fields({"n": gs.Field("long", column="number"), "t": gs.Field("date", format="%d/%m/%Y %S")})
    given = between(source.define(renamed)).geofence(boxes(yard=0)).sink_to_list()
    emit(
        source,
        [{"id": "a", "t": f"01/01/2024 0{t}", "x": row["x"], "y": 0.5, "number": 4} for t, row in enumerate(VISIT)],
    )
    until(lambda: len(given) == 2)
    assert (told(given), given[0]["n"]) == ([(1, "a", "enter"), (2, "a", "exit")], 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda source: source.motion(), "motion: these records have no definition yet. Call define first"),
        (
            lambda source: source.define(FIX).map(dict).motion(),
            r"map\(dict\) may change the records, so call define again",
        ),
        (lambda source: source.define(FIX).union(streamz.Stream()).motion(), "no definition yet"),
        (lambda source: source.define(FIX).filter("n > 1").motion(), r"gs.steps.Filter\('n > 1'\)"),
        (lambda source: source.define(FIX).geofence(boxes(a=0), dwel="1s"), "Did you mean 'dwell'"),
        (lambda source: source.define(FIX).calculate({"m": "nn"}), "Did you mean 'n'"),
        (lambda source: source.define({"n": "long"}), "it takes a gs.Definition"),
        (lambda source: source.define(FIX).step(len), "takes a step"),
    ],
)
def test_a_mistake_is_named_in_the_cell_that_makes_it(source, build, message):
    with pytest.raises(gs.Error, match=message):
        build(source)


def test_define_again_after_a_map_and_finish_reaches_both(source):
    held = source.define(FIX).reorder("1h").map(lambda row: row | {"x": INSIDE}).define(FIX).window("1h")
    given = held.sink_to_list()
    emit(source, VISIT)
    assert given == []
    held.finish()
    assert [row["count"] for row in given] == [3]


def test_two_sources_join(source):
    weather = streamz.Stream()
    winds = weather.define(gs.Definition(fields={"id": "string", "t": "date", "wind": "long"}, track_id="id", time="t"))
    given = source.define(FIX).join(winds, fields=["wind"], trigger="left").sink_to_list()
    weather.emit({"id": "a", "t": fix(50)["t"], "wind": 7})
    source.emit(fix(1))
    assert [row["wind"] for row in given] == [7]


def test_a_fence_edit_applies_before_the_next_event(source):
    fences = boxes(yard=0)
    crossings = source.define(FIX).geofence(fences)
    given = crossings.sink_to_list()
    emit(source, VISIT[:2])
    assert crossings.current()["fence"].tolist() == ["yard"]
    fences.remove("yard")
    source.emit(fix(5, id="b"))
    assert [(row["id"], row["transition"]) for row in given] == [("a", "enter"), ("a", "exit")]


def test_a_table_is_refreshed(source, folder):
    Path("names.csv").write_text("id,ship\na,Ada\n")
    given = source.define(FIX).enrich("names.csv", key="id", refresh="0.01s").sink_to_list()
    source.emit(fix(0))
    Path("names.csv").write_text("id,ship\na,Grace\n")
    until(lambda: source.emit(fix(1)) or given[-1]["ship"] == "Grace")
    assert given[0]["ship"] == "Ada"


def test_a_sink_that_raises_costs_the_other_readers_nothing(source):
    events = source.define(FIX)
    events.sink(lambda row: 1 / (row["x"] - INSIDE))
    given = events.geofence(boxes(yard=0)).sink_to_list()
    with pytest.raises(ZeroDivisionError):
        source.emit(VISIT)
    assert told(given) == [(1, "a", "enter"), (2, "a", "exit")]


def test_a_sink_may_emit_into_its_own_pipeline(source):
    events = source.define(FIX)
    events.sink(lambda row: row["x"] == INSIDE and source.emit(fix(2, OUTSIDE)))
    given = events.geofence(boxes(yard=0)).sink_to_list()
    emit(source, VISIT[:2])
    assert told(given) == [(1, "a", "enter"), (2, "a", "exit")]


def test_threads_may_emit_at_once(source):
    crossings = source.define(FIX).geofence(boxes(yard=0))
    given = crossings.sink_to_list()
    tracks = [[fix(t, INSIDE if t % 2 else OUTSIDE, id) for t in range(101)] for id in "abc"]
    threads = [threading.Thread(target=emit, args=[source, track]) for track in tracks]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert len(given) == 300


def test_an_asynchronous_emit_waits_for_a_slow_reader():
    async def scene():
        source, gate, given = streamz.Stream(asynchronous=True), asyncio.Event(), []

        async def slow(row):
            await gate.wait()
            given.append(row)

        crossings = source.define(FIX).geofence(boxes(yard=0))
        crossings.sink(slow)
        await source.emit(VISIT[0])
        sending = asyncio.ensure_future(source.emit(VISIT[1]))
        assert (await asyncio.wait([sending], timeout=0.05))[1] == {sending}
        gate.set()
        await sending
        await crossings.finish()
        return told(given)

    assert asyncio.run(scene()) == [(1, "a", "enter")]


def test_metadata_is_held_until_the_rows_have_left(source):
    done = threading.Event()
    source.define(FIX).calculate({"m": "n + 1"}).partition(2).sink(len)
    counter = RefCounter(cb=done.set)
    source.emit(fix(0), metadata=[{"ref": counter}])
    assert counter.count == 1
    source.emit(fix(1))
    assert done.wait(10)


def test_live_timers_go_by_the_wall_clock_and_end_with_the_node(source):
    events = source.define(FIX, live=True)
    gaps = events.track_gap("0.05s").sink_to_list()
    source.emit(fix(0))
    until(lambda: gaps)
    assert gaps[0]["gap"] is True

    def timers():
        return [task for task in asyncio.all_tasks(source.loop.asyncio_loop) if "keep_time" in repr(task)]

    assert timers()
    events.destroy()
    until(lambda: not timers())
    assert not source.downstreams


@pytest.mark.parametrize("ending", ["destroy", "forget"])
def test_a_step_leaves_no_thread(source, ending):
    before = set(threading.enumerate())
    node = source.define(FIX).call(lambda row: {"m": 1}, adds={"m": "long"})
    source.emit(fix(0))
    assert node.stats()["out"].tolist() == [1, 1]
    assert set(threading.enumerate()) - before
    if ending == "destroy":
        node.destroy()
    else:
        del node
        gc.collect()
    until(lambda: not set(threading.enumerate()) - before)


def test_visualize_shows_our_nodes_among_streamzs(source):
    import networkx

    crossings = source.map(dict).define(FIX).geofence(boxes(yard=0), name="fence")
    crossings["late"].sink(print)
    streamz.graph.create_graph(source, graph := networkx.DiGraph())
    path = [graph.nodes[node]["label"].split() for node in networkx.topological_sort(graph)]
    assert path == [
        ["Stream"],
        ["map;", "dict"],
        ["define;", "fix"],
        ["geofence;", "fence"],
        ["late"],
        ["sink;", "print"],
    ]


@pytest.mark.parametrize("kind", ["dicts", "DataFrames", "Arrow"])
@pytest.mark.sweep(3)
def test_the_real_hour(source, real_data, kind):
    fences = gs.Geofences.read(real_data / "fences" / "nyc_council_districts.zip", name="CounDist")
    ais = gs.Definition.infer(gs.sample.AIS, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
    given = source.define(ais).geofence(fences).sink_to_list()
    ships = pd.read_csv(gs.sample.AIS).sort_values("BaseDateTime", kind="stable")
    parts = [ships[start : start + 1000] for start in range(0, len(ships), 1000)]
    emit(source, {"dicts": ships.to_dict("records"), "DataFrames": parts, "Arrow": map(pa.table, parts)}[kind])
    rows = (
        pd.DataFrame(given)
        if kind == "dicts"
        else pd.concat(item if kind == "DataFrames" else item.to_pandas() for item in given)
    )
    assert rows.groupby(["transition", "cause"]).size().tolist() == [143, 175, 176]


@pytest.mark.slow
def test_each_of_many_tracks_that_report_alone_keeps_its_newest_row(source):
    crossings = source.define(FIX).geofence(boxes(yard=0))
    emit(source, [fix(0, id=f"t{n % 1300}", n=n) for n in [*range(2000), *range(1990, 2600)]])
    assert sorted(crossings.current()["n"]) == list(range(1300, 2600))


def test_a_large_frame_passes_in_parts_and_comes_out_whole(source, service):
    frame = pd.DataFrame({"id": "a", "t": range(120_000), "x": [INSIDE, OUTSIDE] * 60_000, "y": 0.5, "n": 0})
    frame.loc[[7, 70_000], "y"] = 99
    expected = stored(service, frame).geofence(boxes(yard=0)).output(gs.outputs.Memory())
    service.run()
    events = source.define(FIX)
    crossings = events.geofence(boxes(yard=0))
    given, rejects = crossings.sink_to_list(), crossings.rejects.sink_to_list()
    carried = events.merge().filter(len).geofence(boxes(yard=0)).sink_to_list()
    source.emit(frame)
    for rows in (*given, pd.concat(carried, ignore_index=True)):
        pd.testing.assert_frame_equal(rows, expected.to_pandas())
    assert [len(given), *(part["position"].tolist() for part in rejects)] == [1, [8, 70_001]]


@pytest.mark.parametrize(
    "item",
    [
        (VISIT[:2], [], VISIT[2:]),
        [VISIT[0], VISIT[1:]],
        list(pd.DataFrame(VISIT).itertuples(index=False)),
        [row for _, row in pd.DataFrame(VISIT).iterrows()],
    ],
    ids=["lists in a partition", "mixed", "named tuples", "series"],
)
def test_records_may_come_in_lists_of_lists_or_as_rows_of_a_frame(source, item):
    given = source.define(FIX).sink_to_list()
    source.emit(item)
    emit(source, item)
    assert given == VISIT * 2
