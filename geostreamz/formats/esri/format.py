"""Esri JSON: each feature is a record of its attributes and its geometry."""

import json
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.events.batch import geometry_column
from geostreamz.events.columns import joined, quoted
from geostreamz.events.convert.dates import FIRST_MILLISECONDS
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.convert.texts import as_json_objects, as_text, object_as_json
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.chunks import Column, RawColumns, check_same_crs, raw_values
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.esri.fields import esri_fields, esri_values, field_from_esri
from geostreamz.formats.esri.geometry import (
    crs_from_esri,
    crs_to_esri,
    esri_geometry_type,
    shape_from_esri,
    shape_to_esri,
)
from geostreamz.formats.features import FeatureDecoder, FeatureReader, feature_crs
from geostreamz.formats.format import Decoder, Encoder, TextEncoder, TextFormat
from geostreamz.formats.json_text.document import Document, LookAhead
from geostreamz.messages import Error

_Members = dict[str, Any]


class EsriJson(TextFormat):
    """The answer to an ArcGIS query, an array of features, or one feature. It is written in the events' CRS."""

    type: Literal["esri_json"] = "esri_json"

    suffixes = (".esrijson",)
    media_type = "application/json"

    def decoder(self) -> Decoder:
        return FeatureDecoder(self, _EsriReader)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        with opened(path, self.encoding) as source, closing(LookAhead(path, self.encoding, _members)) as ahead:
            yield from _EsriReader(definition).scan(source, path.name, ahead)

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        return FeatureEncoder(definition, sink, self.encoding, continuing)


class _EsriReader(FeatureReader):
    """A reader that takes the CRS and the types of the fields from the feature set."""

    values = "attributes"
    point = pa.struct(dict.fromkeys("xyz", pa.float64()))

    def __init__(self, definition: Definition | None) -> None:
        super().__init__(definition)
        self._crs = feature_crs(definition)
        self._fields: dict[str, Field] = {}

    def lone_record(self, members: _Members, name: str) -> Any:
        if isinstance(record := self.record(members, {}), Error) and not _is_feature(members):
            other = f"{name} is not Esri JSON: it has no 'features' or 'attributes'. Try the format 'json'."
            raise record if "error" in members else Error(other)
        return record

    def begin(self, members: _Members, all_members: Callable[[], Any] | None, name: str) -> _Members:
        if all_members and not {"spatialReference", "fields"} <= members.keys():
            members = all_members()
        if members.get("type") == "FeatureCollection":
            raise Error(f"{name} is GeoJSON, not Esri JSON. Set the format to 'geojson'.")
        if self._crs or not self._definition:
            crs = crs_from_esri(members.get("spatialReference"))
            check_same_crs(crs, self._crs, name)
            self._crs = self._crs or crs
        for entry in members["fields"] if isinstance(members.get("fields"), list) else ():
            if isinstance(entry, dict) and (field := field_from_esri(entry)):
                self._fields[str(entry.get("name"))] = field
        return members

    def record(self, feature: Any, members: Mapping[str, Any]) -> Any:
        if isinstance(feature, Error):
            return feature
        if not _is_feature(feature):
            if isinstance(feature, dict) and "error" in feature:
                return Error(f"ArcGIS answered with an error: {_error_text(feature['error'])}")
            return Error(f"{quoted(feature)} is not an Esri feature.")
        record = feature.get("attributes") or {}
        if not isinstance(record, dict):
            return record if isinstance(record, Error) else Error(f"{quoted(record)} is not an object of attributes.")
        if self._name in record:
            record[f"attributes.{self._name}"] = record.pop(self._name)
        try:
            wanted = self._crs or not self._definition
            record[self._name] = self._geometry(feature.get("geometry"), members) if wanted else None
        except Error as error:
            return error
        return record

    def _geometry(self, geometry: Any, members: Mapping[str, Any]) -> Any:
        if isinstance(geometry, Error):
            raise geometry
        if isinstance(geometry, dict):
            crs = crs_from_esri(geometry.get("spatialReference"))
            check_same_crs(crs, self._crs, "geometry")
            self._crs = self._crs or crs
            # A shapely object for each point would cost more than the rest of its record.
            if type(geometry.get("x")) is type(geometry.get("y")) is float and type(geometry.get("z", 0.0)) is float:
                return {"type": "Point", "coordinates": [geometry[axis] for axis in "xyz" if axis in geometry]}
        return shape_from_esri(geometry, has_z=bool(members.get("hasZ")), has_m=bool(members.get("hasM")))

    def with_point(self, values: dict[str, pa.Array], members: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        points = members["geometry"]
        if any(axis.null_count > points.null_count for axis in points.flatten()[:2]):
            return {}
        return values | {self._name: points if self._crs else pa.nulls(len(points))}

    def finished(self, raw: RawColumns) -> RawColumns:
        columns = dict(raw.columns)
        for key, field in self._definition.fields.items() if self._definition else ():
            if field.label == "date" and not (field.unit or field.format) and _may_be_near_1970(columns.get(key)):
                columns[key] = [_unmistakable(value, field) for value in raw_values(columns[key])]
        return replace(raw, columns=columns, stated=dict(self._fields))


def _members(document: Document) -> _Members:
    if document.peek() != "{":
        document.skip()
        return {}
    return {key: document.outline() if key == "features" else document.value()[0] for key in document.members()}


def _is_feature(value: Any) -> bool:
    return isinstance(value, dict) and ("attributes" in value or "geometry" in value) and "properties" not in value


def _may_be_near_1970(column: Column | None) -> bool:
    if not isinstance(column, pa.NumericArray):
        return isinstance(column, list)
    return bool((np.abs(column.to_numpy(zero_copy_only=False)) < FIRST_MILLISECONDS).any())


def _unmistakable(value: Any, field: Field) -> Any:
    """Return a count of milliseconds near 1970 in seconds, which is how a count of that size is read."""
    near = type(value) in (int, float) and abs(value) < FIRST_MILLISECONDS and value not in field.nulls
    return value / 1000 if near else value


def _error_text(error: Any) -> str:
    if not isinstance(error, dict):
        return quoted(error)
    details = error["details"] if isinstance(error.get("details"), list) else []
    text = " ".join(dict.fromkeys(str(part) for part in (error.get("message"), *details) if part))
    return f"{text[:500]} (code {error.get('code')})."


class FeatureEncoder(TextEncoder):
    """An encoder of a feature set, as a query would answer. A feature alone states its own spatial reference."""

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
