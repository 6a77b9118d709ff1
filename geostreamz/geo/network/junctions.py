"""Where lines join.

They always do where they end together, and where a loose end lies on a line. A vertex that they share in the middle of
one is a junction in some networks, such as OpenStreetMap's. In those that are cut at every junction, it is a bridge.
"""

import math
from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely

from geostreamz.compiled import compiled, with_present_constants
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.linework import spread
from geostreamz.geo.network.lines import MeasuredLines, Vertices, nearest_on
from geostreamz.geo.network.segment_grid import SIDE, Entries, SegmentGrid, bucket_of, in_plane

JOIN_METRES = 0.5
"""How far short of a line, or past it, another may end and still join it."""
Join = Literal["auto", "ends", "vertices"]
_MANY, _FEW = 200, 0.05  # of so many places where lines meet, this share at most is in the middle of one
_WEIGHTS = np.array([0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB])


def _shared(keys: Integers, bounds: Integers) -> tuple[Integers, Flags]:
    """Number the distinct places of some vertices, and mark those vertices that end a line or are shared."""
    numbers = pd.factorize(keys)[0]
    repeats = np.diff(numbers, prepend=-1) == 0
    repeats[bounds[:-1]] = False
    marked = (np.bincount(numbers[~repeats])[numbers] > 1) & ~repeats
    marked[bounds[:-1]] = marked[bounds[1:] - 1] = True
    return numbers, marked


def cut_at_junctions(lines: Shapes) -> tuple[Shapes, Integers]:
    """Return simple lines in degrees, cut at each vertex that they share, and the line that each piece is of."""
    places, owners = shapely.get_coordinates(lines, return_index=True)
    keys = np.round(places * 1e7).astype(np.int64) @ _WEIGHTS[:2]
    cuts = np.flatnonzero(_shared(keys, np.searchsorted(owners, np.arange(len(lines) + 1)))[1])
    within = owners[cuts[1:]] == owners[cuts[:-1]]
    starts, ends = cuts[:-1][within], cuts[1:][within]
    pieces, vertices = spread(ends + 1 - starts, starts)
    return np.asarray(shapely.linestrings(places[vertices], indices=pieces)), owners[starts]


def junctions(lines: MeasuredLines, grid: SegmentGrid, join: Join) -> tuple[Integers, Floats, Integers]:
    """Return the line, the measure and the node of each place where a line ends or is joined, in order."""
    numbers, marked = _shared(np.round(lines.points * 100).astype(np.int64) @ _WEIGHTS, lines.bounds)
    is_end = np.zeros(len(numbers), bool)
    is_end[ends := np.concatenate([lines.bounds[:-1], lines.bounds[1:] - 1])] = True
    ends_at, middles_at = (np.bincount(numbers[own], minlength=numbers.max() + 1) for own in (ends, marked & ~is_end))
    if join == "auto":
        meetings = np.count_nonzero(ends_at + middles_at > 1)
        join = "ends" if meetings >= _MANY and np.count_nonzero(middles_at) < _FEW * meetings else "vertices"
    joins_middles = (ends_at[numbers] == 1) | (join == "vertices")
    cuts = np.flatnonzero(is_end | (marked & joins_middles))
    find = compiled(with_present_constants(_lines_beside))
    loose, segments, measures = find(ends, lines.vertices, numbers, grid.axes, grid.buckets, grid.entries)
    owners = np.searchsorted(lines.bounds, segments, "right") - 1
    from_ends = np.minimum(
        measures - lines.measures[lines.bounds[owners]], lines.measures[lines.bounds[owners + 1] - 1] - measures
    )
    joined = joins_middles[loose] | (from_ends <= JOIN_METRES)
    loose, segments, measures = loose[joined], segments[joined], measures[joined]
    owners = np.searchsorted(lines.bounds, np.append(cuts, segments), "right") - 1
    measures, nodes = np.append(lines.measures[cuts], measures), numbers[np.append(cuts, loose)]
    order = np.lexsort((measures, owners)) if len(loose) else slice(None)
    owners, measures, nodes = owners[order], measures[order], nodes[order]
    same = np.flatnonzero((np.diff(owners) == 0) & (np.diff(measures) <= JOIN_METRES))
    return owners, measures, pd.factorize(groups(len(numbers), nodes[same], nodes[same + 1])[nodes])[0]


def _lines_beside(
    ends: Integers, vertices: Vertices, numbers: Integers, axes: Floats, buckets: Integers, entries: Entries
) -> tuple[Integers, Integers, Floats]:
    """Return the ends that lie on or beside a segment that does not share them, that segment, and the measure there."""
    loose, segments, measures, reach = [0][:0], [0][:0], [0.0][:0], JOIN_METRES / SIDE
    for end in ends:
        x, y = in_plane(axes, vertices[end])
        for row in range(math.floor(y - reach), math.floor(y + reach) + 1):
            for column in range(math.floor(x - reach), math.floor(x + reach) + 1):
                bucket = bucket_of(column, row, len(buckets) - 1)
                for entry in range(buckets[bucket], buckets[bucket + 1]):
                    vertex: Any = np.int64(entries[entry]["vertex"])
                    if numbers[vertex] != numbers[end] and numbers[vertex + 1] != numbers[end]:
                        square, measure = nearest_on(vertices[vertex], vertices[vertex + 1], vertices[end])
                        if square <= JOIN_METRES**2:
                            loose.append(end)
                            segments.append(vertex)
                            measures.append(measure)
    return np.array(loose), np.array(segments), np.array(measures)


def groups(count: int, ones: Integers, others: Integers) -> Integers:
    """Return for each of so many things the least one that it is connected to, by these pairs."""
    roots = np.arange(count)
    while len(ones):
        np.minimum.at(roots, np.maximum(ones, others), np.minimum(ones, others))
        while not np.array_equal(roots, above := roots[roots]):
            roots = above
        ones, others = roots[ones], roots[others]
        ones, others = ones[ones != others], others[ones != others]
    return roots
