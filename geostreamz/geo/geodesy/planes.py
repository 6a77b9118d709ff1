"""Planes in which distances from a centre are true, and the circles, fans and shortest lines drawn in them."""

from dataclasses import dataclass

import numpy as np
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.ellipsoid import MOST_METRES_PER_DEGREE, between, onward
from geostreamz.geo.linework import Redraw, divided, redraw, spread

# Only an edge over a pole needs all the rounds.
_MOST_ROUNDS = 8
_MOST_PIECES = 16
LARGEST_RADIUS = 9_000_000
"""Metres. It is well short of a quarter of a meridian, so that nothing drawn holds both poles."""
QUARTER_EDGES = 20
"""The edges in a quarter of a circle. Their middles fall short of the radius by 0.08%."""


@dataclass(frozen=True)
class Planes:
    """A set of azimuthal equidistant planes. Edges get the vertices that they need to keep their course."""

    x: Floats
    y: Floats
    """The centres, in WGS 84 degrees."""
    tolerance: Floats
    """The metres by which an edge may stray, in each plane."""

    def flatten(self, shapes: Shapes) -> Shapes:
        """Return each shape, which is in degrees and cut at the antimeridian, in its plane."""
        return _redrawn(shapes, self._flatten)

    def lift(self, shapes: Shapes) -> Shapes:
        """Return each plane's shape in degrees, cut at the antimeridian."""
        return antimeridian.cut(_redrawn(shapes, self._lift), every_jump=True)

    def lift_lines(self, east: Floats, north: Floats, plane: Integers) -> tuple[Floats, Integers]:
        """Return the vertices in degrees, and the plane of each, of one line in each plane. They are not cut."""
        vertices, plane = self._lift(np.column_stack([east, north, plane]), plane)
        return vertices[:, :2], plane

    def _flatten(self, vertices: Floats, line: Integers) -> tuple[Floats, Integers]:
        across, up = np.abs(np.diff(vertices[:, :2], axis=0)).T
        pieces = self._pieces(vertices, line, np.hypot(across, up) * MOST_METRES_PER_DEGREE, across + up)
        vertices, edge, _ = divided(vertices, pieces)
        plane = vertices[:, 2].astype(np.int64)
        metres, bearings = between(self.x[plane], self.y[plane], vertices[:, 0], np.clip(vertices[:, 1], -90, 90))
        angles = np.radians(np.nan_to_num(bearings))
        return np.column_stack([metres * np.sin(angles), metres * np.cos(angles), plane]), line[edge]

    def _lift(self, vertices: Floats, line: Integers) -> tuple[Floats, Integers]:
        places = self._places(vertices)
        for _ in range(_MOST_ROUNDS):
            across, up = np.abs(np.diff(places[:, 0])), np.abs(np.diff(places[:, 1]))
            metres = np.hypot(np.diff(vertices[:, 0]), np.diff(vertices[:, 1]))
            pieces = self._pieces(vertices, line, metres, np.minimum(across, np.abs(360 - across)) + up)
            if (pieces == 1).all():
                break
            vertices, edge, new = divided(vertices, np.minimum(pieces, _MOST_PIECES))
            line, places = line[edge], places[edge]
            places[new] = self._places(vertices[new])
        return np.column_stack([places, vertices[:, 2]]), line

    def _places(self, vertices: Floats) -> Floats:
        east, north, plane = vertices[:, 0], vertices[:, 1], vertices[:, 2].astype(np.int64)
        x, y, metres = self.x[plane], self.y[plane], np.hypot(east, north)
        to_x, to_y = onward(x, y, np.degrees(np.arctan2(east, north)), metres)
        return np.column_stack([np.where((metres > 0) | (np.abs(x) > 180), to_x, x), np.where(metres > 0, to_y, y)])

    def _pieces(self, vertices: Floats, line: Integers, metres: Floats, degrees: Floats) -> Integers:
        """Return how many pieces the edge after each vertex needs. Halving an edge quarters its bow."""
        bow = np.where(line[1:] == line[:-1], metres * np.radians(degrees) / 4, 0)
        needed = np.ceil(np.sqrt(bow / self.tolerance[vertices[:-1, 2].astype(np.int64)]))
        return np.append(np.maximum(needed, 1), 1).astype(np.int64)


def _redrawn(shapes: Shapes, change: Redraw) -> Shapes:
    # Each vertex carries the number of its plane as its z.
    numbered = shapely.force_3d(shapely.force_2d(shapes), np.arange(len(shapes)))
    flat: Shapes = shapely.force_2d(redraw(numbered, change))
    return flat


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
