"""What a batch of positions does to the visits of its tracks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geostreamz.events.batch import AFTER_ALL, Batch, Integers
from geostreamz.events.columns import Flags
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.geofence.runs import find_runs
from geostreamz.steps.geofence.stays import Spans, Stays, dwells, outlasting
from geostreamz.steps.geofence.transitions import DWELL, ENTER, EXIT, FENCE_CHANGED, MOVED, Changes
from geostreamz.steps.geofence.visits import (
    COLUMNS,
    DOUBT,
    DWELL_DUE,
    FENCE,
    ID,
    LEFT,
    SETTLED,
    SEVERAL,
    START,
    OpenVisits,
    have_entered,
    sole_fences,
)


class Waits(NamedTuple):
    """The step's hold and dwell times, in microseconds. 0 is none."""

    enter: int
    exit: int
    dwell: int


@dataclass(frozen=True)
class Moves:
    """Positions by track, and the fences that each is in. A place is a position's number in `grouped`."""

    events: Batch
    grouped: Grouped
    places: Integers
    fences: Integers
    """With `places`, each pair of a position and a fence that it is in. A position's pairs lie together."""
    first_causes: Integers
    """The cause of what happens at each track's first position."""
    name_visits: Callable[[Integers, Integers], Integers]
    """Gives ids to visits, which are confirmed at some rising places."""
    still_there: Callable[[Integers, Integers], Flags] | None = None
    """Set if the fences have changed, and not the positions. It tells whether some fences exist, at some places."""

    def follow(self, open_visits: OpenVisits, waits: Waits) -> tuple[list[Changes], list[Changes]]:
        """Update `open_visits`. Return the transitions that positions cause, and those of timers among them."""
        grouped = self.grouped
        # Most positions are in the one fence, or in none, that the one before was in. They begin and end no run.
        sole = sole_fences(self.places, self.fences, len(grouped.rows))
        stirring = (sole != grouped.previous(sole, open_visits.sole_fences(grouped.tracks))) | (sole == SEVERAL)
        if not stirring.any():
            return [], []
        stirred, places = grouped.where(stirring), np.flatnonzero(stirring)
        pairs = np.flatnonzero(stirring[self.places])
        was, owners = open_visits.of(stirred.tracks)
        runs = find_runs(stirred, (np.cumsum(stirring) - 1)[self.places[pairs]], self.fences[pairs], owners, was[FENCE])

        tracks = grouped.track_numbers[places[stirred.first]][runs.track]
        firsts, stops, new = grouped.first[tracks], grouped.last[tracks] + 1, runs.carried < 0
        enter = np.where(new, places[runs.enter_row], firsts)
        exit = np.where(runs.still_open, stops, places.take(runs.exit_row, mode="clip"))
        closes_case = np.append((runs.fence[1:] != runs.fence[:-1]) | (tracks[1:] != tracks[:-1]), True)[: len(tracks)]
        spans = Spans(enter, exit, np.where(closes_case, stops, np.roll(enter, -1)), closes_case)
        times = self.events.time[grouped.rows]

        # One column for each run: the visit as it stands when the run begins.
        begun = np.flatnonzero(new)
        fresh, columns = self._begin(enter[begun], runs.fence[begun], times, tracks[begun], waits), runs.carried.copy()
        columns[begun] = was.shape[1] + np.arange(len(begun))
        visits = np.concatenate([was, fresh], axis=1).take(columns, axis=1)
        entered = have_entered(visits)
        # An exit that was waiting out its hold goes on, unless the track's first position is back inside.
        leaving = (visits[LEFT] != AFTER_ALL) & (exit == enter)
        left = np.where(leaving, visits[LEFT], times.take(exit, mode="clip"))
        exit_causes = np.where(leaving, visits[DOUBT], MOVED if self.still_there is None else FENCE_CHANGED)

        # An edit begins and cancels holds, but only a position sees one out.
        seen = times if self.still_there is None else None
        entered_at = np.where(entered, -1, outlasting(seen, enter, exit, visits[START], waits.enter))
        left_at = outlasting(seen, exit, spans.again, left, waits.exit)
        if self.still_there:
            gone = ~self.still_there(runs.fence, firsts)
            left_at, exit_causes = np.where(gone, exit, left_at), np.where(gone, FENCE_CHANGED, exit_causes)
        stays = Stays.of(spans, entered_at, left_at)

        # From here on, each run's column is the visit that it is part of.
        enter_causes = visits[DOUBT].copy()
        opening, timed = np.flatnonzero(stays.opens & ~entered), []
        opening = opening[np.argsort(stays.confirmed_at[opening] << 32 | runs.fence[opening])]
        visits[ID, opening] = self.name_visits(stays.confirmed_at[opening], visits.take(opening, axis=1))
        visits = visits.take(np.where(stays.owner >= 0, stays.owner, np.arange(len(enter))), axis=1)
        visits[DOUBT, stays.owner >= 0], visits[LEFT] = SETTLED, AFTER_ALL
        changes = [
            self._changes(ENTER, stays.confirmed_at[opening], visits.take(opening, axis=1), enter_causes[opening])
        ]
        if waits.dwell and seen is not None:
            clocks, targets = self.events.clock[grouped.rows], visits[START] + waits.dwell
            found, at, by_timer = dwells(spans, stays, stops, times, clocks, targets, visits[DWELL_DUE])
            changes.append(self._changes(DWELL, at[~by_timer], visits[:, found[~by_timer]], MOVED))
            timed.append(self._changes(DWELL, at[by_timer], visits[:, found[by_timer]], MOVED))
            visits[DWELL_DUE, np.isin(stays.owner, stays.owner[found])] = AFTER_ALL
        outside = np.flatnonzero(~runs.still_open)
        visits[LEFT, outside], visits[DOUBT, outside] = left[outside], exit_causes[outside]
        ending = np.flatnonzero(stays.ends)
        changes.append(self._changes(EXIT, stays.ended_at[ending], visits.take(ending, axis=1), exit_causes[ending]))

        staying = np.flatnonzero(closes_case & (runs.still_open | ((stays.owner >= 0) & ~stays.ends)))
        staying = staying[np.argsort(runs.track[staying] << 32 | runs.fence[staying])]
        open_visits.replace(stirred.tracks, visits.take(staying, axis=1), runs.track[staying])
        return changes, timed

    def _begin(self, at: Integers, fences: Integers, times: Integers, tracks: Integers, waits: Waits) -> Integers:
        visits = np.full((len(COLUMNS), len(at)), AFTER_ALL)
        visits[FENCE], visits[START] = fences, times[at]
        visits[DOUBT] = np.where(self.grouped.begins[at], self.first_causes[tracks], MOVED)
        if waits.dwell:
            visits[DWELL_DUE] = np.maximum(self.events.clock[self.grouped.rows[at]], times[at]) + waits.dwell
        return visits

    def _changes(self, kind: int, places: Integers, visits: Integers, causes: Integers | int) -> Changes:
        return Changes.of(kind, self.grouped.rows[places], visits, causes)
