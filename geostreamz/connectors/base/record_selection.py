"""Some of the records of an answer or a file, as a chunk that no longer needs its source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, RejectedRecord, axes_from_geometry, take_raw
from geostreamz.formats.decode.records import with_axes


def records_of(raw: RawColumns) -> list[dict[str, Any]]:
    """Return each row's values as they came."""
    columns = [column if isinstance(column, list) else column.to_pylist() for column in raw.columns.values()]
    rows = zip(*columns, strict=True) if columns else [()] * len(raw.positions)
    return [dict(zip(raw.columns, row, strict=True)) for row in rows]


def select_records(raw: RawColumns, positions: Sequence[int], refusals: dict[int, str] | None = None) -> RawColumns:
    """Return the records at these rising positions, numbered from 1. Those in `refusals` are refused."""
    numbers = {position: number for number, position in enumerate(positions, 1)}
    refused = [
        replace(reject, position=numbers[reject.position]) for reject in raw.refused if reject.position in numbers
    ]
    rows = []
    for row, position in enumerate(raw.positions.tolist()):
        if position in numbers and refusals and position in refusals:
            refused.append(RejectedRecord(numbers[position], raw.record(row), refusals[position]))
        elif position in numbers:
            rows.append(row)
    chosen, texts = np.array(rows, np.int64), [raw.record(row) for row in rows]
    return replace(
        raw,
        columns={name: take_raw(column, chosen) for name, column in raw.columns.items()},
        positions=np.array([numbers[position] for position in raw.positions[chosen].tolist()], np.int64),
        record=texts.__getitem__,
        refused=sorted(refused, key=lambda reject: reject.position),
    )


def as_chunk(raw: RawColumns, definition: Definition | None, whole: RawColumns | None = None) -> RawChunk:
    """Return records that were read for `definition` as a chunk. `whole` is the same records with all their columns."""
    plain = whole or raw

    def reading(wanted: Definition | None) -> Iterator[RawColumns]:
        if wanted == (definition and definition.as_read):
            yield raw
        else:
            yield _fitted(plain, wanted) if wanted else plain

    return RawChunk(reading, definition, str)


def _fitted(raw: RawColumns, definition: Definition) -> RawColumns:
    found = match_names(definition.fields, raw.columns)
    shapes = next((name for name in raw.geometries if name in raw.columns), None)
    if shapes and isinstance(definition.geometry, str):
        found.setdefault(definition.geometry, shapes)
    columns = {name: raw.columns[source] for name, source in found.items()}
    fitted = replace(raw, columns=columns, unknown=[name for name in raw.columns if name not in found.values()])
    axes = axes_from_geometry(definition, raw.columns)
    return with_axes(fitted, raw.columns[shapes], axes) if shapes and axes else fitted
