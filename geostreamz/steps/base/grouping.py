"""Rows grouped by track, or by any other key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Integers, column_at
from geostreamz.events.columns import Flags
from geostreamz.events.convert.values import convert
from geostreamz.events.field import Field
from geostreamz.events.keys import as_key, joined_keys


def key_text(data: pa.RecordBatch | pa.Table, fields: Sequence[str]) -> pa.Array:
    """Return one text for each row, which is equal where all of `fields` are, and null where any is."""
    columns = [column_at(data, name) for name in fields]
    if len(columns) == 1 and type(columns[0]) is pa.StringArray:
        return columns[0]
    return joined_keys(
        [column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column for column in columns]
    )


def key_text_with_nulls(data: pa.RecordBatch, fields: Sequence[str]) -> pa.Array:
    """Return one text for each row, which is equal where all of `fields` are. Null equals null."""
    texts = [as_key(column_at(data, name)) for name in fields]
    lengths = [pc.binary_length(text).cast(pa.string()) for text in texts]
    return pc.binary_join_element_wise(pa.repeat("", data.num_rows), *lengths, *texts, "/", null_handling="replace")


def comparable_keys(columns: Sequence[pa.Array], numeric: Sequence[bool]) -> pa.Array:
    """Return texts to match with those of other columns. Where either is `numeric`, the text ``007`` matches 7."""
    return joined_keys(
        [
            pc.coalesce(*(as_key(convert(column, Field(kind))[0]) for kind in ("long", "double")), column)
            if is_numeric and column.type == pa.string()
            else column
            for column, is_numeric in zip(columns, numeric, strict=True)
        ]
    )


def in_order(*columns: Integers | pa.Array) -> Integers:
    """Return the order of rows by the first column, then by the second, and so on. Ties keep their order."""
    names = [str(number) for number in range(len(columns))]
    return np.asarray(
        pc.sort_indices(pa.record_batch(list(columns), names), [(name, "ascending") for name in names]), np.int64
    )


@dataclass(frozen=True)
class Grouped:
    """The rows of a batch, ordered by track and, within a track, as they came.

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
        if len(slots) == 1:  # working out what is plain would be much of a lone event's cost
            alone = cls(np.zeros(1, np.int64), slots.copy())
            vars(alone).update(first=alone.rows, last=alone.rows, track_numbers=alone.rows, tracks=alone.slots)
            return alone
        # Sorting one integer that holds both is several times faster than a stable argsort.
        packed = np.sort(slots << 32 | np.arange(len(slots)))
        return cls(packed & 0xFFFFFFFF, packed >> 32)

    def where(self, keep: Flags) -> "Grouped":
        """Return the rows that `keep`, which is in this order, marks."""
        kept = np.flatnonzero(keep)
        return self if len(kept) == len(keep) else Grouped(self.rows[kept], self.slots[kept])

    def marks(self, count: int) -> Flags:
        """Tell which of a batch's `count` rows are among these."""
        marked = np.zeros(count, bool)
        marked[self.rows] = True
        return marked

    def previous(self, values: NDArray[Any], kept: NDArray[Any]) -> NDArray[Any]:
        """Return for each row the value at its track's row before, which for its first row is `kept`."""
        before = np.empty(values.shape, values.dtype)
        before[1:] = values[:-1]
        before[self.first] = kept
        return before

    def latest(self, marked: Flags) -> Integers:
        """Return for each row the place of its track's last marked row so far, or -1."""
        places = np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))
        return np.where(places >= self.first[self.track_numbers], places, -1)

    @cached_property
    def begins(self) -> Flags:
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
