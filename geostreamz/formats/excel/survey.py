"""A look through a workbook before it is loaded, for its size and its merged cells."""

import re
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from string import ascii_uppercase, digits

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.formats.decode.files import BLOCK_SIZE, LONGEST_RECORD, Payload
from geostreamz.formats.decode.unpacking import opened_zip
from geostreamz.messages import Error

MOST_CELLS = 20_000_000
MOST_UNPACKED_BYTES = 1 << 30
ADVICE = "Delete what is not needed, or save the sheet as CSV."
_XLSX_CELL = re.compile(rb""" r=["']([A-Z]{1,8}[0-9]{1,18})["'][^>/]*>""")
_SHARED_CELL = re.compile(rb""" t=["']s["'][^>]*><(?:\w+:)?v>([0-9]+)""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>")
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(?![-\w])([^>]*)>")
_ODS_REPEATS = re.compile(rb"""repeated=["']([0-9]{1,18})""")
_ODS_SPANS = re.compile(rb"""rows-spanned=["']([0-9]{1,18})""")
_XLS_DIMENSIONS = re.compile(
    rb"\x00\x02\x0e\x00(..[\x00\x01]\x00..[\x00\x01]\x00.[\x00\x01].[\x00\x01])\x00\x00", re.DOTALL
)
Merged = tuple[int, int, int]
"""The first row, the column and the last row of cells that are merged downwards, each from 0."""


@dataclass
class WorkbookSurvey:
    """The memory that a workbook would take, where a sheet is held as a rectangle and each cell has its own text."""

    cells: int = 0
    size: int = 0
    lists_merged: bool = False
    """Whether it may have merged cells that the reader can list. Those of OpenDocument are in `merged`."""
    merged: dict[int, list[Merged]] = field(default_factory=dict)
    """By the number of the sheet."""


def survey_of(workbook: Payload) -> WorkbookSurvey:
    """Look through a workbook, and refuse one that would not fit in memory."""
    if workbook.data.startswith(b"PK"):
        with opened_zip(workbook) as archive:
            survey = WorkbookSurvey(size=sum(entry.file_size for entry in archive.filelist))
            if survey.size <= MOST_UNPACKED_BYTES:
                survey = (_of_ods if "content.xml" in archive.NameToInfo else _of_xlsx)(archive)
    else:  # each sheet of an .xls begins with its first and last rows and columns
        stated = (struct.unpack("<IIHH", found) for found in _XLS_DIMENSIONS.findall(workbook.data))
        survey = WorkbookSurvey(sum(max(down - top, 0) * max(right - left, 0) for top, down, left, right in stated))
        survey.lists_merged = True
    if survey.cells > MOST_CELLS:
        raise Error(f"{workbook.name} spans more than {MOST_CELLS:,} cells, up to each sheet's last value. {ADVICE}")
    if survey.size > MOST_UNPACKED_BYTES:
        raise Error(f"{workbook.name} unpacks to more than {MOST_UNPACKED_BYTES / 2**30:.0f} GB. {ADVICE}")
    return survey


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


def _of_xlsx(archive: zipfile.ZipFile) -> WorkbookSurvey:
    lengths: list[int] = []
    for name in (name for name in archive.namelist() if name.lower().endswith("sharedstrings.xml")):
        for block in _blocks(archive, name, b"si>"):
            lengths += map(len, _SHARED_END.split(block)[:-1])
    cells, size, has_merged = 0, 0, False
    is_heavy = max(lengths, default=0) * MOST_CELLS > MOST_UNPACKED_BYTES * 8
    for name in (name for name in archive.namelist() if "sheets/" in name.lower() and name.lower().endswith(".xml")):
        width = height = 0
        for block in _blocks(archive, name, b"row>"):
            has_merged = has_merged or b"mergeCell" in block
            if found := pa.array(_XLSX_CELL.findall(block), pa.string()):
                width = max(width, *map(_column_number, pc.ascii_rtrim(found, digits).unique().to_pylist()))
                height = max(height, pc.max(pc.ascii_ltrim(found, ascii_uppercase).cast(pa.int64())).as_py())
            for index, count in Counter(_SHARED_CELL.findall(block)).items() if is_heavy else ():
                size += count * sum(lengths[(at := int(index[:18])) : at + 1])
            if cells + width * height > MOST_CELLS:
                break
        cells += width * height
    return WorkbookSurvey(cells, size, has_merged)


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _of_ods(archive: zipfile.ZipFile) -> WorkbookSurvey:
    """One row or cell of OpenDocument can stand for many."""
    sheet, merged = -1, dict[int, list[Merged]]()
    cells = size = width = height = row = column = rows = 0
    for block in _blocks(archive, "content.xml", b"table-row>"):
        tags = list(_ODS_TAG.finditer(block))
        for tag, end in zip(tags, [*(tag.start() for tag in tags[1:]), len(block)], strict=False):
            count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(tag[2])) else 1
            if tag[1] == b"-cell":
                if (spans := _ODS_SPANS.search(tag[2])) and int(spans[1]) > 1:
                    merged.setdefault(sheet, []).append((row - rows, column, row - rows + int(spans[1]) - 1))
                column += count
                if b"value-type" in tag[2]:
                    width, height, size = max(width, column), row, size + rows * count * (end - tag.end())
            elif tag[1]:
                row, rows, column = row + count, count, 0
            else:
                cells, width, height, row, sheet = cells + width * height, 0, 0, 0, sheet + 1
        if cells + width * height > MOST_CELLS:
            break
    return WorkbookSurvey(cells + width * height, size, merged=merged)
