"""Creates a table for a definition, and finds out how events fit one that exists."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from geostreamz.connectors.base.table_output import (
    GeometryColumn,
    check_required,
    columns_for,
    epsg_code,
    free_name,
    main_geometry,
    wrong_column_type,
)
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field, crs_name
from geostreamz.events.names import match_names
from geostreamz.extras import needed
from geostreamz.messages import Error

_LONGEST_NAME = 63  # bytes. PostgreSQL cuts a longer one short.
_TYPES = {"string": "text", "short": "smallint", "long": "bigint", "float": "real", "double": "double precision"}
_TYPES |= {"boolean": "boolean", "integer": "integer", "date": "timestamptz"}
_SPATIAL = ("geometry", "geography")
_TYPE_MODIFIER = re.compile(r"[^(]*(?:\((\w+?)(Z?)(M?)(?:,\d+)?\))?")
_COLUMNS = """
    SELECT a.attname, format_type(a.atttypid, a.atttypmod), coalesce(base.typname, t.typname), t.typcategory,
        a.attnotnull AND NOT a.atthasdef AND a.attidentity = ''
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype
    WHERE a.attrelid = to_regclass(%s) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
_HAS_OUR_KEY = """
    SELECT 1 FROM pg_attribute JOIN pg_index ON indrelid = attrelid AND indisprimary AND indkey[0] = attnum
    WHERE attrelid = to_regclass(%s) AND attnum = 1 AND attname = %s AND attidentity = 'a'
"""
_SRID = """
    SELECT s.srid, s.auth_name, s.auth_srid, s.srtext
    FROM (
        SELECT f_table_schema, f_table_name, f_geometry_column, srid FROM geometry_columns UNION ALL
        SELECT f_table_schema, f_table_name, f_geography_column, coalesce(nullif(srid, 0), 4326) FROM geography_columns
    ) g JOIN spatial_ref_sys s USING (srid), pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass(%s) AND (f_table_schema, f_table_name, f_geometry_column) = (nspname, relname, %s)
"""


class _TableColumn(NamedTuple):
    """One column of a table, as PostgreSQL's catalog describes it."""

    declared: str
    type: str
    category: str
    """pg_type's letter for a family of types."""
    is_required: bool


@dataclass(frozen=True)
class TableLayout:
    """The column of each plain field, and those that take geometry."""

    plain: dict[str, str]
    geometries: list[GeometryColumn]

    @property
    def columns(self) -> list[str]:
        """Every column that is written, in the order of a row's values."""
        return [*self.plain.values(), *(column.name for column in self.geometries)]


def check_name(name: str) -> None:
    """Refuse a name that PostgreSQL cannot keep as it is."""
    if not 0 < len(name.encode()) <= _LONGEST_NAME or "\0" in name:
        raise Error(f"{name!r} cannot be a name in PostgreSQL, where one has 1 to {_LONGEST_NAME} bytes. Rename it.")


def quoted(*names: str) -> str:
    """Return a name, or a schema's and a name, as SQL."""
    text: str = needed("psycopg.sql", "postgis").Identifier(*names).as_string()
    return text


def is_missing(connection: Any, table: str) -> bool:
    """Tell whether a table has to be created. Until this transaction ends, another service that asks waits."""
    connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
    return not connection.execute("SELECT to_regclass(%s)", [table]).fetchone()[0]


def prepare(
    connection: Any, table: str, definition: Definition, key: Sequence[str], notify: Callable[[str], None]
) -> TableLayout:
    """Create `table`, a quoted name, if it is missing. Raise an `Error` if the events do not fit it."""
    shaped: dict[str, tuple[str | None, Field]] = {
        name: (name, field) for name, field in definition.fields.items() if field.label == "geometry"
    }
    if (main := main_geometry(definition)) and main[0] not in shaped:
        shaped[main[0]] = None, main[1]
    if shaped and not connection.execute("SELECT to_regtype('geometry')").fetchone()[0]:
        raise Error("the database does not have PostGIS. Run CREATE EXTENSION postgis in it.")
    if is_missing(connection, table):
        _create(connection, table, definition, {name: field for name, (_, field) in shaped.items()}, key)
    columns = {name: _TableColumn(*rest) for name, *rest in connection.execute(_COLUMNS, [table])}
    if gained := _gained(connection, table, definition, columns, shaped):
        additions = (f"ADD {quoted(name)} {_plain_type(definition[name])}" for name in gained)
        connection.execute(f"ALTER TABLE {table} {', '.join(additions)}")
        notify(f"the table has been given the new columns: {', '.join(gained)}.")
        columns = {name: _TableColumn(*rest) for name, *rest in connection.execute(_COLUMNS, [table])}
    plain = columns_for([name for name in definition.fields if name not in shaped], columns)
    for name, column in plain.items():
        if not _fits(definition[name], columns[column]):
            raise wrong_column_type(column, definition[name], columns[column].declared)
    spatial = [name for name, column in columns.items() if column.type in _SPATIAL]
    found = match_names(shaped, spatial)
    others = [name for name in spatial if name not in found.values()]
    if main and main[0] not in found and len(others) == 1:
        found[main[0]] = others[0]
    geometries = []
    for name, (source, field) in shaped.items():
        if name in found:
            geometries.append(_geometry(connection, table, found[name], columns[found[name]], source, field))
            geometries[-1].check(notify)
        elif source or others:
            raise Error(f"it has no geometry column {name!r}. Add one, or leave the geometry out with select.")
        else:
            notify("the table has no geometry column, so it gets the coordinates alone.")
    layout = TableLayout(plain, geometries)
    check_required({name: column.is_required for name, column in columns.items()}, layout.columns)
    return layout


def _gained(
    connection: Any, table: str, definition: Definition, columns: Collection[str], shaped: Collection[str]
) -> list[str]:
    """Return the fields that a table lacks, if it is as `_create` would have made it without them."""
    key, fields = free_name("fid", definition.fields), [name for name in definition.fields if name not in shaped]
    gained = [name for name in fields if name not in match_names(fields, columns)]
    is_alike = set(columns) == {key, *shaped, *fields} - set(gained) and len(gained) < len(fields)
    return gained if gained and is_alike and connection.execute(_HAS_OUR_KEY, [table, key]).fetchone() else []


def _plain_type(field: Field) -> str:
    return "jsonb" if field.many or field.fields else _TYPES[field.type]


def _create(connection: Any, table: str, definition: Definition, shaped: dict[str, Field], key: Sequence[str]) -> None:
    parts = [f"{quoted(free_name('fid', definition.fields))} bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY"]
    for name, field in {**definition.fields, **shaped}.items():
        if name not in shaped:
            kind = _plain_type(field)
        elif field.shape == "point":
            kind = f"geometry(Point, {epsg_code(field.crs)})"
        else:  # a type modifier would demand a height of every row, or forbid it
            kind = f"geometry CHECK (ST_SRID({quoted(name)}) = {epsg_code(field.crs)})"
        parts.append(f"{quoted(name)} {kind}")
    parts += [f"UNIQUE ({', '.join(map(quoted, key))})"] if key else []
    connection.execute(f"CREATE TABLE {table} ({', '.join(parts)})")
    for name in shaped:
        connection.execute(f"CREATE INDEX ON {table} USING gist ({quoted(name)})")


def _fits(field: Field, column: _TableColumn) -> bool:
    if field.many or field.fields:
        return column.type in ("json", "jsonb") or column.category == "S"
    if field.type == "date":
        return column.type in ("timestamptz", "timestamp")
    if field.type == "string":
        return column.category in "SEI" or column.type in ("uuid", "json", "jsonb")
    return column.category in ("NS" if field.type in NUMBER_TYPES else "BS")


def _geometry(
    connection: Any, table: str, name: str, column: _TableColumn, source: str | None, field: Field
) -> GeometryColumn:
    modifier = _TYPE_MODIFIER.fullmatch(column.declared)
    kind, heights, measures = modifier.groups() if modifier else (None, None, None)
    if measures:
        raise Error(f"its column {name!r} is {column.declared}, and events have no measures. Choose another table.")
    srid = epsg_code(field.crs)
    srid, authority, code, text = connection.execute(_SRID, [table, name]).fetchone() or (srid, "EPSG", srid, "")
    crs = crs_name(f"{authority}:{code}" if authority in ("EPSG", "ESRI") else text)
    return GeometryColumn(name, source, field, srid, crs, (kind or "geometry").upper(), bool(heights) if kind else None)
