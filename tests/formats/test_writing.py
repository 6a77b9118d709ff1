import csv
import gzip
import io
import json
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import shapely

from geostreamz import Definition, Error, Field
from geostreamz.formats import Csv, GeoJson, Json, JsonLines, Parquet, Tsv
from geostreamz.formats.decode.records import parse_records, to_records
from geostreamz.formats.registry import AnyFormat, format_for
from geostreamz.options import Options

TEXT_FORMATS = [Csv(), Tsv(), Json(), Json(records="a.b"), JsonLines(), GeoJson(), Csv(encoding="utf-16")]
EVERYTHING = Definition(
    fields={
        "=text": "string",
        "when": "date",
        "n": "double",
        "f": "float",
        "big": "long",
        "ok": "boolean",
        "tags": Field("string", many=True),
        "more": Field("group", fields={"x": "double", "y": "double"}),
        "area": "geometry",
        "at": Field("geometry", shape="point_z"),
    },
    time="when",
    geometry="at",
)
FEET = Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y", "crs": 2263})


def awkward_rows(count):
    generator = random.Random(1)
    pieces = ["'", "'", "=", "+", "-", "@", "1", " ", "\t", "\r", "\n", '"', ",", ";", "\\", "é", "\x01", "NA"]

    def text():
        return "".join(generator.choices(pieces, k=generator.randint(1, 4)))

    def record():
        values = {
            "=text": text(),
            "n": generator.choice([-5.0, 1e300, generator.random(), 1700000000000.0]),
            "f": generator.random(),
            "big": generator.randrange(-(2**63), 2**63),
            "ok": generator.random() < 0.5,
            "tags": [text() for _ in range(generator.randrange(3))],
            "more": {"x": generator.random()},
            "area": shapely.box(0, 0, generator.random(), generator.random() / 1e6),
            "at": [generator.random() for _ in range(generator.choice([2, 3]))],
        }
        kept = {name: value for name, value in values.items() if generator.random() < 0.9}
        return kept | {"when": generator.choice([1700000000, 1700000000.25, 1700000000.000001])}

    parsed = parse_records([record() for _ in range(count)], EVERYTHING)
    assert not parsed.refused
    return parsed.data


def written(format, data, definition=EVERYTHING, size=10_000):
    sink = io.BytesIO()
    encoder = format.encoder(definition, sink)
    encoder.write(data.slice(0, 0))
    for start in range(0, len(data), size):
        encoder.write(data.slice(start, size))
    encoder.close()
    return sink.getvalue()


@pytest.mark.parametrize("format", [*TEXT_FORMATS, Parquet()], ids=repr)
@pytest.mark.parametrize("count", [0, 400])
def test_what_is_written_reads_back_exactly(format, count, saved, read):
    if format.type == "jsonl" and not count:
        assert written(format, awkward_rows(0)) == b""
        return
    data = awkward_rows(count)
    path = saved(gzip.compress(written(format, data)), f"A{format.suffixes[0].upper()}.GZ.partial")
    result = read(path, EVERYTHING, format)
    assert (result.refused, result.notices) == ([], set())
    assert result.rows == to_records(data, EVERYTHING)
    assert format_for(path, None).type == format.type
    assert read(path, EVERYTHING, format, only="when").rows == [{"when": row["when"]} for row in result.rows]


@pytest.mark.parametrize("format", TEXT_FORMATS, ids=repr)
def test_bytes_do_not_depend_on_batches_or_on_continuing(format):
    data = awkward_rows(40)
    whole = written(format, data)
    assert written(format, data, size=1) == whole
    sink = io.BytesIO()
    format.encoder(EVERYTHING, sink).write(data.slice(0, 7))
    encoder = format.encoder(EVERYTHING, sink, continuing=True)
    encoder.write(data.slice(7))
    assert sink.getvalue() + encoder.trailer == whole


def test_formulas_are_escaped_and_negative_numbers_are_not():
    definition = Definition(fields={"@name": "string", "n": "double"})
    names = ["=1+1", " +1", "-2+3", "'=1", "'t Zand", "-5", "a;=1"]
    data = parse_records([{"@name": name, "n": -5.0} for name in names], definition).data
    assert list(csv.reader(io.StringIO(written(Csv(), data, definition).decode()))) == [
        ["'@name", "n"],
        *([name, "-5"] for name in ["'=1+1", "' +1", "'-2+3", "''=1", "'t Zand", "-5", "a;=1"]),
    ]


def test_geojson_is_written_in_wgs84():
    data = parse_records([{"x": 984250, "y": 0}, {}], FEET).data
    logical, unplaced = json.loads(written(GeoJson(), data, FEET))["features"]
    assert logical["geometry"]["coordinates"] == pytest.approx([-74, 40 + 1 / 6], abs=1e-4)
    assert (logical["properties"], unplaced["geometry"]) == ({"x": 984250, "y": 0}, None)


def test_geopandas_reads_our_parquet_and_we_read_its(saved, read, tmp_path):
    geopandas = pytest.importorskip("geopandas")
    path = saved(written(Parquet(), parse_records([{"x": 984250, "y": 9}], FEET).data, FEET), "a.parquet")
    frame = geopandas.read_parquet(path)
    assert (frame.crs, frame.geometry[0]) == ("EPSG:2263", shapely.Point(984250, 9))
    for encoding in ("WKB", "geoarrow"):
        frame[["geometry"]].to_parquet(path, geometry_encoding=encoding)
        assert Definition.infer(path)["geometry"] == Field("geometry", shape="point", crs=2263)
        assert read(path, FEET).rows == [{"x": 984250, "y": 9}]


def test_parquet_gathers_small_batches():
    data = parse_records([{"x": n} for n in range(600)], FEET).data
    file = pq.ParquetFile(io.BytesIO(written(Parquet(), data, FEET, size=1)))
    assert (file.num_row_groups, file.read()["x"].to_pylist()) == (1, list(range(600)))


@pytest.mark.parametrize(("content", "message"), [(b"", "is empty"), (b"x,y\n1,2\n", "not a whole Parquet file")])
def test_a_file_that_is_not_parquet(content, message, saved):
    with pytest.raises(Error, match=message):
        Parquet().check(saved(content, "a.parquet"), FEET)


@pytest.mark.parametrize("format", [Csv(), Tsv(), JsonLines()], ids=repr)
def test_rows_are_never_added_under_another_header(format, saved):
    path = saved(gzip.compress(written(format, awkward_rows(2))), "a.gz")
    format.check_append(path, EVERYTHING)
    format.check_append(saved(b"", "empty"), EVERYTHING)
    with pytest.raises(Error, match="Write to another file"):
        format.check_append(path, FEET)


def test_a_format_is_given_as_a_model_a_name_or_a_dict():
    class Holder(Options):
        format: AnyFormat | None = None

    assert Holder(format="tsv").format == Holder(format=Tsv()).format == Tsv()
    plain = Holder(format={"type": "csv", "delimiter": ";"}).model_dump(exclude_defaults=True)
    assert plain == {"format": {"type": "csv", "delimiter": ";"}}
    assert Holder.model_json_schema()["$defs"]["Csv"]["properties"]["delimiter"]["description"]
    with pytest.raises(Error, match="Did you mean 'geojson'"):
        Holder(format="geojsn")
    with pytest.raises(Error, match="Set 'format'"):
        format_for(Path("a.docx"), None)
