"""Delimited text with no header, on a connection, and in the Simulator's form."""

from datetime import UTC, datetime

import pytest
import shapely

import geostreamz as gs
from geostreamz.formats import Csv, Simulator
from geostreamz.formats.decode.records import parse_records

NOTE = gs.Definition(fields={"id": "string", "x": "double", "note": "string"})
FLIGHT = gs.Definition("Flights", fields={"id": "string", "at": "date", "place": gs.Field("geometry", shape="point_z")})


def cells(result):
    return [tuple(row.values()) for row in result.rows]


def test_a_file_with_no_header(saved, read):
    path, format = saved("a;1,5;one\nb;2,5;two\n"), Csv(header=False)
    assert cells(read(path, NOTE, format)) == [("a", 1.5, "one"), ("b", 2.5, "two")]
    inferred = gs.Definition.infer(path, format=format)
    assert list(inferred.fields) == ["column_1", "column_2", "column_3"]
    assert cells(read(path, gs.Definition(fields={"note": gs.Field("string", column="column_3")}), format)) == [
        ("one",),
        ("two",),
    ]


def test_a_header_comes_once_or_again_or_anew(sent, streamed):
    messages = ["note;X;id\none;1;a", "two;2;b", "note;X;id\nthree;3;c\n", "id,x,note\nd,4,four"]
    expected = [("a", 1, "one"), ("b", 2, "two"), ("c", 3, "three"), ("d", 4, "four")]
    assert cells(sent("csv", messages, NOTE)) == expected == cells(streamed("csv", "\r\n".join(messages), NOTE))


def test_a_sender_with_no_header_gives_the_fields_in_order(streamed):
    result = streamed("csv", "of a line\na,1,note\nb,2\nid,3,x\n", NOTE)
    assert (cells(result), result.refused) == ([("a", 1, "note"), ("id", 3, "x")], ["of a line", "b,2"])


def test_a_header_that_lacks_a_field_is_not_read_by_order(sent):
    result = sent("csv", ["id,y,note\na,1,one"], NOTE)
    assert not result.rows
    assert "no column 'x'" in result.reasons[0]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_quotes_on_a_stream(streamed, end):
    lines = ["id,x,note", 'a,1,"two', "", 'lines, ""so"""', 'b,2,"stray', "c,3,", "d,4,", 'e,5,"quoted"', 'f,6,"open']
    result = streamed("csv", end.join(lines), NOTE)
    assert cells(result) == [("a", 1, f'two{end}{end}lines, "so"'), ("c", 3, None), ("d", 4, None), ("e", 5, "quoted")]
    assert result.refused == ['b,2,"stray', 'f,6,"open']


def test_a_stray_quote_holds_up_two_records_at_most():
    chunks = Csv().decoder().stream(b'a,1,x\nb,2,"stray\nc,3,x\nd,4,x\n', NOTE)
    assert sum(map(len, chunks)) == 4


def test_a_quote_never_joins_two_messages(sent):
    result = sent("csv", ['a,1,"open', 'b,2,shut"', "c,3,"], NOTE)
    assert (cells(result), result.refused) == ([("b", 2, 'shut"'), ("c", 3, None)], ['a,1,"open'])


@pytest.mark.parametrize(("text", "names"), [("a,b\n1,2\n", ["a", "b"]), ("1,2\n", ["column_1", "column_2"])])
def test_with_no_definition_numbers_are_no_header(text, names):
    (chunk,) = Csv().decoder().stream(text.encode(), None)
    assert chunk.records() == [dict(zip(names, "12", strict=True))]


def test_the_simulators_form(streamed):
    text = 'Flights,a,06/02/2013 12:02:00 AM,"1.5,2,3"\nQuakes,5\nflights,b,06/02/2013 01:00:00 PM,"4,5"\nFlights,c\n'
    result = streamed("simulator", text, FLIGHT)
    assert cells(result) == [
        ("a", datetime(2013, 6, 2, 0, 2, tzinfo=UTC), shapely.Point(1.5, 2, 3)),
        ("b", datetime(2013, 6, 2, 13, tzinfo=UTC), shapely.Point(4, 5)),
    ]
    assert result.refused == ["Quakes,5", "Flights,c"]
    assert "names the definition 'Quakes'" in result.reasons[0]
    written = Simulator().as_document(parse_records(result.rows, FLIGHT).data, FLIGHT)
    assert written.splitlines()[1] == b'Flights,b,2013-06-02T13:00:00Z,"4,5"'


def test_each_definition_of_a_simulator_file_is_inferred_by_name(saved):
    path = saved('Flights,a,"1.5,2.5"\nQuakes,5\n')
    with pytest.raises(gs.Error, match="several definitions: Flights, Quakes"):
        gs.Definition.infer(path, format="simulator")
    assert gs.Definition.infer(path, format="simulator", name="Flights").geometry == "column_3"
    assert list(gs.Definition.infer(path, format="simulator", name="Quakes").fields) == ["column_2"]


@pytest.mark.parametrize(
    "row", ['Flights,a,,"1.5,2"', "Flights;a;;1.5,2", "Flights\ta\t\t1.5,2", 'Flights,a,,"1.5,2",']
)
def test_a_simulator_file_as_a_spreadsheet_saves_it(saved, read, row):
    path = saved(f"A title\n{row}\n{row}\n")
    assert cells(read(path, FLIGHT, Simulator())) == [("a", None, shapely.Point(1.5, 2))] * 2
    assert gs.Definition.infer(path, format="simulator").geometry == "column_4"


@pytest.mark.parametrize("text", ["", '""\n'])
def test_a_file_with_no_header_and_no_records(saved, text):
    with pytest.raises(gs.Error, match=r"is empty|has no records"):
        gs.Definition.infer(saved(text), format=Csv(header=False))


@pytest.mark.parametrize("bad", [b'pump,"two\nlines",1,extra', b'pump,"two\nl\x81nes",1'])
def test_a_bad_simulator_record_over_two_lines_is_one_reject(saved, read, streamed, bad):
    pump = gs.Definition("pump", fields={"note": "string", "bar": "double"})
    data = b"\n".join([b"pump,a,1", bad, b'pump,"b\nc",2', b"pump,short", b"pump,d,3\n"])
    in_file, live = read(saved(data), pump, gs.formats.Simulator()), streamed("simulator", data, pump)
    assert in_file.rows == live.rows == [{"note": "a", "bar": 1}, {"note": "b\nc", "bar": 2}, {"note": "d", "bar": 3}]
    assert [reject.record for reject in in_file.refused] == live.refused
    assert (in_file.positions, live.refused) == ([1, 3, 5], [bad.decode(errors="backslashreplace"), "pump,short"])
