import pytest

import geostreamz as gs
from tests.scenes import FIX, stored
from tests.steps.tracks.voyages import columns, east, fed, metres, one_by_one, wandering, week

TOLD = ("t", "id", "idle", "idle_start", "idle_seconds", "cause")
STOP = [east(0, 0), east(200, 30), east(300, -30), east(350, None), east(400, 0), east(500, 37), east(600, 37)]


def slow_idle(records, after, tolerance, mode):
    tracks, rows = {}, []
    for _, track, t, _, x, y in one_by_one(records):
        if x is None:
            continue
        anchor, start, seen = tracks.get(track, ((x, y), t, t))
        was_idle = seen - start >= after
        if metres(anchor, (x, y)) > tolerance:
            if was_idle:
                rows.append((t, track, False, start, seen - start, "moved"))
            anchor, start = (x, y), t
        elif t - start >= after and (mode == "continuous" or not was_idle):
            rows.append((t, track, True, start, t - start, "stayed"))
        tracks[track] = (anchor, start, t)
    return rows


def test_a_stop_is_told_at_its_start_and_its_end():
    assert columns(fed(gs.Flow.idle, STOP).rows(), *TOLD) == [
        (300, "a", True, 0, 300, "stayed"),
        (500, "a", False, 0, 400, "moved"),
    ]


def test_continuous_tells_each_position_of_the_stop():
    rows = fed(lambda flow: flow.idle(mode="continuous"), STOP).rows()
    assert columns(rows, "t", "idle") == [(300, True), (400, True), (500, False)]


def test_a_slow_drift_is_measured_from_the_anchor():
    assert fed(gs.Flow.idle, [east(60 * minute, 10 * minute) for minute in range(60)]).rows().empty


def test_who_is_idle_until_the_track_is_forgotten():
    run = fed(lambda flow: flow.idle(expire_after="1h"), [*STOP[:5], east(400, 0, "b")])
    assert columns(run.current(), *TOLD) == [(400, "a", True, 0, 400, "stayed")]
    run.advance("2h")
    assert columns(run.rows(), *TOLD)[1:] == [(4000, "a", False, 0, 400, "expired")]
    assert run.current().empty


@pytest.mark.parametrize("mode", ["on_change", "continuous"])
@pytest.mark.parametrize("seed", range(4))
def test_it_equals_the_slow_version(seed, mode):
    records = wandering(seed, tracks=3)
    expected = slow_idle(records, 30, 25, mode)
    assert len(expected) > 10
    for size in (None, 61):
        run = fed(lambda flow: flow.idle(after=30, tolerance=25, mode=mode), records, size)
        assert columns(run.rows(), *TOLD) == expected


def test_the_real_week(real_data):
    expected = slow_idle(week(real_data), 300, 36.576, "on_change")
    assert len(expected) > 1000
    assert columns(fed(gs.Flow.idle, week(real_data), 30_000).rows(), *TOLD) == expected


@pytest.mark.parametrize("build", [gs.Flow.idle, gs.Flow.clean_tracks, lambda flow: flow.throttle("1s")])
def test_a_step_that_needs_times_says_so_of_a_file_with_none(service, build):
    build(stored(service, STOP, FIX.copy(time=None))).output(gs.outputs.Memory())
    service.run()
    assert service.rejects()["reason"].tolist() == ["the event has no time. Give the definition time=."] * len(STOP)
