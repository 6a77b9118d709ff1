"""Everything within so many metres of a shape, on the ellipsoid."""

import numpy as np
import shapely

from geostreamz.events.batch import Floats
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.field import WGS84
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.crs import metres_per_unit, transform_shapes
from geostreamz.geo.geodesy.edge_tree import shortened
from geostreamz.geo.geodesy.measures import on_globe, outlines
from geostreamz.geo.geodesy.planes import LARGEST_RADIUS, QUARTER_EDGES, fans, planes_for
from geostreamz.geo.linework import all_finite, mended, object_array

# A plane's error grows with the square of a shape's width. At this one it is 0.02% at most.
_WIDEST_DEGREES = 2.0
_SEAM_METRES = 0.01


def buffered(shapes: Shapes, metres: Floats, crs: str) -> Shapes:
    """Return all that lies within `metres` of each shape. Shapes and results are in `crs`.

    0 metres leave a shape as it is. The result is None for None, for metres that are NaN, negative or more
    than `LARGEST_RADIUS`, and where it has no place in `crs`. A result in degrees is cut at the antimeridian.

    >>> [round(edge, 3) for edge in buffered(shapely.points([[0, 60]]), np.array([1000.0]), WGS84)[0].bounds]
    [-0.018, 59.991, 0.018, 60.009]
    """
    result = np.where(metres == 0, shapes, np.array(None))
    rows = np.flatnonzero((metres > 0) & (metres <= LARGEST_RADIUS))
    shapes_in_degrees = transform_shapes(shapes[rows], crs, WGS84)
    sound = on_globe(shapes_in_degrees)
    result[rows[sound]] = from_degrees(_in_degrees(shapes_in_degrees[sound], metres[rows[sound]]), crs)
    return result


def from_degrees(shapes: Shapes, crs: str) -> Shapes:
    """Return valid shapes in `crs` for shapes in WGS 84, or None for one that has no place there."""
    west, _, east, _ = shapely.bounds(shapes).T
    shapes = transform_shapes(shapes, WGS84, crs)
    if crs != WGS84:
        shapes[~all_finite(shapes)] = None
    shapes = mended(shapes)
    if unit := metres_per_unit(crs):
        # On a map that spans the antimeridian, a hairline is left where the shape was cut.
        seamed = (east - west >= 360) & (shapely.get_dimensions(shapes) == 2)
        for width in (_SEAM_METRES, -_SEAM_METRES):
            shapes[seamed] = shapely.buffer(shapes[seamed], width / unit, join_style="mitre")
    return shapes


def _in_degrees(shapes: Shapes, metres: Floats) -> Shapes:
    shapes = mended(antimeridian.cut(shapes))
    west, south, east, north = shapely.bounds(shapes).T
    width = np.maximum(east - west, north - south)
    result = np.empty(len(shapes), object)
    points, small = width == 0, (width > 0) & (width <= _WIDEST_DEGREES)
    count = int(points.sum())
    result[points] = fans(west[points], south[points], metres[points], np.zeros(count), np.full(count, 360.0))
    result[small] = _in_one_plane(shapes[small], metres[small])
    for row in np.flatnonzero(width > _WIDEST_DEGREES):
        result[row] = _in_many_planes(shapes[row], metres[row])
    return result


def _in_one_plane(shapes: Shapes, metres: Floats) -> Shapes:
    west, south, east, north = shapely.bounds(shapes).T
    planes = planes_for((west + east) / 2, (south + north) / 2, metres)
    return planes.lift(shapely.buffer(planes.flatten(shapes), metres, quad_segs=QUARTER_EDGES))


def _in_many_planes(shape: shapely.Geometry, metres: float) -> shapely.Geometry:
    """Join a shape to the buffers of its outline, taken a tile at a time."""
    start, end, _ = outlines(object_array([shapely.force_2d(shape)]))
    start, end, _ = shortened(start.T, end.T)
    tile = np.unique((start + end) / 2 // _WIDEST_DEGREES, axis=1, return_inverse=True)[1].ravel()
    order = np.argsort(tile, kind="stable")
    lines = shapely.linestrings(np.stack([start.T, end.T], axis=1))
    alone = (start == end).all(axis=0)
    stretches = shapely.line_merge(shapely.multilinestrings(lines[order], indices=tile[order]))
    pieces = np.concatenate([stretches[~shapely.is_empty(stretches)], shapely.points(start.T[alone])])
    margins = mended(_in_one_plane(pieces, np.full(len(pieces), metres)))
    whole = shapely.union_all([shapely.force_2d(shape), *margins])
    return shapely.segmentize(whole, 180)
