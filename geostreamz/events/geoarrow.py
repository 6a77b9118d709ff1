"""Which columns of an Arrow table hold geometry, and in which CRS, as GeoArrow and GeoParquet state it."""

import json
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyproj

from geostreamz.events.field import WGS84, crs_name
from geostreamz.messages import Error

Geometries = dict[str, str | None]
"""The geometry columns of a table, the main one first, each with its CRS if that is stated."""
_NAME, _METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
_READABLE = ("geoarrow.wkb", "geoarrow.wkt", "geoarrow.point")


@lru_cache(maxsize=256)
def wkb_field(name: str, crs: str) -> pa.Field:
    """Return the field of a column of WKB that other libraries know for geometry."""
    metadata = json.dumps({"crs": pyproj.CRS(crs).to_json_dict()})
    return pa.field(name, pa.binary(), metadata={_NAME: "geoarrow.wkb", _METADATA: metadata})


def geometry_columns(schema: pa.Schema) -> Geometries:
    """Return the geometry columns that a schema declares."""
    if b"geo" in (schema.metadata or {}):
        return _of_geoparquet(schema)
    found = {}
    for field in schema:
        kind, metadata = _extension(field)
        if kind.startswith("geoarrow."):
            if kind not in _READABLE:
                raise Error(f"{field.name!r} has the geometry encoding {kind!r}. Give it as WKB.")
            try:
                found[field.name] = _crs(json.loads(metadata or "{}").get("crs"))
            except (json.JSONDecodeError, AttributeError, RecursionError):
                raise Error(f"the GeoArrow metadata of {field.name!r} is damaged.") from None
    return found


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """Return the name and the metadata of a field's extension type, whether or not a library has registered it."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    metadata = field.metadata or {}
    return metadata.get(_NAME, b"").decode(errors="replace"), metadata.get(_METADATA, b"")


def _of_geoparquet(schema: pa.Schema) -> Geometries:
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
            found[name] = _crs(crs)
    return found


def _crs(stated: Any) -> str | None:
    return crs_name(json.dumps(stated) if isinstance(stated, dict) else stated) if stated else None
