import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, boxes
from tests.steps.routes.wmata import BUS, wmata
from tests.steps.streets.drives import noisy
from tests.steps.streets.grid_town import drive, lines
from tests.steps.tracks.voyages import columns, fed, one_by_one

SHAPES = {
    "loop": [(0, 0), (1000, 0), (1000, 800), (0, 800), (0, 0)],
    "out and back": [(0, 0), (1500, 0), (0, 0)],
    "spur": [(0, 0), (600, 0), (600, 500), (600, 0), (1400, 0)],
    "eight": [(0, 0), (1000, 0), (1000, 500), (500, 500), (500, -500)],
}


def followed(routes, records, size=None, **options):
    return fed(lambda flow: flow.along(routes, **options), records, size).rows()


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("every", "metres"), [(10, 0), (5, 5), (1, 5)])
def test_on_lines_that_loop_and_double_back(name, every, metres):
    records = drive(*SHAPES[name], every=every)
    rows = followed(lines(SHAPES[name]), noisy(pd.DataFrame(records), metres))
    errors = (rows["along_m"] - 10 * (rows["t"] - records[0]["t"]).dt.total_seconds()).abs()
    assert errors.max() <= 0.01 + 8 * metres
    assert rows["on_route"].all()


def test_a_second_lap_and_a_start_on_the_way_back():
    rows = followed(lines(SHAPES["loop"]), drive(*SHAPES["loop"], (500, 0), every=25))
    assert rows["along_m"].tolist()[-3:] == [150, 400, 500]
    assert followed(lines(SHAPES["out and back"]), drive((1000, 0), (700, 0), every=10))["along_m"].tolist() == [
        1000,
        2100,
        2200,
        2300,
    ]


def test_each_vehicle_has_its_own_line(folder):
    routes = lines([(0, 0), (1000, 0)], [(0, 300), (1000, 300)], id=["a", "b"]).to_crs(32631)
    routes.to_file("routes.gpkg")
    records = [drive((200, 20), (300, 20), id=name)[0] for name in "abc"] + [drive((0, 0), (9, 9))[0] | {"x": None}]
    for given in (routes, "routes.gpkg", gs.Geofences.read("routes.gpkg", name="id")):
        rows = followed(given, records, key="id").round({"along_m": 0, "off_route_m": 0})
        assert columns(rows, "along_m", "off_route_m", "on_route") == [
            (200, 20, True),
            (200, 280, False),
            *[(None,) * 3] * 2,
        ]


def test_an_edit_reaches_the_running_step():
    routes = gs.Geofences(lines([(0, 0), (1000, 0)], name=["a"]))
    records = drive((0, 100), (500, 100), every=25)
    run = fed(lambda flow: flow.along(routes, key="id"), records[:1])
    routes.replace(gs.Geofences(lines([(0, 100), (1000, 100)], name=["a"])))
    run.feed(records[1:])
    assert run.rows()["on_route"].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lines": lines(*SHAPES.values())}, "key: there are several lines"),
        ({"lines": boxes(A=0)}, "none of them is a line"),
        ({}, "give either some lines, or a timetable"),
        ({"lines": lines(SHAPES["loop"]), "predict": "5min"}, "predict: it is for a timetable"),
        ({"lines": gs.sample.TIMETABLE}, "key: .*no field 'trip_id'"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(gs.Error, match=message):
        gs.testing.source(FIX).along(**options)


def slow_along(line, fixes, within=50):
    """Try each place where the line comes nearest against each that was kept of the position before."""
    corners = shapely.get_coordinates(line)
    segments = shapely.linestrings(np.stack([corners[:-1], corners[1:]], axis=1))
    lengths, kept, last, found = shapely.length(segments), {}, None, []
    for point in fixes:
        shares, metres = shapely.line_locate_point(segments, point, normalized=True), shapely.distance(segments, point)
        is_nearest = ((shares > 0) | (np.arange(len(shares)) == 0)) & ((shares < 1) | (np.append(shares[1:], 0) == 0))
        straight, costs = last and point.distance(last), {}
        for at in np.flatnonzero(is_nearest & (metres <= metres.min() + within)):
            along = lengths[:at].sum() + shares[at] * lengths[at]
            options = [1e-5 * along + 1000 * bool(kept)]
            for before, cost in kept.items():
                moved = along - before
                onward = abs(moved - straight) / (2 if moved > straight else 1) + 10 * max(-moved - 15, 0)
                options += [cost + onward] * bool(onward < 1000)
            costs[along] = min(options) + metres[at] * (min(straight / within + 0.02, 1) if kept else 1)
        best = sorted(costs, key=costs.get)[:6]
        found.append((best[0], metres.min()))
        if metres.min() <= within:
            kept, last = {along: costs[along] - costs[best[0]] for along in best}, point
    return found


def assert_equals_the_slow_version(routes, fixes, size=None):
    rows = fed(lambda flow: flow.along(routes, key="trip_id"), fixes, size, definition=BUS).rows()
    assert len(rows) == len(one_by_one(fixes))
    plane = pyproj.Proj(proj="aeqd", ellps="WGS84", lon_0=fixes["x"].mean(), lat_0=fixes["y"].mean())
    shapes = {
        fence.name: shapely.remove_repeated_points(shapely.transform(fence.shape, plane, interleaved=False))
        for fence in routes
    }
    for (_, name), own in rows.groupby(["id", "trip_id"]):
        expected = slow_along(shapes[name], shapely.points(*plane(own["x"].to_numpy(), own["y"].to_numpy())))
        assert own[["along_m", "off_route_m"]].to_numpy(float) == pytest.approx(np.array(expected), abs=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_it_equals_the_slow_version(seed):
    corners = np.cumsum(np.random.default_rng(seed).normal(0, 120, (60, 2)), axis=0)
    fixes = noisy(pd.DataFrame(drive(*corners, every=7)), 25, seed).assign(trip_id="a")
    assert_equals_the_slow_version(gs.Geofences(lines(corners, name=["a"])), fixes, [None, 9][seed % 2])


@pytest.mark.slow
def test_it_equals_the_slow_version_on_real_tracks(real_data):
    timetable, buses = wmata(real_data)
    buses = buses.assign(id=buses["id"] + buses["trip_id"])[buses["trip_id"].isin(buses["trip_id"].unique()[::3])]
    buses["trip_id"] = buses["trip_id"].map(timetable.trips.set_index("trip_id")["shape_id"])
    assert_equals_the_slow_version(timetable.lines, buses)
