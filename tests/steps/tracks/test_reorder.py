import heapq
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.events.batch import CLOCK, RECEIVED, SEQ, SOURCE, TIME
from geostreamz.runtime.tasks.step import StepTask
from tests.scenes import START, live, until
from tests.steps.tracks.voyages import columns, east, fed, one_by_one, tally, wandering, week


def slow_reorder(records, delay, max_rows):
    """Return the rows that have been released, in order, and the number of late ones."""
    rows, held, released, late, newest, next_due = one_by_one(records, with_late=True), [], [], set(), -np.inf, 0
    for arrival, (n, _, t, clock, *_) in enumerate(rows):
        while next_due < arrival and (rows[next_due][3] + delay < clock or next_due + max_rows <= arrival):
            while next_due not in late and held and held[0][:2] <= (rows[next_due][2], next_due):
                newest, _, number = heapq.heappop(held)
                released.append((number,))
            next_due += 1
        if t < newest:
            late.add(arrival)
        else:
            heapq.heappush(held, (t, arrival, n))
    return released, len(late)


def times(rows):
    return [t for (t,) in columns(rows, "t")]


def test_rows_come_in_order_and_one_past_the_delay_is_late():
    run = fed(lambda flow: flow.reorder("10s"), [east(t, 0) for t in (0, 8, 5, 19, 7, 12, 25)])
    assert (times(run.rows()), times(run.current())) == ([0, 5, 8], [12, 19, 25])
    run.finish()
    assert times(run.rows()) == [0, 5, 8, 12, 19, 25]
    assert tally(run) == [7, 0, 1, 0, 6]


def test_silence_releases_them_and_an_outage_is_not_silence():
    run = fed(gs.Flow.reorder, [east(8, 0), east(5, 0)])
    run.outage("1h")
    run.advance("30s")
    assert run.rows().empty
    run.advance("1ms")
    assert times(run.rows()) == [5, 8]


def test_a_crowd_goes_on_early_and_none_is_lost():
    run = fed(lambda flow: flow.reorder("1h", max_rows=10), [east(t, 0) for t in range(100)], 33)
    assert (times(run.rows()), len(run.current())) == (list(range(90)), 10)
    assert run.stats()["crowded_out"].iloc[-1] == 90


@pytest.mark.parametrize(("seed", "delay", "max_rows"), [(0, 5, 1000), (1, 15, 1000), (2, 9, 4), (3, 60, 1)])
def test_it_equals_the_slow_version_with_the_same_stamps_at_any_split(seed, delay, max_rows, monkeypatch):
    records, stamps, batches, work = wandering(seed), [], [], StepTask.work

    def keep_what_is_given(task, message):
        ports, counts = work(task, message)
        if task.node.name == "step" and len(ports["out"]):
            batches.append(ports["out"])
        return ports, counts

    monkeypatch.setattr(StepTask, "work", keep_what_is_given)
    for size in (None, 7):
        batches.clear()
        run = fed(lambda flow: flow.reorder(delay, max_rows=max_rows, name="step"), records, size)
        assert (columns(run.rows(), "n"), tally(run)[2]) == slow_reorder(records, delay, max_rows)
        assert all(after.clock[0] >= before.end for before, after in pairwise(batches))
        whole = gs.Batch.concat(batches)
        assert (whole.order() == np.arange(len(whole))).all()
        stamps.append(whole.stamps[[TIME, CLOCK, SOURCE, SEQ]])
    np.testing.assert_array_equal(*stamps)


def test_a_step_after_it_finds_none_late_even_through_branches():
    def build(flow):
        ordered = flow.reorder("15s")
        return ordered.filter("n % 2 == 0").merge(ordered.filter("n % 2 == 1")).motion()

    assert tally(fed(gs.Flow.motion, wandering(0)))[2] > 0
    run = fed(build, wandering(0), 50)
    run.finish()
    assert tally(run) == [500, 0, 0, 0, 500]


def test_the_real_week_with_delays_on_the_way(real_data):
    ships = week(real_data)
    lags = pd.to_timedelta(np.random.default_rng(0).exponential(20, len(ships)), "s")
    ships = ships.iloc[np.argsort((ships["t"] + lags).to_numpy("datetime64[us]"), kind="stable")]
    run, expected = fed(lambda flow: flow.reorder("1min"), ships, 30_000), slow_reorder(ships, 60, 10**6)
    assert expected[1] > 100
    assert (columns(run.rows(), "n"), tally(run)[2]) == expected


def test_a_quiet_live_feed_releases_rows_and_a_fast_clock_makes_none_late(service):
    stream, fixes = live(service)
    ordered, seen = fixes.reorder("200ms"), []
    memory = ordered.output(gs.outputs.Memory(last=10))
    service.start()
    ordered.watch(seen.append)
    now = (pd.Timestamp.now("UTC") - START).total_seconds()
    stream.emit([east(now + 300, 0, "fast"), east(now - 5, 0, "b"), east(now - 9, 0, "a")])
    until(lambda: len(memory.to_pandas()) == 2)
    stream.emit(east(now, 0, "c"))
    until(lambda: len(memory.to_pandas()) == 3)
    assert memory.to_pandas()["id"].tolist() == ["a", "b", "c"]
    rows = gs.Batch.concat(seen)
    assert len(rows)
    assert (rows.clock - rows.stamps[RECEIVED] >= 200_000).all()


def test_an_edit_releases_all(service):
    stream, fixes = live(service)
    memory = fixes.reorder("1h", name="order").output(gs.outputs.Memory(last=10))
    service.start()
    stream.emit([east(8, 0), east(5, 0)])
    until(lambda: service.stats().loc["order", "in"] == 2)
    memory = fixes.reorder("2h", name="order").output(memory)
    service.start()
    until(lambda: times(memory.to_pandas()) == [5, 8])
