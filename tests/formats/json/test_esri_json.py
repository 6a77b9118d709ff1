import json
from datetime import UTC, datetime

import pyproj
import pytest
import shapely

import geostreamz as gs
from geostreamz.formats import EsriJson
from geostreamz.formats.decode.records import parse_records
from geostreamz.formats.esri.geometry import crs_from_esri, crs_to_esri, shape_from_esri, shape_to_esri

PLACE = gs.Definition(fields={"id": "long", "seen": "date", "shape": "geometry"}, geometry="shape")


def square(low, high):
    """Clockwise."""
    return [[low, low], [low, high], [high, high], [high, low], [low, low]]


@pytest.mark.parametrize("turn", [1, -1], ids=["wound as Esri does", "wound as GeoJSON does"])
def test_holes_go_to_the_smallest_shell_round_them(turn):
    rings = [square(4, 5)[::-1], square(20, 30), square(1, 9)[::-1], square(0, 10), square(3, 7)]
    expected = [shapely.Polygon(square(0, 10), [square(1, 9)]), shapely.Polygon(square(3, 7), [square(4, 5)])]
    shape = shape_from_esri({"rings": [ring[::turn] for ring in rings]})
    assert shape.is_valid
    assert shape.equals(shapely.MultiPolygon([*expected, shapely.Polygon(square(20, 30))]))


def test_rings_are_written_with_shells_clockwise():
    rings = shape_to_esri(shapely.Polygon(square(0, 10)[::-1], [square(1, 2)]))["rings"]
    assert [shapely.LinearRing(ring).is_ccw for ring in rings] == [False, True]


@pytest.mark.parametrize(
    ("geometry", "wkt"),
    [
        ({"x": 1, "y": 2, "z": 3, "m": 9}, "POINT Z (1 2 3)"),
        ({"x": "NaN", "y": "NaN"}, None),
        ({"rings": []}, None),
        ({"hasM": True, "paths": [[[0, 0, 9], [1, 1, None]]]}, "LINESTRING (0 0, 1 1)"),
        ({"hasZ": True, "hasM": True, "points": [[0, 0, 5, 9]]}, "MULTIPOINT Z ((0 0 5))"),
        ({"xmin": 0, "ymin": 1, "xmax": 2, "ymax": 3}, "POLYGON ((2 1, 2 3, 0 3, 0 1, 2 1))"),
    ],
)
def test_geometries(geometry, wkt):
    shape = shape_from_esri(geometry)
    assert (shape and shape.wkt) == wkt
    assert shape is None or shape_from_esri(shape_to_esri(shape)).equals(shape)


@pytest.mark.parametrize("geometry", [5, {"x": 1}, {"paths": [[1, 2]]}, {"rings": [[[0, 0]]]}, {"curveRings": [1]}])
def test_a_bad_geometry_is_an_error(geometry):
    with pytest.raises(gs.Error, match="geometry"):
        shape_from_esri(geometry)


@pytest.mark.parametrize(
    ("reference", "crs"),
    [
        ({"wkid": 102100}, "EPSG:3857"),
        ({"wkid": 102718, "latestWkid": 2263}, "EPSG:2263"),
        ({"wkid": 4326.0}, "EPSG:4326"),
        ({"wkid": 54009}, "ESRI:54009"),
        ({"wkt": pyproj.CRS(2263).to_wkt("WKT1_ESRI")}, "EPSG:2263"),
    ],
)
def test_spatial_references(reference, crs):
    assert crs_from_esri(reference) == crs == crs_from_esri(crs_to_esri(crs))


def test_another_crs_is_never_misread(saved, read, sent):
    feature = {"attributes": {"id": 1}, "geometry": {"x": 10.5, "y": 20.5}}
    late = saved(json.dumps({"features": [feature] * 10_001, "spatialReference": {"wkid": 102100}}), "late.json")
    with pytest.raises(gs.Error, match="in the CRS EPSG:3857"):
        read(late, PLACE)
    other = {**feature, "geometry": {**feature["geometry"], "spatialReference": {"wkid": 3857}}}
    result = sent("esri_json", map(json.dumps, [other, feature]), PLACE)
    assert (len(result.rows), len(result.chunks)) == (1, 1)
    assert "in the CRS EPSG:3857" in result.reasons[0]


def test_what_is_written_reads_back(saved, read, sent):
    records = [
        {
            "id": 2**53 + 1,
            "seen": datetime(1971, 1, 1, tzinfo=UTC),
            "shape": shapely.LineString([(0, 0, 1), (1, 1, 2)]),
        },
        {"id": 2, "seen": None, "shape": None},
    ]
    data = parse_records(records, PLACE).data
    document, messages = EsriJson().as_document(data, PLACE), EsriJson().as_messages(data, PLACE)
    assert read(saved(document, "out.json"), PLACE).rows == records == sent("esri_json", messages, PLACE).rows
    assert json.loads(document)["geometryType"] == "esriGeometryPolyline"
    assert json.loads(messages[0])["geometry"]["spatialReference"] == {"wkid": 4326}
    assert json.loads(messages[0])["attributes"]["seen"] == 31_536_000_000


def test_points_fill_coordinate_fields(sent):
    definition = gs.Definition(fields={"lon": "double", "lat": "double"}, geometry={"x": "lon", "y": "lat"})
    rows = sent("esri_json", ['[{"geometry":{"x":1,"y":2}},{"attributes":{}}]'], definition).rows
    assert rows == [{"lon": 1, "lat": 2}, {"lon": None, "lat": None}]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_error_answer_is_told(sent, indent):
    answer = json.dumps({"error": {"code": 498, "message": "Invalid token.", "details": []}}, indent=indent)
    assert sent("esri_json", [answer], PLACE).reasons == ["ArcGIS answered with an error: Invalid token. (code 498)."]


def test_a_height_counts_in_whichever_row_it_comes():
    data = parse_records([{"shape": "LINESTRING (0 0, 1 1)"}, {"shape": "LINESTRING Z (0 0 1, 1 1 2)"}], PLACE).data
    assert json.loads(EsriJson().as_document(data, PLACE))["hasZ"] is True
    assert "hasZ" not in json.loads(EsriJson().as_document(data[:1], PLACE))


@pytest.mark.parametrize("count", [3, 3_000])
@pytest.mark.parametrize("format", ["geojson", "esri_json"])
def test_one_feature_with_coordinates_of_its_own_leaves_the_others_their_points(folder, format, count):
    member, point = (
        ("properties", {"type": "Point", "coordinates": [1, 2]})
        if format == "geojson"
        else ("attributes", {"x": 1, "y": 2})
    )
    features = [{member: {"n": n}, "geometry": point} for n in range(count)]
    features[1][member] |= {"lon": 5.0, "lat": 6.0}
    (folder / "f.json").write_text(json.dumps({"features": features}))
    fields = {"n": "long", "lon": "double", "lat": "double"}
    service = gs.Service("coordinates")
    source = service.input(
        gs.inputs.File("f.json", format=format), gs.Definition(fields=fields, geometry={"x": "lon", "y": "lat"})
    )
    found = source.output(gs.outputs.Memory())
    service.run()
    assert found.to_pandas()[["lon", "lat"]].to_numpy().tolist() == [[1, 2], [5, 6]] + [[1, 2]] * (count - 2)
