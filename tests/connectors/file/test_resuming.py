"""Writers that are opened again at a position, as after a crash. They are compared with one that was never stopped."""

import gzip
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest

import geostreamz as gs
from geostreamz.connectors.file import output
from geostreamz.contracts.output import UpstreamInfo, WriterContext
from geostreamz.events.batch import Batch
from tests.scenes import FIX, START, fix

pytestmark = pytest.mark.usefixtures("folder")
FINITE, LIVE = (
    UpstreamInfo(live=False, endless=False, simulated=False),
    UpstreamInfo(live=True, endless=True, simulated=False),
)
RUNS = pytest.mark.parametrize("upstream", [FINITE, LIVE], ids=["finite", "live"])
HIGH = FIX.copy(fields={**FIX.fields, "z": "double"}, geometry={"x": "x", "y": "y", "z": "z"})
FORMATS = {
    "csv": None,
    "csv.gz": None,
    "jsonl": None,
    "json": None,
    "geojson.gz": None,
    "parquet": None,
    "16.csv": {"type": "csv", "encoding": "utf-16"},
    "bom.json": {"type": "json", "encoding": "utf-8-sig"},
    "esri.json": "esri_json",
}


def rows(start, stop, definition=FIX):
    """Events a minute apart. Only the first has a height."""
    records = [fix(60 * n, id=f"æ{n % 3}", n=n) | {"z": None if n else 1.0} for n in range(start, stop)]
    clock = START.value // 1000 + 60_000_000 * np.arange(start, stop + 1)
    data = pa.RecordBatch.from_pylist(records, definition.arrow_schema)
    return Batch(definition, data, np.tile(clock[:-1], (5, 1)), int(clock[-1]))


def opened(output, upstream=LIVE, resume=None, definition=FIX, told=None, durable=True):
    notify = pytest.fail if told is None else told.append
    writer = output.open(
        WriterContext(definition, upstream, bool(resume), notify, None, durable, json.loads(json.dumps(resume)))
    )
    writer.connect()
    return writer


def crashed(output, upstream=LIVE):
    """Write 0 to 5, and return the position after 2."""
    writer = opened(output, upstream)
    writer.write(rows(0, 3))
    position = writer.position()
    writer.write(rows(3, 6))
    if isinstance(output, gs.outputs.GeoPackage):
        writer.close(False)
    return position


def finish(output, position, upstream=LIVE, definition=FIX):
    told = []
    writer = opened(output, upstream, position, definition, told)
    writer.write(rows(3, 8, definition))
    writer.close(upstream is FINITE)
    writer.settle(None)
    return "\n".join(told)


def plain(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def files(folder):
    return {path.name: plain(path) for path in sorted(Path(folder).iterdir())}


def numbers(path):
    return [int(line.split(",")[4]) for line in plain(Path(path)).decode().splitlines()[1:]]


def disturbed(output, upstream, seed, *, stops=True, definition=HIGH, count=40):
    """Write with crashes at random, which may follow a close, and with stops at a checkpoint."""
    chance, writer = random.Random(seed), opened(output, upstream, definition=definition)
    done, saved, crashes = 0, (0, writer.position()), 0
    while True:
        stop = min(done + chance.randrange(6), count)
        writer.write(rows(done, stop, definition))
        done, luck = stop, chance.random()
        if luck < 0.35:
            writer.sync()
            saved = done, writer.position()
            if chance.random() < 0.7:
                writer.settle(saved[1])
        if done == count:
            writer.close(upstream is FINITE)
            if (crashes := crashes + 1) == 3:
                writer.settle(None)
                return
        elif (luck < 0.1 and stops) or luck > 0.9 or (luck > 0.75 and isinstance(output, gs.outputs.GeoPackage)):
            writer.close(False)
        elif luck <= 0.75:
            continue
        done, writer = saved[0], opened(output, upstream, saved[1], definition)


def undisturbed(output, upstream, definition=HIGH, count=40):
    writer = opened(output, upstream, definition=definition, durable=False)
    writer.write(rows(0, count, definition))
    writer.close(upstream is FINITE)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("options", [{}, {"roll_every": "12min", "roll_size": 1000, "keep": 3}], ids=["one", "rolled"])
@pytest.mark.sweep(5)
def test_a_finite_run_gives_the_files_of_an_undisturbed_one(name, options):
    undisturbed(gs.outputs.File(f"calm/out.{name}", format=FORMATS[name], **options), FINITE)
    for seed in range(3):
        disturbed(gs.outputs.File(f"{seed}/out.{name}", format=FORMATS[name], **options), FINITE, seed)
        assert files(str(seed)) == files("calm")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["csv", "csv.gz", "jsonl", "16.csv"])
@pytest.mark.parametrize("options", [{}, {"roll_every": "7min"}, {"roll_size": 1000, "keep": 2}], ids=str)
@pytest.mark.sweep(5)
def test_a_live_run_appends_what_an_undisturbed_one_does(name, options):
    undisturbed(gs.outputs.File(f"calm/out.{name}", format=FORMATS[name], **options), LIVE)
    for seed in range(3):
        disturbed(gs.outputs.File(f"{seed}/out.{name}", format=FORMATS[name], **options), LIVE, seed)
        assert files(str(seed)) == files("calm")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["json", "json.gz", "parquet"])
@pytest.mark.parametrize("options", [{}, {"roll_every": "7min"}], ids=["parts", "rolled"])
@pytest.mark.parametrize("seconds", [0, 60])
@pytest.mark.sweep(5)
def test_closed_files_of_a_live_run_have_each_row_once(name, options, seconds, monkeypatch):
    monkeypatch.setattr(output, "PART_SECONDS", seconds)
    for seed in range(3):
        disturbed(gs.outputs.File(f"{seed}/out.{name}", **options), LIVE, seed)
        parts = [
            content if name == "parquet" else json.loads(content) for content in files(str(seed)).values() if content
        ]
        assert [row["n"] for part in parts for row in part] == list(range(40))


def test_parquet_has_the_same_bytes_whatever_the_batches():
    for size in (7_000, 25_000):
        writer = opened(gs.outputs.File(f"{size}.parquet"), FINITE)
        for start in range(0, 25_000, size):
            writer.write(rows(start, min(start + size, 25_000)))
        writer.close(True)
    assert Path("7000.parquet").read_bytes() == Path("25000.parquet").read_bytes()
    assert pq.read_table("7000.parquet")["n"].to_pylist() == list(range(25_000))


def test_appending_in_utf_16_adds_nothing_between_the_lines():
    writer = opened(gs.outputs.File("out.csv", format=FORMATS["16.csv"]), durable=False)
    writer.write(rows(0, 1))
    writer.write(rows(1, 2))
    assert [line[:2] for line in Path("out.csv").read_text("utf-16").splitlines()] == ["id", "æ0", "æ1"]


@pytest.mark.parametrize("change", ["replaced", "edited", "added to"])
def test_a_file_that_is_not_as_it_was_left_is_never_cut(change):
    position, path = crashed(output := gs.outputs.File("out.csv")), Path("out.csv")
    text = path.read_text()
    text = {
        "replaced": text.replace("æ", "ø"),
        "edited": text.replace("æ1", "other", 1),
        "added to": text + "mine,2024-01-01T00:00:00Z,1,1,99\n",
    }[change]
    path.write_text(text)
    assert "out.csv has been moved, replaced or edited" in finish(output, position)
    assert path.read_text().startswith(text)
    assert numbers(path)[-5:] == [3, 4, 5, 6, 7]


def test_a_file_that_was_archived_while_it_ran_is_left_and_its_successor_is_taken_back():
    writer = opened(output := gs.outputs.File("out.csv"))
    writer.write(rows(0, 3))
    position = writer.position()
    Path("out.csv").rename("old.csv")
    writer.write(rows(3, 6))
    finish(output, position)
    assert (numbers("old.csv"), numbers("out.csv")) == ([0, 1, 2], [3, 4, 5, 6, 7])


@pytest.mark.parametrize("options", [{}, {"roll_every": "1h"}])
def test_a_part_that_was_archived_after_a_stop_does_not_come_back(options):
    writer = opened(output := gs.outputs.File("out.parquet", **options))
    writer.write(rows(0, 3))
    position = writer.position()
    writer.close(False)
    writer.settle(position)
    next(Path().glob("out-*")).rename("archived.parquet")
    opened(output, resume=position)
    assert not finish(output, position)
    assert [[row["n"] for row in plain(path)] for path in Path().glob("out-*")] == [[3, 4, 5, 6, 7]]


def test_a_write_that_was_torn_does_not_keep_it_from_starting():
    position, path = crashed(output := gs.outputs.File("out.csv.gz")), Path("out.csv.gz")
    path.write_bytes(path.read_bytes()[:-20])
    assert not finish(output, position)
    assert numbers(path) == list(range(8))


def test_retention_frees_the_disk_only_once_a_checkpoint_has_passed():
    writer = opened(gs.outputs.File("out.csv", roll_every="2min", keep=1))
    writer.write(rows(0, 7))
    assert [len(list(Path().glob(pattern))) for pattern in ("out-*", ".*/*.csv")] == [1, 3]
    writer.settle(writer.position())
    assert [len(list(Path().glob(pattern))) for pattern in ("out-*", ".*/*.csv")] == [1, 0]


@pytest.mark.parametrize("name", ["json.gz", "parquet"])
@RUNS
def test_after_an_edit_of_the_fields_the_earlier_rows_have_a_whole_file_of_their_own(name, upstream):
    told = finish(output := gs.outputs.File(f"out.{name}"), crashed(output, upstream), upstream, HIGH)
    parts = [plain(path.rename(path.name.removesuffix(".partial"))) for path in sorted(Path().glob("out*"))]
    parts = [part if name == "parquet" else json.loads(part) for part in parts]
    assert [[(row["n"], "z" in row) for row in part] for part in parts] == [
        [(n, False) for n in range(3)],
        [(n, True) for n in range(3, 8)],
    ]
    assert ("the rows written before this edit are in out-1" in told) == (upstream is FINITE)


def test_an_edit_that_makes_it_roll_repeats_no_row():
    assert not finish(gs.outputs.File("out.csv", roll_every="1h"), crashed(gs.outputs.File("out.csv")))
    assert list(map(numbers, sorted(Path().glob("out*")))) == [[3, 4, 5, 6, 7], [0, 1, 2]]


def features(path):
    return pyogrio.read_dataframe(path, fid_as_index=True, bbox=(0, 0, 1, 1)).sort_index()


@pytest.mark.slow
@RUNS
@pytest.mark.parametrize("mode", ["append", "latest"])
@pytest.mark.sweep(3)
def test_a_geopackage_has_the_rows_of_an_undisturbed_run(upstream, mode):
    undisturbed(gs.outputs.GeoPackage("calm/out.gpkg", mode=mode), upstream, FIX)
    disturbed(gs.outputs.GeoPackage("rough/out.gpkg", mode=mode), upstream, 1, definition=FIX)
    assert features("rough/out.gpkg").equals(features("calm/out.gpkg"))
    assert pyogrio.read_info("rough/out.gpkg")["features"] == (40 if mode == "append" else 3)
    assert pyogrio.list_layers("rough/out.gpkg").tolist() == [["out", "Point"]]
    assert files("rough").keys() == files("calm").keys()


def test_rows_that_others_added_to_a_layer_stay():
    position = crashed(output := gs.outputs.GeoPackage("out.gpkg"))
    pyogrio.write_dataframe(features("out.gpkg")[:1].assign(n=99).reset_index(drop=True), "out.gpkg", append=True)
    assert not finish(output, position)
    assert features("out.gpkg")["n"].tolist() == [0, 1, 2, 99, 3, 4, 5, 6, 7]


def test_a_layer_that_was_made_anew_loses_no_row():
    position = crashed(output := gs.outputs.GeoPackage("out.gpkg"))
    pyogrio.write_dataframe(features("out.gpkg").assign(n=99).reset_index(drop=True), "out.gpkg", layer="out")
    assert "it is left alone" in finish(output, position)
    assert features("out.gpkg")["n"].tolist() == [99] * 6 + [3, 4, 5, 6, 7]


def test_receipts_do_not_pile_up():
    writer = opened(gs.outputs.GeoPackage("out.gpkg"))
    for n in range(10):
        writer.write(rows(n, n + 1))
        writer.settle(writer.position())
    writer.close(False)
    with closing(sqlite3.connect("out.gpkg")) as connection:
        assert connection.execute("SELECT number FROM gpkgext_geostreamz_receipts").fetchall() == [(0,), (10,)]
