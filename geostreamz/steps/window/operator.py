"""The operator of the window step, which puts events in cells, and gives the windows that its schedule says are due."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.keys import compiled_lookup
from geostreamz.steps.base.checks import timed
from geostreamz.steps.window.bounds import Bounds
from geostreamz.steps.window.cells import Cells
from geostreamz.steps.window.delays import Intervals, RecentDelays
from geostreamz.steps.window.rows import WindowRows
from geostreamz.steps.window.schedule import Timing, WindowSchedule

_SECOND = 1_000_000
_TIME_TO_CATCH_UP = 10 * _SECOND
_MOST_TIMES_LONGER = 10  # an input with long delays has its windows kept longer, up to this many times


class WindowOperator(Operator):
    """The operator of the window step, which gives a window once its events have probably come, and again if more do.

    Every timer falls on the end of an interval of the clock, a second at most, so stragglers that come together
    make one revision. The wait depends on the delay of all events, so a cluster gives them all to one worker.
    """

    def __init__(self, rows: WindowRows, bounds: Bounds, lateness: int | None) -> None:
        self._bounds, self._lateness, self._least_kept = bounds, lateness, rows.time_kept(bounds.length)
        self._statistics, self._cells = rows.statistics, Cells(rows)
        self.outputs, self.key, self.reads = {OUT: rows.definition}, tuple(rows.key) or ALL_KEYS, rows.reads
        self._delays = RecentDelays(math.gcd(bounds.pane, lateness or 0, _SECOND))
        self._sweep_every = int(self._delays.round_up(self._least_kept // 10))
        self._schedule = WindowSchedule(bounds, self._sweep_every)

    def open(self) -> None:
        compiled_lookup()
        for rule in self._cells.rules:
            rule.load()

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if batch.has_removals:  # they repeat a record that was counted when it came
            out.count("filtered", np.count_nonzero(batch.removals))
            batch = batch.filter(~batch.removals)
        if not len(batch := timed(batch, out)):
            return
        self.advance(int(batch.clock[0]), out)  # the first rows may have been left out
        timing, intervals = self._schedule.timing, self._delays.add(batch)
        timing.first_time = int(batch.time[0]) if timing.first_time == NO_TIME else timing.first_time
        # Windows from long before the first event may have been given by an earlier run, with all their events.
        usual = np.repeat(intervals.usual_before, np.diff(intervals.first_rows, append=len(batch)))
        oldest = np.minimum(batch.clock - usual, timing.first_time) - self._least_kept
        too_old = self._bounds.last_ends(batch.time) < oldest
        values, problems = self._statistics.evaluate(batch)
        out.reject(batch, problems)
        sound = np.zeros(len(batch), bool)
        sound[problems.valid_rows(len(batch))] = True
        counted = sound & ~too_old
        self._count(batch, intervals, values, counted, out)
        if (late := sound & ~counted).any():
            out.late(batch.filter(late))

    def _count(
        self, batch: Batch, intervals: Intervals, values: Mapping[str, pa.Array], counted: Flags, out: Emitter
    ) -> None:
        """Take the schedule through the batch, and unmark in `counted` the rows whose windows are forgotten.

        The cells catch up at the end, and before that only where a row comes for a window that is due.
        """
        schedule, timing = self._schedule, self._schedule.timing
        panes = self._bounds.times(self._bounds.readings(batch.time))

        def catch_up(start: int, stop: int) -> None:
            if len(rows := start + np.flatnonzero(counted[start:stop])) == len(batch):
                self._cells.add(batch, panes, values)
            elif len(rows):
                self._cells.add(batch, panes[rows], values, rows)
            self._give_due(out)

        stretches = self._stretches(batch, intervals)
        rows = np.flatnonzero(counted)
        numbers = np.searchsorted(stretches[0], rows, "right")
        new = np.flatnonzero(np.diff(numbers, prepend=-1) | np.diff(panes[rows], prepend=0))
        heard, bounds = (
            panes[rows[new]].tolist(),
            np.searchsorted(numbers[new], np.arange(len(stretches[0]) + 1)).tolist(),
        )
        start = done = 0
        for first, last, stop, end, wait, keep, next_clock in zip(
            bounds, bounds[1:], *stretches.tolist(), strict=False
        ):
            for pane in {*heard[first:last]}:
                if not schedule.note(pane):
                    counted[start:stop] &= panes[start:stop] != pane
                elif schedule.due and pane < schedule.due[-1][0]:
                    catch_up(done, start)
                    done = start
            timing.wait, timing.keep = wait, keep
            if end > timing.not_before:
                timing.not_before = end
            schedule.advance(next_clock)
            start = stop
        catch_up(done, len(batch))

    def _stretches(self, batch: Batch, intervals: Intervals) -> Integers:
        """Cut the batch after each interval that a timer may follow.

        Return for each part where it stops, its last interval's end, wait and keep, and the clock of the next row.
        """
        lateness = intervals.excess if self._lateness is None else self._lateness
        waits = self._delays.round_up(intervals.least + lateness)
        keeps = self._least_kept + np.minimum(intervals.most - intervals.least, _MOST_TIMES_LONGER * self._least_kept)
        stops = np.append(intervals.first_rows[1:], len(batch))
        next_clocks = np.append(batch.clock[stops[:-1]], NO_TIME)
        if len(stops) == 1:
            return np.array([stops, intervals.ends, waits, keeps, next_clocks])
        first_not_due = self._bounds.first_ends(next_clocks - waits - 1)
        cuts = self._bounds.first_ends(np.minimum.reduceat(batch.time, intervals.first_rows)) < first_not_due
        cuts[1:] |= np.diff(first_not_due) > 0
        cuts[1:] |= np.diff((next_clocks - 1) // self._sweep_every) > 0
        cuts[1:] |= next_clocks[:-1] <= self._schedule.timing.not_before
        cuts[[0, -1]] = True
        return np.array([column[cuts] for column in (stops, intervals.ends, waits, keeps, next_clocks)])

    def advance(self, clock: int, out: Emitter) -> None:
        self._schedule.advance(clock)
        self._give_due(out)

    def postpone(self, microseconds: int) -> None:
        schedule, timing = self._schedule, self._schedule.timing
        # What was held up during the outage comes just after it.
        caught_up = timing.clock + microseconds + max(self._lateness or 0, _TIME_TO_CATCH_UP)
        timing.not_before = int(self._delays.round_up(caught_up))
        schedule.given_at = {end: clock + microseconds for end, clock in schedule.given_at.items()}

    def finish(self, clock: int, out: Emitter) -> None:
        self._schedule.give(self._schedule.changed, clock)
        self._give_due(out)

    reset = finish

    def current(self, clock: int) -> Batch:
        return self._windows([(end, clock) for end in sorted(self._schedule.changed)], giving=False)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {**self._cells.snapshot(keys), "delays": self._delays.snapshot(), **self._schedule.snapshot()}

    def restore(self, snapshot: Snapshot) -> None:
        self._cells.restore(snapshot)
        self._schedule.panes.update(self._cells.panes)
        if "clocks" in snapshot:
            self._restore_format_1(**snapshot["clocks"].to_pylist()[0])
        else:
            self._delays.restore(snapshot["delays"])
            self._schedule.restore(snapshot)

    def _restore_format_1(self, clock: int, closed: int, held_until: int, lag: int) -> None:
        """Go on from a state that kept no window once it was given."""
        wait, not_before = map(int, self._delays.round_up(np.array([lag + (self._lateness or 0), held_until])))
        self._schedule.timing = Timing(clock, not_before=not_before, wait=wait, keep=self._least_kept)
        self._schedule.forgotten = [(NO_TIME, closed)]
        for pane in self._cells.panes:
            self._schedule.note(pane)

    def _give_due(self, out: Emitter) -> None:
        schedule = self._schedule
        if schedule.due:
            out.emit(self._windows(schedule.due, giving=True))
            schedule.due = []
        if schedule.spent:
            self._cells.forget(schedule.spent)
            schedule.spent = []

    def _windows(self, windows: Sequence[tuple[int, int]], *, giving: bool) -> Batch:
        """Return the rows of windows, of which it is given the ends, in order, and the clocks."""
        ends, clocks = np.array(windows, np.int64).reshape(-1, 2).T
        return self._cells.changed(self._bounds.starts_of(ends), ends, clocks, giving=giving)
