"""Windows that count the tracks that are present at their ends."""

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Snapshot
from geostreamz.events.batch import CLOCK, NO_TIME, TIME, Batch, Integers
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.window.bounds import Bounds
from geostreamz.steps.window.cells import Cells
from geostreamz.steps.window.rows import WindowRows

_MOST_AT_ONCE = 500_000  # pairs of a track and a window


class PresenceOperator(KeyedOperator):
    """The operator of a window step with ``present``. It keeps each track's last event, and goes by the clock."""

    needs_time = True
    measures_time = False
    on_removal = "end"

    def __init__(self, rows: WindowRows, bounds: Bounds, expire_after: int) -> None:
        super().__init__(rows.source, [str(rows.source.track_id)], expire_after, {"time": NO_TIME, "until": NO_TIME})
        self._statistics, self._bounds, self._cells = rows.statistics, bounds, Cells(rows)
        self.outputs, self.key, self.rules = {OUT: rows.definition}, ALL_KEYS, self._cells.rules
        self.reads |= rows.reads
        self._clock = NO_TIME  # the windows that have ended by here are given
        self._unsent: list[Batch] = []

    def process_events(self, batch: Batch, out: Emitter) -> None:
        out.reject(batch, problems := self._statistics.evaluate(batch)[1])
        super().process_events(batch.take(problems.valid_rows(len(batch))) if problems else batch, out)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if not len(grouped.rows):
            return
        since, state, last = batch.clock[grouped.rows], self.state, grouped.rows[grouped.last]
        # An event stands for its track until the next, or until it expires.
        until = since + self._expire_after + 1
        until[:-1] = np.where(grouped.begins[1:], until[:-1], np.minimum(until[:-1], since[1:]))
        state["until"][grouped.tracks] = np.minimum(state["until"][grouped.tracks], since[grouped.first])
        self._count(int(since.max()), out, (batch, grouped.rows, since, until))
        state["until"][grouped.tracks], state["time"][grouped.tracks] = until[grouped.last], batch.time[last]
        self.last_rows.keep(grouped.tracks, batch.data, last)

    def advance(self, clock: int, out: Emitter) -> None:
        self._count(clock, out)
        super().advance(clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self.state["until"][self.state["until"] > self._clock] += microseconds
        if self._clock != NO_TIME:
            before, self._clock = self._clock, self._clock + microseconds
            first, last = self._panes(np.array([before, self._clock]))
            if first < last:  # nothing is known of the windows after the one that was open
                self._unsent.append(self._open_window(int(first), self._clock))

    def end(self, clock: int, out: Emitter) -> None:
        out.emit(self.current(clock))

    def current(self, clock: int) -> Batch:
        return self._open_window(int(self._panes(np.array([self._clock]))[0]), clock)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {**super().snapshot(keys), "clock": pa.table({"clock": [self._clock]})}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._clock = snapshot["clock"]["clock"][0].as_py()

    def _count(self, clock: int, out: Emitter, new: tuple[Batch, Integers, Integers, Integers] | None = None) -> None:
        """Give the windows that have ended by `clock`. `new` is a batch, some rows, and when each stood."""
        while self._unsent:
            out.emit(self._unsent.pop(0))
        before, self._clock = self._clock, max(self._clock, clock)
        first, stop = self._panes(np.array([before, self._clock]))
        if first == stop:
            return
        slots = np.flatnonzero(self.state["until"] > before)
        events, firsts, until = self._kept(slots), np.full(len(slots), first), self.state["until"][slots]
        stops = self._panes(np.minimum(until, clock))
        if new:
            batch, rows, since, until = new
            own = np.maximum(self._panes(since), first), self._panes(np.minimum(until, clock))
            counted = np.flatnonzero(own[0] < own[1])
            events = Batch.concat([events, batch.take(rows[counted])])
            firsts, stops = np.append(firsts, own[0][counted]), np.append(stops, own[1][counted])
        out.emit(self._windows(events, firsts, stops))

    def _open_window(self, pane: int, clock: int) -> Batch:
        events = self._kept(np.flatnonzero(self.state["until"] > self._clock))
        rows = self._windows(events, np.full(len(events), pane), np.full(len(events), pane + 1))
        rows.stamps[CLOCK] = clock
        return rows

    def _panes(self, times: Integers) -> Integers:
        """Return the number of the window of each time."""
        return self._bounds.readings(times) // self._bounds.pane

    def _kept(self, slots: Integers) -> Batch:
        stamps = np.zeros((5, len(slots)), np.int64)
        stamps[TIME] = self.state["time"][slots]
        return Batch(self.source, self.last_rows.take(slots), stamps, NO_TIME)

    def _windows(self, events: Batch, firsts: Integers, stops: Integers) -> Batch:
        """Return the rows of the windows that each event counts in, from its first up to its stop."""
        order = in_order(events.time, events[self.key_fields[0]])  # so that sums do not depend on the batches
        events, firsts, stops = events.take(order), firsts[order], stops[order]
        values, parts = self._statistics.evaluate(events)[0], [Batch.empty(self.outputs[OUT])]
        while (waiting := firsts < stops).any():
            limit = firsts[waiting].min() + max(_MOST_AT_ONCE // max(len(self.index), 1), 1)
            rows, panes = spread(np.maximum(np.minimum(stops, limit) - firsts, 0), firsts)
            readings = panes * self._bounds.pane
            self._cells.add(events, self._bounds.times(readings), values, rows)
            readings = np.unique(readings)
            starts, ends = self._bounds.times(readings), self._bounds.times(readings + self._bounds.pane)
            parts.append(self._cells.changed(starts, ends, ends - 1, giving=False))
            self._cells.forget(starts.tolist())
            firsts = np.maximum(firsts, limit)
        return Batch.concat(parts)
