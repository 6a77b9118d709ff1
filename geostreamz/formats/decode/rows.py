"""The last stage of every parser: raw columns become typed rows, and bad records are set aside."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers, as_microseconds
from geostreamz.events.columns import flags, is_list
from geostreamz.events.combined import NAME, CombinedDefinition, key_of
from geostreamz.events.convert.dates import LAST, both_instants
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import spellings, values_under
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.chunks import (
    Column,
    RawColumns,
    RejectedRecord,
    RepeatedTime,
    TypedRecords,
    convert_raw,
    take_raw,
)
from geostreamz.formats.decode.positions import off_the_globe


def type_rows(raw: RawColumns, definition: Definition, *, latest: int | None = None) -> TypedRecords:
    """Convert each field, and refuse each record that has a bad value, time or position."""
    if isinstance(definition, CombinedDefinition):
        return _type_each(raw, definition, latest)
    absent = pa.nulls(len(raw.positions))
    arrays, found, unknown = [], {}, list(raw.unknown)
    for name, field in definition.fields.items():
        column = raw.columns.get(name, absent)
        values, problems = convert_raw(column, field)
        arrays.append(values)
        found[name] = problems.prefixed(f"{name}: ")
        if field.fields:
            unknown += _unknown_members(column, field.fields, name)
    data = pa.RecordBatch.from_arrays(arrays, schema=definition.arrow_schema)
    misplaced = off_the_globe(data, definition)
    problems = Problems.first_of([*found.values(), *_bad_times(data, definition, latest), misplaced])
    positions, refused = raw.positions, raw.refused
    if problems:
        unread = found.pop(definition.time or "", NO_PROBLEMS).rows
        but_for_time = np.setdiff1d(unread, Problems.first_of([*found.values(), misplaced]).rows)
        repeated = _repeated(raw, data, definition, but_for_time, LAST if latest is None else latest)
        more = (
            RejectedRecord(int(positions[row]), raw.record(row), reason, repeated=repeated.get(row))
            for row, reason in zip(problems.rows.tolist(), problems.reasons, strict=True)
        )
        refused = sorted([*refused, *more], key=lambda reject: reject.position)
        sound = problems.sound_rows(len(positions))
        data, positions = data.take(sound), positions[sound]
    notices = [f"the field {name!r} is not in the definition, so it is left out." for name in unknown]
    return TypedRecords(data, positions, refused, notices, raw.progress)


def _repeated(
    raw: RawColumns, data: pa.RecordBatch, definition: Definition, rows: Integers, latest: int
) -> dict[int, RepeatedTime]:
    """Return those of these rows whose local time comes twice, and is not in the future both times."""
    name = definition.time
    if not (len(rows) and name and (zone := definition[name].timezone)):
        return {}
    local = convert_raw(take_raw(raw.columns[name], rows), definition[name].copy(timezone=None))[0]
    early, late = both_instants(local, zone)
    own, at = data.take(rows), data.schema.get_field_index(name)
    passes = own.set_column(at, name, early), own.set_column(at, name, late)
    twice = flags(pc.and_(pc.less(early, late), pc.less_equal(early.view(pa.int64()), latest)))
    return {int(rows[row]): RepeatedTime(passes, row, latest) for row in np.flatnonzero(twice).tolist()}


def _type_each(raw: RawColumns, several: CombinedDefinition, latest: int | None) -> TypedRecords:
    """Type the records of each definition by its own roles, and put them back in their order."""
    names = convert_raw(raw.columns.get(NAME, pa.nulls(len(raw.positions))), several[NAME])[0]
    parts, positions, refused = [], [], list(raw.refused)
    for member in several.readings:
        rows = np.flatnonzero(flags(pc.equal(names, member.name)))
        keys = {name: key_of(member.name, name) for name in member.fields}
        columns = {name: take_raw(raw.columns[key], rows) for name, key in keys.items() if key in raw.columns}
        own = RawColumns(columns, raw.positions[rows], partial(_record_among, raw, rows), raw.kind)
        parsed = type_rows(own, member, latest=latest)
        parts.append(_as_one_of(several, member, parsed.data))
        positions.append(parsed.positions)
        if twice := next((reject.repeated for reject in parsed.refused if reject.repeated), None):
            passes = _as_one_of(several, member, twice.passes[0]), _as_one_of(several, member, twice.passes[1])
        refused += [
            replace(reject, repeated=reject.repeated._replace(passes=passes)) if twice and reject.repeated else reject
            for reject in parsed.refused
        ]
    order = np.argsort(places := np.concatenate(positions))
    data = pa.concat_batches(parts).take(order)
    return TypedRecords(data, places[order], sorted(refused, key=lambda reject: reject.position), (), raw.progress)


def _as_one_of(several: CombinedDefinition, member: Definition, data: pa.RecordBatch) -> pa.RecordBatch:
    """Return a member's rows with the columns of all, which are null where they are another's."""
    typed = {key_of(member.name, name): data[name] for name in member.fields}
    typed |= {NAME: pa.repeat(member.name, len(data))} | ({several.time: data[member.time]} if several.time else {})
    columns = [
        typed[column.name] if column.name in typed else pa.nulls(len(data), column.type)
        for column in several.arrow_schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=several.arrow_schema)


def _record_among(raw: RawColumns, rows: Integers, row: int) -> str:
    return raw.record(int(rows[row]))


def _bad_times(data: pa.RecordBatch, definition: Definition, latest: int | None) -> Iterator[Problems]:
    if definition.time is None:
        return
    times = data.column(definition.time)
    if times.null_count:
        yield Problems.where(flags(times.is_null()), f"{definition.time}: the time is empty.")
    if latest is not None and len(rows := np.flatnonzero(as_microseconds(times) > latest)):
        texts = as_text(times.take(rows)).to_pylist()
        yield Problems(rows, [f"{definition.time}: {text} is in the future." for text in texts])


def _unknown_members(column: Column, members: Mapping[str, Field], path: str) -> list[str]:
    inner: dict[str, Any]
    if isinstance(column, list):
        items = chain.from_iterable(value if isinstance(value, list | tuple) else [value] for value in column)
        groups = [item for item in items if isinstance(item, Mapping)]
        names = list(dict.fromkeys(chain.from_iterable(groups)))
        keys = spellings(members, names)
        inner = {name: values_under(groups, name, keys[name]) for name in members if members[name].fields}
    else:
        column = column.flatten() if is_list(column.type) else column
        names = [member.name for member in column.type] if pa.types.is_struct(column.type) else []
        keys = spellings(members, names)
        inner = {name: column.field(keys[name][0]) for name in members if members[name].fields and keys[name]}
    known = set(chain.from_iterable(keys.values()))
    unknown = [f"{path}.{name}" for name in names if name not in known]
    for name, values in inner.items():
        unknown += _unknown_members(values, members[name].fields or {}, f"{path}.{name}")
    return unknown
