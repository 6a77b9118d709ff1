"""The lines of a text file, from the disk to the socket as they were written."""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import pyarrow as pa

from geostreamz.events.columns import joined
from geostreamz.events.definition import Definition
from geostreamz.formats import Csv
from geostreamz.formats.csv.cells import Tokenizer
from geostreamz.formats.csv.framing import Framer
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, TypedRecords
from geostreamz.formats.decode.files import LONGEST_RECORD, TOO_LONG, Readable, opened, shown
from geostreamz.formats.format import Encoder, Format, TextEncoder, TextFormat
from geostreamz.tools.simulate.sources import layout_of

LINE = Definition("line", fields={"line": "string"})
TIMED_LINE = Definition("line", fields={"line": "string", "time": "date"}, time="time")
_BYTES = "latin-1"  # a character for each byte, so that any bytes pass unchanged


class Verbatim(TextFormat):
    """A format that writes the bytes that the field ``line`` stands for."""

    type: Literal["verbatim"] = "verbatim"

    appendable = True

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns, None, None]:
        raise NotImplementedError

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        return TextEncoder(sink, _BYTES, lambda data: joined(data["line"], "\n"), continuing=continuing)


def header_of(path: Path, format: Format) -> pa.Array:
    """Return what stands above the records as one line, or as none."""
    with opened(path, getattr(format, "encoding", "utf-8")) as source:
        head = next(source.lines(), b"")
    above = b"".join(head[: _start(format, head)].splitlines(keepends=True)[getattr(format, "skip", None) :])
    return _as_column([above] if above.strip() else [])


def read_lines(path: Path, format: Format) -> Iterator[TypedRecords]:
    """Yield the lines below any header, but for blank ones. A quoted cell may hold line breaks."""
    tokens = Tokenizer(format.delimiter or ",") if isinstance(format, Csv) else None
    framer, first = Framer(), 1
    with opened(path, getattr(format, "encoding", "utf-8")) as source:
        blocks = source.lines()
        head = next(blocks, b"")
        for block in chain([head[_start(format, head) :]], blocks):
            lines = block.splitlines(keepends=True)
            if tokens and (framer.is_holding or b'"' in block):
                lines = [record.text for line in lines for record in framer.take(line, tokens, None)]
            yield (chunk := _chunk(lines, first, source.progress))
            first += len(chunk)
        if tokens and framer.is_holding:
            yield _chunk([record.text for record in framer.end(tokens, None)], first, 1.0)


def read_timed_lines(path: Path, format: Format, definition: Definition) -> Iterator[TypedRecords]:
    """Yield each record's text with its time. Only a record whose time cannot be read is refused."""
    assert definition.time
    column = definition[definition.time].column or definition.time
    times = format.read(path, definition, only=definition.time)
    for parsed, raw in zip(times, format.scan_only(path, definition.as_read, column), strict=True):
        lines = _as_column(raw.record(row).encode() for row in np.searchsorted(raw.positions, parsed.positions))
        data = pa.record_batch([lines, parsed.data[definition.time]], schema=TIMED_LINE.arrow_schema)
        yield TypedRecords(data, parsed.positions, parsed.refused, progress=parsed.progress)


def _start(format: Format, head: bytes) -> int:
    return layout_of(format, head).start if isinstance(format, Csv) else 0


def _chunk(lines: list[bytes], first: int, progress: float) -> TypedRecords:
    numbered = list(enumerate(filter(bytes.strip, lines), first))
    kept = {number: line for number, line in numbered if len(line) <= LONGEST_RECORD}
    refused = [RejectedRecord(number, shown(line), TOO_LONG) for number, line in numbered if number not in kept]
    data = pa.record_batch([_as_column(kept.values())], schema=LINE.arrow_schema)
    return TypedRecords(data, np.fromiter(kept, np.int64), refused, progress=progress)


def _as_column(lines: Iterable[bytes]) -> pa.Array:
    return pa.array([line.removesuffix(b"\n").decode(_BYTES) for line in lines], pa.string())
