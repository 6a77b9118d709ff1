"""Heights, hours, owners and corridors, against slow and obvious versions."""

import math
import random
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from opening_hours import OpeningHours

import geostreamz as gs
from tests.scenes import FIX, at, fix, real_week, result, stored, story

FLIGHT = FIX.with_fields({"z": gs.Field("double", unit="m")}).copy(geometry={"x": "x", "y": "y", "z": "z"})
SQUARE = shapely.box(0, 0, 1, 1)
HOURS = ["Mo-Fr 08:00-18:00", "22:00-02:30", "Su 01:15-01:45,02:15-02:45", "Sa-Su", None]
ZONES = ["Europe/Oslo", "America/New_York", "Australia/Lord_Howe"]
CLOCK_CHANGES = ["2024-03-09", "2024-03-30", "2024-04-05", "2024-10-05", "2024-10-26", "2024-11-02"]


def is_open(hours, zone, time):
    return hours is None or OpeningHours(hours).is_open(time.astimezone(ZoneInfo(zone)).replace(tzinfo=None))


def random_fences(rng):
    fences = gs.Geofences()
    for number in range(12):
        x, y, floor = rng.randrange(4), rng.randrange(4), rng.choice([None, 0, 50, 100])
        limits = {"floor": floor, "ceiling": rng.choice([None, 100, 150])}
        fences.add(
            f"f{number}",
            shapely.box(x, y, x + rng.randint(1, 4), y + rng.randint(1, 4)),
            **{name: None if metres is None else f"{metres}m" for name, metres in limits.items()},
            hours=rng.choice(HOURS),
            timezone=rng.choice(ZONES),
            owner=rng.choice(["a", "b", "c", None]),
            number=number,
        )
    return fences


def random_flights(rng):
    now, records = pd.Timestamp(rng.choice(CLOCK_CHANGES), tz="UTC"), []
    for number in range(250):
        now += timedelta(minutes=rng.choice([0, 5, 15, 45]))
        place = {"x": rng.randrange(14) / 2, "y": rng.randrange(14) / 2, "z": rng.choice([None, 20, 50, 100, 120, 200])}
        records.append({"id": rng.choice("abcd"), "t": now, "n": number, **place})
    return records


def height_gap(fence, record):
    floor, ceiling = (fence.attributes[name] for name in ("floor", "ceiling"))
    if record["z"] is None:
        return 0 if floor is None and ceiling is None else None
    return max(float((floor or "-inf").strip("m")) - record["z"], record["z"] - float((ceiling or "inf").strip("m")), 0)


def in_play(fences, record, time, matched):
    own = (fence for fence in fences if not matched or fence.attributes["owner"] == record["id"])
    return [fence for fence in own if is_open(fence.attributes["hours"], fence.attributes["timezone"], time)]


def gaps_over(fences, record, time, matched):
    point = shapely.Point(record["x"], record["y"])
    over = (fence for fence in in_play(fences, record, time, matched) if fence.shape.intersects(point))
    return {fence.name: height_gap(fence, record) for fence in over}


def slow_transitions(fences, records, matched):
    """Look at every track at every quarter of an hour, and at each of its events."""
    last, inside, rows = {}, {}, []

    def look(record, time, cause):
        before, gaps = inside.get(record["id"], []), gaps_over(fences, record, time, matched)
        now = inside[record["id"]] = [
            name for name, gap in gaps.items() if gap == 0 or (gap is None and name in before)
        ]
        rows.extend((time, record["id"], "exit", name, cause) for name in before if name not in now)
        rows.extend((time, record["id"], "enter", name, cause) for name in now if name not in before)

    clock = records[0]["t"]
    for record in records:
        for tick in pd.date_range(clock.floor("15min") + timedelta(minutes=15), record["t"], freq="15min"):
            for track in sorted(last):
                look(last[track], tick, "fence_changed")
        look(record, clock := record["t"], "moved" if record["id"] in last else "first_seen")
        last[record["id"]] = record
    return rows


def fed(flow, records, rng):
    """Return the rows of a flow that is fed in random batches, with restarts."""
    run, done = gs.testing.Harness(flow), 0
    while done < len(records):
        run.feed(records[done : (done := done + rng.choice([1, 1, 7, 60]))])
        if rng.random() < 0.3:
            run.restart()
    return run.rows()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
@pytest.mark.sweep(2)
def test_every_use_of_fences_equals_the_slow_version(seed):
    rng, matched = random.Random(seed), seed % 4 > 1
    collection, records, source = random_fences(rng), random_flights(rng), gs.testing.source(FLIGHT)
    fences, match = list(collection), {"match": {"owner": "id"}} if matched else {}

    rows = fed(source.geofence(collection, attributes="number", **match), records, rng)
    expected = slow_transitions(fences, records, matched)
    assert len(expected) > 15
    assert list(rows[["t", "id", "transition", "fence", "cause"]].itertuples(index=False, name=None)) == expected
    assert ("f" + rows["fence_number"].astype(str)).tolist() == rows["fence"].tolist()

    tests = {"some": "inside()", "every": "inside_all()"}
    flow = source.geotag(collection, **match).calculate(tests, fences=collection, **match).nearest(collection, **match)
    for record, row in zip(records, fed(flow, records, rng).to_dict("records"), strict=True):
        gaps, usable = gaps_over(fences, record, record["t"], matched), in_play(fences, record, record["t"], matched)
        inside, unknown = [name for name, gap in gaps.items() if gap == 0], None in gaps.values()
        assert list(row["fences"]) == inside
        assert pd.isna(row["some"]) if unknown and not inside else row["some"] == bool(inside)
        assert pd.isna(row["every"]) if unknown else row["every"] == (len(inside) == len(usable) > 0)
        metres = [math.hypot(to_box(record, fence.shape), height_gap(fence, record) or 0) for fence in usable]
        assert row["nearest_distance_m"] == pytest.approx(min(metres), rel=1e-3) if usable else pd.isna(row["nearest"])


def to_box(record, box):
    west, south, east, north = box.bounds
    x, y = record["x"], record["y"]
    return pyproj.Geod(ellps="WGS84").inv(x, y, min(max(x, west), east), min(max(y, south), north))[2]


def flown(fences, *places, **options):
    run = gs.testing.Harness(gs.testing.source(FLIGHT).geofence(fences, **options))
    run.feed([fix(t, x) | {"z": z} for t, (x, z) in enumerate(places)])
    return run, [(second, transition) for second, _, transition, _, _ in story(run.rows())]


def zone(**limits):
    fences = gs.Geofences()
    fences.add("zone", SQUARE, **limits)
    return fences


def test_climbing_out_is_an_exit_and_no_height_changes_nothing():
    heights = [None, 100, None, 121.92, 122, None, 60]
    assert flown(zone(ceiling="400ft"), *((0.5, z) for z in heights))[1] == [(1, "enter"), (4, "exit"), (6, "enter")]


def test_an_exit_margin_lies_above_the_ceiling_too():
    places = (0.5, 100), (0.5, 125), (0.5, 131), (0.5, 125)
    assert flown(zone(floor=0, ceiling="120 m"), *places, exit_margin="10m")[1] == [(0, "enter"), (2, "exit")]


@pytest.mark.parametrize(
    ("start", "end", "crosses"),
    [
        ((-1, 150), (2, 150), True),
        ((-1, 300), (2, 300), False),
        ((-1, 0), (2, 300), True),
        ((-1, 100), (2, 700), False),  # it is above the ceiling before it gets there
        ((0.5, 0), (0.5, 300), True),
        ((-1, None), (2, 150), False),
    ],
)
def test_a_crossing_goes_through_the_volume(start, end, crosses):
    assert flown(zone(floor="100m", ceiling="200m"), start, end, transitions="cross")[1] == [(1, "cross")] * crosses


def test_edits_of_limits_and_owners_are_seen_at_once():
    fences = zone(ceiling="120m", owner="a", limit=5)
    run, _ = flown(fences, (0.5, 100), match={"owner": "id"}, attributes="limit")
    for change in ({"ceiling": "90m"}, {"ceiling": None}, {"owner": "b"}, {"owner": "a", "limit": 7}):
        fences.change("zone", **change)
    fences.change("zone", hours="Su", timezone="UTC")
    fences.change("zone", hours=None)
    fences.remove("zone")
    assert run.rows()["transition"].tolist() == ["enter", "exit"] * 4
    assert run.rows()["fence_limit"].tolist() == [5] * 4 + [7] * 4


def test_eta_and_overlays_keep_to_heights_and_hours():
    fences = gs.Geofences()
    for name, limits in {"low": {"ceiling": "50m"}, "high": {"floor": "50m"}, "shut": {"hours": "Su"}}.items():
        fences.add(name, shapely.box(0.01, 0, 1, 1), **limits, timezone="UTC")
    records = [fix(20 * number, 0.002 * number) | {"z": 80} for number in range(8)]
    rows = fed(gs.testing.source(FLIGHT).eta(fences, updates=False), records, random.Random(0))
    assert rows[["fence", "status"]].to_numpy().tolist() == [["high", "approaching"], ["high", "arrived"]]
    for select, kept in {"high": 3, "low|shut": 0}.items():
        assert (
            fed(gs.testing.source(FLIGHT).intersection(fences, select=select), records, random.Random(0))["x"].count()
            == kept
        )


def test_a_flow_gives_its_fences_heights_owners_and_attributes():
    fields = {"ceiling": gs.Field("double", unit="ft"), "drone": "string", "name": "string"}
    service = gs.Service("permits")
    permit = fix(0, id="p") | {"ceiling": 400, "drone": "a", "name": "survey"}
    permits = stored(service, [permit], FIX.with_fields(fields), name="permits")
    records = [fix(1, id="b") | {"z": 9}, fix(2) | {"z": 100}, fix(3) | {"z": 130}]
    rows = result(
        stored(service, records, FLIGHT).geofence(permits, within="1km", match={"drone": "id"}, attributes="name")
    )
    assert story(rows) == [(2, "a", "enter", "p", "first_seen"), (3, "a", "exit", "p", "moved")]
    assert rows["fence_name"].tolist() == ["survey"] * 2


@pytest.mark.parametrize(
    ("limits", "definition", "message"),
    [
        ({"ceiling": "120m"}, FIX, "the events of 'fix' have no height"),
        ({"ceiling": 120}, FLIGHT, "no height with a unit"),
        ({"ceiling": "400ft"}, FLIGHT.with_fields({"z": "double"}), "'z' states no unit"),
        ({"floor": "200m", "ceiling": "120m"}, FLIGHT, "ceiling below its floor"),
        ({"floor": "9m AGL", "ceiling": "FL100"}, FLIGHT, "above the ground"),
        ({"floor": "Surface", "ceiling": "1.200 m"}, FLIGHT, "no height with a unit"),
        ({"hours": "Mo-Fr 08:00-18:00"}, FIX, "hours need a timezone"),
        ({"hours": "8am-5pm", "timezone": "UTC"}, FIX, "not a set of hours"),
        ({"hours": "Mo-Fr; PH off", "timezone": "UTC"}, FIX, "holidays as dates"),
        ({"hours": "sunrise-sunset", "timezone": "UTC"}, FIX, "does not say just when"),
        ({"hours": "Mo", "timezone": "Europe/Olso"}, FIX, "Did you mean 'Europe/Oslo'"),
    ],
)
def test_limits_that_are_unclear_are_refused(limits, definition, message):
    with pytest.raises(gs.Error, match=message):
        gs.testing.source(definition).geofence(zone(**limits))


def test_a_storey_and_hours_worked_stay_plain_attributes():
    _, plain = flown(zone(hours=8), (0.5, 100))
    assert plain == [(0, "enter")]
    run = gs.testing.Harness(gs.testing.source(FIX).geotag(zone(floor=3), attributes="floor", choose="first"))
    run.feed(fix(0))
    assert run.rows()["fences_floor"].tolist() == [3]


def test_limits_are_read_from_a_table_and_saved_back(tmp_path):
    path = tmp_path / "zones.csv"
    path.write_text(
        'Name,WKT,Floor,TOP,Hours\nzone,"POLYGON((0 0,1 0,1 1,0 0))",0,400,Mon\u2013Fri 8:00-18:00\n', "utf-8"
    )
    options = {"ceiling": "top", "height_unit": "ft", "timezone": "Europe/Oslo"}
    limits = {"floor": "0ft", "ceiling": "400ft", "hours": "Mon\u2013Fri 8:00-18:00", "timezone": "Europe/Oslo"}
    fences = gs.Geofences.read(path, **options)
    assert fences["zone"].attributes == limits
    fences.save(tmp_path / "own.gpkg")
    assert gs.Geofences.read(tmp_path / "own.gpkg", category="category")["zone"].attributes == limits
    assert gs.Geofences.read(path, floor="", hours="")["zone"].attributes.keys() == {"Floor_", "TOP", "Hours_"}

    theirs = fences.to_geopandas()[["name", "geometry"]].assign(top=400)
    theirs.to_file(path := tmp_path / "theirs.gpkg")
    fences = gs.Geofences.read(path, **options)
    fences.change("zone", ceiling="152.4m", hours="Su")
    fences.save(path)
    assert gs.Geofences.read(path, **options)["zone"].attributes == {
        "ceiling": "500ft",
        "hours": "Su",
        "timezone": "Europe/Oslo",
    }


def test_a_column_s_title_may_have_the_unit_and_a_height_its_datum(tmp_path):
    frame = pytest.importorskip("geopandas").GeoDataFrame({"name": ["zone"]}, geometry=[SQUARE], crs=4326)
    frame.assign(**{"Floor": "50 m AMSL", "Ceiling (ft)": 400}).to_file(path := tmp_path / "zones.gpkg")
    fences = gs.Geofences.read(path)
    assert flown(fences, (0.5, 40), (0.5, 100), (0.5, 130))[1] == [(1, "enter"), (2, "exit")]
    assert fences["zone"].attributes["Ceiling (ft)"] == 400
    fences.change("zone", ceiling="120m")
    with pytest.raises(gs.Error, match="whole numbers of ft, so give the ceiling 120m as one"):
        fences.save(path)


def test_features_that_differ_in_a_limit_or_an_owner_are_not_joined_in_silence():
    geopandas = pytest.importorskip("geopandas")
    frame = geopandas.GeoDataFrame({"name": "home", "van": ["a", "b"]}, geometry=[SQUARE, SQUARE], crs=4326)
    with pytest.raises(gs.Error, match="differ in their ceiling"):
        gs.Geofences(frame.assign(ceiling=["1m", "2m"]))
    with pytest.raises(gs.Error, match="category='van'"):
        gs.testing.source(FIX).geofence(gs.Geofences(frame), match={"van": "id"})
    run = gs.testing.Harness(
        gs.testing.source(FIX).geofence(gs.Geofences(frame, category="van"), match={"category": "id"})
    )
    run.feed(fix(0, id="b"))
    assert run.rows()["fence_category"].tolist() == ["b"]


def test_owners_with_few_fences_and_with_many_for_points_and_shapes():
    geopandas, rng = pytest.importorskip("geopandas"), np.random.default_rng(0)
    owners, corners = np.append(np.full(300, 7), rng.integers(0, 20, 200)), rng.uniform(0, 5, (2, 500))
    frame = geopandas.GeoDataFrame({"van": owners}, geometry=shapely.box(*corners, *corners + 1), crs=4326)
    records = [fix(0, x, f"{rng.integers(25):03}", y) for x, y in rng.uniform(0, 6, (300, 2))]
    for source in (gs.testing.source(FIX), gs.testing.source(FIX).buffer("1m")):
        rows = fed(source.geotag(gs.Geofences(frame), match={"van": "id"}), records, random.Random(0))
        for record, found in zip(records, rows["fences"], strict=True):
            own = (owners == int(record["id"])) & frame.intersects(shapely.Point(record["x"], record["y"]))
            assert list(found) == [f"row {row + 1}" for row in np.flatnonzero(own)]


@pytest.mark.parametrize("vertices", [1, 30, 5_000])
def test_a_corridor_is_all_within_the_distance(vertices):
    rng = np.random.default_rng(vertices)
    path = [-74, 40.7] + np.cumsum(rng.normal(1, 2, (vertices, 2)), axis=0) * 0.05 / vertices
    road = gs.Geofences({"road": shapely.LineString(path) if vertices > 1 else shapely.Point(path[0])})
    places = path[rng.integers(vertices, size=3_000)] + rng.normal(0, 0.001, (3_000, 2))
    flow = gs.testing.source(FIX).calculate({"near": "inside()"}, fences=road, within="80m").nearest(road)
    run = gs.testing.Harness(flow)
    run.feed(pd.DataFrame({"id": "a", "t": at(0), "x": places[:, 0], "y": places[:, 1], "n": 0}))
    rows = run.rows().query("abs(nearest_distance_m - 80) > 0.8")
    assert 500 < rows["near"].sum() < 2_500
    assert rows["near"].tolist() == (rows["nearest_distance_m"] < 80).tolist()


@pytest.mark.slow
def test_real_flights_through_layers_of_airspace(service, real_data):
    flights = pd.read_csv(real_data / "geoevent" / "simulator_flights.csv", header=None)
    times = pd.to_datetime(flights[3], format="%m/%d/%Y %I:%M:%S %p", utc=True)
    frame = pd.DataFrame(
        {"id": flights[2], "t": times, "x": flights[4], "y": flights[5], "z": flights[8] * 100.0, "n": 0}
    )
    fences, east = gs.Geofences(), shapely.box(-90, 25, -65, 48)
    fences.add("low", east, floor="SFC", ceiling="10,000 ft")
    fences.add("high", east, floor="FL180", ceiling="FL350")
    in_feet = FLIGHT.with_fields({"z": gs.Field("double", unit="ft")})
    rows = result(stored(service, frame, in_feet).geotag(fences, choose="first"))
    over = shapely.intersects_xy(east, rows[["x", "y"]].to_numpy(float))
    expected = np.select([over & (rows["z"] <= 10_000), over & rows["z"].between(18_000, 35_000)], ["low", "high"], "")
    assert rows["fences"].fillna("").tolist() == expected.tolist()
    assert rows["fences"].value_counts().min() > 300


@pytest.mark.slow
def test_real_ships_in_their_own_circles_during_working_hours(service, real_data):
    geopandas, ships = pytest.importorskip("geopandas"), real_week(real_data)
    homes = ships.drop_duplicates("id")
    frame = geopandas.GeoDataFrame(
        {"name": homes["id"], "hours": "Mo-Fr 08:00-18:00"}, geometry=shapely.points(homes[["x", "y"]]), crs=4326
    )
    fences = gs.Geofences(frame, timezone="America/New_York")
    rows = result(
        stored(service, ships).calculate({"home": "inside()"}, fences=fences, within="1km", match={"name": "id"})
    )
    home, local = homes.set_index("id").loc[rows["id"]], rows["t"].dt.tz_convert("America/New_York").dt
    metres = pyproj.Geod(ellps="WGS84").inv(rows["x"], rows["y"], home["x"], home["y"])[2]
    expected, clear = (metres < 1_000) & (local.weekday < 5) & local.hour.between(8, 17), abs(metres - 1_000) > 1
    assert expected.sum() > 2_000
    assert rows["home"][clear].tolist() == expected[clear].tolist()
