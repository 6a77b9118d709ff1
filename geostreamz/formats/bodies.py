"""The records of one request's body."""

import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.formats.csv import Csv, Tsv
from geostreamz.formats.format import Format
from geostreamz.formats.json import Json
from geostreamz.formats.json_lines import JsonLines
from geostreamz.formats.lots import Body, Lot

_REPEATABLE = (Csv, Tsv, Json, JsonLines)  # their records depend on neither the sender nor the time
_FEWEST_RECORDS, _MOST_BYTES = 100, 4 << 20


def read_body(format: Format, data: bytes, definition: Definition | None, sender: str | None = None) -> list[Lot]:
    """Return its records. If its bytes could stand for them in a journal, they are one lot, with a `Lot.body`."""
    decoder = format.decoder_for(sender)
    lots = [*decoder.messages([data], definition), *decoder.end(definition)]
    if definition and len(lots) == 1 and type(format) in _REPEATABLE and len(data) <= _MOST_BYTES:
        raw = lots[0].raw(definition)
        is_flat = all(isinstance(each, pa.Array) and not each.type.num_fields for each in raw.columns.values())
        # So it is quick to read again, and holds nothing that the definition leaves out.
        if is_flat and not raw.unknown and len(raw.positions) >= _FEWEST_RECORDS:
            lots[0].body = Body(data, format, definition)
    return lots
