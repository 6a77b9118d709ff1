"""Lines of CSV to columns of text. Arrow reads them; only the odd lines are first mended or refused here."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from geostreamz.events.columns import empty_as_null, flags, matching, may_hold
from geostreamz.events.convert.values import convert, field_for
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord
from geostreamz.formats.decode.encodings import is_utf8
from geostreamz.formats.decode.files import LONGEST_RECORD, NOT_TEXT, TOO_LONG, shown

STRAY_QUOTE = "a quote is not closed, or text follows it. Put the cell in quotes, and double each quote in it."


class Tokenizer:
    """A tokenizer that splits one record as RFC 4180 does, but ignores spaces outside quotes."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter.encode()
        self.spaces = b" \t".replace(self.delimiter, b"")
        mark, space = re.escape(self.delimiter), b"[%b]*+" % self.spaces
        inner = rb'[^"]*+(?:""[^"]*+)*+'
        self._cell = re.compile(
            rb'%b(?:"(%b)"%b|(?!")([^%b\r\n]*+))(%b|\r\n?|\n|\Z)' % (space, inner, space, mark, mark)
        )
        self._open = re.compile(rb'%b"%b\Z' % (space, inner))
        self.blank = re.compile(rb'(?:[%b%b\r\n]|""(?!"))*+' % (self.spaces, mark))

    def cells(self, text: bytes, start: int, most: int = 100_000) -> tuple[list[bytes] | None, int]:
        """Return the cells of the record at `start`, and where it ends.

        With a stray quote there are no cells, and the end is -1 if more text might close it.
        """
        cells: list[bytes] = []
        at = start
        while len(cells) <= most and (cell := self._cell.match(text, at)):
            cells.append(cell[2].rstrip(self.spaces) if cell[1] is None else cell[1].replace(b'""', b'"'))
            at = cell.end()
            if cell[3] != self.delimiter:
                return cells, at
        return None, -1 if self._open.match(text, at) else at


tokenizer_for = cache(Tokenizer)


@dataclass(frozen=True)
class Splitter:
    """A reader of the `wanted` columns of records with `width` cells and up to `padding` empty ones more."""

    delimiter: str
    width: int
    padding: int
    wanted: Sequence[int]
    types: dict[int, pa.DataType] | None = None
    """The type in which to give the column at a place, where that is not text. The first bad value empties it."""

    @cached_property
    def _tokens(self) -> Tokenizer:
        return tokenizer_for(self.delimiter)

    @cached_property
    def _patterns(self) -> tuple[str, str]:
        """RE2 patterns for a block, and for one record, that Arrow reads just as the tokenizer would."""
        mark = rf"\x{ord(self.delimiter):02x}"
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^ \t"{mark}\r\n](?:[^{mark}\r\n]*[^ \t{mark}\r\n])?|)'
        hundreds, others = divmod(self.width - 1, 100)
        record = cell + f"(?:{mark}{cell}){{100}}" * hundreds + f"(?:{mark}{cell}){{{others}}}"
        return rf"\A(?:{cell}[{mark}\r\n])*\z", rf"\A{record}{mark * self.padding}[\r\n]*\z"

    def split(self, block: bytes, first: int, *, last: bool) -> tuple[RawColumns, bytes]:
        """Return a block's records, numbered from `first`, and the start of one that goes on in the next block.

        The columns are named by their places. `last` says that no text follows.
        """
        if not self.padding and len(block) <= LONGEST_RECORD and is_utf8(block):
            quotes = b'"' in block
            if not quotes or matching(pa.array([block], pa.binary()), self._patterns[0])[0]:
                try:
                    return self._all_at_once(block, first, trim=not quotes), b""
                except pa.ArrowInvalid:
                    pass  # some record has the wrong number of cells
        return self._line_by_line(block, first, last)

    def _read_typed(self, block: bytes) -> list[pa.Array]:
        if types := self.types:
            with suppress(pa.ArrowInvalid):
                columns = self._read(block, types)
                typed = [column for column in columns if column.type != pa.string()]
                if not any(convert(column, field_for(column.type))[1] for column in typed):
                    return columns
            types.clear()
        return self._read(block, {})

    def _read(self, block: bytes, types: Mapping[int, pa.DataType]) -> list[pa.Array]:
        if not block.lstrip(b"\r\n"):
            return [pa.array([], pa.string()) for _ in self.wanted]
        names = [str(place) for place in range(self.width + self.padding)]
        wanted = [names[place] for place in self.wanted]
        table = pyarrow.csv.read_csv(
            # Arrow would drop a byte-order mark at the start of any block.
            pa.BufferReader(b"\n" + block if block.startswith(b"\xef") else block),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 2, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types={names[place]: types.get(place, pa.string()) for place in self.wanted},
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _all_at_once(self, block: bytes, first: int, *, trim: bool) -> RawColumns:
        columns = self._read_typed(block)
        if trim and any(space in block for space in self._tokens.spaces):
            columns = [self._trimmed(column) for column in columns]
        lines = cache(lambda: [line for line in block.splitlines() if line])
        rows = np.arange(len(columns[0]))
        if all(column.null_count for column in columns):
            empty = np.flatnonzero(np.logical_and.reduce([flags(column.is_null()) for column in columns]))
            rows = np.delete(rows, [row for row in empty if self._tokens.blank.fullmatch(lines()[row])])
            columns = [column.take(rows) for column in columns]
        positions = np.arange(first, first + len(rows))
        return RawColumns(self._by_place(columns), positions, lambda row: shown(lines()[rows[row]]), "text")

    def _by_place(self, columns: list[pa.Array]) -> dict[str, pa.Array]:
        return dict(zip(map(str, self.wanted), columns, strict=True))

    def _trimmed(self, column: pa.Array) -> pa.Array:
        has_spaces = column.type == pa.string() and may_hold(column, b" \t")
        return empty_as_null(pc.ascii_trim(column, " \t")) if has_spaces else column

    def _line_by_line(self, block: bytes, first: int, last: bool) -> tuple[RawColumns, bytes]:
        lines = block.splitlines(keepends=True)
        array = pa.array(lines, pa.binary())
        starts = np.concatenate([[0], np.cumsum(pc.binary_length(array).to_numpy())])
        odd = ~matching(array, self._patterns[1]) | ~matching(array, rf'[^\x{ord(self.delimiter):02x}"\r\n]')
        odd |= np.diff(starts) > LONGEST_RECORD
        if not is_utf8(block):
            odd |= np.array([not is_utf8(line) for line in lines])
        mended, reasons = list(lines), {}
        is_record, done, rest = np.ones(len(lines), bool), 0, b""
        for line in np.flatnonzero(odd).tolist():
            if line < done:
                continue
            if self._tokens.blank.fullmatch(lines[line]):
                is_record[line] = False
                continue
            start = int(starts[line])
            too_long = len(lines[line]) > LONGEST_RECORD
            cells, end = (None, 0) if too_long else self._tokens.cells(block, start, self.width + 1000)
            if end < 0 and not last and len(block) - start <= LONGEST_RECORD:
                is_record[line:], rest = False, block[start:]
                break
            reason = TOO_LONG if too_long else self._fault(cells, block[start:end], lines[line])
            if reason:
                reasons[line] = reason
                continue
            done = int(np.searchsorted(starts, end))
            is_record[line + 1 : done], lines[line] = False, block[start:end]
            quoted = [b'"%b"' % cell.replace(b'"', b'""') for cell in (cells or [])[: self.width]]
            mended[line] = self._tokens.delimiter.join(quoted + [b""] * self.padding) + b"\n"
        positions = first - 1 + np.cumsum(is_record)
        refused = [RejectedRecord(int(positions[line]), shown(lines[line]), why) for line, why in reasons.items()]
        is_record[list(reasons)] = False
        rows = np.flatnonzero(is_record)
        columns = self._by_place(self._read(b"".join([mended[row] for row in rows.tolist()]), {}))
        return RawColumns(columns, positions[rows], lambda row: shown(lines[rows[row]]), "text", refused), rest

    def _fault(self, cells: list[bytes] | None, record: bytes, line: bytes) -> str | None:
        if not is_utf8(line):
            return NOT_TEXT
        if cells is None:
            return STRAY_QUOTE if b'"' in line else f"the record has far more than {self.width} cells."
        if not self.width <= len(cells) <= self.width + self.padding or any(cells[self.width :]):
            if len(record) > len(line):
                return STRAY_QUOTE
            return f"the record should have {self.width} cells, but has {len(cells)}."
        return None if is_utf8(record) else NOT_TEXT


@lru_cache(maxsize=256)
def splitter_for(delimiter: str, width: int, wanted: tuple[int, ...], padding: int = 0) -> Splitter:
    """Return a splitter that is kept from one small block to the next."""
    return Splitter(delimiter, width, padding, wanted)
