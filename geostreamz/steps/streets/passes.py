"""The rule that turns a track's decided fixes into its passes along edges."""

from typing import Annotated, Any

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.records import RecordArray, record_type
from geostreamz.geo.network.graph import Arcs, Links
from geostreamz.steps.base.holding import Fixes, Runs
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.streets.matching import BEST, WIDTH, Notes
from geostreamz.steps.streets.routing import (
    AHEAD,
    JUMPED,
    OFF,
    SKIPPED,
    TURNED,
    TURNED_ROUND,
    UNPLACED,
    Candidates,
    Labels,
    Ways,
    search,
)

PASS = record_type(
    {"is_open": "?", "arc": "i8", "progress": "f8", "left": "i8"}  # where the track last was, and when
    | {"entered": "i8", "start": "f8", "is_from_junction": "?"}  # when, and at which measure, it came on the edge
    | {"is_past_middle": "?", "middle": "i8"}  # the last fix before it was halfway from there to the edge's end
)
NO_PASS = np.zeros(1, PASS)[0]
MIDDLE, FIX, ARC, ENTERED, LEFT, MILLIMETRES, SLOT, BY, AT = range(9)
"""The columns of what `follow_passes` returns. The fix is the last before the pass ended."""
_SHORTEST = 20.0  # noise takes a track this far into a side street


@for_loops
def _measure_at(arc: int, progress: float, links: Links) -> float:
    measure: float = links[arc // 2]["end"] - progress if arc & 1 else links[arc // 2]["start"] + progress
    return measure


@for_loops
def _end_pass(
    own: Any, cause: tuple[int, int, int, int], edge_starts: Floats, links: Links, arcs: Arcs, ended: list[Any]
) -> None:
    """Add a track's open pass to those `ended`, unless it is noise. `cause` has `FIX`, `BY`, `AT` and `SLOT`."""
    if own["is_open"]:
        metres, edge = (
            abs(_measure_at(own["arc"], own["progress"], links) - own["start"]),
            links[own["arc"] // 2]["edge"],
        )
        is_through = own["is_from_junction"] and own["progress"] >= arcs[own["arc"]]["length"]
        if is_through or metres >= min(_SHORTEST, 0.9 * (edge_starts[edge + 1] - edge_starts[edge])):
            fix, by, at, slot = cause
            middle = own["middle"] if own["is_past_middle"] else fix
            ended.append((middle, fix, own["arc"], own["entered"], own["left"], round(metres * 1000), slot, by, at))
    own["is_open"] = False


@Rule
def follow_passes(
    runs: Runs,
    firsts: Integers,
    fixes: Fixes,
    notes: Notes,
    lattice: Candidates,
    passes: Annotated[RecordArray, PASS],
    has_root: Flags,
    edge_starts: Floats,
    links: Links,
    arcs: Arcs,
    exits: Integers,
    labels: Labels,
    scratch: Candidates,
    heap: Ways,
    searches: Integers,
) -> Integers:
    """Take each run from `firsts` to its `start`, and return a row for each pass that ends."""
    legs: list[tuple[Any, Any, Any]] = [(0, 0.0, 0.0)]
    ended = [(0, 0, 0, 0, 0, 0, 0, 0, 0)]
    sources, targets = scratch[:1], scratch[1:2]
    for number in range(len(runs)):
        slot = runs[number]["slot"]
        own = passes[slot]
        for place in range(firsts[number] - has_root[slot], runs[number]["start"]):
            note, time, chosen = notes[place], fixes[place]["time"], lattice[place * WIDTH + notes[place]["chosen"]]
            how, arc, progress = chosen["how"], np.int64(chosen["arc"]), np.float64(chosen["progress"])
            cause = place - 1, note["by"], note["at"], slot
            legs.clear()  # each is an arc, and from where to where along it, the last first
            if place < firsts[number] or how in (UNPLACED, SKIPPED):
                pass
            elif how in (OFF, JUMPED) or not own["is_open"]:
                _end_pass(own, cause, edge_starts, links, arcs, ended)
                own["left"] = time
                if how != OFF:
                    legs.append((arc, progress, progress))
            elif how == AHEAD:
                legs.append((arc, own["progress"], progress))
            elif how == TURNED:
                legs.append((arc, arcs[arc]["length"] - own["progress"], progress))
            else:
                is_routed = has_way = note["has_way"] and note["chosen"] == BEST
                if not has_way:
                    sources[0]["arc"], sources[0]["progress"], sources[0]["cost"] = own["arc"], own["progress"], 0
                    targets[0], searches[0], speed = chosen, searches[0] + 1, note["speed"]
                    targets[0]["cost"], targets[0]["miss"] = np.inf, 0
                    search(sources, targets, fixes[place], speed, 1.0, arcs, links, exits, labels, searches[0], heap)
                    is_routed = targets[0]["cost"] < np.inf
                legs.append((arc, 0.0, progress))
                while is_routed and arc >= 0:
                    arc = np.int64(note["way"][len(legs) - 1] if has_way else labels[arc]["before"])
                    if arc >= 0:
                        legs.append((arc, 0.0, np.float64(arcs[arc]["length"])))
                    else:
                        length, turned = np.float64(arcs[own["arc"]]["length"]), int(arc == TURNED_ROUND)
                        legs.append(
                            (own["arc"] ^ turned, length - own["progress"] if turned else own["progress"], length)
                        )

            metres, done, since = 0.0, 0.0, own["left"]
            for _, start, end in legs:
                metres += end - start
            while len(legs):
                leg, start, end = legs.pop()
                measure, edge = _measure_at(leg, start, links), links[leg // 2]["edge"]
                goes_on = own["is_open"] and edge == links[own["arc"] // 2]["edge"] and not (leg ^ own["arc"]) & 1
                if not (goes_on and abs(measure - _measure_at(own["arc"], own["progress"], links)) < 1):
                    _end_pass(own, cause, edge_starts, links, arcs, ended)
                    own["is_open"], own["entered"], own["start"] = True, own["left"], measure
                    own["is_from_junction"], own["is_past_middle"] = start == 0, False
                if end > start and not own["is_past_middle"]:
                    reached, far_end = _measure_at(leg, end, links), edge_starts[edge + 1 - (leg & 1)]
                    own["is_past_middle"] = abs(reached - own["start"]) >= abs(far_end - reached)
                    own["middle"] = place - 1
                done += end - start
                own["arc"], own["progress"] = leg, end
                own["left"] = since + round((time - since) * done / metres) if len(legs) and metres else time
            if note["ends"]:
                _end_pass(own, (place, note["ended_by"], note["ended_at"], slot), edge_starts, links, arcs, ended)
    return np.array(ended)[1:]  # the first row only gave the list its type
