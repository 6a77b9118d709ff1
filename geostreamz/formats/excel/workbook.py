"""The sheets of a workbook, and the limits that are checked before it is loaded."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase, digits
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from geostreamz.formats.decode.files import BLOCK_SIZE, LONGEST_RECORD, Payload, Readable, opened
from geostreamz.formats.decode.unpacking import opened_zip, version_of
from geostreamz.messages import Error

MOST_CELLS = 20_000_000
LARGEST_FILE = 100 * 2**20
MOST_UNPACKED_BYTES = 1 << 30
_ADVICE = "Delete what is not needed, or save the sheet as CSV."
_XLSX_CELL = re.compile(rb""" r=["']([A-Z]{1,8}[0-9]{1,18})["'][^>/]*>""")
_SHARED_CELL = re.compile(rb""" t=["']s["'][^>]*><(?:\w+:)?v>([0-9]+)""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>")
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(?![-\w])([^>]*)>")
_ODS_REPEATS = re.compile(rb"""repeated=["']([0-9]{1,18})""")


@dataclass(frozen=True)
class Sheet:
    """A sheet that has values."""

    name: str
    is_visible: bool
    cells: Any

    @property
    def height(self) -> int:
        """How many rows there are, up to the last that has a value."""
        return int(self.cells.end[0]) + 1

    def rows(self) -> Iterator[list[Any]]:
        """Yield each row from the first on, without the empty columns on the left. An error such as #N/A is None."""
        yield from self.cells.iter_rows(empty_as_none=True)


def sheets_of(path: Readable) -> list[Sheet]:
    """Return a workbook's sheets. The last file's are kept, since a source is read several times."""
    return (_sheets.__wrapped__ if isinstance(path, Payload) else _sheets)(path, version_of(path))


@lru_cache(maxsize=1)
def _sheets(path: Readable, version: object) -> list[Sheet]:
    with opened(path) as source:
        content = source.stream.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise Error(f"{path.name} is larger than {LARGEST_FILE // 2**20} MB. {_ADVICE}")
    if not content:
        raise Error(f"{path.name} is empty.")
    if content.startswith(b"PK"):
        _check_size(Payload(content, path.name.removesuffix(".gz")))
    elif not content.startswith(b"\xd0\xcf\x11\xe0"):
        other = "a web page: open it in Excel and save it" if b"<" in content[:100] else "text: set the format to 'csv'"
        raise Error(f"{path.name} is not a workbook, whatever its name says. It may be {other}.")
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheets = [
                Sheet(
                    about.name,
                    about.visible == calamine.SheetVisibleEnum.Visible,
                    workbook.get_sheet_by_name(about.name, load_merged_cells=False),
                )
                for about in workbook.sheets_metadata
                if about.typ == calamine.SheetTypeEnum.WorkSheet
            ]
    except calamine.CalamineError as error:
        if isinstance(error, calamine.PasswordError) or "EncryptedPackage".encode("utf-16-le") in content:
            raise Error(f"{path.name} has a password. Save it without one.") from None
        raise Error(f"{path.name} is damaged, or is not a workbook: {error}.") from None
    if not (filled := [sheet for sheet in sheets if sheet.cells.end]):
        raise Error(f"{path.name} is empty.")
    return filled


def _check_size(workbook: Payload) -> None:
    """Refuse a workbook that would not fit in memory, where a sheet is held as a rectangle, empty cells too."""
    with opened_zip(workbook) as archive:
        cells, size = 0, sum(entry.file_size for entry in archive.filelist)
        if size <= MOST_UNPACKED_BYTES:
            cells, size = (_ods_size if "content.xml" in archive.NameToInfo else _xlsx_size)(archive)
    if cells > MOST_CELLS:
        raise Error(f"{workbook.name} spans more than {MOST_CELLS:,} cells, up to each sheet's last value. {_ADVICE}")
    if size > MOST_UNPACKED_BYTES:
        raise Error(f"{workbook.name} unpacks to more than {MOST_UNPACKED_BYTES / 2**30:.0f} GB. {_ADVICE}")


def _blocks(archive: zipfile.ZipFile, name: str, ending: bytes) -> Iterator[bytes]:
    """Yield a member in blocks, each cut after an element whose name has this `ending`."""
    rest = b""
    with archive.open(name) as member:
        while block := member.read(BLOCK_SIZE):
            block = rest + block
            end = block.rfind(ending) + len(ending) if ending in block else len(block) * (len(block) > LONGEST_RECORD)
            yield block[:end]
            rest = block[end:]
    yield rest


def _xlsx_size(archive: zipfile.ZipFile) -> tuple[int, int]:
    """Return how many cells the sheets span, and the bytes of their text, of which each cell gets its own copy."""
    lengths: list[int] = []
    for name in (name for name in archive.namelist() if name.lower().endswith("sharedstrings.xml")):
        for block in _blocks(archive, name, b"si>"):
            lengths += map(len, _SHARED_END.split(block)[:-1])
    cells = size = 0
    is_heavy = max(lengths, default=0) * MOST_CELLS > MOST_UNPACKED_BYTES * 8
    for name in (name for name in archive.namelist() if "sheets/" in name.lower() and name.lower().endswith(".xml")):
        width = height = 0
        for block in _blocks(archive, name, b"row>"):
            if found := pa.array(_XLSX_CELL.findall(block), pa.string()):
                width = max(width, *map(_column_number, pc.ascii_rtrim(found, digits).unique().to_pylist()))
                height = max(height, pc.max(pc.ascii_ltrim(found, ascii_uppercase).cast(pa.int64())).as_py())
            for index, count in Counter(_SHARED_CELL.findall(block)).items() if is_heavy else ():
                size += count * sum(lengths[(at := int(index[:18])) : at + 1])
            if cells + width * height > MOST_CELLS:
                break
        cells += width * height
    return cells, size


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _ods_size(archive: zipfile.ZipFile) -> tuple[int, int]:
    """Do as `_xlsx_size` for OpenDocument, in which one row or cell can stand for many."""
    cells = size = width = height = row = column = rows = 0
    for block in _blocks(archive, "content.xml", b"table-row>"):
        tags = list(_ODS_TAG.finditer(block))
        for tag, end in zip(tags, [*(tag.start() for tag in tags[1:]), len(block)], strict=False):
            count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(tag[2])) else 1
            if tag[1] == b"-cell":
                column += count
                if b"value-type" in tag[2]:
                    width, height, size = max(width, column), row, size + rows * count * (end - tag.end())
            elif tag[1]:
                row, rows, column = row + count, count, 0
            else:
                cells, width, height, row = cells + width * height, 0, 0, 0
        if cells + width * height > MOST_CELLS:
            break
    return cells + width * height, size
