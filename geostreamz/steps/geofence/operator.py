"""Follows which fences each track is in."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.events.values import as_text
from geostreamz.geo.fence_set import FenceSet
from geostreamz.graph.element import OUT
from geostreamz.graph.step import Emitter, Operator, Snapshot
from geostreamz.steps.fenced import Selection
from geostreamz.steps.geofence.runs import find_runs
from geostreamz.steps.geofence.transitions import (
    EXPIRED,
    FENCE_CHANGED,
    FIRST_SEEN,
    MOVED,
    RESET,
    FenceNames,
    TransitionRows,
    visit_ids,
)
from geostreamz.steps.geofence.visits import FENCE, ID, SEVERAL, START, OpenVisits, sole_fences
from geostreamz.steps.last_rows import LastRows, grown
from geostreamz.steps.tracks import Grouped, Tracks


class Geofencing(Operator):
    """Keeps each track's open visits and its last row with a geometry."""

    def __init__(
        self,
        source: Definition,
        rows: TransitionRows,
        fences: FenceSet,
        pattern: str | None,
        expire_after: int,
    ) -> None:
        self._source, self._rows, self._pattern = source, rows, pattern
        self._track_id = str(source.track_id)
        self._selection = Selection(fences, pattern)
        self._names = FenceNames(fences.categories, fences.names)
        self._restored = False
        self._tracks = Tracks(expire_after)
        self._last_rows = LastRows(source.arrow_schema)
        self._visits = OpenVisits()
        self._visits_begun = np.empty(0, np.int64)
        self.outputs = {OUT: rows.definition}
        self.key = (self._track_id,)
        self.shortest_timer = expire_after
        self.warnings = self._selection.warnings()

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if batch[self._track_id].null_count:
            nameless = np.asarray(batch[self._track_id].is_null())
            out.reject(batch, Problems.where(nameless, f"{self._track_id}: the track id is empty."))
            batch = batch.filter(~nameless)
        ids = as_text(batch[self._track_id])
        if self._tracks.any_due_before(batch.end):
            self._expire(self._silent_despite(batch, ids), out)
        grouped = self._tracks.admit(Grouped.by_slot(self._slots_for(ids)), batch.time, batch.clock)
        out.count("late", len(batch) - len(grouped.rows))
        if not (placed := batch.has_geometry()).all():
            grouped = grouped.where(placed[grouped.rows])
        self._move(batch, grouped, MOVED, out)
        self._last_rows.keep(grouped.tracks, batch.data, grouped.rows[grouped.last])

    def advance(self, clock: int, out: Emitter) -> None:
        if self._tracks.any_due_before(clock):
            self._expire(np.flatnonzero(self._tracks.due < clock), out)

    def postpone(self, microseconds: int) -> None:
        self._tracks.postpone(microseconds)

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is self._selection.fences and not self._restored:
            return
        self._selection, self._restored = Selection(version, self._pattern), False
        slots = self._tracks.index.slots()
        visits, owners = self._visits.of(slots)
        # Removed fences keep a name, after the others, until their visits are closed.
        present = FenceNames(version.categories, version.names)
        visited, which = np.unique(visits[FENCE], return_inverse=True)
        self._names, places = present.including(self._names.take(visited))
        visits[FENCE] = places[which]
        self._visits.replace(slots, visits, owners)
        slots, events = self._last_events(slots, np.full(len(slots), clock))
        self._move(events, Grouped(np.arange(len(slots)), slots), FENCE_CHANGED, out)
        self._names = present

    def reset(self, clock: int, out: Emitter) -> None:
        slots = self._tracks.index.slots()
        self._close(slots, np.full(len(slots), clock), RESET, out)

    def snapshot(self, keys: pa.Table | None = None) -> Snapshot:
        index = self._tracks.index
        if keys is None:
            slots = index.slots()
        else:
            slots = index.find(as_text(keys[self._track_id].combine_chunks().drop_null()))
            slots = np.unique(slots[slots >= 0])
        ids = index.keys(slots)
        visits, owners = self._visits.of(slots)
        names = self._names.take(visits[FENCE])
        tracks = {"newest": self._tracks.newest, "due": self._tracks.due, "visits_begun": self._visits_begun}
        return {
            "tracks": pa.table({"track": ids} | {name: values[slots] for name, values in tracks.items()}),
            "rows": pa.table(self._last_rows.take(slots[self._last_rows.has(slots)])),
            "visits": pa.table(
                {
                    "track": ids.take(owners),
                    "category": names.categories,
                    "name": names.names,
                    "start": visits[START],
                    "id": visits[ID],
                }
            ),
        }

    def restore(self, snapshot: Snapshot) -> None:
        tracks, rows, visits = (
            {name: snapshot[table][name].combine_chunks() for name in snapshot[table].column_names}
            for table in ("tracks", "rows", "visits")
        )
        slots = self._slots_for(tracks["track"])
        self._tracks.newest[slots] = tracks["newest"]
        self._tracks.set_due(slots, tracks["due"].to_numpy())
        self._visits_begun[slots] = tracks["visits_begun"]

        # An edit upstream may have added or retyped fields. They are null until the track reports again.
        count = len(rows[self._track_id])
        columns = [
            rows[field.name]
            if field.name in rows and rows[field.name].type == field.type
            else pa.nulls(count, field.type)
            for field in self._source.arrow_schema
        ]
        data = pa.record_batch(columns, schema=self._source.arrow_schema)
        self._last_rows.keep(self._tracks.index.find(as_text(rows[self._track_id])), data, np.arange(count))

        self._names, fences = self._names.including(FenceNames(visits["category"], visits["name"]))
        grouped = Grouped.by_slot(self._tracks.index.find(visits["track"]))
        restored = np.stack([fences, visits["start"], visits["id"]]).take(grouped.rows, axis=1)
        self._visits.replace(grouped.tracks, restored, grouped.track_numbers)
        self._restored = True

    def _slots_for(self, ids: pa.Array) -> Integers:
        slots = self._tracks.slots_for(ids)
        self._visits_begun = grown(self._visits_begun, self._tracks.index.capacity, 0)
        return slots

    def _move(self, events: Batch, grouped: Grouped, cause: int, out: Emitter) -> None:
        """Take the tracks through their rows, before those are kept as their last."""
        rows, fences = self._selection.locate(events)
        # Most rows are in the one fence, or in none, that the row before was in. They change nothing.
        sole = sole_fences(rows, fences, len(events))[grouped.rows]
        stirring = (sole != grouped.previous(sole, self._visits.sole_fences(grouped.tracks))) | (sole == SEVERAL)
        if not stirring.any():
            return
        first_rows = grouped.begins[stirring]
        grouped = grouped.where(stirring)
        row_numbers = np.full(len(events), -1)
        row_numbers[grouped.rows] = np.arange(len(grouped.rows))
        rows = row_numbers[rows]
        pairs = np.flatnonzero(rows >= 0)
        rows, fences = rows[pairs], fences[pairs]
        was_open, owners = self._visits.of(grouped.tracks)
        runs = find_runs(grouped, rows, fences, owners, was_open[FENCE])
        entered, left = np.flatnonzero(runs.carried < 0), np.flatnonzero(~runs.still_open)
        if not len(entered) and not len(left):
            return

        entered = entered[np.argsort(runs.enter_row[entered] << 32 | runs.fence[entered])]
        begun = self._begin(events, grouped, runs.enter_row[entered], runs.fence[entered])
        visits, visit_of_run = np.concatenate([was_open, begun], axis=1), runs.carried.copy()
        visit_of_run[entered] = was_open.shape[1] + np.arange(len(entered))

        changes = np.concatenate([left, entered])
        at = np.concatenate([runs.exit_row[left], runs.enter_row[entered]])
        entering = np.repeat([0, 1], [len(left), len(entered)])
        causes = np.where(first_rows[at] & ~self._last_rows.has(grouped.slots[at]), FIRST_SEEN, cause)
        changed_visits = visits.take(visit_of_run[changes], axis=1)
        out.emit(self._rows.make(events, grouped.rows[at], entering, changed_visits, causes, self._names))

        changed = np.zeros(len(grouped.tracks), bool)
        changed[runs.track[changes]] = True
        staying = np.flatnonzero(runs.still_open & changed[runs.track])
        staying = staying[np.argsort(runs.track[staying] << 32 | runs.fence[staying])]
        owners = (np.cumsum(changed) - 1)[runs.track[staying]]
        self._visits.replace(grouped.tracks[changed], visits.take(visit_of_run[staying], axis=1), owners)

    def _begin(self, events: Batch, grouped: Grouped, at: Integers, fences: Integers) -> Integers:
        """Return new visits to `fences`, which begin at these rising rows of `grouped`."""
        entries = Grouped(grouped.rows[at], grouped.slots[at])
        numbers = self._visits_begun[entries.slots] + np.arange(len(at)) - entries.first[entries.track_numbers]
        self._visits_begun[entries.tracks] = numbers[entries.last] + 1
        starts = events.time[entries.rows]
        tracks = self._tracks.hashes[entries.slots].view(np.uint64)
        return np.stack([fences, starts, visit_ids(tracks, self._names.hashes[fences], starts, numbers)])

    def _silent_despite(self, batch: Batch, ids: pa.Array) -> Integers:
        """Return the tracks that expire inside this batch, before any row of theirs in it."""
        due = self._tracks.due
        expiring = due < batch.end
        slots = self._tracks.index.find(ids)
        known = np.flatnonzero(slots >= 0)
        expiring[slots[known[batch.clock[known] <= due[slots[known]]]]] = False
        return np.flatnonzero(expiring)

    def _expire(self, slots: Integers, out: Emitter) -> None:
        out.count("expired", len(slots))
        self._close(slots, self._tracks.due[slots], EXPIRED, out)

    def _close(self, slots: Integers, times: Integers, cause: int, out: Emitter) -> None:
        """End the visits of these tracks at these times, and forget the tracks."""
        placed, events = self._last_events(slots, times)
        visits, rows = self._visits.of(placed)
        out.emit(self._rows.make(events, rows, np.zeros_like(rows), visits, np.full(len(rows), cause), self._names))
        self._visits.clear(slots)
        self._last_rows.forget(slots)
        self._visits_begun[slots] = 0
        self._tracks.forget(slots)

    def _last_events(self, slots: Integers, times: Integers) -> tuple[Integers, Batch]:
        """Return the tracks that have a last row, by time and then by id, and those rows at these times."""
        placed = self._last_rows.has(slots)
        slots, times = slots[placed], times[placed]
        data = self._last_rows.take(slots)
        keys = pa.record_batch({"time": times, "id": data[self._track_id]})
        order = np.asarray(pc.sort_indices(keys, [("time", "ascending"), ("id", "ascending")]))
        return slots[order], Batch.from_timer(self._source, data.take(order), times[order])
