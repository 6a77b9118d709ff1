"""Chunks of records, and the short ways that one sound record takes."""

import io
import random

import pytest

import geostreamz as gs
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.decode.records import parse_records
from geostreamz.formats.live_records import parse_arrivals

FIX = gs.Definition(fields={"id": "string", "speed": {"type": "double", "column": "sog"}})


def contents(parsed):
    return parsed.data.to_pylist(), parsed.positions.tolist(), [(bad.position, bad.reason) for bad in parsed.refused]


def some_records(rng):
    values = [{"id": "a"}, {"sog": 1.5}, {"sog": "2", "id": 7}, {"id": "b", "sog": "fast"}, {}]
    return rng.choices(values, k=rng.randint(1, 12))


@pytest.mark.parametrize("seed", range(20))
def test_exact_names_give_what_loose_ones_do(seed):
    records = some_records(random.Random(seed))
    loose = [{key.upper(): value for key, value in record.items()} for record in records]
    assert contents(parse_records(records, FIX)) == contents(parse_records(loose, FIX))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("definition", [FIX, FIX.keeping(["speed"])])
def test_a_part_of_a_chunk_typed_early_is_that_part_of_its_records(seed, definition):
    records = some_records(rng := random.Random(seed))
    start, stop = sorted(rng.sample(range(len(records) + 1), 2))
    part = RawChunk.of_typed(parse_records(records, FIX), FIX)[start:][: stop - start]
    parsed, sizes = parse_arrivals([(part, 0)], definition, 5)
    assert (contents(parsed), sizes) == (contents(parse_records(records[start:stop], definition, first=5)), [len(part)])


@pytest.mark.parametrize("format", ["csv", "jsonl", "simulator", {"type": "csv", "encoding": "utf-16"}])
def test_an_encoder_of_lines_goes_on_in_another_sink(format):
    format, data = gs.formats.as_format(format), parse_records([{"id": "a"}, {"sog": 2}], FIX).data
    encoder = format.encoder(FIX, first := io.BytesIO())
    encoder.write(data[:1])
    encoder.close()
    encoder.sink = second = io.BytesIO()
    encoder.write(data[1:])
    assert first.getvalue() + second.getvalue() == format.as_document(data, FIX)


def test_a_definition_that_has_been_used_equals_its_copy():
    one, other = FIX.copy(), FIX.copy()
    for definition in (one, other, one.as_read, other.as_read):
        parse_records([{"id": "a"}], definition)
    assert (one, one.as_read) == (other, other.as_read) != (other.as_read, other)


def test_a_sorted_file_whose_rejects_come_first_is_not_said_to_reject_every_row(folder, caplog):
    (folder / "a.csv").write_text("t\n" + "never\n" * 300 + "2024-05-02\n2024-05-01\n")
    service = gs.Service("sorted")
    service.input(gs.inputs.File("a.csv"), gs.Definition(fields={"t": "date"}, time="t")).output(gs.outputs.Memory())
    service.run()
    assert (len(service.rejects()), "rejects every row" in caplog.text) == (300, False)
