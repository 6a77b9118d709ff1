"""Fields and their values as the ArcGIS REST API spells them."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from geostreamz.events.batch import as_microseconds
from geostreamz.events.columns import flags
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field

_PREFIX = "esriFieldType"
_TO_ESRI = {
    "string": "String",
    "boolean": "SmallInteger",
    "short": "SmallInteger",
    "integer": "Integer",
    "long": "BigInteger",
    "float": "Single",
    "double": "Double",
    "date": "Date",
}
_FROM_ESRI = {esri: Field(ours) for ours, esri in _TO_ESRI.items()} | {
    "OID": Field("long"),
    "Date": Field("date", unit="ms"),
    "DateOnly": Field("date"),
    "TimestampOffset": Field("date"),
}
_NOT_ATTRIBUTES = ("Geometry", "Blob", "Raster")


def field_from_esri(field: Mapping[str, Any]) -> Field | None:
    """Return the field for one entry of ``fields``. None for geometry, blobs and rasters, which no query returns."""
    kind = str(field.get("type")).removeprefix(_PREFIX)
    return None if kind in _NOT_ATTRIBUTES else _FROM_ESRI.get(kind, _FROM_ESRI["String"])


def esri_fields(definition: Definition) -> list[dict[str, Any]]:
    """Return the ``fields`` of a definition's attributes: all but the field that is its geometry."""
    return [
        {"name": name, "type": _PREFIX + _TO_ESRI.get(field.label, "String"), "alias": name}
        for name, field in definition.fields.items()
        if name != definition.geometry
    ]


def esri_values(values: pa.Array, field: Field) -> pa.Array:
    """Return a column as Esri keeps it: dates in epoch milliseconds, booleans as 0 and 1, nested values as text."""
    if field.label == "date":
        return pa.array(as_microseconds(values) // 1000, mask=flags(values.is_null()))
    if field.label == "boolean":
        return values.cast(pa.int16())
    return values if field.label in _TO_ESRI else as_text(values, field)
