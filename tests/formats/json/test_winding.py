"""RFC 7946, 3.1.6: a shell runs anticlockwise, and a hole clockwise."""

import json

import pytest
import shapely
from shapely.geometry import shape

import geostreamz as gs
from tests.scenes import stored

BACKWARDS = shapely.Polygon(shapely.box(0, 0, 9, 9, ccw=False).exterior, [shapely.box(1, 1, 2, 2).exterior])
SHAPES = [
    BACKWARDS,
    BACKWARDS.reverse(),
    shapely.force_3d(BACKWARDS, 5),
    shapely.MultiPolygon([BACKWARDS, shapely.box(20, 20, 21, 21)]),
    shapely.GeometryCollection([shapely.MultiPolygon([BACKWARDS])]),
]


def assert_wound(geometry):
    parts = shapely.get_parts(shapely.get_parts(shape(geometry)))
    assert [part.exterior.is_ccw for part in parts] == [True] * len(parts)
    assert [hole.is_ccw for part in parts for hole in part.interiors] == [False]


# The last has westings, so it mirrors each ring.
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "+proj=merc +axis=wnu +datum=WGS84"])
def test_geojson_is_wound_after_it_is_projected(service, folder, crs):
    definition = gs.Definition(fields={"shape": gs.Field("geometry", crs=crs)}, geometry="shape")
    stored(service, {"shape": [shape.wkt for shape in SHAPES]}, definition).output(gs.outputs.File("a.geojson"))
    service.run()
    features = json.loads((folder / "a.geojson").read_text())["features"]
    assert len(features) == len(SHAPES)
    for feature in features:
        assert_wound(feature["geometry"])


def test_geometry_in_plain_json_is_wound_and_a_line_keeps_its_direction(service, folder):
    definition = gs.Definition(fields={"area": "geometry", "way": "geometry"})
    way = shapely.LineString(BACKWARDS.exterior)
    stored(service, [{"area": BACKWARDS.wkt, "way": way.wkt}], definition).output(gs.outputs.File("a.jsonl"))
    service.run()
    row = json.loads((folder / "a.jsonl").read_text())
    assert_wound(row["area"])
    assert shape(row["way"]) == way


def test_fences_are_wound():
    assert_wound(gs.Geofences({"a": BACKWARDS}).to_geojson()["features"][0]["geometry"])
