import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.geo.geodesy.buffers import buffered
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.geo.geodesy.measures import distance, outlines

WGS84 = "EPSG:4326"


def errors(shape, buffer, metres):
    """The share by which points on a buffer's rim miss the distance. Cuts at the map's edge are no rim."""
    start, end, _ = outlines(np.array([buffer]))
    rim = np.concatenate([start, (start + end) / 2])
    rim = rim[(np.abs(rim) < [179.9999, 89.9999]).all(axis=1)]
    rim = rim[:: len(rim) // 300 + 1]
    return np.abs(distance(shapely.points(rim), np.full(len(rim), shape)) / metres - 1)


@pytest.mark.parametrize("metres", [500.0, 2e5, 9e6])
@pytest.mark.parametrize(
    "text",
    [
        "POINT (10 60)",
        "POINT (179.999 60)",
        "POINT (0 89.999)",
        "POINT (0 -90)",
        "LINESTRING Z (0 60 5, 1 60.5 5, 1.5 60 5)",
        "LINESTRING (-20 60, 20 70)",
        "POLYGON ((179 60, -179 60, -179 61, 179 61, 179 60))",
        "POLYGON ((0 0, 9 0, 9 9, 0 9, 0 0), (1 1, 8 1, 8 8, 1 1))",
        "GEOMETRYCOLLECTION (POINT (-3 40), LINESTRING (3 40, 3 41))",
    ],
)
def test_the_rim_lies_at_the_distance(text, metres):
    shape = shapely.from_wkt(text)
    (buffer,) = buffered(np.array([shape]), np.array([metres]), WGS84)
    assert buffer.is_valid
    assert errors(shape, buffer, metres).max() < 0.002
    assert distance(np.array([shape]), np.array([buffer])) == 0


@pytest.mark.parametrize(("crs", "x", "y"), [("EPSG:3857", 10, 60), ("EPSG:2263", -74, 40.7), ("EPSG:3460", 180, -17)])
def test_metres_are_true_in_any_crs(crs, x, y):
    shapes = np.array([shapely.Point(x, y), shapely.LineString([(x - 0.1, y), (x, y + 0.1)])])
    buffers = buffered(transform_shapes(shapes, WGS84, crs), np.full(2, 500.0), crs)
    assert [buffer.geom_type for buffer in buffers] == ["Polygon"] * 2
    for shape, buffer in zip(shapes, transform_shapes(buffers, crs, WGS84), strict=True):
        assert errors(shape, buffer, 500).max() < 0.002


def test_real_outlines(real_data):
    countries = gs.Geofences.read(real_data / "fences/ne_110m_admin_0_countries.zip", name="NAME").current()
    districts = gs.Geofences.read(real_data / "fences/nyc_council_districts.zip").current()
    wide = countries.shapes[np.isin(countries.names.to_pylist(), ["Russia", "Fiji", "Norway"])]
    for shapes, metres in (wide, 50_000.0), (transform_shapes(districts.shapes[:6], districts.crs, WGS84), 200.0):
        for shape, buffer in zip(shapes, buffered(shapes, np.full(len(shapes), metres), WGS84), strict=True):
            assert shape.difference(buffer).area == 0
            assert errors(shape, buffer, metres).max() < 0.002


def test_what_has_no_buffer():
    point = shapely.Point(0, 0)
    shapes = np.array([None, shapely.Point(0, 95), point, point, point, point])
    assert buffered(shapes, np.array([1, 1, np.nan, -1, 1e7, 0]), WGS84).tolist() == [None] * 5 + [point]


def test_buffers_of_points_have_the_vertices_of_true_circles():
    random, count = np.random.default_rng(0), 1_500
    x, y = random.uniform(-180, 180, count), random.uniform(-90, 90, count)
    x[:50], y[50:100] = random.uniform(179.7, 180, 50), random.uniform(89.9, 90, 50)
    metres = 10 ** random.uniform(-2, 4.7, count)
    metres[100:110], x[110:120] = 0, np.nan
    fix = gs.Definition("fix", fields=dict.fromkeys("xym", "double"), geometry={"x": "x", "y": "y"})
    service = gs.Service("circles")
    events = service.input(gs.inputs.Frame(pd.DataFrame({"x": x, "y": y, "m": metres})), fix)
    rows = events.buffer("m").output(gs.outputs.Memory())
    service.run()
    found = rows.to_pandas()["geometry"].to_numpy()
    expected = buffered(np.where(np.isnan(x), None, shapely.points(x, y)), metres, WGS84)
    assert shapely.get_num_coordinates(found).tolist() == shapely.get_num_coordinates(expected).tolist()
    apart = between(*shapely.get_coordinates(found).T, *shapely.get_coordinates(expected).T)[0]
    assert apart.max() < 0.0005
    assert shapely.is_valid(found[~np.isnan(x)]).all()
