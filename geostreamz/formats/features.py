"""Records that have one geometry beside their values, as GeoJSON, Esri JSON and GeoRSS give them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.formats.decode.chunks import Column, RawChunk, RawColumns, axes_from_geometry, check_same_crs
from geostreamz.formats.decode.files import ByteSource, shown
from geostreamz.formats.decode.parts import Record, raw_parts
from geostreamz.formats.decode.records import raw_records, with_axes
from geostreamz.formats.format import Decoder, Format, document
from geostreamz.formats.json_text.columns import for_fields, schema_for
from geostreamz.formats.json_text.document import Document, LookAhead, Run
from geostreamz.formats.json_text.lines import decode_line
from geostreamz.formats.json_text.runs import RunReader
from geostreamz.messages import Error

_IDENTIFIED = Definition("feature", fields={"id": "string"})
_BARE = re.compile(rb"\s*+\{[^\r\n]*+\s*+")


def geometry_name(definition: Definition | None) -> str:
    """Return the key under which a record should hold its geometry."""
    return definition.geometry if definition and isinstance(definition.geometry, str) else "geometry"


def feature_crs(definition: Definition | None) -> str | None:
    """Return the CRS in which a definition would take the geometry of a feature, if it takes it."""
    if definition is None:
        return None
    name = geometry_name(definition)
    return definition[name].crs if name in definition and definition[name].type == "geometry" else definition.crs


def raw_features(
    records: Sequence[Any],
    definition: Definition | None,
    positions: Integers,
    texts: Sequence[str],
    crs: str | None,
    source: str = "geometry",
) -> RawColumns:
    """Put such records into columns. Their points fill any coordinate fields that they lack."""
    raw, name = raw_records(records, definition, positions, texts), geometry_name(definition)
    if definition and _has_some_coordinates(raw, definition):
        filled = [_with_coordinates(record, definition, crs, source) for record in records]
        raw = raw_records(filled, definition, positions, texts)
    sound = [record for record in records if isinstance(record, dict)]
    return _located(raw, definition, chain.from_iterable(sound), lambda: [one[name] for one in sound], crs, source)


def _has_some_coordinates(raw: RawColumns, definition: Definition) -> bool:
    """Tell whether some records have values for the coordinate fields, and others may be left to their points."""
    names = definition.geometry_fields[:2] if isinstance(definition.geometry, Coordinates) else ()
    columns = [raw.columns[name] for name in names if name in raw.columns and name not in definition.dotted]
    return any(column.null_count if isinstance(column, pa.Array) else None in column for column in columns)


def _with_coordinates(record: Any, definition: Definition, crs: str | None, source: str) -> Any:
    if not isinstance(record, dict) or not (axes := axes_from_geometry(definition, record)):
        return record
    check_same_crs(crs, feature_crs(definition), source)
    alone = with_axes(RawColumns({}, np.zeros(1, int), str, "json"), [record[geometry_name(definition)]], axes)
    if alone.refused:
        return Error(alone.refused[0].reason)
    return record | {name: alone.columns[name][0].as_py() for name in axes}


def _located(
    raw: RawColumns,
    definition: Definition | None,
    names: Iterable[str],
    geometry: Callable[[], Column],
    crs: str | None,
    source: str,
) -> RawColumns:
    name = geometry_name(definition)
    if definition:
        axes = axes_from_geometry(definition, {*names, *raw.columns.keys() & definition.dotted})
        if axes or name in definition:
            check_same_crs(crs, feature_crs(definition), source)
        raw = with_axes(raw, geometry(), axes) if axes else raw
    return replace(raw, unknown=[key for key in raw.unknown if key != name], geometries={name: crs})


class FeatureReader(ABC):
    """A reader of the features of one file or message: a collection, an array of features, or one feature."""

    values: ClassVar[str]
    """The member of a feature that holds its values."""
    point: ClassVar[pa.DataType]
    """The type of a feature's geometry, if that is a plain point."""
    _crs: str | None = None

    def __init__(self, definition: Definition | None) -> None:
        self._definition, self._name = definition, geometry_name(definition)

    def scan(self, source: ByteSource, name: str, ahead: LookAhead | None) -> Iterator[RawColumns]:
        """Yield a file's records in parts. `ahead` is for a collection that states its CRS after its features."""
        found = self._records(Document(source, name), ahead)
        for raw in raw_parts(found, lambda records, texts, positions: self.raw(records, positions, texts, name)):
            yield replace(raw, progress=source.progress)

    def _features(self, document: Document, members: Mapping[str, Any]) -> Iterator[Record | RawColumns]:
        in_bulk = partial(self._in_bulk, RunReader(self._schema), document.name)
        for item in document.runs(in_bulk) if self._definition else document.items():
            yield item if isinstance(item, RawColumns) else (self.record(item[0], members), item[1])

    def _schema(self, features: list[dict[str, Any]]) -> pa.Schema | None:
        """Return the types in which Arrow reads such features, if they may all be points."""
        assert self._definition
        values = schema_for([feature.get(self.values) for feature in features], self._definition)
        ids = schema_for([{"id": feature["id"]} for feature in features if "id" in feature], _IDENTIFIED)
        shapes = [feature.get("geometry") for feature in features]
        are_points = all(
            not shape or (isinstance(shape, dict) and shape.keys() <= set(self.point.names)) for shape in shapes
        )
        if not values or ids is None or not are_points or self._name in values.names:
            return None
        return pa.schema([(self.values, pa.struct(values)), ("geometry", self.point), ("type", pa.string()), *ids])

    def _in_bulk(self, reader: RunReader, name: str, run: Run) -> RawColumns | None:
        """Read a run of features with Arrow, if each has values, and a plain point or no geometry."""
        assert self._definition
        if not (raw := reader.read(run)):
            return None
        members: Mapping[str, pa.Array] = raw.columns
        values = members[self.values]
        columns = dict(zip(values.type.names, values.flatten(), strict=True))
        if values.null_count or not (columns := self.with_point(columns, members)):
            return None
        own = for_fields(replace(raw, columns=columns), self._definition)
        if _has_some_coordinates(own, self._definition):
            return None
        return self.finished(_located(own, self._definition, columns, lambda: columns[self._name], self._crs, name))

    @abstractmethod
    def with_point(self, values: dict[str, pa.Array], members: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Do as `record` for the columns of many features. Return none if any needs a closer look."""

    def finished(self, raw: RawColumns) -> RawColumns:
        """Return columns with whatever else the format knows of them."""
        return raw

    def _records(self, document: Document, ahead: LookAhead | None) -> Iterator[Record | RawColumns]:
        number = 0
        while start := document.peek():
            number += 1
            if start == "[":
                yield from self._features(document, {})
                continue
            members, texts, found = dict[str, Any](), [], False
            for key in document.members():
                if key != "features":
                    members[key], text = document.value()
                    texts.append(f"{json.dumps(key)}:{text}")
                    continue
                members = self.begin(members, partial(ahead.at, number) if ahead else None, document.name)
                found = True
                yield from self._features(document, members)
            if not found:
                yield self.lone_record(members, document.name), f"{{{','.join(texts)}}}"

    @abstractmethod
    def begin(self, members: dict[str, Any], all_members: Callable[[], Any] | None, name: str) -> dict[str, Any]:
        """Take note of what a collection says before its features, or after them too. Return those members."""

    @abstractmethod
    def record(self, feature: Any, members: Mapping[str, Any]) -> Any:
        """Return a feature of a collection with these members as a record, or the error that refuses it."""

    @abstractmethod
    def lone_record(self, members: dict[str, Any], name: str) -> Any:
        """Do as `record` for a document that has no ``features``. Raise an error if it is no feature itself."""

    def raw(self, records: Sequence[Any], positions: Integers, texts: Sequence[str], name: str) -> RawColumns:
        """Put records into columns."""
        return self.finished(raw_features(records, self._definition, positions, texts, self._crs, name))


class FeatureDecoder(Decoder):
    """A decoder that reads bare features together. Any other message is a document."""

    def __init__(self, format: Format, reader: type[FeatureReader]) -> None:
        super().__init__(format)
        self._reader = reader

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        chunks = []
        # RFC 8142 puts a record separator before each feature.
        for are_bare, group in groupby((message.lstrip(b"\x1e") for message in messages if message.strip()), _is_bare):
            some = list(group)
            if are_bare:
                chunks.append(RawChunk(partial(self._read, some), definition, partial(shown, b"\n".join(some))))
            else:
                chunks += [document(self.format, message, definition) for message in some]
        return chunks

    def _read(self, messages: Sequence[bytes], definition: Definition | None) -> Iterator[RawColumns]:
        reader, features = self._reader(definition), [decode_line(message.strip()) for message in messages]
        records = [reader.record(feature, {}) for feature, _ in features]
        yield reader.raw(records, np.arange(1, len(records) + 1), [text for _, text in features], "geometry")


def _is_bare(message: bytes) -> bool:
    return bool(_BARE.fullmatch(message)) and b'"features"' not in message and b'"crs"' not in message
