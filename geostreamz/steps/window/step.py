"""The window step, whose operator puts events in cells, and gives the windows that its schedule says are due."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot, Step
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, Batch, Integers, as_dates
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import compiled_lookup
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds
from geostreamz.steps.base.checks import timed
from geostreamz.steps.base.statistics import Statistic
from geostreamz.steps.window.cell_loops import find_cells, group_cells
from geostreamz.steps.window.cells import Cells
from geostreamz.steps.window.delays import Intervals, RecentDelays
from geostreamz.steps.window.schedule import Timing, WindowSchedule

_MOST_PANES = 1_440
_OWN_FIELDS = {"window_start": Field("date"), "window_end": Field("date"), "count": Field("long")}
_SECOND = 1_000_000
_TIME_TO_CATCH_UP = 10 * _SECOND
_LENGTHS_KEPT, _LEAST_TIME_KEPT = 100, 600 * _SECOND
_MOST_TIMES_LONGER = 10  # an input with long delays has its windows kept longer, up to this many times


class Window(Step):
    """A step that counts and sums up the events of each window of time, by any key.

    A window gives one event for each key that it had, with ``window_start``, ``window_end``, ``count``, `stats` and
    ``revision``. An event that comes after its window was given has it given again, with ``revision`` one higher.
    """

    positional = "length"

    type: Literal["window"] = "window"
    length: Duration
    """How long a window is. Windows are counted from 1970 in UTC, so they begin on round times."""
    every: Duration | None = None
    """How often a window begins, for windows that slide. The same as `length` unless set."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to group by. None unless set."""
    stats: ByName[Annotated[str, Holds.EXPRESSION]] | None = None
    """For each new field, count, distinct, sum, mean, std, min or max of an expression, as in ``mean(SOG)``."""
    lateness: Duration | None = None
    """How long after its end a window waits for delayed events. It follows the flow's recent delays unless set."""

    @model_validator(mode="after")
    def _slides_evenly(self) -> Self:
        length, every = microseconds(self.length), microseconds(self.every or self.length)
        if every > length:
            raise Error(
                f"every: {write_duration(self.every or self.length)} is longer than a window, so some events would be "
                f"in none. Make it {write_duration(self.length)} or less."
            )
        if length // math.gcd(length, every) > _MOST_PANES:
            raise Error(f"every: make 'length' a multiple of it, and at most {_MOST_PANES:,} times as long.")
        return self

    @property
    def hint(self) -> str:
        return " ".join(self.key)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, statistics = inputs[IN], {}
        for name in self.key:
            with about("key"):
                if source.at(name).many:
                    raise Error(f"{name!r} is a list. To count an event under each item, put explode({name!r}) first.")
        for name, text in (self.stats or {}).items():
            with about(name):
                statistics[name] = Statistic(text, source)
        return WindowOperator(self, source, statistics)


class WindowOperator(Operator):
    """The operator of the window step, which gives a window once its events have probably come, and again if more do.

    Every timer falls on the end of an interval of the clock, a second at most, so stragglers that come together
    make one revision. The wait depends on the delay of all events, so a cluster gives them all to one worker.
    """

    def __init__(self, step: Window, source: Definition, statistics: Mapping[str, Statistic]) -> None:
        self._length, self._every = microseconds(step.length), microseconds(step.every or step.length)
        self._pane = math.gcd(self._length, self._every)
        self._lateness = None if step.lateness is None else microseconds(step.lateness)
        self._least_kept = max(min(_LENGTHS_KEPT * self._length, AFTER_ALL // 100), _LEAST_TIME_KEPT)
        self._statistics = statistics
        self.outputs, self.key = {OUT: _definition(step, source, statistics)}, step.key or ALL_KEYS
        self.reads = frozenset(step.key).union(*(statistic.expression.reads for statistic in statistics.values()))

        self._cells = Cells(source, step.key, statistics)
        self._delays = RecentDelays(math.gcd(self._pane, self._lateness or 0, _SECOND))
        self._sweep_every = int(self._delays.round_up(self._least_kept // 10))
        self._schedule = WindowSchedule(self._length, self._every, self._sweep_every)

    def open(self) -> None:
        compiled_lookup()
        find_cells.load()
        group_cells.load()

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
        too_old = self._last_end(batch.time) + self._least_kept < np.minimum(batch.clock - usual, timing.first_time)
        values, found = {}, []
        for name, statistic in self._statistics.items():
            values[name], problems = statistic.expression.evaluate(batch)
            found.append(problems.prefixed(f"{name}: "))
        out.reject(batch, problems := Problems.first_of(found))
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
        schedule, timing, panes = self._schedule, self._schedule.timing, batch.time // self._pane * self._pane

        def catch_up(start: int, stop: int) -> None:
            if len(rows := start + np.flatnonzero(counted[start:stop])) == len(batch):
                self._cells.add(batch.data, panes, values)
            elif len(rows):
                own = {name: column.take(rows) for name, column in values.items()}
                self._cells.add(batch.data.take(rows), panes[rows], own)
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
        first_not_due = self._first_end(next_clocks - waits - 1)
        cuts = self._first_end(np.minimum.reduceat(batch.time, intervals.first_rows)) < first_not_due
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

    def _first_end(self, times: Integers) -> Integers:
        """Return the end of the first window that holds each time."""
        return ((times - self._length) // self._every + 1) * self._every + self._length

    def _last_end(self, times: Integers) -> Integers:
        """Return the end of the last window that holds each time."""
        return times // self._every * self._every + self._length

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
        definition = self.outputs[OUT]
        parts, (ends, clocks) = [Batch.empty(definition)], np.array(windows, np.int64).reshape(-1, 2).T
        for figures in self._cells.changed(ends - self._length, self._length, giving=giving) if windows else ():
            own = ends[figures.windows]
            columns = [*figures.keys, as_dates(own - self._length), as_dates(own), *figures.values]
            parts.append(Batch.from_timer(definition, pa.record_batch(columns, schema=definition.arrow_schema), own))
            parts[-1].stamps[CLOCK] = clocks[figures.windows]
        return Batch.concat(parts)


def _definition(step: Window, source: Definition, statistics: Mapping[str, Statistic]) -> Definition:
    names = [*step.key, *_OWN_FIELDS, *statistics]
    for name in (name for name in names if names.count(name) > 1):
        raise Error(f"the result would have two fields called {name!r}. Rename one.")
    revision = "revision"
    while revision in names:
        revision = f"window_{revision}"
    fields = {name: source.at(name) for name in step.key} | _OWN_FIELDS
    fields |= {name: statistic.field for name, statistic in statistics.items()} | {revision: Field("long")}
    is_track = len(step.key) == 1 and source.at(step.key[0]).label in ("string", *NUMBER_TYPES)
    return Definition("windows", fields=fields, track_id=step.key[0] if is_track else None, time="window_end")
