"""GeoJSON: each feature is a record of its properties, its id and its geometry."""

import re
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import geometry_column
from geostreamz.events.columns import flags, joined, list_lengths, quoted
from geostreamz.events.convert.geometries import GEOJSON_TYPES, as_points, as_shapes, as_wkb
from geostreamz.events.convert.texts import as_json, as_json_objects
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, crs_name
from geostreamz.formats.decode.chunks import RawColumns, check_same_crs
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.features import FeatureDecoder, FeatureReader, feature_crs
from geostreamz.formats.format import Decoder, Encoder, TextEncoder, TextFormat
from geostreamz.formats.json_text.document import Document, LookAhead
from geostreamz.geo.geodesy.crs import transform
from geostreamz.messages import Error


class GeoJson(TextFormat):
    """A FeatureCollection, one Feature, or one geometry. It is written in WGS 84, whatever the events' CRS."""

    type: Literal["geojson"] = "geojson"

    suffixes = (".geojson",)
    media_type = "application/geo+json"

    def decoder(self) -> Decoder:
        return FeatureDecoder(self, _GeoJsonReader)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        reader = _GeoJsonReader(definition)
        with opened(path, self.encoding) as source, closing(LookAhead(path, self.encoding, Document.outline)) as ahead:
            yield from reader.scan(source, path.name, ahead if self._mentions(path, "crs") else None)

    def metadata(self, path: Readable, key: str) -> Any:
        if not self._mentions(path, key):
            return None
        with opened(path, self.encoding) as source:
            members = Document(source, path.name).outline()
        return members.get(key) if isinstance(members, dict) else None

    def _mentions(self, path: Readable, key: str) -> bool:
        """Most files have no such member, and a search of the bytes spares them a second parse."""
        with suppress(Error), opened(path, self.encoding) as source:  # the reading itself will come to any fault
            before, spelt = b"", f'"{key}"'.encode()
            while block := source.read():
                if spelt in block or spelt in before + block[: len(spelt)]:
                    return True
                before = block[-len(spelt) :]
        return False

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        properties = {name: field for name, field in definition.fields.items() if name != definition.geometry}

        def rows(data: pa.RecordBatch) -> pa.Array:
            geometry = (
                as_json(_in_wgs84(geometry_column(data, definition), definition.crs)) if definition.crs else "null"
            )
            objects = as_json_objects(((name, data.column(name)) for name in properties), properties, len(data))
            return joined('\n{"type":"Feature","geometry":', geometry, ',"properties":', objects, "}")

        return TextEncoder(
            sink,
            self.encoding,
            rows,
            continuing=continuing,
            opening='{"type":"FeatureCollection","features":[',
            between=",",
            trailer="\n]}\n",
        )


class _GeoJsonReader(FeatureReader):
    """A reader that holds all features to one CRS: the definition's, or else the first stated."""

    values = "properties"
    point = pa.struct({"type": pa.string(), "coordinates": pa.list_(pa.float64())})

    def begin(self, members: dict[str, Any], all_members: Callable[[], Any] | None, name: str) -> dict[str, Any]:
        if all_members and "crs" not in members:
            with suppress(Error):  # the features before a fault are still read
                members = all_members() or members
        self._note_crs(members, name)
        return members

    def lone_record(self, members: dict[str, Any], name: str) -> Any:
        if str(members.get("type")) in GEOJSON_TYPES:
            return self.record({"geometry": members}, {})
        if members.get("type") != "Feature":
            raise Error(f"{name} is not GeoJSON: it has no 'features'. Try the format 'json'.")
        return next((value for value in members.values() if isinstance(value, Error)), None) or self.record(members, {})

    def with_point(self, values: dict[str, pa.Array], members: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        if "id" in members and not values.setdefault("id", members["id"]).equals(members["id"]):
            return {}
        kinds, coordinates = members["geometry"].flatten()
        lengths, numbers = list_lengths(coordinates), coordinates.flatten()
        are_points = flags(pc.equal(kinds, "Point")) & (lengths > 1)
        if numbers.null_count or (are_points != flags(members["geometry"].is_valid())).any():
            return {}
        padded, starts = np.append(numbers.to_numpy(), np.nan), lengths.cumsum() - lengths
        return values | {self._name: as_points(*(padded[np.where(lengths > at, starts + at, -1)] for at in range(3)))}

    def _note_crs(self, members: Any, name: str) -> None:
        if not isinstance(members, dict) or "crs" not in members:
            return
        crs = _stated_crs(members)
        check_same_crs(crs, feature_crs(self._definition) if self._definition else self._crs, name)
        self._crs = self._crs or crs

    def record(self, feature: Any, members: Mapping[str, Any]) -> Any:
        try:
            self._note_crs(feature, "geometry")
            self._note_crs(isinstance(feature, dict) and feature.get("geometry"), "geometry")
        except Error as error:
            return error
        return _record(feature, self._name)


def _record(feature: Any, name: str) -> Any:
    if isinstance(feature, Error):
        return feature
    if not isinstance(feature, dict) or not ("geometry" in feature or "properties" in feature):
        return Error(f"{quoted(feature)} is not a GeoJSON feature.")
    record = feature.get("properties") or {}
    if not isinstance(record, dict):
        return Error(f"a feature's properties should be an object, not {quoted(record)}.")
    if "id" in feature and record.setdefault("id", feature["id"]) != feature["id"]:
        if "feature_id" in record:
            record["properties.feature_id"] = record.pop("feature_id")
        record["feature_id"] = feature["id"]
    if name in record:
        record[f"properties.{name}"] = record.pop(name)
    record[name] = feature.get("geometry")
    return record


def _stated_crs(members: dict[str, Any]) -> str | None:
    """Return the CRS in a ``crs`` member, which GeoJSON had before RFC 7946."""
    match members.get("crs"):
        case None:
            return None
        case {"properties": {"name": name}} | {"properties": {"code": name}} | (str() as name):
            return crs_name(re.sub(r"^urn:ogc:def:crs:OGC:[\d.]*:CRS84$", WGS84, str(name)))
        case other:
            raise Error(f"the file's crs member, {quoted(other)}, names no CRS.")


def _in_wgs84(geometry: pa.Array, crs: str) -> pa.Array:
    if crs == WGS84:
        return geometry

    def moved(points: Any) -> Any:
        return np.column_stack([*transform(points[:, 0], points[:, 1], crs, WGS84), points[:, 2:]])

    shapes = shapely.transform(as_shapes(geometry), moved, include_z=None)
    # A position that the CRS cannot place comes back infinite, which JSON cannot hold.
    shapes[np.isinf(shapely.bounds(shapes)).any(axis=1)] = None
    return as_wkb(shapes)
