"""A definition from the first records of a file, a frame or a list of dicts."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from geostreamz.events.definition import READERS, Coordinates, Definition
from geostreamz.events.field import WGS84, Field, crs_name
from geostreamz.events.names import can_name_a_field, match_names
from geostreamz.formats.csv.simulator import records_named
from geostreamz.formats.decode.chunks import Column, Sampled, check_same_crs, convert_raw
from geostreamz.formats.decode.members import all_members
from geostreamz.formats.decode.records import check_crs, scan_records
from geostreamz.formats.decode.times_of_day import with_times_of_day
from geostreamz.formats.frames import scan_frame
from geostreamz.formats.infer.format_detection import detect_field_formats
from geostreamz.formats.infer.guessing import (
    ROLE_TYPES,
    could_be_codes,
    dated_rows,
    guess_field,
    split_time,
    usual_roles,
    usual_roles_among,
    with_null_marks,
    with_null_words,
    with_shape,
)
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.formats.registry import as_format, format_for
from geostreamz.locations import Location
from geostreamz.messages import Error, about, notify, suggest


def infer_definition(
    source: Any,
    *,
    name: str | None = None,
    track_id: str | None = None,
    time: str | None = None,
    x: str | None = None,
    y: str | None = None,
    z: str | None = None,
    geometry: str | None = None,
    crs: Any = None,
    fields: Mapping[str, Any] | None = None,
    format: Any = None,
    guess_roles: bool = False,
) -> Definition:
    """Do the work of `Definition.infer`, which describes the parameters."""
    given = {"track_id": track_id, "time": time, "x": x, "y": y, "z": z, "geometry": geometry}
    for role, column in given.items():
        if not isinstance(column, str | None):
            raise Error(f"{role}: it should be the name of one field, as text, not {column!r:.80}.")
    if not isinstance(fields, Mapping | None):
        raise Error(f"fields: it should be a dict, such as {{'speed': 'double'}}, not {fields!r:.80}.")
    if bool(x) != bool(y) or (z and not x):
        raise Error("a position needs both x and y.")
    if x and geometry:
        raise Error("give x and y, or geometry, not both.")
    roles = {role: column for role, column in given.items() if column}
    sample, source_name = _sample(source, format, [*roles.values(), *(fields or ())])
    if sample.widths:  # a record is read only under the name that it gives
        parts, name = records_named(sample.all_parts(), sample.widths, name)
        sample = RecordSample(parts)
    choices = dict(fields or {})
    sample.add_members([*roles.values(), *choices])
    spelt = _callers_spelling(sample, roles, choices)
    roles = {role: spelt[_find(column, role, sample)] for role, column in roles.items()}
    choices = {spelt[_find(column, "fields", sample)]: choice for column, choice in choices.items()}
    columns = {spelt[column]: values for column, values in sample.columns.items() if can_name_a_field(column)}
    stated = {spelt[column]: stated_crs for column, stated_crs in sample.geometries.items() if column in spelt}
    located = bool({"x", "geometry"} & roles.keys())
    for role, column in sample.roles.items():
        if column in spelt and spelt[column] not in roles.values() and (role in ("track_id", "time") or not located):
            roles.setdefault(role, spelt[column])
    known = {spelt[column]: field for column, field in sample.stated.items() if column in spelt}
    if stated and "x" not in roles:
        roles.setdefault("geometry", next(iter(stated)))

    def typed(column: str, values: Column, role: str | None) -> Field:
        taken_as = role or ("geometry" if column in stated else None)
        field = _field(column, values, sample.kind, taken_as, choices.get(column), known.get(column))
        if field.type != "geometry":
            return field
        declared = field.crs if "crs" in field.model_fields_set else None
        declared = crs_name(crs) if crs is not None and role == "geometry" else declared
        check_same_crs(stated.get(column), declared, column)
        return field.copy(crs=declared or stated.get(column) or WGS84)

    def all_typed() -> dict[str, Field]:
        role_of = {column: role for role, column in roles.items()}
        studied = dated_rows(columns, roles["time"]) if "time" in roles else columns
        return {column: typed(column, values, role_of.get(column)) for column, values in studied.items()}

    found = all_typed()
    if guess_roles:
        roles |= _guessed_roles(sample, found, columns, roles, choices)
        found = all_typed()
    choice = choices.get(roles.get("time", ""), {})
    is_open = "time" in roles and not _has_type(choice) and choice.keys() <= {"timezone", "nulls"}
    if is_open and (pair := split_time(roles["time"], columns)):
        roles["time"], choices[pair[0]], choices[pair[1]] = pair[0], {"time_of_day": pair[1], **choice}, "string"
        found = all_typed()
    found = detect_field_formats(found, columns, sample)
    free = found.keys() - {*roles.values(), *known, *(name for name, choice in choices.items() if _has_type(choice))}
    for column in (column for column, field in found.items() if column in free and field.label == "double"):
        found[column] = _guarded(column, found[column], columns[column], name or source_name)
    for role, column in roles.items():
        _check_some_convert(role, column, with_times_of_day(columns, found)[column], found[column])
    if crs is not None and not {"x", "geometry"} & roles.keys():
        raise Error("'crs' is given, but no position. Name x and y, or geometry.")
    definition = _with_roles(name or source_name, found, roles, WGS84 if crs is None else crs)
    check_crs(columns, definition)
    return definition


def _guessed_roles(
    sample: RecordSample,
    fields: Mapping[str, Field],
    columns: dict[str, Column],
    roles: Mapping[str, str],
    choices: Mapping[str, Any],
) -> dict[str, str]:
    """Return roles for fields and for members of groups. A member that gets one is added to `columns`."""
    groups = {name: columns[name] for name, field in fields.items() if field.label == "group"}
    members = {path: values for path, values in all_members(groups) if usual_roles_among([path]) and path not in fields}
    own = usual_roles(fields, columns, roles, choices)
    typed = {path: guess_field(values, sample.kind) for path, values in members.items()}
    guessed = own | usual_roles({**fields, **typed}, columns | members, {**roles, **own}, choices)
    columns |= {path: members[path] for path in guessed.values() if path in members}
    return guessed


def _has_type(choice: Any) -> bool:
    return not isinstance(choice, Mapping) or "type" in choice


def _guarded(name: str, field: Field, column: Column, source: str) -> Field:
    """Return an inferred number field that rejects no row for a word such as ``ground``, and drops no code's zero."""
    guarded = with_null_words(field, column)
    if words := ", ".join(map(repr, guarded.nulls[len(field.nulls) :])):
        notify(f"{source}: {name} holds numbers, so {words} is read as null. To keep it, make the field a string.")
    is_open = "leading_zeros" not in field.model_fields_set
    return guarded.copy(leading_zeros=False) if is_open and could_be_codes(name, column) else guarded


def rough_definition(sample: RecordSample, name: str) -> Definition:
    """Return types and guessed roles with no spelling settled and nothing checked, for a person to finish."""
    columns = {column: values for column, values in sample.columns.items() if can_name_a_field(column)}
    fields = {column: _as_found(sample, column) for column in columns}
    roles = {role: column for role, column in sample.roles.items() if column in columns}
    roles |= _guessed_roles(sample, fields, columns, roles, {})
    sample.columns |= columns
    fields |= {column: _as_found(sample, column) for column in columns if column not in fields}
    for role, column in roles.items():
        if role != "geometry":
            fields[column] = _field(column, columns[column], sample.kind, role, None, sample.stated.get(column))
    return _with_roles(name, fields, roles, WGS84)


def _with_roles(name: str, fields: Mapping[str, Field], roles: Mapping[str, str], crs: Any) -> Definition:
    axes = {axis: roles[axis] for axis in "xyz" if axis in roles}
    geometry = Coordinates(**axes, crs=crs) if axes else roles.get("geometry")
    track_id, time = roles.get("track_id"), roles.get("time")
    return Definition(name, fields=fields, track_id=track_id, time=time, geometry=geometry, owner=f"input:{name}")


def infer_columns(
    source: Any, keys: Sequence[str], wanted: Sequence[str] | None, format: Any = None
) -> tuple[dict[str, Field], bool]:
    """Return the fields of a lookup table: its keys, then those `wanted` or else all, and whether it is typed."""
    sample, _ = _sample(source, format, [*keys, *(wanted or ())], empty=True)
    sample.add_members([*keys, *(wanted or ())])
    spelt = {_find(name, "table_key", sample): name for name in keys}
    spelt |= {_find(name, "fields", sample): name for name in wanted or ()}
    others = () if wanted else (column for column in sample.columns if column not in spelt)
    spelt |= {column: column for column in others if can_name_a_field(column)}
    return column_fields(sample, spelt), sample.kind == "typed"


def column_fields(sample: RecordSample, spelt: Mapping[str, str]) -> dict[str, Field]:
    """Return a field for each of some columns, under the name that `spelt` gives it.

    A table has nowhere to declare a spelling, so a column that is ambiguous stays text.
    """
    columns = {name: sample.columns[column] for column, name in spelt.items()}
    fields = {name: _as_found(sample, column) for column, name in spelt.items()}
    try:
        return detect_field_formats(fields, columns, sample)
    except Error:
        for name, field in fields.items():
            try:
                fields |= detect_field_formats({name: field}, {name: columns[name]}, sample)
            except Error:
                fields[name] = Field("string")
    return fields


def _sample(source: Any, format: Any, wanted: Sequence[str], *, empty: bool = False) -> tuple[RecordSample, str]:
    name = "events"
    if isinstance(source, str | os.PathLike):
        location = Location.of(source)
        path, name = location.fetched(), location.stem or name
        format = format_for(path, None if format is None else as_format(format))
        sample = format.looking_for(path, wanted).sample(path, None)
    elif isinstance(source, Sampled):
        sample = RecordSample(source.scan(None))
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        sample = RecordSample(scan_records(source, None))
    elif hasattr(source, "scan_sample"):  # a query
        sample, name = RecordSample(source.scan_sample()), source.label
    elif hasattr(source, "columns") or hasattr(source, "__arrow_c_stream__"):
        sample = RecordSample(scan_frame(source, None))
    else:
        raise Error(
            f"infer takes a path, a DataFrame, a list of dicts or a live input's sample(), not {type(source).__name__}."
        )
    if not sample.columns or not (sample.count or empty or sample.kind == "typed"):
        why = f": {sample.refused[0].reason}" if sample.refused else ". Declare its fields."
        raise Error(f"there are no records to infer the definition {name!r} from{why}")
    return sample, name


def _find(name: str, option: str, sample: RecordSample) -> str:
    found = match_names([name], sample.columns)
    if not found:
        names = [*sample.columns, *(path for path, _ in all_members(sample.columns))]
        raise Error(f"{option}: there is no field {name!r}. {suggest(str(name), names)}")
    return str(found[name])


def _callers_spelling(sample: RecordSample, roles: Mapping[str, str], choices: Mapping[str, Any]) -> dict[str, str]:
    """Return the field's name for each column."""
    named = [*(("fields", column) for column in choices), *roles.items()]
    return {column: column for column in sample.columns} | {
        _find(column, option, sample): column for option, column in named
    }


def _field(name: str, column: Column, kind: str, role: str | None, choice: Any, known: Field | None = None) -> Field:
    with about(name):
        if isinstance(choice, Field):
            return choice
        if not isinstance(choice, Mapping | None):
            return Field(type=choice)
        options = dict(choice or {})
        if "type" in options:
            return Field(**options)
        if options.keys() & {"format", "timezone", "time_of_day"} or options.get("unit") in ("s", "ms"):
            return Field(type="date", **options)
        field = Field(type="string") if role == "track_id" else known
        field = field or guess_field(column, kind, options.get("nulls", ()))
        if role is None and field.label == "string" and not known and "nulls" not in options:
            field = with_null_marks(column, kind) or field
        if role is None and options.keys() & {"decimal", "thousands"}:
            role = "x"
        if role in ROLE_TYPES and field.label not in ROLE_TYPES[role]:
            field = Field(type=ROLE_TYPES[role][0])
            field = with_shape(field, column) if role == "geometry" else field
        return field.copy(**options)


def _as_found(sample: RecordSample, column: str) -> Field:
    """Return the field for a column that has no role and no choices. One that cannot be typed is text."""
    role = "geometry" if column in sample.geometries else None
    with suppress(Error):
        field = _field(column, sample.columns[column], sample.kind, role, None, sample.stated.get(column))
        return field.copy(crs=crs) if (crs := sample.geometries.get(column)) else field
    return Field("string")


def _check_some_convert(role: str, name: str, column: Column, field: Field) -> None:
    values, problems = convert_raw(column, field)
    if problems and values.null_count == len(values):
        raise Error(f"{role}: no value of {name!r} can be read. {problems.reasons[0]}")


READERS["records"] = infer_definition
