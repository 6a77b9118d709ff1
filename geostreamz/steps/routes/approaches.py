"""The rule that finds which fences each track is heading for, and when it gets there."""

import math
from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import NO_TIME, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.records import RecordArray, record_type, records_of
from geostreamz.geo.index.ray_tree import MOST_WAITING, Boxes, cast
from geostreamz.steps.base.rules import Rule

COURSE = record_type(
    {"lon": "f8", "lat": "f8", "time": "i8", "east": "f8", "north": "f8"}  # its last position, and degrees a second
    | {"from_lon": "f8", "from_lat": "f8", "from_time": "i8"}  # the position that those are measured from
    | {"next_lon": "f8", "next_lat": "f8", "next_time": "i8"}  # the one that will take its place
)
NO_COURSE = records_of(COURSE, 1, time=NO_TIME)[0]
APPROACH = record_type({"fence": "i8", "start": "i8", "confirmed": "i8", "eta": "i8", "is_inside": "?"})
"""A track's approach to a fence, with when it was last on course for it; or else its being inside that."""
Approaches = Annotated[RecordArray, APPROACH]
LIMITS = record_type({"start": "i8", "end": "i8", "hours": "i8", "floor": "f8", "ceiling": "f8"})
"""When a fence is active, and between which heights."""
APPROACHING, UPDATE, ARRIVED, ABANDONED = range(4)
ROW, FENCE, STATUS, START, ETA = range(5)
"""The columns of what `follow_approaches` gives."""
_BASELINE = 15_000_000  # over less, the noise of two positions would be much of a course
_SLOWEST, _FASTEST = 0.25, 350.0
_METRES_IN_A_DEGREE = 111_195.0


@for_loops
def _east_of(lon: float, other: float) -> float:
    return lon - other - 360 * math.floor((lon - other) / 360 + 0.5)


@for_loops
def _steer(course: Any, lon: float, lat: float, time: int, gap: int) -> float:
    """Take a position, and return the metres a second, or 0 if the track is still or its course is unknown."""
    if course["time"] == NO_TIME or time - course["time"] > gap:
        course["from_lon"] = course["next_lon"] = lon
        course["from_lat"] = course["next_lat"] = lat
        course["from_time"] = course["next_time"] = time
    elif time - course["next_time"] >= _BASELINE:
        course["from_lon"], course["from_lat"], course["from_time"] = (
            course["next_lon"],
            course["next_lat"],
            course["next_time"],
        )
        course["next_lon"], course["next_lat"], course["next_time"] = lon, lat, time
    course["lon"], course["lat"], course["time"] = lon, lat, time
    if time <= course["from_time"]:
        return 0.0
    seconds = (time - course["from_time"]) / 1e6
    course["east"], course["north"] = _east_of(lon, course["from_lon"]) / seconds, (lat - course["from_lat"]) / seconds
    speed = math.hypot(course["east"] * math.cos(math.radians(lat)), course["north"]) * _METRES_IN_A_DEGREE
    return speed if _SLOWEST <= speed <= _FASTEST else 0.0


@for_loops
def _aim(aim: Any, course: Any, speed: float, lon: float, lat: float) -> bool:
    """Turn a course toward a place, and tell whether the track is getting nearer to that."""
    shrink = math.cos(math.radians(course["lat"]))
    east, north = _east_of(lon, course["lon"]), lat - course["lat"]
    scale = speed / _METRES_IN_A_DEGREE / max(math.hypot(east * shrink, north), 1e-12)
    aim["lon"], aim["lat"], aim["east"], aim["north"] = course["lon"], course["lat"], east * scale, north * scale
    return bool(east * course["east"] * shrink * shrink + north * course["north"] > 0)


@Rule
def follow_approaches(
    rows: Integers,
    slots: Integers,
    courses: Annotated[RecordArray, COURSE],
    lon: Floats,
    lat: Floats,
    times: Integers,
    targets: Integers,
    heights: Floats,
    open_hours: Flags,
    periods: Integers,
    holders: Integers,
    first_holders: Integers,
    kept: Approaches,
    first_kept: Integers,
    boxes: Boxes,
    centres: Floats,
    limits: Annotated[RecordArray, LIMITS],
    own: Approaches,
    ahead: Floats,
    was_crossed: Flags,
    aims: Annotated[RecordArray, COURSE],
    within: int,
    hold: int,
    gap: int,
    updates: bool,
) -> tuple[Integers, Integers]:
    """Return the events, and the approaches that are then open, each with its slot.

    `kept` has those that were open, track by track. `holders` has the fences that hold each row. A row's target is its
    own fence, -1 for all and -2 for none. `centres` has two numbers for each fence. The four after
    `limits` are room to work in.
    """
    events, left = [(0, 0, 0, 0, 0)], [(0, 0, 0, 0, 0)]  # these rows give the lists their type
    hits, waiting, aim = [(0, 0.0)], np.empty(MOST_WAITING, np.int64), aims[0]
    count, track = 0, -1
    for place in range(len(rows)):
        row, course = rows[place], courses[slots[place]]
        if place == 0 or slots[place] != slots[place - 1]:
            track += 1
            count = first_kept[track + 1] - first_kept[track]
            own[:count] = kept[first_kept[track] : first_kept[track + 1]]
        time, target, is_new = times[row], targets[row], course["time"] == NO_TIME
        since = -min(time - course["time"], gap) / 1e6
        speed = _steer(course, lon[place], lat[place], time, gap)
        hits.clear()
        if speed and target == -1:
            cast(boxes, course, since, within / 1e6, waiting, hits)
        elif speed and target >= 0 and _aim(aim, course, speed, centres[2 * target], centres[2 * target + 1]):
            cast(boxes, aim, 0.0, within / 1e6, waiting, hits)

        # Each fence that is in play gets a place among the track's own. `ahead` is -1 for one that holds the track.
        for at in range(first_holders[row], first_holders[row + 1]):
            hits.append((holders[at], -np.inf))
        for fence, seconds in hits:
            limit, height = limits[fence], heights[row]
            is_level = limit["floor"] <= height <= limit["ceiling"] or height == np.inf
            if math.isnan(height):  # it neither brings a fence with heights into play, nor takes it out
                is_level = limit["floor"] == -np.inf and limit["ceiling"] == np.inf
                for at in range(count):
                    is_level |= own[at]["fence"] == fence
            is_active = limit["start"] <= time < limit["end"] and open_hours[periods[row] + limit["hours"]]
            if target in (-1, fence) and is_active and is_level:
                was_crossed[fence] |= -np.inf < seconds < 0
                if seconds >= 0 or seconds == -np.inf:
                    ahead[fence], at = min(ahead[fence], max(seconds, -1.0)), 0
                    while at < count and own[at]["fence"] != fence:
                        at += 1
                    if at == count:
                        own[at]["fence"], own[at]["start"], own[at]["is_inside"], count = (
                            fence,
                            NO_TIME,
                            False,
                            count + 1,
                        )
        staying = 0
        for at in range(count):
            approach, status, stays = own[at], -1, True
            fence, is_open = approach["fence"], approach["start"] != NO_TIME
            if ahead[fence] < 0 or (was_crossed[fence] and is_open):
                status, stays = -1 if approach["is_inside"] or is_new else ARRIVED, ahead[fence] < 0
            elif ahead[fence] < np.inf:
                status = APPROACHING if not is_open else UPDATE if updates else -1
                approach["start"], approach["confirmed"] = approach["start"] if is_open else time, time
                approach["eta"] = time + round(ahead[fence] * 1e6)
            elif not is_open or time - approach["confirmed"] >= hold:
                status, stays = ABANDONED if is_open else -1, False
            if status >= 0:
                eta = time if status == ARRIVED else NO_TIME if status == ABANDONED else approach["eta"]
                events.append((row, fence, status, approach["start"], eta))
            approach["is_inside"] = ahead[fence] < 0
            approach["start"] = NO_TIME if approach["is_inside"] else approach["start"]
            if stays:
                own[staying], staying = approach, staying + 1
        count = staying
        for fence, _ in hits:
            ahead[fence], was_crossed[fence] = np.inf, False
        if place + 1 == len(rows) or slots[place + 1] != slots[place]:
            for at in range(count):
                approach = own[at]
                left.append(
                    (slots[place], approach["fence"], approach["start"], approach["confirmed"], approach["eta"])
                )
    return np.array(events)[1:], np.array(left)[1:]
