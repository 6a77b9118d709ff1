"""Python dicts to typed rows, and back."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.columns import flags, list_lengths, plain, quoted
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.convert.texts import as_json_objects, object_as_json
from geostreamz.events.convert.values import item_of
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import spellings, values_under
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, TypedRecords
from geostreamz.formats.decode.rows import type_rows
from geostreamz.formats.infer.sample import SAMPLE_SIZE


def parse_records(
    records: Sequence[Any], definition: Definition, *, first: int = 1, latest: int | None = None
) -> TypedRecords:
    """Type some dicts. An absent key is null; anything that is not a dict is refused.

    `first` is the position of the first record. A time after `latest`, in microseconds, is refused.
    """
    positions = np.arange(first, first + len(records))
    read = definition.as_read
    return type_rows(raw_records(records, read, positions), read, latest=latest).under(definition.fields)


def scan_records(records: Sequence[Any], definition: Definition | None) -> Iterator[RawColumns]:
    """Yield a list of dicts in parts."""
    for start in range(0, len(records), SAMPLE_SIZE):
        some = records[start : start + SAMPLE_SIZE]
        yield raw_records(some, definition, np.arange(len(some)) + start + 1)


def record_text(record: Any) -> str:
    """Return a record as JSON, for a reject."""
    try:
        return object_as_json(record).encode(errors="backslashreplace").decode()
    except (RecursionError, ValueError):
        return quoted(record)


def raw_records(
    records: Sequence[Any],
    definition: Definition | None,
    positions: Integers,
    texts: Sequence[str] | None = None,
) -> RawColumns:
    """Put dicts into columns. A record that is an exception is refused with that as its reason."""
    given = records

    def text(row: int) -> str:
        return record_text(given[row]) if texts is None else texts[row]

    rows: Sequence[int] = range(len(records))
    refused = []
    if set(map(type, records)) - {dict}:
        rows = [row for row, record in enumerate(records) if isinstance(record, Mapping)]
        refused = [
            RejectedRecord(int(positions[row]), text(row), _why_not(record))
            for row, record in enumerate(records)
            if not isinstance(record, Mapping)
        ]
        records, positions = [records[row] for row in rows], positions[rows]
    names = list(dict.fromkeys(chain.from_iterable(records)))
    keys = spellings(definition.fields, names) if definition else {str(name): [name] for name in names}
    known = set(chain.from_iterable(keys.values()))
    return RawColumns(
        {name: values_under(records, name, found) for name, found in keys.items() if found},
        positions,
        lambda row: text(rows[row]),
        "json",
        refused,
        [str(name) for name in names if name not in known],
    )


def _why_not(record: Any) -> str:
    if isinstance(record, Exception):
        return str(record)
    return f"a record should be an object with named fields, not {quoted(record)}."


def to_records(data: pa.RecordBatch | pa.Table, definition: Definition) -> list[dict[str, Any]]:
    """Return each row as a dict of Python values, with shapely objects for geometry."""
    columns = [as_objects(data.column(name), field) for name, field in definition.fields.items()]
    return [dict(zip(definition.fields, row, strict=True)) for row in zip(*columns, strict=True)]


def as_objects(column: pa.Array | pa.ChunkedArray, field: Field) -> list[Any]:
    """Return a field's column as Python values."""
    values = plain(column)
    objects: list[Any]
    if field.many:
        items, lengths = as_objects(values.flatten(), item_of(field)), list_lengths(values)
        objects = [items[end - length : end] for end, length in zip(lengths.cumsum(), lengths, strict=True)]
    elif field.fields:
        members = [as_objects(*member) for member in zip(values.flatten(), field.fields.values(), strict=True)]
        objects = [dict(zip(field.fields, row, strict=True)) for row in zip(*members, strict=True)]
    else:
        return list(as_shapes(values) if field.type == "geometry" else values.to_pylist())
    for row in np.flatnonzero(flags(values.is_null())):
        objects[row] = None
    return objects


def to_json_texts(data: pa.RecordBatch | pa.Table, definition: Definition, *, wind: bool = True) -> pa.StringArray:
    """Return each row as one JSON object. Without `wind`, rings run as they do in the row."""
    columns = ((name, data.column(name)) for name in definition.fields)
    return as_json_objects(columns, definition.fields, data.num_rows, wind=wind)
