"""Throttle and deduplicate."""

import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.steps.tracks.rate_limits import Deduplicate
from tests.scenes import FIX, at
from tests.steps.tracks.voyages import columns, east, fed, one_by_one, tally, wandering, week


def slow_throttle(records, interval, limit, key):
    intervals, passed = {}, []
    for n, track, t, *_ in one_by_one(records, with_late=True):
        start, count = intervals.get(key(track), (t, 0))
        if t >= start + interval:
            start, count = t, 0
        if t >= start:
            intervals[key(track)] = (start, count + 1)
            passed += [(n,)] * (count < limit)
    return passed


def slow_deduplicate(records, within):
    times, heard, passed = {}, {}, []
    for n, _, t, clock, *key in one_by_one(records, with_late=True):
        key = tuple(key)
        if key not in times or clock - heard[key] > within or t - times[key] >= within:
            times[key] = t
            passed.append((n,))
        heard[key] = clock
    return passed


def test_the_first_events_of_an_interval_pass():
    run = fed(lambda flow: flow.throttle("1min", limit=2), [east(t, 0) for t in (50, 55, 70, 109, 110, 111, 112, 100)])
    assert columns(run.rows(), "t") == [(50,), (55,), (110,), (111,)]
    assert tally(run) == [8, 3, 1, 0, 4]


def test_a_throttle_counts_by_any_key_and_takes_tracks_that_lag_behind():
    records = [east(0, 0, "a", 1), east(9, 0, "b", 1), east(5, 0, "c", 1), east(9, 0, "d", 1), east(9, 0, "a", 2)]
    run = fed(lambda flow: flow.throttle("1min", limit=3, key="n"), [*records, east(9, 0, "e", None)])
    assert columns(run.rows(), "id", "n") == [("a", 1), ("b", 1), ("c", 1), ("a", 2)]
    assert run.rejects()["reason"].tolist() == ["n: the key is empty."]


@pytest.mark.parametrize("track_id", ["id", None])
@pytest.mark.parametrize("seed", range(3))
def test_throttle_equals_the_slow_version(seed, track_id):
    records = wandering(seed)
    expected = slow_throttle(records, 20, seed + 1, lambda track: track_id and track)
    for size in (None, 53):
        run = fed(lambda flow: flow.throttle(20, limit=seed + 1), records, size, definition=FIX.copy(track_id=track_id))
        assert columns(run.rows(), "n") == expected


@pytest.mark.parametrize("seed", range(4))
def test_deduplicate_equals_the_slow_version(seed):
    records, within = wandering(seed), [5, 30][seed % 2]
    runs = [fed(lambda flow: flow.deduplicate(["x", "y"], within=within), records, size) for size in (None, 53)]
    for run in runs:
        assert columns(run.rows(), "n") == slow_deduplicate(records, within)
    assert tally(runs[0])[1] > 0
    assert runs[0].stats()["expired"].iloc[-1] == runs[1].stats()["expired"].iloc[-1] > 0


def test_the_real_week(real_data):
    ships = week(real_data)
    assert columns(fed(lambda flow: flow.throttle("10min", limit=2), ships, 30_000).rows(), "n") == slow_throttle(
        ships, 600, 2, str
    )
    rows = fed(lambda flow: flow.deduplicate(["x", "y"]), ships, 30_000).rows()
    assert columns(rows, "n") == slow_deduplicate(ships, 600)
    assert len(rows) < len(ships)


def test_whole_rows_are_compared_and_null_equals_null_alone():
    kinds = {"a": "string", "b": "string", "f": "float", "tags": {"type": "string", "many": True}, "g": "geometry"}
    different = [{}, {"a": "x"}, {"b": "x"}, {"a": "x/", "b": "y"}, {"a": "x", "b": "/y"}, {"f": 0.0}, {"f": 0.1}]
    different += [{"tags": ["a", "b"]}, {"tags": ["a,b"]}, {"g": "POINT (1 2)"}, {"g": "POINT (1 2.000000001)"}]
    records = [dict.fromkeys(kinds) | record for record in [*different, *different, {"f": -0.0}]]
    run = fed(gs.Flow.deduplicate, records, 3, definition=gs.Definition(fields=kinds))
    assert tally(run) == [23, 12, 0, 0, 11]


def test_a_record_that_a_poll_keeps_repeating_passes_once():
    records = [record for minute in range(30) for record in (east(60 * minute, minute, "b"), east(0, 0))]
    assert fed(gs.Flow.deduplicate, records, 4).rows()["id"].tolist().count("a") == 1


def test_a_snapshot_of_some_keys_moves_just_those():
    first, second = (Deduplicate("n").bind({"in": FIX}, {}) for _ in range(2))

    def passing(operator):
        data = pa.RecordBatch.from_pylist([east(0, 0, n=n) for n in (1, None, 2)], schema=FIX.arrow_schema)
        out = gs.steps.Emitter()
        operator.process("in", gs.Batch.from_timer(FIX, data, at(0).value // 1000), out)
        return out.batches["out"][0]["n"].to_pylist()

    assert passing(first) == [1, None, 2]
    second.restore(first.snapshot(pa.table({"n": [None, 2]})))
    assert passing(second) == [1]


@pytest.mark.parametrize("build", [gs.Flow.deduplicate, lambda flow, key: flow.throttle("1s", key=key)])
def test_an_unknown_key_field(build):
    with pytest.raises(gs.Error, match="key: there is no field 'idd'. Did you mean 'id'"):
        build(gs.testing.source(FIX), "idd")
