"""Shapes drawn outward from points in WGS 84 degrees: circles, fans and shortest lines."""

import numpy as np
import shapely

from geostreamz.events.batch import Floats
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.geo.geodesy.planes import Planes
from geostreamz.geo.linework import spread

LARGEST_RADIUS = 9_000_000
"""Metres. It is well short of a quarter of a meridian, so that nothing drawn holds both poles."""
QUARTER_EDGES = 20
"""The edges in a quarter of a circle. Their middles fall short of the radius by 0.08%."""


def planes_for(x: Floats, y: Floats, metres: Floats) -> Planes:
    """Return planes that are exact enough to draw things of this size in."""
    return Planes(x, y, np.maximum(metres * 1e-4, 0.002))


def fans(x: Floats, y: Floats, metres: Floats, bearings: Floats, arcs: Floats) -> Shapes:
    """Return the sectors that reach so far from each point, and span `arcs` degrees about a bearing.

    An arc of 360 gives a circle. Every number must be finite, and each range and arc above 0.

    >>> [round(edge, 3) for edge in fans(*np.array([[0.0], [0], [111_319], [45], [90]]))[0].bounds]
    [0.0, 0.0, 1.0, 1.007]
    """
    if not len(x):
        return np.empty(0, object)
    steps = np.ceil(arcs / 90 * QUARTER_EDGES).astype(np.int64)
    whole = arcs == 360
    # A circle ends on its first vertex. A sector has its apex before and after the rim.
    fan, vertex = spread(np.where(whole, steps + 1, steps + 3))
    step = np.where(whole[fan], vertex % steps[fan], vertex - 1)
    reach = np.where((step < 0) | (step > steps[fan]), 0, metres[fan])
    angles = np.radians(bearings[fan] + arcs[fan] * (0.5 - step / steps[fan]))
    vertices, fan = planes_for(x, y, metres).lift_lines(reach * np.sin(angles), reach * np.cos(angles), fan)
    return antimeridian.cut(shapely.polygons(shapely.linearrings(vertices, indices=fan)), every_jump=True)


def shortest_lines(x: Floats, y: Floats, to_x: Floats, to_y: Floats) -> Shapes:
    """Return the geodesic from each point to a different one, true to 0.01% of its length."""
    if not len(x):
        return np.empty(0, object)
    metres, bearings = between(x, y, to_x, to_y)
    line = np.repeat(np.arange(len(x)), 2)
    reach, angles = metres[line] * np.tile([0, 1], len(x)), np.radians(bearings)[line]
    vertices, line = planes_for(x, y, metres).lift_lines(reach * np.sin(angles), reach * np.cos(angles), line)
    vertices[np.diff(line, append=-1) != 0] = np.column_stack([to_x, to_y])
    return antimeridian.cut(shapely.linestrings(vertices, indices=line), every_jump=True)
