"""Hold events for a time, and pass them on in the order in which they happened."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field as Bounds

from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, RECEIVED, SEQ, SOURCE, TIME, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.graph.durations import Duration, microseconds
from geostreamz.graph.element import IN, OUT
from geostreamz.graph.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot, Step
from geostreamz.steps.last_rows import conformed

_MOST_AHEAD = microseconds(timedelta(minutes=10))  # what an input lets through unless told otherwise
_STAMPS = {"time": TIME, "received": RECEIVED, "due": CLOCK, "source": SOURCE, "arrival": SEQ}


class Reorder(Step):
    """Hold each event for a time, and pass all on in the order of their event times.

    An event is late if a newer one has already been passed on.
    """

    positional = "delay"

    type: Literal["reorder"] = "reorder"
    delay: Duration = timedelta(seconds=30)
    """How long an event waits for older ones that are still on their way."""
    max_rows: Annotated[int, Bounds(ge=1, le=10**12)] = 1_000_000
    """The most events to hold. One goes on early when this many have arrived after it."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return _Reordering(inputs[IN], microseconds(self.delay), self.max_rows)


class _Reordering(Operator):
    """A row that falls due takes all the older ones with it."""

    key = ALL_KEYS

    def __init__(self, source: Definition, delay: int, max_rows: int) -> None:
        self.outputs = {OUT: source}
        self._delay, self._max_rows = delay, max_rows
        self._held = Batch.empty(source)
        """In the order of arrival. Its clock is when a row is due, and its seq counts arrivals."""
        self._arrived = self._released = 0
        self._newest_released = NO_TIME

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        stamps, first = batch.stamps.copy(), self._arrived
        # A row from a device whose clock runs fast waits for its time, or it would make all the others late.
        stamps[CLOCK] += self._delay + np.clip(batch.time - batch.clock, 0, _MOST_AHEAD)
        stamps[SEQ] = first + np.arange(len(batch))
        self._arrived += len(batch)
        held = Batch.concat([self._held, Batch(self._held.definition, batch.data, stamps, batch.end)])

        # The rows that fall due in this batch, and before which of its rows each does.
        crowded_out = held.seq + self._max_rows - first
        due = np.flatnonzero((held.clock < batch.clock[-1]) | (crowded_out < len(batch)))
        before = np.minimum(np.searchsorted(batch.clock, held.clock[due], "right"), crowded_out[due])
        newest = np.full(len(batch), self._newest_released)
        np.maximum.at(newest, before, held.time[due])
        late = np.zeros(len(held), bool)
        late[len(self._held) :] = batch.time < np.maximum.accumulate(newest)
        out.late(batch.filter(late[len(self._held) :]))

        leaving = np.full(len(held), AFTER_ALL)
        leaving[due] = np.minimum(held.clock[due], batch.clock[before])
        if early := np.count_nonzero((held.clock[due] >= batch.clock[before]) & ~late[due]):
            out.count("crowded_out", early)
        self._held = held.filter(~late)
        self._release(leaving[~late], out)

    def advance(self, clock: int, out: Emitter) -> None:
        if (due := self._held.clock < clock).any():
            self._release(np.where(due, self._held.clock, AFTER_ALL), out)

    def postpone(self, microseconds: int) -> None:
        held, stamps = self._held, self._held.stamps.copy()
        stamps[CLOCK] += microseconds
        self._held = Batch(held.definition, held.data, stamps, held.end)

    def finish(self, clock: int, out: Emitter) -> None:
        self._release(np.full(len(self._held), clock), out)

    def reset(self, clock: int, out: Emitter) -> None:
        self.finish(clock, out)
        self._newest_released = NO_TIME

    def current(self, clock: int) -> Batch:
        return self._held.take(np.argsort(self._held.time, kind="stable"))

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {
            "rows": pa.table(self._held.data),
            "stamps": pa.table({name: self._held.stamps[which] for name, which in _STAMPS.items()}),
            "counts": pa.table(
                {"arrived": [self._arrived], "released": [self._released], "newest": [self._newest_released]}
            ),
        }

    def restore(self, snapshot: Snapshot) -> None:
        source, stamps = self.outputs[OUT], np.empty((len(_STAMPS), snapshot["stamps"].num_rows), np.int64)
        for name, which in _STAMPS.items():
            stamps[which] = snapshot["stamps"][name].to_numpy()
        self._held = Batch(source, conformed(snapshot["rows"], source.arrow_schema), stamps, NO_TIME)
        (counts,) = snapshot["counts"].to_pylist()
        self._arrived, self._released, self._newest_released = counts["arrived"], counts["released"], counts["newest"]

    def _release(self, leaving: Integers, out: Emitter) -> None:
        """Pass on the held rows that have a clock in `leaving`, not `AFTER_ALL`, and those that belong before them."""
        held, due = self._held, leaving < AFTER_ALL
        if not due.any():
            return
        self._newest_released = int(held.time[due].max())
        rows = np.flatnonzero(held.time <= self._newest_released)
        rows = rows[np.argsort(held.time[rows], kind="stable")]
        clocks = np.minimum.accumulate(leaving[rows][::-1])[::-1]
        rows, clocks = rows[clocks < AFTER_ALL], clocks[clocks < AFTER_ALL]
        released = held.take(rows)
        # Each has a seq of its own, so that branches of this flow merge in this order again.
        released.stamps[CLOCK], released.stamps[SOURCE] = clocks, AFTER_ALL
        released.stamps[SEQ] = self._released + np.arange(len(rows))
        self._released += len(rows)
        out.emit(released)
        staying = np.ones(len(held), bool)
        staying[rows] = False
        self._held = held.filter(staying)
