"""A few rows of Python values, converted without a call to Arrow for each field, which would cost far more.

It takes only values that are beyond doubt. `values.convert` has the rules, and takes all the others.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.convert.dates import FIRST_MILLISECONDS, LAST, PER_UNIT
from geostreamz.events.convert.numbers import parse_doubles
from geostreamz.events.convert.values import has_marks
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import NUMBER_TYPES, WHOLE_TYPES, Field, half_turn

MOST_ROWS = 16
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,20})?").fullmatch
_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:[0-5]\d)?", re.ASCII).fullmatch
_LARGEST = 1e15  # a double holds every whole number up to this
_EPOCH, _NAIVE_EPOCH, _MICROSECOND = (
    datetime(1970, 1, 1, tzinfo=UTC),
    datetime.fromisoformat("1970-01-01"),
    timedelta.resolution,
)

Reader = Callable[[Any], Any]
"""Returns a value that is not None as Arrow is to hold it, or raises `ValueError` if it is not a usual one."""
_Readers: TypeAlias = tuple[list[Reader], pa.StructType, int | None, list[tuple[int, float]]]
_known: dict[int, tuple[Definition, _Readers]] = {}  # by identity, since to hash or compare a definition is slow
_MOST_DEFINITIONS, _NONE = 256, (None, None)


def usual_rows(
    columns: Mapping[str, Any], count: int, definition: Definition, latest: int | None = None
) -> pa.RecordBatch | None:
    """Return lists of values as typed rows, or None if they are many, or any is not usual for its field or its role.

    A usual time is there, and not after `latest`. A usual position is well within the globe, or has no such bounds.
    """
    if not 0 < count <= MOST_ROWS or set(map(type, columns.values())) != {list}:
        return None
    readers, kind, time, axes = _known.get(id(definition), _NONE)[1] or _readers(definition)
    absent: Sequence[None] = [None] * count
    try:
        rows: list[tuple[Any, ...]] = [
            tuple([None if value is None else read(value) for read, value in zip(readers, row, strict=True)])
            for row in zip(*[columns.get(name, absent) for name in definition.fields], strict=True)
        ]
        for row in rows:
            if time is not None and (row[time] is None or (latest is not None and row[time] > latest)):
                return None
            for axis, most in axes:
                if abs(row[axis] or 0) > most:
                    return None
        return pa.RecordBatch.from_struct_array(pa.array(rows, kind, from_pandas=False))
    except ValueError:
        return None


def _readers(definition: Definition) -> _Readers:
    """Return a reader for each field, the type of a row, the time's place, and the place and the limit of x and y."""
    names, axes = list(definition.fields), []
    if isinstance(role := definition.geometry, Coordinates) and (most := half_turn(role.crs)):
        axes = [(names.index(role.x), most - 1e-4), (names.index(role.y), most / 2 - 1e-4)]  # a float may round up
    time = names.index(definition.time) if definition.time else None
    found = list(map(_reader, definition.fields.values())), pa.struct(definition.arrow_schema), time, axes
    if len(_known) >= _MOST_DEFINITIONS:
        _known.clear()
    _known[id(definition)] = definition, found
    return found


def _reader(field: Field) -> Reader:
    if field.label in NUMBER_TYPES and not (field.nulls and field.type == "float"):
        return _number_reader(field)
    if field.nulls or field.format:
        return _missing
    readers = {"string": _text, "boolean": _boolean, "date": _date_reader(field)}
    return readers.get(field.label, _missing)


def _missing(value: Any) -> None:
    if not (type(value) is float and math.isnan(value)):
        raise ValueError


def _text(value: Any) -> str | None:
    if type(value) is str:
        return value or None
    if type(value) is int and -_LARGEST < value < _LARGEST:
        return str(value)
    _missing(value)
    return None


def _boolean(value: Any) -> bool | None:
    if type(value) is bool:
        return value
    _missing(value)
    return None


def _number_reader(field: Field) -> Reader:
    whole, reads_text = field.type in WHOLE_TYPES, not has_marks(field)
    limit = min(np.iinfo(field.arrow_type.to_pandas_dtype()).max, _LARGEST) if whole else _LARGEST
    codes = set(parse_doubles(pa.array([str(code).strip() for code in field.nulls], pa.string())).to_pylist())

    def read(value: Any) -> float | None:
        kind = type(value)
        if kind is float and not whole and -limit < value < limit and value not in codes:
            return value  # type: ignore[no-any-return]
        if kind is str and reads_text and (not value or _DECIMAL(value)):
            value = float(value or "nan")
        elif kind is not float and kind is not int:
            raise ValueError
        if -limit < value < limit and value not in codes:
            if not whole:
                return float(value)
            if value % 1 == 0:
                return int(value)
        elif value and value in codes and kind is not str:
            return None
        _missing(value)
        return None

    return read


def _date_reader(field: Field) -> Reader:
    is_utc = field.timezone in (None, "UTC")

    def read(value: Any) -> int | None:
        if type(value) is str and _ISO(value):
            value = datetime.fromisoformat(value)
        kind = type(value)
        if (kind is datetime or (kind is pd.Timestamp and not value.nanosecond)) and 1_700 < value.year < 2_200:
            if kind is pd.Timestamp and (is_utc or value.tzinfo):  # its own subtraction is slow
                return int(value.value // 1000)
            if value.utcoffset() is not None:
                return int((value - _EPOCH) // _MICROSECOND)
            if is_utc:
                return int((value - _NAIVE_EPOCH) // _MICROSECOND)
        elif (kind is int or kind is float) and 0 < value < _LARGEST:
            scale = PER_UNIT[field.unit or ("s" if value < FIRST_MILLISECONDS else "ms")]
            if value * scale < LAST / 2:
                return int(value) * scale + round(float(value % 1 * scale))
        elif kind is str and not value:
            return None
        _missing(value)
        return None

    return read
