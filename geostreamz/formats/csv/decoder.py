"""Delimited text on a connection, where a header may come once, again and again, or never."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import TYPE_CHECKING

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.csv.cells import tokenizer_for
from geostreamz.formats.csv.framing import Framed, Framer
from geostreamz.formats.csv.layout import DELIMITERS, Row
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, as_message
from geostreamz.formats.decode.files import shown
from geostreamz.formats.decode.numbered_columns import MOST_COLUMNS, last_numbered
from geostreamz.formats.decoder import Decoder

if TYPE_CHECKING:
    from geostreamz.formats.csv.format import Csv

_HAS_NUMBER = re.compile(rb'(?:^|[,;\t|])[ "]*-?[0-9]')


@dataclass(frozen=True)
class Shape:
    """What a connection has shown of its records."""

    delimiter: str
    width: int | None = None
    names: tuple[str, ...] | None = None
    """Those of its header, or the format's `columns`."""


@dataclass
class _Run:
    """Records that can be split together."""

    shape: Shape
    records: list[bytes] = field(default_factory=list)
    is_closed: bool = False


class CsvDecoder(Decoder):
    """Remembers the delimiter and the header of one connection."""

    format: "Csv"

    def __init__(self, format: "Csv") -> None:
        super().__init__(format)
        self._shape = Shape(format.delimiter or ",", None, format.columns)
        self._header, self._is_settled, self._to_skip = b"", False, format.skip or 0
        self._framer, self._is_at_start = Framer(), True

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        def records(message: bytes) -> Iterator[Framed]:
            yield from self._framed(message if message.endswith((b"\n", b"\r")) else message + b"\n", definition)
            yield from self._held()

        chunks: list[RawChunk] = []
        for has_several, run in groupby(messages, self._may_hold_several):
            if not has_several:
                chunks += self._chunks(chain.from_iterable(map(records, run)), definition)
                continue
            for message in run:
                own = self._chunks(records(message), definition)
                chunks += [as_message(own, definition)] if own else []
        return chunks

    def _may_hold_several(self, message: bytes) -> bool:
        rest = message.removeprefix(self._header).strip()
        return b"\n" in rest or b"\r" in rest

    def lines(self, block: bytes, definition: Definition | None) -> list[RawChunk]:
        return self._chunks(self._framed(block, definition), definition)

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        last = [] if cut else super().end(definition)
        return [*last, *self._chunks(self._held(), definition), *(super().end(definition, cut=True) if cut else [])]

    def _held(self) -> Iterator[Framed]:
        return self._framer.end(tokenizer_for(self._shape.delimiter), self._shape.width)

    def _framed(self, block: bytes, definition: Definition | None) -> Iterator[Framed]:
        for line in block.splitlines(keepends=True):
            if self._to_skip:
                self._to_skip -= 1
                continue
            if not self._is_settled and not self._framer.is_holding and line.strip():
                self._study(line, definition)
            yield from self._framer.take(line, tokenizer_for(self._shape.delimiter), self._shape.width)

    def _study(self, line: bytes, definition: Definition | None) -> None:
        """Take the delimiter from the first line that fits. A damaged line must not decide for the rest."""
        marks = self.format.delimiter or DELIMITERS
        widths = {mark: len(tokenizer_for(mark).cells(line, 0, MOST_COLUMNS)[0] or ()) for mark in marks}
        expected = self.format.expected_width(definition)
        mark = next((mark for mark in marks if widths[mark] == expected), None) or max(marks, key=widths.__getitem__)
        least = max(2, last_numbered(definition.fields) if definition else 0)
        self._is_settled = widths[mark] == expected if expected else widths[mark] >= least
        width = None if self.format.names_definitions else expected or widths[mark] or None
        self._shape = Shape(mark if widths[mark] > 1 else marks[0], width, self._shape.names)

    def _chunks(self, records: Iterable[Framed], definition: Definition | None) -> list[RawChunk]:
        runs: list[_Run] = []
        for text, is_open in records:
            if not is_open and (not text.strip() or self._is_header(text, definition)):
                continue
            if not runs or runs[-1].is_closed or runs[-1].shape is not self._shape:
                runs.append(_Run(self._shape))
            runs[-1].records.append(text)
            runs[-1].is_closed = is_open
        blocks = [(run.shape, b"".join(run.records)) for run in runs]
        return [RawChunk(partial(self._read, *pair), definition, partial(shown, pair[1])) for pair in blocks]

    def _read(self, shape: Shape, block: bytes, definition: Definition | None) -> Iterator[RawColumns]:
        yield self.format.received(block, shape, definition)

    def _is_header(self, record: bytes, definition: Definition | None) -> bool:
        """Tell whether a record is a header, and if so go by it from here on."""
        if self.format.header is False or (self.format.columns and not self.format.header):
            return False
        record, at_start, self._is_at_start = record.strip(b"\r\n"), self._is_at_start, False
        if record == self._header:
            return True
        if not at_start and _HAS_NUMBER.search(record):
            return False
        marks = self.format.delimiter or DELIMITERS
        rows = {mark: Row(tokenizer_for(mark).cells(record, 0, MOST_COLUMNS)[0] or [b""], 0) for mark in marks}
        mark = max(rows, key=lambda delimiter: len(rows[delimiter].cells))
        row, fields = rows[mark], definition.fields if definition else {}
        named = len(match_names(fields, row.names))
        if at_start and (self.format.header or not fields):
            found = bool(self.format.header) or not row.values
        else:
            # A record of text could hold a field's name by chance, but hardly half of them.
            enough = named == len(fields) or (not row.values and (at_start or named >= max(2, len(fields) / 2)))
            found = bool(named) and enough
        if found:
            names = self.format.columns or tuple(name or f"column_{at}" for at, name in enumerate(row.names, 1))
            self._header, self._shape, self._is_settled = record, Shape(mark, len(names), names), True
        return found
