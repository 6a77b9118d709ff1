"""Which fences hold which points: from bounding boxes at first, and from a grid once that pays."""

import sys
import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.index.grid import Grid, Pairs, in_order
from geostreamz.geo.index.grid_building import build_grids

# Up to this many fences, comparing every box costs less than making points for a tree.
_MOST_BOXES_COMPARED = 48
_POINTS_AT_ONCE = 65_536
_POINTS_OF_A_BACKLOG = 5_000
_POINTS_THAT_PAY = 10_000
# Loading numba takes as long as GEOS does over this many points.
_POINTS_THAT_PAY_FOR_NUMBA = 400_000
_POINTS_BETWEEN_SLICES = 250
MOST_PAIRS = 1_000_000
"""The most pairs of a point and a fence that one call should find, which bounds its memory."""
_BANDS = 512


class FenceIndex:
    """An index of shapes that do not change. Any thread may ask it.

    Once it has been asked about enough points, its callers build the grids, one short slice of the work in each call.
    """

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._grids: list[Grid] | None = None
        self._building = threading.Lock()  # guards the two fields below
        self._asked = 0
        self._slices: Iterator[None] | None = None
        # GEOS fills in a prepared shape as it is used, so one thread at a time may use these.
        self._testing = threading.Lock()
        self._prepared = np.full(len(shapes), None)
        self._unprepared = np.ones(len(shapes), bool)

    def locate(self, x: Floats, y: Floats) -> Pairs:
        """Return the row and the fence of each point in a fence, sorted by row and then fence."""
        if self._grids is None:
            self._build_when_it_pays(len(x))
        if len(x) <= _POINTS_AT_ONCE:
            return self._locate_some(x, y)
        rows, fences = [], []
        for start in range(0, len(x), _POINTS_AT_ONCE):
            some = slice(start, start + _POINTS_AT_ONCE)
            some_rows, some_fences = self._locate_some(x[some], y[some])
            rows.append(some_rows + start)
            fences.append(some_fences)
        return np.concatenate(rows), np.concatenate(fences)

    def locate_shapes(self, shapes: Shapes) -> Pairs:
        """Return the row and the fence of each shape that meets a fence, sorted likewise."""
        rows, fences = self._tree.query(shapes)
        meeting = self.meets(fences, shapes[rows])
        return in_order([(rows[meeting], fences[meeting])])

    def holds(self, fences: Integers, x: Floats, y: Floats) -> Flags:
        """Tell whether each fence holds its point."""
        with self._testing:
            inside: Flags = shapely.intersects_xy(self._prepared_at(fences), x, y)
        return inside

    def meets(self, fences: Integers, shapes: Shapes) -> Flags:
        """Tell whether each fence meets its shape."""
        with self._testing:
            meeting: Flags = shapely.intersects(self._prepared_at(fences), shapes)
        return meeting

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many points to locate in one call, to find at most `MOST_PAIRS`."""
        depth = sum(grid.depth for grid in self._grids) if self._grids else len(self._shapes)
        return rows if rows * depth <= MOST_PAIRS else max(MOST_PAIRS // max(min(depth, self._depth), 1), 1)

    @property
    def is_prepared(self) -> bool:
        """Whether the grids are built."""
        return self._grids is not None

    def prepare(self) -> None:
        """Build what is left of the grids."""
        with self._building:
            self._build(None)

    def edited(self, shapes: Shapes, position: int, *, removed: bool) -> "FenceIndex | EditedIndex":
        """Return an index of `shapes`, which differ from this one's at one position."""
        unedited = EditedIndex(self, np.arange(len(self._shapes)), self._shapes, np.empty(0, np.int64))
        return unedited.edited(shapes, position, removed=removed)

    def _locate_some(self, x: Floats, y: Floats) -> Pairs:
        if not self._grids:
            rows, fences = self._in_boxes(x, y)
            if not len(rows):
                return rows, fences
            inside = self.holds(fences, x[rows], y[rows])
            return rows[inside], fences[inside]
        found = [grid.locate(x, y, self.holds) for grid in self._grids]
        return found[0] if len(found) == 1 else in_order(found)

    def _in_boxes(self, x: Floats, y: Floats) -> Pairs:
        if len(self._shapes) <= _MOST_BOXES_COMPARED:
            west, south, east, north = self._boxes
            within = (x >= west) & (x <= east) & (y >= south) & (y <= north)
            rows, fences = np.divmod(within.T.ravel().nonzero()[0], len(within))
            return rows, fences
        finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        rows, fences = self._tree.query(shapely.points(x[finite], y[finite]))
        return in_order([(finite[rows], fences)])

    def _prepared_at(self, fences: Integers) -> Shapes:
        if np.count_nonzero(unprepared := self._unprepared[fences]):
            new = np.unique(fences[unprepared])
            # Copies, because the user and other indexes hold the same shapes without our lock.
            copies = shapely.force_2d(self._shapes[new])
            shapely.prepare(copies)
            self._prepared[new], self._unprepared[new] = copies, False
        return self._prepared[fences]

    def _build_when_it_pays(self, points: int) -> None:
        # So many at once are a backlog, which is cleared sooner with the whole grid than with a slice of it.
        is_backlog = points >= _POINTS_OF_A_BACKLOG
        if self._building.acquire(blocking=is_backlog):
            try:
                self._asked += points
                paying = _POINTS_THAT_PAY if "numba" in sys.modules else _POINTS_THAT_PAY_FOR_NUMBA
                if self._asked >= paying:
                    self._asked = paying - _POINTS_BETWEEN_SLICES
                    self._build(None if is_backlog else 1)
            finally:
                self._building.release()

    def _build(self, count: int | None) -> None:
        """Do so many slices of the work, or all. After an interruption, the work begins again."""
        if self._grids is None:
            slices, self._slices = self._slices or self._all_slices(), None
            list(islice(slices, count))
            self._slices = slices

    def _all_slices(self) -> Iterator[None]:
        self._grids = yield from build_grids(self._shapes)

    @cached_property
    def _depth(self) -> int:
        return greatest_depth(self._shapes)

    @cached_property
    def _boxes(self) -> Floats:
        return np.asarray(shapely.bounds(self._shapes).T[:, :, None])

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self._shapes)


class EditedIndex:
    """An older version's index, and beside it a small one of the fences edited since."""

    def __init__(self, old: FenceIndex, places: Integers, shapes: Shapes, fresh: Integers) -> None:
        self._old = old
        # Where each fence of the old index stands now; -1 if it was changed or removed.
        self._places = places
        self._fresh = fresh
        self._new = FenceIndex(shapes[fresh])

    def locate(self, x: Floats, y: Floats) -> Pairs:
        """Answer as `FenceIndex.locate` does."""
        return self._merged(self._old.locate(x, y), self._new.locate(x, y))

    def locate_shapes(self, shapes: Shapes) -> Pairs:
        """Answer as `FenceIndex.locate_shapes` does."""
        return self._merged(self._old.locate_shapes(shapes), self._new.locate_shapes(shapes))

    def rows_at_once(self, rows: int) -> int:
        """Answer as `FenceIndex.rows_at_once` does. Each of the two indexes may find half of the pairs."""
        return max(min(self._old.rows_at_once(2 * rows), self._new.rows_at_once(2 * rows)) // 2, 1)

    def prepare(self) -> None:
        """Build the grids of both indexes."""
        self._old.prepare()
        self._new.prepare()

    def edited(self, shapes: Shapes, position: int, *, removed: bool) -> "FenceIndex | EditedIndex":
        """Return an index of `shapes`, which differ from this one's at one position."""
        places = np.where(self._places == position, -1, self._places)
        fresh = self._fresh[self._fresh != position]
        if removed:
            places, fresh = places - (places > position), fresh - (fresh > position)
        else:
            fresh = np.sort(np.append(fresh, position))
        if max(len(fresh), int(np.count_nonzero(places < 0))) > _MOST_BOXES_COMPARED + len(places) // 16:
            return FenceIndex(shapes)
        return EditedIndex(self._old, places, shapes, fresh)

    def _merged(self, old: Pairs, new: Pairs) -> Pairs:
        places = self._places[old[1]]
        standing = places >= 0
        kept = old[0][standing], places[standing]
        return in_order([kept, (new[0], self._fresh[new[1]])]) if len(new[0]) else kept


def greatest_depth(shapes: Shapes) -> int:
    """Return a number of shapes that no point is in more than.

    It is the most boxes that reach one cell of a grid, whose lines are closest where the boxes are most.

    >>> greatest_depth(shapely.box([0, 0.5, 5], 0, [1, 2, 6], 1))
    2
    """
    bounds = shapely.bounds(shapes)
    bounds = bounds[~np.isnan(bounds[:, 0])]
    spans = []
    for sides in (bounds[:, ::2], bounds[:, 1::2]):
        lines = np.sort(sides, axis=None)[:: 1 + sides.size // _BANDS]
        spans.append((np.searchsorted(lines, sides) + np.array([0, 1])).T)
    (west, east), (south, north) = spans
    changes = np.zeros((_BANDS + 2, _BANDS + 2), np.int32)
    for column, row, change in ((west, south, 1), (east, south, -1), (west, north, -1), (east, north, 1)):
        np.add.at(changes, (column, row), np.int32(change))
    return int(changes.cumsum(axis=0).cumsum(axis=1).max())
