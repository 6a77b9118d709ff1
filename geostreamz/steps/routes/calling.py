"""The rule that holds positions on a trip's line against its timetable: arrivals, delays, headways and estimates."""

import math
from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import NO_TIME, Integers
from geostreamz.events.records import RecordArray, record_type, records_of
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.routes.progress import Calls, Positions, Trips, has_time_to_spare, timetabled

_BEFORE, _PAST = 25.0, 50.0  # a vehicle is at a stop from so many metres before it until so many past it
LEG = record_type({"extra": "f8", "weight": "f8", "time": "i8"})
"""How many seconds more than the timetable says vehicles have lately taken from one stop to the next."""
Legs = Annotated[RecordArray, LEG]
QUEUE = record_type({"last": "i8", "last_run": "i8", "before": "i8"})
"""The last two arrivals of one route and direction at one stop."""
NO_QUEUE = records_of(QUEUE, 1, last=NO_TIME, before=NO_TIME)[0]
CALLING = record_type({"run": "i8", "sequence": "i8", "arrived": "i8", "headway": "i8"})
"""A track's last arrival."""
NO_CALLING = records_of(CALLING, 1)[0]
RESULT = record_type({"call": "i8", "eta": "i8", "delay": "i8", "headway": "i8"})
"""A position's next call or -1, when it should be there, its delay and its headway, with `NO_TIME` for none."""
_MEMORY, _DOUBT = 2 * 3_600e6, 1.0  # microseconds; the weight of the timetable, in vehicles
_NEAR_END = 250.0  # a feed may name a vehicle's next trip when it is this many metres from the end of one
_MOST_EXTRA, _LONGEST_HEADWAY = 180.0, 3 * 3_600_000_000


@for_loops
def _faded(leg: Any, time: int) -> float:
    return math.exp(-max(time - leg["time"], 0) / _MEMORY)


@for_loops
def _estimate(
    row: int, own: Any, trip: Any, calls: Calls, legs: Legs, horizon: int, estimates: list[Any]
) -> tuple[int, int, int]:
    """Return a position's next call or -1, when it should be there, and its delay. Add estimates up to `horizon`."""
    along, time = -np.inf if has_time_to_spare(own["time"], own, trip, calls) else own["furthest"], own["time"]
    call, due = timetabled(trip, calls, along)
    if along < calls[trip["first"]]["along"] + _PAST:  # it will not leave before its time
        call, due = trip["first"] + 1, calls[trip["first"]]["leaves"]
        time = max(time, own["day"] + round(due * 1e6)) if trip["is_timed"] else time
    first, first_time, delay = timetabled(trip, calls, along - _PAST)[0], time, time - own["day"] - round(due * 1e6)
    for ahead in range(first, trip["stop"]):
        if ahead >= call:
            leg, whole = legs[calls[ahead]["leg"]], calls[ahead]["along"] - calls[ahead - 1]["along"]
            fade, left = _faded(leg, own["time"]), min((calls[ahead]["along"] - along) / max(whole, 1.0), 1.0)
            extra = left * leg["extra"] * fade / (leg["weight"] * fade + _DOUBT)
            time, due = time + round(max(calls[ahead]["arrives"] - due + extra, 0.0) * 1e6), calls[ahead]["arrives"]
        first_time = time if ahead == first else first_time
        if time - own["time"] > horizon:
            break
        estimates.append((row, own["trip"], own["day"], ahead, time, NO_TIME))
    return first if first < trip["stop"] else -1, first_time, delay if trip["is_timed"] else NO_TIME


@Rule
def follow_calls(
    positions: Positions,
    position: Positions,
    calling: Annotated[RecordArray, CALLING],
    trips: Trips,
    calls: Calls,
    legs: Legs,
    queues: Annotated[RecordArray, QUEUE],
    within: float,
    horizon: int,
    results: Annotated[RecordArray, RESULT],
) -> tuple[Integers, Integers]:
    """Return the arrivals and the estimates, each as a position, a trip, its day, a call, a time and a headway.

    It writes the `results`, and `position` keeps each track's last.
    """
    arrivals, estimates = [(0, 0, 0, 0, 0, 0)], [(0, 0, 0, 0, 0, 0)]  # these rows give the lists their type
    for row in range(len(positions)):
        own, result = positions[row], results[row]
        result["call"], result["eta"], result["delay"], result["headway"] = -1, NO_TIME, NO_TIME, NO_TIME
        before, track = position[own["slot"]], calling[own["slot"]]
        if before["route"] >= 0 and before["run"] != own["run"] and before["off"] <= within:
            trip = trips[before["trip"]]
            call, seconds = trip["stop"] - 1, timetabled(trip, calls, before["furthest"])[1]
            if 0 <= track["sequence"] < calls[call]["sequence"] and calls[call]["along"] - before["along"] <= _NEAR_END:
                time = min(before["time"] + round((calls[call]["arrives"] - seconds) * 1e6), own["time"])
                _arrive(track, call, time, trip, calls, legs, queues)
                arrivals.append((row, before["trip"], before["day"], call, time, track["headway"]))
        position[own["slot"]] = own
        if own["route"] < 0:
            continue
        trip = trips[own["trip"]]
        if track["run"] != own["run"]:
            track["run"], track["sequence"], track["headway"] = own["run"], -1, NO_TIME
        if own["from_time"] != NO_TIME and not has_time_to_spare(own["time"], own, trip, calls):
            start = max(own["from_along"], own["passed"])
            for call in range(timetabled(trip, calls, start - _PAST)[0], trip["stop"]):
                # At the first stop, it is the departure that counts.
                mark = max(calls[call]["along"] - _BEFORE, calls[trip["first"]]["along"] + _PAST)
                if mark > own["along"] or track["sequence"] == calls[trip["stop"] - 1]["sequence"]:
                    break
                if mark > start:
                    share = (mark - own["from_along"]) / (own["along"] - own["from_along"])
                    time = own["from_time"] + round(share * (own["time"] - own["from_time"]))
                    _arrive(track, call, time, trip, calls, legs, queues)
                    arrivals.append((row, own["trip"], own["day"], call, time, track["headway"]))
        if own["off"] <= within:
            result["call"], result["eta"], result["delay"] = _estimate(row, own, trip, calls, legs, horizon, estimates)
        result["headway"] = track["headway"]
    return np.array(arrivals)[1:], np.array(estimates)[1:]


@for_loops
def _arrive(track: Any, call: int, time: int, trip: Any, calls: Calls, legs: Legs, queues: RecordArray) -> None:
    """Learn from an arrival, and note its headway."""
    if call > trip["first"] and track["sequence"] == calls[call - 1]["sequence"]:
        leg, before = legs[calls[call]["leg"]], calls[call - 1]
        since = before["leaves"] if call - 1 == trip["first"] else before["arrives"]
        extra = min(max((time - track["arrived"]) / 1e6 - (calls[call]["arrives"] - since), -_MOST_EXTRA), _MOST_EXTRA)
        fade = _faded(leg, time)
        leg["extra"], leg["weight"], leg["time"] = leg["extra"] * fade + extra, leg["weight"] * fade + 1, time
    queue = queues[calls[call]["queue"]]
    ahead = queue["last"] if queue["last_run"] != track["run"] else queue["before"]
    if time >= queue["last"]:
        queue["before"], queue["last"], queue["last_run"] = ahead, time, track["run"]
    track["sequence"], track["arrived"] = calls[call]["sequence"], time
    # Of two that are close together, the one ahead may be heard of second. It then gets the time between them.
    track["headway"] = abs(time - ahead) if ahead != NO_TIME and abs(time - ahead) <= _LONGEST_HEADWAY else NO_TIME
