"""The fence index and the geometry steps, on New York Harbor's ships and the city's council districts."""

from functools import cache

import numpy as np
import pyproj
import shapely

import geostreamz as gs
from tests.benchmarks.wide.case import AIS, SIZES, Case, districts, run, ships

GEOD = pyproj.Geod(ellps="WGS84")
WEEK = (1, 1_000, 170_000)
SHAPES = (1, 1_000, 10_000)
OVERLAYS = (1, 1_000)
RINGS = gs.Definition("rings", fields={"MMSI": "string", "ring": {"type": "geometry", "shape": "any"}}, geometry="ring")


def to_crs(crs):
    return pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform


@cache
def districts_in_degrees():
    fences = districts().current()
    back = pyproj.Transformer.from_crs(fences.crs, 4326, always_xy=True).transform
    return shapely.make_valid(shapely.transform(fences.shapes, back, interleaved=False))


def of_points(name, steps, floor_name, floor, sizes=SIZES, reason=""):
    """Return a case whose floor is given the ships' longitudes and latitudes."""

    def prepare(count):
        frame, _ = ships(count), districts()
        x, y = frame["LON"].to_numpy(), frame["LAT"].to_numpy()
        yield lambda: run(gs.inputs.Frame(frame), AIS, steps), lambda: floor(x, y)

    return Case(name, floor_name, prepare, sizes, reason)


def of_rings(name, steps, floor_name, floor, sizes=SHAPES, reason=""):
    """Return a case on circles of about 500 m round the ships. Both sides read them from WKB, and write WKB."""

    def prepare(count):
        frame, _ = ships(count), districts_in_degrees()
        rings = shapely.to_wkb(circles(frame["LON"], frame["LAT"]))
        frame = frame[["MMSI"]].assign(ring=rings)
        yield lambda: run(gs.inputs.Frame(frame), RINGS, steps), lambda: shapely.to_wkb(floor(shapely.from_wkb(rings)))

    return Case(name, floor_name, prepare, sizes, reason)


def circles(x, y):
    return shapely.buffer(shapely.points(x, y), 0.005, quad_segs=20)


def joined(x, y):
    fences = districts().current()
    return shapely.STRtree(shapely.points(*to_crs(fences.crs)(x, y))).query(fences.shapes, "intersects")


@cache
def district_edges():
    rings = shapely.get_rings(shapely.get_parts(districts().current().shapes))
    vertices, ring = shapely.get_coordinates(rings, return_index=True)
    return shapely.linestrings(np.stack([vertices[:-1], vertices[1:]], axis=1)[ring[1:] == ring[:-1]])


def nearest_edges(x, y, feet=None):
    points = shapely.points(*to_crs(districts().crs)(x, y))
    return shapely.STRtree(district_edges()).query_nearest(points, feet, return_distance=True, all_matches=False)


def sectors(x, y):
    bearings = np.tile(np.linspace(60, 120, 15), len(x))
    rim = np.column_stack(GEOD.fwd(x.repeat(15), y.repeat(15), bearings, np.full(len(bearings), 1852.0))[:2])
    return shapely.to_wkb(shapely.polygons(np.hstack([np.column_stack([x, y])[:, None], rim.reshape(-1, 15, 2)])))


def to_pier(x, y):
    return GEOD.inv(x, y, np.full(len(x), -74.01), np.full(len(x), 40.70)) if len(x) > 1 else GEOD.inv(*x, *y, 0, 0)


def ways_to_pier(x, y):
    to_pier(x, y)
    ends = np.column_stack([x, y, np.full(len(x), -74.01), np.full(len(x), 40.70)])
    return shapely.to_wkb(shapely.linestrings(ends.reshape(-1, 2, 2)))


def with_pier(flow):
    return flow.calculate({"pier_x": -74.01, "pier_y": 40.70})


def clipped(overlay):
    def floor(rings):
        rows, fences = shapely.STRtree(districts_in_degrees()).query(rings, "intersects")
        return overlay(rings[rows], districts_in_degrees()[fences])

    return floor


def with_one_district(kind):
    def steps(flow):
        return getattr(flow, kind)(districts(), select=districts().current().names[0].as_py())

    overlay = getattr(shapely, kind)
    return of_rings(kind, steps, f"shapely.{kind}", lambda rings: overlay(rings, districts_in_degrees()[0]), (1, 200))


def index_build(count):
    frame = ships(count)
    shapes = shapely.buffer(shapely.points(frame["LON"], frame["LAT"]), 0.0005, quad_segs=4)

    def floor():
        copies = shapely.force_2d(shapes)
        shapely.STRtree(copies), shapely.prepare(copies), shapely.is_valid(copies)

    yield lambda: gs.Geofences(shapes).current().prepare(), floor


JOIN, NEAREST = "pyproj, and STRtree.query", "pyproj, and STRtree.query_nearest of edges"
CHECKED = "The input reads and checks each shape before the step reads it again."
CASES = [
    Case("fences and their index", "shapely's is_valid, prepare and STRtree", index_build, (1, 1_000, 100_000)),
    of_points("geotag", lambda flow: flow.geotag(districts()), JOIN, joined),
    of_points("geotag, the smallest", lambda flow: flow.geotag(districts(), choose="smallest"), JOIN, joined),
    of_points("filter with inside()", lambda flow: flow.filter("inside()", fences=districts()), JOIN, joined),
    of_points("intersection of points", lambda flow: flow.intersection(districts()), JOIN, joined, WEEK),
    of_points("nearest", lambda flow: flow.nearest(districts()), NEAREST, nearest_edges, WEEK),
    of_points(
        "nearest within 2km",
        lambda flow: flow.nearest(districts(), within="2km"),
        NEAREST,
        lambda x, y: nearest_edges(x, y, 6_562),
        WEEK,
    ),
    *(
        of_points(
            f"buffer of points by {distance}",
            lambda flow, distance=distance: flow.buffer(distance),
            "shapely.buffer, in degrees",
            lambda x, y: shapely.to_wkb(circles(x, y)),
            (1, 1_000, most),
        )
        for distance, most in (("500m", 100_000), ("100 + SOG * 30", 100_000), ("50km", 10_000))
    ),
    of_points(
        "range_fan",
        lambda flow: flow.range_fan(range="1nmi", bearing=90, arc=60),
        "Geod.fwd, and shapely.polygons",
        sectors,
        (1, 1_000, 50_000),
    ),
    of_points("bearing", lambda flow: with_pier(flow).bearing(["pier_x", "pier_y"]), "Geod.inv", to_pier),
    of_points(
        "bearing with a line",
        lambda flow: with_pier(flow).bearing(["pier_x", "pier_y"], line="way"),
        "Geod.inv, and shapely.linestrings",
        ways_to_pier,
        (1, 1_000, 50_000),
    ),
    of_points("project", lambda flow: flow.project(32618), "pyproj", lambda x, y: to_crs(32618)(x, y)),
    of_points(
        "add_xyz", lambda flow: flow.add_xyz(crs=2263, prefix="feet_"), "pyproj", lambda x, y: to_crs(2263)(x, y)
    ),
    of_rings(
        "buffer of areas",
        lambda flow: flow.buffer("100m"),
        "shapely.buffer, in degrees",
        lambda rings: shapely.buffer(rings, 0.001, quad_segs=20),
        (1, 1_000, 3_000),
        "True metres take a geodesic to each vertex of the shape, and of its buffer.",
    ),
    of_rings(
        "project of areas",
        lambda flow: flow.project(32618),
        "shapely.transform with pyproj",
        lambda rings: shapely.transform(rings, to_crs(32618), interleaved=False),
        reason="Two more points of each edge are projected, to keep it within 1 cm of its course.",
    ),
    of_rings("convex_hull", lambda flow: flow.convex_hull(), "shapely.convex_hull", shapely.convex_hull),
    of_rings("envelope", lambda flow: flow.envelope(into="box"), "shapely.envelope", shapely.envelope, reason=CHECKED),
    of_rings(
        "centroid", lambda flow: flow.centroid(into="middle"), "shapely.centroid", shapely.centroid, reason=CHECKED
    ),
    of_rings(
        "simplify", lambda flow: flow.simplify("20m"), "shapely.simplify", lambda rings: shapely.simplify(rings, 2e-4)
    ),
    of_rings("repair", lambda flow: flow.repair(), "shapely.make_valid", shapely.make_valid, reason=CHECKED),
    *(
        of_rings(
            kind,
            lambda flow, kind=kind: getattr(flow, kind)(districts()),
            f"STRtree.query, and shapely.{kind}",
            clipped(getattr(shapely, kind)),
            OVERLAYS,
        )
        for kind in ("intersection", "difference")
    ),
    with_one_district("union"),
    with_one_district("symmetric_difference"),
]
