"""Makes a layer in a file of its own, and moves one into a GeoPackage that has others.

GDAL never gets the user's file: pyogrio replaces one that it cannot open, such as one that is locked.
"""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyogrio.raw import write_arrow

from geostreamz.connectors.base.table_output import epsg_code, free_name, main_geometry
from geostreamz.connectors.file.signatures import are_most_of
from geostreamz.connectors.geopackage import spatial_index
from geostreamz.connectors.geopackage.database import Database
from geostreamz.connectors.geopackage.sqlite_process import NAMED, quoted
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.messages import Error

_REGISTERS = ("gpkg_contents", "gpkg_geometry_columns", "gpkg_extensions", "gpkg_ogr_contents")
_REFERRING = (*_REGISTERS, "gpkg_data_columns", "gpkg_metadata_reference")
_SYSTEM = "srs_name, srs_id, organization, organization_coordsys_id, definition, description"
_DESCRIPTION = "Written by geostreamz"
_DECLARED = {"boolean": "BOOLEAN", "short": "SMALLINT", "integer": "MEDIUMINT", "long": "INTEGER"}
_DECLARED |= {"float": "FLOAT", "double": "REAL", "date": "DATETIME"}
_install_lock = threading.Lock()

_Steps = Iterator[tuple[Any, ...]]


def create(path: Path, layer: str, definition: Definition, *, indexed: bool = True) -> None:
    """Write a new GeoPackage with one empty layer."""
    geometry = main_geometry(definition)
    types = {
        name: pa.string() if field.many or field.type in ("group", "geometry") else field.arrow_type
        for name, field in definition.fields.items()
    }
    options, spatial = {"FID": free_name("fid", definition.fields), "DESCRIPTION": _DESCRIPTION}, {}
    if geometry:
        name, field = geometry
        types[name], options["GEOMETRY_NAME"] = pa.binary(), name
        options["SPATIAL_INDEX"] = "YES" if indexed else "NO"
        kind = "Unknown" if field.shape == "any" else "Point"
        spatial = {"geometry_name": name, "geometry_type": kind, "crs": f"EPSG:{epsg_code(field.crs)}"}
    with tempfile.TemporaryDirectory(prefix=".geostreamz-", dir=path.parent) as folder:
        made = Path(folder, "new.gpkg")
        empty = pa.schema(types).empty_table()
        write_arrow(empty, made, layer, "GPKG", dataset_options={"VERSION": "1.3"}, layer_options=options, **spatial)
        if geometry and geometry[1].shape != "point":
            with closing(Database(made)) as database:
                database.query("UPDATE gpkg_geometry_columns SET z = 2")  # heights are optional
        # SQLite would play an earlier file's journal into this one.
        for suffix in ("-journal", "-wal", "-shm"):
            path.with_name(path.name + suffix).unlink(missing_ok=True)
        made.replace(path)


def add_index(path: Path, layer: str, definition: Definition) -> None:
    """Give a layer that `create` made its spatial index, if it has none, in the form that GDAL gives one."""
    if not (geometry := main_geometry(definition)):
        return
    index = f"rtree_{layer}_{geometry[0]}"
    with (
        tempfile.TemporaryDirectory(prefix=".geostreamz-", dir=path.parent) as folder,
        closing(Database(path)) as database,
    ):
        if database.query("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name = ?", f"{index}_insert"):
            return
        create(model := Path(folder, "indexed.gpkg"), layer, definition)
        database.query("ATTACH ? AS new", str(model))
        lacking = (
            "SELECT sql FROM new.sqlite_master WHERE sql NOTNULL AND name NOT IN (SELECT name FROM main.sqlite_master)"
        )
        database.query(f"DROP TABLE IF EXISTS main.{quoted(index)}")
        database.script(database.query(f"{lacking} AND name = ?", index))
        spatial_index.fill(database, index, layer, geometry[0])
        # No reader uses the index until it is registered.
        register = "INSERT INTO main.gpkg_extensions SELECT * FROM new.gpkg_extensions WHERE table_name = ?"
        database.script([*database.query(lacking), (register, layer)])


def is_missing(path: Path) -> bool:
    """Tell whether there is no file, or an empty one."""
    return not path.exists() or not path.stat().st_size


def has_layer(database: Database, layer: str) -> bool:
    """Tell whether the layer is there. Raise if the file is no GeoPackage, or has something else of that name."""
    if not _has_table(database, "gpkg_contents"):
        raise Error("the file is not a GeoPackage. Choose another path.")
    kinds = database.query(
        "SELECT type, data_type FROM main.sqlite_master "
        "LEFT JOIN main.gpkg_contents ON table_name = name COLLATE NOCASE "
        "WHERE name = ? COLLATE NOCASE AND type != 'trigger'",
        layer,
    )
    if kinds and kinds[0] not in (("table", "features"), ("table", "attributes")):
        raise Error("the file has something of that name that is not a table of features. Choose another layer.")
    return bool(kinds)


def is_ours(database: Database, layer: str, definition: Definition) -> bool:
    """Tell whether geostreamz made a layer: by its description or, if it has none, by its columns and their types."""
    ((description,),) = database.query(f"SELECT description FROM main.gpkg_contents WHERE {NAMED}", layer)
    if description:
        return bool(description == _DESCRIPTION)
    found = dict(database.query("SELECT name, type FROM pragma_table_info(?, 'main')", layer))
    own = [free_name("fid", definition.fields), *(main_geometry(definition) or ())[:1]]
    columns, wanted = {name: kind for name, kind in found.items() if name not in own}, _plain_columns(definition)
    return set(own) <= set(found) and columns.items() <= wanted.items() and are_most_of(columns, wanted)


def gained_columns(database: Database, layer: str, definition: Definition) -> list[tuple[str]]:
    """Return the statements that add the fields that a layer of ours lacks, if it has no column but theirs."""
    wanted, found = _plain_columns(definition), _columns(database, "main", layer)
    matched = match_names(wanted, found)
    others = len(found) - len(matched) - 1 - bool(main_geometry(definition))
    if len(matched) == len(wanted) or others or not is_ours(database, layer, definition):
        return []
    gained = [name for name in wanted if name not in matched]
    return [(f"ALTER TABLE {quoted(layer)} ADD COLUMN {quoted(name)} {wanted[name]}",) for name in gained]


def _plain_columns(definition: Definition) -> dict[str, str]:
    """Return the type that a new layer declares for each field, but for its geometry."""
    fields = definition.fields.items()
    return {name: _DECLARED.get(field.label, "TEXT") for name, field in fields if name != definition.geometry}


def install(source: Path, path: Path, layer: str) -> None:
    """Put the layer of `source` in the place of any of its name at `path`, at one stroke, and remove `source`."""
    with _install_lock:  # two layers of one file may be ready at once
        if is_missing(path):
            source.replace(path)
            return
        with closing(Database(path)) as database:
            database.query("ATTACH ? AS new", str(source))
            dropping = _drop(database, layer) if has_layer(database, layer) else ()
            database.script([*dropping, *_copy_system(database), *_copy(database, layer)])
    source.unlink()


def _has_table(database: Database, name: str) -> bool:
    return bool(database.query("SELECT 1 FROM main.sqlite_master WHERE name = ?", name))


def _columns(database: Database, schema: str, table: str) -> list[str]:
    return [name for (name,) in database.query("SELECT name FROM pragma_table_info(?, ?)", table, schema)]


def _drop(database: Database, layer: str) -> _Steps:
    yield (f"DROP TABLE main.{quoted(layer)}",)
    for register in filter(lambda name: _has_table(database, name), reversed(_REFERRING)):
        if register == "gpkg_geometry_columns":
            for (column,) in database.query(f"SELECT column_name FROM main.{register} WHERE {NAMED}", layer):
                yield (f"DROP TABLE IF EXISTS main.{quoted(f'rtree_{layer}_{column}')}",)
        yield f"DELETE FROM main.{register} WHERE {NAMED}", layer


def _copy_system(database: Database) -> _Steps:
    used = "gpkg_spatial_ref_sys WHERE srs_id IN (SELECT srs_id FROM new.gpkg_contents)"
    identity = "SELECT srs_id, upper(organization), organization_coordsys_id FROM"
    ours, theirs = (database.query(f"{identity} {schema}.{used}") for schema in ("new", "main"))
    if theirs and theirs != ours:
        raise Error(f"the file has another CRS under the number {ours[0][0]}. Choose another path.")
    if not theirs:
        # The extension for newer WKT adds a column that must have a value.
        is_extended = "definition_12_063" in _columns(database, "main", "gpkg_spatial_ref_sys")
        column, value = (", definition_12_063", ", 'undefined'") if is_extended else ("", "")
        yield (f"INSERT INTO main.gpkg_spatial_ref_sys ({_SYSTEM}{column}) SELECT {_SYSTEM}{value} FROM new.{used}",)


def _copy(database: Database, layer: str) -> _Steps:
    statements = dict(database.query("SELECT name, sql FROM new.sqlite_master WHERE type = 'table'"))
    indexes = [name for name, statement in statements.items() if statement.startswith("CREATE VIRTUAL")]
    for index in indexes:  # its own tables are copied, or the tree would be built again
        yield (statements[index],)
        for table in (quoted(f"{index}_{part}") for part in ("node", "rowid", "parent")):
            yield (f"INSERT OR REPLACE INTO main.{table} SELECT * FROM new.{table}",)
    for table in (layer, *filter(statements.__contains__, _REGISTERS)):
        if table not in _REGISTERS or not _has_table(database, table):
            yield (statements[table],)
        columns = ", ".join(map(quoted, _columns(database, "new", table)))
        copying = f"INSERT INTO main.{quoted(table)} ({columns}) SELECT {columns} FROM new.{quoted(table)}"
        yield (f"{copying} WHERE table_name = ?", layer) if table in _REGISTERS else (copying,)
    # Triggers come last, since the index and the count are copied whole.
    rest = "SELECT sql FROM new.sqlite_master WHERE tbl_name = ? AND type IN ('index', 'trigger') AND sql NOTNULL"
    yield from database.query(rest, layer)
