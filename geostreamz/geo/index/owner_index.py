"""Which of its own fences holds each point, at a cost that other owners' fences do not add to."""

import numpy as np
import shapely

from geostreamz.compiled import compiled
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.index.fence_index import MOST_PAIRS, FenceIndex
from geostreamz.geo.index.grid import Pairs, in_order

_MOST_LISTED = 200  # the fences of an owner that has more are looked up by place


class OwnerIndex:
    """An index of shapes that each have an owner's number. An owner of -1 has no shapes."""

    def __init__(self, shapes: Shapes, owners: Integers) -> None:
        counts = np.bincount(owners + 1, minlength=1)
        counts[0], is_many = 0, counts > _MOST_LISTED
        self._owners, self._placed = owners, np.flatnonzero(is_many[owners + 1] & (owners >= 0))
        counts[is_many] = 0
        listed = np.flatnonzero(counts[owners + 1])
        self._listed = listed[np.argsort(owners[listed], kind="stable")]
        self._starts, self._depth = np.append(0, counts.cumsum()), max(int(counts.max()), 1)
        self._boxes = shapely.bounds(shapes[self._listed])
        self._all, self._by_place = FenceIndex(shapes), FenceIndex(shapes[self._placed])

    def locate(self, x: Floats, y: Floats, owners: Integers) -> Pairs:
        """Return the row and the fence of each point in a fence of its owner, sorted by row and then fence."""
        rows, fences = self._in_boxes(x, y, x, y, owners)
        inside = self._all.holds(fences, x[rows], y[rows])
        found = rows[inside], fences[inside]
        return self._with_placed(found, self._by_place.locate(x, y), owners) if len(self._placed) else found

    def locate_shapes(self, shapes: Shapes, owners: Integers) -> Pairs:
        """Do as `locate`, for shapes that meet a fence."""
        west, south, east, north = shapely.bounds(shapes).T
        rows, fences = self._in_boxes(west, south, east, north, owners)
        meeting = self._all.meets(fences, shapes[rows])
        return self._with_placed((rows[meeting], fences[meeting]), self._by_place.locate_shapes(shapes), owners)

    def rows_at_once(self, rows: int) -> int:
        """Answer as `FenceIndex.rows_at_once` does."""
        return min(self._by_place.rows_at_once(rows), MOST_PAIRS // self._depth)

    def _in_boxes(self, west: Floats, south: Floats, east: Floats, north: Floats, owners: Integers) -> Pairs:
        firsts, stops = self._starts[owners + 1], self._starts[owners + 2]
        rows, places = np.empty((2, int((stops - firsts).sum()) + 1), np.int64)
        loop = compiled(_meeting_boxes, "(" + "Array(f8, 1, 'A', True), " * 4 + "i8[::1], " * 4 + "f8[:, ::1])")
        count = loop(west, south, east, north, firsts, stops, rows, places, self._boxes)
        return rows[:count], self._listed[places[:count]]

    def _with_placed(self, listed: Pairs, placed: Pairs, owners: Integers) -> Pairs:
        rows, fences = placed[0], self._placed[placed[1]]
        own = self._owners[fences] == owners[rows]
        return in_order([listed, (rows[own], fences[own])])


def _meeting_boxes(
    west: Floats,
    south: Floats,
    east: Floats,
    north: Floats,
    firsts: Integers,
    stops: Integers,
    rows: Integers,
    places: Integers,
    boxes: Floats,
) -> int:
    """Write each row with each of its own `boxes` that it meets, and return how many pairs there are."""
    count = 0
    for row in range(len(firsts)):
        for place in range(firsts[row], stops[row]):
            rows[count], places[count] = row, place
            across = (boxes[place, 0] <= east[row]) & (west[row] <= boxes[place, 2])
            count += across & (boxes[place, 1] <= north[row]) & (south[row] <= boxes[place, 3])
    return count
