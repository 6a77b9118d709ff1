"""An input's records as one table, rows and rejects alike, so that it can be cut and joined at any record.

The fields come first. A reject has nulls there, and a reason.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers
from geostreamz.events.combined import NAME, CombinedDefinition
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.chunks import RejectedRecord, TypedRecords

_OWN = ("$clock", "$received", "$reason", "$record", "$values")


def to_record_table(parsed: TypedRecords, clocks: Integers, received: Integers) -> pa.RecordBatch:
    """Return records with the clock at each, and when each was received."""
    data, count = parsed.data, len(parsed)
    texts = [pa.nulls(count, pa.string())] * 3
    if parsed.refused:
        places = np.searchsorted(parsed.positions, [reject.position for reject in parsed.refused])
        is_reject = np.zeros(count, bool)
        is_reject[places + np.arange(len(places))] = True
        data = data.take(pa.array(np.cumsum(~is_reject) - 1, mask=is_reject))
        columns = zip(*((reject.reason, reject.record, reject.values) for reject in parsed.refused), strict=True)
        which = pa.array(np.cumsum(is_reject) - 1, mask=~is_reject)
        texts = [
            pa.array([text and text.encode(errors="backslashreplace") for text in column], pa.string()).take(which)
            for column in columns
        ]
    return pa.record_batch([*data.columns, clocks, received, *texts], names=[*data.schema.names, *_OWN])


def clocks_of(record_table: pa.RecordBatch) -> Integers:
    """Return the clock at each record."""
    clocks: Integers = record_table.column(record_table.num_columns - len(_OWN)).to_numpy()
    return clocks


def with_clocks(record_table: pa.RecordBatch, clocks: Integers) -> pa.RecordBatch:
    """Return the same records at other clocks."""
    return record_table.set_column(record_table.num_columns - len(_OWN), _OWN[0], pa.array(clocks))


def from_record_table(
    record_table: pa.RecordBatch, definition: Definition, first: int
) -> tuple[TypedRecords, Integers]:
    """Return the records, numbered from `first`, and when each was received. They must fit the definition."""
    *columns, _, received, reasons, records, values = record_table.columns
    data, positions, refused = (
        pa.record_batch(columns, schema=definition.arrow_schema),
        np.arange(len(record_table)),
        [],
    )
    if reasons.null_count < len(record_table):
        is_row = np.asarray(reasons.is_null())
        texts = (column.filter(~is_row).to_pylist() for column in (records, reasons, values))
        refused = list(map(RejectedRecord, (positions[~is_row] + first).tolist(), *texts))
        data, positions = data.filter(is_row), positions[is_row]
    return TypedRecords(data, positions + first, refused), received.to_numpy()


def refitted(record_table: pa.RecordBatch, definition: Definition) -> pa.RecordBatch:
    """Return records that were typed by another definition. One that does not fit this one is a reject."""
    old = record_table.select(range(record_table.num_columns - len(_OWN)))
    if old.schema.equals(definition.arrow_schema):
        return record_table
    data, problems = conformed(old, definition)
    *_, clocks, received, reasons, records, kept = record_table.columns
    if problems := Problems.first_of([problems, *_misfits(old, data, definition)]):
        reasons, records = reasons.to_pylist(), records.to_pylist()
        for row, reason, values in zip(
            problems.rows, problems.reasons, old.take(problems.rows).to_pylist(), strict=True
        ):
            if reasons[row] is None:
                reasons[row], records[row] = reason, json.dumps(values, default=str)
    texts = (pa.array(column, pa.string()) for column in (reasons, records, kept))
    return pa.record_batch([*data.columns, clocks, received, *texts], names=[*definition.fields, *_OWN])


def _misfits(old: pa.RecordBatch, data: pa.RecordBatch, definition: Definition) -> Iterator[Problems]:
    """Find the rows that would come out with nothing in them, with no time, or by no port."""
    if isinstance(definition, CombinedDefinition):
        known = pc.is_in(data[NAME], pa.array([member.name for member in definition.members]))
        yield Problems.where(~np.asarray(known), "it was stored under a definition that the input no longer has.")
    if definition.fields.keys().isdisjoint(old.schema.names):
        yield Problems.every(len(old), "it was stored with none of the fields of this definition.")
    if definition.time:
        yield Problems.where(np.asarray(data[definition.time].is_null()), f"{definition.time}: no time was stored.")


def conformed(data: pa.RecordBatch, definition: Definition) -> tuple[pa.RecordBatch, Problems]:
    """Return rows under a definition that has changed since they were stored. A new field is null."""
    columns, problems = [], []
    for name, field in definition.fields.items():
        column = data[name] if name in data.schema.names else pa.nulls(len(data), field.arrow_type)
        if column.type != field.arrow_type:
            column, found = convert(column, field)
            problems.append(found.prefixed(f"{name}: "))
        columns.append(column)
    return pa.record_batch(columns, schema=definition.arrow_schema), Problems.first_of(problems)


def definition_metadata(definition: Definition) -> Any:
    """Return a definition, or the several of an input, as JSON values."""
    if isinstance(definition, CombinedDefinition):
        return list(map(definition_metadata, definition.members))
    return json.loads(definition.to_json())


def definition_from(metadata: Any) -> Definition:
    """Read what `definition_metadata` gave."""
    return (
        CombinedDefinition.of(list(map(definition_from, metadata)))
        if isinstance(metadata, list)
        else Definition(**metadata)
    )
