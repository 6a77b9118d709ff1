"""The GeoEvent Simulator's form of delimited text, in which each record names its definition."""

import re
from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import joined, matching
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.csv.cells import Tokenizer, tokenizer_for
from geostreamz.formats.csv.format import Csv, StreamLayout
from geostreamz.formats.csv.framing import Framer
from geostreamz.formats.csv.named_records import raw_named
from geostreamz.formats.csv.writing import cells_of
from geostreamz.formats.decode.chunks import RawColumns, record_count
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.format import Encoder, TextEncoder
from geostreamz.messages import Error

_AFTER_NAME = re.compile(rb"^[^,;\t|\r\n]*+([,;\t|])", re.MULTILINE)
_TWELVE_HOURS = [Field("date", format=f"%m/%d/{year} %I:%M:%S %p") for year in ("%Y", "%y")]


class Simulator(Csv):
    """A table of text with no header. The first cell names the definition, and the others are its fields in order."""

    type: Literal["simulator"] = "simulator"  # type: ignore[assignment]
    header: Literal[False] = False
    """There is none."""
    columns: None = None
    """The definition names them."""

    suffixes = ()
    names_definitions = True

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        framer, first, skip, tokens = Framer(), 1, self.skip or 0, None
        widths: dict[str, int] = {}
        with opened(path, self.encoding) as source:
            for block in source.lines():
                if not (skip or framer.is_holding or block.strip()):
                    continue
                lines, tokens = block.splitlines(keepends=True), tokens or self._tokens(block)
                records = [record for line in lines[skip:] for record in framer.take(line, tokens, None)]
                raw, skip = raw_named(records, tokens, definition, first, widths), max(0, skip - len(lines))
                first += record_count(raw)
                yield replace(raw, progress=source.progress)
            if tokens and framer.is_holding:
                yield replace(
                    raw_named(list(framer.end(tokens, None)), tokens, definition, first, widths), progress=1.0
                )
            elif first == 1:
                raise Error(f"{path.name} is empty.")

    def _tokens(self, block: bytes) -> Tokenizer:
        """Return the tokenizer for the delimiter that most often follows a name."""
        marks = Counter(_AFTER_NAME.findall(block, 0, 2**16) or [b","])
        return tokenizer_for(self.delimiter or marks.most_common(1)[0][0].decode())

    def expected_width(self, definition: Definition | None) -> int | None:
        return None

    def received(self, block: bytes, layout: StreamLayout, definition: Definition | None) -> RawColumns:
        framer, tokens = Framer(), self._tokens(block)
        records = [record for line in block.splitlines(keepends=True) for record in framer.take(line, tokens, None)]
        raw = raw_named([*records, *framer.end(tokens, None)], tokens, definition, 1, {})
        columns = dict(raw.columns)
        for name, field in definition.fields.items() if definition else ():
            if field.label == "date" and not (field.format or field.unit) and name in columns:
                columns[name] = _month_first(columns[name])
        return replace(raw, columns=columns)

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        delimiter = self.delimiter or ","
        name = cells_of(pa.array([definition.name]), Field("string"), delimiter)[0]

        def rows(data: pa.RecordBatch) -> pa.Array:
            cells = [cells_of(*_spelt(data[key], field), delimiter) for key, field in definition.fields.items()]
            return joined(pc.binary_join_element_wise(name, *cells, delimiter), "\n")

        return TextEncoder(sink, self.encoding, rows, continuing=continuing)


def _spelt(values: pa.Array, field: Field) -> tuple[pa.Array, Field]:
    if field.label != "geometry" or field.shape == "any":
        return values, field
    x, y, *z = map(as_text, values.flatten())
    return joined(x, ",", y, *(joined(",", height).fill_null("") for height in z)), field


def _month_first(texts: Any) -> pa.Array:
    """Return the Simulator's 12-hour times in ISO 8601. A live feed has no file that could show their order."""
    for spelling in _TWELVE_HOURS if matching(texts, "(?i)[AP]M$").any() else ():
        times = convert(texts, spelling)[0]
        texts = pc.coalesce(pc.utf8_rtrim(as_text(times), "Z"), texts)
    return texts
