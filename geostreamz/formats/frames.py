"""DataFrames and Arrow tables, such as those of a Parquet file, to typed rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.columns import plain
from geostreamz.events.convert.texts import as_json_objects
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field, crs_name
from geostreamz.events.geoarrow import geometry_columns
from geostreamz.events.names import match_names
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.chunks import (
    SAMPLE_SIZE,
    Column,
    RawColumns,
    TypedRecords,
    axes_from_geometry,
    check_same_crs,
    convert_raw,
    places_in_header,
)
from geostreamz.formats.decode.members import member_columns
from geostreamz.formats.decode.records import check_crs, record_text, type_rows, with_axes
from geostreamz.formats.infer.format_detection import detect_formats
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.messages import Error

_GEOMETRIES = "geostreamz geometries"  # the key in `attrs` for what an Arrow schema said of them
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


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
    spelt = detect_formats(definition.as_read, RecordSample(scan_frame(frame, definition.as_read)))
    if definition.as_read is definition:
        return spelt
    columns = {name: field.column for name, field in definition.fields.items() if field.column}
    return definition.copy(
        fields={name: spelt[columns.get(name, name)].copy(column=columns.get(name)) for name in definition.fields}
    )


def scan_frame(frame: Any, definition: Definition | None) -> Iterator[RawColumns]:
    """Yield a frame in parts, and at least one."""
    frame = frame if isinstance(frame, pa.Table | pa.RecordBatch) else as_pandas(frame)
    _check_is_frame(frame)
    rows = frame.iloc if isinstance(frame, pd.DataFrame) else frame
    for start in range(0, max(len(frame), 1), SAMPLE_SIZE):
        yield raw_frame(rows[start : start + SAMPLE_SIZE], definition, start + 1)


def is_frame(value: Any) -> bool:
    """Tell whether something is a table of pandas or of any library with the Arrow stream interface."""
    if isinstance(value, pd.DataFrame):
        return True
    return hasattr(value, "__arrow_c_stream__") and type(value).__name__ not in ("Series", "GeoSeries", "ChunkedArray")


def as_pandas(value: Any) -> Any:
    """Return a frame of another library, such as Polars or DuckDB, as one of pandas. Anything else stays as it is."""
    if isinstance(value, pd.DataFrame) or not is_frame(value):
        return value
    table = pa.table(value)
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    if geometries := geometry_columns(table.schema):
        frame.attrs[_GEOMETRIES] = geometries
    return frame


def unshared(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy that changes to the frame do not reach, nor its changes the frame, while both exist."""
    return frame.copy(deep=not _COPIES_ON_WRITE)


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
    geometries = {name: crs for name, crs in frame.attrs.get(_GEOMETRIES, {}).items() if name in frame.columns}
    geometries |= {
        name: series.array.crs and crs_name(series.array.crs)
        for name, series in named
        if series.dtype.name == "geometry"
    }
    if geometries and (active := getattr(frame, "active_geometry_name", None)) in geometries:
        geometries = {str(active): None} | geometries
    return _raw_table(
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
        # Arrow takes numpy's numbers without a look at each. numpy and `plain` find any NaT or NaN faster.
        if isinstance(values.dtype, pd.DatetimeTZDtype) and not (times := pd.array(values, copy=False)).isna().any():
            return pa.array(times.asi8).view(pa.timestamp(times.unit, "UTC"))
        try:
            return plain(pa.array(values, from_pandas=values.dtype != np.float64))
        except (pa.ArrowException, TypeError, ValueError):
            pass  # mixed categories, sparse columns and the like are converted value by value
    return list(values)


def _raw_table(
    names: Sequence[str],
    column: Callable[[int], Column],
    geometries: Mapping[str, str | None],
    definition: Definition | None,
    positions: Any,
    record: Callable[[int], str],
) -> RawColumns:
    """Pick a definition's columns from a table, or all of them. The table's geometry can play the role."""
    if definition is None:
        columns = {name: column(place) for name, place in places_in_header(names, None).items()}
        return RawColumns(columns, positions, record, "typed", geometries=geometries)
    main = next(iter(geometries), None)
    axes = axes_from_geometry(definition, names) if main else {}
    labels, role = list(names), definition.geometry
    if main and isinstance(role, str) and role not in match_names(definition.fields, names):
        labels[labels.index(main)] = role
    paths = [name for name in definition.dotted if not match_names([name], labels)]
    members, outer = member_columns(paths, names, lambda name: column(names.index(name)))
    # A member that these rows happen to lack is null, as a missing key is.
    nested = [name for name in paths if name.startswith(tuple(f"{head}." for head in outer))]
    axes = {} if definition.geometry_fields and definition.geometry_fields[0] in members else axes
    places = places_in_header(labels, [name for name in definition.fields if name not in (*axes, *members, *nested)])
    for name, place in places.items():
        if definition[name].type == "geometry":
            check_same_crs(geometries.get(names[place]), definition[name].crs, names[place])
    columns = {name: column(place) for name, place in places.items()} | members
    unknown = [name for place, name in enumerate(names) if place not in places.values() and name not in (main, *outer)]
    if not (main and axes):
        return RawColumns(columns, positions, record, "typed", unknown=unknown)
    check_same_crs(geometries[main], definition.crs, main)
    return with_axes(RawColumns(columns, positions, record, "typed", unknown=unknown), column(names.index(main)), axes)


def raw_arrow(
    table: pa.Table | pa.RecordBatch,
    definition: Definition | None,
    first: int,
    geometries: Mapping[str, str | None] | None = None,
) -> RawColumns:
    """Return Arrow data as raw columns. The CRS of each geometry column is as given, or as GeoParquet states it."""
    # pandas saves an index that has no name under such a name.
    table = table.select([at for at, name in enumerate(table.schema.names) if not name.startswith("__index_level_")])
    names, texts = table.schema.names, list[pa.Array]()

    def record(row: int) -> str:
        if not texts:
            texts.append(as_json_objects(zip(names, table.columns, strict=True), {}, table.num_rows))
        return str(texts[0][row].as_py())

    positions = np.arange(first, first + table.num_rows)
    geometries = geometries or geometry_columns(table.schema)
    return _raw_table(names, lambda place: plain(table.column(place)), geometries, definition, positions, record)
