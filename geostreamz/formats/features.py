"""Records that have one geometry beside their values, as GeoJSON, Esri JSON and GeoRSS give them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, axes_from_geometry, check_same_crs
from geostreamz.formats.decode.files import shown
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decode.records import raw_records, with_axes
from geostreamz.formats.format import Decoder, Format, document
from geostreamz.formats.json_text.document import Document, LookAhead
from geostreamz.formats.json_text.lines import decode_line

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
    if definition:
        sound = [record for record in records if isinstance(record, dict)]
        axes = axes_from_geometry(definition, {*chain.from_iterable(sound), *raw.columns.keys() & definition.dotted})
        if axes or name in definition:
            check_same_crs(crs, feature_crs(definition), source)
        raw = with_axes(raw, [record[name] for record in sound], axes) if axes else raw
    return replace(raw, unknown=[key for key in raw.unknown if key != name], geometries={name: crs})


class FeatureReader(ABC):
    """A reader of the features of one file or message: a collection, an array of features, or one feature."""

    def __init__(self, definition: Definition | None) -> None:
        self._definition, self._name = definition, geometry_name(definition)

    def records(self, document: Document, ahead: LookAhead | None) -> Iterator[Record]:
        """Yield the records of a document. `ahead` is for a collection that states its CRS after its features."""
        number = 0
        while start := document.peek():
            number += 1
            if start == "[":
                yield from ((self.record(feature, {}), text) for feature, text in document.items())
                continue
            members, texts, found = dict[str, Any](), [], False
            for key in document.members():
                if key != "features":
                    members[key], text = document.value()
                    texts.append(f"{json.dumps(key)}:{text}")
                    continue
                members = self.begin(members, partial(ahead.at, number) if ahead else None, document.name)
                found = True
                yield from ((self.record(feature, members), text) for feature, text in document.items())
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

    @abstractmethod
    def raw(self, records: Sequence[Any], positions: Integers, texts: Sequence[str], name: str) -> RawColumns:
        """Put records into columns."""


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
