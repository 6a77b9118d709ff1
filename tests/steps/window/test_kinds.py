"""Local windows, sessions, counts of what is present, and the statistics that need more than sums."""

import random
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, at, fix, real_week, result, seconds, stored

STATS = {
    "mid": "median(x)",
    "high": "percentile(x, 90)",
    "opening": "first(x)",
    "closing": "last(id)",
    "range": "max(x) - min(x)",
    "share": "round(100 * count(x) / count, 3)",
    "path": "line(GEOMETRY)",
}


def slow_stats(records):
    records = sorted(records, key=lambda record: record["t"])
    xs = [record["x"] for record in records if record["x"] is not None]
    places = [(record["x"], record["y"]) for record in records if record["x"] is not None]
    figures = [np.median(xs), np.percentile(xs, 90), xs[0], max(xs) - min(xs)] if xs else [None] * 4
    path = shapely.LineString(places * (1 + (len(places) == 1))).wkt if places else None
    return [len(records), *figures, records[-1]["id"], round(100 * len(xs) / len(records), 3), path]


def check(rows, key, expected):
    """`expected` has the events of each key, start and end. The last row of a window counts."""
    rows = rows.drop_duplicates([key, "window_start"], keep="last")
    rows = rows.assign(path=[path and path.wkt for path in rows["path"]]).set_index([key, "window_start", "window_end"])
    rows = rows[["count", "mid", "high", "opening", "range", "closing", "share", "path"]].astype(object)
    assert sorted(rows.index) == sorted(expected)
    for window, row in zip(rows.index, rows.where(rows.notna(), None).to_numpy().tolist(), strict=True):
        assert row == pytest.approx(slow_stats(expected[window])), window


def at_any_split(step, records):
    given = []
    for rng in (None, random.Random(1)):
        run, done = gs.testing.Harness(gs.testing.source(FIX).step(step)), 0
        while done < len(records):
            run.feed(records[done : (done := done + (rng.choice([1, 3, 40]) if rng else len(records)))])
            if rng and rng.random() < 0.3:
                run.restart()
        run.finish()
        given.append(run.rows())
    pd.testing.assert_frame_equal(*given, check_exact=True)
    return given[0]


def random_fixes(rng, steps, start=0, late=0):
    now, records = start, []
    for _ in range(200):
        now += rng.choice(steps)
        x = rng.choice([None, 1.0, rng.uniform(0, 9), rng.uniform(0, 9)])
        records.append(fix(now - rng.choice([0, 0, late]), x, rng.choice("abc"), rng.random(), rng.randrange(2)))
    return records


def grouped(records, windows_of):
    groups = {}
    for record in records:
        for window in windows_of(record):
            groups.setdefault(window, []).append(record)
    return groups


def test_sliding_windows_with_late_events():
    records = random_fixes(random.Random(0), [0, 1, 2], late=7)

    def windows_of(record):
        start = record["t"].floor("10s")
        return [
            (record["n"], start - timedelta(seconds=back), start + timedelta(seconds=20 - back)) for back in (0, 10)
        ]

    check(
        at_any_split(gs.steps.Window("20s", every="10s", key="n", stats=STATS), records),
        "n",
        grouped(records, windows_of),
    )


@pytest.mark.parametrize(
    ("length", "period", "zone", "day", "step"),
    [
        ("1d", "D", "America/New_York", 66, 3_600),
        ("day", "D", "Europe/London", 297, 3_600),
        ("1d", "D", "America/Santiago", 248, 3_600),  # the clocks skip midnight
        ("1w", "W", "Australia/Lord_Howe", 60, 6 * 3_600),
        ("week", "W", None, 0, 6 * 3_600),
        ("1mo", "M", "Asia/Kolkata", 0, 86_400),
        ("3 months", "Q", "Pacific/Auckland", 0, 3 * 86_400),
    ],
)
def test_windows_by_the_local_calendar(length, period, zone, day, step):
    records = random_fixes(random.Random(length), [0, step // 2, step], day * 86_400, late=step)

    def windows_of(record):
        own = record["t"].tz_convert(zone or "UTC").tz_localize(None).to_period(period)
        limits = (limit.start_time.tz_localize(zone or "UTC", nonexistent="shift_forward") for limit in (own, own + 1))
        return [(record["n"], *(limit.tz_convert("UTC") for limit in limits))]

    check(
        at_any_split(gs.steps.Window(length, key="n", stats=STATS, timezone=zone), records),
        "n",
        grouped(records, windows_of),
    )


@pytest.mark.parametrize(
    ("options", "zone", "lengths"),
    [
        ({"length": "1h"}, "America/New_York", [1] * 4),
        ({"length": "6h"}, "America/New_York", [7, 6]),
        ({"length": "2d", "every": "1d"}, "America/New_York", [49, 49]),
        ({"length": "1h"}, "Asia/Kathmandu", [1] * 5),
    ],
)
def test_an_hour_that_comes_twice_is_two_hours_and_lengthens_longer_windows(options, zone, lengths):
    times = pd.date_range("2024-11-03T04:00Z", periods=30 if options["length"] == "6h" else 16, freq="15min")
    rows = at_any_split(gs.steps.Window(**options, timezone=zone), [fix(0) | {"t": time} for time in times])
    assert ((rows["window_end"] - rows["window_start"]) / timedelta(hours=1)).tolist() == lengths
    assert not rows["window_start"].dt.tz_convert(zone).dt.minute.any()


def sessions_of(records, key, gap):
    runs = []
    for record in sorted(records, key=lambda record: (record[key], record["t"])):
        if not runs or runs[-1][-1][key] != record[key] or record["t"] - runs[-1][-1]["t"] > timedelta(seconds=gap):
            runs.append([])
        runs[-1].append(record)
    return {(run[0][key], run[0]["t"], run[-1]["t"]): run for run in runs}


@pytest.mark.parametrize("key", ["id", "n"])
def test_sessions(key):
    records = random_fixes(random.Random(key), [0, 1, 2, 5])
    rows = at_any_split(gs.steps.Window(gap="5s", key=key, stats=STATS), records)
    check(rows, key, sessions_of(records, key, 5))
    assert not rows["revision"].any()


def test_a_session_goes_on_when_its_events_come_after_it_was_given():
    others = [fix(t, id="b") for t in (100, 200)]
    records = [fix(1), fix(0), others[0], fix(9), fix(5), others[1], fix(15), fix(-3), fix(40)]
    rows = at_any_split(gs.steps.Window(gap="10s"), records).query("id == 'a'")
    told = zip(seconds(rows["window_start"]), seconds(rows["window_end"]), rows["count"], rows["revision"], strict=True)
    assert list(told) == [(0, 1, 2, 0), (0, 9, 4, 1), (0, 15, 5, 2), (40, 40, 1, 0)]


def present(records, length, expire_after):
    last, groups, waiting = {}, {}, records[::-1]
    for end in pd.date_range(records[0]["t"].floor(length), records[-1]["t"] + pd.Timedelta(length), freq=length)[1:]:
        while waiting and waiting[-1]["t"] < end:
            record = waiting.pop()
            last[record["id"]] = record
        for _, record in sorted(last.items()):
            if min(end - timedelta(microseconds=1), records[-1]["t"]) - record["t"] <= pd.Timedelta(expire_after):
                groups.setdefault((record["n"], end - pd.Timedelta(length), end), []).append(record)
    return groups


def test_what_is_present_at_the_end_of_each_window():
    records = random_fixes(random.Random(0), [0, 1, 2, 30])
    step = gs.steps.Window("10s", key="n", stats=STATS, present=True, expire_after="45s")
    check(at_any_split(step, records), "n", present(records, "10s", "45s"))


def test_an_outage_gives_one_count_and_nobody_expires_in_it():
    run = gs.testing.Harness(gs.testing.source(FIX).window("1min", present=True, expire_after="5min"))
    run.feed([fix(0), fix(10, id="b")])
    run.outage("1h")
    run.advance("1min")
    assert list(zip(seconds(run.rows()["window_start"]), run.rows()["count"], strict=True)) == [(0, 2), (3_600, 2)]


def test_a_window_of_cells_has_their_polygons():
    flow = gs.testing.source(FIX).calculate({"cell": "geohash(GEOMETRY, 1)"}).window("1min", key="cell")
    run = gs.testing.Harness(flow)
    run.feed([fix(0), fix(1, None)])
    run.finish()
    assert flow.definition.geometry == "geometry"
    assert run.rows()["geometry"].tolist() == [shapely.box(0, 0, 45, 45), None]


def test_arithmetic_takes_functions_keys_and_earlier_statistics_and_gives_null_where_it_fails():
    stats = {
        "top": "max(max(x), 2, min(y))",
        "twice": "2 * top + n",
        "rate": "1 / (count() - 2)",
        "odd": "sum(n in [1, 3])",
    }
    rows = at_any_split(gs.steps.Window("1min", key="n", stats=stats), [fix(0, 3), fix(1, 1), fix(2, 1, n=1)])
    assert rows[list(stats)].fillna(9).to_numpy().tolist() == [[3, 6, 9, 0], [2, 5, -1, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "say how long a window is"),
        ({"length": "1h", "gap": "1h"}, "does not go with 'gap'"),
        ({"length": "1mo", "every": "1d"}, "months differ in length"),
        ({"length": "1d", "timezone": "EDT"}, "not a time zone"),
        ({"length": "1h", "present": True, "every": "1min"}, "does not go with 'present'"),
        ({"length": "1h", "expire_after": "1h"}, "set present too"),
        ({"length": "1h", "stats": {"a": "percentile(x)"}}, "a number from 0 to 100"),
        ({"length": "1h", "stats": {"a": "line(x)"}}, "line goes through points"),
        ({"length": "1h", "stats": {"a": "max(x) - x"}}, "is not a statistic"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(gs.Error, match=message):
        gs.testing.source(FIX).window(**options)


def test_trips_take_the_same_statistics(service):
    records = [fix(10 * n, 0.002 * n, n=n) for n in range(11)]
    stats = {"mid": "median(n)", "per_km": "(last(n) - first(n)) / distance_m * 1000"}
    (trip,) = result(stored(service, records).trips(stats=stats)).to_dict("records")
    assert (trip["trip_start"], trip["mid"], trip["per_km"]) == (at(0), 5, pytest.approx(10 / 2.2263, rel=1e-3))


@pytest.mark.slow
def test_a_real_week(service, real_data):
    ships = real_week(real_data).assign(n=lambda frame: frame["n"] % 3)
    flow, records = stored(service, ships), ships.to_dict("records")
    options = [{"length": "1d", "timezone": "America/New_York", "key": "id"}, {"gap": "10min"}]
    options.append({"length": "1h", "present": True, "expire_after": "30min", "key": "n"})
    days, sessions, counts = (
        flow.window(**own, stats=STATS).output(gs.outputs.Memory(), name=name)
        for name, own in zip("abc", options, strict=True)
    )
    service.run()
    starts = ships["t"].dt.tz_convert("America/New_York").dt.normalize().dt.tz_convert("UTC")
    windows = iter(zip(ships["id"], starts, starts + timedelta(days=1), strict=True))
    check(days.to_pandas(), "id", grouped(records, lambda record: [next(windows)]))
    check(sessions.to_pandas(), "id", sessions_of(records, "id", 600))
    check(counts.to_pandas(), "n", present(records, "1h", "30min"))
