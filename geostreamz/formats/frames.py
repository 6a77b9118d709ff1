"""DataFrames and Arrow tables to typed rows, and typed rows to the DataFrames that users see."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.columns import plain
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field, crs_name
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.chunks import SAMPLE_SIZE, Column, RawColumns, TypedRecords, convert_raw
from geostreamz.formats.decode.records import as_objects, check_crs, record_text, type_rows
from geostreamz.formats.decode.tables import raw_arrow, raw_table
from geostreamz.formats.infer.format_detection import settle
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.messages import Error

_NULLABLE = {
    pa.string(): pd.StringDtype(),
    pa.bool_(): pd.BooleanDtype(),
    pa.int16(): pd.Int64Dtype(),
    pa.int32(): pd.Int64Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.float32(): pd.Float64Dtype(),
    pa.float64(): pd.Float64Dtype(),
}


def parse_frame(frame: Any, definition: Definition, *, first: int = 1, latest: int | None = None) -> TypedRecords:
    """Type a DataFrame, a GeoDataFrame, or an Arrow table or batch.

    `first` is the position of the first row. A time after `latest`, in microseconds, is refused.
    """
    return type_rows(raw_frame(frame, definition.as_read, first), definition, latest=latest)


def check_frame(frame: Any, definition: Definition) -> None:
    """Raise an error if the frame lacks a column, or its coordinates cannot be in the definition's CRS."""
    check_crs(next(scan_frame(frame, definition.as_read)).columns, definition.as_read)


def settle_frame(frame: Any, definition: Definition) -> Definition:
    """Return the definition with the spelling of any dates and numbers that the frame holds as text.

    Call it once for a whole frame, and parse each part of the frame with the result.
    """
    spelt = settle(definition.as_read, RecordSample(scan_frame(frame, definition.as_read)))
    if definition.as_read is definition:
        return spelt
    columns = {name: field.column for name, field in definition.fields.items() if field.column}
    return definition.copy(
        fields={name: spelt[columns.get(name, name)].copy(column=columns.get(name)) for name in definition.fields}
    )


def scan_frame(frame: Any, definition: Definition | None) -> Iterator[RawColumns]:
    """Yield a frame in parts, and at least one."""
    _check_is_frame(frame)
    rows = frame.iloc if isinstance(frame, pd.DataFrame) else frame
    for start in range(0, max(len(frame), 1), SAMPLE_SIZE):
        yield raw_frame(rows[start : start + SAMPLE_SIZE], definition, start + 1)


def _check_is_frame(frame: Any) -> None:
    if not isinstance(frame, pd.DataFrame | pa.Table | pa.RecordBatch):
        raise Error(f"expected a DataFrame or an Arrow table, not {type(frame).__name__}.")


def raw_frame(frame: Any, definition: Definition | None, first: int) -> RawColumns:
    """Return a frame's columns, a named index among them, as raw columns."""
    _check_is_frame(frame)
    if not isinstance(frame, pd.DataFrame):
        return raw_arrow(frame, definition, first)
    named = [
        (str(name), frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    named += [(str(name), series) for name, series in frame.items()]
    geometries = {
        name: series.array.crs and crs_name(series.array.crs)
        for name, series in named
        if series.dtype.name == "geometry"
    }
    if geometries and (active := getattr(frame, "active_geometry_name", None)) in geometries:
        geometries = {str(active): None} | geometries
    return raw_table(
        [name for name, _ in named],
        lambda place: _column(named[place][1]),
        geometries,
        definition,
        np.arange(first, first + len(frame)),
        lambda row: record_text({name: series.array[row] for name, series in named}),
    )


def convert_column(series_or_values: Any, field: Field) -> tuple[pa.Array, Problems]:
    """Convert a Series, an array or a list, whose values may be of mixed types."""
    return convert_raw(_column(series_or_values), field)


def _column(values: Any) -> Column:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return plain(values)
    if getattr(values, "ndim", 1) == 1 and hasattr(values, "dtype") and values.dtype.name not in ("object", "geometry"):
        if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
            values = values.astype("string")
        try:
            # Arrow takes numpy's floats without a look at each, and `plain` finds any NaN faster.
            return plain(pa.array(values, from_pandas=values.dtype != np.float64))
        except (pa.ArrowException, TypeError, ValueError):
            pass  # mixed categories, sparse columns and the like are converted value by value
    return list(values)


def to_pandas(data: pa.RecordBatch | pa.Table, definition: Definition) -> pd.DataFrame:
    """Return rows as a DataFrame with nullable dtypes, and Python objects for lists, groups and geometry."""
    columns = {}
    for name, field in definition.fields.items():
        values = data.column(name)
        if field.many or field.type in ("group", "geometry"):
            objects = np.fromiter(as_objects(values, field), object, len(values))
            columns[name] = pd.Series(objects, dtype=object)
        else:
            columns[name] = values.to_pandas(types_mapper=_NULLABLE.get)
    return pd.DataFrame(columns)
