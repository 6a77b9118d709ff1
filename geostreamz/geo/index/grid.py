"""A two-level grid that answers most point-in-fence questions by looking up one bit.

Each cell lists the fences that reach it. Each entry has two masks over the cell's 8 x 8 sub-cells:
those that the fence reaches, and those of them that its boundary touches. With 4 x 4, a fence
whose edge runs through the third column has

    reached  1 1 1 0      touched  0 0 1 0
             1 1 1 0               0 0 1 0      and so on for the other rows.

Only a point in a touched sub-cell is asked about, so no predicate of ours decides a close call.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags

Pairs = tuple[Integers, Integers]
"""Rows, and for each the position of a fence."""
Bits = NDArray[np.uint64]
Holds = Callable[[Integers, Floats, Floats], Flags]
"""Tells whether each fence holds its point."""

SIDE = 8
"""Sub-cells along the side of a cell."""
_REACHED, _TOUCHED, _FENCE = range(3)
_NONE, _MIXED = -1, -2
_WORTH_VERDICTS = 500  # points
_MOST_DENSE_CELLS = 1 << 21
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def in_order(found: Sequence[Pairs]) -> Pairs:
    """Join lists of pairs, sorted by row and then by fence."""
    keys = np.concatenate([(rows << 32) | fences for rows, fences in found])
    keys.sort()
    return keys >> 32, keys & 0xFFFFFFFF


@dataclass(frozen=True)
class GridFrame:
    """The place of a grid: its corner, sub-cells per unit of the CRS, and its size in cells."""

    west: float
    south: float
    scale: float
    columns: int
    rows: int


class Grid:
    """The entries of a grid, listed by bucket: a cell, or a hash of it where most cells are empty."""

    def __init__(self, frame: GridFrame) -> None:
        self._frame = frame
        self._hash_bits = 0

    def fill(self, cells: Integers, fences: Integers, inside: Bits, touched: Bits) -> Iterator[None]:
        """Take all its entries, in the order of their fences, and yield after each slice of the work.

        A fence may have an entry for each of its parts in a cell.
        """
        frame = self._frame
        if frame.columns * frame.rows > max(_MOST_DENSE_CELLS, 4 * len(cells)):
            self._hash_bits = (2 * len(cells)).bit_length()
        order = np.argsort(cells, kind="stable")
        yield
        cells, fences = cells[order], fences[order]
        first = np.flatnonzero(np.append(True, (cells[1:] != cells[:-1]) | (fences[1:] != fences[:-1])))
        inside, touched = (np.bitwise_or.reduceat(bits[order], first) for bits in (inside, touched))
        yield
        buckets = self._buckets(cells[first])
        order = np.argsort(buckets, kind="stable")
        self._cells = cells[first[order]] if self._hash_bits else None
        yield
        # Side by side, so that an entry costs one fetch from memory.
        columns = [inside | touched, touched & ~inside, fences[first].view(np.uint64)]
        self._entries = np.column_stack(columns)[order].view(np.int64)
        yield
        bucket_count = 1 << self._hash_bits if self._hash_bits else frame.columns * frame.rows
        counts = np.bincount(buckets, minlength=bucket_count)
        self._starts = np.append(0, np.cumsum(counts)).astype(np.int32)
        self._verdicts = None if self._hash_bits else self._verdicts_of(counts)

    def _verdicts_of(self, counts: Integers) -> NDArray[np.int32] | None:
        """Return for each cell the one fence that covers it, `_NONE` or `_MIXED`, if that settles most cells in use."""
        verdicts = np.where(counts == 0, _NONE, _MIXED).astype(np.int32)
        lone = np.flatnonzero(counts == 1)
        entries = self._entries[self._starts[lone]]
        covered = (entries[:, _REACHED] == -1) & (entries[:, _TOUCHED] == 0)
        verdicts[lone[covered]] = entries[covered, _FENCE]
        return verdicts if 2 * np.count_nonzero(covered) > np.count_nonzero(counts) else None

    def locate(self, x: Floats, y: Floats, holds: Holds) -> Pairs:
        """Return the sorted pairs of row and fence, asking `holds` about points near a boundary."""
        frame = self._frame
        with np.errstate(over="ignore"):
            across, up = (x - frame.west) * frame.scale, (y - frame.south) * frame.scale
        # The cells along the frame's sides are empty, so they can stand for all that is beyond them, and for NaN.
        sub_columns = np.fmin(np.fmax(across, 0, out=across), frame.columns * SIDE - 1, out=across).astype(np.int64)
        sub_rows = np.fmin(np.fmax(up, 0, out=up), frame.rows * SIDE - 1, out=up).astype(np.int64)
        cells = (sub_rows >> 3) * frame.columns + (sub_columns >> 3)
        if self._verdicts is None or len(x) < _WORTH_VERDICTS:
            return self._by_sub_cell(cells, sub_columns, sub_rows, x, y, holds)
        verdicts = self._verdicts.take(cells)
        mixed = (verdicts == _MIXED).nonzero()[0]
        places = cells.take(mixed), sub_columns.take(mixed), sub_rows.take(mixed)
        rows, fences = self._by_sub_cell(*places, x.take(mixed), y.take(mixed), holds)
        if (rows[1:] == rows[:-1]).any():
            settled = (verdicts >= 0).nonzero()[0]
            return in_order([(settled, verdicts.take(settled)), (mixed.take(rows), fences)])
        verdicts[mixed.take(rows)] = fences
        rows = (verdicts >= 0).nonzero()[0]
        return rows, verdicts.take(rows).astype(np.int64)

    def _by_sub_cell(
        self, cells: Integers, sub_columns: Integers, sub_rows: Integers, x: Floats, y: Floats, holds: Holds
    ) -> Pairs:
        buckets = self._buckets(cells)
        ends = self._starts[1:].take(buckets)
        counts = ends - self._starts.take(buckets)
        rows = np.arange(len(cells)).repeat(counts)
        places = np.arange(len(rows)) + (ends - counts.cumsum()).take(rows)
        entries = self._entries.take(places, axis=0)

        bits = (1 << ((sub_rows & 7) << 3 | sub_columns & 7)).take(rows)
        inside = (entries[:, _REACHED] & bits) != 0
        touched = (entries[:, _TOUCHED] & bits) != 0
        if self._cells is not None:
            own = self._cells.take(places) == cells.take(rows)
            inside, touched = inside & own, touched & own
        fences = entries[:, _FENCE]
        if len(close := touched.nonzero()[0]):
            near = rows.take(close)
            inside[close] = holds(fences[close], x.take(near), y.take(near))
        kept = inside.nonzero()[0]
        return rows.take(kept), fences[kept]

    def _buckets(self, cells: Integers) -> Integers:
        if not self._hash_bits:
            return cells
        return ((cells.view(np.uint64) * _GOLDEN_RATIO) >> np.uint64(64 - self._hash_bits)).view(np.int64)
