import csv
import gzip
import io
import random
from datetime import UTC, datetime

import pytest

from geostreamz import Definition, Error
from geostreamz.formats import Csv

SHIPS = Definition(
    fields={"id": "string", "when": "date", "LON": "double", "LAT": "double", "name": "string"},
    track_id="id",
    time="when",
    geometry={"x": "LON", "y": "LAT"},
)
HEADER = "id,when,LON,LAT,name\n"
CLEAN = HEADER + "007,2025-04-03T09:05:00,-74.07,40.644,Læsø\nNA,2025-04-15T13:30:00,-74,40.5,\n"
ROWS = [
    {"id": "007", "when": datetime(2025, 4, 3, 9, 5, tzinfo=UTC), "LON": -74.07, "LAT": 40.644, "name": "Læsø"},
    {"id": "NA", "when": datetime(2025, 4, 15, 13, 30, tzinfo=UTC), "LON": -74, "LAT": 40.5, "name": None},
]
GOOD = "a,2025-01-01,1,2,b\n"


def dated(first, second):
    return CLEAN.replace("2025-04-03T09:05:00", first).replace("2025-04-15T13:30:00", second)


AS_SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("-74.07,40.644", '"-74,07","40,644"').replace("40.5", '"40,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "sep": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Ships, April\n\n" + CLEAN,
    "padded title": "Ships,,,,\nExported,2025-05-01,,,\n,,,,\n" + CLEAN,
    "title and semicolons": "Ships, April\n" + CLEAN.replace(",", ";").replace(".", ","),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "ragged blank rows": CLEAN.replace("\n", "\n  \n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("Læsø", '"Læsø" '),
    "letter case": CLEAN.replace("id,when,LON,LAT", "ID,When,lon,Lat"),
    "commented header": "# " + CLEAN,
    "trailing column": CLEAN.replace("\n", ",\n"),
    "trailing column in the header": CLEAN.replace("name\n", "name,\n"),
    "trailing column in the rows": CLEAN.replace("\n", ",\n").replace("name,", "name"),
    "no last line break": CLEAN.rstrip(),
    "day first": dated("03/04/2025 09:05", "15/04/2025 13:30"),
    "month first": dated("4/3/25 9:05:00 AM", "4/15/25 1:30:00 PM"),
    "dots": dated("03.04.2025 09:05:00", "15.04.2025 13:30:00"),
    "month names": dated("3-Apr-2025 09:05", "15-Apr-2025 13:30"),
    "packed": dated("20250403090500", "20250415133000"),
    "epoch": dated("1743671100", "1744723800000"),
}


@pytest.mark.parametrize("kind", AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(kind, saved, read):
    path = saved(AS_SAVED[kind])
    for definition in (SHIPS, Definition.infer(path, track_id="id", time="when", x="LON", y="LAT")):
        result = read(path, definition)
        assert (result.rows, result.refused, result.notices) == (ROWS, [], set())


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"a,2025-01-01,1,2", "should have 5 cells, but has 4"),
        (b"a,2025-01-01,1,2,Smith, John", "should have 5 cells, but has 6"),
        (b"a,2025-01-01,1,2,3,", "should have 5 cells, but has 6"),
        (b'a,2025-01-01,1,2,"open', "a quote is not closed"),
        (b'"a,2025-01-01,1,2,b', "a quote is not closed"),
        (b'a,2025-01-01,1,2,"b"c', "a quote is not closed"),
        (b"a,2025-01-01,1,2,caf\x81", "'encoding'"),
        (b"a,2025-01-01,fast,2,b", "LON: 'fast' is not a number."),
        (b"a,,1,2,b", "when: the time is empty."),
    ],
)
@pytest.mark.parametrize("good", [GOOD, GOOD.replace("b", '"b"')])
def test_one_bad_record_costs_no_other(line, reason, good, saved, read, any_blocks):
    path = saved((HEADER + good * 30).encode() + line + b"\n" + good.encode() * 30)
    result = read(path, SHIPS)
    [refused] = result.refused
    assert len(result.rows) == 60
    assert (refused.position, refused.record) == (31, line.decode(errors="backslashreplace"))
    assert reason in refused.reason
    assert set(read(path, SHIPS, only="when").positions) >= set(result.positions)


def test_reading_agrees_with_pythons_csv_module(saved, read, any_blocks):
    generator = random.Random(1)
    pieces = ["a", "é", ",", '"', "\n", "\r\n", "x y", ";", "\ufeff"]
    rows = [
        {"a": "".join(generator.choices(pieces, k=generator.randint(1, 3))), "n": n, "b": generator.choice(pieces)}
        for n in range(300)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, ["a", "n", "b"])
    writer.writeheader()
    writer.writerows(rows)
    definition = Definition(fields={"a": "string", "n": "long", "b": "string"})
    assert read(saved(text.getvalue()), definition).rows == rows


def test_a_record_past_the_limit_is_refused(saved, read):
    result = read(saved(HEADER + GOOD + "x" * 20 * 2**20 + "\n" + GOOD), SHIPS)
    assert result.positions == [1, 3]
    assert "longer than 16 MB" in result.refused[0].reason


def test_day_and_month_are_settled_once_from_the_whole_file(saved, read):
    path = saved(HEADER + "a,03/04/2025,1,2,b\n" * 120_000 + "a,04/15/2025,1,2,b\n")
    assert next(Csv().read(path, SHIPS)).data["when"][0].as_py() == datetime(2025, 3, 4, tzinfo=UTC)
    assert Definition.infer(path)["when"].format == "%m/%d/%Y"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.replace("LAT", "LATT"), "no column 'LAT'. Did you mean 'LATT'"),
        (CLEAN.replace("name", "LAT"), "two columns are named 'LAT'"),
        (GOOD * 3, "no header"),
        (CLEAN.encode("utf-32"), "'encoding'"),
        (gzip.compress(CLEAN.encode()), "is gzipped"),
        ('[{"id": 1}]', "is JSON"),
        (HEADER + "a,03/04/2025,1,2,b\n", "day or its month first.*'format': '%d/%m/%Y'"),
        (dated("15/04/2025", "04/15/2025"), "not spelt alike"),
        (dated("45750.37", "45762.56"), "spreadsheet's count of days"),
        (HEADER + 'a,2025-01-01,"1,234",2,b\n', "decimals or thousands"),
        (HEADER + "a,2025-01-01,987654,201234,b\n", "not degrees"),
    ],
)
def test_check_names_what_is_wrong(content, message, saved):
    with pytest.raises(Error, match=message):
        Csv().check(saved(content), SHIPS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_can_be_named(encoding, saved, read):
    assert read(saved(CLEAN.encode(encoding)), SHIPS, Csv(encoding=encoding)).rows == ROWS


def test_columns_name_a_file_with_no_header(saved, read):
    assert read(saved(CLEAN.removeprefix(HEADER)), SHIPS, Csv(columns=list(SHIPS.fields))).rows == ROWS


def test_skip_says_where_the_header_is(saved, read):
    path = saved("a,b,c,d,e\n" + CLEAN)
    assert list(Definition.infer(path, format=Csv(skip=1)).fields) == list(SHIPS.fields)


def test_a_header_alone_is_a_file_with_no_records(saved, read):
    assert read(saved(HEADER), SHIPS).rows == []


def test_a_column_that_is_not_declared_gives_one_notice(saved, read):
    result = read(saved(CLEAN), SHIPS.keeping(["id", "when", "LON", "LAT"]))
    assert result.notices == {"the field 'name' is not in the definition, so it is left out."}


def test_a_wide_table_with_a_bad_record(saved, read):
    names = [f"c{n}" for n in range(1500)]
    path = saved(",".join(names) + "\n" + ('"a",' * 1499 + "a\n") * 2 + "a\n")
    assert read(path, Definition(fields={"c1499": "string"})).positions == [1, 2]


def test_a_gzip_file_that_is_cut_short_is_an_error(saved):
    with pytest.raises(Error, match="cut short"):
        Csv().check(saved(gzip.compress(CLEAN.encode())[:-9], "a.csv.gz"), SHIPS)


@pytest.mark.parametrize("mark", [b"\0", b"\xa7", "§".encode()])
def test_a_stated_delimiter_that_cannot_be_read(saved, mark):
    with pytest.raises(Error, match=r"events.csv: its delimiter is .* Save it with commas or tabs"):
        Definition.infer(saved(b"sep=;\na;b\n1;2\n".replace(b";", mark)))
