import math
import random

import pandas as pd
import pytest
import streamz

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, counts, fix, live, real_week, result, seconds, stored, until

STATS = {name: f"{name}(x)" for name in ("sum", "mean", "std", "min", "max", "distinct")} | {"placed": "count(x)"}


def harness(length, **options):
    return gs.testing.Harness(gs.testing.source(FIX).window(length, name="window", **options))


def slow_windows(events, length, every, lateness=0):
    """Put a copy of each event in each window that is open when it comes, and let pandas sum them up."""
    times = pd.Series(seconds(events["t"]), index=events.index)
    ends = [(times // every - back) * every + length for back in range(-(-length // every))]
    clock = times.cummax().where(times.cummax() > times.iloc[0], -math.inf)  # nothing closes at the first instant
    copies = pd.concat([events.assign(end=end)[(end > times) & (clock <= end + lateness)] for end in ends])
    values = copies.groupby(["end", "id"])["x"]
    table = values.agg(["size", "sum", "mean", "std", "min", "max", "nunique", "count"]).reset_index()
    return table.assign(sum=table["sum"].where(table["count"] > 0))


def assert_same(rows, expected):
    assert list(zip(seconds(rows["window_end"]), rows["id"], strict=True)) == [
        *zip(expected["end"], expected["id"], strict=True)
    ]
    given = rows[["count", *STATS]].astype(float).to_numpy()
    pd.testing.assert_frame_equal(
        pd.DataFrame(given), pd.DataFrame(expected.iloc[:, 2:].to_numpy(float)), rtol=1e-9, atol=1e-11
    )


def test_ships_in_each_fence(service):
    fixes = stored(service, [fix(0), fix(1, id="b"), fix(2), fix(3, OUTSIDE), fix(60), fix(500, 2.5)])
    tagged = fixes.geotag(boxes(A=0, B=2), into="fence", choose="first")
    rows = result(tagged.window("1min", key="fence", stats={"ships": "distinct(id)", "last": "max(t)"}))
    assert rows[["fence", "count", "ships"]].fillna("none").to_numpy().tolist() == [
        ["A", 3, 2],
        ["none", 1, 1],
        ["A", 1, 1],
        ["B", 1, 1],
    ]
    assert (seconds(rows["window_start"]), seconds(rows["last"])) == ([0, 0, 60, 480], [2, 3, 60, 500])


def test_a_window_closes_when_the_clock_passes_its_end_and_the_lateness(caplog):
    run = harness("1min", lateness="10s")
    run.feed([fix(0), fix(70), fix(59)])
    assert (run.rows().empty, run.current()["count"].tolist()) == (True, [2, 1])
    run.feed([fix(71), fix(58)])
    assert run.rows()["count"].tolist() == [2]
    assert counts(run, "window") == [5, 4, 0, 1, 0, 1]
    assert "came 13.0 s after its time" in caplog.text


def test_what_an_outage_held_up_is_not_late():
    run = harness("1min")
    run.feed(fix(0))
    run.outage("1h")
    run.feed([fix(30), fix(90)])
    run.advance("1min")
    assert run.rows()["count"].tolist() == [2, 1]


def test_long_ids_and_a_small_spread_survive():
    run = harness("1min", stats={"top": "max(n)", "spread": "std(1e12 + x)", "share": "mean(x > 1)"})
    run.feed([fix(0, 1.0, n=2**60 + 1), fix(1, 2.0, n=2**60), fix(2, 3.0)])
    run.finish()
    assert [run.rows()[name][0] for name in ("top", "spread", "share")] == [2**60 + 1, 1, 2 / 3]


def test_a_row_whose_expression_fails_is_rejected_and_in_no_window():
    run = harness("1min", stats={"total": "sum(6 / n)"})
    run.feed([fix(0, n=0), fix(1, n=2)])
    run.finish()
    assert run.rows()[["count", "total"]].to_numpy().tolist() == [[1, 3]]
    assert len(run.rejects()) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stats": {"v": "maen(x)"}}, "Did you mean 'mean'"),
        ({"stats": {"v": "sum(id)"}}, "cannot be taken of a string"),
        ({"stats": {"v": "max(x) - min(x)"}}, "v: "),
        ({"stats": {"count": "sum(x)"}}, "two fields called 'count'"),
        ({"key": "fences"}, r"explode\('fences'\)"),
        ({"every": "2min"}, "longer than a window"),
        ({"every": "1ms"}, "at most 1,440"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(gs.Error, match=words):
        gs.testing.source(FIX).geotag(boxes(A=0)).window("1min", **options)


@pytest.mark.parametrize("seed", range(10))
def test_against_pandas(seed):
    rng, now, records = random.Random(seed), 0, []
    for _ in range(300):
        now += rng.choice([0, 0, 1, 2, 25])
        records.append(fix(now - rng.choice([0, 0, 7]), rng.choice([None, 0.1, 0.7, rng.random()]), rng.choice("abc")))
    length, every, lateness = *rng.choice([(10, 10), (12, 4), (10, 4)]), rng.choice([0, 3])
    run = harness(length, every=every, lateness=lateness or None, key="id", stats=STATS)
    for start in range(0, 300, size := rng.choice([7, 300])):
        run.feed(records[start : start + size])
        run.restart()
    run.finish()
    assert_same(run.rows(), slow_windows(pd.DataFrame(records), length, every, lateness))


def test_a_real_week(service, real_data):
    ships = real_week(real_data)
    rows = result(stored(service, ships).window("3h", every="1h", key="id", stats=STATS))
    assert_same(rows, slow_windows(ships, 10_800, 3_600))


@pytest.mark.parametrize("delay", ["30s", "5min"])
def test_the_delay_of_a_reorder_costs_no_events(service, delay):
    rows = result(stored(service, [fix(second) for second in range(600)]).reorder(delay).window("1min"))
    assert rows["count"].tolist() == [60] * 10


def test_a_live_feed_that_runs_years_behind_the_clock(service):
    stream = streamz.Stream()
    rows = service.input(gs.inputs.Streamz(stream), FIX).window("1min").output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit([fix(second) for second in range(150)])
    until(lambda: len(rows.to_pandas()) >= 2)
    assert rows.to_pandas()["count"].tolist()[:2] == [60, 60]


@pytest.mark.parametrize("seed", range(5))
def test_a_lag_that_shrinks_gives_the_same_rows_at_any_split(seed):
    rng, records = random.Random(seed), []
    for second in range(0, 400, 2):
        behind = rng.randrange(20) + (400 - second) // 4
        records += [fix(second, id="clock"), *[fix(second - behind)] * rng.choice([0, 1, 2])]
    results = []
    for size in (1, 9, 999):
        run = gs.testing.Harness(gs.testing.source(FIX).filter("id != 'clock'").window("10s", name="window"))
        for start in range(0, len(records), size):
            run.feed(records[start : start + size])
            if size == 9:
                run.restart()
        results.append((run.rows().to_dict(), counts(run, "window")))
    assert results[0] == results[1] == results[2]
    assert len(run.rows()) > 20


def test_a_stop_gives_the_rows_that_steps_hold_back(service):
    stream, fixes = live(service)
    windows = fixes.reorder("1h").window("1d").output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit([fix(1), fix(0)])
    service.stop()
    assert (windows.to_pandas()["count"].tolist(), service.status) == ([2], "stopped")
