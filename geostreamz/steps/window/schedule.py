"""When a window step gives each window, and when it forgets it. That depends on the events' times, not their keys."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import AFTER_ALL, NO_TIME
from geostreamz.steps.window.bounds import Bounds

_MOST_RANGES = 1_000


@dataclass
class Timing:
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


class WindowSchedule:
    """The windows that are yet to be given, those that were, and those that are forgotten, each known by its end.

    It only notes what is to be done, in `due` and `spent`, so that the work of many windows can be done at once.
    """

    def __init__(self, bounds: Bounds, sweep_every: int) -> None:
        self._bounds, self._ends_of, self._sweep_every = bounds, bounds.ends_of, sweep_every
        self.timing = Timing()
        self.panes: set[int] = set()
        """The starts of the panes that are held."""
        self.changed: set[int] = set()
        """The windows that have events that no row has counted."""
        self.given_at: dict[int, int] = {}
        self.forgotten: list[tuple[int, int]] = []
        """Ranges of windows, in order."""
        self.due: list[tuple[int, int]] = []
        """The windows to give, each with its clock."""
        self.spent: list[int] = []
        """The panes to drop after that."""

    def note(self, pane: int) -> bool:
        """Take note of events in a pane. Return False, and do nothing, if its windows are forgotten."""
        ends: Iterable[int]
        ends = all_ends = self._ends_of(pane)
        if self.forgotten and all_ends[0] <= self.forgotten[-1][1]:
            if self._is_forgotten(all_ends[-1]):
                return False
            ends = (end for end in all_ends if not self._is_forgotten(end))
        self.panes.add(pane)
        self.changed.update(ends)
        return True

    def advance(self, clock: int) -> None:
        """Give and forget what is due before `clock`."""
        timing = self.timing
        if clock > timing.clock:
            timing.clock = clock
        if timing.not_before < clock:
            before = clock - timing.wait
            self.give([end for end in self.changed if end < before], AFTER_ALL)
        if (sweep := (clock - 1) // self._sweep_every * self._sweep_every) > timing.swept:
            timing.swept = sweep
            if timing.not_before <= sweep:
                self._forget_given_before(sweep - timing.keep)

    def give(self, ends: Iterable[int], latest: int) -> None:
        """Make these changed windows due, at `latest` or before."""
        wait, not_before = self.timing.wait, self.timing.not_before
        for end in sorted(ends):
            clock = end + wait if end + wait > not_before else not_before  # a call of `max` takes twice as long
            clock = self.given_at[end] = clock if clock < latest else latest
            self.changed.remove(end)
            self.panes.add(self._bounds.start_of(end))  # its cells count how often the window was given
            self.due.append((end, clock))

    def snapshot(self) -> Snapshot:
        """Return all but the panes, which the cells tell."""

        def table(**columns: Iterable[int]) -> pa.Table:
            return pa.table({name: pa.array(list(values), pa.int64()) for name, values in columns.items()})

        return {
            "timing": pa.Table.from_pylist([asdict(self.timing)]),
            "changed": table(end=sorted(self.changed)),
            "given": table(end=self.given_at, at=self.given_at.values()),
            "forgotten": table(first=(ends[0] for ends in self.forgotten), last=(ends[1] for ends in self.forgotten)),
        }

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot."""
        self.timing = Timing(**snapshot["timing"].to_pylist()[0])
        self.changed.update(snapshot["changed"]["end"].to_pylist())
        self.given_at.update(zip(*snapshot["given"].to_pydict().values(), strict=True))
        self.forgotten = list(zip(*snapshot["forgotten"].to_pydict().values(), strict=True))

    def _is_forgotten(self, end: int) -> bool:
        place = bisect_right(self.forgotten, (end, AFTER_ALL))
        return place > 0 and end <= self.forgotten[place - 1][1]

    def _forget_given_before(self, clock: int) -> None:
        """Drop the panes whose windows were all given by then, and note that those windows are forgotten."""
        self.given_at = {end: at for end, at in self.given_at.items() if at >= clock}
        held, length, new = sorted([*self.changed, *self.given_at]), self._bounds.length, list[tuple[int, int]]()
        for pane in sorted([pane for pane in self.panes if pane + length not in self.given_at]):
            ends = self._ends_of(pane)
            if bisect_right(held, pane) == bisect_right(held, ends[-1]):
                self.spent.append(pane)
                self.panes.remove(pane)
                new.append((new.pop()[0] if new and pane <= new[-1][1] else ends[0], ends[-1]))
        if not new:
            return
        untouched = max(bisect_right(self.forgotten, new[0]) - 1, 0)
        ranges = self.forgotten[:untouched]
        for first, last in sorted(self.forgotten[untouched:] + new):
            if ranges and first <= self._ends_of(ranges[-1][1])[0]:
                first, last = ranges[-1][0], max(last, ranges.pop()[1])
            ranges.append((first, last))
        oldest = max(len(ranges) - _MOST_RANGES, 0)  # these become one, with the empty windows between them
        self.forgotten = [(ranges[0][0], ranges[oldest][1]), *ranges[oldest + 1 :]]
