"""Any Arrow column or list of Python values, converted to the type of a field."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.columns import (
    Converted,
    are_finite,
    as_groups,
    as_lists,
    empty_as_null,
    flags,
    is_list,
    list_lengths,
    lost,
    matching,
    merged,
    null_where,
    plain,
    quoted,
    trimmed,
)
from geostreamz.events.convert.dates import from_zoned_text, to_dates
from geostreamz.events.convert.geometries import NOT_A_GEOMETRY, as_wkb, is_point_type, to_geometries
from geostreamz.events.convert.numbers import NOT_A_NUMBER, parse_doubles, to_numbers, without_marks, zero_led
from geostreamz.events.convert.texts import as_seconds, as_text, object_as_json
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import match_names, spellings, values_under
from geostreamz.events.problems import NO_PROBLEMS, Problems

_DIGITS_OF_A_DOUBLE = 15
_ARROW_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_(), bytes: pa.binary()}
_LISTS = (list, tuple, np.ndarray)
_UNFIT = (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException)
_TRUE, _FALSE = pa.array(["true", "t", "yes", "y", "1"]), pa.array(["false", "f", "no", "n", "0"])


def convert(values: pa.Array, field: Field) -> tuple[pa.Array, Problems]:
    """Convert a column to `field.arrow_type`. A value that will not convert is null, and a problem.

    The result for a row never depends on the other rows.

    Examples
    --------
    >>> speeds, problems = convert(pa.array(["12.5", "", "fast"]), Field("double"))
    >>> speeds.to_pylist(), problems.reasons
    ([12.5, None, None], ["'fast' is not a number."])
    """
    if isinstance(values, pa.DoubleArray) and field.label == "double" and not field.nulls and are_finite(values):
        return values, NO_PROBLEMS
    values = plain(values)
    kind = values.type
    if not field.many and field.type != "group":
        if field.type == "geometry" and pa.types.is_nested(kind) and not is_point_type(kind):
            return convert_objects(values.to_pylist(), field)
        return _convert_scalars(values, field)
    if field.many and is_list(kind):
        return as_lists(convert(values.flatten(), item_of(field)), list_lengths(values), flags(values.is_null()))
    if not field.many and pa.types.is_struct(kind):
        members = field.fields or {}
        columns = dict(zip([member.name for member in kind], values.flatten(), strict=True))
        found = {name: columns[source] for name, source in match_names(members, columns).items()}
        absent = pa.nulls(len(values))
        converted = {name: convert(found.get(name, absent), member) for name, member in members.items()}
        return as_groups(converted, flags(values.is_null()))
    if pa.types.is_map(kind):
        return convert_objects([None if pairs is None else dict(pairs) for pairs in values.to_pylist()], field)
    return convert_objects(values.to_pylist(), field) if kind == pa.string() else _refuse_all(values, field)


def can_convert(source: Field, target: Field) -> bool:
    """Tell whether some values of `source` convert to `target`. Geometry never changes its CRS here."""
    if "string" in (source.label, target.label):
        return True
    if source.many or target.many:
        return source.many and target.many and can_convert(item_of(source), item_of(target))
    if source.fields and target.fields:
        shared = match_names(target.fields, source.fields)
        return bool(shared) and all(
            can_convert(source.fields[found], target.fields[name]) for name, found in shared.items()
        )
    if target.type == "geometry":
        return source.crs == target.crs if source.type == "geometry" else is_point_type(source.arrow_type)
    if target.type == "date":
        return source.type in ("date", *NUMBER_TYPES)
    return {source.type, target.type} <= {"boolean", *NUMBER_TYPES}


def field_for(arrow_type: pa.DataType) -> Field:
    """Return the field that holds values of an Arrow type. Bytes are taken for WKB; odd types are text."""
    kind = arrow_type
    if pa.types.is_dictionary(kind):
        return field_for(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return field_for(kind.storage_type)
    if is_list(kind):
        item = field_for(kind.value_type)
        return Field(type="string", many=True) if item.many else item.copy(many=True)
    if pa.types.is_struct(kind) and kind.num_fields:
        return Field(type="group", fields={member.name: field_for(member.type) for member in kind})
    if pa.types.is_integer(kind):
        bits = kind.bit_width + pa.types.is_unsigned_integer(kind)
        return Field(type="short" if bits <= 16 else "integer" if bits <= 32 else "long")
    if pa.types.is_floating(kind):
        return Field(type="double" if kind == pa.float64() else "float")
    if pa.types.is_decimal(kind):
        return Field(type="string" if kind.scale == 0 and kind.precision > _DIGITS_OF_A_DOUBLE else "double")
    if pa.types.is_duration(kind):
        return Field(type="double")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Field(type="date")
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return Field(type="geometry")
    return Field(type="boolean" if kind == pa.bool_() else "string")


def convert_objects(values: Sequence[Any], field: Field) -> Converted:
    """Convert Python values as `convert` converts an Arrow array."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and not field.many and field.type != "group" and kinds <= _ARROW_TYPES.keys():
        try:
            return convert(pa.array(values, _ARROW_TYPES[next(iter(kinds))]), field)
        except (OverflowError, UnicodeError):
            pass
    rows_by_kind: dict[type, list[int]] = {}
    for row, value in enumerate(values):
        rows_by_kind.setdefault(type(value), []).append(row)
    parts = [
        (np.array(rows), _of_one_type([values[row] for row in rows], kind, field))
        for kind, rows in rows_by_kind.items()
        if not is_null_type(kind)
    ]
    return merged(parts, len(values), field.arrow_type)


def is_null_type(kind: type) -> bool:
    """Tell whether a type is that of None, or of pandas' NA or NaT."""
    return kind.__name__ in ("NoneType", "NAType", "NaTType")


def item_of(field: Field) -> Field:
    """Return the field of one item of a list field."""
    return field.copy(many=False)


def _of_one_type(values: list[Any], kind: type, field: Field) -> Converted:
    if field.many or field.type == "group":
        return _nested(values, kind, field)
    if issubclass(kind, shapely.Geometry):
        return _convert_scalars(as_wkb(np.array(values, object)), field)
    if issubclass(kind, (Mapping, *_LISTS)):
        if field.type == "geometry":
            return _geometries(values, field)
        if field.type == "string":
            return _simplified(values, field, lambda value: pa.scalar(object_as_json(value)).as_py())
    elif issubclass(kind, datetime):
        return _split(values, field, lambda value: value.utcoffset() is None, _datetimes)
    elif issubclass(kind, int) and kind is not bool:
        return _split(values, field, lambda value: -(2**63) <= value < 2**63, _integers)
    elif issubclass(kind, Decimal):
        return _simplified(values, _unmarked(field), _decimal_text)
    elif issubclass(kind, str | UUID):
        return _simplified(values, field, lambda value: str(value).encode().decode())
    elif issubclass(kind, float | bool | bytes | bytearray | date | time | timedelta | np.generic):
        try:
            return _convert_scalars(pa.array(values), field)
        except _UNFIT:
            if len(values) > 1:
                parts = [(np.array([row]), _of_one_type([one], kind, field)) for row, one in enumerate(values)]
                return merged(parts, len(values), field.arrow_type)
    elif field.type == "string":
        return _simplified(values, field, lambda value: str(value).encode().decode())
    return _simplified(values, field, _refuse)


def _nested(values: list[Any], kind: type, field: Field) -> Converted:
    present = np.zeros(len(values), bool)
    if field.many and issubclass(kind, _LISTS):
        values = [np.atleast_1d(value) for value in values] if kind is np.ndarray else values
        items = convert_objects(list(chain.from_iterable(values)), item_of(field))
        return as_lists(items, np.array([len(value) for value in values]), present)
    if not field.many and issubclass(kind, Mapping):
        members = field.fields or {}
        keys = spellings(members, set(chain.from_iterable(values)))
        columns = {name: convert_objects(values_under(values, name, keys[name]), members[name]) for name in members}
        return as_groups(columns, present)

    def decoded(value: Any) -> Any:
        if value in field.nulls or (isinstance(value, float | np.floating) and np.isnan(value)):
            return None
        if not isinstance(value, str):
            raise TypeError
        inner = json.loads(value.strip() or "null")
        return inner if inner is None or isinstance(inner, list if field.many else dict) else _refuse(inner)

    return _simplified(values, field, decoded)


def _geometries(values: list[Any], field: Field) -> Converted:
    def coordinates(value: Any) -> Any:
        if isinstance(value, Mapping):
            if value.get("type") == "Point":
                value = value.get("coordinates")
            elif "x" in value and "y" in value:
                value = [value["x"], value["y"], value.get("z")]
            else:
                return None
        numbers = isinstance(value, _LISTS) and all(
            isinstance(axis, float) or axis is None or (type(axis) is int and abs(axis) < 2**53) for axis in value
        )
        return (*value, None)[:3] if numbers and len(value) > 1 else None

    found = [coordinates(value) for value in values]
    is_point = np.array([point is not None for point in found])
    axes = np.array([point for point in found if point is not None], np.float64).reshape(-1, 3)
    points = pa.StructArray.from_arrays([pa.array(axis) for axis in axes.T], list("xyz"))
    others = np.flatnonzero(~is_point)
    parts = [
        (np.flatnonzero(is_point), _convert_scalars(points, field)),
        (others, _simplified([values[row] for row in others], field, lambda value: json.dumps(value, default=list))),
    ]
    return merged(parts, len(values), field.arrow_type)


def _datetimes(values: list[Any], naive: bool, field: Field) -> Converted:
    try:
        times = pa.array(values, pa.timestamp("us", None if naive else "UTC"))
    except _UNFIT:
        return _simplified(values, field, lambda value: (value if naive else value.astimezone(UTC)).isoformat())
    return _convert_scalars(times, field)


def _integers(values: list[Any], are_longs: bool, field: Field) -> Converted:
    return _convert_scalars(pa.array(values, pa.int64()), field) if are_longs else _simplified(values, field, str)


def _decimal_text(value: Decimal) -> str | None:
    whole = value.is_finite() and value.adjusted() < 40 and value == value.to_integral_value()
    return None if value.is_nan() else str(int(value) if whole else value)


def _split(
    values: list[Any], field: Field, test: Callable[[Any], bool], convert: Callable[[list[Any], bool, Field], Converted]
) -> Converted:
    passed = np.array([test(value) for value in values])
    parts = [
        (rows, convert([values[row] for row in rows], answer, field))
        for answer in (True, False)
        if len(rows := np.flatnonzero(passed == answer))
    ]
    return merged(parts, len(values), field.arrow_type)


def _refuse(_: Any) -> Any:
    raise TypeError


def _simplified(values: list[Any], field: Field, simplify: Callable[[Any], Any]) -> Converted:
    """Convert what `simplify` makes of each value. Where it fails, the value is a problem."""
    simpler, rows, reasons = [], [], []
    for row, value in enumerate(values):
        try:
            simpler.append(simplify(value))
        except _UNFIT:
            simpler.append(None)
            rows.append(row)
            reasons.append(f"{quoted(value)} {_wrong_kind(field)}".encode(errors="backslashreplace").decode())
    result, problems = convert_objects(simpler, field)
    return result, Problems.first_of([Problems(np.array(rows), reasons) if rows else NO_PROBLEMS, problems])


def _convert_scalars(values: pa.Array, field: Field) -> Converted:
    """Convert a column to a field that holds one value. Null codes and empty text become null."""
    values = plain(values)
    if values.type == pa.string() and not field.nulls and (cast := _cast_as_they_are(values, field)):
        return cast, NO_PROBLEMS
    if pa.types.is_decimal(values.type):
        values, field = as_text(values), _unmarked(field)
    if pa.types.is_duration(values.type) and field.type in NUMBER_TYPES:
        values = as_seconds(values)
    if values.type == pa.string():
        values = empty_as_null(values) if field.type == "string" else trimmed(values)
    values = without_codes(values, field)
    if values.null_count == len(values):
        return pa.nulls(len(values), field.arrow_type), NO_PROBLEMS
    result, problems = _converted(values, field)
    if problems and values.type == pa.string():
        real = (~matching(values.take(problems.rows), NOT_A_NUMBER)).nonzero()[0]
        problems = Problems(problems.rows[real], [problems.reasons[index] for index in real.tolist()])
    return result, problems


def type_as_spelt(column: pa.Array | list[Any], field: Field) -> pa.DataType | None:
    """Return the field's Arrow type, if a reader may parse more texts like these into it, and change no result.

    That holds while `convert` finds no problem in what the reader gives. A problem's message needs the text.
    """
    is_text = isinstance(column, pa.StringArray) and column.null_count < len(column)
    is_plain = not (field.many or field.nulls or field.time_of_day) and field.leading_zeros
    cast = is_text and is_plain and _cast_as_they_are(pc.drop_null(column[:100]), field)
    return cast.type if cast else None


def _cast_as_they_are(texts: pa.Array, field: Field) -> pa.Array | None:
    """Return numbers or times that are all sound and spelt as Arrow reads them, as most are."""
    with suppress(pa.ArrowInvalid):
        if field.type == "double" and not has_marks(field) and (field.leading_zeros or not zero_led(texts).any()):
            doubles = texts.cast(pa.float64())
            return doubles if are_finite(doubles) else None
        if field.type == "date" and not field.format:
            return from_zoned_text(texts)
    return None


def has_marks(field: Field) -> bool:
    """Tell whether a field's numbers are spelt with more than a decimal point."""
    return field.decimal != "." or field.thousands is not None


def _unmarked(field: Field) -> Field:
    """Return the field for numbers that we have spelt ourselves."""
    return field.copy(decimal=".", thousands=None) if has_marks(field) else field


def without_codes(values: pa.Array, field: Field) -> pa.Array:
    """Return the values with null for each of the field's null codes."""
    if not field.nulls:
        return values
    codes = pa.array([str(code).strip() for code in field.nulls])
    numeric_codes = parse_doubles(codes).drop_null()
    if pa.types.is_floating(values.type):
        return null_where(values, flags(pc.is_in(values, numeric_codes.cast(values.type, safe=False))))
    if values.type != pa.string() and not pa.types.is_integer(values.type):
        if pa.types.is_temporal(values.type) and field.type == "date":
            dates = to_dates(codes, field)[0].drop_null()
            return null_where(values, flags(pc.is_in(to_dates(values, field)[0], dates)))
        return values
    texts = pc.utf8_trim_whitespace(values.cast(pa.string()))
    coded = flags(pc.is_in(texts, pa.concat_arrays([codes, as_text(numeric_codes)])))
    # 511 also stands for "511.0". Past 2**53 a double would take a code's neighbours for the code.
    small = numeric_codes.filter(pc.less(pc.abs(numeric_codes), 2.0**53))
    if len(small) and field.type in NUMBER_TYPES:
        numbers = parse_doubles(without_marks(texts, field.decimal, field.thousands))
        coded = coded | flags(pc.is_in(numbers, small))
    return null_where(values, coded)


def _refuse_all(values: pa.Array, field: Field) -> Converted:
    """Make a problem of every value, as being of the wrong kind for the field."""
    nulls = pa.nulls(len(values), field.arrow_type)
    return nulls, lost(values, nulls, lambda _: _wrong_kind(field))


def _wrong_kind(field: Field) -> str:
    """Return the end of a sentence about a value that is nothing like what the field holds."""
    if field.label == "geometry":
        return NOT_A_GEOMETRY
    return f"is not a {'number' if field.label in NUMBER_TYPES else field.label}."


def _converted(values: pa.Array, field: Field) -> Converted:
    kind = values.type
    text, number = kind == pa.string(), pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if field.type == "string":
        if pa.types.is_floating(kind):
            texts = as_text(null_where(values, flags(pc.is_inf(values))))
            return texts, lost(values, texts, lambda _: "is not a finite number.")
        texts = as_text(values)
        return texts, lost(values, texts, lambda _: "cannot be written as text.")
    if field.type in NUMBER_TYPES and (text or number or kind == pa.bool_()):
        return to_numbers(values, field)
    if field.type == "date" and (text or number or pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return to_dates(values, field)
    if field.type == "geometry" and (text or kind == pa.binary() or is_point_type(kind)):
        return to_geometries(values, field)
    if field.type == "boolean" and kind == pa.bool_():
        return values, NO_PROBLEMS
    if field.type == "boolean" and (text or number):
        words = pc.ascii_lower(as_text(values))
        true, false = flags(pc.is_in(words, _TRUE)), flags(pc.is_in(words, _FALSE))
        booleans = pa.array(true, mask=~(true | false))
        return booleans, lost(values, booleans, lambda _: "is not true or false.")
    return _refuse_all(values, field)
