import json

import pytest
import shapely

from geostreamz import Definition, Field
from geostreamz.formats.decode.records import parse_records, to_records

SHIPS = Definition(
    fields={"when": "date", "lon": Field("double", nulls=[181]), "lat": Field("double", nulls=[91])},
    time="when",
    geometry={"x": "lon", "y": "lat"},
)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"when": 1, "lon": 0.5, "lat": 101.4}, "lat: the latitude 101.4 is beyond 90. Are x and y swapped?"),
        ({"when": 1, "lon": 100, "lat": 101.4}, "lat: the latitude 101.4 is beyond 90."),
        ({"when": 1, "lon": -200, "lat": 1}, "lon: the longitude -200 is beyond 180."),
        ({"when": "2099-01-01"}, "when: 2099-01-01T00:00:00Z is in the future."),
        ({"lon": 1}, "when: the time is empty."),
        ({"when": 1, "lon": "fast"}, "lon: 'fast' is not a number."),
        ([1, 2], "a record should be an object with named fields, not [1, 2]."),
    ],
)
def test_a_bad_record_is_refused_alone_and_kept(record, reason):
    parsed = parse_records([{"when": 1}, record, {"when": 2}], SHIPS, first=10, latest=2_000_000)
    [refused] = parsed.refused
    assert parsed.positions.tolist() == [10, 12]
    assert (refused.position, json.loads(refused.record), refused.reason) == (11, record, reason)


def test_empty_coordinates_and_null_codes_pass():
    parsed = parse_records([{"when": 1, "lon": "", "lat": None}, {"when": 1, "lon": 181, "lat": 91}], SHIPS)
    assert parsed.data["lon"].to_pylist() == parsed.data["lat"].to_pylist() == [None, None]


def test_an_area_is_checked_by_its_bounds_in_degrees_only():
    records = [{"area": shapely.box(0, 0, 1, 95)}, {"area": shapely.box(-180, -90, 180.00000000000006, 90)}]
    for crs, passed in ((4326, [2]), (3857, [1, 2])):
        definition = Definition(fields={"area": Field("geometry", crs=crs)}, geometry="area")
        assert parse_records(records, definition).positions.tolist() == passed


def test_names_match_loosely_in_each_record_where_that_is_clear():
    records = [{"n": 1}, {" N ": 2}, {"N": 0, "n": 3}, {"Ab": 4, "AB": 5}]
    definition = Definition(fields={"n": "long", "ab": "long", "AB": "long"})
    parsed = parse_records(records, definition)
    assert parsed.data.to_pydict() == {"n": [1, 2, 3, None], "ab": [None] * 4, "AB": [None, None, None, 5]}
    assert parsed.notices == ["the field 'Ab' is not in the definition, so it is left out."]


def test_a_new_member_of_a_group_gives_a_notice():
    definition = Definition(fields={"cars": Field("group", many=True, fields={"at": "geometry"})})
    parsed = parse_records([{"cars": [{"at": "1,2", "new": 1}, None]}, {}], definition)
    assert to_records(parsed.data, definition) == [{"cars": [{"at": shapely.Point(1, 2)}, None]}, {"cars": None}]
    assert parsed.notices == ["the field 'cars.new' is not in the definition, so it is left out."]
