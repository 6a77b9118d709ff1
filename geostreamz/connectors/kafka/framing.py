"""Messages as a Schema Registry's serializers frame them: the id of a schema, and then Avro or JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from geostreamz.connectors.base.envelopes import EnvelopeDecoder
from geostreamz.connectors.kafka.avro import AvroSchema
from geostreamz.connectors.kafka.registry import ID_BYTES, Schema
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.files import shown
from geostreamz.formats.decode.records import raw_records, record_text
from geostreamz.formats.format import Decoder, Format
from geostreamz.messages import Error


def schema_id(data: bytes | None) -> bytes:
    """Return the bytes that name the schema of a value or a key, which are none if it is not framed."""
    size = ID_BYTES.get(data[:1], 0) if data else 0
    return data[:size] if data and len(data) >= size else b""


def framed(data: bytes | None, headers: Sequence[tuple[str, bytes | None]] | None, header: str) -> bytes | None:
    """Return a value or a key with its schema's id in front, where newer serializers can put that in a header."""
    for name, given in headers or ():
        if name == header and given and data is not None:
            return given + data
    return data


def key_text(key: bytes, schemas: Mapping[bytes, Schema]) -> str:
    """Return a key as text. One that only looks framed, as a small number does, is taken as it is."""
    if (named := schema_id(key)) and not isinstance(schema := schemas[named], Error):
        try:
            value = schema.value(key[len(named) :]) if schema else json.loads(key[len(named) :])
        except (ValueError, RecursionError):
            pass
        else:
            return value if isinstance(value, str) else record_text(value)
    return key.decode(errors="backslashreplace")


class FramedEnvelopeDecoder(EnvelopeDecoder):
    """A decoder of Kafka messages whose schemas have all been fetched."""

    def __init__(self, format: Format, fields: Sequence[str], schemas: Mapping[bytes, Schema]) -> None:
        super().__init__(format, fields)
        self._decoder = _FramedDecoder(format, schemas)


class _FramedDecoder(Decoder):
    """A decoder that reads Avro itself, and leaves JSON and what is not framed to the input's format."""

    def __init__(self, format: Format, schemas: Mapping[bytes, Schema]) -> None:
        super().__init__(format)
        self._plain, self._schemas = format.decoder(), schemas

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        chunks = []
        parts = [(message, self._schemas.get(named := schema_id(message)), len(named)) for message in messages]
        for is_plain, run in groupby(parts, lambda part: part[1] is None):
            if is_plain:
                chunks += self._plain.messages([message[start:] for message, _, start in run], definition)
            else:
                chunks.append(_avro_chunk(list(run), definition))
        return chunks


def _avro_chunk(messages: list[tuple[bytes, Any, int]], definition: Definition | None) -> RawChunk:
    """Each message comes with its schema or the reason why it has none, and the place where its body starts."""
    records: list[Any] = []
    for message, schema, start in messages:
        try:
            records.append(schema if isinstance(schema, Error) else schema.record(message[start:]))
        except Error as error:
            records.append(error)
    schemas = [found for found in dict.fromkeys(schema for _, schema, _ in messages) if isinstance(found, AvroSchema)]

    def reading(read: Definition | None) -> Iterator[RawColumns]:
        renamed = {
            name: alias
            for schema in schemas
            for alias, name in schema.aliases.items()
            if read and alias in read and name not in read and alias not in schema.fields
        }
        rows = [_renamed(record, renamed) for record in records] if renamed else records
        raw = raw_records(rows, read, np.arange(1, len(rows) + 1))
        refused = [replace(reject, record=shown(messages[reject.position - 1][0])) for reject in raw.refused]
        stated = {name: field for schema in schemas for name, field in schema.fields.items()}
        yield replace(raw, refused=refused, stated=stated)

    return RawChunk(reading, definition, lambda: shown(messages[0][0]))


def _renamed(record: Any, names: Mapping[str, str]) -> Any:
    return {names.get(name, name): value for name, value in record.items()} if isinstance(record, dict) else record
