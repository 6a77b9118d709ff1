"""Raw columns and Python dicts to typed rows, with bad records set aside, and typed rows back to dicts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyproj
import shapely

from geostreamz.events.batch import Floats, Integers, as_microseconds, points_of
from geostreamz.events.columns import flags, is_list, list_lengths, plain, quoted
from geostreamz.events.combined import NAME, CombinedDefinition, key_of
from geostreamz.events.convert.dates import LAST, both_instants
from geostreamz.events.convert.geometries import as_shapes, flat_points_in
from geostreamz.events.convert.texts import as_json_objects, as_text, object_as_json
from geostreamz.events.convert.usual import usual_rows
from geostreamz.events.convert.values import item_of
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field, half_turn
from geostreamz.events.names import spellings, values_under
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.chunks import (
    SAMPLE_SIZE,
    Column,
    RawColumns,
    RejectedRecord,
    RepeatedTime,
    TypedRecords,
    by_position,
    convert_raw,
    interleaved,
    take_raw,
)
from geostreamz.formats.decode.members import member_columns
from geostreamz.formats.decode.times_of_day import with_times_of_day
from geostreamz.messages import Error

_POINT = Field(type="geometry", shape="point_z")
_ROUNDING = 1e-9  # degrees; published outlines reach 180.00000000000006


def parse_records(
    records: Sequence[Any], definition: Definition, *, first: int = 1, latest: int | None = None
) -> TypedRecords:
    """Type some dicts. An absent key is null; anything that is not a dict is refused.

    `first` is the position of the first record. A time after `latest`, in microseconds, is refused.
    """
    positions = np.arange(first, first + len(records))
    return type_rows(raw_records(records, definition.as_read, positions), definition, latest=latest)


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
    records: Sequence[Any], definition: Definition | None, positions: Integers, texts: Sequence[str] | None = None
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
    names, unknown = records[0] if len(records) == 1 else dict.fromkeys(chain.from_iterable(records)), []
    if definition and not names.keys() <= definition.fields.keys():
        keys = spellings(definition.fields, names)
        known = set(chain.from_iterable(keys.values()))
        columns: dict[str, Column] = {name: values_under(records, name, found) for name, found in keys.items() if found}
        unknown = [str(name) for name in names if name not in known]
    else:
        wanted = definition.fields if definition else names
        if len(records) == 1:
            columns = {str(name): [names[name]] for name in wanted if name in names}
        else:
            columns = {str(name): [record.get(name) for record in records] for name in wanted if name in names}
    if definition and (paths := [name for name in definition.dotted if name not in columns]):
        members, outer = member_columns(paths, names, lambda name: [record.get(name) for record in records])
        columns, unknown = {**columns, **members}, [name for name in unknown if name not in outer]
    return RawColumns(columns, positions, lambda row: text(rows[row]), "json", refused, unknown)


def with_axes(raw: RawColumns, geometry: Column, axes: Mapping[str, str]) -> RawColumns:
    """Fill coordinate fields from a column of points. A record with another geometry is refused."""
    points, problems = convert_raw(geometry, _POINT)
    columns = {**raw.columns, **{name: pc.struct_field(points, axis) for name, axis in axes.items()}}
    if not problems:
        return RawColumns(columns, raw.positions, raw.record, raw.kind, raw.refused, raw.unknown)
    sound = problems.valid_rows(len(points))
    refused = [
        RejectedRecord(int(raw.positions[row]), raw.record(row), f"geometry: {reason}")
        for row, reason in zip(problems.rows.tolist(), problems.reasons, strict=True)
    ]
    return RawColumns(
        {name: take_raw(values, sound) for name, values in columns.items()},
        raw.positions[sound],
        lambda row: raw.record(int(sound[row])),
        raw.kind,
        by_position(raw.refused, refused),
        raw.unknown,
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


def type_rows(raw: RawColumns, definition: Definition, *, latest: int | None = None) -> TypedRecords:
    """Convert each field, and refuse each record that has a bad value, time or position.

    `raw` has the columns of the definition `as_read`, and the rows have its own fields.
    """
    if definition.renamed:
        return type_rows(raw, definition.renamed, latest=latest).under(definition.fields)
    if isinstance(definition, CombinedDefinition):
        return _type_by_member(raw, definition, latest)
    if definition.has_split_times:
        raw = replace(raw, columns=with_times_of_day(raw.columns, definition.fields))
    found, unknown = {}, list(raw.unknown)
    if (data := usual_rows(raw.columns, len(raw.positions), definition, latest)) is not None:
        return TypedRecords(data, raw.positions, raw.refused, list(map(_left_out, unknown)), raw.progress)
    arrays = []
    for name, field in definition.fields.items():
        column = raw.columns[name] if name in raw.columns else pa.nulls(len(raw.positions))
        values, problems = convert_raw(column, field)
        arrays.append(values)
        if problems:
            found[name] = problems.prefixed(f"{name}: ")
        if field.fields:
            unknown += _unknown_members(column, field.fields, name)
    data = pa.RecordBatch.from_arrays(arrays, schema=definition.arrow_schema)
    misplaced = off_the_globe(data, definition)
    positions, refused = raw.positions, raw.refused
    if problems := Problems.first_of([*found.values(), *_bad_times(data, definition, latest), misplaced]):
        unread = found.pop(definition.time or "", NO_PROBLEMS).rows
        but_for_time = np.setdiff1d(unread, Problems.first_of([*found.values(), misplaced]).rows)
        repeated = _repeated(raw, data, definition, but_for_time, LAST if latest is None else latest)
        more = (
            RejectedRecord(int(positions[row]), raw.record(row), reason, repeated=repeated.get(row))
            for row, reason in zip(problems.rows.tolist(), problems.reasons, strict=True)
        )
        sound = problems.valid_rows(len(positions))
        data, positions, refused = data.take(sound), positions[sound], by_position(refused, more)
    return TypedRecords(data, positions, refused, list(map(_left_out, unknown)), raw.progress)


def _left_out(name: str) -> str:
    return f"the field {name!r} is not in the definition, so it is left out."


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


def _type_by_member(raw: RawColumns, several: CombinedDefinition, latest: int | None) -> TypedRecords:
    """Type the records of each definition by its own roles, and put them back in their order."""
    names = convert_raw(raw.columns.get(NAME, pa.nulls(len(raw.positions))), several[NAME])[0]
    parts = [TypedRecords(several.no_rows, raw.positions[:0], raw.refused)]
    for member in several.readings:
        rows = np.flatnonzero(flags(pc.equal(names, member.name)))
        keys = {name: key_of(member.name, name) for name in member.fields}
        columns = {name: take_raw(raw.columns[key], rows) for name, key in keys.items() if key in raw.columns}
        own = RawColumns(columns, raw.positions[rows], partial(_record_among, raw, rows), raw.kind)
        parsed = type_rows(own, member, latest=latest)
        if twice := next((reject.repeated for reject in parsed.refused if reject.repeated), None):
            passes = _as_one_of(several, member, twice.passes[0]), _as_one_of(several, member, twice.passes[1])
        refused = [
            replace(reject, repeated=reject.repeated._replace(passes=passes)) if twice and reject.repeated else reject
            for reject in parsed.refused
        ]
        parts.append(TypedRecords(_as_one_of(several, member, parsed.data), parsed.positions, refused))
    return replace(interleaved(parts), progress=raw.progress)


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


@lru_cache(maxsize=256)
def _crs(name: str) -> pyproj.CRS:
    return pyproj.CRS(name)


def _farthest(data: pa.RecordBatch, definition: Definition) -> tuple[Floats, Floats]:
    """Return the x and y of each row that lie farthest from zero."""
    if definition.has_points:
        return points_of(data, definition)
    if flat := flat_points_in(data.column(definition.geometry)):
        return flat
    west, south, east, north = shapely.bounds(as_shapes(data.column(definition.geometry))).T
    return np.where(-west > east, west, east), np.where(-south > north, south, north)


def off_the_globe(data: pa.RecordBatch, definition: Definition) -> Problems:
    """Return the rows whose longitude or latitude does not exist."""
    most = half_turn(definition.crs) if definition.crs else None
    if most is None:
        return NO_PROBLEMS
    x, y = _farthest(data, definition)
    most_x, most_y = most + _ROUNDING, most / 2 + _ROUNDING
    rows = np.flatnonzero((x > most_x) | (x < -most_x) | (y > most_y) | (y < -most_y))
    x_name, y_name = (definition.geometry_fields * 2)[:2]

    def reason(x: float, y: float) -> str:
        if abs(x) > most_x:
            return f"{x_name}: the longitude {x:.12g} is beyond {most:g}."
        swapped = " Are x and y swapped?" if abs(x) <= most_y and abs(y) <= most_x else ""
        return f"{y_name}: the latitude {y:.12g} is beyond {most / 2:g}.{swapped}"

    return Problems(rows, [reason(x[row], y[row]) for row in rows])


def check_crs(columns: Mapping[str, Column], definition: Definition) -> None:
    """Refuse a CRS that none of the sampled positions can be in. `columns` are raw, by field."""
    names = list(definition.geometry_fields[:2])
    if definition.crs is None or any(name not in columns for name in names):
        return
    located = definition.keeping(names)
    arrays = [convert_raw(columns[name], definition[name])[0] for name in names]
    x, y = _farthest(pa.RecordBatch.from_arrays(arrays, schema=located.arrow_schema), located)
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    if not len(x):
        return
    crs = _crs(definition.crs)
    start = f"the coordinates in {' and '.join(map(repr, names))}, such as ({x[0]:.12g}, {y[0]:.12g}),"
    label = crs.name if len(definition.crs) > 40 else f"{definition.crs} ({crs.name})"
    if crs.is_geographic:
        if (np.maximum(np.abs(x), np.abs(y)) > 360).all():
            raise Error(f"{start} are not degrees, but the CRS is {label}. Set 'crs' to the one they are in.")
    elif _look_like_degrees(x, y):
        raise Error(f"{start} look like degrees, but the CRS is {label}. Set 'crs' to {WGS84!r}.")


def _look_like_degrees(x: Floats, y: Floats) -> bool:
    # A real position now and then ends in zeros, so most of them are enough.
    precise = (np.round(x, 2) != x) | (np.round(y, 2) != y)
    return bool((np.abs(x) <= 180).all() and (np.abs(y) <= 90).all() and precise.mean() >= 0.5)
