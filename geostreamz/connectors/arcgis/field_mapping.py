"""Fits events to a layer's fields and geometry: once for their types, and then row by row."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.connectors.arcgis.description import LayerDescription, unsuitable_layer
from geostreamz.events.batch import Batch, geometry_column
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import match_names
from geostreamz.formats.esri.fields import esri_values, field_from_esri
from geostreamz.formats.esri.geometry import crs_to_esri, esri_geometry_type, shape_to_esri
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.messages import suggest

_GUID = re.compile(r"\{?([0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12})\}?")
GUID_TYPES = ("esriFieldTypeGUID", "esriFieldTypeGlobalID")
_SET_BY_SERVER = ("esriFieldTypeOID", "esriFieldTypeGlobalID")


class LayerMapping:
    """The mapping of events to a layer's fields and geometry. Fields are matched by name, in any letter case."""

    def __init__(
        self,
        definition: Definition,
        layer: LayerDescription,
        key: str | None,
        adds: bool,
        notify: Callable[[str], None],
    ) -> None:
        self._definition, self._layer, self._key = definition, layer, key
        self.key = key and layer.find(key, "key")
        """The layer's name for the key."""
        names = [name for name in definition.fields if name != definition.geometry]
        matched: dict[str, str] = match_names(names, layer.columns)
        self._columns = {name: column for name, column in matched.items() if self._is_editable(column) or name == key}
        self.read_only = [column for column in self._columns.values() if not self._is_editable(column)]
        time = self._columns.get(definition.time or "")
        self.time = time if time and layer.columns[time]["type"] == "esriFieldTypeDate" else None
        """The layer's date field that gets the events' times."""
        for name in names:
            if name not in matched and name not in definition.geometry_fields:
                advice = "Drop it, or rename it with map_fields."
                raise unsuitable_layer(f"the layer has no field {name!r}. {suggest(name, layer.columns)} {advice}")
        if kept := [name for name in matched if name not in self._columns]:
            notify(f"the layer sets {', '.join(kept)} itself, so the events' values are not written.")
        if adds and self.read_only:
            raise unsuitable_layer(
                f"key: the layer sets {self.key!r} itself, so a new row cannot have it. Set 'update_only'."
            )
        for name, column in self._columns.items():
            self._check_type(name, column)
            if column in layer.zoneless_dates and not definition[name].timezone:
                advice = f"For local time, set the 'timezone' of {name!r}."
                notify(f"the layer does not know the time zone of {column!r}, so UTC is written. {advice}")
        for column, stated in layer.columns.items() if adds else ():
            is_needed = stated.get("nullable") is False and stated.get("defaultValue") is None
            if is_needed and self._is_editable(column) and column not in self._columns.values():
                raise unsuitable_layer(f"the layer needs a value for {column!r}, and the events have no such field.")
        self._has_geometry = bool(definition.geometry and layer.geometry_type)
        self._check_geometry(matched, adds)

    def features(self, batch: Batch) -> tuple[list[dict[str, Any]], dict[int, str]]:
        """Return a feature for each row, and the reason for each row that the layer cannot hold."""
        refused: dict[int, str] = {}
        columns = {column: self._values(batch, name, column, refused) for name, column in self._columns.items()}
        features: list[dict[str, Any]] = [
            {"attributes": {column: values[row] for column, values in columns.items()}} for row in range(len(batch))
        ]
        for row, geometry in enumerate(self._geometries(batch, refused) if self._has_geometry else ()):
            if geometry:
                features[row]["geometry"] = geometry
        return features, refused

    def _is_editable(self, column: str) -> bool:
        stated = self._layer.columns[column]
        return stated["type"] not in _SET_BY_SERVER and stated.get("editable") is not False

    def _target(self, column: str) -> Field:
        return field_from_esri(self._layer.columns[column]) or Field("string")

    def _check_type(self, name: str, column: str) -> None:
        ours, theirs = self._definition[name].label, self._target(column).label
        numbers = theirs in NUMBER_TYPES and (
            ours in ("boolean", *NUMBER_TYPES) or (ours, name) == ("string", self._key)
        )
        if not (theirs in ("string", ours) or numbers):
            raise unsuitable_layer(
                f"{name!r} is a {ours}, but a {theirs} in the layer. Convert it with calculate or map_fields."
            )

    def _check_geometry(self, matched: dict[str, str], adds: bool) -> None:
        definition, layer = self._definition, self._layer
        kind = (layer.geometry_type or "").removeprefix("esriGeometry").lower()
        if definition.geometry and not kind and not set(definition.geometry_fields) <= matched.keys():
            raise unsuitable_layer(
                f"the layer is a table, with no geometry. Drop {', '.join(definition.geometry_fields)}."
            )
        if kind and adds and not definition.geometry:
            raise unsuitable_layer(f"each row of the layer is a {kind}, but the events have no geometry.")
        if self._has_geometry and definition.has_points and kind not in ("point", "multipoint"):
            raise unsuitable_layer(f"each row of the layer is a {kind}, but the events are points.")
        if self._has_geometry and self.key and layer.stated.get("allowGeometryUpdates") is False:
            raise unsuitable_layer(
                "the layer does not allow its geometry to be updated. Drop the geometry, or allow that."
            )

    def _values(self, batch: Batch, name: str, column: str, refused: dict[int, str]) -> list[Any]:
        stated, source, target = self._layer.columns[column], self._definition[name], self._target(column)
        if target.type == "string" or stated["type"] in ("esriFieldTypeDateOnly", "esriFieldTypeTimestampOffset"):
            array = as_text(batch[name], source)
        elif target.type == "date":
            dates = batch[name]
            if column in self._layer.zoneless_dates and source.timezone:
                dates = pc.local_timestamp(dates.cast(pa.timestamp("us", source.timezone))).cast(dates.type)
            array = esri_values(dates, source)
        else:
            array, problems = convert(batch[name].cast(pa.int16()) if source.type == "boolean" else batch[name], target)
            for row, reason in zip(problems.rows.tolist(), problems.reasons, strict=True):
                refused.setdefault(row, f"{name}: {reason}")
        values: list[Any] = array.to_pylist()
        length = stated.get("length") if stated["type"] == "esriFieldTypeString" else None
        for row, value in enumerate(values):
            if value is None:
                if stated.get("nullable") is False or name == self._key:
                    refused.setdefault(row, f"{name}: it is empty, and the layer needs a value.")
            elif length and len(value) > length > 0:
                refused.setdefault(row, f"{name}: it has {len(value):,} characters, and the layer holds {length:,}.")
            elif stated["type"] == "esriFieldTypeDateOnly":
                values[row] = value[:10]
            elif stated["type"] in GUID_TYPES:
                if not (guid := _GUID.fullmatch(value.upper())):
                    refused.setdefault(row, f"{name}: {value[:80]!r} is not a GUID.")
                values[row] = guid and f"{{{guid[1]}}}"
        return values

    def _geometries(self, batch: Batch, refused: dict[int, str]) -> list[dict[str, Any] | None]:
        layer, crs = self._layer, self._layer.crs
        given = np.where(batch.has_geometry(), as_shapes(geometry_column(batch.data, self._definition)), np.array(None))
        shapes = transform_shapes(given, self._definition.crs or crs, crs)
        shapes = shapely.force_3d(shapes) if layer.has_z else shapely.force_2d(shapes)
        reference = {"spatialReference": crs_to_esri(crs)}
        geometries: list[dict[str, Any] | None] = []
        for row, shape in enumerate(shapes):
            geometry = None
            if given[row] is not None and not np.isfinite(shapely.bounds(shape)).all():
                refused.setdefault(row, "the geometry lies where the layer's CRS cannot place it.")
            elif shape is not None:
                several = layer.geometry_type == "esriGeometryMultipoint" and shape.geom_type == "Point"
                geometry = shape_to_esri(shapely.MultiPoint([shape]) if several else shape)
            if geometry and esri_geometry_type(geometry) != layer.geometry_type:
                refused.setdefault(row, f"the geometry is a {shape.geom_type}, and the layer is {layer.geometry_type}.")
            geometries.append(geometry and (_with_measures(geometry) if layer.has_m else geometry) | reference)
        return geometries


def _with_measures(geometry: dict[str, Any]) -> dict[str, Any]:
    """Return an Esri geometry with an M of 0 at each vertex. A layer with M values refuses one that has none."""
    if "x" in geometry:
        return geometry | {"m": 0}
    if "points" in geometry:
        return geometry | {"hasM": True, "points": [[*vertex, 0] for vertex in geometry["points"]]}
    key = "paths" if "paths" in geometry else "rings"
    return geometry | {"hasM": True, key: [[[*vertex, 0] for vertex in part] for part in geometry[key]]}
