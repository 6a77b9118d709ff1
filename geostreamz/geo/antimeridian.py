"""Shapes in degrees that cross longitude 180, cut into the pieces on each side of it."""

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes, as_shapes, as_wkb
from geostreamz.geo.linework import edges, made_valid, object_array, simple_parts

SLACK = 1e-6
"""Degrees by which a coordinate may miss the edge of the map and still lie on it."""
_WORLD = shapely.box(-180, -91, 180, 91)


def crosses(shapes: Shapes, *, every_jump: bool = False) -> Flags:
    """Tell which shapes cross the antimeridian, or are drawn beyond it.

    An edge that spans more than 180 degrees crosses, unless an end lies on the antimeridian.
    With `every_jump` there is no such exception: that suits shapes known to have only short edges.
    """
    west, _, east, _ = shapely.bounds(shapes).T
    crossing: Flags = (west < -180 - SLACK) | (east > 180 + SLACK)
    wide = np.flatnonzero(east - west > 180)
    if len(wide):
        parts, owners = simple_parts(shapes[wide])
        start, end, part = edges(parts)
        crossing[wide[owners[part[turns_of(start[:, 0], end[:, 0], every_jump) != 0]]]] = True
    # Coordinates far beyond the map are not degrees at all.
    crossing &= (west >= -720) & (east <= 720)
    return crossing


def cut(shapes: Shapes, *, every_jump: bool = False) -> Shapes:
    """Return the shapes, with those that `crosses` names cut at the antimeridian.

    Examples
    --------
    >>> pieces = cut(np.array([shapely.box(179, 0, -179, 1)]))[0]
    >>> sorted(piece.bounds for piece in pieces.geoms)
    [(-180.0, 0.0, -179.0, 1.0), (179.0, 0.0, 180.0, 1.0)]
    """
    result = shapes.copy()
    for position in np.flatnonzero(crosses(shapes, every_jump=every_jump)):
        parts, _ = simple_parts(shapes[position : position + 1])
        result[position] = shapely.union_all([_cut_part(part, every_jump) for part in parts])
    return result


def turns_of(start: Floats, end: Floats, every_jump: bool = False) -> Integers:
    """Return 1 for each edge between two longitudes that crosses eastward, -1 westward, and otherwise 0."""
    jumping = np.abs(end - start) > 180
    if not every_jump:
        jumping &= np.maximum(np.abs(start), np.abs(end)) < 180 - SLACK
    return np.where(jumping, np.where(end < start, 1, -1), 0)


def _cut_part(part: shapely.Geometry, every_jump: bool) -> shapely.Geometry:
    if not isinstance(part, shapely.Polygon):
        return _cut_line(part, every_jump, filled=False)
    shell, *holes = (_cut_line(ring, every_jump, filled=True) for ring in shapely.get_rings(part))
    return shell.difference(shapely.union_all(holes)) if holes else shell


def _cut_line(line: shapely.Geometry, every_jump: bool, *, filled: bool) -> shapely.Geometry:
    vertices = shapely.get_coordinates(line, include_z=line.has_z)
    x = vertices[:, 0].copy()
    jumps = turns_of(x[:-1], x[1:], every_jump)
    if jumps.any():
        # A line that crosses once may well cross back by way of a vertex on the antimeridian.
        jumps = turns_of(x[:-1], x[1:], every_jump=True)
    turns = np.concatenate([[0], np.cumsum(jumps)])
    if filled and turns[-1]:
        # The ring goes round the globe, so it holds the nearer pole.
        widths = np.diff(x + 360 * turns) * turns[-1]
        pole = np.copysign(90, widths @ (vertices[:-1, 1] + vertices[1:, 1]))
        # Closing it from its vertex nearest to the pole crosses none of its edges.
        top = np.argmax(vertices[:-1, 1] * pole)
        order = np.r_[top : len(x) - 1, : top + 1, top, top]
        turns = turns[order] + turns[-1] * np.r_[np.zeros(len(x) - 1 - top, int), np.ones(top + 2, int), 0]
        vertices, x = vertices[order], x[order]
        vertices[-2:, 1] = pole
    draw = shapely.polygons if filled else shapely.linestrings if len(x) > 1 else shapely.multipoints
    laps = np.floor((x + 360 * turns + 180) / 360)
    pieces = []
    for lap in range(int(laps.min()), int(laps.max()) + 1):
        # Shifted afresh for each piece, so that the vertices it keeps are not rounded.
        vertices[:, 0] = x + 360 * (turns - lap)
        (whole,) = made_valid(object_array([draw(vertices)]))
        parts, _ = simple_parts(object_array([whole.intersection(_WORLD)]))
        pieces.extend(parts[shapely.get_dimensions(parts) == shapely.get_dimensions(whole)])
    return shapely.union_all(pieces)


def cut_wkb(shapes: pa.Array, longitudes: Floats) -> pa.Array:
    """Do as `cut` for a column of WKB, given the longitudes of all its vertices."""
    return as_wkb(cut(as_shapes(shapes))) if len(longitudes) and np.ptp(longitudes) > 180 else shapes
