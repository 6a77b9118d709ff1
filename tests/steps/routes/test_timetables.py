import zipfile
from pathlib import Path

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, START, at, fix
from tests.steps.routes.wmata import BUS, scores, wmata
from tests.steps.streets.grid_town import DEGREES, drive
from tests.steps.tracks.voyages import columns, fed

OUT_AND_BACK = [(0, 0), (2000, 0), (0, 0)]
TABLES = {
    "agency": "agency_name,agency_timezone\nBuses,UTC",
    "calendar": "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date\n"
    "all,1,1,1,1,1,1,1,20230101,20241231",
    "stops": "stop_id,stop_name,stop_lon,stop_lat\n"
    + "\n".join(f"0{n},Stop {n},{1000 * n * DEGREES[0]},0.00005" for n in range(3)),
    "shapes": "shape_id,shape_pt_lon,shape_pt_lat,shape_pt_sequence\n"
    + "\n".join(f"s,{x * DEGREES[0]},0,{n}" for n, (x, _) in reversed(list(enumerate(OUT_AND_BACK)))),
    "trips": "route_id,service_id,trip_id,shape_id\nr,all,one,s\nr,all,two,s",
    # They run after midnight, as part of the day before. The calls in the middle of each way have no times.
    "stop_times": "trip_id,stop_id,stop_sequence,arrival_time,departure_time\n"
    + "\n".join(
        f"{trip},0{stop},{10 * n},{time},{time}"
        for trip, start in (("one", 10), ("two", 20))
        for n, stop in enumerate((0, 1, 2, 1, 0))
        for time in [f"24:{start + 2 * n}:00" * (n % 2 == 0)]
    ),
}


def written(name="feed.zip", inside="", encoding="utf-8", **changes):
    with zipfile.ZipFile(name, "w") as archive:
        for table, text in (TABLES | changes).items():
            if text is not None:
                archive.writestr(f"{inside}{table}.txt", text.encode(encoding))
    return name


def bus(trip, start, id="a", path=OUT_AND_BACK):
    return [one | {"trip_id": trip} for one in drive(*path, every=10, start=start, id=id)]


def run_of(records, size=None, path=None, **options):
    return fed(lambda flow: flow.along(gs.read_gtfs(path or written()), **options), records, size, definition=BUS)


@pytest.mark.parametrize("size", [None, 1])
def test_arrivals_delays_and_headways(folder, size):
    run = run_of(bus("one", 660) + bus("two", 1200, "b"), size)
    arrivals, events = run.rows("arrivals"), run.rows()
    assert columns(arrivals[:5], "stop_id", "stop_sequence", "scheduled") == [
        (f"0{stop}", 10 * n, 600 + 120 * n) for n, stop in enumerate((0, 1, 2, 1, 0))
    ]
    assert [time for (time,) in columns(arrivals[:5], "arrival")] == pytest.approx(
        [665, 757.5, 857.5, 957.5, 1057.5], abs=0.01
    )
    assert arrivals["delay_seconds"].tolist()[:3] == [65, 37.5, 17.5]
    assert arrivals["headway_seconds"].tolist()[7] == 540
    assert columns(events.iloc[[0, 5, 10, 25, 40]], "next_stop_sequence", "delay_seconds") == [
        (0, 60),
        (10, 50),
        (10, 40),
        (30, 10),
        (40, -20),
    ]


def test_estimates_begin_as_the_timetable_plus_the_delay_and_then_learn(folder):
    run = run_of(bus("one", 660) + bus("two", 1200, "b")[:6], predict="5min")
    estimates = run.rows("estimates")
    assert columns(estimates[estimates["as_of"] == at(710)], "stop_sequence", "eta") == [
        (10, 770),
        (20, 890),
        (30, 1010),
    ]
    board = run.current().query("id == 'b'")
    assert board["stop_sequence"].tolist() == [10, 20, 30, 40]
    # The first bus took 100 s for each leg, and the timetable says 120.
    assert board["eta"].diff().dt.total_seconds().tolist()[1:] == pytest.approx([110] * 3, abs=1)


def test_a_bus_on_its_way_to_the_start_has_not_left_early(folder):
    run = run_of(bus("one", 0, path=[(2000, 0), (0, 0)]) + bus("one", 600)[:12])
    assert set(columns(run.rows()[:22], "next_stop_sequence", "next_stop_eta", "delay_seconds")) == {(0, 600, 0)}
    assert run.rows("arrivals")["stop_sequence"].tolist() == [0, 10]


def test_a_stop_that_a_detour_misses_has_no_arrival(folder):
    run = run_of(bus("one", 600, path=[(0, 0), (700, 0), (700, 300), (1300, 300), (1300, 0), (2000, 0)]))
    assert run.rows("arrivals")["stop_sequence"].tolist() == [0, 20]


def test_times_count_from_noon_on_the_day_that_clocks_change(folder):
    zone = {"agency": "agency_timezone\nAmerica/New_York", "stop_times": TABLES["stop_times"].replace("24:", "08:")}
    start = (pd.Timestamp("2024-03-10 08:10", tz="America/New_York") - START).total_seconds()
    assert run_of(bus("one", start), path=written(**zone)).rows()["delay_seconds"][0] == 0


def test_a_trip_that_runs_at_a_frequency_has_no_delay(folder):
    run = run_of(
        bus("one", 9000), path=written(frequencies="trip_id,start_time,end_time,headway_secs\none,0:00:00,9:00:00,600")
    )
    assert run.rows()["delay_seconds"].isna().all()
    assert columns(run.rows()[5:6], "next_stop_eta") == [(9110,)]


@pytest.mark.parametrize(
    "options",
    [
        {"inside": "gtfs/"},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"shapes": None, "calendar": None},
        {name: text.replace("\n", "\r\n").replace(",", ", ") + "\r\n\r\n" for name, text in TABLES.items()},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_timetable_as_it_is_really_saved(folder, options):
    with zipfile.ZipFile(written("other.zip", **options)) as archive:
        archive.extractall("unpacked")
    expected = columns(run_of(bus("one", 660)).rows(), "next_stop_id", "delay_seconds")
    for path in ("other.zip", Path("unpacked", options.get("inside", ""))):
        assert columns(run_of(bus("one", 660), path=path).rows(), "next_stop_id", "delay_seconds") == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stop_times": None}, "is not a GTFS timetable"),
        ({"agency": None}, "should give an agency_timezone"),
        ({"stops": TABLES["stops"].replace("stop_lat", "lat")}, "stops.txt: it has no column 'stop_lat'"),
        ({"stops": TABLES["stops"].replace("stop_", "halt_")}, "stops.txt: it has no column 'stop_id'"),
        ({"stop_times": TABLES["stop_times"].replace("two,01,10", "two,01,")}, "the trip two has no stop_sequence"),
        ({"stops": TABLES["stops"].replace("02,", "03,")}, "has the stop_id 02, and stops.txt does not"),
        ({"stop_times": TABLES["stop_times"].replace("24:14:00", "noon")}, "'noon' is not a time"),
        ({"stop_times": TABLES["stop_times"].replace("24:10:00", "")}, "the trip one lacks its first or last time"),
    ],
)
def test_mistakes_in_a_timetable(folder, changes, message):
    with pytest.raises(gs.Error, match=message):
        gs.read_gtfs(written(**changes))


def missing(records, size=None, **changes):
    run = fed(
        lambda flow: flow.track_gap("5min", expected=gs.read_gtfs(written(**changes))), records, size, definition=BUS
    )
    return run, lambda: columns(run.rows().dropna(subset="expectedAt"), "trackId", "gap", "timestamp", "expectedAt")


@pytest.mark.parametrize("size", [None, 1])
def test_a_trip_that_starts_late_or_never(folder, size):
    run, told = missing([fix(0, id="z") | {"trip_id": None}, *bus("one", 1000)], size)
    run.advance(to=at(86_400 + 1000))
    assert told() == [
        ("one", True, 900, 600),
        ("one", False, 1000, 600),
        ("two", True, 1500, 1200),
        ("one", True, 87_300, 87_000),
    ]


def test_only_trips_that_run_that_day_and_could_have_been_heard_are_missed(folder):
    run, told = missing([fix(0) | {"trip_id": "one"}], calendar_dates="service_id,date,exception_type\nall,20240101,2")
    run.outage("1h")
    run.advance(to=at(2 * 86_400 + 1000))
    assert told() == [("one", True, 2 * 86_400 + 900, 2 * 86_400 + 600)]


def test_a_list_or_a_table_of_what_is_expected(folder):
    Path("gauges.csv").write_text("id,start\na,\nb,\nc,2024-01-01T00:10:00Z\n")
    for expected, last in (["a", "b", "c"], 60), ("gauges.csv", 660):
        run = fed(
            lambda flow, own=expected: flow.track_gap("1min", expected=own),
            [fix(t) for t in range(0, 900, 30)],
            definition=FIX,
        )
        assert columns(run.rows(), "trackId", "timestamp", "lastReceived") == [("b", 60, None), ("c", last, None)]


@pytest.mark.slow
def test_the_wmata_day(real_data):
    agreement, ours, plain = scores(*wmata(real_data))
    assert agreement >= 0.9
    assert len(ours) > 100_000
    assert ours.mean() <= plain.mean()


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("next_trip", ["two", None])
@pytest.mark.parametrize(("short", "arrivals"), [(100, [(40, 1080, 993)]), (600, [])])
def test_a_trip_that_is_renamed_just_short_of_its_last_stop_arrives_there(folder, short, arrivals, next_trip, size):
    first = bus("one", 600, path=[(0, 0), (2000, 0), (short, 0)])
    run = run_of(first + bus(next_trip, 993, path=[(70, 0), (0, 0)]), size)
    found = columns(run.rows("arrivals").query("trip_id == 'one'"), "stop_sequence", "scheduled", "arrival")
    assert found[4:] == arrivals


def test_a_position_that_is_missing_near_the_last_stop_makes_no_second_arrival(folder):
    fixes = bus("one", 600)
    fixes[-2] |= {"x": None, "y": None}
    assert run_of(fixes).rows("arrivals")["stop_sequence"].tolist() == [0, 10, 20, 30, 40]


def test_two_buses_together_have_a_short_headway_whichever_is_heard_of_first(folder):
    seldom = bus("one", 600)[::6]
    fixes = sorted(seldom + bus("two", 1200, "b") + bus("one", 1193, "c")[::6], key=lambda one: one["t"])
    arrivals = run_of(fixes).rows("arrivals").query("stop_sequence == 10")
    assert (arrivals["id"].tolist(), arrivals["headway_seconds"].iloc[-1]) == (["a", "b", "c"], 7)
