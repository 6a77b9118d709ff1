"""The window step, and when its operator gives a window, gives it again and forgets it."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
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
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds
from geostreamz.steps.base.checks import timed
from geostreamz.steps.window.cells import Cells, Statistic
from geostreamz.steps.window.delays import RecentDelays

_MOST_PANES = 1_440
_OWN_FIELDS = {"window_start": Field("date"), "window_end": Field("date"), "count": Field("long")}
_SECOND = 1_000_000
_TIME_TO_CATCH_UP = 10 * _SECOND
_LENGTHS_KEPT, _LEAST_TIME_KEPT = 100, 600 * _SECOND
_MOST_TIMES_LONGER = 10  # an input with long delays has its windows kept longer, up to this many times
_MOST_RANGES = 1_000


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


@dataclass
class _Timing:
    """The times that decide when windows are next given and forgotten. All are microseconds."""

    clock: int = NO_TIME
    first_time: int = NO_TIME
    """That of the first event."""
    not_before: int = NO_TIME
    """Nothing is given before this: the end of the newest interval with events, or a while after an outage."""
    wait: int = 0
    """How long after its end a window is given."""
    keep: int = 0
    """How long after that it is forgotten."""
    swept: int = NO_TIME
    """When windows were last forgotten."""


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
        self._timing = _Timing()
        self._changed: set[int] = set()  # the ends of the windows that have events that no row has counted
        self._given_at: dict[int, int] = {}  # by a window's end
        self._forgotten: list[tuple[int, int]] = []  # ranges of ends, in order

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if batch.has_removals:  # they repeat a record that was counted when it came
            out.count("filtered", np.count_nonzero(batch.removals))
            batch = batch.filter(~batch.removals)
        if not len(batch := timed(batch, out)):
            return
        timing, intervals = self._timing, self._delays.add(batch)
        timing.first_time = int(batch.time[0]) if timing.first_time == NO_TIME else timing.first_time
        # Windows from long before the first event may have been given by an earlier run, with all their events.
        usual = np.repeat(intervals.usual_before, np.diff(intervals.first_rows, append=len(batch)))
        too_old = self._last_end(batch.time) + self._least_kept < np.minimum(batch.clock - usual, timing.first_time)

        waits = self._delays.round_up(
            intervals.least + (intervals.excess if self._lateness is None else self._lateness)
        )
        keeps = self._least_kept + np.minimum(intervals.most - intervals.least, _MOST_TIMES_LONGER * self._least_kept)
        first_ends = np.minimum.reduceat(self._first_end(batch.time), intervals.first_rows)
        stops = np.append(intervals.first_rows[1:], len(batch))
        next_clocks = np.append(batch.clock[stops[:-1]], NO_TIME)
        columns = (intervals.ends, waits, keeps, first_ends, stops, next_clocks)
        start, earliest = 0, min(self._changed, default=AFTER_ALL)
        for end, wait, keep, first_end, stop, next_clock in zip(*(column.tolist() for column in columns), strict=True):
            earliest = min(earliest, first_end)
            if stop == len(batch) or earliest + wait < next_clock or timing.swept + self._sweep_every < next_clock:
                self._add_rows(batch.slice(start, stop, batch.end), too_old[start:stop], out)
                timing.not_before, timing.wait, timing.keep = max(timing.not_before, end), wait, keep
                self.advance(next_clock, out)
                start, earliest = stop, min(self._changed, default=AFTER_ALL)

    def advance(self, clock: int, out: Emitter) -> None:
        timing = self._timing
        timing.clock = max(timing.clock, clock)
        if timing.not_before < clock:
            self._give((end for end in self._changed if end + timing.wait < clock), AFTER_ALL, out)
        if (sweep := (clock - 1) // self._sweep_every * self._sweep_every) > timing.swept:
            timing.swept = sweep
            if timing.not_before <= sweep:
                self._forget_given_before(sweep - timing.keep)

    def postpone(self, microseconds: int) -> None:
        timing = self._timing
        # What was held up during the outage comes just after it.
        caught_up = timing.clock + microseconds + max(self._lateness or 0, _TIME_TO_CATCH_UP)
        timing.not_before = int(self._delays.round_up(caught_up))
        self._given_at = {end: clock + microseconds for end, clock in self._given_at.items()}

    def finish(self, clock: int, out: Emitter) -> None:
        self._give(self._changed, clock, out)

    reset = finish

    def current(self, clock: int) -> Batch:
        windows = (self._window(end, clock, giving=False) for end in sorted(self._changed))
        return Batch.concat([Batch.empty(self.outputs[OUT]), *windows])

    def snapshot(self, keys: Keys = None) -> Snapshot:
        def table(**columns: Iterable[int]) -> pa.Table:
            return pa.table({name: pa.array(list(values), pa.int64()) for name, values in columns.items()})

        return {
            **self._cells.snapshot(keys),
            "delays": self._delays.snapshot(),
            "timing": pa.Table.from_pylist([asdict(self._timing)]),
            "changed": table(end=sorted(self._changed)),
            "given": table(end=self._given_at, at=self._given_at.values()),
            "forgotten": table(first=(ends[0] for ends in self._forgotten), last=(ends[1] for ends in self._forgotten)),
        }

    def restore(self, snapshot: Snapshot) -> None:
        self._cells.restore(snapshot)
        if "clocks" in snapshot:
            self._restore_format_1(**snapshot["clocks"].to_pylist()[0])
            return
        self._delays.restore(snapshot["delays"])
        self._timing = _Timing(**snapshot["timing"].to_pylist()[0])
        self._changed.update(snapshot["changed"]["end"].to_pylist())
        self._given_at.update(zip(*snapshot["given"].to_pydict().values(), strict=True))
        self._forgotten = list(zip(*snapshot["forgotten"].to_pydict().values(), strict=True))

    def _restore_format_1(self, clock: int, closed: int, held_until: int, lag: int) -> None:
        """Go on from a state that kept no window once it was given."""
        wait, not_before = map(int, self._delays.round_up(np.array([lag + (self._lateness or 0), held_until])))
        self._timing = _Timing(clock, not_before=not_before, wait=wait, keep=self._least_kept)
        self._forgotten = [(NO_TIME, closed)]
        self._note_changed(self._cells.panes)

    def _first_end(self, times: Integers) -> Integers:
        """Return the end of the first window that holds each time."""
        return ((times - self._length) // self._every + 1) * self._every + self._length

    def _last_end(self, times: Integers) -> Integers:
        """Return the end of the last window that holds each time."""
        return times // self._every * self._every + self._length

    def _ends_of(self, start: int) -> range:
        """Return the ends of the windows that hold a pane."""
        first = ((start - self._length) // self._every + 1) * self._every + self._length
        return range(first, start + self._length + 1, self._every)

    def _are_forgotten(self, ends: Integers) -> Flags:
        if not self._forgotten or ends.min(initial=AFTER_ALL) > self._forgotten[-1][1]:
            return np.zeros(len(ends), bool)
        firsts, lasts = np.array(self._forgotten).T
        ranges = np.searchsorted(firsts, ends, "right") - 1
        forgotten: Flags = (ranges >= 0) & (ends <= lasts[ranges])
        return forgotten

    def _add_rows(self, batch: Batch, too_old: Flags, out: Emitter) -> None:
        values, found = {}, []
        for name, statistic in self._statistics.items():
            values[name], problems = statistic.expression.evaluate(batch)
            found.append(problems.prefixed(f"{name}: "))
        out.reject(batch, problems := Problems.first_of(found))
        rows = problems.valid_rows(len(batch))
        if (late := too_old[rows] | self._are_forgotten(self._last_end(batch.time[rows]))).any():
            out.late(batch.take(rows[late]))
            rows = rows[~late]
        if len(rows) < len(batch):
            batch, values = batch.take(rows), {name: column.take(rows) for name, column in values.items()}
        starts = batch.time // self._pane * self._pane
        self._cells.add(batch.data, starts, values)
        self._note_changed(np.unique(starts).tolist())

    def _note_changed(self, panes: Iterable[int]) -> None:
        ends = np.fromiter({end for start in panes for end in self._ends_of(start)} - self._changed, np.int64)
        self._changed.update(ends[~self._are_forgotten(ends)].tolist())

    def _give(self, ends: Iterable[int], latest: int, out: Emitter) -> None:
        for end in sorted(ends):
            clock = self._given_at[end] = min(max(end + self._timing.wait, self._timing.not_before), latest)
            self._changed.remove(end)
            out.emit(self._window(end, clock, giving=True))

    def _window(self, end: int, clock: int, *, giving: bool) -> Batch:
        keys, figures = self._cells.changed(range(end - self._length, end, self._pane), giving=giving)
        times = (as_dates(np.full(len(figures[0]), time)) for time in (end - self._length, end))
        definition = self.outputs[OUT]
        data = pa.record_batch([*keys, *times, *figures], schema=definition.arrow_schema)
        rows = Batch.from_timer(definition, data, end)
        rows.stamps[CLOCK] = clock
        return rows

    def _forget_given_before(self, clock: int) -> None:
        """Drop the panes whose windows were all given by then, and note that those windows are forgotten."""
        self._given_at = {end: at for end, at in self._given_at.items() if at >= clock}
        kept = [*sorted({*self._changed, *self._given_at}), AFTER_ALL]
        if not (spent := [pane for pane in self._cells.panes if kept[bisect_right(kept, pane)] > pane + self._length]):
            return
        self._cells.forget(spent)
        ranges: list[tuple[int, int]] = []
        for first, last in sorted([*self._forgotten, *((ends[0], ends[-1]) for ends in map(self._ends_of, spent))]):
            if ranges and first <= ranges[-1][1] + self._every:
                first, last = ranges[-1][0], max(last, ranges.pop()[1])
            ranges.append((first, last))
        oldest = max(len(ranges) - _MOST_RANGES, 0)  # these become one, with the empty windows between them
        self._forgotten = [(ranges[0][0], ranges[oldest][1]), *ranges[oldest + 1 :]]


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
