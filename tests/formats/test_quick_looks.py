"""Each quick look at bytes, against the slow and obvious way to learn the same."""

import csv
import io
import json
import re
from random import Random

import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.events.columns import may_hold, may_start_with
from geostreamz.events.convert.values import convert
from geostreamz.events.field import Field
from geostreamz.formats.json_text.columns import ObjectLines
from geostreamz.formats.registry import as_format

TIMED = gs.Definition("timed", fields={"id": "string", "time": "date"}, time="time")
PAIR = gs.Definition("pair", fields={"one": "string", "other": "string"})
MEMBERS = [
    '"a":1',
    '"a":"time"',
    '"a":"{"',
    '"a":"é}"',
    '"a":["time",2]',
    '"a":{"b":1}',
    '"a":{"time":"inner"}',
    '"a":{"time":7}',
    '"a":"\\"time\\":\\"quoted\\""',
    '"t\\u0069me":"escaped"',
    '"time":"twice"',
    '"time" :"spaced"',
    '"time":null',
    '"times":"longer"',
    '"Time":"capital"',
]
TEXTS = ['"2024-05-01T10:00:00Z"', ' "2024-05-01T10:00:00.25+02:00"', '""', '"a,}"', '"é"', f'"{"9" * 39}"']
NUMBERS = ["1700000000", " 1700000000123", "1.5e9", "-3"]
ODD = [f'"{"9" * 40}"', '  "far"', "true", "[1]", "12 ", '"5"', "5"]


def some_texts(random, alphabet):
    letters = ["a", *random.sample(alphabet, 2)]
    return ["".join(random.choices(letters, k=random.randrange(4))) or random.choice(["", None]) for _ in range(5)]


def test_a_member_found_in_the_bytes_is_the_one_that_parsing_finds():
    random, found = Random(1), 0
    for _ in range(4000):
        values, lines = random.choice([TEXTS, NUMBERS]), []
        for _ in range(random.randint(1, 3)):
            members = random.sample(MEMBERS, random.choice([0, 0, 1, 2]))
            members += [f'"time":{random.choice(values if random.random() < 0.9 else ODD)}'] * (random.random() < 0.9)
            lines.append("{" + ",".join(random.sample(members, len(members))) + "}")
        end = random.choice(["\n", "\r\n"])
        objects = ObjectLines.of((end.join(lines) + random.choice(["", end])).encode())
        assert [objects.record(row) for row in range(len(objects))] == lines
        if member := objects.member("time"):
            member.validate(full=True)
            assert member.to_pylist() == [json.loads(line).get("time") for line in lines], lines
            found += 1
    assert found > 500


def test_lines_are_taken_for_objects_only_if_each_is_between_braces():
    random, taken = Random(2), 0
    for _ in range(4000):
        block = b"".join(random.choices([b"{", b"}", b"{}\n", b"{}\r\n", b"\n", b"\r", b" ", b"\xff"], k=3))
        expected = re.fullmatch(rb"(\{[{} ]*\}(\r?\n|\Z))+", block)
        assert len(ObjectLines.of(block) or ()) == (len(block.splitlines()) if expected else 0), block
        taken += bool(expected)
    assert taken > 50


@pytest.mark.parametrize("seed", range(5))
def test_the_times_alone_are_those_of_the_whole_records(seed, saved, read, any_blocks):
    random = Random(seed)
    lines = [f'{{"id":"{row}","time":"2024-05-01T10:{random.randrange(60):02}:00Z"}}' for row in range(200)]
    for odd in random.sample([*MEMBERS, '"time":1700000000', '"id":oops,"time":"2024-05-01T10:00:00Z"'], 3 * seed):
        lines[random.randrange(1, 200)] = random.choice([f"{{{odd}}}", f"{{{odd}", f"\n{{{odd}}}"])
    path = saved("\n".join(lines), "events.jsonl")
    whole, alone = read(path, TIMED), read(path, TIMED, only="time")
    times = dict(zip(alone.positions, alone.rows, strict=True))
    assert [times[position] for position in whole.positions] == [{"time": row["time"]} for row in whole.rows]


def test_a_look_at_a_column_s_bytes_misses_nothing():
    random = Random(3)
    for _ in range(2000):
        texts = pa.array(some_texts(random, "b,é "), pa.string())[random.randrange(6) :][: random.randrange(6)]
        values = [text for text in texts.to_pylist() if text]
        assert may_hold(texts, b", ") == any("," in value or " " in value for value in values)
        assert may_start_with(texts, b", ") >= any(value[0] in ", " for value in values)
    assert not may_start_with(pa.array(["a,", "b "]), b", ")


@pytest.mark.slow
def test_written_text_is_quoted_and_escaped_where_it_must_be():
    def cell(text):
        if re.match("'*([\t\r\n]|[ \t\r\n\f]*[-=+@\uff1d\uff0b\uff0d\uff20])", text):
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]|^ | \\Z', text) else text

    random, alphabet = Random(4), "\"',;\t\r\n\f\x01\x1f\\ -=+@\uff1d\uff0b\uff0d\uff20é"
    for _ in range(600):
        rows = list(zip(some_texts(random, alphabet), some_texts(random, alphabet), strict=True))
        records = [dict(zip(PAIR.fields, row, strict=True)) for row in rows]
        data = pa.RecordBatch.from_pylist(records, PAIR.arrow_schema)
        written = as_format("csv").as_document(data, PAIR).decode()
        assert written == "one,other\n" + "".join(f"{cell(one or '')},{cell(other or '')}\n" for one, other in rows)
        assert len(list(csv.reader(io.StringIO(written, newline="")))) == len(rows) + 1
        assert list(map(json.loads, as_format("jsonl").as_document(data, PAIR).splitlines())) == records


@pytest.mark.slow
def test_times_that_are_cast_as_they_are_equal_those_that_are_trimmed_first():
    random = Random(5)
    days = ["2024-05-01", "2024-02-29", "2023-02-29", "0001-01-01", "9999-12-31", "0000-06-01"]
    clocks = ["T00:00:00", " 23:59:59.5", "T10:00:00.123456", "T10:00:00.1234567", "T24:00:00"]
    for _ in range(300):
        field = Field(type="date", timezone=random.choice([None, "Europe/Paris"]))
        texts = ["".join(map(random.choice, (days, clocks, ["Z", "Z", "+02:00", "-0530", ""]))) for _ in range(2)]
        quick, slow = (convert(pa.array([*(lead + text for text in texts), None]), field) for lead in ("", " "))
        assert (quick[0], quick[1].reasons) == (slow[0], slow[1].reasons)
