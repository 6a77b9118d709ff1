"""Follows which fences each track is in."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, TIME, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.keys import stable_hash
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.steps.base.expiry import lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator, in_timer_order
from geostreamz.steps.geofence.crossings import LEFT_TO_RIGHT, RIGHT_TO_LEFT, UNDIRECTED, crossings
from geostreamz.steps.geofence.layout import FenceLayout
from geostreamz.steps.geofence.margins import Pairs
from geostreamz.steps.geofence.moves import Moves, Waits
from geostreamz.steps.geofence.transitions import (
    CROSS,
    DWELL,
    ENTER,
    EXIT,
    EXPIRED,
    FENCE_CHANGED,
    FIRST_SEEN,
    MOVED,
    REMOVED,
    RESET,
    Changes,
    FenceNames,
    TransitionRows,
    visit_ids,
)
from geostreamz.steps.geofence.visits import (
    COLUMNS,
    DOUBT,
    DWELL_DUE,
    FENCE,
    ID,
    LEFT,
    SETTLED,
    START,
    OpenVisits,
    have_entered,
    ticking,
)

if TYPE_CHECKING:
    from geostreamz.steps.geofence.step import Geofence

_ENDINGS = {"expired": EXPIRED, "removed": REMOVED, "reset": RESET}
_UNWANTED = {"both": None, "left_to_right": RIGHT_TO_LEFT, "right_to_left": LEFT_TO_RIGHT}


class Geofencing(KeyedOperator):
    """Keeps each track's visits, and its last row with a geometry."""

    def __init__(self, step: "Geofence", source: Definition, fences: FenceSet) -> None:
        state = {"hash": 0, "visits_begun": 0, "placed_at": NO_TIME, "x": np.nan, "y": np.nan}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state)
        self._step = step
        self._waits = Waits(
            *(microseconds(each) if each else 0 for each in (step.enter_hold, step.exit_hold, step.dwell))
        )
        self.needs_time = any(self._waits)
        self._rows = TransitionRows(source, step.prefix, [*step.transitions, "dwell"])
        self._layout = FenceLayout(fences, step.select, step.exit_margin)
        self._visits = OpenVisits()
        self._timed: list[Batch] = []
        self._restored = False
        self.outputs = {OUT: self._rows.definition}
        self.warnings = self._layout.selection.warnings()

    def welcome(self, slots: Integers, keys: pa.Array) -> None:
        self.state["hash"][slots] = stable_hash(keys).view(np.int64)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if not (logical := batch.has_geometry()).all():
            grouped = grouped.where(logical[grouped.rows])
        if len(due := self._visits.dwelling_before(batch.end)):
            heard = np.full(self.index.capacity, batch.end)
            heard[grouped.tracks] = batch.clock[grouped.rows[grouped.first]]
            self._dwell(due, heard[due])
        self._move(batch, grouped, batch.time, out)
        last = grouped.rows[grouped.last]
        self.last_rows.keep(grouped.tracks, batch.data, last)
        self.state["placed_at"][grouped.tracks] = batch.time[last]
        if self.source.has_points:
            for axis, values in zip("xy", batch.points(), strict=True):
                self.state[axis][grouped.tracks] = values[last]
        self._fire(batch.end, out)

    def rows_at_once(self, rows: int) -> int:
        return (self._layout.widened or self._layout.selection).rows_at_once(rows)

    def remove(self, removals: Batch, out: Emitter) -> None:
        self.end_tracks(removals, out)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        slots = np.array([slot])
        visits, owners = self._visits.of(slots)
        visits[START] = np.minimum(visits[START], time)
        visits[LEFT, (visits[LEFT] > time) & (visits[LEFT] != AFTER_ALL)] = time
        due = max(time, clock) + self._waits.dwell
        visits[DWELL_DUE, ticking(visits) & (visits[DWELL_DUE] > due)] = due
        self._visits.replace(slots, visits, owners)
        self.state["placed_at"][slot] = min(self.state["placed_at"][slot], time)

    def next_timer(self) -> int | None:
        # A fence is active at its start, so the change comes before the rows of that instant.
        change = self._layout.next_change()
        return None if change is None else change - 1

    def advance(self, clock: int, out: Emitter) -> None:
        while (change := self._layout.next_change()) is not None and change <= clock:
            super().advance(change - 1, out)
            self._fire(change - 1, out)
            stamps = np.array([change, change, change - 1, AFTER_ALL, AFTER_ALL])
            self._look_again(self._layout.pass_change(), stamps, out)
        self._layout.reach(clock)
        super().advance(clock, out)
        self._fire(clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self._visits.postpone(microseconds)

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._layout.selection.fences or self._restored:
            self.take_version(version, np.array([clock, clock, clock, AFTER_ALL, AFTER_ALL]), out)

    def adopt(self, fences: FenceSet) -> None:
        """Use these fences, before there is any state."""
        self._layout.use(fences, np.empty(0, np.int64))

    def take_version(self, fences: FenceSet, stamps: Integers, out: Emitter) -> None:
        """Use these fences from now on. The transitions that this causes get `stamps`."""
        slots = self.index.slots()
        visits, owners = self._visits.of(slots)
        numbers, changed = self._layout.use(fences, visits[FENCE])
        if (numbers != visits[FENCE]).any():
            visits[FENCE] = numbers
            self._visits.replace(slots, visits, owners)
        if self._restored:
            changed, self._restored = np.arange(len(self._layout.names.names)), False
        else:
            self._layout.catch_up(int(stamps[TIME]))
        self._look_again(changed, stamps, out)
        self._layout.drop_removed()

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        if cause == "expired" and self._waits.dwell:
            self._dwell(slots, times + 1)
        places, events = self.last_events(slots, times)
        visits, rows = self._visits.of(slots[places])
        entered = have_entered(visits)
        exits = Changes.of(EXIT, rows[entered], visits[:, entered], _ENDINGS[cause])
        give = out.emit if cause == "removed" else self._timed.append
        give(self._rows.make(events, [exits], self._layout.names))
        self._visits.clear(slots)

    def reset(self, clock: int, out: Emitter) -> None:
        super().reset(clock, out)
        self._fire(clock, out)

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        slots = slots[np.unique(self._visits.of(slots)[1])]
        places, events = self.last_events(slots, self.state["placed_at"][slots])
        visits, rows = self._visits.of(slots[places])
        dwelling = (visits[DWELL_DUE] == AFTER_ALL) & bool(self._waits.dwell)
        changes = [
            Changes.of(kind, rows[which], visits[:, which], SETTLED)
            for kind, which in ((ENTER, have_entered(visits) & ~dwelling), (DWELL, dwelling))
        ]
        return self._rows.make(events, changes, self._layout.names, unasked=True)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        visits, owners = self._visits.of(slots)
        names = self._layout.names.take(visits[FENCE])
        columns = dict(zip(COLUMNS, visits, strict=True)) | {"fence": names.names, "category": names.categories}
        return {
            **super().snapshot(keys),
            "visits": pa.table({"key": self.index.keys(slots[owners]), **columns}),
            "schedule": self._layout.snapshot(),
        }

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._layout.restore(snapshot["schedule"])
        saved = {name: snapshot["visits"][name].combine_chunks() for name in snapshot["visits"].column_names}
        saved["fence"] = self._layout.numbers_of(FenceNames(saved["category"], saved["fence"]))
        grouped = Grouped.by_slot(self.index.find(saved["key"]))
        visits = np.stack([saved[name] for name in COLUMNS]).take(grouped.rows, axis=1)
        self._visits.replace(grouped.tracks, visits, grouped.track_numbers)
        self._restored = self._step.fences is not None

    def _move(self, events: Batch, grouped: Grouped, times: Integers, out: Emitter, *, edit: bool = False) -> None:
        """Take the tracks through their rows, before those are kept as their last."""
        layout = self._layout
        times = layout.judged_at(times)
        pairs = _by_place(grouped, *layout.selection.locate(events, times), len(events))
        if layout.margins and layout.widened:
            near = _by_place(grouped, *layout.widened.locate(events, times), len(events))
            pairs = layout.margins.widen(events, grouped, pairs, near, self._present(grouped))
        crossed = [] if edit or "cross" not in self._step.transitions else [self._cross(events, grouped, pairs, times)]
        moves = Moves(
            events,
            grouped,
            *pairs,
            np.where(self.last_rows.has(grouped.tracks), FENCE_CHANGED if edit else MOVED, FIRST_SEEN),
            partial(self._name_visits, events, grouped),
            (lambda fences, places: layout.has(fences, times[grouped.rows[places]])) if edit else None,
        )
        changes, timed = moves.follow(self._visits, self._waits)
        if changes or crossed:
            out.emit(self._rows.make(events, [*changes, *crossed], layout.names))
        for each in timed:
            rows = Batch.from_timer(self.source, events.data.take(each.rows), each.visits[DWELL_DUE])
            self._timed.append(self._rows.make(rows, [each._replace(rows=np.arange(len(rows)))], layout.names))

    def _present(self, grouped: Grouped) -> Pairs:
        """Return each (track, fence) pair where the track's last position counts as inside."""
        visits, owners = self._visits.of(grouped.tracks)
        present = visits[LEFT] == AFTER_ALL
        return owners[present], visits[FENCE, present]

    def _name_visits(self, events: Batch, grouped: Grouped, at: Integers, visits: Integers) -> Integers:
        entries, begun = Grouped(grouped.rows[at], grouped.slots[at]), self.state["visits_begun"]
        numbers = begun[entries.slots] + np.arange(len(at)) - entries.first[entries.track_numbers]
        begun[entries.tracks] = numbers[entries.last] + 1
        hashes = self.state["hash"][entries.slots]
        return visit_ids(hashes, self._layout.names.hashes(visits[FENCE]), visits[START], numbers)

    def _cross(self, events: Batch, grouped: Grouped, inside: Pairs, judged_at: Integers) -> Changes:
        times, ends = events.time[grouped.rows], np.stack(events.points())[:, grouped.rows]
        since = grouped.previous(times, self.state["placed_at"][grouped.tracks])
        starts = np.stack([grouped.previous(ends[i], self.state[axis][grouped.tracks]) for i, axis in enumerate("xy")])
        close = np.flatnonzero(times - since <= microseconds(self._step.cross_within))
        selection = self._layout.selection
        moves, fences, ways = crossings(selection.fences, starts[:, close], ends[:, close], str(self.source.crs))
        at = close[moves]
        # A move that begins or ends inside an area gives an exit or an enter instead.
        tracks, present = self._present(grouped)
        onward = ~np.append(grouped.begins[1:], True)[inside[0]]
        touching = [inside[0], inside[0][onward] + 1, grouped.first[tracks]], [inside[1], inside[1][onward], present]
        touches = np.isin(at << 32 | fences, np.concatenate(touching[0]) << 32 | np.concatenate(touching[1]))
        kept = selection.admits(fences, judged_at[grouped.rows[at]]) & ~(touches & (ways == UNDIRECTED))
        kept &= ways != _UNWANTED[self._step.direction]
        at, fences = at[kept], fences[kept]
        visits = np.full((len(COLUMNS), len(at)), AFTER_ALL)
        visits[FENCE], visits[START] = fences, since[at]
        where_to = ends[0, at].view(np.int64) ^ ends[1, at].view(np.int64) << 1 ^ times[at]
        visits[ID] = visit_ids(
            self.state["hash"][grouped.slots[at]], self._layout.names.hashes(fences), since[at], where_to
        )
        return Changes.of(CROSS, grouped.rows[at], visits, MOVED, ways[kept])

    def _look_again(self, fences: Integers, stamps: Integers, out: Emitter) -> None:
        """Test the last position of each track that a change to these fences may concern."""
        slots = self.index.slots()
        if self.source.has_points:
            visits, owners = self._visits.of(slots)
            reached = self._layout.in_any(fences, self.state["x"][slots], self.state["y"][slots], str(self.source.crs))
            slots = slots[np.union1d(reached, owners[np.isin(visits[FENCE], fences)])]
        if len(slots) and len(fences):
            places, events = self.last_events(slots, np.full(len(slots), stamps[TIME]))
            events = Batch(
                self.source, events.data, np.repeat(stamps[:, None], len(events), axis=1), int(stamps[CLOCK])
            )
            slots = slots[places]
            self._move(events, Grouped(np.arange(len(slots)), slots), self.state["placed_at"][slots], out, edit=True)

    def _dwell(self, slots: Integers, clocks: Integers) -> None:
        """Fire the dwell timers of these tracks that are due before each one's clock."""
        visits, owners = self._visits.of(slots)
        due = ticking(visits) & (visits[DWELL_DUE] < clocks[owners])
        firing = np.flatnonzero(due & (visits[DOUBT] == SETTLED))
        if len(firing):
            firing = firing[np.argsort(visits[FENCE, firing], kind="stable")]
            rows = Batch.from_timer(self.source, self.last_rows.take(slots[owners[firing]]), visits[DWELL_DUE, firing])
            changes = Changes.of(DWELL, np.arange(len(firing)), visits[:, firing], MOVED)
            self._timed.append(self._rows.make(rows, [changes], self._layout.names))
        visits[DWELL_DUE, due] = np.where(visits[DOUBT, due] == SETTLED, AFTER_ALL, NO_TIME)
        self._visits.replace(slots, visits, owners)

    def _fire(self, clock: int, out: Emitter) -> None:
        """Fire the dwell timers due before `clock`, and give all that timers have made, in their order."""
        if len(slots := self._visits.dwelling_before(clock)):
            self._dwell(slots, np.full(len(slots), clock))
        if self._timed:
            rows, self._timed = Batch.concat(self._timed), []
            out.emit(rows.take(in_timer_order(rows.time, rows.data, [*self.key_fields, *self._rows.tie_breakers])))


def _by_place(grouped: Grouped, rows: Integers, fences: Integers, count: int) -> Pairs:
    """Number (row, fence) pairs as `grouped` does, and leave out the rows that it does. A row's pairs stay together."""
    places = np.full(count, -1)
    places[grouped.rows] = np.arange(len(grouped.rows))
    places = places[rows]
    kept = np.flatnonzero(places >= 0)
    return places[kept], fences[kept]
