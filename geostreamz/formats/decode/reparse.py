"""Keeps the values of a refused record, and reads them again for a definition that has been mended.

Its text alone would not do: a line of CSV needs its header, and a record may get values from its parents or its topic.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, TypedRecords, raw_values, take_raw
from geostreamz.formats.decode.packing import packed, unpacked
from geostreamz.messages import Error


def with_values(parsed: TypedRecords, raw: RawColumns, read: Definition) -> TypedRecords:
    """Give each record that `raw` has a row for the values that were read for the definition."""
    positions = np.setdiff1d(raw.positions, parsed.positions, assume_unique=True)
    rows = np.searchsorted(raw.positions, positions)
    columns = {name: raw_values(take_raw(column, rows)) for name, column in raw.columns.items()}
    blank, places = dict.fromkeys(read.fields), {position: row for row, position in enumerate(positions.tolist())}

    def completed(refused: RejectedRecord) -> RejectedRecord:
        with suppress(RecursionError, ValueError):  # too deep, or an integer too long, to be written
            if (row := places.get(refused.position)) is not None:
                values = blank | {name: packed(column[row]) for name, column in columns.items()}
                return replace(refused, values=json.dumps(values))
        return refused

    return replace(parsed, refused=list(map(completed, parsed.refused)))


def values_for(read: Definition, kept: str, whole: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a record's value for each field. `whole` is its text as JSON, if that holds all that it came with."""
    known = {name: unpacked(value) for name, value in json.loads(kept).items()}
    in_known, in_whole = match_names(read.fields, known), match_names(read.fields, whole or {})
    values = {}
    for name in read.fields:
        if name not in in_known and whole is None:
            raise Error(f"{name!r} was not read when they were rejected, so its values are not known.")
        value = known[in_known[name]] if name in in_known else None
        # A reader may have taken a number for a double, which does not hold all the digits of a long id.
        values[name] = (
            whole[in_whole[name]] if whole and name in in_whole and isinstance(value, float | None) else value
        )
    return values


def raw_again(records: Sequence[Mapping[str, Any]], texts: Sequence[str]) -> RawColumns:
    """Return what `values_for` gave as columns. A record that is refused again has its first text."""
    columns = {name: [record[name] for record in records] for name in records[0]}
    return RawColumns(columns, np.arange(1, len(records) + 1), texts.__getitem__, "typed")
