"""The rule that matches each track's fixes to streets, as they come.

It is a hidden Markov model. Each fix has candidates, and a sequence of them costs the length of its route, with more
for turns and for each fix's distance from its candidate. Only the cheapest way to each candidate is kept. A fix is
*decided* once all those ways agree on it, or once it has waited long enough.
"""

import math
from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import AFTER_ALL, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.geodesy.ellipsoid import metres_between
from geostreamz.geo.network.graph import Arcs, Links
from geostreamz.geo.network.lines import Vertices
from geostreamz.geo.network.segment_grid import Entries
from geostreamz.steps.base.holding import PAUSED, TIMER, Fixes, Runs
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.streets.routing import (
    AHEAD,
    JUMPED,
    OFF,
    ROUTED,
    SKIPPED,
    TURNED,
    U_TURN,
    UNPLACED,
    Candidates,
    Labels,
    Ways,
    find_candidates,
    search,
)

WIDTH = 14
"""The candidates that are kept of a fix. The first is off the network, and the second takes the fix for a stray."""
BEST, _WAY = 2, 12
NOTE = record_type(
    {"count": "i2", "chosen": "i2", "by": "i8", "at": "i8"}  # once it is decided: on which candidate, and by what
    | {"alive": "i4"}  # a bit for each candidate that some way still goes through
    | {"way": ("i4", _WAY), "has_way": "?"}  # the `before` of each label on the way to the best, to spare a search
    | {"speed": "f8"}  # on the way to it
    | {"ends": "?", "ended_by": "i8", "ended_at": "i8"}  # whether the match ends with it, and by what
)
Notes = Annotated[RecordArray, NOTE]
SPOT = record_type(PLACE | {"time": "i8"})
Spots = Annotated[RecordArray, SPOT]
TRACKING = record_type(
    {"variance": "f8"}  # of a track's fixes about their streets, lately
    | {"is_stranded": "?"}  # whether the way that takes the last fix for a stray goes on by no other
)
STATE = {
    "is_open": False,
    "has_root": False,
    "tracking": records_of(TRACKING, 1, variance=10.0**2)[0],
    **dict.fromkeys(("previous", "counted", "unskipped"), records_of(SPOT, 1)[0]),
}
"""The spots are the last fix with a position, the last that counted in full, and the last before any strays."""

_BEAM = 160.0
_WEIGHT, _WEIGHT_GROWTH = 7.0, 0.25  # what a fix costs at one standard deviation, and more for each second before it
_LEAST_VARIANCE, _MEMORY = 6.0**2, 30  # the second is in fixes
_SLACK, _TAIL = 3.0, 4.0  # in standard deviations: what is no movement, and where `_miss` stops being a square
_ERRORS_LAST = 3.0  # seconds. Fixes that are closer in time share their error, and count for less.
_FAINT = 0.02  # what one counts for that has not moved
_BACKWARDS = 0.3  # for each square metre that a fix is behind its vehicle, past the slack
_LEAVING, _OFF_ROAD = 2_000.0, 1.5  # for leaving the network, and for each metre off it
_SKIPPING = 35.0  # for each second that a stray leaves unexplained, in which a real detour could be driven
_USUAL_SPEED, _FASTEST = 15.0, 100.0
_MOST_SKIPPED, _MOST_HELD = 10_000_000, 2_000


@for_loops
def _miss(deviations: float) -> float:
    """Return the square of a fix's error. Large errors are commoner than a bell curve says, so it then grows evenly."""
    return deviations * deviations if deviations < _TAIL else _TAIL * (2 * deviations - _TAIL)


@for_loops
def _copy(spot: Any, fix: Any) -> None:
    spot["x"], spot["y"], spot["z"], spot["time"] = fix["x"], fix["y"], fix["z"], fix["time"]


@for_loops
def _force(lattice: Candidates, notes: Notes, place: int, last: int, within: float) -> None:
    """Drop the ways that differ at one fix from the one that is best by now."""
    own = lattice[last * WIDTH :]
    best, least = int(notes[last]["count"] == 2 and own[1]["cost"] < own[0]["cost"]), own[0]["cost"] + within
    for at in range(2, notes[last]["count"]):
        if own[at]["cost"] + own[at]["offset"] <= least:
            best, least = at, own[at]["cost"] + own[at]["offset"]
    for later in range(last, place, -1):
        best = lattice[later * WIDTH + best]["back"]
    alive = 1 << best
    for later in range(place + 1, last + 1):
        earlier, alive = alive, 0
        for at in range(notes[later]["count"]):
            alive |= (earlier >> lattice[later * WIDTH + at]["back"] & 1) << at
    for at in range(notes[last]["count"]):
        own[at]["cost"] += 0 if alive >> at & 1 else np.inf


@for_loops
def _decide(lattice: Candidates, notes: Notes, head: int, last: int, by: int, at: int) -> int:
    """Decide the fixes from `head` on that all ways agree on, and return the first that is left."""
    alive, place = 0, last
    for own in range(notes[last]["count"]):
        alive |= int(lattice[last * WIDTH + own]["cost"] < np.inf) << own
    while place >= head and alive & alive - 1:
        if notes[place]["alive"] == alive:  # no way has ended since this fix was last looked at
            return head
        notes[place]["alive"], earlier = alive, 0
        for own in range(notes[place]["count"]):
            earlier |= (alive >> own & 1) << lattice[place * WIDTH + own]["back"]
        alive, place = earlier, place - 1
    chosen = 0
    while alive >> chosen > 1:
        chosen += 1
    for settled in range(place, head - 1, -1):
        notes[settled]["chosen"], notes[settled]["by"], notes[settled]["at"] = chosen, by, at
        chosen = lattice[settled * WIDTH + chosen]["back"]
    return max(place + 1, head)


@for_loops
def _move_on_links(sources: Candidates, targets: Candidates, slack: float, arcs: Arcs) -> None:
    """Give the targets any cheaper way from a source on their own link. No vehicle goes backwards, but a fix may."""
    for target in targets:
        for source in sources:
            if source["arc"] // 2 == target["arc"] // 2:
                place = np.float64(target["place"])
                if source["arc"] == target["arc"]:
                    progress, behind = max(source["progress"], place), max(source["progress"] - place - slack, 0.0)
                    cost, how = progress - source["progress"] + _BACKWARDS * behind * behind, AHEAD
                else:
                    progress, how = place, TURNED
                    back = source["progress"] - (arcs[source["arc"]]["length"] - place)
                    cost = back + U_TURN if back > 0 else np.inf  # it turns at the furthest that it was seen
                cost += source["cost"] + target["miss"]
                if cost < target["cost"]:
                    target["cost"], target["progress"], target["back"], target["how"] = (
                        cost,
                        progress,
                        source["back"],
                        how,
                    )


@for_loops
def _keep_best(targets: Candidates, kept: Candidates) -> int:
    """Copy the targets that are worth keeping, the best first, and return how many those are."""
    limit, count = np.inf, 0
    for target in targets:
        limit = min(limit, target["cost"] + target["offset"] + _BEAM)
    for target in targets:
        rank = target["cost"] + target["offset"]
        if rank <= limit:
            at, count = count, min(count + 1, len(kept))
            while at > 0 and kept[at - 1]["cost"] + kept[at - 1]["offset"] > rank:
                if at < len(kept):
                    kept[at] = kept[at - 1]
                at -= 1
            if at < len(kept):
                kept[at] = target
    return count


@for_loops
def _note_way(best: Any, labels: Labels, note: Any) -> bool:
    """Keep the way that the last search found to a candidate, and tell whether there was room for it."""
    arc, source = best["arc"], labels[best["arc"]]["source"]
    for step in range(_WAY):
        if labels[arc]["source"] != source:
            break
        arc = note["way"][step] = labels[arc]["before"]
        if arc < 0:
            return True
    return False


@for_loops
def _leave_streets(
    own: Candidates, before: Candidates, fix: Any, previous: Any, unskipped: Any, tracking: Any, unmatched: float
) -> int:
    """Make the two candidates that match a fix to nothing, and return the one before that the second goes on from."""
    off, skip, seconds = own[0], own[1], (fix["time"] - previous["time"]) / 1e6
    best, least = 0, np.inf
    for at in range(2, len(before)):
        if before[at]["cost"] + before[at]["offset"] < least:
            best, least = at, before[at]["cost"] + before[at]["offset"]
    leaving = least + _LEAVING + _USUAL_SPEED * seconds
    off["cost"], off["back"] = min(before[0]["cost"], leaving), best if leaving < before[0]["cost"] else 0
    if off["cost"] == np.inf:  # all that is left of the track is a stray
        off["cost"], off["back"] = before[1]["cost"] + _LEAVING, 1
    again = before[1]["cost"] + metres_between(unskipped, previous)
    if again < (np.inf if tracking["is_stranded"] else least) and fix["time"] - unskipped["time"] <= _MOST_SKIPPED:
        best = 1
    elif best:
        _copy(unskipped, previous)
    if best:
        own[1] = before[best]
        skip["cost"] += _SKIPPING * seconds + (unmatched if best > 1 else 0)
        skip["back"] = best
    return best


@Rule
def match(
    runs: Runs,
    fixes: Fixes,
    notes: Notes,
    lattice: Candidates,
    is_open: Flags,
    has_root: Flags,
    tracking: Annotated[RecordArray, TRACKING],
    previous: Spots,
    counted: Spots,
    unskipped: Spots,
    due: Integers,
    vertices: Vertices,
    links: Links,
    arcs: Arcs,
    exits: Integers,
    axes: Floats,
    buckets: Integers,
    entries: Entries,
    labels: Labels,
    scratch: Candidates,
    heap: Ways,
    searches: Integers,
    within: float,
    max_delay: int,
    gap: int,
) -> None:
    """Give the new fixes their candidates, and decide what can be. A run's `start` becomes its first undecided fix.

    A track `is_open` from a fix until a gap. It `has_root` if the first fix that is held was decided before.
    """
    sources, found = scratch[:WIDTH], scratch[WIDTH:]
    for run in runs:
        slot = run["slot"]
        head, track = run["start"] + has_root[slot], tracking[slot]
        for now in range(run["new"], run["stop"] + 1):
            is_fix, last, fix = now < run["stop"], now - 1, fixes[min(now, run["stop"] - 1)]
            while is_open[slot]:
                silent = fixes[last]["clock"] + gap
                due[slot] = min(silent, fixes[head]["clock"] + max_delay) if head < now else silent
                if due[slot] < (fix["clock"] if is_fix else run["until"]):
                    by, at, ends = TIMER, due[slot], due[slot] == silent
                elif is_fix:
                    by, at, ends = fix["row"], 0, fix["time"] - previous[slot]["time"] > gap
                    if not (ends or fix["time"] - fixes[head]["time"] > max_delay or now - head > _MOST_HELD):
                        break
                elif run["closing"] > PAUSED or (run["closing"] and head < now):
                    by, at, ends = run["by"], run["at"], run["closing"] > PAUSED
                else:
                    break
                if head < now:
                    _force(lattice, notes, last if ends else head, last, within)
                    head = _decide(lattice, notes, head, last, by, at)
                if ends:
                    notes[last]["ends"], notes[last]["ended_by"], notes[last]["ended_at"] = True, by, at
                    is_open[slot], due[slot] = False, AFTER_ALL
            if not is_fix:
                break

            count = notes[last]["count"] if is_open[slot] else 0
            own, before, note = lattice[now * WIDTH : (now + 1) * WIDTH], lattice[last * WIDTH :][:count], notes[now]
            off, skip, note["ends"], note["count"], note["alive"] = own[0], own[1], False, max(count, 2), 0
            off["cost"], off["back"], off["how"], skip["cost"], skip["back"] = 0, 0, OFF, np.inf, 0
            if math.isnan(fix["x"]):
                for at in range(count):
                    own[at] = before[at]
                    own[at]["back"], own[at]["how"] = at, UNPLACED
                if not count:
                    _copy(previous[slot], fix)
                    _copy(counted[slot], fix)
                is_open[slot], head = True, _decide(lattice, notes, head, now, fix["row"], 0)
                continue

            straight, spread = metres_between(fix, previous[slot]), math.sqrt(track["variance"])
            straight = straight if count and not math.isnan(straight) else 0.0
            weight = _WEIGHT + _WEIGHT_GROWTH * (
                min((fix["time"] - previous[slot]["time"]) / 1e6, 60.0) if count else 0.0
            )
            counts = not (count and metres_between(fix, counted[slot]) < _SLACK * spread)
            if count:
                since = max((fix["time"] - counted[slot]["time"]) / 1e6, 1.0)
                weight *= min(since / _ERRORS_LAST, 1.0) if counts else _FAINT
            if counts:
                _copy(counted[slot], fix)
            usable, best, unmatched = 0, 0, _miss(within / spread)
            for at in range(1, count):
                start = unskipped[slot] if at == 1 else previous[slot]
                reach = (_FASTEST / 2 if at == 1 else _FASTEST) * (fix["time"] - start["time"]) / 1e6 + 2 * within
                if before[at]["cost"] < np.inf and (metres_between(fix, start) if at == 1 else straight) <= reach:
                    sources[usable] = before[at]
                    sources[usable]["back"], usable = at, usable + 1
            if count:
                best = _leave_streets(own, before, fix, previous[slot], unskipped[slot], track, _WEIGHT * unmatched)
            skip["how"], off["cost"] = SKIPPED, off["cost"] + _OFF_ROAD * straight
            skip["cost"] += weight * unmatched if best == 1 else 0

            targets = found[: find_candidates(fix, within, vertices, links, axes, buckets, entries, found)]
            for target in targets:
                target["miss"] = weight * _miss(target["offset"] / spread)
                target["cost"], target["progress"] = off["cost"] + target["miss"], target["place"]
                target["back"], target["how"] = off["back"], JUMPED
            off["cost"] += weight * unmatched + (0 if count else _LEAVING)
            if usable and len(targets):
                speed = min(straight / max((fix["time"] - previous[slot]["time"]) / 1e6, 5.0), 30.0)
                note["speed"], searches[0] = speed, searches[0] + 1
                _move_on_links(sources[:usable], targets, _SLACK * spread, arcs)
                search(sources[:usable], targets, fix, speed, _BEAM, arcs, links, exits, labels, searches[0], heap)
            note["count"], track["is_stranded"] = 2 + _keep_best(targets, own[2:]), True
            note["has_way"] = len(targets) > 0 and own[BEST]["how"] == ROUTED and _note_way(own[BEST], labels, note)
            if len(targets) and counts and own[BEST]["how"] != JUMPED:
                variance = track["variance"] + (own[BEST]["offset"] ** 2 - track["variance"]) / _MEMORY
                track["variance"] = max(min(variance, within * within / 4), _LEAST_VARIANCE)
            least = own[BEST]["cost"] if len(targets) else off["cost"]
            for at in range(note["count"]):
                own[at]["cost"] -= least
                track["is_stranded"] &= not (own[at]["back"] == best and own[at]["how"] > JUMPED)
            _copy(previous[slot], fix)
            is_open[slot], head = True, _decide(lattice, notes, head, now, fix["row"], 0)
        run["start"] = head
