"""Types what a live input has received. Arrivals are typed together where they can be, since each call has a cost."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.formats.frames import raw_frame
from geostreamz.formats.lots import Lot, joined
from geostreamz.formats.parsed import Parsed, Refused
from geostreamz.formats.raw import Raw
from geostreamz.formats.records import raw_records
from geostreamz.formats.rows import type_rows
from geostreamz.formats.second_try import with_values
from geostreamz.formats.typed_lots import TypedLot
from geostreamz.graph.input import Records
from geostreamz.messages import describe
from geostreamz.runtime.stamping import UNKNOWN

_WORTH_A_CALL = 200  # records


def parse_arrivals(
    arrivals: Sequence[tuple[Records, int]], definition: Definition | None, first: int
) -> tuple[Parsed, list[int]]:
    """Return the records as one, and how many each arrival has. Each comes with the latest time that it may hold."""
    lots = [_opened(each, definition) for each, _ in arrivals]
    sizes, limits = list(map(_size, lots)), [latest for _, latest in arrivals]
    groups = [list(group) for _, group in groupby(lots, _kind)]
    parsed = _parse_groups([(group, max(limits)) for group in groups], definition, first)
    if len(lots) > 1 and definition and definition.time:
        times = as_microseconds(parsed.data[definition.time])
        if (times > np.repeat(limits, sizes)[parsed.positions - first]).any():
            # A row was too far ahead when it came, though not by the time that the last one did.
            parsed = _parse_groups(
                [([lot], latest) for lot, latest in zip(lots, limits, strict=True)], definition, first
            )
    return parsed, sizes


def _opened(records: Records, definition: Definition | None) -> Any:
    is_typed = isinstance(records, TypedLot) and records.fits(definition)
    return records.raw(definition) if isinstance(records, Lot) and not is_typed else records


def _size(lot: Any) -> int:
    return len(lot.positions) + len(lot.refused) if isinstance(lot, Raw) else len(lot)


def _kind(lot: Any) -> object:
    """Return something equal for lots that are to be typed together."""
    if isinstance(lot, Raw):
        if _size(lot) < _WORTH_A_CALL:
            return lot.kind
        types = {name: column.type for name, column in lot.columns.items() if isinstance(column, pa.Array)}
        return (lot.kind, types) if len(types) == len(lot.columns) else object()  # or joining would make lists of them
    return object() if isinstance(lot, pd.DataFrame | TypedLot) else list


def _parse_groups(groups: list[tuple[list[Any], int]], definition: Definition | None, first: int) -> Parsed:
    parts = []
    for lots, latest in groups:
        parts.append(_parse(lots, definition, first, latest))
        first += len(parts[-1])
    if len(parts) == 1:
        return parts[0]
    return Parsed(
        pa.concat_batches([part.data for part in parts]),
        np.concatenate([part.positions for part in parts]),
        [refused for part in parts for refused in part.refused],
        [notice for part in parts for notice in part.notices],
    )


def _as_raw(records: Any, read: Definition, first: int) -> Raw:
    if isinstance(records, pd.DataFrame):
        return raw_frame(records, read, first)
    return records if isinstance(records, Raw) else raw_records(records, read, np.arange(first, first + len(records)))


def _parse(lots: list[Any], definition: Definition | None, first: int, latest: int) -> Parsed:
    records: Any = lots[0]
    if isinstance(records, TypedLot):
        return records.parsed(first)
    if not isinstance(records, pd.DataFrame):
        records = joined(lots, first) if isinstance(records, Raw) else list(chain.from_iterable(lots))
    reason = "no definition could be inferred from it."
    if definition:
        try:
            raw = _as_raw(records, read := definition.as_read, first)
            return with_values(type_rows(raw, read, latest=latest), raw, read).under(definition.fields)
        except Exception as error:  # noqa: BLE001 - a frame with the wrong columns must not end the input
            reason = describe(error)
    if isinstance(records, Raw):
        refused = [Refused(int(at), records.record(row), reason) for row, at in enumerate(records.positions)]
        refused = sorted([*refused, *records.refused], key=lambda each: each.position)
    else:
        plain = records.to_dict("records") if isinstance(records, pd.DataFrame) else records
        refused = [Refused(first + number, repr(record), reason) for number, record in enumerate(plain)]
    return Parsed((definition or UNKNOWN).no_rows, np.empty(0, np.int64), refused)
