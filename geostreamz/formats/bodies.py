"""The records of one request's body, or of many that are one record each."""

from collections.abc import Sequence
from functools import lru_cache
from math import isfinite
from typing import Any

import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.formats.csv.format import Csv, Tsv
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, as_message
from geostreamz.formats.decode.records import record_text
from geostreamz.formats.format import Format
from geostreamz.formats.json.format import Json
from geostreamz.formats.json.lines import JsonLines

_REPEATABLE = (Csv, Tsv, Json, JsonLines)  # their records depend on neither the sender nor the time
_LINES, _PLAIN = JsonLines(), (str, int, bool, type(None))
_FEWEST_RECORDS, _MOST_BYTES_EACH = 100, 1000


def read_body(format: Format, data: bytes, definition: Definition | None, sender: str | None = None) -> list[RawChunk]:
    """Return its records as one chunk, if it has any. That has a `body` if a journal could keep just the bytes."""
    decoder = format.decoder_for(sender)
    chunks = [*decoder.messages([data], definition), *decoder.end(definition)]
    if definition and len(chunks) == 1 and type(format) in _REPEATABLE and not getattr(format, "skip", 0):
        raw = chunks[0].raw(definition)
        if len(raw.positions) >= max(_FEWEST_RECORDS, len(data) / _MOST_BYTES_EACH) and _is_plain(raw):
            chunks[0].body, chunks[0].format = data, _options_of(format)
    return [as_message(chunks, definition)] if chunks else []


def is_lone_record(format: Format, body: bytes) -> bool:
    """Tell whether a body looks like one JSON object on one line, which can be read together with others."""
    is_object = body.startswith(b'{"') and body.endswith((b"}", b"}\n")) and b"\n" not in body[:-1]
    return is_object and type(format) in (Json, JsonLines) and format.in_utf8() is format


def read_lone_records(format: Format, bodies: Sequence[bytes], definition: Definition | None) -> RawChunk | None:
    """Return such bodies as one chunk, if each is indeed one sound record. It has a `body` as in `read_body`."""
    chunks = format.decoder().messages(bodies, definition)
    if len(chunks) != 1:
        return None
    chunk, raw = chunks[0], chunks[0].raw(definition)
    if raw.refused or raw.message_sizes or len(raw.positions) != len(bodies):
        return None
    if definition and raw.columns and not (raw.unknown or raw.geometries or definition.has_members):
        chunk.body, chunk.format = b"\n".join(map(bytes.rstrip, bodies)), _options_of(format)
    return chunk


def as_post(records: object, definition: Definition | None) -> RawChunk | None:
    """Return a list of one dict as a chunk with a `body`, if JSON holds all its values as they are."""
    if not (definition and isinstance(records, list) and len(records) == 1 and type(record := records[0]) is dict):
        return None
    is_plain = all(type(value) in _PLAIN or (type(value) is float and isfinite(value)) for value in record.values())
    if not (is_plain and record.keys() <= definition.as_read.fields.keys()):
        return None
    return read_lone_records(_LINES, [record_text(record).encode()], definition)


@lru_cache(maxsize=64)
def _options_of(format: Format) -> dict[str, Any]:
    return format.model_dump(mode="json")


def _is_plain(raw: RawColumns) -> bool:
    """Tell whether it is quick to read again, and came with nothing that its definition leaves out."""
    is_flat = all(isinstance(column, pa.Array) and not column.type.num_fields for column in raw.columns.values())
    return is_flat and bool(raw.columns) and not raw.unknown and not raw.geometries
