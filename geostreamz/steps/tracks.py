"""Rows grouped by track, and what every step that follows tracks remembers of each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers
from geostreamz.events.hashing import stable_hash
from geostreamz.events.keys import KeyIndex
from geostreamz.steps.last_rows import grown


@dataclass(frozen=True)
class Grouped:
    """Rows of a batch, ordered by track and, within a track, as they came.

    For rows of the slots 7 2 7 5 2::

        rows   1 4 3 0 2
        slots  2 2 5 7 7
        first  0   2 3      last  1 2 4      tracks  2 5 7
    """

    rows: Integers
    slots: Integers

    @classmethod
    def by_slot(cls, slots: Integers) -> "Grouped":
        """Group all the rows of a batch."""
        # Sorting one integer that holds both is several times faster than a stable argsort.
        packed = np.sort(slots << 32 | np.arange(len(slots)))
        return cls(packed & 0xFFFFFFFF, packed >> 32)

    def where(self, keep: NDArray[np.bool_]) -> "Grouped":
        """Return the rows that `keep`, which is in this order, marks."""
        kept = np.flatnonzero(keep)
        return self if len(kept) == len(keep) else Grouped(self.rows[kept], self.slots[kept])

    def previous(self, values: Integers, kept: Integers) -> Integers:
        """Return for each row the value at its track's row before, which for its first row is `kept`."""
        before = np.empty_like(values)
        before[1:] = values[:-1]
        before[self.first] = kept
        return before

    @cached_property
    def begins(self) -> NDArray[np.bool_]:
        """Whether each row is its track's first."""
        begins = np.ones(len(self.slots), bool)
        np.not_equal(self.slots[1:], self.slots[:-1], out=begins[1:])
        return begins

    @cached_property
    def first(self) -> Integers:
        """Where each track begins."""
        return np.flatnonzero(self.begins)

    @cached_property
    def last(self) -> Integers:
        """Where each track ends."""
        return np.append(self.first[1:], len(self.rows))[: len(self.first)].astype(np.int64) - 1

    @cached_property
    def tracks(self) -> Integers:
        """The slot of each track."""
        return self.slots[self.first]

    @cached_property
    def track_numbers(self) -> Integers:
        """For each row, its track's place in `tracks`."""
        return np.cumsum(self.begins) - 1


class Tracks:
    """Gives each track a slot, and knows its newest time and when it was last heard."""

    def __init__(self, expire_after: int) -> None:
        self.index = KeyIndex()
        self.newest = np.empty(0, np.int64)
        self.due = np.empty(0, np.int64)
        """When each track expires, or `AFTER_ALL` for a free slot."""
        self.hashes = np.empty(0, np.int64)
        """A hash of each track's id that is the same in every run."""
        self._expire_after = expire_after
        self._earliest_due = AFTER_ALL  # no track expires before this

    def slots_for(self, ids: pa.Array) -> Integers:
        """Return the slot of each id, giving one to those that are new."""
        known = len(self.index)
        slots = self.index.add(ids)
        if len(self.index) > known:
            self.newest = grown(self.newest, self.index.capacity, NO_TIME)
            self.due = grown(self.due, self.index.capacity, AFTER_ALL)
            self.hashes = grown(self.hashes, self.index.capacity, 0)
            new = np.flatnonzero(self.due[slots] == AFTER_ALL)
            self.hashes[slots[new]] = stable_hash(ids.take(new)).view(np.int64)
        return slots

    def admit(self, grouped: Grouped, times: Integers, clocks: Integers) -> Grouped:
        """Note that these tracks were heard, and return the rows that are not late."""
        self.set_due(grouped.tracks, clocks[grouped.rows[grouped.last]] + self._expire_after)
        times = times[grouped.rows]
        before = grouped.previous(times, self.newest[grouped.tracks])
        if (times >= before).all():
            self.newest[grouped.tracks] = times[grouped.last]
            return grouped
        # A running maximum within each track: lift each track's ranks above those of the one before.
        values, ranks = np.unique(np.maximum(times, before), return_inverse=True)
        lift = grouped.track_numbers * len(values)
        newest = values[np.maximum.accumulate(ranks + lift) - lift]
        self.newest[grouped.tracks] = newest[grouped.last]
        return grouped.where(times >= newest)

    def set_due(self, slots: Integers, due: Integers) -> None:
        """Set when these tracks expire."""
        self.due[slots] = due
        self._earliest_due = min(self._earliest_due, int(due.min(initial=AFTER_ALL)))

    def any_due_before(self, clock: int) -> bool:
        """Tell cheaply whether a track might expire before `clock`."""
        if self._earliest_due < clock:
            self._earliest_due = int(self.due.min(initial=AFTER_ALL))
        return self._earliest_due < clock

    def postpone(self, microseconds: int) -> None:
        """Let every track live this much longer."""
        self.due[self.due != AFTER_ALL] += microseconds

    def forget(self, slots: Integers) -> None:
        """Free these slots."""
        self.index.remove(slots)
        self.newest[slots] = NO_TIME
        self.due[slots] = AFTER_ALL
