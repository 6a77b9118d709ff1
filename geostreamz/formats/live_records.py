"""Types what a live input has received. Arrivals are typed together where they can be, since each call has a cost."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import Integers, as_microseconds, wall_clock
from geostreamz.events.definition import UNKNOWN, Definition
from geostreamz.formats.decode.chunks import (
    RawChunk,
    RawColumns,
    Records,
    RejectedRecord,
    TypedRecords,
    by_position,
    interleaved,
    joined,
    record_count,
)
from geostreamz.formats.decode.records import raw_records, type_rows
from geostreamz.formats.decode.reparse import with_values
from geostreamz.formats.decode.repeated_hour import RepeatedHours
from geostreamz.formats.decode.sorting import at_positions, positions_by_time
from geostreamz.formats.frames import raw_frame
from geostreamz.messages import describe

_WORTH_A_CALL = 200  # records


def parse_arrivals(
    arrivals: Sequence[tuple[Records, int]], definition: Definition | None, first: int, received: Sequence[int] = ()
) -> tuple[TypedRecords, list[int]]:
    """Return the records as one, with the rows of each message in time order, and how many each arrival has.

    Each comes with the latest time that it may hold. It was received just now, unless `received` says when.
    """
    if len(arrivals) == 1 and type(lone := arrivals[0][0]) is list and len(lone) == 1:
        parsed = _parse([lone], definition, first, arrivals[0][1])
        if not parsed.refused:  # so there is nothing to join, to sort or to settle
            return parsed, [1]
    parsed, sizes, ends = _parse_unsorted(arrivals, definition, first, received)
    if len(ends) == sum(sizes):  # each record came alone
        return parsed, sizes
    positions = positions_by_time(parsed, definition.time if definition else None, ends, first)
    return parsed if positions is None else at_positions(parsed, positions, first), sizes


def _parse_unsorted(
    arrivals: Sequence[tuple[Records, int]], definition: Definition | None, first: int, received: Sequence[int]
) -> tuple[TypedRecords, list[int], Integers]:
    """Do as `parse_arrivals`, but leave the rows as they came. Also return the last position of each message."""
    chunks = [
        records.for_definition(definition) if isinstance(records, RawChunk) else records for records, _ in arrivals
    ]
    sizes, limits = list(map(_size, chunks)), [latest for _, latest in arrivals]
    groups = [list(group) for _, group in groupby(chunks, _kind)]
    parsed = _parse_groups([(group, max(limits)) for group in groups], definition, first)
    if len(chunks) > 1 and definition and definition.time:
        times = as_microseconds(parsed.data[definition.time])
        if (times > np.repeat(limits, sizes)[parsed.positions - first]).any():
            # A row was too far ahead when it came, though not by the time that the last one did.
            parsed = _parse_groups(
                [([chunk], latest) for chunk, latest in zip(chunks, limits, strict=True)], definition, first
            )
    ends = _message_ends([records for records, _ in arrivals], chunks, sizes) + first - 1
    if definition and definition.time and any(reject.repeated for reject in parsed.refused):
        receipts = np.repeat(received or [wall_clock()] * len(sizes), sizes)[ends - first]
        hours = RepeatedHours(definition)
        parsed = interleaved([hours.without_repeated(parsed), hours.settled(ends.tolist(), receipts)])
    return parsed, sizes, ends


def parse_raw(raw: RawColumns, definition: Definition, latest: int) -> TypedRecords:
    """Type the records of a live input. Those that are refused keep their values."""
    parsed = type_rows(raw, definition, latest=latest)
    return parsed if len(parsed.refused) == len(raw.refused) else with_values(parsed, raw, definition.as_read)


def may_need_sorting(records: Records, definition: Definition | None) -> bool:
    """Tell whether some of these records came in one message with others, and may have times."""
    if (isinstance(records, RawChunk) and records.is_typed) or (definition and not definition.time):
        return False
    return not isinstance(records, RawChunk) or records.is_message or bool(records.raw(definition).message_sizes)


def _message_ends(arrivals: list[Records], chunks: list[Any], sizes: list[int]) -> Integers:
    if max(sizes) <= 1:
        return np.arange(1, sum(sizes) + 1)
    is_end, start = np.ones(sum(sizes), bool), 0
    for records, chunk, size in zip(arrivals, chunks, sizes, strict=True):
        if size > 1 and (not isinstance(records, RawChunk) or records.is_message):
            is_end[start : start + size - 1] = False
        elif size > 1 and isinstance(chunk, RawColumns) and chunk.message_sizes:
            is_end[start : start + size - 1] = np.isin(np.arange(1, size), np.cumsum(chunk.message_sizes))
        start += size
    return np.flatnonzero(is_end) + 1


def _size(chunk: Any) -> int:
    return record_count(chunk) if isinstance(chunk, RawColumns) else len(chunk)


def _kind(chunk: Any) -> object:
    """Return something equal for chunks that are to be typed together."""
    if isinstance(chunk, RawColumns):
        if _size(chunk) < _WORTH_A_CALL:
            return chunk.kind
        types = {name: column.type for name, column in chunk.columns.items() if isinstance(column, pa.Array)}
        is_arrow = len(types) == len(chunk.columns)  # or joining would make lists of them
        return (chunk.kind, types) if is_arrow else object()
    return object() if isinstance(chunk, pd.DataFrame | TypedRecords) else list


def _parse_groups(groups: list[tuple[list[Any], int]], definition: Definition | None, first: int) -> TypedRecords:
    parts = []
    for chunks, latest in groups:
        parts.append(_parse(chunks, definition, first, latest))
        first += record_count(parts[-1])
    return parts[0] if len(parts) == 1 else interleaved(parts)


def _parse(chunks: list[Any], definition: Definition | None, first: int, latest: int) -> TypedRecords:
    records: Any = chunks[0]
    if isinstance(records, TypedRecords):
        return records.moved(first - 1)
    if not isinstance(records, pd.DataFrame):
        records = joined(chunks, first) if isinstance(records, RawColumns) else list(chain.from_iterable(chunks))
    reason = "no definition could be inferred from it."
    if definition:
        try:
            raw = records
            if isinstance(records, pd.DataFrame):
                raw = raw_frame(records, definition.as_read, first)
            elif isinstance(records, list):
                raw = raw_records(records, definition.as_read, np.arange(first, first + len(records)))
            return parse_raw(raw, definition, latest)
        except Exception as error:  # noqa: BLE001 - a frame with the wrong columns must not end the input
            reason = describe(error)
    if isinstance(records, RawColumns):
        refused = [RejectedRecord(int(at), records.record(row), reason) for row, at in enumerate(records.positions)]
        refused = by_position(refused, records.refused)
    else:
        plain = records.to_dict("records") if isinstance(records, pd.DataFrame) else records
        refused = [RejectedRecord(first + number, repr(record), reason) for number, record in enumerate(plain)]
    return TypedRecords((definition or UNKNOWN).no_rows, np.empty(0, np.int64), refused)


class LongMessage:
    """A message that is queued in parts. It is sorted once, so an edit between parts loses and repeats nothing."""

    def __init__(self, records: Records, received: int, latest: int) -> None:
        self._records, self._received, self._latest = records, received, latest
        self._positions: Integers | None = None
        self._typed: RawChunk | None = None

    def part(self, start: int, stop: int, definition: Definition | None) -> RawChunk | None:
        """Return those records of the sorted message, or None while there is no definition."""
        if definition is None:
            return None
        if not (self._typed and self._typed.definition == definition):
            self._typed = RawChunk.of_typed(self._sorted(definition), definition)
        return self._typed[start:stop]

    def _sorted(self, definition: Definition) -> TypedRecords:
        parsed, _, ends = _parse_unsorted([(self._records, self._latest)], definition, 1, [self._received])
        if self._typed is None:
            self._positions = positions_by_time(parsed, definition.time, ends, 1)
        if self._positions is None or len(self._positions) != len(parsed):
            return parsed
        return at_positions(parsed, self._positions, 1)
