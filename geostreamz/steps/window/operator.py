"""Gathers events in panes of time, and gives each window as the sum of its panes."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, Batch, Integers, as_dates
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import KeyIndex
from geostreamz.events.problems import Problems
from geostreamz.events.texts import as_text
from geostreamz.graph.durations import microseconds
from geostreamz.graph.element import OUT
from geostreamz.graph.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot
from geostreamz.messages import Error, notify
from geostreamz.steps.checks import timed
from geostreamz.steps.grouping import in_order, key_text_with_nulls, with_one_zero
from geostreamz.steps.last_rows import LastRows, conformed, grown
from geostreamz.steps.window.statistics import Statistic

if TYPE_CHECKING:
    from geostreamz.steps.window.step import Window

_OWN_FIELDS = {"window_start": Field("date"), "window_end": Field("date"), "count": Field("long")}
_TIME_TO_CATCH_UP = 10_000_000  # microseconds


class Windowing(Operator):
    """A cell is one key in one pane. It keeps sums, not rows, so memory does not grow with the events.

    It has no `key_texts`: when windows close depends on the delay of all events, so one worker must see them all.
    """

    def __init__(self, step: "Window", source: Definition, statistics: Mapping[str, Statistic]) -> None:
        self._length, self._every = microseconds(step.length), microseconds(step.every or step.length)
        self._pane = math.gcd(self._length, self._every)
        self._lateness = microseconds(step.lateness) if step.lateness else 0
        self._keys, self._statistics = step.key, statistics
        names = [*step.key, *_OWN_FIELDS, *statistics]
        for name in (name for name in names if names.count(name) > 1):
            raise Error(f"the result would have two fields called {name!r}. Rename one.")
        fields = {name: source[name] for name in step.key} | _OWN_FIELDS
        fields |= {name: statistic.field for name, statistic in statistics.items()}
        is_track = len(step.key) == 1 and source[step.key[0]].label in ("string", *NUMBER_TYPES)
        definition = Definition("windows", fields=fields, track_id=step.key[0] if is_track else None, time="window_end")
        self.outputs, self.key = {OUT: definition}, step.key or ALL_KEYS
        self.reads = frozenset(step.key).union(*(each.expression.reads for each in statistics.values()))

        self._index = KeyIndex()
        self._key_schema = pa.schema([*(source.arrow_schema.field(name) for name in step.key), ("", pa.string())])
        self._key_rows = LastRows(self._key_schema)
        """Each cell's key fields, and last their text."""
        self._starts, self._counts = np.empty(0, np.int64), np.empty(0, np.int64)
        self._clock = self._closed = self._held_until = NO_TIME
        self._lag = AFTER_ALL
        """The least that an event's time has been behind the clock. Windows close that much later."""
        self._told_of_late = False

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        batch = timed(batch, out)
        while len(batch):
            self.advance(int(batch.clock[0]), out)
            # A row that shortens the lag brings the timer forward, but not to before that row.
            lags = np.minimum.accumulate(np.clip(batch.clock - batch.time, 0, self._lag))
            shortens = np.diff(lags, prepend=self._lag) < 0
            held = np.maximum.accumulate(np.where(shortens, batch.clock, self._held_until).clip(self._held_until))
            due = np.maximum(self._end_after(self._closed) + self._lateness + lags, held)
            stop = 1 + int(np.append(due[:-1] < batch.clock[1:], True).argmax())
            self._lag, self._held_until = int(lags[stop - 1]), int(held[stop - 1])
            self._gather(batch.slice(0, stop, batch.end), out)
            batch = batch.slice(stop, len(batch), batch.end)

    def _gather(self, batch: Batch, out: Emitter) -> None:
        values, found = {}, []
        for name, statistic in self._statistics.items():
            values[name], problems = statistic.expression.evaluate(batch)
            found.append(problems.prefixed(f"{name}: "))
        out.reject(batch, problems := Problems.first_of(found))
        rows = problems.sound_rows(len(batch))
        late = self._last_end(batch.time[rows]) <= self._closed
        if late.any():
            self._count_late(batch.take(rows[late]), out)
            rows = rows[~late]
        if len(rows) < len(batch):
            batch, values = batch.take(rows), {name: each.take(rows) for name, each in values.items()}
        cells = self._cells_for(self._with_text(batch.data), batch.time // self._pane * self._pane)
        np.add.at(self._counts, cells, 1)
        for name, statistic in self._statistics.items():
            statistic.add(cells, values[name])

    def next_timer(self) -> int | None:
        return None if self._lag == AFTER_ALL else self._due(self._end_after(self._closed))

    def advance(self, clock: int, out: Emitter) -> None:
        self._clock = clock
        if (due := self.next_timer()) is not None and due < clock:
            self._close_through(self._end_after(clock - 1 - self._lateness - self._lag) - self._every, AFTER_ALL, out)

    def postpone(self, microseconds: int) -> None:
        # What was held up during the outage comes just after it.
        self._held_until = self._clock + microseconds + max(self._lateness, _TIME_TO_CATCH_UP)

    def finish(self, clock: int, out: Emitter) -> None:
        self._close_through(AFTER_ALL, clock, out)

    reset = finish

    def current(self, clock: int) -> Batch:
        ends = self._open_ends(AFTER_ALL)
        return Batch.concat([Batch.empty(self.outputs[OUT]), *(self._window(end, clock) for end in ends)])

    def snapshot(self, keys: Keys = None) -> Snapshot:
        cells = self._index.slots()
        if isinstance(keys, pa.Table) and self._keys:
            wanted = self._with_text(conformed(keys, self._key_schema))[""]
            cells = cells[np.asarray(pc.is_in(self._key_rows.take(cells)[""], wanted))]
        numbers = {"start": self._starts[cells], "count": self._counts[cells]}
        tables = {"keys": pa.table(self._key_rows.take(cells))}
        for name, statistic in self._statistics.items():
            numbers |= {f"{name}/{part}": values[cells] for part, values in statistic.cells.items()}
            seen = statistic.seen[:, np.isin(statistic.seen[0], cells)]
            tables[f"{name}/seen"] = pa.table({"cell": np.searchsorted(cells, seen[0]), "hash": seen[1]})
        clocks = {
            "clock": [self._clock],
            "closed": [self._closed],
            "held_until": [self._held_until],
            "lag": [self._lag],
        }
        return {**tables, "cells": pa.table(numbers), "clocks": pa.table(clocks)}

    def restore(self, snapshot: Snapshot) -> None:
        saved = snapshot["cells"]
        cells = self._cells_for(conformed(snapshot["keys"], self._key_schema), saved["start"].to_numpy())
        self._counts[cells] = saved["count"].to_numpy()
        for name, statistic in self._statistics.items():
            for part, values in statistic.cells.items():
                values[cells] = saved[f"{name}/{part}"].to_numpy()
            seen = snapshot[f"{name}/seen"]
            statistic.note_seen(cells[seen["cell"].to_numpy()], seen["hash"].to_numpy())
        self._clock, self._closed, self._held_until, self._lag = snapshot["clocks"].to_pylist()[0].values()

    def _end_after(self, time: int) -> int:
        return ((time - self._length) // self._every + 1) * self._every + self._length

    def _last_end(self, times: Integers) -> Integers:
        """Return the end of the last window that holds each time."""
        return times // self._every * self._every + self._length

    def _due(self, end: int) -> int:
        return max(end + self._lateness + self._lag, self._held_until)

    def _with_text(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """Return the key fields, and a text that is equal where they are. Null is a key like any other."""
        text = key_text_with_nulls(data, self._keys)
        return pa.record_batch(
            [*(with_one_zero(data.column(name)) for name in self._keys), text], schema=self._key_schema
        )

    def _cells_for(self, keys: pa.RecordBatch, starts: Integers) -> Integers:
        panes, key_numbers = pd.factorize(starts)[0], keys[""].dictionary_encode().indices.to_numpy()
        which, distinct = pd.factorize(panes << 32 | key_numbers)
        rows = np.empty(len(distinct), np.int64)
        rows[which] = np.arange(len(which))
        cells = self._index.add(pc.binary_join_element_wise(as_text(pa.array(starts[rows])), keys[""].take(rows), ""))
        size = self._index.capacity
        self._starts, self._counts = grown(self._starts, size, AFTER_ALL), grown(self._counts, size, 0)
        for statistic in self._statistics.values():
            statistic.make_room(size)
        if len(new := np.flatnonzero(self._starts[cells] == AFTER_ALL)):
            self._starts[cells[new]] = starts[rows[new]]
            self._key_rows.keep(cells[new], keys.take(rows[new]), np.arange(len(new)))
        found: Integers = cells[which]
        return found

    def _open_ends(self, through: int) -> list[int]:
        """Return the end of each window that has events and is not closed, up to `through`."""
        ends: list[int] = []
        for start in np.unique(self._starts[self._starts < through]).tolist():
            first = self._end_after(max(start, ends[-1] if ends else self._closed))
            ends += range(first, min(start + self._length, through) + 1, self._every)
        return ends

    def _close_through(self, through: int, latest_clock: int, out: Emitter) -> None:
        for end in self._open_ends(through):
            out.emit(self._window(end, min(self._due(end), latest_clock)))
        self._closed = through
        cells = self._index.slots()
        if len(spent := cells[self._last_end(self._starts[cells]) <= through]):
            self._index.remove(spent)
            self._key_rows.forget(spent)
            self._starts[spent], self._counts[spent] = AFTER_ALL, 0
            for statistic in self._statistics.values():
                statistic.clear(spent)

    def _window(self, end: int, clock: int) -> Batch:
        cells = np.flatnonzero((end - self._length <= self._starts) & (self._starts < end))
        keys = self._key_rows.take(cells)
        sortable = [each for each in keys.columns if not pa.types.is_nested(each.type)]
        order = in_order(*sortable, self._starts[cells])
        cells, keys = cells[order], keys.take(order)
        starts = np.flatnonzero(np.diff(keys[""].dictionary_encode().indices.to_numpy(), prepend=-1))
        columns = [
            *keys.take(starts).columns[:-1],
            *(as_dates(np.full(len(starts), time)) for time in (end - self._length, end)),
            np.add.reduceat(self._counts[cells], starts),
            *(statistic.result(cells, starts) for statistic in self._statistics.values()),
        ]
        definition = self.outputs[OUT]
        rows = Batch.from_timer(definition, pa.record_batch(columns, schema=definition.arrow_schema), end)
        rows.stamps[CLOCK] = clock
        return rows

    def _count_late(self, late: Batch, out: Emitter) -> None:
        out.count("late", len(late))
        if not self._told_of_late:
            self._told_of_late, delay = True, (late.clock - late.time).max() / 1e6
            notify(f"window: an event came {delay:,.1f} s after its time, when its window had closed. Set 'lateness'.")
