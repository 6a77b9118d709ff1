"""JSON as feeds send it: nested, keyed, in arrays, and in messages."""

import json
from random import Random

import pytest

import geostreamz as gs
from geostreamz.formats import Json
from geostreamz.formats.json_text import lines

FIX = gs.Definition(fields={"id": "string", "x": "double"})


def test_nested_lists_give_each_record_its_parents(saved, read):
    text = '{"cars":[{"id":1,"fixes":[{"x":5},{"x":6}]},{"id":2,"fixes":[]},{"id":3}],"depot":"N"}'
    path, format = saved(text, "cars.json"), Json(records="cars.fixes")
    result = read(path, gs.Definition.infer(path, format=format), format)
    assert result.rows == [{"depot": "N", "id": 1, "x": 5}, {"depot": "N", "id": 1, "x": 6}]
    assert [reject.record for reject in result.refused] == ['{"id":3}']


def test_a_parents_member_gives_way_to_the_records_own(sent):
    definition = gs.Definition(fields={"id": "long", "cars.id": "long"})
    result = sent(Json(records="cars.fixes"), ['[{"cars":[{"id":1,"fixes":[{"id":7}]}]}]'], definition)
    assert result.rows == [{"id": 7, "cars.id": 1}]


def test_an_envelope_is_inherited_only_on_request(sent):
    message = '{"id":"answer","data":{"rows":[{"x":1}]}}'
    assert sent(Json(records="data.rows"), [message], FIX).rows == [{"id": None, "x": 1}]
    assert sent(Json(records="data.rows", inherit=True), [message], FIX).rows == [{"id": "answer", "x": 1}]


def test_rows_that_are_arrays(saved, read, sent):
    messages = ['{"states":[["a",1],["b"],["c",3]]}', '{"states":null}']
    result = sent(Json(records="states"), messages, FIX)
    assert (result.rows, result.refused) == ([{"id": "a", "x": 1}, {"id": "c", "x": 3}], ['["b"]'])
    assert sent(Json(columns=["x", "other", "id"]), ['[1,2,"a"]'], FIX).rows == [{"id": "a", "x": 1}]
    path = saved('[["a",1,true],["b",2,false]]', "rows.json")
    assert read(path, gs.Definition.infer(path).keeping(["column_2"])).rows == [{"column_2": 1}, {"column_2": 2}]


@pytest.mark.parametrize("values", ['{"a":{"x":1},"b":{"x":2}}', '{"a":[1],"b":[2]}', '{"a":[{"x":1}],"b":[{"x":2}]}'])
def test_objects_keyed_by_id(sent, values):
    rows = [{"id": "a", "x": 1}, {"id": "b", "x": 2}]
    assert sent(Json(records="*", key="id"), [values], FIX).rows == rows
    assert sent(Json(records="cars.*", key="id"), [f'{{"cars":{values}}}'], FIX).rows == rows


@pytest.mark.parametrize(
    ("message", "xs", "refused"),
    [
        ('{"x":1}', [1], []),
        ('\ufeff[{"x":1},{"x":2}]', [1, 2], []),
        ('{\n "x": 1\n}\n', [1], []),
        ('{"x":1}\r\n{"x":\r\n{"x":3}', [1, 3], ['{"x":']),
        ('{"x":\n{"x":2}\n{"x":3}\n', [2, 3], ['{"x":']),
        ('oops\n{"x":2}', [2], ["oops"]),
        ('{"id":[\n{"x":2}\n', [], ['{"id":[\n{"x":2}']),
        ('{"cars":[{"x":1}]}', [1], []),
        ('{"cars":[[1,2]]}', [], ['{"cars":[[1,2]]}']),
    ],
)
def test_a_message_is_a_record_an_array_or_lines(sent, message, xs, refused):
    result = sent("json", [message], FIX)
    assert ([row["x"] for row in result.rows], result.refused) == (xs, refused)


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_many_messages_are_one_chunk_that_arrow_reads(sent, format, monkeypatch):
    monkeypatch.setattr(lines, "raw_records", None)
    result = sent(format, [json.dumps({"id": "a", "x": x}) for x in range(1000)], FIX)
    assert (len(result.chunks), [row["x"] for row in result.rows]) == (1, list(range(1000)))


@pytest.mark.parametrize("first", [3, 50, 700])
def test_a_member_may_first_come_late_in_a_message(sent, first):
    rows = [{"id": "a", "x": x if x >= first else None} for x in range(1000)]
    lines = [json.dumps({key: value for key, value in row.items() if value is not None}) for row in rows]
    assert sent("json", ["\n".join(lines)], FIX).rows == rows


@pytest.mark.parametrize("format", ["json", "jsonl", "geojson", "esri_json"])
@pytest.mark.parametrize("seed", range(4))
def test_a_message_never_spoils_its_neighbour(sent, format, seed):
    random, messages, whole = Random(seed), [], []
    for x in range(500):
        record = {"id": "}{", "x": x}
        record = {"geojson": {"type": "Feature", "properties": record}, "esri_json": {"attributes": record}}.get(
            format, record
        )
        text = json.dumps(record, indent=random.choice([0, 2]) if random.random() < 0.01 * seed else None)
        is_cut = random.random() < 0.01 * seed
        messages.append(text[: random.randrange(1, len(text))] if is_cut else text)
        whole += [] if is_cut else [x]
    result = sent(format, messages, FIX)
    assert ([row["x"] for row in result.rows], len(result.refused)) == (whole, 500 - len(whole))


@pytest.mark.parametrize("format", ["json", "jsonl", {"type": "jsonl", "encoding": "utf-16"}])
def test_a_stream_in_any_chunks(streamed, format):
    lines = [json.dumps({"id": "é", "x": x}, ensure_ascii=False) for x in range(900)]
    lines[700] = lines[700][:9]
    text = "\r\n".join(lines)
    result = streamed(format, text.encode("utf-8" if isinstance(format, str) else "utf-16"), FIX, cut=True)
    assert (len(result.rows), result.rows[0]["id"], result.refused) == (898, "é", [lines[700], lines[-1]])
