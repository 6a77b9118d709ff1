"""The operator of the geofence step: it finds each position's fences, runs the timers, and makes the rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, TIME, Batch, Integers, as_dates, greatest
from geostreamz.events.columns import marks_if_any, taken
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.ids import id_texts
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.heights import heights_of
from geostreamz.geo.geodesy.crs import transform
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.base.fences.attributes import AddedAttributes
from geostreamz.steps.base.fences.options import FenceUse
from geostreamz.steps.base.fences.selection import Points, Selection
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.geofence.crossings import (
    LEFT_TO_RIGHT,
    MANY_MOVES,
    RIGHT_TO_LEFT,
    OutlineRaster,
    crossings,
    walk_segments,
)
from geostreamz.steps.geofence.fence_names import FenceNames, fingerprints
from geostreamz.steps.geofence.margins import Margins
from geostreamz.steps.geofence.visits import (
    CAUSE,
    COLUMNS,
    CROSS,
    CROSSED,
    DIRECTION,
    DWELL,
    DWELL_DUE,
    ENTER,
    EXIT,
    EXPIRED,
    FENCE,
    GONE,
    ID,
    INSIDE,
    KIND,
    LEFT,
    LEFTWARD,
    MOVED,
    NEAR,
    PENDING,
    REMOVED,
    RESET,
    RIGHTWARD,
    ROW,
    SETTLED,
    START,
    TIMED_DWELL,
    OpenVisits,
    compiled_loop,
    have_entered,
    ticking,
    transitions_of,
    visit_ids,
)

_NEW_FIELDS = {
    **dict.fromkeys(("fence", "fence_category", "transition", "cause", "visit_id"), "string"),
    "visit_start": "date",
    "visit_seconds": "double",
}
_TRANSITIONS = pa.array(["exit", "cross", "enter", "dwell", "dwell"])
_CAUSES = pa.array([None, "moved", "first_seen", "fence_changed", "expired", "reset", "removed"])
_DIRECTIONS = pa.array(["left_to_right", None, "right_to_left"])
_ENDINGS = {"expired": EXPIRED, "removed": REMOVED, "reset": RESET}
_UNWANTED = {"both": None, "left_to_right": RIGHT_TO_LEFT, "right_to_left": LEFT_TO_RIGHT}
_FEW_FENCES = 1_000
_INSIDE, _FIRST_ROW = np.array([INSIDE]), np.array([0])


class GeofenceRules(NamedTuple):
    """The options of a geofence step, with times in microseconds. A hold or a dwell of 0 is none."""

    use: FenceUse
    transitions: Sequence[str]
    direction: str
    exit_margin: float | None
    attributes: Sequence[str]
    prefix: str
    enter_hold: int
    exit_hold: int
    dwell: int
    cross_within: int
    expire_after: int


class GeofenceOperator(KeyedOperator):
    """The operator of the geofence step. It keeps each track's visits, and its last row with a geometry."""

    on_removal = "end"
    hashes_keys = True
    _names: FenceNames  # the fences, then any that are gone and still have visits

    def __init__(
        self, rules: GeofenceRules, source: Definition, fences: FenceSet, flow: Definition | None = None
    ) -> None:
        """`flow` is the definition of the flow that supplies the fences, if one does."""
        state = {"hash": 0, "visits_begun": 0, "placed_at": NO_TIME, "x": np.nan, "y": np.nan}
        state |= {"z": np.nan} if "cross" in rules.transitions and source.height_field else {}
        super().__init__(source, [str(source.track_id)], rules.expire_after, state)
        kinds = _NEW_FIELDS | ({"direction": "string"} if "cross" in rules.transitions else {})
        self._new = {rules.prefix + name: Field(kind) for name, kind in kinds.items()}
        self._attributes = AddedAttributes(rules.attributes, f"{rules.prefix}fence", flow or fences)
        self._new |= self._attributes.fields
        self.reads |= frozenset((rules.use.match or {}).values())
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='zone_'.")}
        waits = rules.enter_hold, rules.exit_hold, rules.dwell
        self._rules, self._visits, self.needs_time = rules, OpenVisits(waits), any(waits)
        self._wanted = np.isin(_TRANSITIONS.to_pylist(), [*rules.transitions, "dwell"])
        self._margins = None if rules.exit_margin is None else Margins(rules.exit_margin)
        self.has_quiet_rows = source.has_points and not (rules.dwell or self._margins or self._wanted[CROSS])
        self._clock = NO_TIME  # the fences' starts and ends up to here are past
        self._last_fence_change = NO_TIME  # the last of them that tracks were taken through
        self._timed: list[Batch] = []
        self._restored = False
        self._use(Selection(fences, rules.use, source), FenceNames(fences.categories, fences.names))
        self.warnings = self._selection.checked()

    def open(self) -> None:
        super().open()
        compiled_loop()
        if self._wanted[CROSS]:
            walk_segments.load()

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if np.count_nonzero(located := batch.has_geometry()) < len(located):
            grouped = grouped.where(located[grouped.rows])
        if self._rules.dwell and len(due := self._visits.dwelling_before(batch.end)):
            next_clocks = np.full(self.index.capacity, NO_TIME)
            next_clocks[grouped.tracks] = batch.clock[grouped.rows[grouped.first]]
            self._dwell(due, next_clocks[due])
        self._move(batch, grouped, batch.time, out)
        last = grouped.rows[grouped.last]
        self.last_rows.keep(grouped.tracks, batch.data, last)
        self.state["placed_at"][grouped.tracks] = batch.time[last]
        if self.source.has_points:
            for axis, values in zip("xy", batch.points(), strict=True):
                self.state[axis][grouped.tracks] = values[last]
        if "z" in self.state:
            self.state["z"][grouped.tracks] = heights_of(batch)[last]

    def follow_quiet(self, row: Batch, slot: int) -> bool:
        state, (x, y) = self.state, row.points()
        if self._selection.fences.activity or math.isnan(x.item()) or state["placed_at"].item(slot) == NO_TIME:
            return False
        if is_quiet := self._visits.is_settled_in(slot, self._selection.locate(row)[1]):
            self.last_rows.keep(np.array([slot]), row.data, _FIRST_ROW)
            state["placed_at"][slot], state["x"][slot], state["y"][slot] = row.stamps.item(TIME), x.item(), y.item()
        return is_quiet

    def rows_at_once(self, rows: int) -> int:
        return (self._widened or self._selection).rows_at_once(rows)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        slots = np.array([slot])
        visits, owners = self._visits.of(slots)
        visits[START] = np.minimum(visits[START], time)
        visits[LEFT, (visits[LEFT] > time) & (visits[LEFT] != AFTER_ALL)] = time
        due = max(time, clock) + self._rules.dwell
        visits[DWELL_DUE, ticking(visits) & (visits[DWELL_DUE] > due)] = due
        self._visits.replace(slots, visits, owners)
        self.state["placed_at"][slot] = min(self.state["placed_at"][slot], time)

    def next_timer(self) -> int | None:
        # A fence is active at its start, so the change comes before the rows of that instant.
        change = self._next_change()
        return None if change is None else change - 1

    def advance(self, clock: int, out: Emitter) -> None:
        while (change := self._next_change()) is not None and change <= clock:
            super().advance(change - 1, out)
            self._fire(change - 1, out)
            activity = self._selection.fences.activity
            assert activity is not None
            if not len(self.index):  # weekly hours have no last change
                change = int(activity.last_changes(np.array([clock]))[0])
            self._clock = self._last_fence_change = change
            self._retest_tracks(
                activity.changing(change), np.array([change, change, change - 1, AFTER_ALL, AFTER_ALL]), out
            )
        self._clock = max(self._clock, clock)
        super().advance(clock, out)
        if self._timed or self._rules.dwell:
            self._fire(clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self._visits.postpone(microseconds)

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._selection.version or self._restored:
            self._take_version(version, np.array([clock, clock, clock, AFTER_ALL, AFTER_ALL]), out)

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        if cause == "expired" and self._rules.dwell:
            self._dwell(slots, times + 1)
        visits, owners = self._visits.of(slots)
        leaving = np.flatnonzero(np.bincount(owners[have_entered(visits) & self._wanted[EXIT]]))
        places, events = self.last_events(slots[leaving], times[leaving])
        visits, rows = self._visits.of(slots[leaving[places]])
        given = have_entered(visits)
        give = out.emit if cause == "removed" else self._timed.append
        give(self._rows(events, transitions_of(EXIT, rows[given], visits[:, given], _ENDINGS[cause])))
        self._visits.clear(slots)

    def reset(self, clock: int, out: Emitter) -> None:
        super().reset(clock, out)
        self._fire(clock, out)

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        slots = slots[np.unique(self._visits.of(slots)[1])]
        places, events = self.last_events(slots, self.state["placed_at"][slots])
        visits, rows = self._visits.of(slots[places])
        transitions = transitions_of(ENTER, rows, visits, SETTLED)
        transitions[KIND, (visits[DWELL_DUE] == AFTER_ALL) & bool(self._rules.dwell)] = DWELL
        return self._rows(events, transitions[:, have_entered(visits)])

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        visits, owners = self._visits.of(slots)
        names = self._names.take(visits[FENCE])
        columns = dict(zip(COLUMNS, visits, strict=True)) | {"fence": names.names, "category": names.categories}
        return {
            **super().snapshot(keys),
            "visits": pa.table({"key": self.index.keys(slots[owners]), **columns}),
            "schedule": pa.table({"clock": [self._clock], "floor": [self._last_fence_change]}),
        }

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._clock, self._last_fence_change = (snapshot["schedule"][name][0].as_py() for name in ("clock", "floor"))
        saved = {name: snapshot["visits"][name].combine_chunks() for name in snapshot["visits"].column_names}
        self._names, saved["fence"] = self._names.including(FenceNames(saved["category"], saved["fence"]))
        self._set_visits(np.stack([saved[name] for name in COLUMNS]), self.index.find(saved["key"]))
        self._restored = True

    def _use(self, selection: Selection, names: FenceNames) -> None:
        self._selection, self._widened = selection, None
        if self._margins:
            use = selection.use._replace(within=None)
            self._widened = Selection(self._margins.of(selection.fences), use, self.source)
        self._values = list(self._attributes.values(selection.version).values())
        self._names = names
        self._outlines: OutlineRaster | None = None
        self._fingerprints: Integers | None = None  # worked out at the first edit

    def _take_version(self, fences: FenceSet, stamps: Integers, out: Emitter) -> None:
        """Use these fences from now on. The transitions that this causes get `stamps`."""
        old_names, old_values, matched = self._names, self._values, self._rules.use.match or ()
        before = fingerprints(self._selection.version, matched) if self._fingerprints is None else self._fingerprints
        names, old_numbers = old_names.followed_by(fences)
        self._use(self._selection.edited(fences, out), names)
        self._fingerprints, values = fingerprints(fences, matched), self._values
        before = np.append(before, np.zeros((2, 1), np.int64), axis=1).take(old_numbers, axis=1, mode="clip")
        changed = np.flatnonzero((before != self._fingerprints).any(axis=0) | self._restored)

        slots, new_numbers = self.index.slots(), np.full(len(old_names) + 1, -1)
        visits, owners = self._visits.of(slots)
        new_numbers[old_numbers] = np.arange(len(names))
        # A fence that is gone keeps a number, past the others, until its visits are closed.
        gone = np.unique(visits[FENCE, new_numbers[visits[FENCE]] < 0])
        if len(gone):
            self._names, new_numbers[gone] = names.including(old_names.take(gone))
            self._values = [
                pa.concat_arrays([new, _at(old, gone)]) for new, old in zip(values, old_values, strict=True)
            ]
        if (new_numbers[visits[FENCE]] != visits[FENCE]).any():
            visits[FENCE] = new_numbers[visits[FENCE]]
            self._set_visits(visits, slots[owners])

        if not self._restored and fences.activity:  # the new version's own starts and ends so far count as past
            self._last_fence_change = greatest(fences.activity.last_changes(stamps[[TIME]]), self._last_fence_change)
        self._retest_tracks(np.append(changed, new_numbers[gone]), stamps, out)
        self._names, self._values, self._restored = names, values, False

    def _set_visits(self, visits: Integers, slots: Integers) -> None:
        """Make these visits, which are in any order, all those of their tracks."""
        order = np.argsort(slots << 32 | visits[FENCE])
        grouped = Grouped(order, slots[order])
        self._visits.replace(grouped.tracks, visits.take(order, axis=1), grouped.track_numbers)

    def _next_change(self) -> int | None:
        """Return the next time at which a fence begins or ends."""
        if not (activity := self._selection.fences.activity) or self._clock == NO_TIME:
            return None
        return change if (change := activity.next_change(self._clock)) < AFTER_ALL else None

    def _retest_tracks(self, fences: Integers, stamps: Integers, out: Emitter) -> None:
        """Test the last position of each track that a change to these fences may concern."""
        slots, version = self.index.slots(), self._selection.fences
        present = fences[fences < len(version)]
        are_few = len(present) <= min(_FEW_FENCES, 2 + len(slots) // 100)  # or to pick the tracks costs more than all
        if self.source.has_points and are_few and not self._rules.use.match:
            visits, owners = self._visits.of(slots)
            inside = version.take(present).locate(self.state["x"][slots], self.state["y"][slots], str(self.source.crs))
            slots = slots[np.union1d(inside[0], owners[np.isin(visits[FENCE], fences)])]
        if len(slots) and len(fences):
            places, events = self.last_events(slots, np.full(len(slots), stamps[TIME]))
            slots, all_stamps = slots[places], np.repeat(stamps[:, None], len(events), axis=1)
            events = Batch(self.source, events.data, all_stamps, int(stamps[CLOCK]))
            self._move(events, Grouped(np.arange(len(slots)), slots), self.state["placed_at"][slots], out, is_edit=True)

    def _move(self, events: Batch, grouped: Grouped, times: Integers, out: Emitter, *, is_edit: bool = False) -> None:
        """Take the tracks through their rows, before those are kept as their last."""
        if self._last_fence_change != NO_TIME:  # a delayed row does not undo the start or the end of a fence
            times = np.maximum(times, self._last_fence_change)
        slots, state = grouped.tracks, self.state
        history = state["hash"][slots], ~self.last_rows.has(slots), state["visits_begun"][slots]
        contacts = self._contacts(events, grouped, times, is_edit)
        transitions, state["visits_begun"][slots] = self._visits.follow(
            events, grouped, contacts, history, self._names.hashes, is_edit
        )
        if not transitions.size:
            return
        if self._wanted[CROSS]:
            self._complete_crossings(transitions, events, grouped)
        by_timer = transitions[KIND] == TIMED_DWELL
        out.emit(self._rows(events, transitions[:, self._wanted[transitions[KIND]] & ~by_timer]))
        if np.count_nonzero(by_timer):
            self._give_timed_dwells(events.data.take(transitions[ROW, by_timer]), transitions[:KIND, by_timer])

    def _contacts(self, events: Batch, grouped: Grouped, times: Integers, is_edit: bool) -> Integers:
        """Return the row, the fence and the flags of each contact, in that order. Fences are judged at `times`."""
        selection, points = self._selection, None
        if self.source.has_points:
            points = transform(*events.points(), str(self.source.crs), selection.fences.crs)
        outlined = selection.in_outlines(events, times, points)
        inside = selection.at_height(events, *outlined)
        found = [(*inside, _INSIDE.repeat(len(inside[0])))]
        if is_edit:
            visits, rows = self._visits.of(grouped.tracks)
            in_use = visits[FENCE] < len(self._selection.fences)
            in_use[in_use] = self._selection.admits(visits[FENCE, in_use], times[rows[in_use]])
            found.append((rows[~in_use], visits[FENCE, ~in_use], np.full(np.count_nonzero(~in_use), GONE)))
        elif self._wanted[CROSS] and points:
            found.append(self._crossed(events, points, grouped, times))
        near = [outlined] if selection.heights and len(inside[0]) < len(outlined[0]) else []
        if self._margins and self._widened:
            widened = self._widened.in_outlines(events, times, points)
            near.append(self._margins.narrow(events, grouped, outlined, widened, self._visits))
        for rows, fences in near:
            if selection.heights:  # an event with no height leaves a visit as it is
                gaps = selection.heights.gaps(fences, heights_of(events)[rows])
                rows, fences = (values[~(gaps > (self._rules.exit_margin or 0))] for values in (rows, fences))
            found.append((rows, fences, np.full(len(rows), NEAR)))
        if len(found) == 1:
            return np.array(found[0])
        packed = np.sort(np.concatenate([rows << 38 | fences << 6 | flags for rows, fences, flags in found]))
        return np.array([packed >> 38, packed >> 6 & 0xFFFFFFFF, packed & 63])

    def _crossed(
        self, events: Batch, points: Points, grouped: Grouped, times: Integers
    ) -> tuple[Integers, Integers, Integers]:
        """Return the contacts of the moves that go through a fence, or over a line the wanted way."""
        selection, tracks, fence_set = self._selection, grouped.tracks, self._selection.fences
        places = [*points]
        before = [*transform(self.state["x"][tracks], self.state["y"][tracks], str(self.source.crs), fence_set.crs)]
        if selection.heights:
            places, before = [*places, heights_of(events)], [*before, self.state["z"][tracks]]
        ends = np.column_stack([axis[grouped.rows] for axis in places])
        starts = grouped.previous(ends, np.column_stack(before))
        close = np.flatnonzero(
            events.time[grouped.rows] - self._times_before(events, grouped) <= self._rules.cross_within
        )
        if self._outlines is None and len(close) >= MANY_MOVES and len(fence_set) and not selection.heights:
            self._outlines = OutlineRaster(fence_set)
        rows, ends_of_moves = grouped.rows[close], (starts.take(close, axis=0), ends.take(close, axis=0))
        moved = events.take(rows) if selection.owners else events
        moves, fences, ways = crossings(selection, moved, times[rows], *ends_of_moves, self._outlines)
        rows, kept = rows[moves], ways != _UNWANTED[self._rules.direction]
        return rows[kept], fences[kept], np.array([RIGHTWARD, CROSSED, LEFTWARD])[ways[kept] + 1]

    def _complete_crossings(self, transitions: Integers, events: Batch, grouped: Grouped) -> None:
        """Give each crossing its start, which is the time of the position before, and an id."""
        crossing, places = np.flatnonzero(transitions[KIND] == CROSS), np.empty(len(events), np.int64)
        places[grouped.rows] = np.arange(len(grouped.rows))
        rows, fences = transitions[ROW, crossing], transitions[FENCE, crossing]
        x, y = (axis[rows].view(np.int64) for axis in events.points())
        transitions[START, crossing] = starts = self._times_before(events, grouped)[places[rows]]
        hashes = self.state["hash"][grouped.slots[places[rows]]], self._names.hashes[fences]
        transitions[ID, crossing] = visit_ids(*hashes, starts, x ^ y << 1 ^ events.time[rows])

    def _times_before(self, events: Batch, grouped: Grouped) -> Integers:
        return grouped.previous(events.time[grouped.rows], self.state["placed_at"][grouped.tracks])

    def _dwell(self, slots: Integers, clocks: Integers) -> None:
        """Fire the dwell timers of these tracks that are due before each one's clock."""
        visits, owners = self._visits.of(slots)
        due = ticking(visits) & (visits[DWELL_DUE] < clocks[owners])
        if (firing := due & (visits[PENDING] == SETTLED)).any():
            self._give_timed_dwells(self.last_rows.take(slots[owners[firing]]), visits[:, firing])
        visits[DWELL_DUE, due] = np.where(firing[due], AFTER_ALL, NO_TIME)
        self._visits.replace(slots, visits, owners)

    def _give_timed_dwells(self, data: pa.RecordBatch, visits: Integers) -> None:
        events = Batch.from_timer(self.source, data, visits[DWELL_DUE])
        self._timed.append(self._rows(events, transitions_of(DWELL, np.arange(len(events)), visits, MOVED)))

    def _fire(self, clock: int, out: Emitter) -> None:
        """Fire the dwell timers due before `clock`, and give all that timers have made, in their order."""
        if len(slots := self._visits.dwelling_before(clock)):
            self._dwell(slots, np.full(len(slots), clock))
        if self._timed:
            rows, self._timed = Batch.concat(self._timed), []
            ties = [*self.key_fields, self._rules.prefix + "transition"]  # at one time, a dwell comes before an exit
            out.emit(rows.take(in_order(rows.time, *map(rows.data.column, ties))))

    def _rows(self, events: Batch, transitions: Integers) -> Batch:
        """Return the transitions as events: by row, then by kind, then in the fences' order."""
        order = np.argsort(transitions[ROW] << 34 | transitions[KIND] << 32 | transitions[FENCE])
        transitions = transitions.take(order, axis=1)
        events, starts, fences = events.take(transitions[ROW]), transitions[START], pa.array(transitions[FENCE])
        # A live input's own times may run behind the clock that stamps a fence edit.
        seconds = np.maximum(np.minimum(events.time, transitions[LEFT]) - starts, 0) / 1e6
        columns = [
            taken(self._names.names, fences),
            taken(self._names.categories, fences),
            taken(_TRANSITIONS, pa.array(transitions[KIND])),
            taken(_CAUSES, pa.array(transitions[CAUSE] + 1)),
            id_texts("v", transitions[ID]),
            as_dates(starts),
            pa.array(seconds, mask=marks_if_any(starts == NO_TIME)),
        ]
        if self._wanted[CROSS]:
            columns.append(_DIRECTIONS.take(transitions[DIRECTION] + 1))
        columns += [_at(values, transitions[FENCE]) for values in self._values]
        return events.with_columns(self.outputs[OUT], dict(zip(self._new, columns, strict=True)))


def _at(values: pa.Array, fences: Integers) -> pa.Array:
    """Return an attribute of some fences. It is null for one that was removed while the service was stopped."""
    return values.take(pa.array(fences, mask=marks_if_any(fences >= len(values))))
