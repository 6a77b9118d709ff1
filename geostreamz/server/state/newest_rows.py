"""The rows of a flow that a map needs: each track's newest, or the last few."""

import secrets
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import Flags

MOST_TRACKS = 200_000
_DAY = 86_400_000_000  # microseconds
ENOUGH_WAITING_ROWS = 100_000
_ROWS_OF_A_BATCH = 200  # what one weighs besides its rows


class RowsSince(NamedTuple):
    """The rows since a cursor, and the cursor with which to ask for those that follow."""

    rows: Batch | None
    cursor: str
    anew: bool
    """Whether the rows are all that there are, so that any from earlier answers should be dropped."""


class NewestRows:
    """The newest rows of a flow. The service's thread adds to them, and any thread may read them."""

    _rows: Batch | None
    _numbers: Integers

    def __init__(self, last: int, *, by_track: bool) -> None:
        """Without `by_track`, or if events have no track id, it keeps the `last` rows."""
        self._last, self._by_track = last, by_track
        self.forgets = True
        """Whether a track that has been silent for a day is dropped."""
        self._lock = threading.Lock()
        self._waiting: deque[Batch] = deque()
        self._weight = 0
        self._begin()

    def add(self, batch: Batch) -> None:
        """Take a batch. The work is put off until there is enough to be worth it, or a reader comes."""
        self._waiting.append(batch)
        self._weight += len(batch) + _ROWS_OF_A_BATCH
        if self._weight > max(ENOUGH_WAITING_ROWS, len(self._numbers)):
            with self._lock:
                self._weight = 0
                self._catch_up()

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._waiting.clear()
            self._begin()

    def keep(self, stays: Callable[[Batch], Flags]) -> None:
        """Drop the rows that `stays` does not mark. Readers then get all the others anew."""
        with self._lock:
            self._catch_up()
            if self._rows is not None:
                kept = stays(self._rows)
                self._rows, self._numbers, self._era = (
                    self._rows.filter(kept),
                    self._numbers[kept],
                    secrets.token_hex(4),
                )

    def after(self, cursor: str = "") -> RowsSince:
        """Return the kept rows that came after a cursor; all of them, if it is from before a new beginning."""
        with self._lock:
            self._catch_up()
            rows, numbers, era, count = self._rows, self._numbers, self._era, self._count
        its_era, _, seen = cursor.partition(".")
        follows = its_era == era and seen.isdecimal() and len(seen) < 19
        if rows is not None:  # a removal is news only to a reader that may have the track
            rows = rows.filter(numbers >= int(seen) if follows else ~rows.removals)
        return RowsSince(rows, f"{era}.{count}", not follows)

    def _begin(self) -> None:
        self._rows = None
        self._numbers = np.empty(0, np.int64)
        self._era, self._count = secrets.token_hex(4), 0

    def _catch_up(self) -> None:
        alike: list[Batch] = []
        for batch in [self._waiting.popleft() for _ in range(len(self._waiting))]:
            before = alike[-1] if alike else self._rows
            if before is not None and (batch.end < before.end or not _same(batch, before)):
                self._begin()
                alike = []
            alike.append(batch)
        if alike:
            self._absorb(alike)

    def _absorb(self, batches: list[Batch]) -> None:
        new = sum(map(len, batches))
        rows = Batch.concat(batches if self._rows is None else [self._rows, *batches])
        numbers = np.append(self._numbers, self._count + np.arange(new))
        kept = _newest_of_each(rows, self.forgets) if self._by_track else np.arange(len(rows))
        kept = kept[-(MOST_TRACKS if self._by_track and rows.definition.track_id else self._last) :]
        self._rows, self._numbers, self._count = rows.take(kept), numbers[kept], self._count + new


def _same(one: Batch, other: Batch) -> bool:
    return one.definition is other.definition or one.definition == other.definition


def _newest_of_each(rows: Batch, forgets: bool) -> Integers:
    """Return, in rising order, each track's newest row that has a geometry or is a removal."""
    definition = rows.definition
    if definition.geometry is None or not len(rows):
        return np.empty(0, np.int64)
    is_placed = rows.has_geometry() if definition.has_points else np.asarray(rows[str(definition.geometry)].is_valid())
    usable = (is_placed | rows.removals) & (rows.clock >= rows.end - _DAY if forgets else True)
    if not definition.track_id:
        return np.flatnonzero(usable & ~rows.removals)
    encoded = pc.dictionary_encode(rows[definition.track_id])
    codes = encoded.indices.fill_null(-1).to_numpy()
    found = np.flatnonzero(usable & (codes >= 0))
    return np.sort(rows.newest_of_each(codes, found))
