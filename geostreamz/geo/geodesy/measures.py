"""Distances, areas and lengths on the ellipsoid, of shapes in WGS 84 degrees whose edges are straight in degrees.

A shape that is None, empty or not on the globe measures NaN.
"""

from collections.abc import Callable

import numpy as np
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.edge_tree import EdgeTree, shortened
from geostreamz.geo.geodesy.ellipsoid import ELLIPSOID, between
from geostreamz.geo.linework import all_vertices, edges, simple_parts

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_TOUCHING_METRES = 1e-6


def distance(shapes: Shapes, other_shapes: Shapes) -> Floats:
    """Return the shortest metres between each shape and its other, to 1 mm or 1 in a million. 0 where they meet.

    >>> distance(shapely.points([[179.5, 0], [-179.5, 0]]), shapely.box([-180, -180], -1, -179, 1)).round().tolist()
    [55660.0, 0.0]
    """
    metres = np.full(len(shapes), np.nan)
    points = (shapely.get_type_id(shapes) == 0) & (shapely.get_type_id(other_shapes) == 0)
    if points.any():
        here, there = shapely.bounds(shapes[points]).T, shapely.bounds(other_shapes[points]).T
        metres[points] = between(here[0], here[1], there[0], there[1])[0]
    if len(rows := np.flatnonzero(~points)):
        metres[rows] = _between_shapes(shapes[rows], other_shapes[rows])
    return metres


def area(shapes: Shapes) -> Floats:
    """Return the square metres of each shape. Points and lines have 0.

    >>> (area(shapely.box([0, 179.5], 0, [1, -179.5], 1)) / 1e6).round().tolist()
    [12308.0, 12308.0]
    """
    sound = on_globe(shapes)
    parts, owners = simple_parts(antimeridian.cut(np.where(sound, shapes, np.array(None))))
    rings, polygons = shapely.get_rings(parts, return_index=True)
    start, end, ring = edges(rings)
    start, end, edge = shortened(start.T, end.T)
    ring = ring[edge]
    # Each edge adds the strip between itself and the parallel through its ring's south end.
    south = _zone(np.radians(shapely.bounds(rings)[:, 1]))[ring]
    strips = np.radians(end[0] - start[0]) * _mean_along(start, end, lambda latitude: _zone(latitude) - south)
    signs = np.where(np.diff(polygons, prepend=-1) > 0, 1, -1)
    enclosed = np.abs(np.bincount(ring, strips, len(rings))) * signs
    return np.where(sound, np.bincount(owners[polygons], enclosed, len(shapes)), np.nan)


def length(shapes: Shapes) -> Floats:
    """Return the metres along each line, or round each polygon and its holes. Points have 0.

    >>> length(shapely.linestrings([[[179.5, 0], [-179.5, 0]]])).round().tolist()
    [111319.0]
    """
    sound = on_globe(shapes)
    start, end, owners = outlines(np.where(sound, shapes, np.array(None)))
    end[:, 0] += 360 * antimeridian.turns_of(start[:, 0], end[:, 0])
    start, end, edge = shortened(start.T, end.T)
    across, up = np.radians(end - start)

    def pace(latitude: Floats) -> Floats:
        squash = 1 - ELLIPSOID.es * np.sin(latitude) ** 2
        east, north = across * np.cos(latitude), up * (1 - ELLIPSOID.es) / squash
        metres: Floats = ELLIPSOID.a * np.sqrt((east**2 + north**2) / squash)
        return metres

    return np.where(sound, np.bincount(owners[edge], _mean_along(start, end, pace), len(shapes)), np.nan)


def on_globe(shapes: Shapes) -> Flags:
    """Tell which shapes have vertices, all of which can be degrees."""
    present: Flags = shapely.get_num_coordinates(shapes) > 0
    return present & all_vertices(shapes, lambda vertices: np.abs(vertices) <= [720, 90 + antimeridian.SLACK])


def outlines(shapes: Shapes) -> tuple[Floats, Floats, Integers]:
    """Return the start, the end and the shape of every edge. A point is an edge of no length."""
    parts, owners = simple_parts(shapes)
    start, end, part = edges(parts)
    start[:, 1], end[:, 1] = np.clip(start[:, 1], -90, 90), np.clip(end[:, 1], -90, 90)
    return start, end, owners[part]


def _between_shapes(shapes: Shapes, other_shapes: Shapes) -> Floats:
    (shapes, which), (others, other) = _distinct(shapes), _distinct(other_shapes)
    metres = np.full(len(which), np.nan)
    rows = np.flatnonzero(~shapely.is_missing(shapes)[which] & ~shapely.is_missing(others)[other])
    shapes, one, two = np.concatenate([shapes, others]), which[rows], other[rows] + len(shapes)
    sizes = shapely.get_num_coordinates(shapes)
    larger, smaller = np.where(sizes[one] >= sizes[two], [one, two], [two, one])
    apart = ~shapely.intersects(shapes[larger], shapes[smaller])
    metres[rows] = 0
    if apart.any():
        used, groups = np.unique(larger[apart], return_inverse=True)
        start, end, owners = outlines(shapes[used])
        found, _ = EdgeTree(start, end, owners, owners).gaps(*outlines(shapes[smaller[apart]]), groups)
        metres[rows[apart]] = np.where(found < _TOUCHING_METRES, 0, found)
    return metres


def _distinct(shapes: Shapes) -> tuple[Shapes, Integers]:
    """Return a prepared copy of each distinct object, as one fence may stand in every row, and each row's."""
    _, first, which = np.unique(np.fromiter(map(id, shapes), np.int64), return_index=True, return_inverse=True)
    copies = antimeridian.cut(shapely.force_2d(np.where(on_globe(shapes[first]), shapes[first], np.array(None))))
    shapely.prepare(copies)
    return copies, which


def _zone(latitude: Floats) -> Floats:
    """Return the square metres between the equator and a latitude in radians, for each radian of longitude."""
    sine, eccentricity = np.sin(latitude), np.sqrt(ELLIPSOID.es)
    terms = sine / (1 - ELLIPSOID.es * sine**2) + np.arctanh(eccentricity * sine) / eccentricity
    metres: Floats = ELLIPSOID.b**2 / 2 * terms
    return metres


def _mean_along(start: Floats, end: Floats, of_latitude: Callable[[Floats], Floats]) -> Floats:
    """Return the mean of a function along each short edge, by Gauss's rule."""
    middle, half = np.radians(start[1] + end[1]) / 2, np.radians(end[1] - start[1]) / 2
    mean = np.zeros(len(middle))
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        mean += weight / 2 * of_latitude(middle + half * node)
    return mean
