"""The rule that divides each track's fixes into trips and stops.

A *stay* is a run of fixes, each within the tolerance of the mean of those before it. A track is `NEW` until it has
been seen to stop or to travel, `PARKED` from a stop until it has surely left, and then `DRIVING`. A fix is *settled*
once it is known which trip, if any, it is in.
"""

import math
from typing import Annotated, Any

from geostreamz.compiled import for_loops
from geostreamz.events.batch import AFTER_ALL, Integers
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.geodesy.ellipsoid import metres_between
from geostreamz.steps.base.holding import RESET, TIMER, Fixes, Runs
from geostreamz.steps.base.rules import Rule

UNSEEN, NEW, PARKED, DRIVING = range(4)
STOPPED, MOVED, GAP = range(RESET + 1, RESET + 4)
"""Why a trip or a stop ends, besides the reasons for closing a track."""
_BRIEF = 60_000_000  # an absence that is shorter is jitter
_MOST_HELD = 20_000

NOTE = record_type(
    PLACE  # the centre of its stay so far
    | {"count": "i8", "back": "i8"}  # the fixes in that mean, and how many places back the stay began
    | {"moving": "i1", "stray": "?", "ending": "i1"}  # the condition, or -1 for null; why it ends a trip, if it does
    | {"trip": "i8", "by": "i8", "at": "i8"}  # once settled: its trip's number or 0, and what settled it
)
Notes = Annotated[RecordArray, NOTE]
PROGRESS = record_type(
    PLACE  # the centre of its stop, or the first fix of a new track
    | {"count": "i8", "away": "f8"}  # the fixes in that mean, and how far the last was from it
    | {"mode": "i8", "trips": "i8", "seen": "i8", "stop_start": "i8", "stop_end": "i8", "moving": "?"}
    | {"left": "i8", "places": "i8", "reach": "f8"}  # since when it has been away, in how many stays, and how far
    | {"head": "i8"}  # the place of its first unsettled fix. The next two move with it, or are -1.
    | {"last": "i8", "prior": "i8"}  # those of the last fix of this stay and of the one before
)
NO_PROGRESS = records_of(PROGRESS, 1, last=-1, prior=-1)[0]
WORK = record_type(
    {"stop_after": "i8", "tolerance": "f8", "min_distance": "f8", "gap": "i8", "conditional": "?"}
    | {"slot": "i8", "by": "i8", "at": "i8", "stops": "i8"}  # the track and the cause at hand, and the stops so far
)
STOP = record_type(PLACE | {"slot": "i8", "start": "i8", "end": "i8", "cause": "i8", "by": "i8", "at": "i8"})
Stops = Annotated[RecordArray, STOP]


@for_loops
def _join(centre: Any, before: Any, fix: Any) -> None:
    """Make a centre the mean of the one `before` and one more fix."""
    centre["count"] = before["count"] + 1
    centre["x"] = before["x"] + (fix["x"] - before["x"]) / centre["count"]
    centre["y"] = before["y"] + (fix["y"] - before["y"]) / centre["count"]
    centre["z"] = before["z"] + (fix["z"] - before["z"]) / centre["count"]


@for_loops
def _settle(track: Any, work: Any, notes: Notes, stop: int, trip: int) -> None:
    """Put the unsettled fixes before `stop` in a trip, or with 0 in none."""
    for place in range(track["head"], stop):
        notes[place]["trip"], notes[place]["by"], notes[place]["at"] = trip, work["by"], work["at"]
    track["head"] = max(track["head"], stop)


@for_loops
def _end_stop(track: Any, work: Any, stops: Stops, cause: int) -> None:
    if track["mode"] == PARKED and track["stop_end"] - track["stop_start"] >= work["stop_after"]:
        stop, work["stops"] = stops[work["stops"]], work["stops"] + 1
        stop["x"], stop["y"], stop["z"] = track["x"], track["y"], track["z"]
        stop["slot"], stop["start"], stop["end"] = work["slot"], track["stop_start"], track["stop_end"]
        stop["cause"], stop["by"], stop["at"] = cause, work["by"], work["at"]


@for_loops
def _arrival(track: Any, work: Any, fixes: Fixes, notes: Notes) -> int:
    """Return the fix of the stay at which the track had come to where it now is."""
    last = track["last"]
    place: int = last - notes[last]["back"]
    for onward in range(place + 1, 0 if work["conditional"] else last + 1):
        if not notes[onward]["stray"]:
            metres, wait = metres_between(fixes[place], fixes[last]), fixes[onward]["time"] - fixes[place]["time"]
            is_nearer = metres_between(fixes[onward], fixes[last]) < metres
            if metres <= work["tolerance"] / 4 or not is_nearer or wait >= work["stop_after"]:
                break
            place = onward
    return place


@for_loops
def _park(track: Any, work: Any, fixes: Fixes, notes: Notes, stops: Stops, arrived: int, cause: int, stop: int) -> None:
    """End any trip at a fix, and make the rest of its stay a stop. The fixes before `stop` are settled."""
    last, time = track["last"], fixes[arrived]["time"]
    went = work["conditional"] or track["places"] >= 2 or time - track["left"] >= min(_BRIEF, work["stop_after"])
    reach = max(track["reach"], metres_between(fixes[last], track))
    if track["mode"] == DRIVING or (went and reach >= work["min_distance"]):
        _end_stop(track, work, stops, MOVED)
        track["trips"] += track["mode"] != DRIVING
        _settle(track, work, notes, arrived + 1, track["trips"])
        notes[arrived]["ending"], track["stop_start"] = cause, time
    elif track["mode"] == NEW:
        track["stop_start"] = track["left"]
    elif cause != STOPPED:
        arrived = last + 1  # it was last seen at its stop
    if arrived <= last:
        track["count"], track["stop_end"] = 0, fixes[last]["time"]
    for place in range(arrived, last + 1):
        if not notes[place]["stray"]:
            _join(track, track, fixes[place])
    _settle(track, work, notes, stop, 0)
    track["mode"], track["away"], track["places"], track["reach"] = PARKED, 0.0, 0, 0.0
    track["last"] = track["prior"] = -1


@for_loops
def _is_still_parked(track: Any, work: Any, fixes: Fixes, notes: Notes, now: int, was_silent: bool) -> bool:
    """Take a fix of a track that is parked, and tell whether it is at its stop."""
    fix, away, has_been_away = fixes[now], metres_between(fixes[now], track), track["last"] >= 0
    is_on = work["conditional"] and track["moving"]
    if work["conditional"]:
        is_back = not has_been_away or (not is_on and max(away, track["reach"]) < work["min_distance"])
    else:
        is_back = away <= work["tolerance"]
    if is_back:
        # Unless it may be on its way out, this is where a trip would begin, and what came before is in none.
        lingers = away <= track["away"] and fix["time"] - track["stop_end"] >= _BRIEF
        if work["conditional"] or was_silent or has_been_away or away <= work["tolerance"] / 4 or lingers:
            _settle(track, work, notes, now, 0)
            track["stop_end"] = fix["time"]
            if not is_on:
                _join(track, track, fix)
        track["away"], track["places"], track["reach"], track["last"], track["prior"] = away, 0, 0.0, -1, -1
    if track["last"] < 0:
        track["left"] = fix["time"]
    return bool(is_back and not is_on)


@for_loops
def _add_to_stays(track: Any, work: Any, fixes: Fixes, notes: Notes, now: int) -> None:
    """Have a fix join the present stay, or begin one. A lone fix between two of one stay is a stray."""
    fix, note, last, prior, tolerance = fixes[now], notes[now], track["last"], track["prior"], work["tolerance"]
    is_lone = last >= 0 and notes[last]["count"] == 1
    if is_lone and prior >= 0 and not work["conditional"] and metres_between(fix, notes[prior]) <= tolerance:
        notes[last]["stray"], last = True, prior
    elif last >= 0 and track["mode"] != DRIVING and (not work["conditional"] or metres_between(fix, track) > tolerance):
        track["reach"] = max(track["reach"], metres_between(fixes[last], track))
        track["places"] += is_lone
    note["moving"], track["last"] = work["conditional"] and track["moving"], now
    if work["conditional"]:
        joins = last >= 0 and not (note["moving"] or notes[last]["moving"])
    else:
        joins = last >= 0 and metres_between(fix, notes[last]) <= tolerance
    if joins:
        _join(note, notes[last], fix)
        note["back"], track["prior"] = notes[last]["back"] + now - last, -1
    else:
        note["x"], note["y"], note["z"] = fix["x"], fix["y"], fix["z"]
        note["count"], note["back"], track["prior"] = 1, 0, last


@for_loops
def _take_fix(track: Any, work: Any, fixes: Fixes, notes: Notes, stops: Stops, now: int, was_silent: bool) -> None:
    fix, time, last, stop_after = fixes[now], fixes[now]["time"], track["last"], work["stop_after"]
    is_on = work["conditional"] and track["moving"]
    if is_on and last >= 0 and not notes[last]["moving"]:  # it may have slept since it was switched off
        arrived = _arrival(track, work, fixes, notes)
        if time - fixes[arrived]["time"] >= stop_after:
            _park(track, work, fixes, notes, stops, arrived, STOPPED, now)
    near = work["min_distance"] if work["conditional"] else work["tolerance"]
    if was_silent and (track["mode"] != PARKED or metres_between(fix, track) > near):
        _end_stop(track, work, stops, GAP)
        track["mode"], track["left"], track["places"], track["reach"], track["count"] = NEW, time, -1, 0.0, 1
        track["x"], track["y"], track["z"] = fix["x"], fix["y"], fix["z"]
    elif track["mode"] == PARKED and _is_still_parked(track, work, fixes, notes, now, was_silent):
        return
    _add_to_stays(track, work, fixes, notes, now)

    absence = time - track["left"]
    has_left = (
        absence >= min(_BRIEF, stop_after)
        if track["places"] >= 2
        else track["mode"] == PARKED and absence >= stop_after
    )
    if track["mode"] != DRIVING and track["reach"] >= work["min_distance"] and (has_left or work["conditional"]):
        _end_stop(track, work, stops, MOVED)
        track["mode"], track["trips"] = DRIVING, track["trips"] + 1
    if not is_on and time - fixes[now - notes[now]["back"]]["time"] >= stop_after:
        arrived = _arrival(track, work, fixes, notes)
        if time - fixes[arrived]["time"] >= stop_after:
            _park(track, work, fixes, notes, stops, arrived, STOPPED, now)
    if track["mode"] == DRIVING:
        oldest = track["prior"] if track["prior"] >= 0 else now
        _settle(track, work, notes, oldest - notes[oldest]["back"], track["trips"])


@for_loops
def _settle_all(track: Any, work: Any, fixes: Fixes, notes: Notes, stops: Stops, cause: int, stop: int) -> None:
    last = track["last"]
    if last >= 0:
        arrived = _arrival(track, work, fixes, notes)
        has_stood = work["conditional"] or fixes[last]["time"] - fixes[arrived]["time"] >= _BRIEF
        track["places"] += notes[last]["count"] == 1
        _park(track, work, fixes, notes, stops, arrived if has_stood else last, cause, stop)
    _settle(track, work, notes, stop, 0)


@Rule
def segment(
    runs: Runs,
    fixes: Fixes,
    notes: Notes,
    progress: Annotated[RecordArray, PROGRESS],
    due: Integers,
    stops: Stops,
    works: Annotated[RecordArray, WORK],
) -> int:
    """Settle what can be, write the `stops` that end, and return how many those are."""
    work = works[0]
    work["stops"] = 0
    for run in runs:
        slot = work["slot"] = run["slot"]
        track = progress[slot]
        track["last"] += run["start"] - track["head"] if track["last"] >= 0 else 0
        track["prior"] += run["start"] - track["head"] if track["prior"] >= 0 else 0
        track["head"] = run["start"]
        for now in range(run["new"], run["stop"] + 1):
            is_fix = now < run["stop"]
            is_placed, cause = is_fix and not math.isnan(fixes[now]["x"]), GAP
            if due[slot] < (fixes[now]["clock"] if is_fix else run["until"]):
                work["by"], work["at"] = TIMER, due[slot]
            elif is_fix:
                is_gap = (is_placed and fixes[now]["time"] - track["seen"] > work["gap"]) or now - track[
                    "head"
                ] >= _MOST_HELD
                work["by"], cause = fixes[now]["row"], GAP if is_gap else 0
            else:
                cause, work["by"], work["at"] = run["closing"], run["by"], run["at"]
            if cause:
                _settle_all(track, work, fixes, notes, stops, cause, now)
                due[slot] = AFTER_ALL
            if not is_fix:
                break

            fix, note, was_silent = fixes[now], notes[now], due[slot] == AFTER_ALL
            work["by"], note["ending"], note["stray"] = fix["row"], 0, False
            track["moving"] = track["moving"] if note["moving"] < 0 else note["moving"] > 0
            if work["conditional"] and not is_placed and not was_silent:  # as when it is switched off in a garage
                before = fixes[max(track["last"], track["head"])]
                fix["x"], fix["y"], fix["z"] = before["x"], before["y"], before["z"]
                fix["lon"], fix["lat"], is_placed = before["lon"], before["lat"], True
            if is_placed:
                track["seen"], due[slot] = fix["time"], fix["clock"] + work["gap"]
                _take_fix(track, work, fixes, notes, stops, now, was_silent)
            else:
                note["stray"] = True
                _settle(track, work, notes, now + 1 if was_silent else 0, 0)
        if run["closing"]:
            _end_stop(track, work, stops, run["closing"])
            track["mode"] = UNSEEN
        run["start"] = track["head"]
    found: int = work["stops"]
    return found
