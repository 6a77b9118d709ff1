"""Numbers from text and from other numbers, with nothing cut off or wrapped round."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import Converted, Flags, are_finite, flags, lost, matching, null_where
from geostreamz.events.field import WHOLE_TYPES, Field

NOT_A_NUMBER = r"(?i)^[+-]?nan$"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
_ZERO_LED = r"^0[0-9]+$"
_EXACT_DOUBLES = 2.0**53
# Spreadsheets write no-break spaces and curly apostrophes between thousands.
_THOUSANDS = {",": ",", ".": r"\.", " ": "[ \u00a0\u202f]", "'": "['\u2019]"}


def without_marks(texts: pa.Array, decimal: str, thousands: str | None) -> pa.Array:
    """Respell numbers with a decimal point and no other mark. Null where a mark is out of place."""
    if thousands:
        mark = _THOUSANDS[thousands]
        grouped = matching(texts, rf"^[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+(?:[{decimal}][0-9]*)?$")
        texts = pc.replace_substring_regex(null_where(texts, matching(texts, mark) & ~grouped), mark, "")
    if decimal == ",":
        texts = pc.replace_substring(null_where(texts, flags(pc.match_substring(texts, "."))), ",", ".")
    return texts


def parse_doubles(texts: pa.Array) -> pa.Array:
    """Return trimmed texts as doubles, null where one is not a finite number."""
    try:
        doubles = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = pc.replace_substring(texts, "\u2212", "-")
        doubles = null_where(texts, ~matching(texts, _NUMBER)).cast(pa.float64())
    return _finite(doubles)


def zero_led(texts: pa.Array) -> Flags:
    """Tell which texts are whole numbers with a zero in front."""
    led = flags(pc.starts_with(texts, "0"))
    return matching(texts, _ZERO_LED) if led.any() else led


def to_numbers(values: pa.Array, field: Field) -> Converted:
    """Convert trimmed text, numbers or booleans to a number field."""
    whole = field.type in WHOLE_TYPES
    if values.type == pa.string():
        texts = without_marks(values, field.decimal, field.thousands)
        texts = texts if field.leading_zeros else null_where(texts, zero_led(texts))
        numbers = _parse_longs(texts) if whole else parse_doubles(texts)
    elif pa.types.is_floating(values.type):
        numbers = _as_longs(values.cast(pa.float64()), 2.0**63) if whole else values
    else:
        numbers = values
    kind = field.arrow_type
    result = _narrowed(numbers, kind) if whole else _finite(numbers.cast(kind, safe=False))
    return result, lost(values, result, lambda value: _why(value, field))


def _finite(numbers: pa.Array) -> pa.Array:
    return numbers if are_finite(numbers) else null_where(numbers, ~flags(pc.is_finite(numbers)))


def _as_longs(doubles: pa.Array, limit: float) -> pa.Array:
    numbers = doubles.to_numpy(zero_copy_only=False)
    fits = (np.abs(numbers) < limit) & (numbers == np.floor(numbers))
    return pa.array(np.where(fits, numbers, 0).astype(np.int64), mask=~fits)


def _parse_longs(texts: pa.Array) -> pa.Array:
    # Arrow's own integer parser reads "0x10" as 16 and refuses "12.0".
    longs = _as_longs(parse_doubles(texts), _EXACT_DOUBLES)
    if longs.null_count == texts.null_count:
        return longs
    digits = pc.replace_substring_regex(texts, r"^(?:\+|(-))?0*([0-9]+)(?:\.0*)?$", r"\1\2")
    exact = null_where(digits, ~matching(digits, r"^-?[0-9]{1,19}$")).cast(pa.decimal128(19))
    low, high = (pa.scalar(str(end)).cast(exact.type) for end in (-(2**63), 2**63 - 1))
    beyond = flags(pc.or_(pc.less(exact, low), pc.greater(exact, high)))
    return pc.coalesce(longs, null_where(exact, beyond).cast(pa.int64()))


def _narrowed(integers: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return integers.cast(kind)
    except pa.ArrowInvalid:
        limits, numbers = np.iinfo(kind.to_pandas_dtype()), integers.fill_null(0).to_numpy()
        return null_where(integers, (numbers < limits.min) | (numbers > limits.max)).cast(kind)


def _why(value: Any, field: Field) -> str:
    if isinstance(value, str):
        if not field.leading_zeros and re.match(_ZERO_LED, value):
            return "would lose its leading zero as a number. Make the field a string, or set its 'leading_zeros'."
        text = value.replace(field.thousands or "\0", "").replace(field.decimal, ".")
        if not re.match(_NUMBER, text) or (text != value and field.thousands) or field.decimal != ".":
            hint = " Check the field's 'decimal' and 'thousands'." if re.search(r"\d[,.' ]\d", value) else ""
            return f"is not a {'whole ' if field.type in WHOLE_TYPES else ''}number.{hint}"
        value = float(text)
    if math.isinf(value):
        return "is not a finite number."
    if value != int(value):
        return "is not a whole number. Make the field a double."
    return f"is too large for the type {field.type}."
