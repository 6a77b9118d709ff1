"""Files of a service that crashes, or cannot write for a while."""

import errno
import json
from pathlib import Path

import pytest

import geostreamz as gs
from geostreamz.connectors.file.resuming.sink import ResumingSink
from tests.scenes import FIX, fix, stored


@pytest.mark.slow
@pytest.mark.usefixtures("folder", "no_periodic_checkpoints")
@pytest.mark.parametrize("definition", [FIX, None], ids=["declared", "inferred"])
def test_a_crash_soon_after_the_first_row_repeats_none(runs, definition):
    def build(flow):
        flow.output(gs.outputs.File("out.jsonl"))
        flow.output(gs.outputs.GeoPackage("out.gpkg"))
        return flow

    for n in range(3):
        runs.start(build, definition=definition)
        runs.push(fix(n, n=n))
        runs.rows()
        runs.crash()
    assert [json.loads(line)["n"] for line in Path("out.jsonl").read_text().splitlines()] == [0, 1, 2]
    assert pytest.importorskip("pyogrio").read_dataframe("out.gpkg")["n"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("count", [0, 5])
def test_a_finite_run_completes_once_there_is_room(folder, monkeypatch, count):
    failures, begin = [OSError(errno.ENOSPC, "No space left on device")] * 2, ResumingSink.begin

    def failing(*arguments, **options):
        begin(*arguments, **options)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(ResumingSink, "begin", failing)
    service = gs.Service("cramped", state="state")
    stored(service, [fix(n, n=n) for n in range(5)]).filter(f"n < {count}").output(gs.outputs.File("out.json"))
    service.run()
    assert [row["n"] for row in json.loads(Path("out.json").read_text())] == list(range(count))
    assert sorted(each.name for each in folder.iterdir()) == ["out.json", "state"]
