"""Writes events as the features of a layer that exists, and keeps its extent true."""

import re
import sqlite3
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.connectors.base.table_output import (
    GeometryColumn,
    check_required,
    columns_for,
    main_geometry,
    missing_keys,
    wrong_column_type,
)
from geostreamz.connectors.base.writers import problems_of
from geostreamz.connectors.geopackage.database import Database
from geostreamz.connectors.geopackage.sqlite_process import NAMED, Receipt, quoted
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.columns import flags, joined
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert
from geostreamz.events.field import NUMBER_TYPES, Field, crs_name
from geostreamz.events.problems import Problems
from geostreamz.messages import Error

_TYPES = {"TEXT": "string", "BOOLEAN": "boolean", "DATETIME": "date", "TINYINT": "short", "SMALLINT": "short"}
_TYPES |= {
    "MEDIUMINT": "integer",
    "INT": "long",
    "INTEGER": "long",
    "FLOAT": "double",
    "DOUBLE": "double",
    "REAL": "double",
}
# "GP", version 0, flags (little-endian, an envelope in x and y), and the CRS's number. The envelope follows.
_HEADER = struct.Struct("<2sBBi")


class FeatureTable:
    """The table of a layer that exists. Making one raises an `Error` if the events do not fit the layer."""

    def __init__(self, database: Database, layer: str, key: Sequence[str], context: WriterContext) -> None:
        self._database, self._layer, self._key, self._definition = database, layer, key, context.definition
        about = 'SELECT name, upper(type), "notnull" AND dflt_value ISNULL AND NOT pk FROM pragma_table_info(?)'
        columns = database.query(about, layer)
        self._declared = {name: declared for name, declared, _ in columns}
        self._geometry = geometry = self._find_geometry(context)
        fields = [name for name in self._definition.fields if not geometry or name != geometry.source]
        self._columns = columns_for(fields, self._declared)
        self._targets = {name: self._target(name) for name in fields}
        written = [*self._columns.values(), *([geometry.name] if geometry else [])]
        check_required({name: required for name, _, required in columns}, written)
        self._statements = self._compose(written)
        self._has_extent = geometry is not None and self._can_keep_extent(geometry)
        if key:
            self._index()

    def write(self, batch: Batch, receipt: Receipt | None) -> Problems:
        """Write rows in one transaction, and return those that are refused."""
        converted = [self._values(batch, name) for name in self._columns]
        columns, found = [values for values, _ in converted], [problems for _, problems in converted]
        if self._geometry:
            shapes, problems = self._geometry.shapes(batch)
            columns.append(_blobs(shapes, self._geometry.srid))
            found.append(problems)
        problems = Problems.first_of([missing_keys(batch, self._key), *found])
        sound = problems.valid_rows(len(batch)).tolist()
        columns = [[column[row] for row in sound] for column in columns] if problems else columns
        refused = self._database.write(
            self._layer, self._statements, columns, has_extent=self._has_extent, receipt=receipt
        )
        reasons = {sound[number]: f"the GeoPackage refused it: {reason}." for number, reason in refused.items()}
        return Problems.first_of([problems, problems_of(reasons)])

    def _find_geometry(self, context: WriterContext) -> GeometryColumn | None:
        if not (main := main_geometry(self._definition)):
            return None
        found = self._database.query(
            "SELECT column_name, upper(geometry_type_name), z, m, srs_id, "
            "upper(organization), organization_coordsys_id, definition "
            f"FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id) WHERE {NAMED}",
            self._layer,
        )
        if not found:
            raise Error("it has no geometry, and the events do. Choose another layer.")
        name, kind, heights, measures, srid, authority, code, text = found[0]
        if measures == 1 or (authority != "EPSG" and (text == "undefined" or "Undefined SRS" in text)):
            raise Error(f"it {'demands measures' if measures == 1 else 'has no known CRS'}. Choose another layer.")
        crs = crs_name(f"EPSG:{code}" if authority == "EPSG" else text)
        source = main[0] if main[0] in self._definition else None
        column = GeometryColumn(name, source, main[1], srid, crs, kind, None if heights == 2 else bool(heights))
        column.check(context.notify)
        return column

    def _can_keep_extent(self, geometry: GeometryColumn) -> bool:
        """Readers work out an unknown extent. One that covered only our rows would hide the others."""
        is_known = self._database.query(f"SELECT 1 FROM gpkg_contents WHERE {NAMED} AND min_x NOTNULL", self._layer)
        others = f"SELECT 1 FROM {quoted(self._layer)} WHERE {quoted(geometry.name)} NOTNULL LIMIT 1"
        return bool(is_known or not self._database.query(others))

    def _target(self, name: str) -> tuple[Field, int | None]:
        """Return what a field's column holds, and the most characters if it says. SQLite enforces neither."""
        field, declared = self._definition[name], self._declared[self._columns[name]]
        kind, longest = _TYPES.get(declared.partition("(")[0].strip()), re.search(r"\((\d+)\)", declared)
        numbers = field.label in NUMBER_TYPES and kind in NUMBER_TYPES
        if kind is None or not (numbers or kind == field.label or (kind == "string" and field.label != "date")):
            raise wrong_column_type(self._columns[name], field, declared or "untyped")
        return Field(kind), int(longest[1]) if longest and kind == "string" else None

    def _values(self, batch: Batch, name: str) -> tuple[list[Any], Problems]:
        (target, longest), values = self._targets[name], batch[name]
        if target.type == "string":
            values = as_text(values, batch.definition[name])
            too_long = flags(pc.greater(pc.utf8_length(values), longest or 2**31 - 1))
            has_nul = flags(pc.match_substring(values, "\0"))
            problems = Problems.first_of(
                [
                    Problems.where(too_long, f"the column takes {longest} characters, and it has more."),
                    Problems.where(has_nul, "other programs would cut the text short at its character NUL."),
                ]
            )
        else:
            values, problems = convert(values, target)
        if target.type == "date":  # the standard keeps milliseconds
            values = pc.floor_temporal(values.cast(pa.timestamp("us")), unit="millisecond").cast(pa.timestamp("ms"))
            values = joined(pc.binary_replace_slice(values.cast(pa.string()), 10, 11, "T"), "Z")
        return values.to_pylist(), problems.prefixed(f"{name}: ")

    def _compose(self, written: list[str]) -> list[str]:
        table, slots = quoted(self._layer), {name: f"?{number}" for number, name in enumerate(written, 1)}
        insert, values = f"INSERT INTO {table} ({', '.join(map(quoted, slots))})", ", ".join(slots.values())
        if not self._key:
            return [f"{insert} VALUES ({values})"]
        # Not an upsert, which the index triggers of files older than version 1.4 fail on.
        same = " AND ".join(f"{quoted(self._columns[name])} = {slots[self._columns[name]]}" for name in self._key)
        update = (
            f"UPDATE {table} SET {', '.join(f'{quoted(name)} = {slot}' for name, slot in slots.items())} WHERE {same}"
        )
        if self._definition.time:
            time = self._columns[self._definition.time]
            update += f" AND ({quoted(time)} ISNULL OR julianday({quoted(time)}) <= julianday({slots[time]}))"
        return [update, f"{insert} SELECT {values} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {same})"]

    def _index(self) -> None:
        columns = [self._columns[name] for name in self._key]
        name, listed = quoted(f"{self._layer} by {', '.join(columns)}"), ", ".join(map(quoted, columns))
        try:
            self._database.query(f"CREATE UNIQUE INDEX IF NOT EXISTS {name} ON {quoted(self._layer)} ({listed})")
        except LinkError as error:
            if isinstance(error.__cause__, sqlite3.IntegrityError):
                raise Error(
                    "it has several rows for one key, so the mode 'latest' cannot use it. Choose another layer."
                ) from None
            raise


def _blobs(shapes: Shapes, srid: int) -> list[bytes | None]:
    bodies = pa.array(shapely.to_wkb(shapes, flavor="iso", byte_order=1, output_dimension=3), pa.binary())
    envelopes = np.ascontiguousarray(shapely.bounds(shapes)[:, [0, 2, 1, 3]], "<f8")
    boxes = pa.Array.from_buffers(pa.binary(32), len(shapes), [None, pa.py_buffer(envelopes)]).cast(pa.binary())
    return list(pc.binary_join_element_wise(_HEADER.pack(b"GP", 0, 0b11, srid), boxes, bodies, b"").to_pylist())
