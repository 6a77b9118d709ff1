"""Typed columns with a header, as a DataFrame, an Arrow table and a Parquet file have them."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import plain
from geostreamz.events.convert.texts import as_json_objects
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field, crs_name
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import (
    Column,
    RawColumns,
    RejectedRecord,
    axes_from_geometry,
    by_position,
    check_same_crs,
    convert_raw,
    places_in_header,
    take_raw,
)
from geostreamz.messages import Error

_POINT = Field(type="geometry", shape="point_z")


def raw_table(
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
    places = places_in_header(labels, [name for name in definition.fields if name not in axes])
    for name, place in places.items():
        if definition[name].type == "geometry":
            check_same_crs(geometries.get(names[place]), definition[name].crs, names[place])
    columns = {name: column(place) for name, place in places.items()}
    unknown = [name for place, name in enumerate(names) if place not in places.values() and name != main]
    if not (main and axes):
        return RawColumns(columns, positions, record, "typed", unknown=unknown)
    check_same_crs(geometries[main], definition.crs, main)
    return with_axes(RawColumns(columns, positions, record, "typed", unknown=unknown), column(names.index(main)), axes)


def with_axes(raw: RawColumns, geometry: Column, axes: Mapping[str, str]) -> RawColumns:
    """Fill coordinate fields from a column of points. A record with another geometry is refused."""
    points, problems = convert_raw(geometry, _POINT)
    columns = {**raw.columns, **{name: pc.struct_field(points, axis) for name, axis in axes.items()}}
    sound = problems.sound_rows(len(points))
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


def raw_arrow(table: pa.Table | pa.RecordBatch, definition: Definition | None, first: int) -> RawColumns:
    """Return Arrow data as raw columns, heeding GeoParquet metadata."""
    # pandas saves an index that has no name under such a name.
    table = table.select([at for at, name in enumerate(table.schema.names) if not name.startswith("__index_level_")])
    names, texts = table.schema.names, list[pa.Array]()

    def record(row: int) -> str:
        if not texts:
            texts.append(as_json_objects(zip(names, table.columns, strict=True), {}, table.num_rows))
        return str(texts[0][row].as_py())

    positions = np.arange(first, first + table.num_rows)
    geometries = _geometry_columns(table.schema)
    return raw_table(names, lambda place: plain(table.column(place)), geometries, definition, positions, record)


def _geometry_columns(schema: pa.Schema) -> dict[str, str | None]:
    if b"geo" not in (schema.metadata or {}):
        return {}
    try:
        geo = json.loads(schema.metadata[b"geo"])
        columns = {geo["primary_column"]: None} | geo["columns"]
        stated = {name: (column["encoding"], column.get("crs", WGS84)) for name, column in columns.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Error("the GeoParquet metadata is damaged. Save the file again.") from None
    found = {}
    for name, (encoding, crs) in stated.items():
        if name in schema.names:
            if encoding not in ("WKB", "point"):
                raise Error(f"{name!r} has the geometry encoding {encoding!r}. Save it as WKB.")
            found[name] = crs and crs_name(json.dumps(crs) if isinstance(crs, dict) else crs)
    return found
