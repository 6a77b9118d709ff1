"""Which fences a track went through between two positions, and which way over a line."""

import numpy as np
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import is_geographic, transform
from geostreamz.geo.linework import simple_parts

LEFT_TO_RIGHT, UNDIRECTED, RIGHT_TO_LEFT = -1, 0, 1


def crossings(fences: FenceSet, starts: Floats, ends: Floats, crs: str) -> tuple[Integers, Integers, Integers]:
    """Return each (move, fence) pair that meets, by move and then fence, with its direction.

    `starts` and `ends` hold the x and the y of the moves, which are straight in the fences' CRS. A fence that
    is a line is met only by a move that ends up on its other side.
    """
    starts, ends = (np.column_stack(transform(x, y, crs, fences.crs)) for x, y in (starts, ends))
    sound = np.flatnonzero(np.isfinite(starts + ends).all(axis=1) & (starts != ends).any(axis=1))
    moves, met = fences.locate_shapes(shapely.linestrings(np.stack([starts, ends], axis=1)[sound]), fences.crs)
    moves, directions = sound[moves], np.zeros(len(met), np.int64)
    is_line = shapely.get_dimensions(fences.shapes[met]) == 1
    for fence in np.unique(met[is_line]):
        pairs = np.flatnonzero(met == fence)
        net = _net_crossings(fences.shapes[fence], starts[moves[pairs]], ends[moves[pairs]], is_geographic(fences.crs))
        directions[pairs] = np.sign(net)
    kept = ~is_line | (directions != UNDIRECTED)
    return moves[kept], met[kept], directions[kept]


def _net_crossings(line: shapely.Geometry, starts: Floats, ends: Floats, wraps: bool) -> Integers:
    """Count each move's crossings to the line's left, less those to its right."""
    vertices, parts = shapely.get_coordinates(simple_parts(np.array([line]))[0], return_index=True)
    joined = parts[1:] == parts[:-1]
    tails, heads = vertices[:-1][joined], vertices[1:][joined]
    net = np.zeros(len(starts), np.int64)
    at_once = max(1, 250_000 // len(tails))
    for first in range(0, len(starts), at_once):
        start, end = starts[first : first + at_once, None], ends[first : first + at_once, None]
        if wraps:
            start = start + np.round((tails - start) / 360) * [360, 0]
            end = end + np.round((start - end) / 360) * [360, 0]
        side_change = _on_left(tails, heads, end, 1).astype(np.int64) - _on_left(tails, heads, start, 1)
        straddled = _on_left(start, end, tails, -1) != _on_left(start, end, heads, -1)
        net[first : first + at_once] = (side_change * straddled).sum(axis=1)
    return net


def _on_left(tail: Floats, head: Floats, point: Floats, nudge: int) -> Flags:
    """A position counts as a hair east, and a thinner one north, of where it is: so it is never on a line.

    `nudge` is 1 if `point` is a position, and -1 if the ends of the edge are.
    """
    (east, north), (to_east, to_north) = np.moveaxis(head - tail, -1, 0), np.moveaxis(point - tail, -1, 0)
    turn = east * to_north - north * to_east
    on_left: Flags = np.where(turn != 0, turn, nudge * np.where(north != 0, -north, east)) > 0
    return on_left
