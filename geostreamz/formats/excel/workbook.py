"""The sheets of a workbook."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import python_calamine as calamine

from geostreamz.formats.decode.files import Payload, Readable, opened
from geostreamz.formats.decode.unpacking import version_of
from geostreamz.formats.excel.survey import ADVICE, Merged, survey_of
from geostreamz.messages import Error

LARGEST_FILE = 100 * 2**20


@dataclass(frozen=True)
class Sheet:
    """A sheet that has values."""

    name: str
    is_visible: bool
    cells: Any
    merged: Sequence[Merged]

    @property
    def height(self) -> int:
        """How many rows there are, up to the last that has a value."""
        return int(self.cells.end[0]) + 1

    def rows(self) -> Iterator[list[Any]]:
        """Yield each row from the first on, without the empty columns on the left. An error such as #N/A is None.

        A cell that is merged down several rows gives its value in each.
        """
        left, starts, running = self.cells.start[1], dict[int, list[Merged]](), dict[int, tuple[int, Any]]()
        for merged in self.merged:
            starts.setdefault(merged[0], []).append(merged)
        for number, row in enumerate(self.cells.iter_rows(empty_as_none=True)):
            if running or number in starts:
                for _, column, last in starts.get(number, ()):
                    running |= {column - left: (last, row[column - left])} if 0 <= column - left < len(row) else {}
                for place, (_, value) in running.items():
                    row[place] = value
                running = {place: cell for place, cell in running.items() if cell[0] > number}
            yield row


def sheets_of(path: Readable) -> list[Sheet]:
    """Return a workbook's sheets. The last file's are kept, since a source is read several times."""
    return (_sheets.__wrapped__ if isinstance(path, Payload) else _sheets)(path, version_of(path))


@lru_cache(maxsize=1)
def _sheets(path: Readable, version: object) -> list[Sheet]:
    with opened(path) as source:
        content = source.stream.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise Error(f"{path.name} is larger than {LARGEST_FILE // 2**20} MB. {ADVICE}")
    if not content:
        raise Error(f"{path.name} is empty.")
    if not content.startswith((b"PK", b"\xd0\xcf\x11\xe0")):
        other = "a web page: open it in Excel and save it" if b"<" in content[:100] else "text: set the format to 'csv'"
        raise Error(f"{path.name} is not a workbook, whatever its name says. It may be {other}.")
    survey = survey_of(Payload(content, path.name.removesuffix(".gz")))
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheets = []
            for number, about in enumerate(workbook.sheets_metadata):
                if about.typ == calamine.SheetTypeEnum.WorkSheet:
                    cells = workbook.get_sheet_by_name(about.name, load_merged_cells=survey.lists_merged)
                    ranges = cells.merged_cell_ranges if survey.lists_merged else ()
                    merged = [(*first, last[0]) for first, last in ranges if last[0] > first[0]]
                    is_visible = about.visible == calamine.SheetVisibleEnum.Visible
                    sheets.append(Sheet(about.name, is_visible, cells, merged or survey.merged.get(number, ())))
    except calamine.CalamineError as error:
        if isinstance(error, calamine.PasswordError) or "EncryptedPackage".encode("utf-16-le") in content:
            raise Error(f"{path.name} has a password. Save it without one.") from None
        raise Error(f"{path.name} is damaged, or is not a workbook: {error}.") from None
    if not (filled := [sheet for sheet in sheets if sheet.cells.end]):
        raise Error(f"{path.name} is empty.")
    return filled
