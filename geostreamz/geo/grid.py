"""A two-level grid that answers most point-in-fence questions by looking up one bit.

Each cell lists the fences that reach it. Each entry has two masks over the cell's 8 x 8 sub-cells:
those that the fence reaches, and those of them that its boundary touches. With 4 x 4, a fence
whose edge runs through the third column has

    reached  1 1 1 0      touched  0 0 1 0
             1 1 1 0               0 0 1 0      and so on for the other rows.

Only a point in a touched sub-cell goes to GEOS, so no predicate of ours decides a close call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geostreamz.geo.linework import Floats, Mask, Positions

Pairs = tuple[Positions, Positions]
"""Rows, and for each the position of a fence."""
Bits = NDArray[np.uint64]

SIDE = 8
"""Sub-cells along the side of a cell."""
_MOST_DENSE_CELLS = 1 << 21
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def in_order(found: Sequence[Pairs]) -> Pairs:
    """Join lists of pairs, sorted by row and then by fence."""
    keys = np.concatenate([(rows << 32) | fences for rows, fences in found])
    keys.sort()
    return keys >> 32, keys & 0xFFFFFFFF


@dataclass(frozen=True)
class Frame:
    """Where a grid lies: its corner, sub-cells per unit of the CRS, and its size in cells."""

    west: float
    south: float
    scale: float
    columns: int
    rows: int


class Grid:
    """The entries of a grid, listed by bucket: a cell, or a hash of it where most cells are empty."""

    def __init__(self, frame: Frame, cells: Positions, fences: Positions, inside: Bits, touched: Bits) -> None:
        """Take entries in the order of their fences. A fence may have one for each part in a cell."""
        self._frame = frame
        self._hash_bits = 0
        if frame.columns * frame.rows > max(_MOST_DENSE_CELLS, 4 * len(cells)):
            self._hash_bits = (2 * len(cells)).bit_length()
        order = np.argsort(cells, kind="stable")
        cells, fences = cells[order], fences[order]
        first = np.flatnonzero(np.append(True, (cells[1:] != cells[:-1]) | (fences[1:] != fences[:-1])))
        inside, touched = (np.bitwise_or.reduceat(bits[order], first) for bits in (inside, touched))
        buckets = self._buckets(cells[first])
        order = np.argsort(buckets, kind="stable")
        self._cells = cells[first[order]] if self._hash_bits else None
        self._fences = fences[first[order]].astype(np.int32)
        self._reached = (inside | touched)[order]
        self._touched = (touched & ~inside)[order]
        bucket_count = 1 << self._hash_bits if self._hash_bits else frame.columns * frame.rows
        self._starts = np.zeros(bucket_count + 1, np.int32)
        np.cumsum(np.bincount(buckets, minlength=bucket_count), out=self._starts[1:])

    def locate(self, x: Floats, y: Floats, holds: Callable[[Positions, Floats, Floats], Mask]) -> Pairs:
        """Return the sorted pairs of row and fence, asking `holds` about points near a boundary."""
        frame = self._frame
        with np.errstate(over="ignore"):
            across, up = (x - frame.west) * frame.scale, (y - frame.south) * frame.scale
        on_grid = (across >= 0) & (across < frame.columns * SIDE) & (up >= 0) & (up < frame.rows * SIDE)
        rows = on_grid.nonzero()[0]
        if len(rows) < len(x):
            across, up = across[rows], up[rows]
        sub_column, sub_row = across.astype(np.int64), up.astype(np.int64)
        cells = (sub_row >> 3) * frame.columns + (sub_column >> 3)
        bits = (1 << ((sub_row & 7) << 3 | sub_column & 7)).view(np.uint64)

        buckets = self._buckets(cells)
        ends = self._starts[1:].take(buckets)
        counts = ends - self._starts.take(buckets)
        points = np.arange(len(rows)).repeat(counts)
        entries = np.arange(len(points)) + (ends - counts.cumsum()).take(points)

        bits = bits.take(points)
        reached = (self._reached.take(entries) & bits) != 0
        if self._cells is not None:
            reached &= self._cells.take(entries) == cells.take(points)
        kept = reached.nonzero()[0]
        entries = entries.take(kept)
        rows, fences = rows.take(points.take(kept)), self._fences.take(entries).astype(np.int64)

        close = ((self._touched.take(entries) & bits.take(kept)) != 0).nonzero()[0]
        if not len(close):
            return rows, fences
        inside = np.ones(len(rows), bool)
        inside[close] = holds(fences[close], x[rows[close]], y[rows[close]])
        return rows[inside], fences[inside]

    def _buckets(self, cells: Positions) -> Positions:
        if not self._hash_bits:
            return cells
        return ((cells.view(np.uint64) * _GOLDEN_RATIO) >> np.uint64(64 - self._hash_bits)).view(np.int64)
