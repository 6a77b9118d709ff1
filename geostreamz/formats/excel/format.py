"""A sheet of a workbook as a table, whose header is found as that of a CSV file is."""

from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.csv.layout import ROWS_STUDIED, CsvLayout, CsvRow, layout_among
from geostreamz.formats.decode.chunks import RawColumns, places_in_header
from geostreamz.formats.decode.files import Readable
from geostreamz.formats.decode.records import record_text
from geostreamz.formats.excel.workbook import Sheet, sheets_of
from geostreamz.formats.format import BinaryDecoder, Decoder, Format, chosen_layer
from geostreamz.formats.infer.guessing import usual_roles_among
from geostreamz.messages import Error, about

_ROWS_READ = 20_000


class Excel(Format):
    """A sheet of an Excel or OpenDocument workbook. Titles above its header and blank rows are skipped."""

    type: Literal["excel"] = "excel"
    sheet: str | None = None
    """The sheet's name. Unless set, the only one that has the wanted columns."""
    header: bool | None = None
    """Whether a row names the columns. With none, they are the definition's fields in order."""
    columns: tuple[str, ...] | None = None
    """The names of the columns, for a sheet that has no header, or in place of those in its header."""
    skip: NonNegativeInt | None = None
    """How many rows stand above the header. Found from the sheet unless set."""

    suffixes = (".xlsx", ".xlsm", ".xls", ".ods")
    media_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    writable = False

    def decoder(self) -> Decoder:
        return BinaryDecoder(self)

    def with_layer(self, layer: str) -> Self:
        return self.copy(sheet=layer)

    def settled(self, path: Readable, names: Collection[str] = ()) -> Self:
        sheets = sheets_of(path)
        with about(path.name):
            return self if self.sheet or len(sheets) == 1 else self.copy(sheet=self._chosen(sheets, names).name)

    def looking_for(self, path: Readable, names: Collection[str]) -> Self:
        own = self.settled(path, names)
        if not names or self.header is not None or self.columns or self.skip is not None:
            return own
        with suppress(Error):  # the reading itself will come to any fault
            layout = own._layout(own._chosen(sheets_of(path), names), names)
            return own.copy(skip=layout.start - 1) if layout.has_header else own.copy(header=False)
        return own

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        fields, sheets = definition.fields if definition else {}, sheets_of(path)
        with about(path.name):
            sheet = self._chosen(sheets, fields)
            layout = self._layout(sheet, fields)
        places = places_in_header(layout.names, fields or None)
        unknown = [name for place, name in enumerate(layout.names) if place not in places.values()]
        rows, first, done = (row for row in islice(sheet.rows(), layout.start, None) if _has_values(row)), 1, 0
        while (some := list(islice(rows, _ROWS_READ))) or first == 1:
            cells, done = list(zip(*some, strict=True)), done + _ROWS_READ
            columns = {name: _trimmed(cells[place]) for name, place in places.items() if place < len(cells)}
            raw = RawColumns(
                dict.fromkeys(places, [None] * len(some)) | columns,
                np.arange(first, first + len(some)),
                partial(_record, layout.names, some),
                "text",
            )
            yield replace(raw, unknown=unknown, progress=min(done / sheet.height, 1.0))
            first += max(len(some), 1)

    def _chosen(self, sheets: list[Sheet], names: Collection[str]) -> Sheet:
        """Return the sheet that is asked for, or else the visible table that has most of these columns."""

        def merit(sheet: Sheet) -> tuple[int, bool, bool, bool]:
            try:
                found = self._layout(sheet, names).names
            except Error:
                return -1, False, False, False
            is_located = usual_roles_among(found) >= {"x", "y"} or bool(match_names(["wkt", "geometry"], found))
            return len(match_names(names, found)), sheet.is_visible, is_located and not names, len(found) > 1

        if self.sheet is None and len(sheets) > 1:
            merits = list(map(merit, sheets))
            sheets = [sheet for sheet, own in zip(sheets, merits, strict=True) if own == max(merits)]
        by_name = {sheet.name: sheet for sheet in sheets}
        return by_name[chosen_layer(list(by_name), self.sheet, "sheet")]

    def _layout(self, sheet: Sheet, fields: Collection[str]) -> CsvLayout:
        def filled() -> Iterator[CsvRow]:
            for end, row in islice(enumerate(sheet.rows(), 1), self.skip, None):
                if _has_values(row):
                    yield CsvRow([_as_cell(value) for value in row], end)

        rows = list(islice(filled(), ROWS_STUDIED))
        return layout_among(
            {",": rows} if rows else {}, ",", self.columns, self.skip, fields, self.header, self.skip or 0
        )


def _record(names: list[str], rows: list[list[Any]], row: int) -> str:
    return record_text(dict(zip(names, rows[row], strict=False)))


def _has_values(row: list[Any]) -> bool:
    for value in row:  # noqa: SIM110 - a generator for each row of a sheet is slow
        if value is not None and (type(value) is not str or value.strip()):
            return True
    return False


def _trimmed(cells: tuple[Any, ...]) -> list[Any]:
    return [value.strip() or None if type(value) is str else value for value in cells]


def _as_cell(value: Any) -> bytes:
    """Return a value as a CSV file would have it. A heading may be wrapped over several lines."""
    whole = isinstance(value, float) and value.is_integer()
    return b"" if value is None else " ".join(str(int(value) if whole else value).split()).encode(errors="replace")
