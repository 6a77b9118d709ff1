"""Columns of single values, converted to any field that is not a list or a group."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import (
    Converted,
    are_finite,
    empty_as_null,
    flags,
    lost,
    matching,
    null_where,
    plain,
    trimmed,
)
from geostreamz.events.convert.dates import from_zoned_text, to_dates
from geostreamz.events.convert.geometries import NOT_A_GEOMETRY, is_point_type, to_geometries
from geostreamz.events.convert.numbers import NOT_A_NUMBER, parse_doubles, to_numbers, without_marks
from geostreamz.events.convert.texts import as_seconds, as_text
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.problems import NO_PROBLEMS, Problems

_TRUE, _FALSE = pa.array(["true", "t", "yes", "y", "1"]), pa.array(["false", "f", "no", "n", "0"])


def convert_scalars(values: pa.Array, field: Field) -> Converted:
    """Convert a column to a field that holds one value. Null codes and empty text become null."""
    values = plain(values)
    if values.type == pa.string() and not field.nulls and (cast := _cast_as_they_are(values, field)):
        return cast, NO_PROBLEMS
    if pa.types.is_decimal(values.type):
        values, field = as_text(values), unmarked(field)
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


def _cast_as_they_are(texts: pa.Array, field: Field) -> pa.Array | None:
    """Return numbers or times that are all sound and spelt as Arrow reads them, as most are."""
    with suppress(pa.ArrowInvalid):
        if field.type == "double" and not has_marks(field):
            doubles = texts.cast(pa.float64())
            return doubles if are_finite(doubles) else None
        if field.type == "date" and not field.format:
            return from_zoned_text(texts)
    return None


def has_marks(field: Field) -> bool:
    """Tell whether a field's numbers are spelt with more than a decimal point."""
    return field.decimal != "." or field.thousands is not None


def unmarked(field: Field) -> Field:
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


def refuse_all(values: pa.Array, field: Field) -> Converted:
    """Make a problem of every value, as being of the wrong kind for the field."""
    nulls = pa.nulls(len(values), field.arrow_type)
    return nulls, lost(values, nulls, lambda _: wrong_kind(field))


def wrong_kind(field: Field) -> str:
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
    return refuse_all(values, field)
