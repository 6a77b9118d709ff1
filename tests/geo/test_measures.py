import numpy as np
import pytest
import shapely
from pyproj import Geod

from geostreamz.geo.geodesy.measures import area, distance, length

GEOD = Geod(ellps="WGS84")


def shapes(*texts):
    return shapely.from_wkt(np.array(texts, object))


def samples(line, low=0.0, high=1.0, count=201):
    shares = np.linspace(max(low, 0), min(high, 1), count)
    return shares, line[0] + (line[1] - line[0]) * shares[:, None]


def by_zooming_in(one, other):
    """Measure between many points of two edges, again and again about the closest two."""
    spans = [(0, 1), (0, 1)]
    for _ in range(7):
        (shares, here), (other_shares, there) = samples(one, *spans[0], 31), samples(other, *spans[1], 31)
        metres = GEOD.inv(*np.repeat(here, 31, axis=0).T, *np.tile(there, (31, 1)).T)[2]
        best = divmod(metres.argmin(), 31)
        spans = [
            (along[place] - np.ptp(along) / 8, along[place] + np.ptp(along) / 8)
            for along, place in zip((shares, other_shares), best, strict=True)
        ]
    return metres.min()


@pytest.mark.parametrize("degrees", [0.01, 1, 30])
def test_distances_between_edges_equal_a_search_by_geod(degrees):
    rng = np.random.default_rng(1)
    centres = rng.uniform([-140, -55], [140, 55], (25, 1, 1, 2))
    ends = centres + rng.uniform(-degrees, degrees, (25, 2, 2, 2))
    one, other = shapely.linestrings(ends[:, 0]), shapely.linestrings(ends[:, 1])
    expected = np.where(shapely.intersects(one, other), 0, [by_zooming_in(*pair) for pair in ends])
    assert distance(one, other) == pytest.approx(expected, abs=1e-3, rel=1e-6)
    assert distance(one, other).tolist() == [distance(one[[row]], other[[row]])[0] for row in range(25)]


@pytest.mark.parametrize(
    ("one", "other", "way"),
    [
        ("POINT (179.9 60)", "LINESTRING (-179.9 60, -170 60)", (179.9, 60, -179.9, 60)),
        ("POINT (0 89)", "LINESTRING (180 89, 180 80)", (0, 89, 180, 89)),
        ("POINT (0 61)", "LINESTRING (-80 60, 80 60)", (0, 61, 0, 60)),
        ("POINT (0 0)", "POLYGON ((-9 -9, 9 -9, 9 9, -9 9, -9 -9), (-2 -1, 2 -1, 2 2, -2 2, -2 -1))", (0, 0, 0, -1)),
        ("POINT (0 0)", "LINESTRING (179 0, -179 0)", (0, 0, 179, 0)),
        ("POINT (180 0)", "POLYGON ((179 -1, -179 -1, -179 1, 179 1, 179 -1))", (0, 0, 0, 0)),
        ("POINT (180 5)", "LINESTRING (-180 0, -180 9)", (0, 0, 0, 0)),
        ("MULTIPOINT (9 9, 1 0)", "GEOMETRYCOLLECTION (POINT (0 0), LINESTRING (-5 0, -5 5))", (1, 0, 0, 0)),
        ("POINT (1 2)", "POINT (-100 -40)", (1, 2, -100, -40)),
    ],
)
def test_distances_that_are_known(one, other, way):
    assert distance(shapes(one, other), shapes(other, one)) == pytest.approx(GEOD.inv(*way)[2], abs=1e-3, rel=1e-7)


def test_areas_and_lengths_equal_geod_on_finely_divided_edges():
    rng = np.random.default_rng(2)
    clouds = rng.uniform([-130, -45], [130, 45], (12, 1, 2)) + rng.uniform(-1, 1, (12, 6, 2)) * np.geomspace(
        0.001, 40, 12
    ).reshape(-1, 1, 1)
    polygons = shapely.convex_hull(shapely.multipoints(clouds))
    polygons = shapely.difference(polygons, shapely.buffer(shapely.centroid(polygons), shapely.length(polygons) / 99))
    fine = shapely.orient_polygons(shapely.segmentize(polygons, shapely.length(polygons) / 5000))
    assert area(polygons) == pytest.approx([GEOD.geometry_area_perimeter(piece)[0] for piece in fine], rel=1e-6)
    assert length(polygons) == pytest.approx([GEOD.geometry_length(piece.boundary) for piece in fine], rel=1e-6)


def test_the_whole_globe_and_a_box_across_the_antimeridian():
    assert area(np.array([shapely.box(-180, -90, 180, 90)])) == pytest.approx(510_065_621.724e6)
    boxes = shapely.box([179, -1], 50, [-179, 1], 51)
    for measure in (area, length):
        assert measure(boxes)[0] == pytest.approx(measure(boxes)[1])


def test_what_is_missing_or_off_the_globe_measures_nan():
    wrong = shapes(None, "POINT EMPTY", "POLYGON EMPTY", "POINT (0 95)", "LINESTRING (0 0, 1e9 0)")
    for other in shapes("POINT (0 0)", "LINESTRING (0 0, 1 1)"):
        assert np.isnan(distance(wrong, np.full(5, other))).all()
    assert np.isnan([area(wrong), length(wrong)]).all()
    assert area(shapes("POINT (1 1)", "LINESTRING (0 0, 1 0, 1 1, 0 0)")).tolist() == [0, 0]
