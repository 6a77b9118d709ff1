"""The streets near a fix, and the cheapest ways to them. Every cost is in metres of driving."""

import math
from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.records import RecordArray, record_type
from geostreamz.geo.geodesy.ellipsoid import metres_between
from geostreamz.geo.network.graph import Arcs, Links
from geostreamz.geo.network.lines import Vertices, nearest_on
from geostreamz.geo.network.segment_grid import SIDE, Entries, bucket_of, in_plane

OFF, SKIPPED, UNPLACED, JUMPED, AHEAD, TURNED, ROUTED = range(7)
"""How a candidate follows from the one before it. With the first three, its fix is matched to nothing."""
CANDIDATE = record_type(
    {"cost": "f4", "arc": "i4", "progress": "f4"}  # the furthest that the vehicle has been along the arc
    | {"place": "f4", "offset": "f4"}  # the metres along the arc that are nearest to the fix, and how far that is
    | {"miss": "f4"}  # what that costs
    | {"back": "i2", "how": "i2"}  # the candidate that it follows, of the fix before
)
Candidates = Annotated[RecordArray, CANDIDATE]
LABEL = record_type({"search": "i8", "wanted": "i8", "cost": "f8", "source": "i4", "before": "i4"})
"""What a search knows of the start of an arc. `before` is an arc, or one of the two below."""
Labels = Annotated[RecordArray, LABEL]
WAY = record_type({"least": "f4", "cost": "f4", "arc": "i4", "source": "i2", "start": "i2"})
"""A way to the end of an arc. `start` is 0, or one of the two below for the arc that a source is on."""
Ways = Annotated[RecordArray, WAY]
MOST_WAYS = 100_000
STRAIGHT_ON, TURNED_ROUND = -1, -2
U_TURN = 100.0
_TURN, _TURN_AT_SPEED = 6.0, 0.022  # for each square radian, and more by the cube of the metres a second
_CHOICE, _CHOICE_AT_SPEED = 12.0, 0.6  # for each side street that is passed, since it might have been taken
_BEND, _MOST_BENDS = 8.0, 2.5  # for each square radian within a link, up to so many
_MOST_ARCS = 200_000  # that one search follows


@for_loops
def find_candidates(
    fix: Any,
    within: float,
    vertices: Vertices,
    links: Links,
    axes: Floats,
    buckets: Integers,
    entries: Entries,
    found: Candidates,
) -> int:
    """Write the nearest places on the arcs that pass a fix, and return how many there are."""
    (x, y), reach, count, room = in_plane(axes, fix), within / SIDE, 0, len(found) // 2
    for row in range(math.floor(y - reach), math.floor(y + reach) + 1):
        for column in range(math.floor(x - reach), math.floor(x + reach) + 1):
            bucket = bucket_of(column, row, len(buckets) - 1)
            for entry in range(np.uint64(buckets[bucket]), np.uint64(buckets[bucket + 1])):
                vertex = np.uint32(entries[entry]["vertex"])
                start, end = vertices[vertex], vertices[vertex + np.uint32(1)]
                square, nearest = nearest_on(start, end, fix)
                link = entries[entry]["link"]
                if square > within * within or nearest == start["measure"] > links[link]["start"]:
                    continue  # in the second case, the segment before is at least as near
                while True:
                    measure = min(max(nearest, links[link]["start"]), links[link]["end"])
                    offset, place = math.sqrt(square + (measure - nearest) ** 2), measure - links[link]["start"]
                    # A link that winds may pass twice. Otherwise it has one place, and the furthest link makes way.
                    at = furthest = 0
                    while at < count and (found[at]["arc"] != 2 * link or abs(found[at]["place"] - place) > 2 * within):
                        furthest = at if found[at]["offset"] > found[furthest]["offset"] else furthest
                        at += 1
                    at = furthest if at == room else at
                    if offset <= within and (at == count or offset < found[at]["offset"]):
                        found[at]["arc"], found[at]["place"], found[at]["offset"] = 2 * link, place, offset
                        count = max(count, at + 1)
                    if links[link]["end"] >= end["measure"]:
                        break
                    link += 1
    for at in range(count):
        link, reverse = links[found[at]["arc"] // 2], found[at]
        if link["direction"] == 0:
            reverse, count = found[count], count + 1
            reverse["offset"] = found[at]["offset"]
        if link["direction"] <= 0:
            length = np.float32(link["end"] - link["start"])
            reverse["arc"], reverse["place"] = found[at]["arc"] + 1, length - found[at]["place"]
    return count


@for_loops
def _push(heap: Ways, count: int, least: float, cost: float, arc: int, source: int, start: int) -> int:
    """Add a way to a binary heap of so many, if there is room, and return how many there then are."""
    if count == len(heap):
        return count
    at = np.uint32(count)
    while at and heap[np.uint32(at - 1) >> 1]["least"] > least:
        heap[at] = heap[np.uint32(at - 1) >> 1]
        at = np.uint32((at - 1) >> 1)
    way = heap[at]
    way["least"], way["cost"], way["arc"], way["source"], way["start"] = least, cost, arc, source, start
    return count + 1


@for_loops
def _pop(heap: Ways, count: int) -> int:
    """Remove the first way of a heap of so many, and return how many are left."""
    count, at, child = count - 1, 0, 1
    while child < count:
        child += child + 1 < count and heap[child + 1]["least"] < heap[child]["least"]
        if heap[child]["least"] >= heap[count]["least"]:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = heap[count]
    return count


@for_loops
def search(
    sources: Candidates,
    targets: Candidates,
    fix: Any,
    speed: float,
    beam: float,
    arcs: Arcs,
    links: Links,
    exits: Integers,
    labels: Labels,
    number: int,
    heap: Ways,
) -> None:
    """Give the targets any cheaper way from one of the sources that leads through a junction.

    It is one A* search from all the sources at once, toward the fix. A way is given up once it cannot come within
    `beam` of the best. `number` is new for each search.
    """
    bound, count = np.inf, 0
    turning, choosing = _TURN + _TURN_AT_SPEED * speed * speed * speed, _CHOICE + _CHOICE_AT_SPEED * speed
    for target in targets:
        labels[target["arc"]]["wanted"] = number
        bound = min(bound, target["cost"] + target["offset"] + beam)
    for source in range(len(sources)):
        arc, cost, progress = sources[source]["arc"], np.float64(sources[source]["cost"]), sources[source]["progress"]
        onward = cost + arcs[arc]["length"] - progress
        least = onward + metres_between(arcs[arc], fix)
        count = _push(heap, count, least, onward, arc, source, STRAIGHT_ON) if least < bound else count
        onward = cost + progress + U_TURN
        if onward < bound and links[arc // 2]["direction"] == 0:
            least = onward + metres_between(arcs[arc ^ 1], fix)
            count = _push(heap, count, least, onward, arc ^ 1, source, TURNED_ROUND) if least < bound else count
    for _ in range(_MOST_ARCS):
        if not count or heap[0]["least"] >= bound:
            break
        cost, arc, source, start = np.float64(heap[0]["cost"]), heap[0]["arc"], heap[0]["source"], heap[0]["start"]
        count, own = _pop(heap, count), arcs[arc]
        if not start and cost > np.float32(labels[arc]["cost"] + own["length"]):
            continue  # a cheaper way has been found since
        choices = own["last_exit"] - own["exits"] - 1 - (links[arc // 2]["direction"] == 0)
        cost += choosing * choices + _BEND * min(own["bends"], _MOST_BENDS)
        for at in range(np.uint32(own["exits"]), np.uint32(own["last_exit"])):
            following = np.uint32(exits[at])
            label, turn = labels[following], abs(arcs[following]["start_heading"] - own["end_heading"])
            turn = min(turn, abs(turn - 2 * math.pi))
            there = cost + turning * turn * turn
            if following == arc ^ 1 or (label["search"] == number and label["cost"] <= there):
                continue
            label["search"], label["cost"], label["source"], label["before"] = number, there, source, start or arc
            for wanted in range(len(targets) if label["wanted"] == number else 0):
                target = targets[wanted]
                if target["arc"] == following and there + target["place"] + target["miss"] < target["cost"]:
                    target["cost"], target["progress"] = there + target["place"] + target["miss"], target["place"]
                    target["back"], target["how"] = sources[source]["back"], ROUTED
                    bound = min(bound, target["cost"] + target["offset"] + beam)
            onward = there + arcs[following]["length"]
            least = onward + metres_between(arcs[following], fix)
            count = _push(heap, count, least, onward, int(following), source, 0) if least < bound else count
