"""What every format refuses."""

import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import geostreamz as gs
from geostreamz.formats.registry import FORMATS, as_format

ID = gs.Definition(fields={"id": "string"})
ROOTS = {"xml": "all", "georss": "rss", "gpx": "gpx", "cot": "event", "cap": "alert"}
ARRAYS = ("json", "jsonl", "geojson", "esri_json", "owntracks")
OBJECTS = ("aircraft_json", "gbfs", "gbfs_stations")


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_a_compression_bomb(saved, format):

    start = (
        f"<{ROOTS[format]}>" if format in ROOTS else "[" if format in ARRAYS else "{" if format in OBJECTS else "id\n"
    )
    path = saved(gzip.compress(start.encode() + b" " * 2**20) + gzip.compress(b" " * 2**20) * 1000, "bomb.gz")
    with pytest.raises(gs.Error, match="compression bomb"):
        list(as_format(format).read(path, ID))


@pytest.mark.parametrize("format", ["json", {"type": "json", "records": "id.*"}, "jsonl", "geojson", "esri_json"])
@pytest.mark.parametrize("opening", ["[", '{"id":', '{"features":['])
def test_deep_json(sent, format, opening):
    result = sent(format, [opening * 100_000], ID)
    assert (result.rows, len(result.reasons)) == ([], 1)
    assert "nested more than 64" in result.reasons[0]


@pytest.mark.parametrize(("format", "root"), ROOTS.items())
def test_deep_xml_and_entities(sent, format, root):
    deep = f"<{root} id='1'>" + "<a>" * 100_000
    entity = f'<!DOCTYPE {root} [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><{root} id="&b;"/>'
    nesting, doctype = sent(format, [deep, entity], ID).reasons
    assert "nested more than 64" in nesting
    assert "DOCTYPE" in doctype


@pytest.mark.parametrize("format", ["csv", "simulator", "json", "jsonl", "xml", "nmea", "parquet", "gtfs_realtime"])
def test_an_endless_record_on_a_stream_is_one_reject(format):
    decoder = as_format(format).decoder()
    chunks = [chunk for _ in range(40) for chunk in decoder.stream(b"x" * 2**20, ID)] + decoder.end(ID)
    assert ["longer than 16 MB" in chunk.failure for chunk in chunks] == [True]


def parquet(values):
    pq.write_table(pa.table({"id": values}), sink := io.BytesIO(), store_schema=False, dictionary_pagesize_limit=2**22)
    return sink.getvalue()


def test_parquet_in_a_message(sent):
    bomb = parquet(pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 2**20]))
    result = sent("parquet", [parquet(["a"])[:-4], bomb, parquet(["b"])], ID)
    assert result.rows == [{"id": "b"}]
    assert "not a whole Parquet" in result.reasons[0]
    assert "unpacks to more than 256 MB" in result.reasons[1]


@pytest.mark.parametrize("name", ["out.xml", "out.gpx", "out.nmea", "out.pb", "out.rss"])
def test_an_output_refuses_a_format_that_is_only_read(saved, tmp_path, name):
    flow = gs.Service("unwritable").input(gs.inputs.File(saved("id\na\n")))
    with pytest.raises(gs.Error, match="can be read, but not written"):
        flow.output(gs.outputs.File(tmp_path / name))
