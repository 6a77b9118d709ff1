"""Which of many shapes has the nearest edge, in metres on the ellipsoid."""

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.geodesy.edge_tree import EdgeTree
from geostreamz.geo.geodesy.measures import on_globe, outlines

_HILBERT_BITS = 20


class NearIndex:
    """An index of shapes in WGS 84 degrees, cut at the antimeridian. It knows edges, not what they enclose."""

    def __init__(self, shapes: Shapes) -> None:
        start, end, owners = outlines(np.where(on_globe(shapes), shapes, np.array(None)))
        order = np.argsort(along_hilbert_curve((start + end) / 2), kind="stable")
        self._edges = start[order], end[order], owners[order]
        self._usable: Flags | None = None
        self._tree: EdgeTree | None = None

    def nearest(
        self, start: Floats, end: Floats, rows: Integers, usable: Flags, limit: float
    ) -> tuple[Integers, Integers, Floats]:
        """Find the nearest of the `usable` shapes for each row, whose edges are as `outlines` gives them.

        Return the rows that have one within `limit` metres, that shape, and the metres. A tie goes to the earlier.
        """
        tree = self._tree_of(usable)
        if tree is None or not len(rows):
            return rows[:0], rows[:0], np.empty(0)
        groups = np.zeros(rows.max() + 1, np.int64)
        metres, owners = tree.gaps(start, end, rows, groups, limit)
        rows = np.flatnonzero(np.isfinite(metres) & (metres <= limit))
        return rows, owners[rows], metres[rows]

    def _tree_of(self, usable: Flags) -> EdgeTree | None:
        if self._usable is None or not np.array_equal(usable, self._usable):
            start, end, owners = self._edges
            kept = usable[owners]
            self._usable, owners = usable, owners[kept]
            self._tree = EdgeTree(start[kept], end[kept], np.zeros_like(owners), owners) if kept.any() else None
        return self._tree


def along_hilbert_curve(places: Floats) -> Integers:
    """Number places along a curve that fills their bounds, so that close numbers mean close places."""
    numbers = np.zeros(len(places), np.int64)
    if not len(places):
        return numbers
    shares = (places - places.min(axis=0)) / (np.ptp(places, axis=0).max() or 1)
    x, y = (shares * (2**_HILBERT_BITS - 1)).astype(np.int64).T
    for bit in reversed(range(_HILBERT_BITS)):
        east, north = x >> bit & 1, y >> bit & 1
        numbers = numbers << 2 | (3 * east) ^ north
        # The curve runs through the two southern quarters mirrored in a diagonal.
        mirror = -(east & ~north)
        x, y = np.where(north, x, y ^ mirror), np.where(north, y, x ^ mirror)
    return numbers
