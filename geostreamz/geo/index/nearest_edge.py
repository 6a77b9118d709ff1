"""Which of many shapes has the nearest edge, in metres on the ellipsoid."""

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.geodesy.edge_tree import EdgeTree
from geostreamz.geo.geodesy.measures import on_globe, outlines

_HILBERT_BITS = 20
_COPIES_KEPT = 4  # of the edges, in the trees of sets of shapes that are usable by turns


class NearIndex:
    """An index of shapes in WGS 84 degrees, cut at the antimeridian. It knows edges, not what they enclose."""

    def __init__(self, shapes: Shapes, groups: Integers | None = None) -> None:
        """With `groups`, a row is measured only against the shapes with its own number, unless that is -1."""
        start, end, owners = outlines(np.where(on_globe(shapes), shapes, np.array(None)))
        order = np.argsort(along_hilbert_curve((start + end) / 2), kind="stable")
        self._edges = start[order], end[order], owners[order]
        self._groups = np.zeros(len(shapes), np.int64) if groups is None else groups
        self._trees: dict[bytes, tuple[EdgeTree | None, Integers]] = {}
        self._edges_in_trees = 0

    def nearest(
        self, start: Floats, end: Floats, rows: Integers, usable: Flags, limit: float, groups: Integers | None = None
    ) -> tuple[Integers, Integers, Floats]:
        """Find the nearest of the `usable` shapes for each row, whose edges are as `outlines` gives them.

        Return the rows that have one within `limit` metres, that shape, and the metres. A tie goes to the earlier.
        """
        tree, roots = self._tree_of(usable)
        own = np.zeros(rows.max(initial=0) + 1, np.int64) if groups is None else roots[groups]
        if groups is not None:
            asking = own[rows] >= 0
            start, end, rows = start[asking], end[asking], rows[asking]
        if tree is None or not len(rows):
            return rows[:0], rows[:0], np.empty(0)
        metres, owners = tree.gaps(start, end, rows, own, limit)
        rows = np.flatnonzero(np.isfinite(metres) & (metres <= limit))
        return rows, owners[rows], metres[rows]

    def _tree_of(self, usable: Flags) -> tuple[EdgeTree | None, Integers]:
        """Return a tree of some shapes, and the number there of each group, or -1."""
        if (key := np.packbits(usable).tobytes()) not in self._trees:
            start, end, owners = self._edges
            if self._edges_in_trees > _COPIES_KEPT * len(owners):
                self._trees, self._edges_in_trees = {}, 0
            kept = usable[owners] & (self._groups[owners] >= 0)
            present, numbers = np.unique(self._groups[owners[kept]], return_inverse=True)
            roots = np.full(self._groups.max(initial=0) + 2, -1)
            roots[present] = np.arange(len(present))
            self._trees[key] = EdgeTree(start[kept], end[kept], numbers, owners[kept]) if kept.any() else None, roots
            self._edges_in_trees += len(numbers) + 1
        return self._trees[key]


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
