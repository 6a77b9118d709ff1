import json
import random

import pytest
import shapely

from geostreamz import Definition, Error, Field
from geostreamz.formats import GeoJson, Json, JsonLines
from geostreamz.formats.decode.records import parse_records, to_records

SIMPLE = Definition(fields={"id": "string", "n": "double"}, track_id="id")
GOOD = b'{"id": "a", "n": 1}'


def collection(*features, **members):
    return json.dumps({"type": "FeatureCollection", **members, "features": features})


def feature(x, y, **more):
    return {"type": "Feature", "geometry": {"type": "Point", "coordinates": [x, y]}, "properties": {}, **more}


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"id": "a", "n": }', "not valid JSON"),
        (b'{"id": "a" "n": 1}', "not valid JSON"),
        (b'{"id": "caf\x81"}', "'encoding'"),
        (b"12345", "should be an object"),
        (b"null", "should be an object"),
        (b'{"n": "fast"}', "n: 'fast' is not a number."),
        (b'{"n": Infinity}', "not a finite number"),
        (b'{"id": ' + b"[" * 70 + b"]" * 70 + b"}", "nested more than 64"),
        (b'{"id": ' + b"[" * 5000 + b"]" * 5000 + b"}", "nested more than 64"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_one_bad_record_costs_no_other(record, reason, name, saved, read, any_blocks):
    records = [GOOD] * 30 + [record] + [GOOD] * 30
    result = read(saved(b"\n".join(records) if name == "a.jsonl" else b"[%b]" % b",".join(records), name), SIMPLE)
    [refused] = result.refused
    assert len(result.rows) == 60
    assert (refused.position, refused.record) == (31, record.decode(errors="backslashreplace"))
    assert reason in refused.reason


def test_json_lines_through_arrow_equal_records_one_by_one(saved, read, any_blocks):
    definition = Definition(
        fields={
            "id": "string",
            "n": "long",
            "when": "date",
            "tags": Field("double", many=True),
            "more": Field("group", fields={"a": "string"}),
            "at": Field("geometry", shape="point"),
        }
    )
    usual = {"id": 7, "n": 2**60 + 1, "when": "2025-01-01", "tags": [1, 2.5], "more": {"a": "x"}}
    usual["at"] = {"type": "Point", "coordinates": [1, 2.5]}
    others = [None, 2**53 + 1, 2**64 + 1, 1.5, 3.0, "3", True, [], [None], {}, {"A": 1}, {"type": "Point"}]
    generator = random.Random(1)
    records = [
        usual | {generator.choice([*usual, "N", "new"]): generator.choice(others)} if n % 5 == 4 else usual
        for n in range(600)
    ]
    result = read(saved("".join(json.dumps(record) + "\n" for record in records), "a.jsonl"), definition)
    expected = parse_records(records, definition)
    assert result.rows == to_records(expected.data, definition)
    assert result.positions == expected.positions.tolist()


@pytest.mark.parametrize("text", ['{"n": 1}{"n": 2}\n', '{"n":\n1}\n', '{"n": 1\n'])
def test_a_json_line_is_exactly_one_object(text, saved, read):
    assert read(saved('{"n": 0}\n' + text, "a.jsonl"), SIMPLE.copy(track_id=None)).positions == [1]


def test_one_object_and_a_path_to_the_records(saved, read, any_blocks):
    assert read(saved(GOOD, "a.json"), SIMPLE).rows == [{"id": "a", "n": 1}]
    path = saved(json.dumps({"skip": [1] * 500, "data": {"cars": [{"id": 1}] * 99}, "n": 5}, indent=1), "a.json")
    assert len(read(path, SIMPLE, Json(records="data.cars")).rows) == 99
    with pytest.raises(Error, match="Did you mean 'cars'"):
        Json(records="data.car").check(path, SIMPLE)


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        (Json(), " ", "is empty"),
        (JsonLines(), "\n", "is empty"),
        (Json(), "id,n\n", "not valid JSON at line 1"),
        (JsonLines(), "id,n\n", "no record that can be read"),
        (Json(), '[\n{"id": 1},\n{"id"', "line 3: the file ends"),
        (Json(), '{"cars": [[1, 2]]}', "seem to be under 'cars'"),
        (Json(), '[{"ids": 1}]', "no record has the field 'id'. Did you mean 'ids'"),
        (JsonLines(), '[\n{"id": 1}\n]', "is a JSON array"),
        (GeoJson(), '{"id": 1}', "is not GeoJSON"),
    ],
)
def test_check_names_what_is_wrong(format, text, message, saved):
    with pytest.raises(Error, match=message):
        format.check(saved(text, "a.json"), SIMPLE)


@pytest.mark.parametrize("name", ["a.geojson", "a.json"])
def test_features_give_properties_id_and_geometry(name, saved, read):
    path = saved(collection(feature(1, 2, id=7, properties={"n": 1}), feature(0, 0, geometry=None), 5), name)
    definition = Definition.infer(path)
    result = read(path, definition)
    assert (definition.geometry, definition["geometry"].shape) == ("geometry", "point")
    assert result.rows == [{"n": 1, "id": 7, "geometry": shapely.Point(1, 2)}, dict.fromkeys(["n", "id", "geometry"])]
    assert [reject.record for reject in result.refused] == ["5"]


def test_points_fill_declared_coordinate_fields(saved, read):
    line = feature(0, 0, geometry={"type": "LineString", "coordinates": [[0, 0], [1, 1]]})
    definition = Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y"})
    result = read(saved(collection(line, feature(1, 2)), "a.geojson"), definition)
    assert (result.rows, result.notices) == ([{"x": 1, "y": 2}], set())
    assert "LineString is not a point" in result.refused[0].reason


def test_a_legacy_crs_member_is_heeded(saved):
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::2263"}}
    path = saved(collection(feature(987654, 201234), crs=crs), "a.geojson")
    assert Definition.infer(path).crs == "EPSG:2263"
    with pytest.raises(Error, match="is in the CRS EPSG:2263, but the definition says EPSG:4326"):
        GeoJson().check(path, Definition(fields={"at": "geometry"}, geometry="at"))


FEET = {"type": "name", "properties": {"name": "EPSG:2263"}}
PLACE = Definition(fields={"at": "geometry"}, geometry="at")


def test_a_crs_after_many_features_is_heeded(saved):
    path = saved(json.dumps({"features": [feature(1, 2)] * 25_000, "crs": FEET}), "a.geojson")
    assert Definition.infer(path).crs == "EPSG:2263"
    with pytest.raises(Error, match="is in the CRS EPSG:2263"):
        GeoJson().check(path, PLACE)


def test_a_feature_or_a_geometry_in_another_crs_is_rejected_alone(sent):
    inner = feature(1, 2)
    inner["geometry"]["crs"] = FEET
    messages = [json.dumps(feature(1, 2, crs=FEET)), collection(feature(3, 4), inner, feature(1, 2, crs=FEET))]
    result = sent("geojson", messages, PLACE)
    assert [row["at"].x for row in result.rows] == [3]
    assert ["EPSG:2263" in reason for reason in result.reasons] == [True] * 3


def test_half_a_point_is_a_reject_and_an_empty_one_is_null(saved, read):
    path = saved(collection(feature(1, None), feature(None, 2), feature(None, None)), "points.geojson")
    result = read(path, Definition(fields={"geometry": "geometry"}, geometry="geometry"))
    assert ([reject.position for reject in result.refused], result.rows) == ([1, 2], [{"geometry": None}])


def test_a_feature_keeps_all_three_of_its_ids(saved, read):
    path = saved(collection(feature(1, 2, id="a", properties={"id": "b", "feature_id": "c"})), "ids.geojson")
    (row,) = read(path, Definition.infer(path)).rows
    assert (row["feature_id"], row["id"], row["properties.feature_id"]) == ("a", "b", "c")


def test_a_rejected_lone_feature_is_still_json(saved, read):
    lone = feature(1, 95, **{'a "b"': 1})
    result = read(saved(json.dumps(lone), "one.geojson"), Definition(fields={"at": "geometry"}, geometry="at"))
    assert json.loads(result.refused[0].record) == lone


def test_geojson_names_a_crs_that_it_cannot_leave():
    site = Field("geometry", crs='LOCAL_CS["site",UNIT["metre",1],AXIS["x",EAST],AXIS["y",NORTH]]')
    definition = Definition(fields={"at": site}, geometry="at")
    with pytest.raises(Error, match="no way to transform from site to EPSG:4326"):
        GeoJson().as_document(parse_records([{"at": "1000,2000"}], definition).data, definition)
