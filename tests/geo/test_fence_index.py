"""Every way of answering (boxes, tree, grid, grid with edits) against plain shapely."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba  # noqa: F401 (a grid pays sooner once this is loaded)
import numpy as np
import pytest
import shapely

from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.index import fence_index

METRES = "EPSG:3857"


def plainly(shapes, probes):
    pairs = []
    west, south, east, north = shapely.bounds(probes).T
    for position, shape in enumerate(shapes):
        left, bottom, right, top = shape.bounds
        near = np.flatnonzero((east >= left) & (west <= right) & (north >= bottom) & (south <= top))
        pairs.extend((row, position) for row in near[shapely.intersects(shape, probes[near])].tolist())
    return sorted(pairs)


def pairs_of(answer):
    assert [array.dtype for array in answer] == [np.int64, np.int64]
    return list(zip(*(array.tolist() for array in answer), strict=True))


def hard_points(shapes, random, count=500):
    """Vertices, points along edges, their neighbours by one ulp, and points near and far."""
    vertices = shapely.get_coordinates(shapes)
    first = random.integers(0, len(vertices) - 1, count)
    start, step = vertices[first], vertices[first + 1] - vertices[first]
    on = np.concatenate([start, start + step / 2, start + step * random.random((count, 1))])
    beside = np.nextafter(on, on + random.choice([-1e9, 0, 1e9], on.shape))
    boxes = shapely.bounds(random.choice(shapes, 3 * count))
    near = boxes[:, :2] + (boxes[:, 2:] - boxes[:, :2]) * random.uniform(-0.1, 1.1, (3 * count, 2))
    far = random.uniform(vertices.min(axis=0) - 1, vertices.max(axis=0) + 1, (count, 2))
    return np.concatenate([on, beside, near, far]).T


def star(random, x, y, radius):
    angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(5, 30)))
    reach = radius * random.uniform(0.3, 1, len(angles))
    return shapely.Polygon(np.column_stack([x + reach * np.cos(angles), y + reach * np.sin(angles)]))


def stars(random, count, span, radius):
    return [star(random, *random.uniform(-span, span, 2), radius) for _ in range(count)]


def holed(random):
    return [shapely.Point(xy).buffer(90) - shapely.Point(xy + 9).buffer(50) for xy in random.uniform(0, 400, (20, 2))]


def slivers(random):
    ends = random.uniform(0, 1000, (60, 2, 2))
    return [shapely.Polygon([a, b, b + 10.0 ** random.integers(-9, 0)]) for a, b in ends]


def points_and_lines(random):
    lines = shapely.linestrings(random.integers(0, 50, (30, 4, 2)))
    mixed = shapely.GeometryCollection([shapely.box(0, 0, 9, 9), shapely.Point(20, 20), lines[0]])
    return [*lines, *shapely.points(random.integers(0, 50, (30, 2))), mixed]


LAYOUTS = {
    "a few": lambda random: stars(random, 5, 100, 80),
    "deep overlap": lambda random: stars(random, 80, 20, 100),
    "tiles": lambda random: [shapely.box(x, y, x + 1, y + 1) for x in range(9) for y in range(9)],
    "holes": holed,
    "discs and rings": lambda random: [
        shapely.affinity.scale(shapely.Point(xy).buffer(20) - shapely.Point(xy).buffer(hole), 3, 1)
        for xy, hole in zip(random.uniform(0, 400, (40, 2)), random.choice([0, 15], 40), strict=True)
    ],
    "slivers": slivers,
    "jagged, with holes": lambda random: [
        shapely.union_all(shapely.make_valid(stars(random, 150, 300, 30))),
        shapely.LineString(np.cumsum(random.integers(-9, 10, (900, 2)), axis=0)),
    ],
    "long and thin": lambda random: [shapely.box(0, 0, 1e7, 1e-3), shapely.box(5, -1e7, 5.001, 0)],
    "small steps": lambda random: [
        shapely.union_all(shapely.box(*corners.T, *(corners + 1).T)) for corners in random.integers(0, 25, (3, 300, 2))
    ],
    "scattered": lambda random: stars(random, 300, 2e7, 30),
    "shops among countries": lambda random: stars(random, 10, 5e6, 5e6) + stars(random, 200, 500, 20),
    "far-flung parts": lambda random: [shapely.MultiPolygon(stars(random, 30, 1e7, 50)) for _ in range(5)],
    "close parts": lambda random: [
        shapely.MultiPolygon([shapely.box(x, 0, x + 0.999, 400) for x in range(40)]),
        shapely.box(0, 0, 900, 900),
    ],
    "points and lines": points_and_lines,
    "only points": lambda random: list(shapely.points(random.uniform(0, 1e6, (60, 2)))),
    "specks far from the origin": lambda random: [star(random, 2e7, 2e7, 1e-3) for _ in range(5)],
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_points_are_located_as_by_shapely(layout, seed):
    random = np.random.default_rng(seed)
    fences = Geofences(LAYOUTS[layout](random), crs=METRES).current()
    x, y = hard_points(fences.shapes, random)
    expected = plainly(fences.shapes, shapely.points(x, y))
    assert len(expected) > 400
    assert pairs_of(fences.locate(x, y, METRES)) == expected
    fences.prepare()
    assert pairs_of(fences.locate(x, y, METRES)) == expected


@pytest.mark.parametrize(
    "file",
    [
        "nc_counties.gpkg",
        "ne_110m_admin_0_countries.zip",
        "ntia_GB_Part90_EZ.kml",
        "nyc_council_districts.zip",
        "nyc_police_precincts.geojson.gz",
        "nyc_taxi_zones.zip",
    ],
)
def test_real_fences_answer_as_shapely_does(real_data, file):
    fences = Geofences.read(real_data / "fences" / file).current()
    x, y = hard_points(fences.shapes, np.random.default_rng(0), 300)
    expected = plainly(fences.shapes, shapely.points(x, y))
    assert pairs_of(fences.locate(x, y, fences.crs)) == expected
    fences.prepare()
    assert pairs_of(fences.locate(x, y, fences.crs)) == expected


@pytest.mark.parametrize("layout", ["deep overlap", "jagged, with holes", "scattered", "tiles"])
def test_points_at_every_small_distance_from_an_edge_are_located_as_by_shapely(layout):
    random = np.random.default_rng(5)
    fences = Geofences(LAYOUTS[layout](random), crs=METRES).current()
    fences.prepare()
    x, y = hard_points(fences.shapes, random, 300)
    x, y = (axis + random.normal(size=len(x)) * 10 ** random.uniform(-7, 0, len(x)) for axis in (x, y))
    assert pairs_of(fences.locate(x, y, METRES)) == plainly(fences.shapes, shapely.points(x, y))


def test_answers_follow_every_edit_and_old_versions_keep_theirs():
    random = np.random.default_rng(3)
    fences = Geofences(stars(random, 70, 300, 80), crs=METRES)
    fences.current().prepare()
    versions = []
    for edit in range(200):
        name, shape = random.choice(fences.current().names.to_pylist()), stars(random, 1, 300, 80)[0]
        match random.integers(4):
            case 0:
                fences.add(f"new {edit}", shape)
            case 1:
                fences.change(name, shape)
            case 2:
                fences.change(name, new_name=f"renamed {edit}")
            case 3:
                fences.remove(name)
        versions.append(fences.current())
    for number, version in enumerate(versions[::9]):
        if number % 3 == 2:
            version.prepare()
        x, y = hard_points(version.shapes, random, 40)
        points = shapely.points(x, y)
        expected = plainly(version.shapes, points)
        assert pairs_of(version.locate(x, y, METRES)) == expected
        assert pairs_of(version.locate_shapes(points, METRES)) == expected


def test_an_edit_does_not_build_the_grid_again(monkeypatch):
    fences = Geofences(stars(np.random.default_rng(0), 100, 300, 80), crs=METRES)
    fences.current().prepare()
    built, build = [], fence_index.build_grids
    monkeypatch.setattr(fence_index, "build_grids", lambda shapes: built.append(len(shapes)) or build(shapes))
    fences.change("7", shapely.box(0, 0, 1, 1))
    fences.current().prepare()
    assert built == [1]


def test_shapes_are_located_as_by_shapely():
    random = np.random.default_rng(0)
    fences = Geofences(stars(random, 60, 300, 60) + holed(random), crs=METRES).current()
    lines = shapely.linestrings(random.uniform(-300, 300, (50, 2, 2)))
    areas = shapely.make_valid(stars(random, 50, 300, 30))
    probes = np.array([None, shapely.Polygon(), *lines, *areas, shapely.Point(np.inf, 0)])
    assert pairs_of(fences.locate_shapes(probes, METRES)) == plainly(fences.shapes, probes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 100])
def test_odd_numbers_and_empty_input_match_nothing(count):
    fences = Geofences([shapely.box(-1, -1, 1, 1)] * count).current()
    odd = np.array([np.nan, np.inf, -np.inf, 1e308, -1e308])
    for _ in ("without the grid", "with it"):
        for x, y in [(odd, np.zeros(5)), (np.zeros(5), odd), ([], [])]:
            assert pairs_of(fences.locate(x, y, "EPSG:4326")) == []
        assert pairs_of(fences.locate_shapes(np.array([], object), METRES)) == []
        assert len(fences.locate([0.0], [0.0], METRES)[0]) == count
        fences.prepare()


def test_threads_share_a_set_while_its_grid_is_built():
    random = np.random.default_rng(0)
    fences = Geofences(stars(random, 60, 500, 80), crs=METRES).current()
    x, y = hard_points(fences.shapes, random, 2000)
    expected = pairs_of(pickle.loads(pickle.dumps(fences)).locate_shapes(shapely.points(x, y), METRES))
    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda _: fences.locate(x, y, METRES), range(16)):
            assert pairs_of(answer) == expected
    assert not shapely.is_prepared(fences.shapes).any()


def test_the_grid_is_built_in_slices_by_those_who_ask_and_only_for_many_points():
    random, threads = np.random.default_rng(0), set(threading.enumerate())
    fences = Geofences(stars(random, 60, 500, 80), crs=METRES).current()
    x, y = hard_points(fences.shapes, random, 100)
    expected, calls = plainly(fences.shapes, shapely.points(x, y)), 0
    while not fences.index.is_prepared:
        assert pairs_of(fences.locate(x, y, METRES)) == expected
        assert set(threading.enumerate()) <= threads
        calls += 1
    assert 5 < calls - 10_000 / len(x) < 50
    assert pairs_of(fences.locate(x, y, METRES)) == expected


@pytest.mark.parametrize(("points", "is_built"), [(6_000, False), (12_000, True)])
def test_a_backlog_waits_for_the_whole_grid_once_that_pays(points, is_built):
    fences = Geofences([shapely.box(0, 0, 1, 1)]).current()
    assert len(fences.locate(np.zeros(points), np.zeros(points), fences.crs)[0]) == points
    assert fences.index.is_prepared == is_built


def test_a_backlog_that_deep_fences_cut_into_parts_gets_its_grid():
    corners = np.random.default_rng(0).uniform(0, 1, (120, 2))
    fences = Geofences(shapely.box(*corners.T, *(corners + 5).T)).current()
    part = fences.rows_at_once(50_000)
    assert part < 10_000
    for _ in range(2):
        fences.locate(np.full(part, 20.0), np.zeros(part), fences.crs)
    assert fences.index.is_prepared


@pytest.mark.slow
def test_a_few_points_are_located_without_numba():
    script = (
        "import sys, numpy as np, shapely; from geostreamz.geo.fences.geofences import Geofences;"
        "fences = Geofences([shapely.box(0, 0, 1, 1)]).current();"
        "assert len(fences.locate(np.zeros(100_000), np.zeros(100_000), fences.crs)[0]) == 100_000;"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_build_that_is_interrupted_begins_again(monkeypatch):
    def interrupted(shapes):
        yield
        raise KeyboardInterrupt

    fences = Geofences([shapely.box(0, 0, 1, 1)]).current()
    with monkeypatch.context() as patch:
        patch.setattr(fence_index, "build_grids", interrupted)
        with pytest.raises(KeyboardInterrupt):
            fences.prepare()
    fences.prepare()
    assert fences.index.is_prepared
    assert pairs_of(fences.locate([0.5, 2], [0.5, 2], fences.crs)) == [(0, 0)]


@pytest.mark.slow
def test_a_process_may_end_while_a_grid_is_half_built():
    script = (
        "import logging; logging.basicConfig();"  # or the notice of a first compilation is printed
        "import numba, numpy as np, shapely; from geostreamz.geo.fences.geofences import Geofences;"
        "fences = Geofences(shapely.buffer(shapely.points(np.random.rand(3000, 2)), 0.01)).current();"
        "[fences.locate(np.full(2_000, np.nan), np.zeros(2_000), fences.crs) for _ in range(8)];"
        "assert not fences.index.is_prepared"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, b"")
