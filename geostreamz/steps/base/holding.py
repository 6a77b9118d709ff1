"""The base of operators that hold each track's positions back until later ones, or a timer, settle what they mean."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, RECEIVED, TIME, Batch, Floats, Integers, least
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.geodesy.crs import transform
from geostreamz.geo.geodesy.ellipsoid import from_centre
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.last_rows import LastRows, conformed, grown
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.base.track_lists import TrackLists

TIMER = AFTER_ALL
"""In place of a row of the batch, for what no row caused."""
FIX = record_type(
    PLACE  # NaN for an event with no position
    | {"lon": "f8", "lat": "f8", "time": "i8", "received": "i8", "clock": "i8"}
    | {"row": "i8", "kept": "i8"}  # its row in the batch at hand; or else -1, and where its fields are kept
)
Fixes = Annotated[RecordArray, FIX]
RUN = record_type(
    {"slot": "i8", "start": "i8", "new": "i8", "stop": "i8"}  # the places of its fixes, and of the first that is new
    | {"until": "i8"}  # after the last, timers that are due before this clock fire
    | {"closing": "i8", "by": "i8", "at": "i8"}  # then why it is closed, if it is, by which row and at what clock
)
Runs = Annotated[RecordArray, RUN]
"""The tracks that a rule is to work on. It moves each one's `start` past the fixes that it no longer needs."""
OPEN, PAUSED, ENDED, EXPIRED, REMOVED, RESET = range(6)
"""The values of `closing`. After `PAUSED`, which is a stop of the service, the track may go on."""
_NONE = np.empty(0, np.int64)


class Results(NamedTuple):
    """The order of some results. Each is caused `by` a row, or else by a timer `at` a clock."""

    by: Integers
    at: Integers
    slots: Integers
    times: Integers


@Rule
def _write_fixes(
    places: Integers,
    rows: Integers,
    lon: Floats,
    lat: Floats,
    times: Integers,
    received: Integers,
    clocks: Integers,
    fixes: Fixes,
) -> None:
    for number, row in enumerate(rows):
        fix, is_placed = fixes[places[number]], math.isfinite(lon[row]) and abs(lat[row]) <= 90
        fix["lon"], fix["lat"] = (lon[row], lat[row]) if is_placed else (np.nan, np.nan)
        fix["x"], fix["y"], fix["z"] = from_centre(fix["lon"], fix["lat"])
        fix["time"], fix["received"], fix["clock"], fix["row"], fix["kept"] = (
            times[row],
            received[row],
            clocks[row],
            row,
            -1,
        )


class HoldingOperator(KeyedOperator):
    """A keyed operator that keeps a list of each track's fixes, and one timer for each, in the state ``due``.

    `notes` has the record types of what a subclass writes beside each fix.
    """

    needs_time = True

    def __init__(
        self, source: Definition, expire_after: int, state: Mapping[str, Any], notes: Mapping[str, np.dtype[Any]]
    ) -> None:
        super().__init__(source, [str(source.track_id)], expire_after, {"due": AFTER_ALL, **state})
        self.held = TrackLists({"fixes": FIX, **notes})
        self._kept, self._free, self._free_count = LastRows(source.arrow_schema), np.empty(0, np.int64), 0
        self._batch = self._causes = Batch.empty(source)
        self._first_due = AFTER_ALL  # no timer is due before this

    def open(self) -> None:
        super().open()
        _write_fixes.load()

    @abstractmethod
    def work(self, runs: Runs, out: Emitter) -> None:
        """Take some tracks through their new fixes, their timers and their closing, and `give` what follows."""

    def note_new(self, places: Integers, rows: Integers) -> None:
        """Write the notes of the fixes that these rows of the batch have become."""

    def events(self, places: Integers) -> Batch:
        """In `work`, return the events of some fixes. Only their times are stamped."""
        fixes = self.held.columns["fixes"]
        stamps = np.empty((5, len(places)), np.int64)
        stamps[TIME], stamps[RECEIVED] = fixes["time"][places], fixes["received"][places]
        data = self._kept.take_or_newer(fixes["kept"][places], self._batch.data, fixes["row"][places])
        return Batch(self.source, data, stamps, self._batch.end)

    def give(self, port: str, results: Results, make: Callable[[Integers], Batch], out: Emitter) -> None:
        """In `work`, emit some results. `make` builds their rows in a given order."""
        if not len(by := results.by):
            return
        order, stamps = Grouped.by_slot(np.minimum(by, len(self._causes))).rows, self._causes.stamps[CLOCK:]
        order, timed = np.split(order, [np.count_nonzero(by != TIMER)])
        stamps = stamps.take(by[order], axis=1)
        if len(timed):  # each follows the rows that have its clock
            keys = self.index.keys(results.slots[timed]).cast(self.source[self.key_fields[0]].arrow_type)
            timed = timed[in_order(results.at[timed], results.times[timed], keys)]
            places, own = np.searchsorted(stamps[0], results.at[timed], "right"), np.full((3, len(timed)), AFTER_ALL)
            own[0] = results.at[timed]
            order, stamps = np.insert(order, places, timed), np.insert(stamps, places, own, axis=1)
        rows = make(order)
        rows.stamps[CLOCK:] = stamps
        out.emit(rows, port)

    def received_of(self, by: Integers, at: Integers) -> Integers:
        """In `work`, return when the cause of each result was received, for results that are no event."""
        return np.where(by == TIMER, at, np.append(self._causes.received, 0).take(by, mode="clip"))

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if not len(rows := grouped.rows):
            return
        counts = grouped.last + 1 - grouped.first
        places = self.held.extend(grouped.tracks, counts)
        lon, lat = transform(*batch.points(), str(self.source.crs), WGS84)
        stamps = {"times": batch.time, "received": batch.received, "clocks": batch.clock}
        _write_fixes(self.held.columns, places=places, rows=rows, lon=lon, lat=lat, **stamps)
        self.note_new(places, rows)
        self._batch = self._causes = batch
        self._work_until(batch.end, grouped.tracks, counts, out)
        self._batch = self._causes = Batch.empty(self.source)

    def follow_doubted(self, row: Batch, grouped: Grouped, estimate: int, out: Emitter) -> None:
        self.follow(row.at_times(np.array([estimate])), grouped, out)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        times, (_, places) = self.held.columns["fixes"]["time"], self.held.places(np.array([slot]))
        times[places] = np.minimum(times[places], time)

    def advance(self, clock: int, out: Emitter) -> None:
        self._work_until(clock, _NONE, _NONE, out)
        super().advance(clock, out)

    def _work_until(self, clock: int, slots: Integers, counts: Integers, out: Emitter) -> None:
        """Work on tracks with so many new fixes, and with them on all that have a timer or expire before a clock."""
        if self._first_due >= clock and not self.may_expire(clock):
            self._work(slots, out, counts, until=clock)
            return
        new = np.where((self.state["due"] < clock) | (self.expires < clock), 0, -1)
        new[slots] = counts
        slots = np.flatnonzero(new >= 0)
        closing = np.where(self.expires[slots] < clock, EXPIRED, OPEN)
        self._work(slots, out, new[slots], until=clock, closing=closing, by=TIMER, at=self.expires[slots])
        self._first_due = int(self.state["due"].min(initial=AFTER_ALL))

    def remove(self, removals: Batch, out: Emitter) -> None:
        self.end_tracks(removals, out)
        self.carry(removals.hidden_removals(), out)

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        if cause == "expired":  # they were closed with the timers
            return
        self._causes, by = self.removals_of(slots) or (self._causes, TIMER)
        self._work(slots, out, closing=RESET if cause == "reset" else REMOVED, by=by, at=times)
        self._causes = self._batch

    def close_all(self, closing: int, clock: int, out: Emitter) -> None:
        """Have `work` close every track."""
        self._work(self.index.slots(), out, closing=closing, by=TIMER, at=clock)

    def end(self, clock: int, out: Emitter) -> None:
        self.close_all(ENDED, clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self.state["due"][self.state["due"] != AFTER_ALL] += microseconds
        self.held.columns["fixes"]["clock"][self.held.places(self.index.slots())[1]] += microseconds

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        rows = self._kept.take(self.held.columns["fixes"]["kept"][self.held.places(slots)[1]])
        return {**super().snapshot(keys), "held": self.held.snapshot(slots), "held_rows": pa.table(rows)}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        places = self.held.restore(self.slots_in(snapshot), snapshot["held"])
        self._keep(places, conformed(snapshot["held_rows"], self.source.arrow_schema), np.arange(len(places)))
        self._first_due = least(self.state["due"], AFTER_ALL)

    def _work(self, slots: Integers, out: Emitter, new: Integers | int = 0, **orders: Any) -> None:
        """Call `work`, let go of the fixes that it is done with, and keep the fields of the new ones that remain."""
        if not len(slots):
            return
        held = self.held
        held.make_room(slots)
        starts, stops = held.starts[slots], held.stops[slots]
        runs = records_of(RUN, len(slots), slot=slots, start=starts, new=stops - new, stop=stops, until=-AFTER_ALL)
        for name, value in orders.items():
            runs[name] = value
        self.work(runs, out)
        fixes, held.starts[slots] = held.columns["fixes"], runs["start"]
        first_new = np.maximum(runs["new"], runs["start"])
        if len(done := spread(np.minimum(runs["start"], runs["new"]) - starts, starts)[1]):
            self._kept.forget(kept := fixes["kept"][done])
            self._free[self._free_count : self._free_count + len(kept)] = kept
            self._free_count += len(kept)
        if len(staying := spread(stops - first_new, first_new)[1]):
            self._keep(staying, self._batch.data, fixes["row"][staying])
        self._first_due = least(self.state["due"][slots], self._first_due)

    def _keep(self, places: Integers, data: pa.RecordBatch, rows: Integers) -> None:
        if (lacking := len(places) - self._free_count) > 0:
            count = len(self._free)
            self._free = grown(self._free, count + lacking, 0)
            added = np.arange(count, len(self._free))
            self._free[self._free_count : self._free_count + len(added)] = added
            self._free_count += len(added)
        self._free_count -= len(places)
        kept, fixes = self._free[self._free_count : self._free_count + len(places)], self.held.columns["fixes"]
        self._kept.keep(kept, data, rows)
        fixes["kept"][places], fixes["row"][places] = kept, -1
