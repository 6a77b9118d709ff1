"""An index of the segments of measured lines: squares of a plane that touches the earth, in a hash table.

Two places are never further apart in that plane than they are in space, so a search misses nothing, anywhere.
"""

import math
from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import compiled, for_loops, with_present_constants
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.records import RecordArray, record_type
from geostreamz.geo.network.lines import MeasuredLines, Vertices

SIDE = 100.0
"""The metres along a square."""
ENTRY = record_type({"vertex": "i4", "link": "i4"})
"""A segment in a bucket: the vertex that it begins at, and the first link that it is part of."""
Entries = Annotated[RecordArray, ENTRY]


class SegmentGrid:
    """The segments by bucket. Those of bucket ``n`` are the `entries` from ``buckets[n]`` to ``buckets[n + 1]``."""

    def __init__(self, lines: MeasuredLines) -> None:
        x, y, z = lines.points[len(lines.points) // 2]
        east = np.array([-y, x, 0]) / (math.hypot(x, y) or 1) if x or y else np.array([1.0, 0, 0])
        north = np.cross([x, y, z], east)
        self.axes: Floats = np.append(east, north / np.linalg.norm(north)) / SIDE
        squares = len(lines.vertices) + lines.measures[-1] / SIDE
        self.buckets: Integers = np.zeros(2 ** int(np.log2(squares) + 1) + 1, np.int64)
        enter = compiled(with_present_constants(_enter))
        enter(lines.vertices, self.axes, self.buckets, np.empty(0, ENTRY))
        self.buckets = np.cumsum(self.buckets)
        self.entries = np.zeros(self.buckets[-1], ENTRY)
        enter(lines.vertices, self.axes, self.buckets, self.entries)


@for_loops
def in_plane(axes: Floats, place: Any) -> tuple[float, float]:
    """Return where a place is in the plane, counted in squares."""
    x, y, z = place["x"], place["y"], place["z"]
    return axes[0] * x + axes[1] * y + axes[2] * z, axes[3] * x + axes[4] * y + axes[5] * z


@for_loops
def bucket_of(column: int, row: int, count: int) -> int:
    """Return which of so many buckets, a power of two, a square is in. Those of one row lie side by side."""
    return (column + (row * 0x5851F42D4C95 >> 20)) & count - 1


def _enter(vertices: Vertices, axes: Floats, buckets: Integers, entries: Entries) -> None:
    """With no entries, count the segments of each bucket. With them, fill each bucket from its end."""
    for vertex in range(len(vertices) - 1):
        if vertices[vertex + 1]["measure"] > vertices[vertex]["measure"]:
            (x, y), (to_x, to_y) = in_plane(axes, vertices[vertex]), in_plane(axes, vertices[vertex + 1])
            if y > to_y:
                x, y, to_x, to_y = to_x, to_y, x, y
            for row in range(math.floor(y), math.floor(to_y) + 1):
                one = x if row <= y else x + (to_x - x) * (row - y) / (to_y - y)
                other = to_x if row + 1 >= to_y else x + (to_x - x) * (row + 1 - y) / (to_y - y)
                for column in range(math.floor(min(one, other)), math.floor(max(one, other)) + 1):
                    bucket = bucket_of(column, row, len(buckets) - 1)
                    buckets[bucket] += -1 if len(entries) else 1
                    if len(entries):
                        entries[buckets[bucket]]["vertex"] = vertex
