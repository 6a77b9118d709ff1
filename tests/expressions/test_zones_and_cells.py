"""Weekly hours, zones from a field, cells and number formats."""

import random
from datetime import timedelta

import h3
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, fix, real_week
from tests.steps.fences.test_limits import CLOCK_CHANGES, HOURS, ZONES, fed, is_open

LOCAL = FIX.with_fields({"hours": "string", "zone": "string", "v": "double"})


def calculated(fields, records):
    run = gs.testing.Harness(gs.testing.source(LOCAL).calculate(fields))
    run.feed(records)
    return run


def test_hours_and_dates_in_each_event_s_own_zone_across_changes_of_summer_time():
    rng, days = random.Random(0), [pd.Timestamp(day, tz="UTC") for day in CLOCK_CHANGES]
    times = [day + timedelta(minutes=15 * n, microseconds=-rng.randrange(2)) for day in days for n in range(70, 230)]
    records = [fix(0) | {"t": t, "hours": rng.choice(HOURS[:-1]), "zone": zone} for t in times for zone in ZONES]
    fields = {"own": "in_hours(t, hours, zone)", "oslo": "in_hours(t, '22:00-02:30', 'Europe/Oslo')"}
    fields |= {"hour": "hour(t, zone)", "day": "truncate(t, 'day', zone)", "text": "format_date(t, '%H:%M', zone)"}
    rows = fed(gs.testing.source(LOCAL).calculate(fields), records, rng)
    assert rows["own"].tolist() == [is_open(record["hours"], record["zone"], record["t"]) for record in records]
    assert rows["oslo"].tolist() == [is_open("22:00-02:30", "Europe/Oslo", record["t"]) for record in records]
    local = [record["t"].tz_convert(record["zone"]) for record in records]
    assert rows[["hour", "day", "text"]].to_numpy().tolist() == [[t.hour, t.normalize(), f"{t:%H:%M}"] for t in local]


@pytest.mark.parametrize("text", ["in_hours(t, hours, zone)", "hour(t, zone) == 0"])
def test_a_wrong_zone_rejects_its_row_alone_and_none_gives_null(text):
    run = calculated({"r": text}, [fix(0) | {"hours": "Mo", "zone": zone} for zone in ("UTC", "Mars/Base", None)])
    assert run.rows()["r"].astype("boolean").tolist() == [True, pd.NA]
    assert "'Mars/Base' is not a time zone" in run.rejects()["reason"].item()


def slow_geohash(x, y, length):
    ranges, bits = [[-180, 180], [-90, 90]], ""
    for number in range(5 * length):
        own, value = ranges[number % 2], (x, y)[number % 2]
        is_upper = value >= sum(own) / 2
        own[not is_upper], bits = sum(own) / 2, bits + str(int(is_upper))
    return "".join("0123456789bcdefghjkmnpqrstuvwxyz"[int(bits[at : at + 5], 2)] for at in range(0, len(bits), 5))


def slow_square(x, y, metres):
    zone = min(int((x + 180) // 6) + 1, 60)
    east, north = pyproj.Proj(proj="utm", zone=zone, south=y < 0, ellps="WGS84")(x, y)
    return f"{zone}{'NS'[y < 0]}/{metres}m/{int(east // metres)}/{int(north // metres)}"


def check_cells(places):
    cells = {
        "h": "h3(GEOMETRY, 6)",
        "g": "geohash(GEOMETRY, 5)",
        "long": "geohash(GEOMETRY, 12)",
        "s": "square(GEOMETRY, '5km')",
    }
    shapes = {f"{name} shape": f"cell_polygon({name})" for name in "hgs"}
    rows = calculated(cells | shapes, [fix(0, x, y=y) for x, y in places]).rows()
    expected = [
        [h3.latlng_to_cell(y, x, 6), slow_geohash(x, y, 5), slow_geohash(x, y, 12), slow_square(x, y, 5_000)]
        for x, y in places
    ]
    assert rows[list(cells)].to_numpy().tolist() == expected
    for name in shapes:
        assert shapely.distance(rows[name], shapely.points(places)).max() < 1e-4
        assert shapely.area(rows[name]).max() < 0.03


def test_cells_and_their_polygons_all_over_the_globe():
    edges = [[0, 0], [-0.0001, -0.0001], [179.999, 10], [-179.999, -10], [-72, 41], [-72.00001, 41], [45, 22.5]]
    check_cells([*edges, *np.random.default_rng(0).uniform([-180, -80], [180, 80], (200, 2)).tolist()])


@pytest.mark.slow
def test_cells_of_real_ships(real_data):
    check_cells(real_week(real_data)[["x", "y"]].to_numpy()[::100].tolist())


def test_squares_on_a_national_grid_in_feet_have_their_size_in_metres():
    fields = {
        "cell": "square(GEOMETRY, '100m', 2263)",
        "area": "area(cell_polygon(cell))",
        "none": "h3(point(v, v), 3)",
    }
    (row,) = calculated(fields, fix(0, -74, y=40.7)).rows().to_dict("records")
    assert row["cell"] == "EPSG:2263/100m/3000/592"
    assert row["area"] == pytest.approx(10_000, rel=1e-4)
    assert pd.isna(row["none"])


def test_a_text_that_is_no_cell_is_rejected():
    texts = ["8fffffffffffffe", "99N/5m/1/1", "EPSG:4326/5m/1/1", "18N/0m/1/1", "alpha", None, "u4"]
    run = calculated({"shape": "cell_polygon(zone)"}, [fix(0) | {"zone": text} for text in texts])
    assert len(run.rejects()) == 5
    assert run.rows()["shape"].tolist() == [None, shapely.box(0, 56.25, 11.25, 61.875)]


@pytest.mark.parametrize(
    ("spec", "value", "text"),
    [
        (".1f", 15.64, "15.6"),
        (".1f", -0.01, "0.0"),
        (",.0f", 12345.6, "12,346"),
        ("03d", 7.2, "007"),
        (".0%", 0.256, "26%"),
        (".2", 1234.5, "1234.50"),
        ("+.1f", 2, "+2.0"),
        (">6.1f", 2, "   2.0"),
    ],
)
def test_number_formats(spec, value, text):
    assert calculated({"r": f"format_number(v, '{spec}')"}, fix(0) | {"v": value}).rows()["r"].item() == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h3(GEOMETRY, 16)", "from 0 to 15"),
        ("geohash(GEOMETRY, 13)", "from 1 to 12"),
        ("square(GEOMETRY, '1km', 4326)", "a projected one"),
        ("square(GEOMETRY, '0.5m')", "whole number of metres"),
        ("in_hours(t, '9 to 5', 'UTC')", "not a set of hours"),
        ("in_hours(t, 'Mo')", "wrong number of arguments"),
        ("format_number(v, '999999999f')", "not a number format"),
        ("format_number(v, '%H')", "not a number format"),
    ],
)
def test_mistakes_are_refused(text, message):
    with pytest.raises(gs.Error, match=message):
        calculated({"r": text}, [])
