"""Route lines, and the places along one that a point is near."""

import math
from typing import Annotated, Any

import numpy as np
import shapely

from geostreamz.compiled import compiled, for_loops, with_present_constants
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.linework import spread
from geostreamz.geo.network.lines import MeasuredLines, Vertices, nearest_on

_BRANCHES = 8
BLOCK = record_type(PLACE | {"radius": "f8", "first": "i8", "stop": "i8"})
"""A sphere round the segments from `first` to `stop` or, if it is a large one, round those small spheres."""
Blocks = Annotated[RecordArray, BLOCK]
ROUTE = record_type(
    {"first": "i8", "stop": "i8", "start": "i8", "end": "i8", "origin": "f8", "length": "f8", "is_loop": "?"}
)
"""A line: its large spheres, its first and last vertex, and the measure at which it begins."""
Routes = Annotated[RecordArray, ROUTE]
NEAR = record_type({"along": "f8", "metres": "f8"})
Nears = Annotated[RecordArray, NEAR]
_LOOP_METRES = 50


class RouteLines:
    """A set of lines in WGS 84 degrees, each of which may cross and retrace itself."""

    def __init__(self, shapes: Shapes) -> None:
        self.lines = lines = MeasuredLines(shapely.remove_repeated_points(shapes))
        starts, ends, points = lines.bounds[:-1], lines.bounds[1:] - 1, lines.points
        levels, bounds = [], []
        for size in (_BRANCHES**2, _BRANCHES):
            owners, numbers = spread(counts := -((starts - ends) // size))
            spheres = records_of(BLOCK, len(owners), first=starts[owners] + numbers * size)
            spheres["stop"] = np.minimum(spheres["first"] + size, ends[owners])
            members = points[np.minimum(spheres["first"][:, None] + np.arange(size + 1), spheres["stop"][:, None])]
            centres = (members.min(axis=1) + members.max(axis=1)) / 2
            spheres["x"], spheres["y"], spheres["z"] = centres.T
            spheres["radius"] = np.linalg.norm(members - centres[:, None], axis=2).max(axis=1)
            levels.append(spheres)
            bounds.append(np.append(0, np.cumsum(counts)))
        large, small = levels
        large["first"], large["stop"] = (
            len(large) + np.searchsorted(small["first"], large[end]) for end in ("first", "stop")
        )
        self.blocks = np.concatenate(levels, dtype=BLOCK)
        self.routes = routes = records_of(
            ROUTE, len(starts), first=bounds[0][:-1], stop=bounds[0][1:], start=starts, end=ends
        )
        routes["origin"], routes["length"] = lines.measures[starts], lines.measures[ends] - lines.measures[starts]
        routes["is_loop"] = np.linalg.norm(points[starts] - points[ends], axis=1) <= _LOOP_METRES

    def place_in_order(self, routes: Integers, bounds: Integers, points: RecordArray) -> Floats:
        """Return how far along its route each point is, where the points from one bound to the next never go back."""
        along = np.empty(len(points))
        firsts, stops = self.lines.bounds[routes], self.lines.bounds[routes + 1] - 1
        compiled(with_present_constants(_place_in_order))(self.lines.vertices, firsts, stops, bounds, points, along)
        return along


@for_loops
def _square_to(place: Any, block: Any) -> float:
    square: float = (place["x"] - block["x"]) ** 2 + (place["y"] - block["y"]) ** 2 + (place["z"] - block["z"]) ** 2
    return square


@for_loops
def _closest(place: Any, parent: Any, blocks: Blocks) -> int:
    least, closest = np.inf, 0
    for block in range(parent["first"], parent["stop"]):
        gap = math.sqrt(_square_to(place, blocks[block])) - blocks[block]["radius"]
        closest, least = block if gap < least else closest, min(gap, least)
    return closest


@for_loops
def find_near(
    place: Any, route: Any, margin: float, vertices: Vertices, blocks: Blocks, found: Nears
) -> tuple[int, float]:
    """Write each place where a line comes nearest to a point, if it is at most `margin` further than the very nearest.

    Return how many there are, and the metres to the nearest.
    """
    likely, least, count = blocks[_closest(place, blocks[_closest(place, route, blocks)], blocks)], np.inf, 0
    for vertex in range(likely["first"], likely["stop"]):
        least = min(least, nearest_on(vertices[vertex], vertices[vertex + 1], place)[0])
    least = math.sqrt(least)
    for large in range(route["first"], route["stop"]):
        if _square_to(place, blocks[large]) > (least + margin + blocks[large]["radius"]) ** 2:
            continue
        for small in range(blocks[large]["first"], blocks[large]["stop"]):
            if _square_to(place, blocks[small]) > (least + margin + blocks[small]["radius"]) ** 2:
                continue
            for vertex in range(blocks[small]["first"], blocks[small]["stop"]):
                # The line comes nearest where it was drawing nearer at one vertex, and no longer is at the next.
                start, end = vertices[vertex], vertices[vertex + 1]
                if vertex > route["start"] and _lead(start, end, place) <= 0:
                    continue
                if (
                    vertex + 1 < route["end"]
                    and _lead(end, vertices[vertex + 2], place) > 0
                    and _lead(end, start, place) <= 0
                ):
                    continue
                square, measure = nearest_on(start, end, place)
                metres, at = math.sqrt(square), count
                for other in range(count if count == len(found) else 0):
                    at = other if at == count or found[other]["metres"] > found[at]["metres"] else at
                if metres <= least + margin and (at == count or metres < found[at]["metres"]):
                    found[at]["along"], found[at]["metres"] = measure - route["origin"], metres
                    least, count = min(least, metres), max(count, at + 1)
    return count, least


@for_loops
def _lead(start: Any, end: Any, place: Any) -> float:
    """Return what is above 0 if the way from one vertex to another at first draws nearer to a place."""
    x, y, z = place["x"] - start["x"], place["y"] - start["y"], place["z"] - start["z"]
    lead: float = x * (end["x"] - start["x"]) + y * (end["y"] - start["y"]) + z * (end["z"] - start["z"])
    return lead


def _place_in_order(
    vertices: Vertices, firsts: Integers, stops: Integers, bounds: Integers, points: RecordArray, along: Floats
) -> None:
    """Give each point the segment that makes the sum of all their distances least, the earliest of those that tie."""
    for number in range(len(firsts)):
        first, segments, own = (
            firsts[number],
            stops[number] - firsts[number],
            points[bounds[number] : bounds[number + 1]],
        )
        costs, measures = np.zeros(segments), np.zeros(segments)
        before = np.empty((len(own), segments), np.int32)
        for point in range(len(own)):
            best, least = 0, np.inf
            for segment in range(segments):
                square, measure = nearest_on(vertices[first + segment], vertices[first + segment + 1], own[point])
                staying, earlier = costs[segment] + max(measures[segment] - measure, 0.0), costs[segment]
                before[point, segment] = segment if staying < least else best
                costs[segment], measures[segment] = min(staying, least) + math.sqrt(square), measure
                if earlier < least - 1e-3:
                    best, least = segment, earlier
        segment, limit = int(np.argmax(costs <= costs.min() + 1e-3)), np.inf
        for point in range(len(own) - 1, -1, -1):
            limit = min(nearest_on(vertices[first + segment], vertices[first + segment + 1], own[point])[1], limit)
            along[bounds[number] + point], segment = limit - vertices[first]["measure"], before[point, segment]
