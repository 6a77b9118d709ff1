"""The newest row of each track."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.events.batch import Integers, greatest

_SPARE_ROWS = 200_000
_MOST_LOOSE_PARTS = 64
_MOST_LONE_ROWS = 1024


def grown(values: NDArray[Any], size: int, fill: Any) -> NDArray[Any]:
    """Return `values` with room for `size` entries or more. New entries hold `fill`."""
    if size <= len(values):
        return values
    return np.concatenate([values, np.full(max(size, len(values) * 9 // 8) - len(values), fill, values.dtype)])


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    """Return the rows of a snapshot under `schema`. A field that an edit upstream has added or retyped is null."""
    columns = [
        rows[field.name].combine_chunks()
        if field.name in rows.column_names and rows[field.name].type == field.type
        else pa.nulls(rows.num_rows, field.type)
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)


class LastRows:
    """One row for each slot.

    Batches are kept whole, as a log, and a slot points into the log: keeping a row copies nothing.
    The log is rewritten once most of it is out of date. A row that came alone joins it only when that is read, since
    by then another has often taken its place.
    """

    def __init__(self, schema: pa.Schema, spare_rows: int | None = None) -> None:
        """`spare_rows` is how many that are out of date it may always hold."""
        self._schema, self._spare_rows = schema, spare_rows or _SPARE_ROWS
        self._parts: list[pa.RecordBatch] = []
        self._lone: dict[int, pa.RecordBatch] = {}  # by slot
        self._loose = 0
        self._length = 0
        self._held = 0
        self._places = np.empty(0, np.int32)

    def has(self, slots: Integers) -> np.ndarray:
        """Tell which of the slots have a row."""
        self._places = grown(self._places, greatest(slots, -1) + 1, -1)
        return self._places[slots] >= 0

    def keep(self, slots: Integers, data: pa.RecordBatch, rows: Integers) -> None:
        """Make `rows` of `data` the rows of these distinct slots."""
        if len(slots) == 1 == data.num_rows and slots.item() in self._lone:
            self._lone[slots.item()] = data
            return
        self._held += len(slots) - int(np.count_nonzero(self.has(slots)))
        if len(slots) == 1 == data.num_rows and len(self._lone) < _MOST_LONE_ROWS:
            self._lone[slots.item()], self._places[slots] = data, 0
            return
        self._log_lone_rows()
        self._log(slots, data, rows)

    def _log_lone_rows(self) -> None:
        if lone := self._lone:
            self._lone, rows = {}, list(lone.values())
            self._log(
                np.array(list(lone)), rows[0] if len(rows) == 1 else pa.concat_batches(rows), np.arange(len(rows))
            )

    def _log(self, slots: Integers, data: pa.RecordBatch, rows: Integers) -> None:
        self._places[slots] = self._length + rows
        self._parts.append(data)
        self._length += data.num_rows
        self._loose += 1
        if self._loose >= _MOST_LOOSE_PARTS:
            self._parts[-self._loose :] = [pa.concat_batches(self._parts[-self._loose :])]
            self._loose = 0
        self._tidy()

    def forget(self, slots: Integers) -> None:
        """Drop the rows of these distinct slots."""
        self._log_lone_rows()
        self._held -= int(np.count_nonzero(self.has(slots)))
        self._places[slots] = -1
        self._tidy()

    def take(self, slots: Integers) -> pa.RecordBatch:
        """Return the rows of slots that have one."""
        self._log_lone_rows()
        places = self._places[slots].astype(np.int64)
        order = np.argsort(places)
        return self._read(places[order]).take(np.argsort(order))

    def take_or_newer(self, slots: Integers, data: pa.RecordBatch, rows: Integers) -> pa.RecordBatch:
        """Return these `rows` of `data`, and in place of each that is -1 the row of its slot."""
        if not (kept := rows < 0).any():
            return data.take(rows)
        both = pa.concat_batches([self.take(slots[kept]), data.take(rows[~kept])])
        return both.take(np.where(kept, np.cumsum(kept), np.cumsum(~kept) + np.count_nonzero(kept)) - 1)

    def _read(self, places: Integers) -> pa.RecordBatch:
        """Return the rows at rising places. `Table.take` would first copy the whole log into one piece."""
        starts = np.cumsum([0, *(part.num_rows for part in self._parts)])
        cuts = np.searchsorted(places, starts)
        pieces = [
            self._parts[part].take(places[cuts[part] : cuts[part + 1]] - starts[part])
            for part in np.flatnonzero(np.diff(cuts))
        ]
        return pa.concat_batches(pieces or [pa.RecordBatch.from_pylist([], schema=self._schema)])

    def _tidy(self) -> None:
        if self._length > self._held * 5 // 4 + self._spare_rows:
            slots = np.flatnonzero(self._places >= 0)
            slots = slots[np.argsort(self._places[slots])]
            self._parts, self._loose, self._length = [self._read(self._places[slots].astype(np.int64))], 0, len(slots)
            self._places[slots] = np.arange(len(slots))
