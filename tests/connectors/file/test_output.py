import gzip
import json
from pathlib import Path

import geopandas
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.connectors.file import output
from tests.scenes import FIX, fix, live, result, stored, until

RECORDS = [fix(0, id="007", n=1), fix(1.5, -0.25, "=1+1", n=2**53 + 1), fix(2, id='a "b",\nc', n=None)]
SUFFIXES = [name + gz for name in ("csv", "tsv", "json", "jsonl", "geojson", "parquet") for gz in ("", ".gz")]


def read_back(path):
    return result(gs.Service("reader").input(gs.inputs.File(path), FIX))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_reads_back_the_same(service, folder, suffix):
    service.batch_rows = 1
    fixes = stored(service, RECORDS)
    fixes.output(gs.outputs.File(f"new folder/out.{suffix}"))
    expected = result(fixes)
    assert names(folder / "new folder") == [f"out.{suffix}"]
    pd.testing.assert_frame_equal(read_back(f"new folder/out.{suffix}"), expected)


def test_a_run_with_no_rows_writes_the_header(service, folder):
    stored(service, RECORDS).filter("n < 0").output(gs.outputs.File("out.csv"))
    service.run()
    assert Path("out.csv").read_text().splitlines() == ["id,t,x,y,n"]


@pytest.mark.parametrize("suffix", ["csv", "json", "geojson"])
def test_a_partial_file_is_readable_as_it_grows_and_stays_on_stop(service, folder, suffix):
    Path(f"out.{suffix}").write_text("an earlier result")
    stored(service, [fix(0), fix(10**6)], speed=1).output(gs.outputs.File(f"out.{suffix}", overwrite=True))
    service.start()
    until(lambda: service.stats().loc["out", "out"])
    assert len(read_back(f"out.{suffix}.partial")) == 1
    service.stop()
    assert (service.status, len(read_back(f"out.{suffix}.partial"))) == ("stopped", 1)
    assert Path(f"out.{suffix}").read_text() == "an earlier result"


def test_an_input_that_rejects_everything_does_not_replace_a_good_result(service, folder):
    Path("out.csv").write_text("an earlier result")
    stored(service, [fix(0, n="fast")]).output(gs.outputs.File("out.csv", overwrite=True))
    service.run()
    assert (service.status, Path("out.csv").read_text()) == ("failed", "an earlier result")


def test_an_edit_to_the_columns_midway_keeps_the_rows_written_so_far(service, folder):
    records = [fix(0, n=1), fix(10**6, n=2)]
    stored(service, records, speed=1).output(gs.outputs.File("out.csv"))
    service.start()
    until(lambda: service.stats().loc["out", "out"])
    stored(service, records).select("n").output(gs.outputs.File("out.csv"))
    service.start()
    assert service.wait(30)
    assert pd.read_csv("out-1.csv.partial")["n"].tolist() == [1]
    assert Path("out.csv").read_text().split() == ["n", "2"]
    assert "are in out-1.csv.partial" in service.notices()[-1]


def run_live(service, path, *records, select=tuple(FIX.fields)):
    service = gs.Service(service.name, state=False)
    stream, fixes = live(service)
    fixes.select(select).output(gs.outputs.File(path))
    service.start()
    stream.emit(list(records))
    service.stop()


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "jsonl.gz"])
def test_live_runs_append(service, folder, suffix):
    run_live(service, f"log.{suffix}")
    run_live(service, f"log.{suffix}", fix(0, n=1))
    run_live(service, f"log.{suffix}", fix(1, n=2))
    assert read_back(f"log.{suffix}")["n"].tolist() == [1, 2]


def test_a_torn_last_line_does_not_spoil_the_next(service, folder):
    run_live(service, "log.jsonl", fix(0))
    Path("log.jsonl").write_text(Path("log.jsonl").read_text() + '{"id": "torn')
    run_live(service, "log.jsonl", fix(0, n=1))
    assert json.loads(Path("log.jsonl").read_text().splitlines()[2])["n"] == 1


def test_a_live_run_never_appends_under_another_header(service, folder):
    run_live(service, "log.csv", fix(0))
    before = Path("log.csv").read_bytes()
    with pytest.raises(gs.Error, match="header|columns"):
        run_live(service, "log.csv", fix(1), select=["n", "id"])
    assert Path("log.csv").read_bytes() == before


def test_a_finite_run_replaces_a_live_log_only_when_told_to(service, folder):
    run_live(service, "log.csv", fix(0, n=1))
    with pytest.raises(gs.Error, match="a live run has appended.*overwrite"):
        stored(service, [fix(0, n=2)]).output(gs.outputs.File("log.csv"))
    stored(service, [fix(0, n=2)]).output(gs.outputs.File("log.csv", overwrite=True))
    service.run()
    assert (names(folder), pd.read_csv("log.csv")["n"].tolist()) == (["log.csv"], [2])


def test_a_live_run_writes_other_formats_as_closed_parts(service, folder, monkeypatch):
    monkeypatch.setattr(output, "PART_SECONDS", 0)
    service.state = False
    stream, fixes = live(service)
    fixes.output(gs.outputs.File("log.parquet"))
    service.start()
    for number in (1, 2):
        stream.emit(fix(number, n=number))
        until(lambda number=number: len(list(folder.glob("log-*.parquet"))) == number)
    service.stop()
    assert [pd.read_parquet(name)["n"].item() for name in names(folder)] == [1, 2]


@pytest.mark.parametrize("path", ["fixes.csv", "./sub/../fixes.csv", "link.csv", "table.csv"])
def test_an_output_that_is_also_read_is_refused_before_anything_is_written(service, folder, path):
    pd.DataFrame(RECORDS).to_csv("fixes.csv", index=False)
    Path("table.csv").write_text("id,owner\na,Ada\n")
    Path("link.csv").symlink_to("fixes.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    fixes = service.input(gs.inputs.File("fixes.csv"), FIX).enrich("table.csv", key="id")
    fixes.output(gs.outputs.File("innocent.csv"))
    fixes.output(gs.outputs.File(path))
    with pytest.raises(gs.Error, match="it would overwrite .* reads"):
        service.run()
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_two_outputs_cannot_share_a_file(service, folder):
    for name in "ab":
        stored(service, RECORDS).output(gs.outputs.File("out.csv"), name=name)
    with pytest.raises(gs.Error, match="a and b both write to"):
        service.start()


@pytest.mark.parametrize(
    ("path", "message"), [("out.xyz", "format"), ("taken.csv", "a folder"), ("file/out.csv", "cannot be written")]
)
def test_a_path_that_will_not_do_fails_in_its_cell(service, folder, path, message):
    Path("taken.csv").mkdir()
    Path("file").touch()
    with pytest.raises(gs.Error, match=message):
        stored(service, RECORDS).output(gs.outputs.File(path))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full to stand for a full disk")
def test_a_full_disk_fails_the_run_and_its_rows_are_rejects(service, folder):
    Path("out.csv.partial").symlink_to("/dev/full")
    stored(service, RECORDS).output(gs.outputs.File("out.csv"))
    with pytest.raises(gs.Error, match="output out: No space left"):
        service.run()
    assert (len(service.rejects("out")), Path("out.csv").exists()) == (3, False)


def test_other_programs_read_the_geometry(service, folder):
    fixes = stored(service, RECORDS).project(3857)
    fixes.output(gs.outputs.File("out.geojson"))
    fixes.output(gs.outputs.File("out.csv.gz"))
    service.run()
    assert geopandas.read_file("out.geojson").geometry.x.tolist() == pytest.approx([0.5, -0.25, 0.5])
    assert b"'=1+1" in gzip.decompress(Path("out.csv.gz").read_bytes())
