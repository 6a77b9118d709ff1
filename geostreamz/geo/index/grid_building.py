"""Fences drawn onto grids: the choice of a cell size, and the masks of each cell."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.index.grid import SIDE, Bits, Grid, GridFrame
from geostreamz.geo.linework import edges, simple_parts, spread

_FEWEST_CELLS = 1 << 14
_MOST_CELLS = 1 << 20
_CELLS_AT_ONCE = 1 << 14
_MOST_CELLS_OF_A_PART = 1 << 17
# Walking this many sub-cells of boundary costs as much as one cell.
_STEPS_PER_CELL = 16
# In sub-cells. The margin is far wider than any rounding, since no sub-cell is smaller than
# _FINEST times the largest coordinate. A step and its two margins span under one sub-cell.
_MARGIN = 1e-3
_STEP = 0.99
_FINEST = 1e-9
_MOST_SMALL_FENCES_IN_A_CELL = 4


@dataclass(frozen=True)
class _Parts:
    """The single points, lines and polygons of fences, in the fences' order."""

    shapes: Shapes
    fences: Integers
    bounds: Floats
    lengths: Floats

    def __getitem__(self, chosen: Flags | Integers) -> Self:
        return type(self)(self.shapes[chosen], self.fences[chosen], self.bounds[chosen], self.lengths[chosen])

    def costs(self, cell: float) -> Floats:
        """Return the work of drawing each part, in cells."""
        west, south, east, north = self.bounds.T
        covered = ((east - west) / cell + 1) * ((north - south) / cell + 1)
        return np.asarray(np.maximum(covered, self.lengths * SIDE / cell / _STEPS_PER_CELL))


def cell_budget(shapes: Shapes) -> int:
    """Return how many cells the grid of these shapes may have, which bounds its time and memory."""
    wanted = 6 * int(shapely.get_num_coordinates(shapes).sum())
    return max(_FEWEST_CELLS, min(wanted, _MOST_CELLS), 4 * len(shapes))


def build_grids(shapes: Shapes) -> Generator[None, None, list[Grid]]:
    """Return grids that hold each fence once: one grid, unless fences differ greatly in size.

    It yields after each slice of the work, so that the caller can answer questions in between.
    """
    members, fences = simple_parts(shapes)
    parts = _Parts(members, fences, shapely.bounds(members), shapely.length(members))
    grids = []
    while len(parts.shapes):
        yield
        cell = _cell_size(parts)
        yield
        finer = _crowded_small_fences(parts, cell)
        grids.append((yield from _draw(parts[~finer], cell)))
        parts = parts[finer]
    return grids


def _cell_size(parts: _Parts) -> float:
    """Return about the smallest cell that keeps to the budget."""
    budget = cell_budget(parts.shapes)
    largest = max(float(np.abs(parts.bounds).max()), 1.0)
    small, large = largest * _FINEST * SIDE, largest * 1e6
    while large > small * 1.02:
        middle = (small * large) ** 0.5
        costs = parts.costs(middle)
        fits = costs.sum() <= budget and costs.max() <= _MOST_CELLS_OF_A_PART
        small, large = (small, middle) if fits else (middle, large)
    return float(large)


def _crowded_small_fences(parts: _Parts, cell: float) -> Flags:
    """Mark the fences to leave for a finer grid: shops, say, among countries."""
    sizes = np.zeros(parts.fences[-1] + 1)
    np.maximum.at(sizes, parts.fences, (parts.bounds[:, 2:] - parts.bounds[:, :2]).max(axis=1))
    small: Flags = sizes[parts.fences] < cell / 2
    column, row = np.floor(parts.bounds[small, :2] / cell).astype(np.int64).T
    _, crowds = np.unique((row << 32) + column, return_counts=True)
    if small.all() or crowds.max(initial=0) <= _MOST_SMALL_FENCES_IN_A_CELL:
        return np.zeros_like(small)
    return small


def _draw(parts: _Parts, cell: float) -> Generator[None, None, Grid]:
    west, south = parts.bounds[:, :2].min(axis=0) - 2 * cell
    columns, rows = (parts.bounds[:, 2:].max(axis=0) - (west, south)) // cell + 3
    frame = GridFrame(float(west), float(south), SIDE / cell, int(columns), int(rows))
    chunks = np.cumsum(parts.costs(cell)) // _CELLS_AT_ONCE
    drawn = []
    for chunk in np.split(np.arange(len(chunks)), np.flatnonzero(np.diff(chunks)) + 1):
        drawn.append(_Raster(parts[chunk], frame).entries())
        yield
    cells, fences, inside, touched = map(np.concatenate, zip(*drawn, strict=True))
    drawn.clear()
    grid = Grid(frame)
    yield from grid.fill(cells, fences, inside, touched)
    return grid


class _Raster:
    """The sub-cells of each part's box of cells, row by row, one box after another in a flat array."""

    def __init__(self, parts: _Parts, frame: GridFrame) -> None:
        self._parts = parts
        self._frame = frame
        # The first and last sub-cell of each row reach past the part, so are touched or outside it.
        self._corners = ((self._on_grid(parts.bounds[:, :2]) - 2 * _MARGIN) // SIDE).astype(np.int64)
        far_corners = ((self._on_grid(parts.bounds[:, 2:]) + 2 * _MARGIN) // SIDE).astype(np.int64)
        self._widths, heights = (far_corners - self._corners + 1).T
        self._cell_counts = self._widths * heights
        self._offsets = np.append(0, np.cumsum(self._cell_counts)) * SIDE**2

    def entries(self) -> tuple[Integers, Integers, Bits, Bits]:
        """Return the cell, the fence and the two masks of each cell that a part reaches."""
        touched = self._touched()
        part, within = spread(self._cell_counts)
        width = self._widths[part]
        row, column = np.divmod(within, width)
        # Packed, a byte is one row of a cell's sub-cells, and the next row is `width` bytes on.
        first_bytes = self._offsets[part] // SIDE + row * SIDE * width + column
        cell_bytes = first_bytes[:, None] + np.arange(SIDE) * width[:, None]
        inside_bits, touched_bits = (
            np.packbits(marks, bitorder="little")[cell_bytes].view("<u8").ravel()
            for marks in (self._inside(touched), touched)
        )
        cells = (row + self._corners[part, 1]) * self._frame.columns + column + self._corners[part, 0]
        used = (inside_bits | touched_bits) != 0
        return cells[used], self._parts.fences[part[used]], inside_bits[used], touched_bits[used]

    def _on_grid(self, points: Floats) -> Floats:
        return (points - (self._frame.west, self._frame.south)) * self._frame.scale

    def _touched(self) -> Flags:
        """Walk each edge in short steps, and mark the corners of each step's box."""
        start, end, part = edges(self._parts.shapes)
        start, end = (self._on_grid(points) - self._corners[part] * SIDE for points in (start, end))
        counts = (np.abs(end - start).max(axis=1) / _STEP).astype(np.int64) + 1
        edge, step = spread(counts)
        reach = []
        for axis in (0, 1):
            stride = (end[:, axis] - start[:, axis]) / counts
            middle = start[:, axis][edge] + stride[edge] * (step + 0.5)
            half = (np.abs(stride) / 2 + _MARGIN)[edge]
            reach.append([(middle - half).astype(np.int64), (middle + half).astype(np.int64)])
        offsets, row_lengths = self._offsets[part][edge], (self._widths[part] * SIDE)[edge]
        touched = np.zeros(self._offsets[-1], bool)
        for row in reach[1]:
            row_starts = offsets + row * row_lengths
            for column in reach[0]:
                touched[row_starts + column] = True
        return touched

    def _inside(self, touched: Flags) -> Flags:
        """Ask GEOS about one point in each run of untouched sub-cells, since a run is all in or all out."""
        borders = np.concatenate([[0], np.flatnonzero(touched[1:] != touched[:-1]) + 1, [len(touched)]])
        lengths = np.diff(borders)
        runs = np.flatnonzero(~touched[borders[:-1]])
        part = np.searchsorted(self._offsets, borders[runs], side="right") - 1
        row_lengths = self._widths[part] * SIDE
        row, column = np.divmod(borders[runs] - self._offsets[part], row_lengths)
        enclosed = (column > 0) & (column + lengths[runs] < row_lengths)
        runs, part, row, column = runs[enclosed], part[enclosed], row[enclosed], column[enclosed]
        x = self._frame.west + (self._corners[part, 0] * SIDE + column + 0.5) / self._frame.scale
        y = self._frame.south + (self._corners[part, 1] * SIDE + row + 0.5) / self._frame.scale
        # Copies, because prepared shapes cannot be shared with the threads that are answering.
        copies = shapely.force_2d(self._parts.shapes)
        shapely.prepare(copies)
        filled = np.zeros(len(lengths), bool)
        filled[runs] = shapely.intersects_xy(copies[part], x, y)
        return np.repeat(filled, lengths)
