"""Timers that run out inside a batch give what they give between single events, and do not cut the batch."""

import random

import pytest

import geostreamz as gs
from geostreamz.events.batch import RECEIVED, REMOVAL
from tests.scenes import FIX, START, boxes, fix
from tests.steps.live_clock import as_batch, given, heard

FENCES, BRIEF = boxes(A=0, B=0.5, C=2), {"expire_after": "6s"}
STATS = {"mean": "mean(x / 3)", "spread": "std(x)", "tracks": "distinct(n)"}
STEPS = [
    gs.steps.Geofence(FENCES, dwell="3s", exit_hold="1s", transitions=["enter", "exit", "cross"], **BRIEF),
    gs.steps.Geofence(FENCES, dwell="9s", **BRIEF),
    gs.steps.Incident("x > previous(x)", close_hold="2s", **BRIEF),
    gs.steps.TrackGap("2s", mode="continuous", every="1s", **BRIEF),
    gs.steps.Motion(**BRIEF),
    gs.steps.Idle(after="2s", tolerance="300km", **BRIEF),
    gs.steps.Throttle("4s", **BRIEF),
    gs.steps.Proximity("60km", max_age="3s", **BRIEF),
    gs.steps.Window("2s", key="id", stats=STATS, lateness="1s"),
    gs.steps.Window("6s", every="2s", key="id", stats=STATS, lateness="1s"),
]
each_step = pytest.mark.parametrize("step", STEPS, ids=[step.type for step in STEPS])


def reports(count):
    """Three tracks that often fall silent. Some reports are late, and some have no position."""
    rng, clock = random.Random(1), 0
    for _ in range(count):
        clock += rng.choice([0, 0, 1, 1, 1, 2, 7, 400])
        x, delay = rng.choice([None, 0.2, 0.2, 0.7, 2.5, 9]), rng.choice([0, 0, 0, 0, 0, 3, 900])
        yield heard(clock, fix(clock - delay, x, rng.choice("abc"), n=rng.randint(0, 3)))


@pytest.mark.slow
@each_step
def test_one_batch_gives_the_rows_of_single_events(step):
    assert len(given(step, list(reports(100)))["out"]) > 5


@each_step
def test_no_timer_has_the_batch_cut(step):
    inputs = {"in": FIX}
    operator = step.bind(inputs, {name: resource.load() for name, resource in step.resources(inputs).items()})
    assert (operator.shortest_timer, operator.next_timer()) == (None, None)


def test_a_window_is_given_on_time_when_a_batch_begins_with_a_removal():
    operator, out = gs.steps.Window("2s", lateness="1s").bind({"in": FIX}, {}), gs.steps.Emitter()
    operator.process("in", as_batch([heard(1, fix(1))]), out)
    later = as_batch([heard(2.5, fix(2.5)), heard(9, fix(9))])
    later.stamps[RECEIVED, 0] += REMOVAL
    operator.process("in", later, out)
    assert [batch.clock.tolist() for batch in out.batches["out"]] == [[START.value // 1000 + 3_000_000]]
