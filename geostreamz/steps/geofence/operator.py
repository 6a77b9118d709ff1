"""Follows which fences each track is in."""

from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.hashing import stable_hash
from geostreamz.geo.fence_set import FenceSet
from geostreamz.graph.element import OUT
from geostreamz.graph.step import Emitter, Snapshot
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
from geostreamz.steps.grouping import Grouped
from geostreamz.steps.keyed import KeyedOperator


class Geofencing(KeyedOperator):
    """Keeps each track's open visits and its last row with a geometry."""

    def __init__(
        self,
        source: Definition,
        rows: TransitionRows,
        fences: FenceSet,
        pattern: str | None,
        expire_after: int,
    ) -> None:
        super().__init__(source, [str(source.track_id)], expire_after, {"hash": 0, "visits_begun": 0})
        self._rows, self._pattern = rows, pattern
        self._selection = Selection(fences, pattern)
        self._names = FenceNames(fences.categories, fences.names)
        self._restored = False
        self._visits = OpenVisits()
        self.outputs = {OUT: rows.definition}
        self.warnings = self._selection.warnings()

    def welcome(self, slots: Integers, keys: pa.Array) -> None:
        self.state["hash"][slots] = stable_hash(keys).view(np.int64)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if not (placed := batch.has_geometry()).all():
            grouped = grouped.where(placed[grouped.rows])
        self._move(batch, grouped, MOVED, out)
        self.last_rows.keep(grouped.tracks, batch.data, grouped.rows[grouped.last])

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is self._selection.fences and not self._restored:
            return
        self._selection, self._restored = Selection(version, self._pattern), False
        slots = self.index.slots()
        visits, owners = self._visits.of(slots)
        # Removed fences keep a name, after the others, until their visits are closed.
        present = FenceNames(version.categories, version.names)
        visited, which = np.unique(visits[FENCE], return_inverse=True)
        self._names, places = present.including(self._names.take(visited))
        visits[FENCE] = places[which]
        self._visits.replace(slots, visits, owners)
        places, events = self.last_events(slots, np.full(len(slots), clock))
        self._move(events, Grouped(np.arange(len(places)), slots[places]), FENCE_CHANGED, out)
        self._names = present

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        places, events = self.last_events(slots, times)
        visits, rows = self._visits.of(slots[places])
        causes = np.full(len(rows), RESET if cause == "reset" else EXPIRED)
        out.emit(self._rows.make(events, rows, np.zeros_like(rows), visits, causes, self._names))
        self._visits.clear(slots)

    def snapshot(self, keys: pa.Table | None = None) -> Snapshot:
        slots = self.slots_of(keys)
        visits, owners = self._visits.of(slots)
        names = self._names.take(visits[FENCE])
        columns = {"category": names.categories, "name": names.names, "start": visits[START], "id": visits[ID]}
        return {**super().snapshot(keys), "visits": pa.table({"key": self.index.keys(slots[owners]), **columns})}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        visits = {name: snapshot["visits"][name].combine_chunks() for name in snapshot["visits"].column_names}
        self._names, fences = self._names.including(FenceNames(visits["category"], visits["name"]))
        grouped = Grouped.by_slot(self.index.find(visits["key"]))
        restored = np.stack([fences, visits["start"], visits["id"]]).take(grouped.rows, axis=1)
        self._visits.replace(grouped.tracks, restored, grouped.track_numbers)
        self._restored = True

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
        causes = np.where(first_rows[at] & ~self.last_rows.has(grouped.slots[at]), FIRST_SEEN, cause)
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
        numbers = self.state["visits_begun"][entries.slots] + np.arange(len(at)) - entries.first[entries.track_numbers]
        self.state["visits_begun"][entries.tracks] = numbers[entries.last] + 1
        starts = events.time[entries.rows]
        tracks = self.state["hash"][entries.slots].view(np.uint64)
        return np.stack([fences, starts, visit_ids(tracks, self._names.hashes[fences], starts, numbers)])
