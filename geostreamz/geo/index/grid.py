"""A two-level grid that answers most point-in-fence questions by looking up one bit.

Each cell lists the parts of fences that reach it. Each entry has two masks over the cell's 8 x 8 sub-cells:
those that the part reaches, and those of them that its boundary touches. With 4 x 4, a part
whose edge runs through the third column has

    reached  1 1 1 0      touched  0 0 1 0
             1 1 1 0               0 0 1 0      and so on for the other rows.

A point in a touched sub-cell counts the edges to its east, in whole *units*, of which a sub-cell is 1,024 wide.
Rounding to units moves nothing by as much as `MARGIN`. GEOS is asked about a point that is so near an edge,
so no predicate of ours decides a close call.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geostreamz.compiled import compiled
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags

Pairs = tuple[Integers, Integers]
"""Rows, and for each the position of a fence."""
Holds = Callable[[Integers, Floats, Floats], Flags]
"""Tells whether each fence holds its point."""
Int32s = NDArray[np.int32]

SUB_CELL_BITS = 10
CELL_BITS = SUB_CELL_BITS + 3
"""A cell is two to this power of units wide."""
MARGIN = 2
"""Units."""
REACHED, TOUCHED, FENCE_AND_CHAIN = range(3)
"""The columns of an entry. They are side by side, so that it costs one fetch from memory."""
FIRST, LAST, NEXT, ENCLOSES = range(4)
"""The columns of a chain: a stretch of one line's vertices. An entry's chains hold each edge that is level with it."""
_MOST_DENSE_CELLS = 1 << 21
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)
_POINTS_IN_A_BLOCK = 512


def in_order(found: Sequence[Pairs]) -> Pairs:
    """Join lists of pairs, sorted by row and then by fence."""
    keys = np.concatenate([(rows << 32) | fences for rows, fences in found])
    keys.sort()
    return keys >> 32, keys & 0xFFFFFFFF


@dataclass(frozen=True)
class GridFrame:
    """The place of a grid: its corner, its units to one of the CRS, and its size in cells."""

    west: float
    south: float
    scale: float
    columns: int
    rows: int


class Grid:
    """The entries of a grid, listed by bucket: a cell, or a hash of it where most cells are empty.

    `vertices` are in units, less their high bits, which the difference between near places does not need.
    """

    def __init__(self, frame: GridFrame, vertices: Int32s, chains: Int32s) -> None:
        self._corner_and_scale = frame.west, frame.south, frame.scale
        self._size = frame.columns, frame.rows
        self._vertices, self._chains = vertices, chains
        self._hash_bits = 0

    def fill(self, cells: Integers, entries: Integers) -> Iterator[None]:
        """Take all its entries, in the order of their fences, and yield after each slice of the work."""
        buckets, bucket_count = cells, self._size[0] * self._size[1]
        if bucket_count > max(_MOST_DENSE_CELLS, 4 * len(cells)):
            self._hash_bits = (2 * len(cells)).bit_length()
            bucket_count = 1 << self._hash_bits
            buckets = (cells * _GOLDEN_RATIO) >> (64 - self._hash_bits) & (bucket_count - 1)
        order = np.sort(buckets << 32 | np.arange(len(cells))) & 0xFFFFFFFF
        yield
        self._entries = entries.take(order, axis=0)
        self._cells = cells.take(order if self._hash_bits else order[:0])
        yield
        self._starts = np.zeros(bucket_count + 1, np.int32)
        counts = np.bincount(buckets, minlength=bucket_count)
        np.cumsum(counts, out=self._starts[1:], dtype=np.int32)
        self.depth = int(counts.max())
        """A number of fences that no point is in more than."""
        self._look_up = compiled(
            _look_up,
            "(Array(f8, 1, 'C', True), Array(f8, 1, 'C', True), UniTuple(f8, 3), UniTuple(i8, 2), i8,"
            "i4[::1], i8[::1], i8[:, ::1], i4[:, ::1], i4[:, ::1], i8[::1], i8[::1])",
        )

    def locate(self, x: Floats, y: Floats, holds: Holds) -> Pairs:
        """Return the sorted pairs of row and fence, asking `holds` about points on or next to an edge."""
        x, y = np.ascontiguousarray(x, np.float64), np.ascontiguousarray(y, np.float64)
        lists = self._starts, self._cells, self._entries, self._chains, self._vertices
        count, room, doubts = 2 * len(x) + 16, -1, 0
        while count > room:
            room = count
            rows, fences = np.empty(room + 1, np.int64), np.empty(room + 1, np.int64)
            count, doubts = self._look_up(
                x, y, self._corner_and_scale, self._size, self._hash_bits, *lists, rows, fences
            )
        rows, fences = rows[:count], fences[:count]
        if not doubts:
            return rows, fences
        close = np.flatnonzero(fences < 0)
        fences[close] = ~fences[close]
        outside = close[~holds(fences[close], x[rows[close]], y[rows[close]])]
        return (np.delete(rows, outside), np.delete(fences, outside)) if len(outside) else (rows, fences)


def _look_up(
    x: Floats,
    y: Floats,
    corner_and_scale: tuple[float, float, float],
    size: tuple[int, int],
    hash_bits: int,
    starts: Int32s,
    cells: Integers,
    entries: Integers,
    chains: Int32s,
    vertices: Int32s,
    rows: Integers,
    fences: Integers,
) -> tuple[int, int]:
    """Write the pairs, with ``~fence`` for a close call. Return how many there are, and how many are close.

    If `rows` has no room to spare, return instead a number of pairs that is enough.
    """
    west, south, scale = corner_and_scale
    width, height = float(size[0] << CELL_BITS), float(size[1] << CELL_BITS)
    # Each pass over a block fetches from one list, with no branch on what it gets, so that the fetches overlap.
    # Unsigned indices spare numba's test for negative ones.
    block = np.empty((_POINTS_IN_A_BLOCK, 4), np.int64)  # a point's row, its units east and north, and its bucket
    spans = np.empty((_POINTS_IN_A_BLOCK, 2), np.uint32)  # its first entry, and their end
    fetched = np.empty(_POINTS_IN_A_BLOCK, np.int64)  # written only to bring what the next pass reads into the cache
    count = doubts = needed = 0
    for begin in range(0, len(x), _POINTS_IN_A_BLOCK):
        points, listed = 0, 0
        for row in range(np.uint64(begin), np.uint64(min(begin + _POINTS_IN_A_BLOCK, len(x)))):
            across, up = (x[row] - west) * scale, (y[row] - south) * scale
            if 0 <= across < width and 0 <= up < height:
                east, north = int(across), int(up)
                bucket = (north >> CELL_BITS) * size[0] + (east >> CELL_BITS)
                if hash_bits:
                    bucket = (bucket * _GOLDEN_RATIO) >> (64 - hash_bits) & ((1 << hash_bits) - 1)
                block[points, 0], block[points, 1], block[points, 2], block[points, 3] = row, east, north, bucket
                points += 1
        for point in range(points):
            first, end = starts[np.uint64(block[point, 3])], starts[np.uint64(block[point, 3] + 1)]
            spans[point, 0], spans[point, 1] = first, end
            listed += end - first
        needed = listed + (needed if needed >= len(rows) else count)
        if needed >= len(rows):
            continue

        last_entry = np.uint32(len(entries) - 1)
        for point in range(points if listed else 0):
            first, end = min(spans[point, 0], last_entry), min(spans[point, 1], last_entry)
            fetched[point] = entries[first, REACHED] ^ entries[end, REACHED]
        found = np.uint64(count)
        for point in range(points):
            east, north = block[point, 1], block[point, 2]
            bit = (north >> SUB_CELL_BITS & 7) << 3 | (east >> SUB_CELL_BITS & 7)
            cell = (north >> CELL_BITS) * size[0] + (east >> CELL_BITS)
            for entry in range(spans[point, 0], spans[point, 1]):
                touched = entries[entry, TOUCHED] >> bit & 1
                rows[found], fences[found] = point << 1 | touched, entries[entry, FENCE_AND_CHAIN]
                found += np.uint64(entries[entry, REACHED] >> bit & (not hash_bits or cells[entry] == cell))

        for pair in range(np.uint64(count), found):
            chain = (fences[pair] & 0xFFFFFFFF) * (rows[pair] & 1)
            first, end = np.uint32(chains[np.uint32(chain), FIRST]), np.uint32(chains[np.uint32(chain), LAST])
            fetched[0] ^= vertices[first, 0] ^ vertices[(first + end) >> np.uint32(1), 0] ^ vertices[end, 0]
        last_point = last_fence = -1
        for pair in range(np.uint64(count), found):
            point, fence, chain = rows[pair] >> 1, fences[pair] >> 32, fences[pair] & 0xFFFFFFFF
            if point == last_point and fence == last_fence:
                continue
            inside, close = True, False
            if rows[pair] & 1:
                inside, east, north = False, block[point, 1], block[point, 2]
                while chain >= 0:
                    crossings = 0
                    for vertex in range(np.uint32(chains[chain, FIRST]), np.uint32(chains[chain, LAST])):
                        from_x, from_y = np.int32(vertices[vertex, 0] - east), np.int32(vertices[vertex, 1] - north)
                        after = vertex + np.uint32(1)
                        to_x, to_y = np.int32(vertices[after, 0] - east), np.int32(vertices[after, 1] - north)
                        if (min(from_y, to_y) > MARGIN) | (max(from_y, to_y) < -MARGIN):
                            continue
                        turn = int(from_x) * int(to_y) - int(from_y) * int(to_x)
                        if abs(turn) <= MARGIN * (abs(int(to_x) - int(from_x)) + abs(int(to_y) - int(from_y))):
                            close |= bool(min(from_x, to_x) <= MARGIN and max(from_x, to_x) >= -MARGIN)
                        crossings += ((from_y > 0) != (to_y > 0)) & ((turn > 0) == (to_y > 0))
                    inside ^= (crossings & chains[chain, ENCLOSES]) != 0
                    chain = chains[chain, NEXT]
            if inside or close:
                rows[count], fences[count] = block[point, 0], ~fence if close else fence
                last_point, last_fence = point, fence
                count += 1
                doubts += close
    return needed if needed >= len(rows) else count, doubts
