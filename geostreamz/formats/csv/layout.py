"""Where the table in a CSV file begins, what parts its cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from geostreamz.events.names import match_names
from geostreamz.formats.csv.cells import tokenizer_for
from geostreamz.formats.csv.writing import unescaped_name
from geostreamz.formats.decode.encodings import is_utf8
from geostreamz.formats.decode.files import NOT_TEXT
from geostreamz.formats.decode.numbered_columns import MOST_COLUMNS, last_numbered, names_in_order
from geostreamz.messages import Error

DELIMITERS = ",;\t|"
ROWS_STUDIED = 200
_MOST_TITLE_ROWS = 50
_SEP_LINE = re.compile(rb'"?sep=([^\w"\r\n][\x80-\xbf]*)"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_VALUE = re.compile(rb"[-+]?[0-9][-+0-9.,:/TZ ]*")


@dataclass(frozen=True)
class CsvLayout:
    """The shape of a table."""

    delimiter: str
    names: list[str]
    padding: int
    """How many empty cells may follow the named ones."""
    start: int
    """The byte at which the records begin."""
    has_header: bool = True
    """False if it was found to have none."""


@dataclass(frozen=True)
class CsvRow:
    """The cells of a record, and the byte at which it ends."""

    cells: list[bytes]
    end: int

    @property
    def used(self) -> int:
        """How many cells there are up to the last that is not empty."""
        return len(self.cells) if self.cells[-1] else max(place for place, cell in enumerate(self.cells) if cell) + 1

    @property
    def values(self) -> int:
        """How many cells look like numbers or dates."""
        return sum(bool(_VALUE.fullmatch(cell)) for cell in self.cells)

    @property
    def names(self) -> list[str]:
        """The cells as the names of columns."""
        first, *others = (cell.decode(errors="replace") for cell in self.cells)
        return [unescaped_name(name.strip()) for name in (first.removeprefix("# "), *others)]


def find_layout(
    head: bytes,
    delimiter: str | None,
    columns: Sequence[str] | None,
    skip: int | None,
    fields: Collection[str],
    header: bool | None = None,
) -> CsvLayout:
    """Study the start of a file. The names of any declared `fields` help to find the header."""
    start = 0
    if stated := _SEP_LINE.match(head):
        delimiter, start = delimiter or stated[1].decode(errors="replace"), stated.end()
        if not delimiter.isascii() or delimiter == "\0":
            raise Error(f"its delimiter is {delimiter!r:.20}, which cannot be read. Save it with commas or tabs.")
    if skip is not None:
        start = max(start, sum(len(line) for line in head.splitlines(keepends=True)[:skip]))
    # Delimiters that are nowhere in the text split it alike, so one stands for all. A comma loses ties.
    absent = [mark for mark in delimiter or DELIMITERS if mark != "," and mark.encode() not in head]
    marks = [mark for mark in delimiter or DELIMITERS if mark not in absent[1:]]
    tables = {mark: rows for mark in marks if (rows := _rows(head, start, mark))}
    return layout_among(tables, delimiter, columns, skip, fields, header, start)


def layout_among(
    tables: dict[str, list[CsvRow]],
    delimiter: str | None,
    columns: Sequence[str] | None,
    skip: int | None,
    fields: Collection[str],
    header: bool | None,
    start: int,
) -> CsvLayout:
    """Do the work of `find_layout`, given the first rows as each delimiter would split them."""
    if header is False or (columns and not header):
        return _without_header(tables, delimiter, columns, fields, start)
    if not tables:
        raise Error("it has no header.")
    headers = {mark: 0 if skip is not None else _header_row(rows) for mark, rows in tables.items()}
    mark = max(tables, key=lambda candidate: _merit(tables[candidate][headers[candidate] :]))
    at = headers[mark]

    def matches(place: tuple[str, int]) -> int:
        return len(match_names(fields, tables[place[0]][place[1]].names))

    if matches((mark, at)) < len(fields):
        depth = _MOST_TITLE_ROWS if skip is None else 1
        others = [(candidate, row) for candidate, rows in tables.items() for row in range(min(len(rows), depth))]
        mark, at = max([(mark, at), *others], key=matches)
    names, *body = tables[mark][at:]
    if columns:
        return CsvLayout(mark, list(columns), 0, names.end)
    if not is_utf8(b" ".join(names.cells)):
        raise Error(NOT_TEXT)
    if skip is None and not header and not matches((mark, at)) and _is_record(names, body):
        if last_numbered(fields):
            return replace(_without_header(tables, delimiter, None, fields, start), has_header=False)
        raise Error(
            f"it seems to have no header: its first row holds {', '.join(names.names[:4])[:80]}. Name its fields "
            "column_1, column_2 and so on. Or set the format's 'columns' to their names, 'header' to true or "
            "false, or 'skip' to the number of lines above it."
        )
    return _layout(mark, names, body)


def _is_record(first: CsvRow, body: list[CsvRow]) -> bool:
    """Tell whether a row is mostly numbers and dates, or has them just where the rows below it do."""

    def pattern(row: CsvRow) -> tuple[bool, ...]:
        return tuple(bool(_VALUE.fullmatch(cell)) for cell in row.cells)

    return 2 * first.values >= first.used or (first.values > 0 and pattern(first) in map(pattern, body))


def _without_header(
    tables: dict[str, list[CsvRow]],
    delimiter: str | None,
    columns: Sequence[str] | None,
    fields: Collection[str],
    at: int,
) -> CsvLayout:
    expected = len(columns or (() if last_numbered(fields) else fields))

    def usual(mark: str) -> tuple[bool, bool, int, bool, int]:
        widths = Counter(len(row.cells) for row in tables[mark])
        width = max(widths, key=lambda count: (widths[count], count))
        # Decimal commas are as regular as a delimiter, so any other that is regular counts for more.
        return expected in widths, width > 1, widths[width], mark != ",", width

    mark = max(tables, key=usual, default=delimiter or ",")
    width = usual(mark)[-1] if tables else expected
    if not width:
        raise Error("it has no records.")
    _check_width(width)
    names = list(columns or names_in_order(fields, width))
    # A spreadsheet may add empty cells to each row.
    is_padded = width > len(names) and 2 * sum(row.used <= len(names) for row in tables[mark]) > len(tables[mark])
    return CsvLayout(mark, names, width - len(names) if is_padded else 0, at)


def _check_width(width: int) -> None:
    if width > MOST_COLUMNS:
        raise Error(f"it has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")


def _rows(head: bytes, start: int, delimiter: str) -> list[CsvRow]:
    tokens, rows = tokenizer_for(delimiter), list[CsvRow]()
    for _ in range(10 * ROWS_STUDIED):
        if start >= len(head) or len(rows) == ROWS_STUDIED:
            break
        cells, end = tokens.cells(head, start)
        if cells is None:
            line = _LINE.match(head, start)
            end = line.end() if line else len(head)
        elif any(cells):
            rows.append(CsvRow(cells, end))
        start = end
    return rows


def _header_row(rows: list[CsvRow]) -> int:
    """Return the first row that is as wide as the table. Titles above it are narrower."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda count: (widths[count], count))
    used = sorted(row.used for row in rows if len(row.cells) == width)
    at = next(at for at, row in enumerate(rows) if row.used >= used[len(used) * 9 // 10])
    if rows[at].values:
        # This is a record, so a header above it is narrower than its records.
        above = [row for row in range(at) if not rows[row].values and 2 * rows[row].used > rows[at].used]
        return above[-1] if above else at
    # Merged cells above a header leave gaps.
    if len(rows) > at + 2 and rows[at].cells[0] and not all(rows[at].cells[: rows[at].used]):
        below = rows[at + 1]
        at += not below.values and rows[at + 2].values > 0 and all(below.cells[: rows[at].used])
    # A comment can have as many commas as the header below it.
    while rows[at].cells[0].startswith(b"#") and len(rows) > at + 2 and not rows[at + 1].values:
        if not any(row.values for row in rows[at + 2 :]):
            break
        at += 1
    return at


def _merit(rows: list[CsvRow]) -> tuple[int, ...]:
    header, *body = rows
    agreeing = sum(header.used <= len(row.cells) and row.used <= len(header.cells) for row in body)
    other_marks = any(mark in name for name in header.names for mark in ";\t")
    return (
        header.used > 1 and not header.values,
        header.used > 1,
        2 * agreeing >= len(body),
        not other_marks,
        agreeing,
        header.used,
    )


def _layout(delimiter: str, header: CsvRow, body: list[CsvRow]) -> CsvLayout:
    usual = Counter(len(row.cells) for row in body).most_common(1)[0][0] if body else 0
    # A last column with values and no name is still a column; with neither, it is padding.
    unnamed = [row.used for row in body if header.used < row.used <= len(header.cells)]
    # A note beside one row of a sheet is as wide as the others, where a stray delimiter makes its row wider.
    notes = [row.used for row in body if header.used < row.used and len(row.cells) == len(header.cells) == usual]
    width = max(unnamed) if 2 * len(unnamed) > len(body) else max(notes, default=header.used)
    _check_width(width)
    names = [name or f"column_{place}" for place, name in enumerate(header.names[:width], 1)]
    return CsvLayout(delimiter, names, max(len(header.cells), usual) - width, header.end)
