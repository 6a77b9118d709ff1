"""A list of records for each track."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Integers, greatest
from geostreamz.events.columns import Flags
from geostreamz.events.records import RecordArray, as_column, copy_column
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.last_rows import grown

_LEAST_SPARE = 4


class TrackLists:
    """A list for each slot, which grows at its end and shrinks at its start.

    Each list is one run of places in the `columns`, so a compiled loop works on it in place. One that outgrows its
    room moves to the end, and when the columns are full all move together.
    """

    def __init__(self, kinds: Mapping[str, np.dtype[Any]]) -> None:
        self._kinds = kinds
        self.columns: dict[str, RecordArray] = {name: np.zeros(0, kind) for name, kind in kinds.items()}
        self.starts, self.stops, self._limits = np.zeros((3, 0), np.int64)
        """By slot."""
        self._used = self._size = 0

    def make_room(self, slots: Integers) -> None:
        """Let these slots have lists."""
        if (size := greatest(slots, -1) + 1) > len(self.starts):
            bounds = self.starts, self.stops, self._limits
            self.starts, self.stops, self._limits = (grown(own, size, 0) for own in bounds)

    def extend(self, slots: Integers, counts: Integers) -> Integers:
        """Lengthen the lists of distinct slots, and return the new places, list by list. Earlier places may change."""
        self.make_room(slots)
        if (cramped := self.stops[slots] + counts > self._limits[slots]).any():
            self._make_longer(slots, counts, cramped)
        stops = self.stops[slots]
        self.stops[slots] = stops + counts
        return np.arange(stops.item(), stops.item() + counts.item()) if len(slots) == 1 else spread(counts, stops)[1]

    def add(self, column: str, slots: Integers, records: RecordArray) -> Integers:
        """Add records, which come slot by slot, to lists that have one column. Return the distinct slots."""
        grouped = Grouped(np.arange(len(slots)), slots)
        if len(slots):
            places = self.extend(grouped.tracks, grouped.last + 1 - grouped.first)
            _whole(self.columns[column]).put(places, _whole(records))
        return grouped.tracks

    def places(self, slots: Integers) -> tuple[Integers, Integers]:
        """Return for all the records of some slots the number of its slot among them, and its place."""
        self.make_room(slots)
        return spread(self.stops[slots] - self.starts[slots], self.starts[slots])

    def clear(self, slots: Integers) -> None:
        """Empty some lists."""
        self.make_room(slots)
        self.starts[slots] = self.stops[slots]

    def snapshot(self, slots: Integers) -> pa.Table:
        """Return the records of some slots, each with the number of its slot among them."""
        owners, places = self.places(slots)
        return pa.table({"owner": owners} | {name: as_column(own[places]) for name, own in self.columns.items()})

    def restore(self, slots: Integers, table: pa.Table) -> Integers:
        """Undo `snapshot`, and return the places."""
        places = self.extend(slots, np.bincount(table["owner"].to_numpy(), minlength=len(slots)))
        for name, values in self.columns.items():
            copy_column(values, places, table[name])
        return places

    def _make_longer(self, slots: Integers, counts: Integers, cramped: Flags) -> None:
        """Give the `cramped` lists room for so many more records, and for as many again as they have."""
        old, rooms = self.columns, 2 * (self.stops[slots] - self.starts[slots]) + counts + _LEAST_SPARE
        if self._used + rooms[cramped].sum() <= self._size:
            slots, rooms = slots[cramped], rooms[cramped]
        else:
            all_rooms = self.stops - self.starts
            all_rooms[slots] = rooms
            slots, rooms = np.arange(len(all_rooms)), all_rooms
            self._used, wanted = 0, int(rooms.sum()) + 1_000
            if not 1.25 * wanted < self._size < 8 * wanted:  # memory that is new costs more than the work on it
                self._size = 3 * wanted // 2
                self.columns = {name: np.zeros(self._size, kind) for name, kind in self._kinds.items()}
        starts, lengths = self._used + np.cumsum(rooms) - rooms, self.stops[slots] - self.starts[slots]
        owners, places = spread(lengths, self.starts[slots])
        moved = places + (starts - self.starts[slots])[owners]
        for name, values in self.columns.items():
            _whole(values).put(moved, _whole(old[name]).take(places))
        self.starts[slots], self.stops[slots], self._limits[slots] = starts, starts + lengths, starts + rooms
        self._used += int(rooms.sum())


def _whole(values: RecordArray) -> RecordArray:
    """Return a view with one item for each place. numpy would copy a record member by member."""
    return values.reshape(-1).view(f"V{values.itemsize * math.prod(values.shape[1:])}")
