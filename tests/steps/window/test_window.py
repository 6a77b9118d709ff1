import random

import pandas as pd
import pytest
import streamz

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, counts, fix, live, real_week, result, seconds, stored, until

STATS = {name: f"{name}(x)" for name in ("sum", "mean", "std", "min", "max", "distinct")} | {"placed": "count(x)"}


def harness(length, **options):
    return gs.testing.Harness(gs.testing.source(FIX).window(length, name="window", **options))


def slow_windows(events, length, every):
    """Put a copy of each event in each of its windows, and let pandas sum them up."""
    times = pd.Series(seconds(events["t"]), index=events.index)
    ends = [(times // every - back) * every + length for back in range(-(-length // every))]
    copies = pd.concat([events.assign(end=end)[end > times] for end in ends])
    values = copies.groupby(["end", "id"])["x"]
    table = values.agg(["size", "sum", "mean", "std", "min", "max", "nunique", "count"]).reset_index()
    return table.assign(sum=table["sum"].where(table["count"] > 0))


def last_revisions(rows, *key):
    """Return the last row of each window, once each row has proved to be one revision on from the one before."""
    assert rows["revision"].tolist() == rows.groupby(["window_end", *key]).cumcount().tolist()
    return rows.drop_duplicates(["window_end", *key], keep="last").sort_values(["window_end", *key])


def assert_same(rows, expected):
    rows = last_revisions(rows, "id")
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


def test_a_window_is_given_after_its_lateness_and_again_for_stragglers():
    run = harness("1min", lateness="10s")
    run.feed([fix(0), fix(70), fix(59)])
    assert (run.rows().empty, run.current()["count"].tolist()) == (True, [2, 1])
    run.feed([fix(71), fix(58), fix(57)])
    assert run.rows()["count"].tolist() == [2]
    run.feed([fix(72), fix(56)])
    run.advance("1s")
    assert run.rows()[["count", "revision"]].to_numpy().tolist() == [[2, 0], [4, 1], [5, 2]]
    assert counts(run, "window") == [8, 8, 0, 0, 0, 3]


def test_a_straggler_gives_the_window_of_its_own_key_alone_again():
    run = harness("10s", every="5s", key="id")
    run.feed([fix(6), fix(6, id="b"), fix(100), fix(7, id="b"), fix(8, id="c"), fix(101)])
    rows = run.rows()
    assert list(zip(seconds(rows["window_end"]), rows["id"], rows["count"], rows["revision"], strict=True))[4:] == [
        (10, "b", 2, 1),
        (10, "c", 1, 0),
        (15, "b", 2, 1),
        (15, "c", 1, 0),
    ]


@pytest.mark.parametrize(("length", "kept"), [(1, 600), (60, 6_000)])
def test_a_window_is_kept_for_100_lengths_or_ten_minutes_and_then_its_events_are_late(length, kept, caplog):
    run = harness(length)
    run.feed([fix(0), fix(length, id="b"), fix(length + kept), fix(0.5, n=1), fix(50 * kept), fix(0.6, n=2)])
    run.finish()
    assert last_revisions(run.rows())["count"].tolist() == [2, 1, 1, 1]
    assert run.rows("late")["n"].tolist() == [2]
    assert counts(run, "window")[:4] == [6, 5, 0, 1]
    assert "window: an event came too late for it. Such events go to its port 'late'." in caplog.text


def test_an_event_from_long_before_the_first_is_late():
    run = harness("1s")
    run.feed([fix(0), fix(-500), fix(-100_000)])
    assert seconds(run.rows("late")["t"]) == [-100_000]


def test_a_statistic_may_be_called_revision():
    flow = gs.testing.source(FIX).window("1s", stats={"revision": "max(n)"})
    assert list(flow.definition.fields)[-2:] == ["revision", "window_revision"]


def delayed(length, arrivals, *, restarts=False, **options):
    """Run a window on (clock, time) pairs, with the clock moved as a live input moves it."""
    flow = gs.testing.source(FIX).filter("id != 'clock'").window(length, name="window", **options)
    run = gs.testing.Harness(flow)
    records = [record for clock, time in arrivals for record in (fix(clock, id="clock"), fix(time))]
    for start in range(0, len(records), 100):
        run.feed(records[start : start + 100])
        if restarts:
            run.restart()
    return run


@pytest.mark.slow
@pytest.mark.parametrize("lateness", [None, "10s"])
@pytest.mark.parametrize("behind", [60, 10**8])
@pytest.mark.parametrize("restarts", [False, True])
def test_one_punctual_event_does_not_make_a_delayed_feed_late(behind, lateness, restarts):
    arrivals = [(clock, clock - behind) for clock in range(2_000)]
    arrivals.insert(100, (100, 100))
    run = delayed("10s", arrivals, lateness=lateness, restarts=restarts)
    rows = run.rows()
    assert len(rows) >= 197
    assert (rows["revision"].max(), rows["count"].min(), counts(run, "window")[3]) == (0, 10, 0)


def test_a_feed_that_goes_back_to_earlier_years_is_soon_followed():
    run = delayed("10s", [(0, 0), *((clock, clock - 10**8) for clock in range(5_000, 5_300))])
    assert len(run.rows("late")) == 3
    assert last_revisions(run.rows())["count"].tolist()[1:25] == [10] * 24


@pytest.mark.parametrize("every", [6, 3_600])
def test_files_that_come_at_intervals_lose_nothing(every):
    times = [number * every / 30 + 0.1 for number in range(300)]
    run = delayed("1s" if every == 6 else "7min", [(time // every * every + every + 0.5, time + 0.5) for time in times])
    run.finish()
    assert last_revisions(run.rows())["count"].sum() == 300


def test_it_waits_for_usual_delays_and_not_for_a_rare_one():
    rng = random.Random(0)
    arrivals = [(clock / 5, clock / 5 - rng.uniform(0, 20)) for clock in range(5_000)]
    arrivals[4_900] = (980, 500)
    rows = delayed("10s", arrivals).rows()
    assert seconds(rows["window_end"])[-1] >= 970
    assert 1 <= (rows["revision"] > 0).sum() <= 8


def test_a_backlog_after_a_long_silence_is_not_late():
    backlog = [(200_000 + device, time) for device in range(5) for time in range(100, 200_000, 9_000)]
    run = delayed("10s", [(0, 0), *backlog])
    run.finish()
    assert last_revisions(run.rows())["count"].sum() == 1 + len(backlog)


def test_a_broken_clock_does_not_keep_windows_for_ever():
    arrivals = [(clock, time) for clock in range(0, 30_000, 100) for time in (clock, clock, -(10**9))]
    run = delayed("1s", [*arrivals, (30_000, 20_000.5)])
    assert seconds(run.rows("late")["t"])[-1] == 20_000.5


def test_visits_by_the_day_on_which_they_began(service, real_data):
    zones = gs.Geofences.read(real_data / "fences" / "nyc_council_districts.zip", name="CounDist")
    exits = stored(service, real_week(real_data)).geofence(zones).filter("transition == 'exit'")
    visit = gs.Definition(fields={"visit_start": "date", "visit_seconds": "double"}, time="visit_start")
    visits = exits.map_fields({}, to=visit)
    kept = visits.output(gs.outputs.Memory(), name="visits")
    days = last_revisions(result(visits.window("1d", stats={"stay": "mean(visit_seconds)"})))
    expected = kept.to_pandas().resample("1D", on="visit_start")["visit_seconds"].agg(["size", "mean"])
    assert days["count"].tolist() == expected["size"].tolist()
    assert days["stay"].tolist() == pytest.approx(expected["mean"].tolist())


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
        ({"stats": {"v": "max(x) - id"}}, "v: "),
        ({"stats": {"count": "sum(x)"}}, "two fields called 'count'"),
        ({"key": "fences"}, r"explode\('fences'\)"),
        ({"every": "2min"}, "longer than a window"),
        ({"every": "1ms"}, "at most 1,440"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(gs.Error, match=words):
        gs.testing.source(FIX).geotag(boxes(A=0)).window("1min", **options)


@pytest.mark.slow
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
    assert_same(run.rows(), slow_windows(pd.DataFrame(records), length, every))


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


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_changing_delays_give_the_same_rows_at_any_split(seed):
    rng, records, clock = random.Random(seed), [], 0
    for number in range(200):
        clock += rng.choice([0, 0.3, 2, 2, 2, 300 * (seed % 2)])
        behind = rng.choice([rng.randrange(20)] * 9 + [rng.randrange(9_000)]) + (200 - number) // 2
        records += [fix(clock, id="clock"), *[fix(clock - behind)] * rng.choice([0, 1, 2])]
    results = []
    for size in (1, 9, 999):
        events = gs.testing.source(FIX).filter("id != 'clock'")
        run = gs.testing.Harness(events.window("10s", every="5s" if seed > 3 else None, name="window"))
        for start in range(0, len(records), size):
            run.feed(records[start : start + size])
            if size == 9:
                run.restart()
        results.append((run.rows().to_dict(), run.rows("late").to_dict(), counts(run, "window")))
    assert results[0] == results[1] == results[2]
    assert len(run.rows()) > 20


def test_a_stop_gives_the_rows_that_steps_hold_back(service):
    stream, fixes = live(service)
    windows = fixes.reorder("1h").window("1d").output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit([fix(1), fix(0)])
    service.stop()
    assert (windows.to_pandas()["count"].tolist(), service.status) == ([2], "stopped")


@pytest.mark.parametrize(
    ("text", "value"),
    [("max(n)-min(n)", 5), ("round(mean(n * (1 + 1)), 1)", 11), ("count(id + ')') / 2", 1), ("max(max(n, 9))", 9)],
)
def test_arithmetic_between_statistics(service, text, value):
    assert result(stored(service, [fix(0, n=3), fix(1, n=8)]).window("1h", stats={"r": text}))["r"].tolist() == [value]
