"""The recent delays of a flow, from which a window step knows how long to wait.

An event's delay is how far its time is behind the clock. Delays are summed up for each interval of the clock that had
events, and only the newest intervals count, so no event has a lasting effect.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Batch, Integers

_RECENT = 60  # intervals
_USUAL = 3  # a delay is usual once so many of the recent intervals have had it
_LONGEST_WAIT = 600_000_000  # microseconds beyond the least delay; later events revise their windows instead
_COLUMNS = ("end", "least", "most", "excess")
_END, _LEAST, _MOST, _EXCESS = range(len(_COLUMNS))


class Intervals(NamedTuple):
    """The intervals of the clock that a batch has rows in, and the flow's delays at the end of each."""

    first_rows: Integers
    ends: Integers
    least: Integers
    """The least delay of two events in a row."""
    excess: Integers
    """By how much events usually exceed that."""
    most: Integers
    usual_before: Integers
    """The longest delay that was usual before the interval."""


class RecentDelays:
    """The least and the greatest delay in each of the newest intervals. Batch size does not change them."""

    def __init__(self, interval: int) -> None:
        self._interval = interval
        self._history = np.empty((len(_COLUMNS), 0), np.int64)
        self._last_delay = NO_TIME

    def round_up(self, time: Integers | int) -> Integers:
        """Return the end of the interval that holds a time."""
        end: Integers = -(np.negative(time) // self._interval) * self._interval
        return end

    def add(self, batch: Batch) -> Intervals:
        """Take in the delays of one or more rows."""
        delays, ends = np.maximum(batch.clock - batch.time, 0), self.round_up(batch.clock)
        if not self._history.size:  # until there are more, the first delay is the usual one
            self._history = np.tile([[NO_TIME], [AFTER_ALL], [delays[0]], [0]], _RECENT + 1)
        first_rows = np.flatnonzero(np.append(True, ends[1:] != ends[:-1]))
        goes_on = self._history[_END, -1] == ends[0]
        before, begun = (self._history[:, :-1], self._history[:, -1]) if goes_on else (self._history[:, 1:], None)

        def recent(column: int, combine: np.ufunc, values: Integers) -> Integers:
            combined = combine.reduceat(values, first_rows)
            if begun is not None:
                combined[0] = combine(combined[0], begun[column])
            return np.concatenate([before[column], combined])

        leasts = recent(_LEAST, np.minimum, np.maximum(delays, np.append(self._last_delay, delays[:-1])))
        least = _greatest(leasts, _RECENT)
        excesses = delays - np.repeat(least[:-1], np.diff(first_rows, append=len(batch)))
        excesses = recent(_EXCESS, np.maximum, np.where(excesses > _LONGEST_WAIT, 0, excesses.clip(0)))
        mosts = recent(_MOST, np.maximum, delays)
        all_ends = np.concatenate([before[_END], ends[first_rows]])
        self._history = np.stack([column[-_RECENT - 1 :] for column in (all_ends, leasts, mosts, excesses)])
        self._last_delay = int(delays[-1])
        return Intervals(
            first_rows,
            ends[first_rows],
            least[1:],
            _greatest(excesses, _USUAL)[1:],
            _greatest(mosts, 1)[1:],
            _greatest(mosts, _USUAL)[:-1],
        )

    def snapshot(self) -> pa.Table:
        """Return the history as a table."""
        columns = dict(zip(_COLUMNS, self._history, strict=True))
        return pa.table({**columns, "last_delay": np.full(self._history.shape[1], self._last_delay)})

    def restore(self, table: pa.Table) -> None:
        """Go on from a snapshot."""
        if table.num_rows:
            self._history = np.stack([table[name].to_numpy() for name in _COLUMNS])
            self._last_delay = table["last_delay"][0].as_py()


def _greatest(values: Integers, rank: int) -> Integers:
    """Return the `rank`-th greatest value in each run of `_RECENT` values."""
    # The runs past the last change have one value, as nearly all of a file's do.
    changes, greatest = np.flatnonzero(np.diff(values)), values[_RECENT - 1 :].copy()
    if len(changes):
        runs = sliding_window_view(values[: changes[-1] + _RECENT], _RECENT)
        greatest[: len(runs)] = np.partition(runs, -rank)[:, -rank]
    return greatest
