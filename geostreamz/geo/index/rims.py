"""Settles most points near the boundary of a roundish fence without GEOS.

Stretch a fence's box to a square. Its whole boundary then lies in a ring round the centre: the rim. A point in the
hole of that ring is in the fence if the centre is, and a point beyond it is not. For a circle, the rim is a hair wide.
"""

from collections.abc import Generator

import numpy as np
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.index.grid import Holds
from geostreamz.geo.linework import edges, simple_parts

_FENCES_AT_ONCE = 4_096
_MARGIN = 1e-5  # of a half side: far wider than any rounding, given _NARROWEST
_NARROWEST = 1e-9  # of its coordinates. A narrower fence is all rim.
_X, _Y, _ACROSS, _UP, _HOLE, _OUTER = range(6)


def build_rims(shapes: Shapes) -> Generator[None, None, Floats]:
    """Return the rim of each fence, and yield after each slice of the work."""
    chunks = [np.empty((0, 6))]
    for start in range(0, len(shapes), _FENCES_AT_ONCE):
        chunks.append(_rims(shapes[start : start + _FENCES_AT_ONCE]))
        yield
    return np.concatenate(chunks)


def rims_hold(rims: Floats, ask: Holds, fences: Integers, x: Floats, y: Floats) -> Flags:
    """Tell whether each fence holds its point, asking only about those on a rim."""
    rims = rims.take(fences, axis=0).T
    squares = ((x - rims[_X]) * rims[_ACROSS]) ** 2 + ((y - rims[_Y]) * rims[_UP]) ** 2
    inside: Flags = squares < rims[_HOLE]
    if len(close := (~inside & (squares <= rims[_OUTER])).nonzero()[0]):
        inside[close] = ask(fences[close], x[close], y[close])
    return inside


def _rims(shapes: Shapes) -> Floats:
    """Return for each fence its centre, its stretch, and the squares of its rim's radii. A hole of 0 holds nothing."""
    bounds = np.nan_to_num(shapely.bounds(shapes))
    centres, halves = (bounds[:, :2] + bounds[:, 2:]) / 2, (bounds[:, 2:] - bounds[:, :2]) / 2
    wide = (halves > _NARROWEST * np.maximum(np.abs(centres), 1)).all(axis=1, keepdims=True)
    stretches = np.divide(1, halves, out=np.zeros_like(halves), where=wide)
    parts, owners = simple_parts(shapes)
    starts, ends, part = edges(parts)
    fence = owners[part]
    centre, stretch = centres.take(fence, axis=0), stretches.take(fence, axis=0)
    (x, y), (to_x, to_y) = (((points - centre) * stretch).T for points in (starts, ends))
    across, up = to_x - x, to_y - y
    along = (-(x * across + y * up) / np.maximum(across**2 + up**2, 1e-300)).clip(0, 1)
    nearest, farthest = np.full(len(shapes), 2.0), np.zeros(len(shapes))
    np.minimum.at(nearest, fence, (x + along * across) ** 2 + (y + along * up) ** 2)
    np.maximum.at(farthest, fence, np.maximum(x**2 + y**2, to_x**2 + to_y**2))
    holes = np.maximum(np.sqrt(nearest) - _MARGIN, 0) ** 2
    # Copies, because the user may have prepared these shapes, and be using them in another thread.
    holes[~shapely.intersects_xy(shapely.force_2d(shapes), *centres.T)] = 0
    return np.column_stack([centres, stretches, holes, (np.sqrt(farthest) + _MARGIN) ** 2])
