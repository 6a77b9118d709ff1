"""The fences as a geofence step sees them, from one version and one moment to the next."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.steps.base.fenced import Selection
from geostreamz.steps.geofence.margins import Margins
from geostreamz.steps.geofence.transitions import FenceNames

_FEW_FENCES = 1_000


class FenceLayout:
    """Numbers the fences, tells which a version changes, and knows when the next begins or ends."""

    def __init__(self, fences: FenceSet, pattern: str | None, margin: float | None) -> None:
        self._pattern, self.margins = pattern, None if margin is None else Margins(margin)
        self._present = self.names = FenceNames(fences.categories, fences.names)
        """The fences, then any that are gone and still have visits."""
        self._select(fences)
        self._clock = NO_TIME  # changes up to here are past
        self._floor = NO_TIME  # the last change that tracks were taken through

    def use(self, fences: FenceSet, visited: Integers) -> tuple[Integers, Integers]:
        """Go on with a new version. Return the new numbers of `visited`, and those of the fences that differ."""
        old, old_names, old_marks = self._present, self.names, self._marks
        if not (old.names.equals(fences.names) and old.categories.equals(fences.categories)):
            self._present = FenceNames(fences.categories, fences.names)
        self.names = self._present
        self._select(fences)
        was = old.places_of(self._present)
        now = np.full(len(old_names.names) + 1, -1)
        now[np.where(was < len(old.names), was, -1)] = np.arange(len(was))
        numbers = now[visited]
        if len(unknown := np.flatnonzero(numbers < 0)):
            distinct, which = np.unique(visited[unknown], return_inverse=True)
            numbers[unknown] = self.numbers_of(old_names.take(distinct))[which]
        before = np.append(old_marks, np.zeros((3, 1), np.int64), axis=1).take(was, axis=1, mode="clip")
        differing = np.flatnonzero((before != self._marks).any(axis=0))
        return numbers, np.concatenate([differing, np.arange(len(fences), len(self.names.names))])

    def numbers_of(self, names: FenceNames) -> Integers:
        """Return the numbers of these fences. One that is gone gets a number until `drop_removed`."""
        self.names, numbers = self.names.including(names)
        return numbers

    def drop_removed(self) -> None:
        """Forget the fences that are gone, once their visits are closed."""
        self.names = self._present

    def has(self, fences: Integers, times: Integers) -> Flags:
        """Tell whether each of `fences` exists, and is in use at its time."""
        exists = fences < len(self.selection.fences)
        exists[exists] = self.selection.admits(fences[exists], times[exists])
        return exists

    def in_any(self, fences: Integers, x: Floats, y: Floats, crs: str) -> Integers:
        """Return the points that lie in any of these fences, and perhaps others."""
        version = self.selection.fences
        fences = fences[fences < len(version)]
        return np.arange(len(x)) if len(fences) > _FEW_FENCES else version.take(fences).locate(x, y, crs)[0]

    def judged_at(self, times: Integers) -> Integers:
        """Return the times that decide which fences are active. A delayed row does not undo a change."""
        return times if self._floor == NO_TIME else np.maximum(times, self._floor)

    def next_change(self) -> int | None:
        """Return the next time at which a fence begins or ends."""
        changes = self.selection.changes
        if not len(changes) or self._clock == NO_TIME:
            return None
        place = np.searchsorted(changes, self._clock, "right")
        return int(changes[place]) if place < len(changes) else None

    def pass_change(self) -> Integers:
        """Move on to the next change, and return the fences that begin or end then."""
        activity, change = self.selection.fences.activity, self.next_change()
        assert activity is not None
        assert change is not None
        self._clock = self._floor = change
        return np.flatnonzero((activity.starts == change) | (activity.ends == change))

    def reach(self, clock: int) -> None:
        """Note that the clock has come this far."""
        self._clock = max(self._clock, clock)

    def catch_up(self, time: int) -> None:
        """Count the changes of a new version as past, up to `time`."""
        changes = self.selection.changes
        self._floor = int(changes[changes <= time].max(initial=self._floor))

    def snapshot(self) -> pa.Table:
        """Return how far it has come."""
        return pa.table({"clock": [self._clock], "floor": [self._floor]})

    def restore(self, table: pa.Table) -> None:
        """Go on from a snapshot."""
        self._clock, self._floor = table["clock"][0].as_py(), table["floor"][0].as_py()

    @cached_property
    def _marks(self) -> Integers:
        return _marks(self.selection.fences)

    def _select(self, fences: FenceSet) -> None:
        self.selection = Selection(fences, self._pattern)
        self.__dict__.pop("_marks", None)
        self.widened = Selection(self.margins.around(fences), self._pattern) if self.margins else None


def _marks(fences: FenceSet) -> Integers:
    """Return a column for each fence that stays the same while its shape and its time range do."""
    marks = np.empty((3, len(fences)), np.int64)
    marks[0] = np.fromiter(map(id, fences.shapes.tolist()), np.int64, len(fences))
    marks[1], marks[2] = (fences.activity.starts, fences.activity.ends) if fences.activity else (NO_TIME, AFTER_ALL)
    return marks
