import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import pytest
import shapely

import geostreamz as gs
from geostreamz.inputs import Movers

LAKE = shapely.box(4, 52, 4.3, 52.2) - shapely.Point(4.15, 52.1).buffer(0.04) - shapely.box(4.22, 52.05, 4.221, 52.3)
ROAD = shapely.LineString([(4, 52), (4.1, 52.05), (4.2, 52)])
DEPOTS = gs.Geofences({name: shapely.box(x, 52, x + 0.01, 52.01) for name, x in zip("abc", [4, 4.1, 4.2], strict=True)})
WAYS = {
    "area": {"area": LAKE},
    "routes": {"routes": ROAD},
    "stops": {"stops": DEPOTS},
    "area over the antimeridian": {"area": [179.8, -17, -179.8, -16.8]},
    "route over the antimeridian": {"routes": "LINESTRING (179.9 60, -179.9 60.1)"},
    "stops over the antimeridian": {"stops": "MULTIPOINT (179.9 60, -179.9 60.1)"},
    "area at the pole": {"area": [-180, 88, 180, 90]},
    "stops round the pole": {"stops": "MULTIPOINT (0 89.8, 170 89.8)"},
    "long route": {"routes": "LINESTRING (0 0, 90 85)"},
}


def reports(movers, count, seed=1):
    return pa.table(movers.open(seed).columns(0, count)).to_pandas()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_speed_and_heading_are_those_that_the_motion_step_measures(way):
    rows = reports(Movers(count=20, every="2s", speed_mps=(8, 12), **way), 40_000)
    rows["time"] = pd.Timestamp("2025-01-01", tz="UTC") + pd.to_timedelta(rows.index * 100, unit="ms")
    definition = gs.Definition.infer(rows, track_id="id", time="time", x="x", y="y")
    harness = gs.testing.Harness(gs.testing.source(definition).motion(prefix="true_"))
    harness.feed(rows)
    rows = harness.rows().dropna(subset="true_speed_mps")
    moving = rows[rows.speed_mps > 0]
    assert len(moving) > 20_000
    assert moving.speed_mps.between(8, 12).all()
    assert rows.true_speed_mps.max() < 12 * 1.01
    assert rows.heading_deg.between(0, 360, inclusive="left").all()
    assert (moving.true_speed_mps / moving.speed_mps - 1).abs().quantile(0.98) < 0.02
    assert ((moving.true_heading_deg - moving.heading_deg + 180) % 360 - 180).abs().quantile(0.9) < 2


@pytest.mark.parametrize("way", ["area", "routes", "stops"])
def test_reports_depend_on_the_seed_and_not_on_how_calls_are_cut(way):
    movers = Movers(count=7, **WAYS[way])
    first, fleet = 10**12, movers.open(3)
    pieces = [pa.table(fleet.columns(first + start, count)) for start, count in [(41, 59), (1, 40), (1, 0), (0, 1)]]
    whole = pa.table(movers.open(3).columns(first, 100))
    assert pa.concat_tables(pieces[::-1]).equals(whole)
    assert whole.column_names == list(movers.fields)
    assert whole["id"].to_pylist() == [f"mover-{(first + n) % 7 + 1}" for n in range(100)]
    assert not pa.table(movers.open(4).columns(first, 100)).equals(whole)


@pytest.mark.parametrize("area", [LAKE, ROAD.buffer(0.0002), LAKE | shapely.box(5, 52, 5.2, 52.2)])
def test_wanderers_never_leave_and_go_everywhere(area):
    rows = reports(Movers(count=200, area=area), 200_000)
    assert shapely.contains_xy(area, rows.x, rows.y).all()
    assert shapely.multipoints(rows[["x", "y"]][::41].to_numpy()).envelope.area > 0.9 * area.envelope.area


def test_wanderers_turn_gradually():
    headings = reports(Movers(count=20, every="5s", area=LAKE), 40_000).heading_deg.to_numpy().reshape(-1, 20)
    assert np.quantile(abs((np.diff(headings, axis=0) + 180) % 360 - 180), 0.99) < 30


@pytest.mark.parametrize("way", [way for way in WAYS if "antimeridian" in way])
def test_the_antimeridian_is_crossed(way):
    rows = reports(Movers(count=1, **WAYS[way]), 5000)
    assert rows.x.abs().between(179.79, 180).all()
    assert rows.x.min() < 0 < rows.x.max()


def test_routes_in_another_crs_are_followed_from_end_to_end():
    project = pyproj.Transformer.from_crs(4326, 32631, always_xy=True).transform
    fences = gs.Geofences([shapely.transform(ROAD, project, interleaved=False)], crs=32631)
    rows = reports(Movers(count=3, routes=fences), 3000)
    assert shapely.distance(ROAD, shapely.points(rows.x, rows.y)).max() < 1e-4
    assert (rows.x.min(), rows.x.max()) == pytest.approx((4, 4.2), abs=0.005)


def test_vehicles_stand_only_in_stops_and_for_about_the_dwell():
    rows = reports(Movers(count=1, every="10s", stops=DEPOTS, dwell="10min"), 20_000)
    stays = rows[rows.speed_mps == 0].groupby((rows.speed_mps > 0).cumsum())
    assert stays.size().iloc[1:-1].between(29, 91).all()
    calls = [[f.name for f in DEPOTS if shapely.contains_xy(f.shape, stay.x, stay.y).all()] for _, stay in stays]
    assert {name for (name,) in calls} == set("abc")
    assert all(calls[n] != calls[n + 1] for n in range(len(calls) - 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of 'area', 'routes' and 'stops'"),
        ({"area": LAKE, "routes": ROAD}, "not 'area' and 'routes'"),
        ({"area": LAKE, "count": 10**9}, "count: it should be less than or equal to 1000000"),
        ({"area": LAKE, "speed_mps": (9, 2)}, "lowest speed first"),
        ({"area": LAKE, "speed_mps": (1, float("nan"))}, "speed_mps"),
        ({"area": LAKE, "dwell": "1min"}, "needs 'stops'"),
        ({"area": [0, 10, 1, 5]}, "area: a box is"),
        ({"area": 7}, "area: give geofences"),
        ({"area": "POLYGON ((1"}, "is not WKT"),
        ({"area": "absent.geojson"}, "area: there is no file"),
        ({"area": ROAD}, "area: it needs polygons"),
        ({"area": gs.Geofences()}, "area: it needs polygons"),
        ({"routes": LAKE}, "routes: it needs lines"),
        ({"stops": LAKE}, "stops: it needs two or more"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(gs.Error, match=message):
        Movers(**options).open(1)


@pytest.mark.parametrize("given", ["box", "geometry", "path", "fences", "fences from a file"])
def test_shapes_survive_a_service_file_python_and_a_form(given, tmp_path):
    file = tmp_path / "lake.geojson"
    gs.Geofences([LAKE]).save(file)
    area = {"box": [4, 52, 5, 53], "geometry": LAKE, "path": file, "fences": gs.Geofences([LAKE])}.get(given)
    movers = Movers(count=2, area=gs.Geofences.read(file) if area is None else area)
    assert movers.files == ((file,) if given in ("path", "fences from a file") else ())
    generator = gs.inputs.Generator(movers=movers, seed=1, events=10)
    service = gs.Service("fleet")
    service.input(generator, name="vans").output(gs.outputs.Memory())
    service.save(tmp_path / "fleet.yaml")
    names = {}
    exec(gs.to_python(generator), names)
    for again in (
        gs.Service.load(tmp_path / "fleet.yaml").description["vans"].element,
        names["generator"],
        gs.catalog.from_form(type(generator), gs.catalog.to_form(generator), generator),
    ):
        assert reports(again.movers, 50).equals(reports(movers, 50))


def test_a_misspelt_name_of_geofences_gets_a_suggestion(tmp_path):
    DEPOTS.save(tmp_path / "d.geojson")
    (tmp_path / "s.yaml").write_text(
        "geofences: {depots: {path: d.geojson}}\ninputs: {vans: {type: generator, movers: {stops: depot}}}"
    )
    with pytest.raises(gs.Error, match=r"movers: stops: there are no geofences called 'depot'.*depots"):
        gs.Service.load(tmp_path / "s.yaml")
