"""The records of one request's body."""

import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.formats.csv.format import Csv, Tsv
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, as_message
from geostreamz.formats.format import Format
from geostreamz.formats.json.format import Json
from geostreamz.formats.json.lines import JsonLines

_REPEATABLE = (Csv, Tsv, Json, JsonLines)  # their records depend on neither the sender nor the time
_FEWEST_RECORDS, _MOST_BYTES_EACH = 100, 1000


def read_body(format: Format, data: bytes, definition: Definition | None, sender: str | None = None) -> list[RawChunk]:
    """Return its records as one chunk, if it has any. That has a `body` if a journal could keep just the bytes."""
    decoder = format.decoder_for(sender)
    chunks = [*decoder.messages([data], definition), *decoder.end(definition)]
    if definition and len(chunks) == 1 and type(format) in _REPEATABLE and not getattr(format, "skip", 0):
        raw = chunks[0].raw(definition)
        if len(raw.positions) >= max(_FEWEST_RECORDS, len(data) / _MOST_BYTES_EACH) and _is_plain(raw):
            chunks[0].body, chunks[0].format = data, format.model_dump(mode="json")
    return [as_message(chunks, definition)] if chunks else []


def _is_plain(raw: RawColumns) -> bool:
    """Tell whether it is quick to read again, and came with nothing that its definition leaves out."""
    is_flat = all(isinstance(column, pa.Array) and not column.type.num_fields for column in raw.columns.values())
    return is_flat and bool(raw.columns) and not raw.unknown and not raw.geometries
