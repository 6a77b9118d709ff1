"""Esri JSON: each feature is a record of its attributes and its geometry."""

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.columns import joined, quoted
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.geometries import as_shapes
from geostreamz.events.texts import as_json_objects, as_text, object_as_json
from geostreamz.formats.esri_fields import esri_fields, esri_values, field_from_esri
from geostreamz.formats.esri_geometry import (
    crs_from_esri,
    crs_to_esri,
    esri_geometry_type,
    shape_from_esri,
    shape_to_esri,
)
from geostreamz.formats.features import feature_crs, geometry_name, raw_features
from geostreamz.formats.files import Readable, opened
from geostreamz.formats.format import Encoder
from geostreamz.formats.json_text import Document, Record, in_parts
from geostreamz.formats.positions import geometry_column
from geostreamz.formats.raw import Raw, check_same_crs
from geostreamz.formats.text_format import TextEncoder, TextFormat
from geostreamz.messages import Error

_Members = dict[str, Any]
_READ_AS_SECONDS = 1e11  # a date with no unit takes a count below this for seconds


class EsriJson(TextFormat):
    """The answer to an ArcGIS query, an array of features, or one feature. It is written in the events' CRS."""

    type: Literal["esri_json"] = "esri_json"

    suffixes = (".esrijson",)
    media_type = "application/json"

    def scan(self, path: Readable, definition: Definition | None) -> Generator[Raw, None, None]:
        with opened(path, self.encoding) as source, closing(self._members(path)) as ahead:
            reader = FeatureReader(definition)
            for records, texts, positions in in_parts(reader.records(Document(source, path.name), ahead, path.name)):
                yield replace(reader.raw(records, positions, texts), progress=source.progress)

    def _members(self, path: Readable) -> Generator[_Members, None, None]:
        """Yield the members of each object but its features, for those that state their CRS after them."""
        with opened(path, self.encoding) as source:
            document = Document(source, path.name)
            while document.peek():
                if document.peek() == "{":
                    yield {
                        key: document.skip() if key == "features" else document.value()[0] for key in document.members()
                    }
                else:
                    document.skip()

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        return _FeatureEncoder(definition, sink, self.encoding, continuing)


class FeatureReader:
    """Makes records of features, in the light of what their feature set says."""

    def __init__(self, definition: Definition | None) -> None:
        self._definition, self._name = definition, geometry_name(definition)
        self._crs = feature_crs(definition)
        self._fields: dict[str, Field] = {}

    def records(self, document: Document, ahead: Iterator[_Members], name: str) -> Iterator[Record]:
        """Yield the records of a document. `ahead` gives the members of each of its objects."""
        behind = 0
        while start := document.peek():
            if start == "[":
                yield from ((self.record(feature, {}), text) for feature, text in document.items())
                continue
            members, texts, found, behind = {}, [], False, behind + 1
            for key in document.members():
                if key != "features":
                    members[key], text = document.value()
                    texts.append(f"{json.dumps(key)}:{text}")
                    continue
                if not {"spatialReference", "fields"} <= members.keys():
                    members, behind = [next(ahead) for _ in range(behind)][-1], 0
                found = True
                self._begin(members, name)
                yield from ((self.record(feature, members), text) for feature, text in document.items())
            if not found:
                if isinstance(record := self.record(members, {}), Error) and not _is_feature(members):
                    other = f"{name} is not Esri JSON: it has no 'features' or 'attributes'. Try the format 'json'."
                    raise record if "error" in members else Error(other)
                yield record, f"{{{','.join(texts)}}}"

    def _begin(self, members: _Members, name: str) -> None:
        if members.get("type") == "FeatureCollection":
            raise Error(f"{name} is GeoJSON, not Esri JSON. Set the format to 'geojson'.")
        if self._crs or not self._definition:
            crs = crs_from_esri(members.get("spatialReference"))
            check_same_crs(crs, self._crs, name)
            self._crs = self._crs or crs
        for each in members["fields"] if isinstance(members.get("fields"), list) else ():
            if isinstance(each, dict) and (field := field_from_esri(each)):
                self._fields[str(each.get("name"))] = field

    def record(self, feature: Any, members: Mapping[str, Any]) -> Any:
        """Return a feature as a record, or the error that refuses it."""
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

    def raw(self, records: Sequence[Any], positions: Integers, texts: Sequence[str]) -> Raw:
        """Put records into columns."""
        raw = raw_features(records, self._definition, positions, texts, self._crs)
        columns = dict(raw.columns)
        for name, field in self._definition.fields.items() if self._definition else ():
            if field.label == "date" and not (field.unit or field.format) and name in columns:
                columns[name] = [_unmistakable(value, field) for value in columns[name]]
        return replace(raw, columns=columns, stated=dict(self._fields))


def _is_feature(value: Any) -> bool:
    return isinstance(value, dict) and ("attributes" in value or "geometry" in value) and "properties" not in value


def _unmistakable(value: Any, field: Field) -> Any:
    """Return a count of milliseconds near 1970 in seconds, which is how a count of that size is read."""
    near = type(value) in (int, float) and abs(value) < _READ_AS_SECONDS and value not in field.nulls
    return value / 1000 if near else value


def _error_text(error: Any) -> str:
    if not isinstance(error, dict):
        return quoted(error)
    details = error["details"] if isinstance(error.get("details"), list) else []
    text = " ".join(dict.fromkeys(str(each) for each in (error.get("message"), *details) if each))
    return f"{text[:500]} (code {error.get('code')})."


class _FeatureEncoder(TextEncoder):
    def __init__(self, definition: Definition, sink: BinaryIO, encoding: str, continuing: bool) -> None:
        self._definition, self._reference = definition, definition.crs and crs_to_esri(definition.crs)
        self._shapes: dict[str, Any] = {"geometryType": "esriGeometryPoint"} if definition.has_points else {}
        head = {"spatialReference": self._reference} if self._reference else {}
        opening = object_as_json(self._shapes | head | {"fields": esri_fields(definition)})[:-1] + ',"features":['
        super().__init__(sink, encoding, self._features, continuing=continuing, opening=opening, between=",")
        self._late: dict[str, Any] = {}
        self._end_with({})

    def _end_with(self, members: Mapping[str, Any]) -> None:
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
                self._end_with({"hasZ": True})
            return joined('{"x":', x, ',"y":', y, *(joined(',"z":', each).fill_null("") for each in z))
        shapes = [shape_to_esri(shape) for shape in as_shapes(column)]
        if first := next(filter(None, shapes), None):
            high = {"hasZ": True} if "z" in first or "hasZ" in first else {}
            self._end_with({"geometryType": esri_geometry_type(first), **high})
        return pa.array([each and json.dumps(each, separators=(",", ":"))[:-1] for each in shapes], pa.string())

    def each(self, data: pa.RecordBatch) -> list[bytes]:
        return [self._encoded(text[1:]) for text in self._features(data, self._reference).to_pylist()]
