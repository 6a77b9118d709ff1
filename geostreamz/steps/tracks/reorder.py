"""Hold events for a time, and pass them on in the order in which they happened."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field as Bounds

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot, Step
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, RECEIVED, SEQ, SOURCE, TIME, Batch, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.steps.base.last_rows import conformed

_MOST_AHEAD = microseconds(timedelta(minutes=10))  # what an input lets through unless told otherwise
_SECOND = 1_000_000  # rows that were ahead fall due on whole seconds, since the batch is cut for each
_STAMPS = {"time": TIME, "received": RECEIVED, "due": CLOCK, "source": SOURCE, "arrival": SEQ}


class Reorder(Step):
    """A step that holds each event for a time, and passes all on in the order of their event times.

    An event is late if a newer one has already been passed on.
    """

    positional = "delay"

    type: Literal["reorder"] = "reorder"
    delay: Duration = timedelta(seconds=30)
    """How long an event waits for older ones that are still on their way."""
    max_rows: Annotated[int, Bounds(ge=1, le=10**12)] = 1_000_000
    """The most events to hold. One goes on early when this many have arrived after it."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return ReorderOperator(inputs[IN], microseconds(self.delay), self.max_rows)


class ReorderOperator(Operator):
    """The operator of the reorder step. A row that falls due takes all the older ones with it."""

    key = ALL_KEYS
    ends_tracks = True

    def __init__(self, source: Definition, delay: int, max_rows: int) -> None:
        self.outputs = {OUT: source}
        self._delay, self._max_rows = delay, max_rows
        self._held = Batch.empty(source)
        """In the order of arrival. Its clock is when a row is due, and its seq counts arrivals."""
        self._ahead: Flags = np.empty(0, bool)
        """Which held rows were well ahead of the clock when they came."""
        self._lag = 0
        """How far behind the clock the last of the others was."""
        self._arrived = self._released = 0
        self._newest_released = NO_TIME

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        # A row from a device whose clock runs fast waits for its time, or it would make all the others late.
        due = batch.clock + self._delay + np.clip(batch.time - batch.clock, 0, _MOST_AHEAD)
        ahead = (batch.sure_times() == NO_TIME) & (batch.time != NO_TIME)
        due[ahead] += -due[ahead] % _SECOND
        start = 0
        while start < len(batch):
            self.advance(int(batch.clock[start]), out)
            limit = due[start:][ahead[start:]].min(initial=self._first_due_ahead())
            stop = int(np.searchsorted(batch.clock, limit, "right"))
            self._hold(batch.slice(start, stop, batch.end), due[start:stop], ahead[start:stop], out)
            start = stop

    def _hold(self, batch: Batch, dues: Integers, ahead: Flags, out: Emitter) -> None:
        """Take rows among which no row that was ahead falls due."""
        if len(others := np.flatnonzero(~ahead & ~batch.removals)):
            self._lag = int(batch.clock[others[-1]] - batch.time[others[-1]])
        stamps, first = batch.stamps.copy(), self._arrived
        stamps[CLOCK], stamps[SEQ] = dues, first + np.arange(len(batch))
        self._arrived += len(batch)
        held = Batch.concat([self._held, Batch(self._held.definition, batch.data, stamps, batch.end)])
        ahead = np.append(self._ahead, ahead)

        # The rows that fall due in this batch, and before which of its rows each does.
        crowded_out = held.seq + self._max_rows - first
        due = np.flatnonzero((held.clock < batch.clock[-1]) | (crowded_out < len(batch)))
        before = np.minimum(np.searchsorted(batch.clock, held.clock[due], "right"), crowded_out[due])
        newest = np.full(len(batch), self._newest_released)
        np.maximum.at(newest, before, np.where(ahead[due], NO_TIME, held.time[due]))
        late = np.zeros(len(held), bool)
        late[len(self._held) :] = (batch.time < np.maximum.accumulate(newest)) & ~batch.removals
        out.late(batch.filter(late[len(self._held) :]))

        leaving = np.full(len(held), AFTER_ALL)
        leaving[due] = np.minimum(held.clock[due], batch.clock[before])
        if early := np.count_nonzero((held.clock[due] >= batch.clock[before]) & ~late[due]):
            out.count("crowded_out", early)
        self._held, self._ahead = held.filter(~late), ahead[~late]
        self._release(leaving[~late], out)

    def _first_due_ahead(self) -> int:
        return int(self._held.clock[self._ahead].min(initial=AFTER_ALL))

    def advance(self, clock: int, out: Emitter) -> None:
        if self._first_due_ahead() < clock:
            # Where the input is behind the clock, they wait until it too has come to their time.
            held, stamps = self._held, self._held.stamps.copy()
            reached = held.time + self._lag + self._delay
            waiting = self._ahead & (held.clock < clock) & (held.clock < reached)
            stamps[CLOCK, waiting] = np.minimum(reached + -reached % _SECOND, clock + -clock % _SECOND)[waiting]
            self._held = Batch(held.definition, held.data, stamps, held.end)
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
        return self._held.take(np.argsort(self._held.time, kind="stable")).visible()

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {
            "rows": pa.table(self._held.data),
            "stamps": pa.table({name: self._held.stamps[which] for name, which in _STAMPS.items()}),
            "ahead": pa.table({"row": np.flatnonzero(self._ahead)}),
            "counts": pa.table(
                {
                    "arrived": [self._arrived],
                    "released": [self._released],
                    "newest": [self._newest_released],
                    "lag": [self._lag],
                }
            ),
        }

    def restore(self, snapshot: Snapshot) -> None:
        source, stamps = self.outputs[OUT], np.empty((len(_STAMPS), snapshot["stamps"].num_rows), np.int64)
        for name, which in _STAMPS.items():
            stamps[which] = snapshot["stamps"][name].to_numpy()
        self._held = Batch(source, conformed(snapshot["rows"], source.arrow_schema), stamps, NO_TIME)
        self._ahead = np.isin(np.arange(len(self._held)), snapshot["ahead"]["row"] if "ahead" in snapshot else ())
        (counts,) = snapshot["counts"].to_pylist()
        self._lag = counts.get("lag", 0)
        self._arrived, self._released, self._newest_released = counts["arrived"], counts["released"], counts["newest"]

    def _release(self, leaving: Integers, out: Emitter) -> None:
        """Pass on the held rows that have a clock in `leaving`, not `AFTER_ALL`, and those that belong before them."""
        held, due = self._held, leaving < AFTER_ALL
        if not due.any():
            return
        crowded_out = self._ahead & (leaving < held.clock)
        self._newest_released = int(held.time[due & ~crowded_out].max(initial=self._newest_released))
        rows = np.flatnonzero(held.time <= held.time[due].max())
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
        self._held, self._ahead = held.filter(staying), self._ahead[staying]
