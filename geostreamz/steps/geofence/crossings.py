"""Which fences a track went through between two positions, and which way over a line."""

import numpy as np
import shapely

from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import is_geographic
from geostreamz.geo.linework import edges, simple_parts
from geostreamz.steps.base.fences.selection import Selection
from geostreamz.steps.base.rules import Rule

LEFT_TO_RIGHT, UNDIRECTED, RIGHT_TO_LEFT = -1, 0, 1
_CELLS = 2048  # along each side
_SLACK = 0.001  # of a cell, which covers rounding
_FURTHEST = 1e9  # cells. Beyond this, it would not.
MANY_MOVES = 5_000
"""For fewer, it does not pay to draw the fences' `OutlineRaster`."""


@Rule
def walk_segments(from_x: Floats, from_y: Floats, to_x: Floats, to_y: Floats, marks: Flags, drawing: bool) -> Flags:
    """Mark the cells that segments touch or, unless `drawing`, tell which segments may touch a marked one."""
    touching = np.zeros(len(from_x), np.bool_)
    for segment in range(len(from_x)):
        x, y, end_x, end_y = from_x[segment], from_y[segment], to_x[segment], to_y[segment]
        if end_x < x:
            x, y, end_x, end_y = end_x, end_y, x, y
        if end_x < 0 or x >= _CELLS or max(y, end_y) < 0 or min(y, end_y) >= _CELLS:
            continue
        touches = not abs(x) + abs(y) + abs(end_x) + abs(end_y) < _FURTHEST
        column, last = int(max(x - _SLACK, 0)), int(min(end_x + _SLACK, _CELLS - 1))
        slope = (end_y - y) / max(end_x - x, 1e-100)
        while column <= last and not touches:
            left = y + slope * max(column - _SLACK - x, 0)
            right = end_y - slope * max(end_x - column - 1 - _SLACK, 0)
            low = int(min(max(min(left, right) - _SLACK, 0), _CELLS))
            high = int(min(max(max(left, right) + _SLACK + 1, 0), _CELLS))
            for cell in range(column * _CELLS + low, column * _CELLS + high):
                if drawing:
                    marks[cell] = True
                else:
                    touches |= marks[cell]
            column += 1
        touching[segment] = touches
    return touching


class OutlineRaster:
    """A raster of the fences' outlines, which tells most moves that they meet none."""

    def __init__(self, fences: FenceSet) -> None:
        self._wraps, parts = is_geographic(fences.crs), simple_parts(fences.shapes)[0]
        self._corner, far_corner = shapely.total_bounds(parts).reshape(2, 2)
        self._side = np.maximum(far_corner - self._corner, 1e-9) / (_CELLS - 3)
        self._marks = np.zeros(_CELLS * _CELLS, bool)
        self._walk(*edges(parts)[:2], drawing=True)

    def may_meet(self, starts: Floats, ends: Floats) -> Flags:
        """Tell which moves may meet an outline."""
        near = self._walk(starts, ends, drawing=False)
        if self._wraps:
            from_x, to_x = starts[:, 0], ends[:, 0]
            near |= (np.abs(to_x - from_x) >= 180) | (np.maximum(np.abs(from_x), np.abs(to_x)) >= 180)
        return near

    def _walk(self, starts: Floats, ends: Floats, *, drawing: bool) -> Flags:
        cells = [(at[:, axis] - self._corner[axis]) / self._side[axis] + 1 for at in (starts, ends) for axis in (0, 1)]
        ends_of_moves = dict(zip(("from_x", "from_y", "to_x", "to_y"), cells, strict=True))
        touching: Flags = walk_segments(ends_of_moves, marks=self._marks, drawing=drawing)
        return touching


def crossings(
    selection: Selection, events: Batch, times: Integers, starts: Floats, ends: Floats, outlines: OutlineRaster | None
) -> tuple[Integers, Integers, Integers]:
    """Return each (move, fence) pair that meets, by move and then fence, with its direction.

    `events`, `times`, `starts` and `ends` have a row for each move, which is straight in the fences' CRS. With fences
    that have heights, the last two have a third column. A fence that is a line is met only by a move that ends up on
    its other side. With `outlines`, a move wholly within an area may be left out.
    """
    fences, heights = selection.fences, (starts[:, -1], ends[:, -1])
    starts, ends = starts[:, :2], ends[:, :2]
    east, north = (ends - starts).T
    is_upright = (east == 0) & (north == 0)
    sound = np.flatnonzero(np.isfinite(east + north) & (~is_upright | (heights[0] != heights[1])))
    if outlines:
        sound = sound[outlines.may_meet(starts[sound], ends[sound])]
    paths = shapely.linestrings(np.stack([starts[sound], ends[sound]], axis=1))
    paths[is_upright[sound]] = shapely.points(ends[sound[is_upright[sound]]])
    moves, met = selection.meeting(paths, fences.crs, events.take(sound) if selection.owners else events, times[sound])
    if selection.heights:
        level = _pass_through(selection, paths[moves], met, *(values[sound[moves]] for values in heights))
        moves, met = moves[level], met[level]
    moves, directions = sound[moves], np.zeros(len(met), np.int64)
    is_line = shapely.get_dimensions(fences.shapes[met]) == 1
    for fence in np.unique(met[is_line]):
        pairs = np.flatnonzero(met == fence)
        net = _net_crossings(fences.shapes[fence], starts[moves[pairs]], ends[moves[pairs]], is_geographic(fences.crs))
        directions[pairs] = np.sign(net)
    kept = ~is_line | (directions != UNDIRECTED)
    return moves[kept], met[kept], directions[kept]


def _pass_through(selection: Selection, paths: Shapes, fences: Integers, first: Floats, last: Floats) -> Flags:
    """Tell which paths, whose heights go evenly from `first` to `last`, are at their fence's heights within it."""
    assert selection.heights
    floors, ceilings = selection.heights.floors[fences], selection.heights.ceilings[fences]
    level: Flags = selection.heights.gaps(fences, first) + selection.heights.gaps(fences, last) == 0
    unsure = np.flatnonzero(~level & (np.minimum(first, last) <= ceilings) & (np.maximum(first, last) >= floors))
    is_upright = shapely.get_dimensions(paths[unsure]) == 0
    level[unsure[is_upright]], unsure = True, unsure[~is_upright]
    limits = (np.array([floors[unsure], ceilings[unsure]]) - first[unsure]) / (last - first)[unsure]
    ends = shapely.line_interpolate_point(paths[unsure], limits.clip(0, 1), normalized=True)
    stretches = shapely.shortest_line(*ends)
    level[unsure] = shapely.intersects(selection.fences.shapes[fences[unsure]], shapely.make_valid(stretches))
    return level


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
