"""A slow branch waits on disk, and holds up no other."""

import errno
import threading

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.runtime.queues import spill_queue
from geostreamz.storage.blobs import BlobStore
from tests.scenes import FIX, at, until


@pytest.fixture(autouse=True)
def small_queues(monkeypatch):
    monkeypatch.setattr(spill_queue, "QUEUE_ROWS", 300)
    monkeypatch.setattr(spill_queue, "PAGE_ROWS", 150)


def frame(count):
    return pd.DataFrame(
        {"id": "a", "t": at(0) + pd.to_timedelta(range(count), "s"), "x": 0.5, "y": 0.5, "n": range(count)}
    )


@pytest.mark.parametrize("kind", ["file", "live", "durable"])
def test_a_stuck_step_holds_up_only_its_own_branch(service, tmp_path, kind):
    service = gs.Service(service.name, batch_rows=70, state=tmp_path if kind == "durable" else None)
    go_on = threading.Event()
    flow = service.input(gs.inputs.Frame(frame(5000)) if kind == "file" else gs.inputs.Push(), FIX, name="feed")
    stuck = flow.filter("n % 2 == 0").apply(lambda rows: go_on.wait() and rows, adds={})
    slow = stuck.merge(flow.filter("n % 2 == 1")).output(gs.outputs.Memory(last=5000), name="slow")
    quick = flow.output(gs.outputs.Memory(last=5000), name="quick")
    service.start()
    if kind != "file":
        service.push("feed", frame(5000))
    until(lambda: len(quick.to_pandas()) == 5000)
    assert slow.to_pandas().empty
    go_on.set()
    until(lambda: len(slow.to_pandas()) == 5000)
    pd.testing.assert_frame_equal(slow.to_pandas(), quick.to_pandas())


def test_a_queue_that_has_used_its_disk_makes_the_input_wait(service, monkeypatch):
    monkeypatch.setattr(spill_queue, "MOST_BYTES", 30_000)
    service, go_on = gs.Service(service.name, batch_rows=50), threading.Event()
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    rows = flow.apply(lambda rows: go_on.wait() and rows, adds={}, name="stuck").output(gs.outputs.Memory(last=5000))
    service.start()
    service.push("feed", frame(5000))
    until(lambda: service.stats().loc["stuck", "queued"] > 600)
    assert service.stats().loc["feed", "queued"] > 3000
    go_on.set()
    service.flush()
    assert rows.to_pandas()["n"].tolist() == list(range(5000))


@pytest.mark.slow
@pytest.mark.parametrize("rows_a_second", [1, 7])  # with 7, some ticks end among rows of the same time
def test_a_step_that_is_behind_an_input_with_a_rate_takes_many_ticks_at_once(service, rows_a_second):
    go_on, calls = threading.Event(), []
    fields = {"n": "event_number()", "t": f"from_epoch(n // {rows_a_second})"}
    flow = service.input(gs.inputs.Generator(fields=fields, time="t", events=200, rate=200, seed=1), name="feed")
    stuck = flow.filter("n % 2 == 0").apply(lambda rows: go_on.wait() and (calls.append(1) or rows), adds={})
    merged = stuck.merge(flow.filter("n % 2 == 1")).output(gs.outputs.Memory())
    service.start()
    until(lambda: service.stats().loc["feed", "out"] == 200)
    go_on.set()
    assert service.wait(30)
    assert merged.to_pandas()["n"].tolist() == list(range(1, 201))
    assert rows_a_second > 1 or len(calls) <= 4


def test_batches_larger_than_a_queue_hold_up_no_other_branch(service):
    service, go_on = gs.Service(service.name, batch_rows=1000), threading.Event()
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    slow = flow.apply(lambda rows: go_on.wait() and rows, adds={}).output(gs.outputs.Memory(last=5000), name="slow")
    quick = flow.output(gs.outputs.Memory(last=5000), name="quick")
    service.start()
    service.push("feed", frame(5000))
    until(lambda: len(quick.to_pandas()) == 5000)
    go_on.set()
    service.flush()
    pd.testing.assert_frame_equal(slow.to_pandas(), quick.to_pandas())


def test_a_queue_whose_disk_is_full_makes_the_input_wait_and_loses_nothing(service, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(BlobStore, "store", full)
    service, go_on = gs.Service(service.name, batch_rows=50), threading.Event()
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    rows = flow.apply(lambda rows: go_on.wait() and rows, adds={}, name="stuck").output(gs.outputs.Memory(last=5000))
    service.start()
    service.push("feed", frame(5000))
    until(lambda: service.stats().loc["stuck", "queued"] >= 300)
    assert service.stats().loc["feed", "queued"] > 3000
    go_on.set()
    service.flush()
    assert rows.to_pandas()["n"].tolist() == list(range(5000))
