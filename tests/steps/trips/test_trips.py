import random
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, at, live, stored
from tests.steps.tracks.voyages import GEOD, columns, east, fed, one_by_one, wandering, week
from tests.steps.trips.slow_trips import slow_trips


def day(*legs, every=10, id="a", start=0):
    """Positions along the equator, for legs of so many seconds and metres. `n` is 1 while it moves."""
    seconds, metres = np.cumsum([(start, 0), *legs], axis=0).T
    times = np.arange(start, seconds[-1] + 1, every)
    places = np.interp(times, seconds, metres)
    return [
        east(int(t), place, id, int(moved))
        for t, place, moved in zip(times, places, np.diff(places, append=places[-1]) != 0, strict=True)
    ]


def jittered(records, metres, seed=0, strays=0.0):
    rng = random.Random(seed)
    size = [(500 if rng.random() < strays else metres) / 111_200 for _ in records]
    return [
        one | {"x": one["x"] + rng.gauss(0, own), "y": rng.gauss(0, own)}
        for one, own in zip(records, size, strict=True)
    ]


def trips_of(records, size=None, **options):
    run = fed(lambda flow: flow.trips(**options), records, size)
    run.finish()
    return run


def spans(run):
    return columns(run.rows(), "trip_start", "trip_end"), columns(run.rows("stops"), "stop_start", "stop_end")


COMMUTE = day((600, 6000), (900, 0), (300, 3000), (120, 0), (300, 3000), (1800, 0), (600, -12000))


def test_the_first_and_last_trips_count_and_a_short_wait_is_no_stop():
    run = trips_of(COMMUTE)
    assert spans(run) == ([(0, 600), (1500, 2220), (4020, 4620)], [(600, 1500), (2220, 4020)])
    trips, stops, points = run.rows(), run.rows("stops"), run.rows("points")
    assert trips["distance_m"].tolist() == pytest.approx([6000, 6000, 12000])
    assert trips["mean_speed_mps"].tolist() == pytest.approx([10, 6000 / 720, 20])
    assert trips["max_speed_mps"].tolist() == pytest.approx([10, 10, 20])
    assert trips["cause"].tolist() == ["stopped", "stopped", "input_ended"]
    assert list(map(GEOD.geometry_length, trips["geometry"])) == pytest.approx(trips["distance_m"].tolist())
    assert [point.x * 111_319.49 for point in stops["geometry"]] == pytest.approx([6000, 12000])
    assert points["t"].tolist() == [record["t"] for record in COMMUTE]
    assert points.groupby("trip_id").size()[trips["trip_id"]].tolist() == trips["count"].tolist() == [61, 73, 61]


@pytest.mark.parametrize("every", [1, 10, 60])
@pytest.mark.parametrize("seed", range(3))
def test_a_parked_vehicles_jitter_and_strays_make_no_trip(every, seed):
    run = trips_of(jittered(day((2_000 * every, 0), every=every), 25, seed, strays=0.01))
    assert run.rows().empty
    assert run.rows("stops")["stop_seconds"].tolist() == [pytest.approx(2_000 * every, abs=5 * every)]
    assert run.rows("points")["trip_id"].isna().all()


@pytest.mark.parametrize("every", [1, 10, 30])
def test_noise_hardly_moves_the_ends_of_trips(every):
    legs = (900, 0), (600, 6000), (900, 0), (600, -6000), (900, 0)
    trips, stops = spans(trips_of(jittered(day(*legs, every=every), 5)))
    assert np.array(trips) == pytest.approx(np.array([(900, 1500), (2400, 3000)]), abs=every + 5)
    assert len(stops) == 3


def test_silence_ends_a_trip_by_timer_and_not_a_stop():
    run = fed(lambda flow: flow.trips(), day((600, 6000)))
    assert columns(run.current(), "id", "trip_start", "trip_end", "cause") == [("a", 0, 600, None)]
    run.outage("5h")
    run.advance("59min")
    assert run.rows().empty
    open_id = run.current()["trip_id"].item()
    run.advance("2min")
    assert columns(run.rows(), "trip_id", "trip_start", "trip_end", "cause") == [(open_id, 0, 600, "gap")]
    assert run.current().empty
    run.feed([record | {"x": record["x"] + 6000 / 111_319.49} for record in day((600, 6000), start=50_000)])
    assert columns(run.rows("stops"), "stop_start", "stop_end") == [(600, 50_000)]


def test_a_tracker_that_sleeps_while_it_is_parked_makes_a_stop():
    records = [record for record in COMMUTE if not 600 < (record["t"] - at(0)).total_seconds() < 1500]
    assert spans(trips_of(records)) == spans(trips_of(COMMUTE))


def test_a_condition_says_when_it_is_under_way():
    records = day((600, 0), (600, 6000), (900, 0), (600, 6000), (600, 0), (600, 0))
    on = [(300, 2700), (3000, 3300)]  # it idles through the wait, and later warms up without moving
    records = [one | {"n": int(any(at(a) <= one["t"] < at(b) for a, b in on))} for one in records]
    expected = [(300, 2700)], [(0, 300), (2700, 3900)]
    assert spans(trips_of(records, when="n == 1")) == spans(trips_of(records, 7, when="n == 1")) == expected
    changes = [
        one | {"n": one["n"] if one["n"] != before["n"] else None} for before, one in pairwise([{"n": 9}, *records])
    ]
    assert spans(trips_of(changes, when="n == 1")) == expected


def test_stats_and_a_line_that_is_thinned():
    records = [one | {"n": n % 7} for n, one in enumerate(day((9_000, 90_000), every=1))]
    stats = {"sum": "sum(n)", "kinds": "distinct(n)", "last": "max(t)"}
    whole = trips_of(records, stats=stats).rows()
    pd.testing.assert_frame_equal(trips_of(records, 700, stats=stats).rows(), whole)
    assert columns(whole, "sum", "kinds", "last") == [(sum(one["n"] for one in records), 7, 9_000)]
    assert shapely.get_coordinates(whole["geometry"])[:, 0].tolist() == [one["x"] for one in records[::8]]


def assert_equals_the_slow_version(run, rows, **options):
    tracks, by_number = slow_trips(rows, **options), {row[0]: row for row in rows}
    trips, points = run.rows().sort_values(["id", "trip_start"], kind="stable"), run.rows("points")
    expected = [(name, trip) for name in sorted(tracks) for trip in tracks[name].trips]
    assert columns(trips, "id", "trip_start", "trip_end") == [
        (name, trip[0][0].time, trip[-1][0].time) for name, trip in expected
    ]
    lines = [np.array([by_number[fix.n][4:] for fix, is_sound in trip if is_sound]) for _, trip in expected]
    assert trips["distance_m"].tolist() == pytest.approx([GEOD.line_length(*line.T) for line in lines], rel=1e-3)
    members = points.groupby("trip_id")["n"].agg(list)
    assert members[trips["trip_id"]].tolist() == [[fix.n for fix, _ in trip] for _, trip in expected]
    assert sorted(points["n"]) == sorted(by_number)
    stops = [(name, *stop) for name, track in tracks.items() for stop in track.stops]
    assert sorted(columns(run.rows("stops"), "id", "stop_start", "stop_end")) == sorted(stops)
    return len(expected), len(stops)


@pytest.mark.parametrize("seed", range(10))
def test_it_equals_the_slow_version(seed):
    records = [one for one in wandering(seed, 900, 3) if one["x"] not in (None, 5.0)]
    records = [one | {"n": n} for n, one in enumerate(sorted(records, key=lambda one: one["t"]))]
    run = trips_of(records, [None, 37, 5][seed % 3], stop_after="30s", tolerance="40m", gap="2min", min_distance="70m")
    counts = assert_equals_the_slow_version(
        run, one_by_one(records), stop_after=30, tolerance=40, gap=120, min_distance=70
    )
    assert min(counts) > 5


@pytest.mark.slow
def test_it_equals_the_slow_version_on_real_tracks(real_data):
    ships = week(real_data)
    ships = ships[ships["id"].isin(ships["id"].unique()[::3])]
    assert min(assert_equals_the_slow_version(trips_of(ships, 9_000), one_by_one(ships))) > 500


def test_a_stop_and_a_start_of_a_live_service_do_not_cut_a_trip(service):
    stream, flow = live(service)
    trips = flow.trips(name="trips")
    rows, points = (
        trips.output(gs.outputs.Memory(last=999)),
        trips["points"].output(gs.outputs.Memory(last=999), name="points"),
    )
    seen = []
    for part in (COMMUTE[:30], COMMUTE[30:130]):
        service.start()
        stream.emit(pd.DataFrame(part))
        service.stop()
        seen += points.to_pandas()["t"].tolist()
    assert columns(rows.to_pandas(), "trip_start", "trip_end") == [(0, 600)]
    assert sorted(set(seen)) == [record["t"] for record in COMMUTE[:129]]


def test_names_that_are_taken(service):
    buses = stored(service, [one | {"trip_id": "x"} for one in COMMUTE], FIX.with_fields({"trip_id": "string"}))
    assert buses.trips()["points"].preview()[["trip_id", "own_trip_id"]].nunique().tolist() == [1, 3]
    with pytest.raises(gs.Error, match="a trip already has a field called 'count'"):
        buses.trips(stats={"count": "count(n)"})


@pytest.mark.slow
def test_jittery_times_hardly_raise_the_top_speed_of_a_real_ferry(real_data):
    ferry = pd.read_csv(real_data / "tracks" / "ais_denmark_ferry.csv")
    times = pd.to_datetime(ferry["# Timestamp"], dayfirst=True, utc=True)
    fixes = pd.DataFrame({"id": "a", "t": times, "x": ferry["Longitude"], "y": ferry["Latitude"], "n": ferry.index})
    (top,) = trips_of(fixes.to_dict("records")).rows()["max_speed_mps"]
    assert top == pytest.approx(ferry["SOG"].max() * 1852 / 3600, rel=0.2)
