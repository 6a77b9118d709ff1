"""Rewrites the lines of a CSV file under a header with more columns. Each cell keeps its bytes."""

import re
from collections.abc import Iterable, Iterator, Sequence

from geostreamz.formats.csv.cells import tokenizer_for
from geostreamz.formats.csv.framing import Framed, Framer


def widened(blocks: Iterable[bytes], delimiter: str, before: Sequence[str], after: Sequence[str]) -> Iterator[bytes]:
    """Yield blocks of records with an empty cell in each new column. A damaged record stays as it is."""
    mark, tokens, framer = delimiter.encode(), tokenizer_for(delimiter), Framer()
    cell = re.compile(rb'((?:"[^"]*+")*+[^%b]*+)%b' % (re.escape(mark), re.escape(mark)))
    sources = [before.index(name) if name in before else len(before) for name in after]

    def rewritten(record: Framed) -> bytes:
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
