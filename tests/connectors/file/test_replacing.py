"""A finite run replaces the files that geostreamz wrote, and no others."""

import gzip
import json
import os
import shutil
from pathlib import Path

import geopandas
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest

import geostreamz as gs
from tests.commands import Command
from tests.connectors.file.stored.make import FINITE, RECORDS, output_for
from tests.scenes import FIX, fix, stored, until

pytestmark = pytest.mark.usefixtures("folder")
FRAME = pd.DataFrame([fix(0, n=1), fix(1, n=2)])
PLACES = geopandas.GeoDataFrame({"name": ["quay"]}, geometry=geopandas.points_from_xy([1], [2]), crs=4326)
OTHERS = {
    "notes.csv": lambda path: path.write_text("name,phone\nAda,123\n"),
    "one column of ours.csv": lambda path: path.write_text("id\na\n"),
    "our columns.csv": lambda path: FRAME.to_csv(path, index=False),
    "binary.csv": lambda path: path.write_bytes(bytes(range(256))),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(b"name,phone\nAda,123\n")),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "settings.json": lambda path: path.write_text('{"theme": "dark"}'),
    "list.json": lambda path: path.write_text(json.dumps([{"id": "a"}], indent=2)),
    "a.geojson": PLACES.to_file,
    "pandas.parquet": FRAME.to_parquet,
    "geopandas.parquet": PLACES.to_parquet,
    "arrow.parquet": lambda path: pq.write_table(pa.table({"id": ["a"]}), path),
    "a.gpkg": PLACES.to_file,
}


def to(name, **options):
    return (gs.outputs.GeoPackage if name.endswith("gpkg") else gs.outputs.File)(name, **options)


def run(output, change=lambda flow: flow, records=RECORDS):
    service = gs.Service("replacing")
    change(stored(service, records)).output(output, name="out")
    assert service.run().loc["out", "out"] == len(records)
    return service


def with_other_columns(flow):
    return flow.select("n").calculate({"twice": "2 * n", "text": "'a'"})


@pytest.mark.parametrize("name", OTHERS)
def test_a_file_of_another_program_is_replaced_only_when_asked(folder, name):
    OTHERS[name](folder / name)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(gs.Error, match="geostreamz is known to have.*'overwrite'"):
        run(to(name))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    run(to(name, overwrite=True))
    assert (folder / name).read_bytes() != before[folder / name]
    run(to(name))


@pytest.mark.slow
@pytest.mark.parametrize("has_attributes", [True, False])
@pytest.mark.parametrize("suffix", FINITE)
def test_our_own_file_is_replaced_whatever_its_columns(monkeypatch, suffix, has_attributes):
    if not has_attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    run(output_for(suffix), with_other_columns)
    before = Path(f"finite.{suffix}").read_bytes()
    run(output_for(suffix))
    assert Path(f"finite.{suffix}").read_bytes() != before


@pytest.mark.parametrize(
    "change", [lambda flow: flow, lambda flow: flow.calculate({"more": "1"})], ids=["same", "gained"]
)
@pytest.mark.parametrize("suffix", FINITE)
def test_a_file_of_the_first_release_is_replaced(suffix, change):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "unsigned.zip")
    before = Path(f"finite.{suffix}").read_bytes()
    run(output_for(suffix), change, RECORDS[:1])
    assert Path(f"finite.{suffix}").read_bytes() != before


def test_a_file_that_was_ours_until_something_else_was_saved_over_it_is_kept():
    run(to("out.csv"))
    Path("out.csv").write_text("name,phone\nAda,123\n")
    with pytest.raises(gs.Error, match="overwrite"):
        run(to("out.csv"))


def test_an_empty_file_is_replaced():
    Path("out.csv").touch()
    run(to("out.csv"))
    assert len(pd.read_csv("out.csv")) == len(RECORDS)


def test_a_new_layer_leaves_the_layers_of_others_alone():
    PLACES.to_file("all.gpkg", layer="places")
    for _ in range(2):
        run(to("all.gpkg", layer="fixes"))
    assert [len(pyogrio.read_dataframe("all.gpkg", layer=name)) for name in ("places", "fixes")] == [1, len(RECORDS)]


@pytest.mark.parametrize("name", ["notes.csv", "a.gpkg"])
def test_a_file_that_appears_during_the_run_is_kept(service, folder, name):
    stored(service, [fix(0), fix(10**6)], speed=1).output(to(name), name="out")
    service.start()
    until(lambda: service.stats().loc["out", "out"])
    OTHERS[name](folder / name)
    before = (folder / name).read_bytes()
    service.set_speed(None)
    assert service.wait(30)
    assert ((folder / name).read_bytes(), service.status) == (before, "failed")
    assert f"The rows are in {name}.partial" in service.stats().loc["out", "last_error"]


def test_a_partial_file_of_another_program_is_set_aside_and_ours_is_not(service, folder):
    Path("out.csv.partial").write_text("half a download")
    stored(service, [fix(0), fix(10**6)], FIX, speed=1).output(to("out.csv"))
    service.start()
    service.stop()
    run(to("out.csv"))
    assert sorted(path.name for path in folder.glob("out*")) == ["out-1.csv.partial", "out.csv"]
    assert Path("out-1.csv.partial").read_text() == "half a download"


@pytest.mark.parametrize("name", ["budget.parquet", "budget.json", "budget.geojson"])
def test_a_file_that_is_laid_out_as_ours_with_other_columns_is_refused(service, folder, name):
    budget = gs.Definition(fields={"budget": "long"})
    stored(service, [{"budget": 1}], budget).output(gs.outputs.File(f"ours/{name}"))
    service.run()
    (folder / name).write_bytes((folder / "ours" / name).read_bytes())  # which has no signature
    stored(service, [fix(0)]).output(gs.outputs.File(name))
    with pytest.raises(gs.Error, match="overwrite"):
        service.run()


def test_a_file_of_ours_that_was_added_to_by_hand_is_refused(service, folder):
    stored(service, [fix(0)]).output(gs.outputs.File("out.csv"))
    service.run()
    (folder / "out.csv").write_text((folder / "out.csv").read_text() + "b,2024-01-01T00:00:00Z,1.5,0.5,7\n")
    with pytest.raises(gs.Error, match="overwrite"):
        service.run()


@pytest.mark.slow
def test_neither_a_service_file_nor_counts_replace_another_file(service, folder):
    (folder / "a.csv").write_text("id\na\n")
    (folder / "mine.yaml").write_text("budget: 1\n")
    service.input(gs.inputs.File("a.csv")).output(gs.outputs.File("out.csv"))
    with pytest.raises(gs.Error, match="is no service file"):
        service.save("mine.yaml")
    for stats, code in (("mine.yaml", 1), ("counts.json", 0), ("counts.json", 0)):
        service.save("service.yaml")
        with Command("run", "service.yaml", "--stats", stats) as command:
            assert command.process.wait(90) == code, command.log
    assert (folder / "mine.yaml").read_text() == "budget: 1\n"
    service.save("mine.yaml", overwrite=True)
