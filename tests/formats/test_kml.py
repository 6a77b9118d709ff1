import pytest

import geostreamz as gs
from tests.scenes import result

RING = "<LinearRing><coordinates>0,0 4,0,9 4, 4\n0,4</coordinates></LinearRing>"
HOLE = "<innerBoundaryIs><LinearRing><coordinates>1,1 2,1 2,2 1,1</coordinates></LinearRing></innerBoundaryIs>"
POINT = "<Point><coordinates>1,2,0</coordinates></Point>"
TIMES = "<when>2024-05-01T12:00:00Z</when><when>2024-05-01T12:01:00Z</when>"
RATES = '<gx:SimpleArrayData name="rate"><gx:value>80</gx:value><gx:value>90</gx:value></gx:SimpleArrayData>'
COORDS = "<gx:coord>1 2 3</gx:coord><gx:coord>2 3 4</gx:coord>"
TRACK = f"<gx:Track>{TIMES}{COORDS}<ExtendedData>{RATES}</ExtendedData></gx:Track>"


def kml(*placemarks):
    body = "".join(f"<Placemark>{placemark}</Placemark>" for placemark in placemarks)
    return f'<kml xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2">{body}</kml>'


@pytest.mark.parametrize(
    ("shape", "wkt"),
    [
        (POINT, "POINT (1 2)"),
        ("<LineString><coordinates>0,0 1,1</coordinates></LineString>", "LINESTRING (0 0, 1 1)"),
        (RING, "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0))"),
        (
            f"<Polygon><outerBoundaryIs>{RING}</outerBoundaryIs>{HOLE}</Polygon>",
            "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0), (1 1, 2 1, 2 2, 1 1))",
        ),
        (f"<MultiGeometry><MultiGeometry>{POINT}</MultiGeometry>{POINT}</MultiGeometry>", "MULTIPOINT ((1 2), (1 2))"),
        (TRACK, "LINESTRING (1 2, 2 3)"),
        (f"<gx:MultiTrack>{TRACK}{POINT}</gx:MultiTrack>", "GEOMETRYCOLLECTION (LINESTRING (1 2, 2 3), POINT (1 2))"),
        ("<Model><Location><longitude>1</longitude><latitude>2</latitude></Location></Model>", "POINT (1 2)"),
    ],
)
def test_every_geometry_is_a_fence_with_no_document_round_it(saved, shape, wkt):
    text = kml(f"<name>\n <![CDATA[North &\n   South]]> </name>{shape}", f"<name>007</name>{POINT}")
    fences = gs.Geofences.read(saved(text, "a.kml"))
    assert [(fence.name, fence.shape.wkt) for fence in fences] == [("North & South", wkt), ("007", "POINT (1 2)")]


def test_a_track_is_an_event_for_each_point(saved):
    path = saved(kml(f"<name>walk</name>{TRACK}", TRACK, TRACK.replace("<gx:coord>1 2 3</gx:coord>", "")), "a.kml")
    service = gs.Service("tracks")
    flow = service.input(gs.inputs.File(path))
    assert flow.definition.role_fields == ("track", "time", "geometry")
    rows = result(flow)
    assert [(row.track, row.time.minute, row.rate, row.geometry.z) for row in rows.itertuples()] == [
        *[("walk", 0, 80, 3), ("track 2", 0, 80, 3), ("walk", 1, 90, 4), ("track 2", 1, 90, 4)]
    ]
    assert "2 times for 1 points" in service.rejects()["reason"].item()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (kml("<Point><coordinates>1;2</coordinates></Point>"), "record 1: its coordinates cannot be read"),
        ('<!DOCTYPE kml [<!ENTITY a "b">]>' + kml(POINT), "DOCTYPE"),
        (kml(POINT)[:-3], "it is not KML"),
    ],
)
def test_no_placemark_is_lost_in_silence(saved, text, message):
    with pytest.raises(gs.Error, match=f"a.kml: .*{message}"):
        gs.Geofences.read(saved(text, "a.kml"))
