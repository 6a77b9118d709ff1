"""The edges of shapes in nested boxes, to find what a straight course runs into. All is in WGS 84 degrees."""

from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.records import RecordArray, record_type, records_of
from geostreamz.geo.geodesy.measures import on_globe, outlines
from geostreamz.geo.index.nearest_edge import along_hilbert_curve

_BRANCHES = 4
BOX = record_type({"x": "f8", "y": "f8", "to_x": "f8", "to_y": "f8", "first": "i4", "stop": "i4"})
"""A box round the boxes from `first` to `stop`. With no `stop` it is an edge, of the shape `first`."""
Boxes = Annotated[RecordArray, BOX]
MOST_WAITING = 64


def ray_tree(shapes: Shapes) -> RecordArray:
    """Return the edges, and then each level of boxes. The last holds all."""
    start, end, owners = outlines(np.where(on_globe(shapes), shapes, np.array(None)))
    order = np.argsort(along_hilbert_curve((start + end) / 2), kind="stable")
    start, end = start[order].T, end[order].T
    levels = [records_of(BOX, len(order), x=start[0], y=start[1], to_x=end[0], to_y=end[1], first=owners[order])]
    low, high, below = np.minimum(start, end), np.maximum(start, end), 0
    while (count := low.shape[1]) > 1:
        first = np.arange(0, count, _BRANCHES)
        low, high = np.minimum.reduceat(low, first, axis=1), np.maximum.reduceat(high, first, axis=1)
        children = {"first": below + first, "stop": below + np.minimum(first + _BRANCHES, count)}
        levels.append(records_of(BOX, len(first), x=low[0], y=low[1], to_x=high[0], to_y=high[1], **children))
        below += count
    return np.concatenate(levels)


@for_loops
def cast(
    boxes: Boxes, course: Any, since: float, until: float, waiting: Integers, hits: list[tuple[Any, float]]
) -> None:
    """Add the shape and the seconds of each edge that is met between two times.

    The course is at `lon` and `lat` at time 0, and goes `east` and `north` degrees a second.
    """
    east, north, y = course["east"], course["north"], course["lat"]
    south_end, north_end = y + min(since * north, until * north), y + max(since * north, until * north)
    for turn in (0.0, -360.0, 360.0):
        x = course["lon"] + turn
        west_end, east_end = x + min(since * east, until * east), x + max(since * east, until * east)
        if not len(boxes) or west_end > 180 or east_end < -180:
            continue
        first, stop, count = len(boxes) - 1, len(boxes), 0
        while True:
            for child in range(np.uint32(first), np.uint32(stop)):
                box = boxes[child]
                west, south, to_east, to_north = box["x"] - x, box["y"] - y, box["to_x"] - x, box["to_y"] - y
                one, other = west * north - south * east, to_east * north - to_north * east
                if box["stop"]:
                    is_near = (box["to_x"] >= west_end) & (box["x"] <= east_end)
                    is_near &= (box["to_y"] >= south_end) & (box["y"] <= north_end)
                    across = ((to_east - west) * abs(north) + (to_north - south) * abs(east)) * 1.000001
                    waiting[count] = child
                    count += is_near & (abs(one + other) <= across)
                elif one * other <= 0 and one != other:  # so a course through a vertex meets one of its edges
                    seconds = (west * to_north - south * to_east) / (one - other)
                    if since <= seconds <= until:
                        hits.append((np.int64(box["first"]), seconds))
            if not count:
                break
            count -= 1
            first, stop = boxes[waiting[count]]["first"], boxes[waiting[count]]["stop"]
