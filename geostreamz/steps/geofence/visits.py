"""The visits that are open or in doubt: for each track, any number of them."""

import numpy as np

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers
from geostreamz.events.columns import Flags
from geostreamz.steps.base.last_rows import grown

COLUMNS = ("fence", "start", "id", "doubt", "left", "dwell_due")
FENCE, START, ID, DOUBT, LEFT, DWELL_DUE = range(len(COLUMNS))
"""The rows of an array of visits, which has a column for each.

While an enter or an exit waits out its hold, `DOUBT` is its cause, and otherwise `SETTLED`. `LEFT` is when such an
exit began, and otherwise `AFTER_ALL`. `DWELL_DUE` is a clock; `AFTER_ALL` when no dwell is owed, and `NO_TIME` when
its timer ran out while the visit was in doubt.
"""
SETTLED = -1

NOWHERE, SEVERAL = -1, -2
_SPARE = 50_000


def sole_fences(owners: Integers, fences: Integers, count: int) -> Integers:
    """Return for each of `count` owners its one fence, or `NOWHERE`, or `SEVERAL`. An owner's fences lie together."""
    sole = np.full(count, NOWHERE)
    sole[owners] = fences
    sole[owners[1:][owners[1:] == owners[:-1]]] = SEVERAL
    return sole


def have_entered(visits: Integers) -> Flags:
    """Tell which visits have had their enter."""
    entered: Flags = (visits[DOUBT] == SETTLED) | (visits[LEFT] != AFTER_ALL)
    return entered


def ticking(visits: Integers) -> Flags:
    """Tell which visits have a dwell timer running."""
    running: Flags = (visits[DWELL_DUE] != AFTER_ALL) & (visits[DWELL_DUE] != NO_TIME)
    return running


class OpenVisits:
    """A pool of visits, in which those of one track lie together."""

    def __init__(self) -> None:
        self._pool = np.empty((len(COLUMNS), 0), np.int64)
        self._used = 0
        self._first = np.empty(0, np.int32)
        self._count = np.empty(0, np.int32)
        self._sole = np.empty(0, np.int32)
        self._dwell_due = np.empty(0, np.int64)  # it has room only once a visit has waited for something
        self._first_dwell_due = AFTER_ALL  # no timer is due before this

    def of(self, slots: Integers) -> tuple[Integers, Integers]:
        """Return the visits of these tracks, and for each the place of its track in `slots`."""
        self._make_slots(slots)
        counts = self._count[slots]
        owners = np.repeat(np.arange(len(slots)), counts)
        shift = self._first[slots] - (np.cumsum(counts) - counts)
        return self._pool.take(np.arange(len(owners)) + shift[owners], axis=1), owners

    def sole_fences(self, slots: Integers) -> Integers:
        """Return the one fence that each track is in, or `NOWHERE`. One that waits for anything has `SEVERAL`."""
        self._make_slots(slots)
        return self._sole[slots].astype(np.int64)

    def dwelling_before(self, clock: int) -> Integers:
        """Return the tracks with a dwell timer that is due before `clock`."""
        if self._first_dwell_due < clock:
            self._first_dwell_due = int(self._dwell_due.min(initial=AFTER_ALL))
        return np.flatnonzero(self._dwell_due < clock) if self._first_dwell_due < clock else np.empty(0, np.int64)

    def replace(self, slots: Integers, visits: Integers, owners: Integers) -> None:
        """Set all the visits of these distinct tracks. `owners`, which rises, is as `of` gives it."""
        self.clear(slots)
        if self._used + len(owners) > self._pool.shape[1]:
            self._repack(len(owners))
        counts = np.bincount(owners, minlength=len(slots))
        self._first[slots] = self._used + np.cumsum(counts) - counts
        self._count[slots] = counts
        self._pool[:, self._used : self._used + len(owners)] = visits
        self._used += len(owners)
        self._sole[slots] = sole_fences(owners, visits[FENCE], len(slots))
        if (waiting := (visits[DOUBT] != SETTLED) | (visits[DWELL_DUE] != AFTER_ALL)).any():
            self._sole[slots[owners[waiting]]] = SEVERAL
            timed, self._dwell_due = ticking(visits), grown(self._dwell_due, len(self._first), AFTER_ALL)
            np.minimum.at(self._dwell_due, slots[owners[timed]], visits[DWELL_DUE, timed])
            self._first_dwell_due = int(visits[DWELL_DUE, timed].min(initial=self._first_dwell_due))

    def clear(self, slots: Integers) -> None:
        """Close all the visits of these tracks."""
        self._make_slots(slots)
        self._count[slots], self._sole[slots] = 0, NOWHERE
        if len(self._dwell_due):
            self._dwell_due[slots[slots < len(self._dwell_due)]] = AFTER_ALL

    def postpone(self, microseconds: int) -> None:
        """Move the dwell timers on."""
        used = self._pool[:, : self._used]
        used[DWELL_DUE, ticking(used)] += microseconds
        self._dwell_due[self._dwell_due != AFTER_ALL] += microseconds

    def _make_slots(self, slots: Integers) -> None:
        if (size := slots.max(initial=-1) + 1) > len(self._first):
            self._first, self._count = grown(self._first, size, 0), grown(self._count, size, 0)
            self._sole = grown(self._sole, size, NOWHERE)

    def _repack(self, room: int) -> None:
        slots = np.flatnonzero(self._count)
        visits, _ = self.of(slots)
        self._used = visits.shape[1]
        self._pool = np.empty((len(COLUMNS), 5 * (self._used + room) // 4 + _SPARE), np.int64)
        self._pool[:, : self._used] = visits
        self._first[slots] = np.cumsum(self._count[slots]) - self._count[slots]
