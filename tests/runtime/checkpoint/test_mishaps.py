"""What a service that runs for months meets: failed edits, clocks that are set back, and other users of its machine."""

import os
import socket
import threading
from typing import Any

import pandas as pd
import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.contracts.output import Output, Writer
from geostreamz.contracts.secrets import Address
from geostreamz.events.problems import NO_PROBLEMS
from geostreamz.runtime.metrics import meter
from geostreamz.runtime.run import Run
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.storage.folder import StateFolder
from geostreamz.storage.log import Log
from tests.runtime.restarts import INTAKES, Flaky, contents
from tests.scenes import FIX, OUTSIDE, boxes, fix, until
from tests.servers import free_port

pytestmark = pytest.mark.usefixtures("no_periodic_checkpoints")
OTHER = gs.Definition("other", fields={"word": "string"})


class Eager(gs.inputs.LiveInput):
    """It has a record acknowledged as soon as it listens, and then it may fail."""

    type: str = "eager"
    n: int
    fails: bool = False

    def listen(self, intake):
        intake.put([fix(self.n, n=self.n)])
        intake.kept().result()
        if self.fails:
            raise gs.Error("no luck.")
        return lambda: None


class Slow(Output):
    """It gives each batch to a function."""

    type: str = "slow"
    take: Any

    @property
    def destination(self):
        return "a function"

    def open(self, context):
        return Taking(self.take)


class Taking(Writer):
    def __init__(self, take):
        self.take = take

    def write(self, batch):
        if len(batch):
            self.take(batch)
        return NO_PROBLEMS


def fail_an_edit(runs, n):
    with pytest.raises(gs.Error, match="no luck"):
        runs.start(source=Eager(n=n, fails=True))


def test_what_a_failed_edit_acknowledged_comes_out_at_the_next_try(runs):
    runs.start()
    fail_an_edit(runs, 1)
    fail_an_edit(runs, 2)
    assert "feed: 2 events wait for the next try" in runs.notices()
    runs.start(source=Eager(n=3))
    assert runs.rows()["n"].tolist() == [1, 2, 3]
    assert runs.service.stats().loc["feed", "queued"] == 0
    until(lambda: len(list(runs.state.glob("journals/*"))) == 1)


@pytest.mark.parametrize("recovery_fails", [False, True])
def test_a_crash_in_an_edit_of_an_input_loses_the_events_of_neither(runs, monkeypatch, recovery_fails):
    def crash(_):
        raise OSError("the power is cut")

    before = runs.start()
    before.push("feed", fix(0, n=0))
    fail_an_edit(runs, 2)
    before.push("feed", fix(1, n=1))
    runs.crash()
    for _ in range(2 * recovery_fails):
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "remove", crash)
            with pytest.raises(gs.Error, match="power"):
                runs.start()
    for _ in range(2):
        runs.start()
        assert runs.rows()["n"].tolist() == [0, 1, 2]
        runs.crash()
    assert len(list(runs.state.glob("journals/*"))) == 1


@pytest.mark.parametrize("then", ["flush", "edit", "replace"])
def test_an_input_that_waits_for_room_holds_up_no_flush_or_edit_of_a_merge(runs, then):
    def start(limit="1kB", **source):
        full = Flaky(journal_limit=limit, **source)
        return runs.start(lambda flow: flow.merge(flow.service.input(gs.inputs.Push(), FIX, name="other")), full)

    service = start()
    service.push("feed", fix(0, n=0))
    until(lambda: service.stats().loc["feed", "health"] == "blocked")
    service.push("other", fix(1, n=1))
    memory = runs.memory
    calls = {"flush": service.flush, "edit": lambda: start("1MB"), "replace": lambda: start(type="another")}
    (thread := threading.Thread(target=calls[then], daemon=True)).start()
    thread.join(20)
    assert not thread.is_alive()
    assert memory.to_pandas()["n"].tolist() == [0, 1]


def test_a_stop_that_comes_before_start_has_returned_is_heeded(runs, monkeypatch):
    swap = Run.swap
    monkeypatch.setattr(
        Run, "swap", lambda *given, restart_ended: swap(*given, restart_ended=restart_ended) or runs.service.stop()
    )
    assert runs.start().status == "stopped"


def test_each_block_is_told_with_its_end(runs, monkeypatch):
    full = []
    monkeypatch.setattr(StateFolder, "is_nearly_full", lambda _: bool(full))
    service = runs.start()
    for between in (60, 60, 0):
        monkeypatch.setattr(meter, "SECONDS_BETWEEN_BLOCK_NOTICES", between)
        full.append(True)
        runs.push(fix(0))
        until(lambda: service.stats().loc["feed", "health"] == "blocked")
        full.clear()
        until(lambda: service.stats().loc["feed", "health"] != "blocked")
    assert ["room again" in line for line in runs.notices().splitlines()] == [False, True] * 2


def test_a_write_that_is_torn_between_two_pages_keeps_the_position_of_the_first(runs, monkeypatch):
    def torn(log, entries, **how):
        writing.set()
        all_given.wait()  # so that the three share the next write
        return append(log, entries[:2], **how)

    append, writing, all_given = Log.append, threading.Event(), threading.Event()
    runs.start(source=Flaky())
    with monkeypatch.context() as patch:
        patch.setattr(Log, "append", torn)
        (intake := INTAKES[-1]).put_all([], "page 0")
        writing.wait()
        intake.put_all([[fix(0, n=0)]], "page 1")
        intake.down("the line is cut.")
        intake.put_all([[fix(1, n=1)]], "page 2")
        all_given.set()
        intake.kept().result()
    runs.crash()
    runs.start(source=Flaky())
    assert (runs.rows()["n"].tolist(), INTAKES[-1].position) == ([0], "page 1")


class Paged(Flaky):
    type: str = "paged"
    url: Address


@pytest.mark.parametrize("url", ["http://h/{}?key={}&n=1", "http://me:{1}@h/{0}", "http://{1}@h/{0}"])
def test_a_position_outlasts_a_new_secret_and_not_a_new_address(runs, url):
    runs.start(source=Paged(url=url.format("ships", "old")))
    INTAKES[-1].put_all([], "page 9")
    for path, position in [("ships", "page 9"), ("planes", None)]:
        runs.service.stop()
        runs.start(source=Paged(url=url.format(path, "new")))
        assert INTAKES[-1].position == position


@pytest.mark.parametrize("restart", [False, True])
def test_timers_fire_after_the_wall_clock_is_set_back(runs, wall_clock, restart):
    runs.start(lambda flow: flow.track_gap("100ms"))
    wall_clock(-3600)
    if restart:
        runs.service.stop()
        runs.start(lambda flow: flow.track_gap("100ms"))
    runs.push(fix(0))
    until(lambda: len(runs.rows()), 10)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (FIX, [FIX, OTHER], "a definition that the input no longer has"),
        (FIX, OTHER, "none of the fields"),
        (FIX, FIX.with_fields({"later": "date"}).copy(time="later"), "later: no time was stored"),
    ],
)
def test_a_waiting_record_that_fits_no_more_is_a_reject(runs, before, after, words):
    runs.start(definition=before)
    runs.push(fix(0, n=7), {"t": "never"})
    runs.crash()
    if isinstance(after, list):
        service = runs.start(lambda flows: flows["other"], gs.inputs.Http(port=free_port(), format="simulator"), after)
    else:
        service = runs.start(definition=after)
    assert runs.rows().empty
    misfit, bad = service.rejects().itertuples()
    assert words in misfit.reason
    assert '"n": 7' in misfit.record
    assert "never" in bad.reason


def test_an_input_with_several_definitions_is_recovered_and_recorded(runs, service, folder):
    def start():
        runs.service = made = gs.Service(runs.name, state=runs.state)
        memories = collect(made.input(source, several, name="feed"))
        made.start()
        return memories

    def collect(flows):
        return [flows[each.name].output(gs.outputs.Memory(last=9), name=f"{each.name}s") for each in several]

    several = [gs.Definition("count", fields={"n": "long"}), OTHER]
    source = gs.inputs.Tcp(port=free_port(), format="simulator", record="tape")
    start()
    with socket.create_connection(("127.0.0.1", source.port)) as sender:
        sender.sendall(b"count,7\nother,ahoy\n")
    until(lambda: runs.service.stats().loc["feed", "in"] == 2)
    runs.crash()
    live = start()
    runs.service.stop()
    replayed = collect(service.input(gs.inputs.Recording("tape")))
    service.run()
    for one, other in zip(live, replayed, strict=True):
        assert len(one.to_pandas()) == 1
        pd.testing.assert_frame_equal(one.to_pandas(), other.to_pandas())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize("exist", [False, True])
def test_other_users_can_read_no_event_and_no_secret_is_stored(runs, folder, exist):
    def build(flow):
        flow.output(gs.outputs.Webhook(f"http://127.0.0.1:{deaf.getsockname()[1]}/?token=hunter2"), name="hook")
        return flow.geofence(boxes(A=0))

    tops, mask = [runs.state, folder / "tape"], os.umask(0o022)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        try:
            for top in tops if exist else ():
                top.mkdir()
            service = runs.start(build, gs.inputs.Http(port=free_port(), token="hunter2", record="tape"))
            runs.push(fix(0))
            until(lambda: service.stats().loc["hook", "queued"] and service.stats().loc["hook", "health"] == "failed")
            service.stop()
        finally:
            os.umask(mask)
    for top in tops:
        for path, data in contents(top).items():
            way = [path, *(each for each in path.parents if each.is_relative_to(top))]
            assert not data or path.name == "alive" or any(not each.stat().st_mode & 0o077 for each in way), path
            assert b"hunter2" not in data


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
def test_a_burst_of_a_million_into_a_slow_output_levels_off_and_all_arrive(runs, durable):
    go_on, seen, held = threading.Event(), [], []
    runs.service = service = gs.Service(runs.name, state=runs.state if durable else None)
    flow = service.input(gs.inputs.Push(), gs.Definition("count", fields={"n": "long", "text": "string"}), name="feed")
    flow.output(Slow(take=lambda batch: go_on.wait() and seen.extend(batch["n"].to_numpy())))
    service.start()
    try:
        before = pa.total_allocated_bytes()
        for start in range(0, 1_000_000, 20_000):
            service.push("feed", pd.DataFrame({"n": range(start, start + 20_000), "text": "x" * 100}))
            held.append(pa.total_allocated_bytes() - before)
    finally:
        go_on.set()
    service.flush()
    assert seen == list(range(1_000_000))
    assert max(held) < 60_000_000  # of the 116 MB that came


def test_watches_that_come_and_go_and_cells_that_are_run_again_repeat_no_row(runs, folder):
    def cell():
        def build(flow):
            flows.append(flow)
            flow.geofence(boxes(A=0)).output(gs.outputs.File("visits.csv"))
            return flow

        runs.start(build)

    flows = []
    for n in range(0, 12, 4):
        cell()
        runs.push(fix(n))
        watch = flows[-1].track_gap("1h").watch(lambda batch: None)
        runs.push(fix(n + 1, OUTSIDE))
        cell()
        runs.push(fix(n + 2))
        watch.close()
        runs.push(fix(n + 3, OUTSIDE))
        runs.service.flush()
        runs.crash()
    cell()
    runs.service.stop()
    assert pd.read_csv("visits.csv")["transition"].tolist() == ["enter", "exit"] * 6
