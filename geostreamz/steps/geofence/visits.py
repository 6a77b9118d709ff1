"""The visits that are open: for each track, any number of them."""

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.steps.last_rows import grown

FENCE, START, ID = range(3)
"""The rows of an array of visits, which has a column for each."""

NOWHERE, SEVERAL = -1, -2
_SPARE = 1024


def sole_fences(owners: Integers, fences: Integers, count: int) -> Integers:
    """Return for each of `count` owners its one fence, or `NOWHERE`, or `SEVERAL`. `owners` rises."""
    sole = np.full(count, NOWHERE)
    sole[owners] = fences
    sole[owners[1:][owners[1:] == owners[:-1]]] = SEVERAL
    return sole


class OpenVisits:
    """A pool of visits, in which those of one track lie together."""

    def __init__(self) -> None:
        self._pool = np.empty((3, 0), np.int64)
        self._used = 0
        self._first = np.empty(0, np.int64)
        self._count = np.empty(0, np.int64)
        self._sole = np.empty(0, np.int64)

    def of(self, slots: Integers) -> tuple[Integers, Integers]:
        """Return the visits of these tracks, and for each the place of its track in `slots`."""
        self._make_slots(slots)
        counts = self._count[slots]
        owners = np.repeat(np.arange(len(slots)), counts)
        shift = self._first[slots] - (np.cumsum(counts) - counts)
        return self._pool.take(np.arange(len(owners)) + shift[owners], axis=1), owners

    def sole_fences(self, slots: Integers) -> Integers:
        """Return the one fence that each track is in, or `NOWHERE`, or `SEVERAL`."""
        self._make_slots(slots)
        return self._sole[slots]

    def replace(self, slots: Integers, visits: Integers, owners: Integers) -> None:
        """Set all the visits of these distinct tracks. `owners`, which rises, is as `of` gives it."""
        self._make_slots(slots)
        self._count[slots] = 0
        if self._used + len(owners) > self._pool.shape[1]:
            self._repack(len(owners))
        counts = np.bincount(owners, minlength=len(slots))
        self._first[slots] = self._used + np.cumsum(counts) - counts
        self._count[slots] = counts
        self._pool[:, self._used : self._used + len(owners)] = visits
        self._used += len(owners)
        self._sole[slots] = sole_fences(owners, visits[FENCE], len(slots))

    def clear(self, slots: Integers) -> None:
        """Close all the visits of these tracks."""
        self._make_slots(slots)
        self._count[slots], self._sole[slots] = 0, NOWHERE

    def _make_slots(self, slots: Integers) -> None:
        size = slots.max(initial=-1) + 1
        self._first, self._count = grown(self._first, size, 0), grown(self._count, size, 0)
        self._sole = grown(self._sole, size, NOWHERE)

    def _repack(self, room: int) -> None:
        slots = np.flatnonzero(self._count)
        visits, _ = self.of(slots)
        self._used = visits.shape[1]
        self._pool = np.empty((3, 2 * (self._used + room) + _SPARE), np.int64)
        self._pool[:, : self._used] = visits
        self._first[slots] = np.cumsum(self._count[slots]) - self._count[slots]
