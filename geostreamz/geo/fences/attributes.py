"""The attributes of fences, in the few types that every fence file can store."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers
from geostreamz.events.convert.dates import refuse_bare_year
from geostreamz.events.convert.values import convert, field_for
from geostreamz.events.field import DATE, Field
from geostreamz.messages import Error

ACTIVE_FROM, ACTIVE_UNTIL = RANGE = ("active_from", "active_until")
FLOOR, CEILING = HEIGHTS = ("floor", "ceiling")
HOURS, TIMEZONE = "hours", "timezone"
LIMITS = (*RANGE, *HEIGHTS, HOURS, TIMEZONE)
"""The attributes that say when a fence is active, and between which heights."""


def as_text(value: Any) -> str | None:
    """Return a value as a name: whole numbers have no ``.0``, and lists and mappings are JSON.

    Examples
    --------
    >>> [as_text(value) for value in (7.0, 7.5, "007", float("nan"), [1, 2])]
    ['7', '7.5', '007', None, '[1, 2]']
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if pd.isna(value) is True:
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def as_column(values: Any) -> pa.Array:
    """Return values as booleans, longs, doubles or dates where all are such, and else as text."""
    try:
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if (typed := _typed(column)) is not None:
            return typed
    except (pa.ArrowException, OverflowError, TypeError):
        pass  # Values of several types, or too large for their type.
    plain = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
    return pa.array([as_text(value) for value in plain], pa.string())


def _typed(column: pa.Array) -> pa.Array | None:
    kind = column.type
    if pa.types.is_boolean(kind):
        return column
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return column.cast(pa.string())
    if pa.types.is_integer(kind):
        return column.cast(pa.int64())
    # A double would round a long id, so that stays text.
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and field_for(kind).type == "double"):
        numbers = column.cast(pa.float64())
        return pc.if_else(pc.is_finite(numbers), numbers, None)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        # A GeoPackage keeps milliseconds.
        return pc.floor_temporal(column.cast(DATE, safe=False), unit="millisecond")
    return None


def spliced(name: str, column: pa.Array, position: int, values: Sequence[Any]) -> pa.Array:
    """Return a column with the value at `position` replaced by none or one; past the end, appended."""
    before, new, after = column[:position], as_column(values), column[position + 1 :]
    if new.null_count == len(new):
        kind = column.type
    elif before.null_count + after.null_count == len(before) + len(after):
        kind = column.type if (column.type, new.type) == (pa.float64(), pa.int64()) else new.type
    elif {column.type, new.type} == {pa.int64(), pa.float64()}:
        kind = pa.float64()
    elif column.type == new.type:
        kind = new.type
    else:
        other = pa.concat_arrays([before, after]).drop_null()[0].as_py()
        raise Error(
            f"the attribute {name!r} holds values such as {other!r}, so it cannot hold {values[0]!r}. "
            "Give a value of the same type, or use another attribute."
        )
    return pa.concat_arrays(
        [
            pa.nulls(len(piece), kind) if piece.null_count == len(piece) else piece.cast(kind, safe=False)
            for piece in (before, new, after)
        ]
    )


def as_limits(name: str, values: pa.Array) -> pa.Array:
    """Return the values of `ACTIVE_FROM` or `ACTIVE_UNTIL` as dates. An empty one is no limit."""
    refuse_bare_year(name, () if pa.types.is_timestamp(values.type) else map(as_text, values.unique().to_pylist()))
    dates, problems = convert(values, Field("date"))
    if problems:
        raise Error(f"{name}: {problems.reasons[0]}")
    return pc.floor_temporal(dates, unit="millisecond")


def distinct_texts(column: pa.Array) -> tuple[list[str], Integers]:
    """Return a column's distinct values as trimmed text, which is empty for null, and each row's place among them."""
    encoded = column.dictionary_encode(null_encoding="encode")
    texts = [(as_text(value) or "").strip() for value in encoded.dictionary.to_pylist()]
    return texts, encoded.indices.to_numpy().astype(np.int64)
