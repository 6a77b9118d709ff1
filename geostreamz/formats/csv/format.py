"""CSV and TSV: in a file as people and spreadsheets save them, and on a connection."""

import re
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, Self

from pydantic import NonNegativeInt, field_validator

from geostreamz.events.convert.values import type_as_spelt
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.csv.cells import Splitter, splitter_for, tokenizer_for
from geostreamz.formats.csv.framing import FramedRecord, Framer, widened
from geostreamz.formats.csv.layout import DELIMITERS, CsvLayout, CsvRow, find_layout
from geostreamz.formats.csv.writing import header_of, lines_of, unescaped
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, as_message, places_in_header, record_count
from geostreamz.formats.decode.files import LONGEST_RECORD, Readable, opened, shown
from geostreamz.formats.decode.numbered_columns import MOST_COLUMNS, last_numbered, names_in_order
from geostreamz.formats.format import Decoder, Encoder, TextEncoder, TextFormat
from geostreamz.messages import Error, about

_OTHER_FORMATS = {
    b"PAR1": "Parquet",
    b"PK\x03\x04": "a zip or Excel file",
    b"\x1f\x8b": "gzipped",
    b'{"': "JSON",
    b'[{"': "JSON",
    b"<?xml": "XML",
    b"<!DOCTYPE": "HTML",
    b"<html": "HTML",
}
_HAS_NUMBER = re.compile(rb'(?:^|[,;\t|])[ "]*-?[0-9]')


class Csv(TextFormat):
    """A table of text. Titles above its header, blank rows and spaces around cells are skipped."""

    type: Literal["csv"] = "csv"
    delimiter: str | None = None
    """The character between cells. Unless set, it is found from the file, and a comma is written."""
    header: bool | None = None
    """Whether a row names the columns. With none, they are the definition's fields in order. Unless set, a file has
    one if `columns` is not set, and a connection has one if it sends one."""
    columns: tuple[str, ...] | None = None
    """The names of the columns, for data that has no header, or in place of those in its header."""
    skip: NonNegativeInt | None = None
    """How many lines stand above the header. Found from the file unless set."""

    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".txt")
    appendable = True
    media_type = "text/csv"

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, mark: str | None) -> str | None:
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in "\"'\r\n\0"):
            raise Error(f"it should be one character, such as ';' or '\\t', not {mark!r}.")
        return mark

    @property
    def _has_header(self) -> bool:
        return not self.columns if self.header is None else self.header

    def decoder(self) -> Decoder:
        return CsvDecoder(self)

    def expected_width(self, definition: Definition | None) -> int | None:
        """Return how many cells a record with no header should have, if that is known."""
        fields = definition.fields if definition and not last_numbered(definition.fields) else ()
        return len(self.columns or fields) or None

    def received(self, block: bytes, layout: "StreamLayout", definition: Definition | None) -> RawColumns:
        """Return whole records that came over a connection."""
        fields = definition.fields if definition else {}
        names = layout.names or names_in_order(fields, layout.width or 1)
        places = places_in_header(names, fields or None)
        cells, _ = splitter_for(layout.delimiter, len(names), tuple(places.values())).split(block, 1, last=True)
        unknown = [name for place, name in enumerate(names) if place not in places.values()]
        return named_cells(cells, places, definition, unknown=unknown, decimal_comma=layout.delimiter == ";")

    def _layout(self, path: Readable, head: bytes, definition: Definition | None) -> CsvLayout:
        if not head.strip() and (self._has_header or not self.expected_width(definition)):
            raise Error(f"{path.name} is empty.")
        start = b"".join(head[:200].split())
        for magic, other in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise Error(f"{path.name} is {other}, not {self.type}. Give it the right suffix or format.")
        if len(head) > LONGEST_RECORD:
            raise Error(f"{path.name}: its first line is longer than {LONGEST_RECORD // 2**20} MB.")
        with about(path.name):
            fields = definition.fields if definition else ()
            return find_layout(head, self.delimiter, self.columns, self.skip, fields, self.header)

    def looking_for(self, path: Readable, names: Collection[str]) -> Self:
        own = self.settled(path)
        if not names or self.header is not None or self.columns or self.skip is not None:
            return own
        with opened(path, own.encoding) as source, suppress(Error):  # the reading itself will come to any fault
            layout = find_layout(head := next(source.lines(), b""), self.delimiter, None, None, names)
            if not layout.has_header:
                return own.copy(header=False)
            if match_names(names, layout.names) and not any("\n" in name for name in layout.names):
                return own.copy(delimiter=layout.delimiter, skip=len(head[: layout.start].splitlines()) - 1)
        return own

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        return self.scan_only(path, definition, None)

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        with opened(path, self.encoding) as source:
            blocks = source.lines()
            head = next(blocks, b"")
            layout = self._layout(path, head, definition)
            places = places_in_header(layout.names, definition.fields if definition else None)
            unknown = [name for place, name in enumerate(layout.names) if place not in places.values()]
            places = {only: places[only]} if only else places
            splitter = Splitter(layout.delimiter, len(layout.names), layout.padding, list(places.values()))
            first, rest = 1, b""

            def type_later_parts(spelt: Definition) -> None:
                nonlocal splitter
                kinds = {at: type_as_spelt(cells.columns[str(at)], spelt[name]) for name, at in places.items()}
                splitter = replace(splitter, types={at: kind for at, kind in kinds.items() if kind})

            for block, last in _marking_last(chain([head[layout.start :]], blocks)):
                cells, rest = splitter.split(rest + block, first, last=last)
                first += record_count(cells)
                raw = named_cells(cells, places, definition, unknown=unknown, decimal_comma=layout.delimiter == ";")
                offer = None if last or splitter.types is not None else type_later_parts
                yield replace(raw, progress=1.0 if last else source.progress, type_later_parts=offer)

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        if self.columns and list(self.columns) != list(definition.fields):
            raise Error(f"'columns' should be the fields that are written: {', '.join(definition.fields)}.")
        header = self._header(definition) + "\n" if self._has_header else ""
        rows = partial(lines_of, definition, self.delimiter or ",")
        return TextEncoder(sink, self.encoding, rows, continuing=continuing, opening=header)

    def _header(self, definition: Definition) -> str:
        return header_of(tuple(definition.fields), self.delimiter or ",")

    def _layout_to_add_to(self, path: Path, definition: Definition) -> CsvLayout | None:
        if not self._has_header or not path.exists():
            return None
        with opened(path, self.encoding) as source:
            head = next(source.lines(), b"")
        if head.startswith(tuple((self._header(definition) + end).encode() for end in "\r\n")):
            return CsvLayout(self.delimiter or ",", list(definition.fields), 0, 0)
        return self._layout(path, head, definition) if head else None

    def columns_in(self, path: Path, definition: Definition) -> list[str] | None:
        layout = self._layout_to_add_to(path, definition)
        return layout.names if layout else None

    def widened(self, path: Path, definition: Definition) -> Iterator[bytes] | None:
        layout = self._layout_to_add_to(path, definition)
        if not layout or layout.names == list(definition.fields):
            return None

        def blocks() -> Iterator[bytes]:
            with opened(path, self.encoding) as source:
                head = next(lines := source.lines())
                *titles, _ = head[: layout.start].splitlines(keepends=True)
                yield b"".join(titles) + self._header(definition).encode() + b"\n"
                records = chain([head[layout.start :]], lines)
                yield from widened(records, layout.delimiter, layout.names, list(definition.fields))

        return blocks()

    def check_append(self, path: Path, definition: Definition, *, may_gain: bool = False) -> None:
        if not (layout := self._layout_to_add_to(path, definition)):
            return
        has_gained = may_gain and set(layout.names) < set(definition.fields)
        is_alike = (layout.delimiter, layout.padding) == (self.delimiter or ",", 0)
        if not (is_alike and (has_gained or layout.names == list(definition.fields))):
            raise Error(
                f"{path} has the header {layout.delimiter.join(layout.names)!r}, but these rows need "
                f"{self._header(definition)!r}. Write to another file, or move that one away."
            )


class Tsv(Csv):
    """A table of text with tabs between its cells. It is otherwise as `Csv`."""

    type: Literal["tsv"] = "tsv"  # type: ignore[assignment]
    delimiter: str | None = "\t"
    """The character between cells."""

    suffixes = (".tsv", ".tab")


def _marking_last(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    block = next(blocks)
    for following in blocks:
        yield block, False
        block = following
    yield block, True


def named_cells(cells: RawColumns, places: Mapping[str, int], definition: Definition | None, **more: Any) -> RawColumns:
    """Return split records with the column at each place under its name. `more` sets other members."""
    columns = {name: cells.columns[str(place)] for name, place in places.items()}
    texts = [name for name in places if not definition or definition[name].type == "string"]
    return replace(cells, columns=columns | {name: unescaped(columns[name]) for name in texts}, **more)


@dataclass(frozen=True)
class StreamLayout:
    """The delimiter and the columns that a connection has shown so far."""

    delimiter: str
    width: int | None = None
    names: tuple[str, ...] | None = None
    """Those of its header, or the format's `columns`."""


@dataclass
class _RecordRun:
    """A run of records that can be split together."""

    layout: StreamLayout
    records: list[bytes] = field(default_factory=list)
    is_closed: bool = False


class CsvDecoder(Decoder):
    """A decoder that remembers the delimiter and the header, which may come once, again and again, or never."""

    format: Csv

    def __init__(self, format: Csv) -> None:
        super().__init__(format)
        self._layout = StreamLayout(format.delimiter or ",", None, format.columns)
        self._header, self._is_settled, self._to_skip = b"", False, format.skip or 0
        self._framer, self._is_at_start = Framer(), True

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        def records(message: bytes) -> Iterator[FramedRecord]:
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

    def _held(self) -> Iterator[FramedRecord]:
        return self._framer.end(tokenizer_for(self._layout.delimiter), self._layout.width)

    def _framed(self, block: bytes, definition: Definition | None) -> Iterator[FramedRecord]:
        for line in block.splitlines(keepends=True):
            if self._to_skip:
                self._to_skip -= 1
                continue
            if not self._is_settled and not self._framer.is_holding and line.strip():
                self._study(line, definition)
            yield from self._framer.take(line, tokenizer_for(self._layout.delimiter), self._layout.width)

    def _study(self, line: bytes, definition: Definition | None) -> None:
        """Take the delimiter from the first line that fits. A damaged line must not decide for the rest."""
        marks = self.format.delimiter or DELIMITERS
        widths = {mark: len(tokenizer_for(mark).cells(line, 0, MOST_COLUMNS)[0] or ()) for mark in marks}
        expected = self.format.expected_width(definition)
        mark = next((mark for mark in marks if widths[mark] == expected), None) or max(marks, key=widths.__getitem__)
        least = max(2, last_numbered(definition.fields) if definition else 0)
        self._is_settled = widths[mark] == expected if expected else widths[mark] >= least
        width = None if self.format.names_definitions else expected or widths[mark] or None
        self._layout = StreamLayout(mark if widths[mark] > 1 else marks[0], width, self._layout.names)

    def _chunks(self, records: Iterable[FramedRecord], definition: Definition | None) -> list[RawChunk]:
        runs: list[_RecordRun] = []
        for text, is_open in records:
            if not is_open and (not text.strip() or self._is_header(text, definition)):
                continue
            if not runs or runs[-1].is_closed or runs[-1].layout is not self._layout:
                runs.append(_RecordRun(self._layout))
            runs[-1].records.append(text)
            runs[-1].is_closed = is_open
        blocks = [(run.layout, b"".join(run.records)) for run in runs]
        return [RawChunk(partial(self._read, *pair), definition, partial(shown, pair[1])) for pair in blocks]

    def _read(self, layout: StreamLayout, block: bytes, definition: Definition | None) -> Iterator[RawColumns]:
        yield self.format.received(block, layout, definition)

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
        rows = {mark: CsvRow(tokenizer_for(mark).cells(record, 0, MOST_COLUMNS)[0] or [b""], 0) for mark in marks}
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
            self._header, self._layout, self._is_settled = record, StreamLayout(mark, len(names), names), True
        return found
