from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import shapely

from geostreamz.geo.geodesy.crs import is_geographic, transform, transform_shapes

WGS84, UTM, MERCATOR = "EPSG:4326", "EPSG:32618", "EPSG:3857"
pytestmark = pytest.mark.filterwarnings("error")


def moved(shape, source, target):
    return transform_shapes(np.array([shape]), source, target)[0]


def test_x_is_longitude_and_failures_are_told_from_missing_values():
    x, y = transform([-75, np.nan, 0, 0], [0, 1, np.nan, 95], WGS84, UTM)
    np.testing.assert_allclose(x, [500_000, np.nan, np.nan, np.inf])
    np.testing.assert_allclose(y, [0, np.nan, np.nan, np.inf])
    assert (is_geographic(WGS84), is_geographic(UTM)) == (True, False)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_arrays_keep_their_length(count):
    assert [axis.shape for axis in transform(np.ones(count), np.ones(count), WGS84, MERCATOR)] == [(count,)] * 2


def test_the_identity_copies_nothing():
    x = np.ones(3)
    assert transform(x, x, UTM, UTM)[0] is x


def test_threads_get_the_same_answers():
    x = np.linspace(-76, -74, 5000)
    expected = pyproj.Transformer.from_crs(WGS84, UTM, always_xy=True).transform(x, x + 115)
    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda _: transform(x, x + 115, WGS84, UTM), range(12)):
            np.testing.assert_array_equal(answer, expected)


@pytest.mark.parametrize(
    ("start", "end", "source", "target", "metres_per_unit"),
    [
        ((-76, 41), (-73.6, 41), WGS84, UTM, 1),
        ((-77, -2), (-73, 2), WGS84, UTM, 1),
        ((0, -30), (40, 30), WGS84, MERCATOR, 1),
        ((4e5, 45e5), (6e5, 46e5), UTM, WGS84, 111_000),
        ((4e5, 45e5), (6e5, 46e5), UTM, "EPSG:2263", 0.3048),
    ],
)
def test_a_long_edge_stays_within_a_centimetre(start, end, source, target, metres_per_unit):
    line = moved(shapely.LineString([start, end]), source, target)
    truth = shapely.points(*transform(*np.linspace(start, end, 397).T, source, target))
    assert shapely.distance(line, truth).max() * metres_per_unit < 0.01


def test_every_kind_of_shape_keeps_its_kind_and_its_z():
    texts = [
        "POINT Z (-75 40 7)",
        "LINESTRING Z (-75 40 1, -74 40 3)",
        "POLYGON ((-75 40, -74 40, -74 41, -75 40), (-74.2 40.1, -74.1 40.1, -74.1 40.2, -74.2 40.1))",
        "MULTIPOINT (-75 40, -74 41)",
        "MULTILINESTRING ((-75 40, -74 41), (-73 40, -73 41))",
        "MULTIPOLYGON (((-75 40, -74 40, -74 41, -75 40)), EMPTY)",
        "GEOMETRYCOLLECTION (POINT (-75 40), MULTIPOINT (-74 40), LINESTRING EMPTY)",
        "POLYGON EMPTY",
        None,
    ]
    shapes = shapely.from_wkt(texts)
    back = transform_shapes(transform_shapes(shapes, WGS84, UTM), UTM, WGS84)
    assert shapely.get_type_id(back).tolist() == shapely.get_type_id(shapes).tolist()
    np.testing.assert_allclose(shapely.bounds(back), shapely.bounds(shapes), atol=1e-6)
    np.testing.assert_allclose(shapely.area(back), shapely.area(shapes), atol=1e-6)
    assert back[0].z == 7
    assert back[1].interpolate(0.5, normalized=True).z == pytest.approx(2)


def test_a_shape_that_cannot_be_transformed_spares_the_others():
    shapes = transform_shapes(np.array([shapely.box(0, 80, 1, 95), shapely.Point(-75, 0)]), WGS84, UTM)
    assert np.isinf(shapely.get_coordinates(shapes[0])).any()
    assert shapes[1].x == pytest.approx(500_000)


def test_shapes_are_cut_at_the_antimeridian_in_both_directions():
    in_degrees = moved(shapely.box(7e5, 0, 9e5, 1e5), "EPSG:32660", WGS84)
    assert shapely.intersects_xy(in_degrees, [179.5, -179.7, 0], 0.5).tolist() == [True, True, False]
    assert moved(in_degrees, WGS84, "EPSG:32660").area == pytest.approx(2e10)
    assert moved(shapely.box(179, 0, -179, 1), WGS84, MERCATOR).area == pytest.approx(2.4785e10, rel=1e-3)


def test_a_square_round_the_pole_holds_the_pole():
    cap = moved(shapely.box(-1e5, -1e5, 1e5, 1e5), "EPSG:3031", WGS84)
    assert shapely.intersects_xy(cap, [0, 179, -90, 0], [-90, -89.5, -89.5, -88]).tolist() == [1, 1, 1, 0]
