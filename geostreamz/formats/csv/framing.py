"""Lines of delimited text gathered into whole records: on a connection, and in a file that gains columns."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from geostreamz.formats.csv.cells import Tokenizer, tokenizer_for
from geostreamz.formats.decode.files import LONGEST_RECORD

MOST_LINES = 100
_WHOLE_LINES_AFTER_A_STRAY = 2


class FramedRecord(NamedTuple):
    """A record with its line end."""

    text: bytes
    is_open: bool = False
    """Whether it has a quote that is never closed, so that it must be read apart from what follows."""


class Framer:
    """A joiner of lines into records. It holds a line with an open quote until that closes, or proves a stray."""

    def __init__(self) -> None:
        self._held: list[bytes] = []

    @property
    def is_holding(self) -> bool:
        """Whether a record is unfinished."""
        return bool(self._held)

    def take(self, line: bytes, tokens: Tokenizer, width: int | None) -> Iterable[FramedRecord]:
        """Return the records that a line settles. `width` is their number of cells, if that is known."""
        if not self._held and b'"' not in line:
            return [FramedRecord(line)]
        if self._held and line == b"\n" and self._held[-1].endswith(b"\r"):  # a line end that came in two chunks
            self._held[-1] += line
            return []
        return self._settled(deque([line]), tokens, width)

    def end(self, tokens: Tokenizer, width: int | None) -> Iterator[FramedRecord]:
        """Yield what is held, since no more will come."""
        while self._held:
            stray, *others = self._held
            self._held = []
            yield FramedRecord(stray, is_open=True)
            yield from self._settled(deque(others), tokens, width)

    def _settled(self, lines: deque[bytes], tokens: Tokenizer, width: int | None) -> Iterator[FramedRecord]:
        def is_whole(text: bytes) -> bool:
            cells = tokens.cells(text, 0)[0]
            return cells is not None and len(cells) == width

        while lines:
            held = self._held = [*self._held, lines.popleft()]
            text = b"".join(held)
            cells, end = tokens.cells(text, 0)
            if end < 0:
                after = held[1:][-_WHOLE_LINES_AFTER_A_STRAY:]
                is_stray = len(after) == _WHOLE_LINES_AFTER_A_STRAY and width != 1 and all(map(is_whole, after))
                if not is_stray and len(held) < MOST_LINES and len(text) <= LONGEST_RECORD:
                    continue
            self._held = []
            if cells is not None and (len(held) == 1 or width in (None, len(cells))):
                yield FramedRecord(text)
            else:
                yield FramedRecord(held[0], is_open=True)
                lines.extendleft(reversed(held[1:]))


def widened(blocks: Iterable[bytes], delimiter: str, before: Sequence[str], after: Sequence[str]) -> Iterator[bytes]:
    """Yield blocks of records with an empty cell in each new column. A damaged record stays as it is."""
    mark, tokens, framer = delimiter.encode(), tokenizer_for(delimiter), Framer()
    cell = re.compile(rb'((?:"[^"]*+")*+[^%b]*+)%b' % (re.escape(mark), re.escape(mark)))
    sources = [before.index(name) if name in before else len(before) for name in after]

    def rewritten(record: FramedRecord) -> bytes:
        text = record.text.rstrip(b"\r\n")
        cells = cell.findall(text + mark) if b'"' in text else text.split(mark)
        if record.is_open or len(cells) != len(before):
            return record.text
        cells.append(b"")
        return mark.join([cells[source] for source in sources]) + record.text[len(text) :]

    for block in blocks:
        lines = block.splitlines(keepends=True)
        yield b"".join([rewritten(record) for line in lines for record in framer.take(line, tokens, len(before))])
    yield b"".join(map(rewritten, framer.end(tokens, len(before))))
