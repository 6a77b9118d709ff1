"""The file output to a bucket."""

import io
import signal
from pathlib import Path

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.connectors.file import uploading
from geostreamz.connectors.remote.s3 import S3Store
from tests.commands import Command
from tests.connectors.pulled import trouble
from tests.connectors.wires import fetch, health, line
from tests.scenes import FIX, fix, live, stored, until
from tests.servers import free_port

HOUR = 3600


def contents(bucket):
    def numbers(name):
        return (pd.read_parquet if name.endswith("parquet") else pd.read_csv)(io.BytesIO(bucket.read(name)))[
            "n"
        ].tolist()

    return {name: numbers(name) for name in bucket.names()}


def rows(bucket):
    return [n for numbers in contents(bucket).values() for n in numbers]


def left_behind():
    return [path.name for path in Path().glob("*.outbox/**/log*") if path.is_file()]


def run(service, path, *times, state=None, **options):
    service = gs.Service(service.name, state=state)
    stored(service, [fix(t, n=t) for t in times]).output(gs.outputs.File(path, **options))
    service.run()


def started(service, path, *, state=None, **options):
    service = gs.Service(service.name, state=state)
    stream, fixes = live(service, name="feed")
    fixes.output(gs.outputs.File(path, **options), name="out")
    service.start()

    def send(*numbers):
        stream.emit([fix(0, n=n, id="so that a kilobyte holds one row" * 20) for n in numbers])
        service.flush()

    return service, send


@pytest.mark.parametrize("state", [None, "state"])
def test_a_finite_run_uploads_its_file_and_replaces_only_its_own(service, bucket, state):
    run(service, url := f"{bucket.url}/out/log.csv", 1, state=state)
    run(service, url, 2, 3, state=state)
    assert (contents(bucket), list(Path().glob("*.outbox"))) == ({"out/log.csv": [2, 3]}, [])
    bucket.put("out/log.csv", b"n\n9\n")
    with pytest.raises(gs.Error, match="log.csv exists, and is not a file that geostreamz is known to have written"):
        run(service, url, 4, state=state)
    assert rows(bucket) == [9]
    run(service, url, 4, overwrite=True, state=state)
    assert rows(bucket) == [4]


def test_rolled_files_replace_those_of_their_span_and_can_be_read_back(service, bucket):
    url = f"{bucket.url}/days/log.parquet"
    run(service, url, 0, HOUR, 2 * HOUR, 5 * HOUR, roll_every="1h")
    run(service, url, 1, 2 * HOUR + 1, roll_every="1h")
    assert contents(bucket) == {
        "days/log-20240101T000000Z-000001.parquet": [1],
        "days/log-20240101T020000Z-000001.parquet": [2 * HOUR + 1],
        "days/log-20240101T050000Z-000001.parquet": [5 * HOUR],
    }
    service.input(gs.inputs.Archive(f"{bucket.url}/days"), FIX).output(gs.outputs.File("all.csv"))
    service.run()
    assert pd.read_csv("all.csv")["n"].tolist() == rows(bucket)


@pytest.mark.parametrize("options", [{"keep": 2}, {"keep_for": "90min"}])
def test_old_files_are_removed_from_the_bucket(service, bucket, options):
    bucket.put("log-notes.csv", b"n\n7\n")
    run(service, f"{bucket.url}/log.csv", 0, HOUR, 3 * HOUR, 4 * HOUR, roll_every="1h", **options)
    assert rows(bucket) == [3 * HOUR, 4 * HOUR, 7]


def test_a_finite_run_that_cannot_upload_fails_and_keeps_its_rows(service, bucket, monkeypatch):
    monkeypatch.setattr(uploading, "SECONDS_TO_TRY", 0)
    bucket.down()
    with pytest.raises(gs.Error, match="cannot be reached.*The rows are in .*outbox"):
        run(service, f"{bucket.url}/log.csv", 1)
    assert left_behind() == ["log.csv"]


@pytest.mark.parametrize("state", [None, False])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_live_run_uploads_each_finished_file_and_the_last_at_a_stop(service, bucket, state, suffix, caplog):
    for first in (0, 3, 6):  # all within one period, so that each start must find the next free number
        running, send = started(service, f"{bucket.url}/log.{suffix}", state=state, roll_every="1000d", roll_size="1kB")
        send(*range(first, first + 3))
        until(lambda first=first: first in rows(bucket))
        running.stop()
        assert (rows(bucket), left_behind()) == (list(range(first + 3)), [])
    assert "out:" not in caplog.text


@pytest.mark.parametrize(("state", "suffix"), [(False, "csv"), (None, "csv"), (None, "parquet")])
def test_a_file_goes_when_its_period_ends_and_a_crash_does_not_bring_it_back(service, bucket, caplog, state, suffix):
    for n in (1, 2):
        running, send = started(service, f"{bucket.url}/log.{suffix}", state=state, roll_every="1s")
        send(n)
        assert until(lambda n=n: n in (found := rows(bucket)) and found, timeout=20) == [1, 2][:n]
        running.stop(drain=False)
    assert (rows(bucket), "out:" in caplog.text) == ([1, 2], False)


def test_a_live_run_keeps_so_many_and_is_not_replaced_by_a_finite_one(service, bucket):
    running, send = started(service, url := f"{bucket.url}/log.csv", roll_every="1000d", roll_size="1kB", keep=2)
    send(1, 2, 3)
    running.stop()
    now = (pd.Timestamp.now("UTC") - pd.Timestamp("2024-01-01", tz="UTC")).total_seconds()
    with pytest.raises(gs.Error, match="was written by a live run"):
        run(service, url, int(now), roll_every="1000d")
    assert rows(bucket) == [2, 3]


@pytest.mark.parametrize("state", [None, False])
def test_files_wait_while_the_bucket_is_down(service, bucket, caplog, state):
    bucket.down()
    running, send = started(service, url := f"{bucket.url}/log.csv", state=state, roll_size="1kB")
    send(1, 2, 3)
    assert ("Its files wait in" in trouble(running, "out"), health(running, "out")) == (True, "failed")
    bucket.up()
    until(lambda: rows(bucket) == [1, 2] and health(running, "out") == "connected")
    bucket.down()
    send(4)
    running.stop()
    assert "2 of its files are not uploaded" in caplog.text
    bucket.up()
    running, _ = started(service, url, state=state, roll_size="1kB")
    until(lambda: rows(bucket) == [1, 2, 3, 4])
    running.stop()


def test_an_edit_that_adds_a_column_between_runs_loses_no_row(service, bucket):
    for n, more in enumerate([{}, {"m": "n + 1"}]):
        running = gs.Service(service.name)
        stream, fixes = live(running, name="feed")
        counted = fixes.deduplicate("id" if more else "n", name="once")  # another key resets it
        flow = counted.calculate(more) if more else counted
        flow.output(gs.outputs.File(f"{bucket.url}/log.csv", roll_every="1000d"), name="out")
        running.start()
        stream.emit(fix(n, n=n, id=str(n)))
        running.stop()
    assert list(contents(bucket).values()) == [[0], [1]]


def test_an_upload_whose_answer_is_lost_makes_no_second_file(service, bucket, monkeypatch):
    upload, failures = S3Store.upload, [gs.inputs.LinkError("lost.")]

    def unanswered(*arguments):
        upload(*arguments)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(S3Store, "upload", unanswered)
    running, send = started(service, f"{bucket.url}/log.csv", roll_size="1kB")
    send(1, 2)
    until(lambda: not failures)
    running.stop()
    assert rows(bucket) == [1, 2]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.sweep(2)
def test_a_killed_process_loses_and_repeats_no_row(bucket, folder, suffix):
    port, sent = free_port(), 0
    service = gs.Service("fleet")
    feed = service.input(gs.inputs.Http(port=port, format="jsonl"), FIX)
    feed.output(gs.outputs.File(f"{bucket.url}/log.{suffix}", roll_size="4kB"))
    service.save("fleet.yaml")
    for ending in (signal.SIGKILL, signal.SIGKILL):
        with Command("run", "fleet.yaml") as command:
            command.says("started")
            known = len(bucket.names())
            while len(bucket.names()) < known + 2:
                assert fetch(f"http://127.0.0.1:{port}/", line(sent))[0] < 300
                sent += 1
            command.end(ending)
    service = gs.Service.load("fleet.yaml")
    service.start()
    service.stop()
    assert rows(bucket) == list(range(sent))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("s3://bucket/log.csv", "a file in S3 cannot grow.*Set 'roll_every'"),
        ("s3://bucket/", "it should end in a file's name"),
        ("https://127.0.0.1/log.csv", "cannot be written to a web server"),
    ],
)
def test_what_cannot_be_written_is_refused_with_no_connection(service, path, message):
    pytest.importorskip("s3fs")

    def check():
        live(service)[1].output(gs.outputs.File(path))
        service.check()

    with pytest.raises(gs.Error, match=message):
        check()
