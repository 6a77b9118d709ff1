"""Hulls, envelopes, centroids and simpler forms of shapes, in their own CRS. None stays None."""

from collections.abc import Callable

import numpy as np
import shapely

from geostreamz.events.batch import Floats
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.field import WGS84
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.crs import is_geographic, transform
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.geo.linework import mended, simple_parts


def repaired(shapes: Shapes, crs: str) -> Shapes:
    """Return valid shapes, which in degrees are cut at the antimeridian."""
    return settled(mended(antimeridian.cut(shapes) if is_geographic(crs) else shapes), crs)


def settled(shapes: Shapes, crs: str) -> Shapes:
    """Shorten the edges of results that span more than half the globe, lest they read as crossing."""
    if not is_geographic(crs):
        return shapes
    shapes, long = shapes.copy(), antimeridian.crosses(shapes)
    shapes[long] = shapely.segmentize(shapes[long], 90)
    return shapes


def convex_hulls(shapes: Shapes, crs: str) -> Shapes:
    """Return the smallest convex shape that covers each.

    >>> convex_hulls(shapely.multipoints([[[179, 0], [-179, 0]]]), WGS84)[0].length
    2.0
    """
    return _the_short_way_round(shapely.convex_hull, shapes, crs)


def envelopes(shapes: Shapes, crs: str) -> Shapes:
    """Return the smallest upright rectangle that covers each: a line or a point where it has no width."""

    def envelope(some: Shapes) -> Shapes:
        boxes: Shapes = shapely.envelope(some)
        flat = shapely.area(boxes) == 0
        boxes[flat] = shapely.convex_hull(boxes[flat])
        return boxes

    return _the_short_way_round(envelope, shapes, crs)


def centroids(shapes: Shapes, crs: str) -> tuple[Floats, Floats]:
    """Return the x and y of each shape's centre of mass on the map, or NaN."""
    shapes = repaired(shapes, crs)
    x, y = shapely.bounds(shapely.centroid(_unwrapped(shapes) if is_geographic(crs) else shapes)).T[:2]
    return np.where(x > 180, x - 360, x) if is_geographic(crs) else x, y


def simplified(shapes: Shapes, metres: float, crs: str) -> Shapes:
    """Drop vertices, so that no shape moves by more than `metres` and no valid shape becomes invalid.

    The vertices that stay are exactly as they were. The result is None for a shape that is not on the globe.
    """
    shapes = antimeridian.cut(shapes) if is_geographic(crs) else shapes
    scales = _metres_per_unit(shapes, crs)
    shapes = np.where(np.isfinite(scales).all(axis=1), shapes, np.array(None))
    vertices, owners = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    # Each vertex carries its number as its z, by which the survivors are found again.
    scaled = np.column_stack([vertices[:, :2] * scales[owners], np.arange(len(vertices))])
    thinned = shapely.simplify(shapely.set_coordinates(shapely.force_3d(shapes), scaled), metres)
    kept = shapely.get_coordinates(thinned, include_z=True)[:, 2].astype(np.int64)
    thinned = shapely.set_coordinates(thinned, vertices[kept])
    thinned = np.where(shapely.has_z(shapes), thinned, shapely.force_2d(thinned))
    spoilt = ~shapely.is_valid(thinned)
    spoilt[spoilt] = shapely.is_valid(shapes[spoilt])
    return settled(np.where(spoilt, shapes, thinned), crs)


def _metres_per_unit(shapes: Shapes, crs: str) -> Floats:
    """Return the most metres that a unit of x, and of y, stands for within each shape's bounds."""
    west, south, east, north = shapely.bounds(shapes).T
    x, y = np.tile((west + east) / 2, 3), np.concatenate([south, north, np.clip(0, south, north)])
    step = 1e-5 if is_geographic(crs) else 1.0
    here = transform(x, y, crs, WGS84)
    moves = transform(x + step, y, crs, WGS84), transform(x, y - np.copysign(step, y), crs, WGS84)
    return np.column_stack([between(*here, *there)[0].reshape(3, -1).max(axis=0) / step for there in moves])


def _the_short_way_round(cover: Callable[[Shapes], Shapes], shapes: Shapes, crs: str) -> Shapes:
    if not is_geographic(crs):
        return cover(shapes)
    return antimeridian.cut(settled(cover(_unwrapped(antimeridian.cut(shapes))), crs))


def _unwrapped(shapes: Shapes) -> Shapes:
    """Move parts on past longitude 180, where that brings a shape's parts closer together."""
    shapes = shapes.copy()
    west, _, east, _ = shapely.bounds(shapes).T
    for row in np.flatnonzero(east - west > 180):
        parts, _ = simple_parts(shapes[row : row + 1])
        parts = parts[np.argsort(shapely.bounds(parts)[:, 0], kind="stable")]
        begins, _, ends, _ = shapely.bounds(parts).T
        # The empty longitudes before each part. For the first, they span the antimeridian.
        empty = begins - np.append(east[row] - 360, np.maximum.accumulate(ends)[:-1])
        if first := int(np.argmax(empty)):
            parts[:first] = shapely.transform(parts[:first], lambda vertices: vertices + np.array([360, 0]))
            shapes[row] = shapely.geometrycollections(parts)
    return shapes
