"""Live files: one writer at a time, gathered writes, rows that cannot be encoded, and columns that are gained."""

import contextlib
import gzip
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyogrio
import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.connectors.file import output as file_output
from tests.connectors.file.stored.make import start_counting
from tests.connectors.file.test_replacing import to
from tests.connectors.file.test_resuming import HIGH, crashed, finish, opened, rows
from tests.scenes import FIX, fix, result, stored, until
from tests.servers import web_server

pytestmark = pytest.mark.usefixtures("folder")
STATES = pytest.mark.parametrize("state", [False, "state"])
WRITER = """
import sys, geostreamz as gs
service = gs.Service("other", state="other.state")
service.input(gs.inputs.Push(), gs.Definition(fields={"n": "long"})).output(gs.outputs.File("out.csv"))
service.start()
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def running(output, change=lambda flow: flow, state=False, name="live", definition=FIX):
    service = gs.Service(name, state=state)
    change(service.input(gs.inputs.Push(), definition, name="feed")).output(output, name="out")
    service.start()
    try:
        yield service
    finally:
        service.stop()


@pytest.mark.slow
def test_a_second_process_is_refused_until_the_first_has_died():
    with subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(gs.Error, match="another running service is writing .*out.csv"):
            running(to("out.csv"), lambda flow: flow.select("n")).__enter__()
        other.kill()
    with running(to("out.csv"), lambda flow: flow.select("n")) as service:
        service.push("feed", fix(0, n=1))
    assert Path("out.csv").read_text() == "n\n1\n"


@pytest.mark.parametrize("definition", [FIX, None], ids=["declared", "inferred"])
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet", "out.geojson", "out.gpkg", "rolled.csv"])
def test_a_second_service_is_refused_live_or_finite(service, folder, name, definition):
    options = {"roll_every": "1h"} if name == "rolled.csv" else {}
    with running(to(name, **options), definition=definition) as first:
        with pytest.raises(gs.Error, match="output out: another running service"):
            running(to(f"./sub/../{name}", **options), name="second").__enter__()
        stored(service, [fix(0)]).output(to(name, overwrite=True, **options))
        with pytest.raises(gs.Error, match="another running service"):
            service.run()
        first.push("feed", fix(0))
    assert (first.stats().loc["out", "out"], list(folder.glob("*.lock"))) == (1, [])


@pytest.mark.slow
@STATES
def test_single_events_share_their_writes_to_a_gzipped_file(monkeypatch, state):
    monkeypatch.setattr(file_output, "SECONDS_TO_GATHER", 3600)
    monkeypatch.setattr("geostreamz.runtime.checkpoint.coordinator.SHORTEST_SECONDS", 3600)
    monkeypatch.setattr("geostreamz.runtime.checkpoint.coordinator.LONGEST_SECONDS", 3600)
    with running(to("out.csv.gz"), state=state) as service:
        for n in range(100):
            service.push("feed", fix(n, n=n))
            until(lambda n=n: service.stats().loc["feed", "out"] > n)
        service.flush()
        assert pd.read_csv("out.csv.gz")["n"].tolist() == list(range(100))
        service.push("feed", fix(100, n=100))
    data = Path("out.csv.gz").read_bytes()
    assert pd.read_csv("out.csv.gz")["n"].tolist() == list(range(101))
    assert len(data) < 1.5 * len(gzip.compress(gzip.decompress(data)))


def test_gathered_rows_are_written_when_the_feed_falls_quiet(monkeypatch):
    monkeypatch.setattr(file_output, "SECONDS_TO_GATHER", 0.2)
    with running(to("out.csv.gz")) as service:
        for n in range(3):
            service.push("feed", fix(n, n=n))
            until(lambda n=n: service.stats().loc["feed", "out"] > n)
        until(lambda: service.stats().loc["out", "out"] == 3)
        assert len(pd.read_csv("out.csv.gz")) == 3


def test_appended_rows_share_their_syncs(monkeypatch):
    monkeypatch.setattr("geostreamz.connectors.file.sink.SECONDS_BETWEEN_SYNCS", 3600)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    writer = opened(to("out.csv"), durable=False)
    for n in range(100):
        writer.write(rows(n, n + 1))
    writer.close(False)
    assert synced == [len("id,t,x,y,n\n"), Path("out.csv").stat().st_size]


@pytest.mark.parametrize("batch_rows", [10, 10_000])
@pytest.mark.parametrize("options", [{}, {"roll_size": "1MB"}], ids=["one", "rolled"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "geojson"])
def test_a_character_that_the_encoding_lacks_costs_one_row(service, folder, kind, options, batch_rows):
    service.batch_rows, form = batch_rows, {"type": kind, "encoding": "cp1252"}
    records = [fix(n, id="船" if n == 500 else "Æ", n=n) for n in range(1000)]
    stored(service, records).output(to(f"out.{kind}", format=form, **options), name="out")
    service.run()
    (reason,) = service.rejects("out")["reason"]
    assert reason.startswith("id: '船' cannot be written in cp1252")
    found = result(gs.Service("reader").input(gs.inputs.File(next(folder.glob("out*")), format=form), FIX))
    assert found["n"].tolist() == [n for n in range(1000) if n != 500]


def test_such_a_character_in_a_list_costs_one_row_of_a_request(service):
    bodies = []

    async def take(request):
        bodies.append(await request.read())
        return web.Response()

    tagged = gs.Definition(fields={"tags": {"type": "string", "many": True}})
    with web_server(take) as url:
        hook = gs.outputs.Webhook(url, format={"type": "jsonl", "encoding": "latin-1"})
        stored(service, [{"tags": [tag]} for tag in "é船a"], tagged).output(hook, name="out")
        service.run()
    assert (b"".join(bodies).count(b"tags"), len(service.rejects("out"))) == (2, 1)


@pytest.mark.slow
@STATES
@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.tsv", "out.jsonl", "16.csv", "out.gpkg"])
def test_a_live_file_goes_on_when_its_flow_gains_columns(name, state):
    options = {"format": {"type": "csv", "encoding": "utf-16"}} if name == "16.csv" else {}
    ids = ["007", "=1+1", 'a "b",\nc;d', "Æ"]
    with running(to(name, **options), state=state) as service:
        service.push("feed", [fix(n, id=track, n=n) for n, track in enumerate(ids)])

    def gained(flow):
        return flow.calculate({"first": "'new'", "last": "7"}).select(["id", "first", "t", "x", "y", "n", "last"])

    for n in (4, 5):
        with running(to(name, **options), gained, state) as service:
            service.push("feed", fix(n, n=n))
    wide = FIX.with_fields({"first": "string", "last": "long"})
    if name == "out.gpkg":
        found = pyogrio.read_dataframe(name)
    else:
        found = result(gs.Service("reader").input(gs.inputs.File(name, **options), wide))
    assert (found["id"].tolist(), found["n"].tolist()) == ([*ids, "a", "a"], list(range(6)))
    assert found["first"].fillna("").tolist() == [""] * 4 + ["new"] * 2
    assert found["last"].fillna(0).tolist() == [0] * 4 + [7] * 2


def test_the_file_of_another_program_is_not_given_columns():
    Path("out.csv").write_text("id,n\nmine,1\n")
    with pytest.raises(gs.Error, match="has the header 'id,n'"):
        running(to("out.csv")).__enter__()


def test_a_torn_line_stays_as_it_is_among_the_widened():
    Path("out.csv").write_text('id,t,x,y,n\n"torn\n' + "a,,1,2,3\n" * 3 + "a,,1")
    Path(".out.csv.live").touch()
    opened(to("out.csv"), definition=HIGH, told=[], durable=False).close(False)
    assert Path("out.csv").read_text() == 'id,t,x,y,n,z\n"torn\n' + "a,,1,2,3,\n" * 3 + "a,,1\n"


class PowerCutError(BaseException):
    pass


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.jsonl"])
def test_a_crash_at_any_point_of_gaining_a_column_neither_loses_nor_repeats(folder, monkeypatch, name):
    for survived in range(100):
        position, syncs = crashed(output := to(f"{survived}/{name}")), iter(range(survived))

        def fsync(descriptor, syncs=syncs):
            if next(syncs, None) is None:
                raise PowerCutError

        with monkeypatch.context() as patch, contextlib.suppress(PowerCutError):
            patch.setattr(os, "fsync", fsync)
            opened(output, resume=position, definition=HIGH, told=[]).write(rows(3, 6, HIGH))
        assert "left alone" not in finish(output, position, definition=HIGH)
        found = result(gs.Service("reader").input(gs.inputs.File(output.path.path), HIGH))
        assert found["n"].tolist() == list(range(8))
        if next(syncs, None) is not None:
            break
    assert 3 < survived < 99


def test_a_layer_that_gains_a_column_after_a_crash_has_each_row_once():
    position, wider = crashed(output := to("out.gpkg")), FIX.with_fields({"z": "double"})
    writer = opened(output, resume=position, definition=wider, told=[])
    writer.write(rows(3, 6, wider))
    writer.close(False)
    assert not finish(output, position, definition=wider)
    assert pyogrio.read_dataframe("out.gpkg")["n"].tolist() == list(range(8))


@pytest.mark.slow
def test_the_windows_of_the_first_release_go_on_with_their_revision():
    shutil.unpack_archive(Path(__file__).with_name("stored") / "unsigned.zip")
    before = pd.read_csv("counts.csv")
    service = start_counting()
    service.push("feed", fix(0) | {"t": max(datetime.now(UTC), pd.Timestamp(before["window_end"][0]))})
    until(lambda: service.stats().loc[["csv", "gpkg"], "out"].min() > len(before))
    service.stop()
    after = pd.read_csv("counts.csv")
    assert list(after) == [*before, "revision"]
    assert after[list(before)][:1].equals(before)
    for found in (after, pyogrio.read_dataframe("counts.gpkg")):
        assert (found["count"].tolist(), found["revision"].isna().tolist()) == ([3, 1], [True, False])


def test_a_file_that_is_deleted_between_two_runs_begins_anew_with_a_notice():
    for n in (1, 2):
        Path("out.csv").unlink(missing_ok=True)
        with running(to("out.csv"), state="state") as service:
            service.push("feed", fix(n, n=n))
    assert pd.read_csv("out.csv")["n"].tolist() == [2]
    assert "out.csv has been moved or deleted" in service.notices()[-1]


def test_a_state_folder_that_is_deleted_under_a_run_is_named_as_the_cause():
    with running(to("out.csv"), state="state") as service:
        shutil.rmtree("state", ignore_errors=True)
        with pytest.raises(gs.Error, match="^input feed: the state folder .* has been deleted"):
            service.push("feed", fix(0))
        assert "has been deleted" in service.stats().loc["feed", "last_error"]
        assert not any("room" in notice for notice in service.notices())
