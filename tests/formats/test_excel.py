import zipfile
from datetime import UTC, datetime

import openpyxl
import pytest
import xlwt

import geostreamz as gs
from tests.formats.workbooks import write_workbook

HEADER = ["id", "Seen\nat", "lon", "lat", "code"]
ROWS = [[7, datetime(2025, 4, 3, 13, 30), 1.234, 50, "007"], [" b ", datetime(2025, 4, 4), -2.5, 51.5, 12]]
ROLES = {"track_id": "id", "time": "Seen at", "x": "lon", "y": "lat"}
RIGHT = [
    {"id": "7", "Seen at": datetime(2025, 4, 3, 13, 30, tzinfo=UTC), "lon": 1.234, "lat": 50, "code": "007"},
    {"id": "b", "Seen at": datetime(2025, 4, 4, tzinfo=UTC), "lon": -2.5, "lat": 51.5, "code": "12"},
]


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        [["Fleet report"], ["Printed", datetime(2025, 5, 1)], [], HEADER, ROWS[0], [], ROWS[1], [" "]],
        [[], [], *([None, None, *row] for row in (HEADER, *ROWS))],
    ],
    ids=["clean", "titled", "indented"],
)
def test_a_sheet_as_people_save_it(tmp_path, read, suffix, rows):
    path = write_workbook(tmp_path / f"fleet{suffix}", Notes=[["Ask the depot"], ["Then wait"]], Fixes=rows, Spare=[])
    got = read(path, gs.Definition.infer(path, **ROLES))
    assert (got.rows, got.refused) == (RIGHT, [])


def test_real_values_need_no_spelling_and_take_the_fields_zone(tmp_path, read):
    path = write_workbook(
        tmp_path / "a.xlsx", A=[HEADER, ROWS[0], ["c", "05.04.2025 10:00", "1,5", "#N/A"], ["d", "x"]]
    )
    fields = {
        "Seen at": {"type": "date", "format": "%d.%m.%Y %H:%M", "timezone": "Europe/Berlin"},
        "lon": {"type": "double", "decimal": ",", "thousands": "."},
        "lat": "double",
    }
    got = read(path, gs.Definition(fields=fields))
    assert [(row["Seen at"].hour, row["lon"], row["lat"]) for row in got.rows] == [(11, 1.234, 50), (8, 1.5, None)]
    assert '"id":"d"' in got.refused[0].record.replace(" ", "")


def test_the_sheet_is_the_one_with_the_columns_or_must_be_chosen(tmp_path, read):
    owners = [["id", "owner"], [7, "depot"]]
    path = write_workbook(tmp_path / "a.xlsx", Owners=owners, March=[HEADER, ROWS[0]], April=[HEADER, ROWS[1]])
    with pytest.raises(gs.Error, match="a.xlsx: it holds several sheets. Set 'sheet' to one of: March, April"):
        gs.Definition.infer(path, **ROLES)
    with pytest.raises(gs.Error, match="Did you mean 'April'"):
        gs.Definition.infer(path, format=gs.formats.Excel(sheet="Apirl"))
    definition = gs.Definition.infer(
        path, **ROLES, fields={"code": "string"}, format={"type": "excel", "sheet": "april"}
    )
    assert read(path, definition, gs.formats.Excel(sheet="April")).rows == RIGHT[1:]
    assert read(path, gs.Definition(fields={"id": "long", "owner": "string"})).rows == [{"id": 7, "owner": "depot"}]


def test_skip_counts_the_sheets_own_rows(tmp_path, read):
    path = write_workbook(tmp_path / "a.xlsx", A=[[], [], ["a", "b"], ["c", "d"], [1, 2]])
    definition = gs.Definition.infer(path, format=gs.formats.Excel(skip=3))
    assert read(path, definition, gs.formats.Excel(skip=3)).rows == [{"c": 1, "d": 2}]


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith(member) else content)
    return path


def test_a_workbook_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "id", 1
    book.save(tmp_path / "corner.xlsx")
    many = b'<table:table-row table:number-rows-repeated="99999999"'
    ods = write_workbook(tmp_path / "repeats.ods", A=[HEADER, *ROWS])
    for path in (
        tmp_path / "corner.xlsx",
        rewritten(ods, "content.xml", lambda xml: xml.replace(b"<table:table-row", many)),
    ):
        with pytest.raises(gs.Error, match="spans more than 20,000,000 cells.*save the sheet as CSV"):
            gs.Definition.infer(path)
    monkeypatch.setattr("geostreamz.formats.excel.survey.MOST_UNPACKED_BYTES", 10**6)
    with pytest.raises(gs.Error, match="unpacks to more than"):
        gs.Definition.infer(write_workbook(tmp_path / "texts.xlsx", A=[["note"], *[["x" * 30_000]] * 40]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,lon\n1,2\n", "not a workbook.*set the format to 'csv'"),
        (b"<html><table>", "not a workbook.*a web page"),
        (b"PK\x03\x04 cut short", "cannot be read as a zip"),
        (b"\xd0\xcf\x11\xe0 cut short", "is damaged"),
    ],
)
def test_what_is_no_workbook_says_so(saved, content, message):
    with pytest.raises(gs.Error, match=f"a.xls.*{message}"):
        gs.Definition.infer(saved(content, "a.xls"))


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_a_cell_that_is_merged_downwards_is_in_each_of_its_rows(tmp_path, read, suffix):
    rows = [[], ["van", "Position", None], [None, "lon", "lat"], ["a", 1, 2], [None, 3, 4], [None, 5, 6], ["b", 7, 8]]
    path = write_workbook(tmp_path / f"a{suffix}", [(1, 1, 2), (3, 1, 4)], A=[[None, *row] for row in rows])
    assert [row["van"] for row in read(path, gs.Definition.infer(path, track_id="van")).rows] == ["a", "a", None, "b"]


def test_an_xls_of_far_corners_is_refused(tmp_path):
    book = xlwt.Workbook()
    for sheet in map(book.add_sheet, "AB"):
        sheet.write(0, 0, "id")
        sheet.write(65_535, 255, 1)
    book.save(tmp_path / "far.xls")
    with pytest.raises(gs.Error, match="spans more than 20,000,000 cells"):
        gs.Definition.infer(tmp_path / "far.xls")


def test_with_no_columns_wanted_the_sheet_is_the_one_with_positions(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Readme=[["By", "When"], ["depot", "May"]], Fixes=[HEADER, *ROWS])
    assert gs.formats.Specimen(path).format.sheet == "Fixes"
