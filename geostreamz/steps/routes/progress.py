"""The rule that follows a track along its line.

A line that loops or doubles back passes a position more than once. Each such place is a candidate, which costs its
distance, and more the less the way to it along the line is like the track's own move. The cheapest is the answer, and
the others are kept, in case the next position shows one of them to be right.
"""

from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import NO_TIME
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.geodesy.ellipsoid import metres_between
from geostreamz.geo.network.lines import Vertices
from geostreamz.geo.network.routes import Blocks, Nears, Routes, find_near
from geostreamz.resources.timetables import CALL, TRIP
from geostreamz.steps.base.rules import Rule

Calls = Annotated[RecordArray, CALL]
Trips = Annotated[RecordArray, TRIP]
KEPT = 6
PROGRESS = record_type(
    PLACE  # its last position on the line
    | {"time": "i8", "run": "i8", "misses": "i8"}  # what line, on which day, that is; the positions off it since
    | {"count": "i8", "along": ("f8", KEPT), "cost": ("f8", KEPT), "furthest": "f8"}
)
NO_PROGRESS = records_of(PROGRESS, 1)[0]
POSITION = record_type(
    PLACE
    | {"slot": "i8", "time": "i8", "run": "i8", "route": "i8", "trip": "i8", "day": "i8"}  # -1 for no line or trip
    | {"along": "f8", "off": "f8", "furthest": "f8"}  # the rule writes these, and those below
    | {
        "from_along": "f8",
        "from_time": "i8",
        "passed": "f8",
    }  # the move to it, if known, and how far it had been before
)
Positions = Annotated[RecordArray, POSITION]
JUMP = 1_000.0
"""The most that a move costs, so that a track that is put elsewhere on its line is found again."""
_JITTER, _FASTEST, _TOO_EARLY = 15.0, 100.0, 300  # metres, metres a second and seconds


@for_loops
def timetabled(trip: Any, calls: Calls, along: float) -> tuple[int, float]:
    """Return a trip's first call beyond a place, or its `stop`, and the seconds at which it should be at that place."""
    low, high = trip["first"], trip["stop"]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if calls[middle]["along"] <= along else (low, middle)
    if low == trip["first"] or low == trip["stop"]:
        return low, calls[low]["leaves"] if low == trip["first"] else calls[low - 1]["arrives"]
    before, after = calls[low - 1], calls[low]
    share = (along - before["along"]) / (after["along"] - before["along"])
    return low, before["leaves"] + share * (after["arrives"] - before["leaves"])


@for_loops
def has_time_to_spare(time: int, own: Any, trip: Any, calls: Calls) -> bool:
    """Tell whether a time is so long before a trip that a vehicle on its line is only on its way to the start."""
    return bool(trip["is_timed"] and (time - own["day"]) / 1e6 < calls[trip["first"]]["leaves"] - _TOO_EARLY)


@Rule
def follow_lines(
    positions: Positions,
    progress: Annotated[RecordArray, PROGRESS],
    vertices: Vertices,
    blocks: Blocks,
    routes: Routes,
    trips: Trips,
    calls: Calls,
    found: Nears,
    within: float,
) -> None:
    """Write where each position is on its line. Only those that are on it move the track's `progress`."""
    costs = np.empty(len(found))
    for own in positions:
        track, own["from_time"] = progress[own["slot"]], NO_TIME
        if own["route"] < 0:
            own["along"] = own["off"] = np.nan
            continue
        if track["run"] != own["run"] or (
            own["trip"] >= 0 and has_time_to_spare(track["time"], own, trips[own["trip"]], calls)
        ):
            track["run"], track["count"] = own["run"], 0
        route = routes[own["route"]]
        count, own["off"] = find_near(own, route, within, vertices, blocks, found)
        straight, lap = metres_between(own, track), route["length"] if route["is_loop"] and own["trip"] < 0 else 0.0
        best, source = 0, -1
        for at in range(count):
            along, back = found[at]["along"], -1
            # Where nothing else tells, the earliest is meant, and the start of a loop more than its end.
            cost = 1e-5 * along + (JUMP if track["count"] else 0.0) + (within if lap and along > lap - within else 0.0)
            if count > 1 and own["trip"] >= 0 and trips[own["trip"]]["is_timed"]:
                late = (own["time"] - own["day"]) / 1e6 - timetabled(trips[own["trip"]], calls, along)[1]
                cost += 0.05 * abs(late)
            for earlier in range(track["count"]):
                moved = along - track["along"][earlier]
                onward = _JITTER if moved < -lap / 2 < 0 else 0.0  # a new lap, once the end is surely behind
                moved += lap if onward else 0.0
                onward += abs(moved - straight) * (0.5 if moved > straight else 1.0) + 10 * max(-moved - _JITTER, 0.0)
                if onward < JUMP and track["cost"][earlier] + onward < cost:
                    cost, back = track["cost"][earlier] + onward, earlier
            weight = min(straight / within + 0.02, 1.0) if track["count"] else 1.0
            costs[at] = cost + weight * found[at]["metres"] if found[at]["metres"] <= own["off"] + within else np.inf
            if at == 0 or costs[at] < costs[best]:
                best, source = at, back
        own["along"] = own["furthest"] = found[best]["along"]
        if own["off"] > within:
            own["furthest"], track["misses"] = (
                track["furthest"] if track["count"] else own["along"],
                track["misses"] + 1,
            )
            continue

        if source >= 0 and own["along"] > track["furthest"] - 4 * within:
            start, own["passed"] = track["along"][source], track["furthest"]
            own["furthest"] = max(own["along"], track["furthest"])
            if track["misses"] <= 1 and own["along"] - start <= _FASTEST * (own["time"] - track["time"]) / 1e6 + within:
                own["from_along"], own["from_time"] = start, track["time"]
        track["x"], track["y"], track["z"], track["time"] = own["x"], own["y"], own["z"], own["time"]
        track["furthest"], track["misses"], track["count"], least = own["furthest"], 0, min(count, KEPT), costs[best]
        for kept in range(track["count"]):
            at = 0
            for other in range(count):
                at = other if costs[other] < costs[at] else at
            track["along"][kept], track["cost"][kept], costs[at] = found[at]["along"], costs[at] - least, np.inf
