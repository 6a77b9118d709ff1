"""Writes rows as Esri features."""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import shapely

from geostreamz.events.columns import joined
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.convert.texts import as_json_objects, as_text, object_as_json
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.positions import geometry_column
from geostreamz.formats.esri.fields import esri_fields, esri_values
from geostreamz.formats.esri.geometry import crs_to_esri, esri_geometry_type, shape_to_esri
from geostreamz.formats.text_format import TextEncoder


class FeatureEncoder(TextEncoder):
    """Writes a feature set, as a query would answer. A feature alone states its own spatial reference."""

    def __init__(self, definition: Definition, sink: BinaryIO, encoding: str, continuing: bool) -> None:
        self._definition, self._reference = definition, definition.crs and crs_to_esri(definition.crs)
        self._shapes: dict[str, Any] = {"geometryType": "esriGeometryPoint"} if definition.has_points else {}
        head = {"spatialReference": self._reference} if self._reference else {}
        opening = object_as_json(self._shapes | head | {"fields": esri_fields(definition)})[:-1] + ',"features":['
        super().__init__(sink, encoding, self._features, continuing=continuing, opening=opening, between=",")
        self._late: dict[str, Any] = {}
        self.learn({})

    def learnt(self) -> dict[str, Any]:
        return self._late

    def learn(self, members: Mapping[str, Any]) -> None:
        """Put what only the rows can tell after them."""
        self._late = {**members, **self._late}
        self.trailer = self._encoded("\n]" + (f",{object_as_json(self._late)[1:]}" if self._late else "}") + "\n")

    def _features(self, data: pa.RecordBatch, reference: Any = None) -> pa.Array:
        fields = {name: field for name, field in self._definition.fields.items() if name != self._definition.geometry}
        columns = ((name, esri_values(data.column(name), field)) for name, field in fields.items())
        attributes = as_json_objects(columns, {}, len(data))
        if not self._reference:
            return joined('\n{"attributes":', attributes, "}")
        end = f',"spatialReference":{object_as_json(reference)}}}' if reference else "}"
        geometry = joined(self._open_geometries(geometry_column(data, self._definition)), end)
        return joined('\n{"geometry":', geometry.fill_null("null"), ',"attributes":', attributes, "}")

    def _open_geometries(self, column: pa.Array) -> pa.Array:
        """Return each geometry without its closing brace."""
        if pa.types.is_struct(column.type):
            x, y, *z = (as_text(axis) for axis in column.flatten())
            if z and z[0].null_count < len(column):
                self.learn({"hasZ": True})
            return joined('{"x":', x, ',"y":', y, *(joined(',"z":', height).fill_null("") for height in z))
        given = as_shapes(column)
        shapes = [shape_to_esri(shape) for shape in given]
        if first := next(filter(None, shapes), None):
            high = {"hasZ": True} if shapely.has_z(given).any() else {}
            self.learn({"geometryType": esri_geometry_type(first), **high})
        return pa.array([shape and json.dumps(shape, separators=(",", ":"))[:-1] for shape in shapes], pa.string())

    def each(self, data: pa.RecordBatch) -> list[bytes]:
        return [self._encoded(text[1:]) for text in self._features(data, self._reference).to_pylist()]
