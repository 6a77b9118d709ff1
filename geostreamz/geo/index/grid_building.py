"""Fences drawn onto grids: the choice of a cell size, and the masks of each cell."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import shapely

from geostreamz.compiled import compiled
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.index.grid import (
    CELL_BITS,
    ENCLOSES,
    FENCE_AND_CHAIN,
    FIRST,
    LAST,
    MARGIN,
    NEXT,
    REACHED,
    SUB_CELL_BITS,
    TOUCHED,
    Grid,
    GridFrame,
    Int32s,
)
from geostreamz.geo.linework import simple_parts

_FEWEST_CELLS = 1 << 14
_MOST_CELLS = 1 << 19
_CELLS_AT_ONCE = 1 << 14
# So that the width of a part in units has 30 bits at most.
_MOST_CELLS_OF_A_PART = 1 << 17
# Walking this many cells of boundary costs as much as filling one.
_WALKED_PER_CELL = 4
# No cell is smaller than this share of the largest coordinate, so a unit is far wider than a float's rounding.
_FINEST = 1e-8
_MOST_SMALL_FENCES_IN_A_CELL = 4
_VERTICES_IN_A_BAND = 20
_EACH_ROW = 0x0101010101010101  # times a byte, that byte in each row of a mask


@dataclass(frozen=True)
class _Parts:
    """The single points, lines and polygons of fences, in the fences' order."""

    shapes: Shapes
    fences: Integers
    bounds: Floats
    lengths: Floats
    vertex_counts: Integers

    def __getitem__(self, chosen: Flags | slice) -> Self:
        return type(self)(*(column[chosen] for column in vars(self).values()))

    def costs(self) -> tuple[Floats, Floats]:
        """Return the a and b by which drawing each part costs ``a / cell**2 + b / cell + 1`` cells."""
        west, south, east, north = self.bounds.T
        return (east - west) * (north - south), east - west + north - south + self.lengths / _WALKED_PER_CELL


def build_grids(shapes: Shapes) -> Generator[None, None, list[Grid]]:
    """Return grids that hold each fence once: one grid, unless fences differ greatly in size.

    It yields after each slice of the work, so that the caller can answer questions in between.
    """
    members, fences = simple_parts(shapes)
    yield
    counts = shapely.get_num_coordinates(members).astype(np.int64)
    parts = _Parts(members, fences, shapely.bounds(members), shapely.length(members), counts)
    grids = []
    while len(parts.shapes):
        yield
        cell = _cell_size(parts)
        finer = _crowded_small_fences(parts, cell)
        grids.append((yield from _draw(parts[~finer] if finer.any() else parts, cell)))
        parts = parts[finer]
    return grids


def _cell_size(parts: _Parts) -> float:
    """Return the smallest cell that keeps to a budget of cells, which bounds the grid's time and memory."""

    def costing(a: Floats, b: Floats, cells: int) -> float:
        return float(np.max(b + np.sqrt(b * b + 4 * a * cells))) / (2 * cells)

    count, (a, b) = len(parts.shapes), parts.costs()
    budget = max(_FEWEST_CELLS, min(2 * int(parts.vertex_counts.sum()), _MOST_CELLS), 4 * count)
    finest = max(float(np.abs(parts.bounds).max()), 1.0) * _FINEST
    return max(finest, costing(a.sum(), b.sum(), budget - count), costing(a, b, _MOST_CELLS_OF_A_PART))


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
    corner = parts.bounds[:, :2].min(axis=0) - 2 * cell
    columns, rows = (parts.bounds[:, 2:].max(axis=0) - corner) // cell + 3
    frame = GridFrame(float(corner[0]), float(corner[1]), (1 << CELL_BITS) / cell, int(columns), int(rows))
    units = ((parts.bounds - np.tile(corner, 2)) * frame.scale).astype(np.int64)
    boxes = (units + np.array([-2, -2, 2, 2]) * MARGIN) >> CELL_BITS
    boxes[:, 2:] += 1 - boxes[:, :2]
    areas, walks = boxes[:, 2] * boxes[:, 3], (parts.lengths / cell).astype(np.int64) + 1
    # These two are as long as they could need to be. Memory that is never written to costs nothing.
    cells, entries = np.empty(areas.sum(), np.int64), np.empty((areas.sum(), 3), np.int64)
    vertices, chains = np.empty((parts.vertex_counts.sum() + len(areas), 2), np.int32), []
    counts = np.zeros(3, np.int64)
    draw = compiled(
        _draw_parts,
        "(f8[:, ::1], b1[::1], i8[:, ::1], UniTuple(f8, 3), i8, i8[::1], i8[::1], i8[:, ::1], i4[:, ::1], i4[:, ::1])",
    )
    slices = np.cumsum(areas + walks + parts.vertex_counts // 4) // _CELLS_AT_ONCE
    for begin, end in pairwise([0, *(np.flatnonzero(np.diff(slices)) + 1), len(slices)]):
        some = parts[begin:end]
        places, encloses = shapely.get_coordinates(some.shapes), shapely.get_dimensions(some.shapes) == 2
        listed = np.column_stack([boxes[begin:end], some.vertex_counts, some.fences, encloses])
        room = np.empty((3 * len(places) + walks[begin:end].sum(), 4), np.int32)
        place = frame.west, frame.south, frame.scale
        made = draw(places, _line_ends(some), listed, place, frame.columns, counts, cells, entries, vertices, room)
        chains.append(room[:made].copy())
        yield
    grid = Grid(frame, vertices[: counts[1]], np.concatenate(chains))
    yield from grid.fill(cells[: counts[0]], entries[: counts[0]])
    return grid


def _line_ends(parts: _Parts) -> Flags:
    """Mark the last vertex of each point, line and ring."""
    ends = np.cumsum(parts.vertex_counts)
    last = np.zeros(ends[-1], bool)
    last[ends - 1] = True
    if len(holed := np.flatnonzero(shapely.get_num_interior_rings(parts.shapes))):
        rings, polygons = shapely.get_rings(parts.shapes[holed], return_index=True)
        skipped = ends[holed] - np.cumsum(parts.vertex_counts[holed])
        last[np.cumsum(shapely.get_num_coordinates(rings)) + skipped[polygons] - 1] = True
    return last


def _draw_parts(
    places: Floats,
    line_ends: Flags,
    parts: Integers,
    corner_and_scale: tuple[float, float, float],
    columns: int,
    counts: Integers,
    cells: Integers,
    entries: Integers,
    vertices: Int32s,
    chains: Int32s,
) -> int:
    """Add the entries and vertices of some parts, and write their chains. Return the number of those.

    A part is its box of cells (column, row, width, height), its number of vertices, its fence, and whether it is a
    polygon. `counts` has the grid's entries, vertices and chains so far.
    """
    west, south, scale = corner_and_scale
    entry, vertex, earlier_chains = counts[0], counts[1], counts[2]
    chain = begin = largest = 0
    for part in range(len(parts)):
        largest = max(largest, parts[part, 2] * parts[part, 3])
    # For each cell of a box: the sub-cells that an edge touches, and those where one crosses the middle of their row.
    # For each band of the box's rows: its latest chain.
    scratch = np.empty((3, largest), np.int64)
    touched, crossed, latest = scratch[0], scratch[1], scratch[2]
    for part in range(len(parts)):
        column, row, width, height = parts[part, 0], parts[part, 1], parts[part, 2], parts[part, 3]
        count, fence, encloses = parts[part, 4], parts[part, 5], parts[part, 6]
        for cell in range(width * height):
            touched[cell], crossed[cell], latest[cell] = 0, 0, -1
        band_bits = 0
        while (height - 1) >> band_bits > count // _VERTICES_IN_A_BAND:
            band_bits += 1

        to_x = to_y = 0
        for step in range(max(count, 2)):  # a point is an edge of no length
            place, from_x, from_y = begin + min(step, count - 1), to_x, to_y
            to_x, to_y = int((places[place, 0] - west) * scale), int((places[place, 1] - south) * scale)
            vertices[vertex, 0], vertices[vertex, 1] = to_x, to_y
            to_x, to_y, vertex = to_x - (column << CELL_BITS), to_y - (row << CELL_BITS), vertex + 1
            if step == 0 or (count > 1 and line_ends[place - 1]):
                continue
            low, high = min(from_y, to_y), max(from_y, to_y)
            for band in range(
                (low - MARGIN) >> CELL_BITS >> band_bits, ((high + MARGIN) >> CELL_BITS >> band_bits) + 1
            ):
                before = latest[band]
                if before < 0 or chains[before, LAST] != vertex - 2:
                    chains[chain, FIRST], chains[chain, ENCLOSES] = vertex - 2, encloses
                    chains[chain, NEXT] = before + earlier_chains if before >= 0 else -1
                    latest[band], chain = chain, chain + 1
                chains[latest[band], LAST] = vertex - 1
            slope = (to_x - from_x) / (to_y - from_y) if high > low else 0.0
            for sub_row in range((low - MARGIN) >> SUB_CELL_BITS, ((high + MARGIN) >> SUB_CELL_BITS) + 1):
                bottom, first_cell, first_bit = sub_row << SUB_CELL_BITS, (sub_row >> 3) * width, (sub_row & 7) << 3
                one = from_x + int((max(bottom - MARGIN, low) - from_y) * slope)
                other = from_x + int((min(bottom + (1 << SUB_CELL_BITS) + MARGIN, high) - from_y) * slope)
                other = other if high > low else to_x
                left, right = min(one, other) - MARGIN - 1, max(one, other) + MARGIN + 1
                for sub_column in range(left >> SUB_CELL_BITS, (right >> SUB_CELL_BITS) + 1):
                    touched[first_cell + (sub_column >> 3)] |= 1 << (first_bit | sub_column & 7)
                middle = bottom + (1 << SUB_CELL_BITS) // 2
                if low <= middle < high:
                    sub_column = (from_x + int((middle - from_y) * slope)) >> SUB_CELL_BITS
                    crossed[first_cell + (sub_column >> 3)] ^= encloses << (first_bit | sub_column & 7)
        begin += count

        for up in range(height):
            carried = 0
            for across in range(width):
                # A sub-cell is inside after an odd number of crossings to its west.
                inside = crossed[up * width + across]
                inside ^= (inside & 0x7F * _EACH_ROW) << 1
                inside ^= (inside & 0x3F * _EACH_ROW) << 2
                inside ^= (inside & 0x0F * _EACH_ROW) << 4 ^ carried
                carried = (inside >> 7 & _EACH_ROW) * 0xFF
                edge = touched[up * width + across]
                if inside | edge:
                    cells[entry] = (row + up) * columns + column + across
                    entries[entry, REACHED], entries[entry, TOUCHED] = inside | edge, edge
                    entries[entry, FENCE_AND_CHAIN] = fence << 32 | (max(latest[up >> band_bits], 0) + earlier_chains)
                    entry += 1
    counts[0], counts[1], counts[2] = entry, vertex, earlier_chains + chain
    return chain
