"""The built-in processors that need fences, tables or timers. Each is imported, and then run on events."""

from pathlib import Path

import pytest
import shapely
from pyproj import Geod, Transformer
from shapely.geometry import shape

import geostreamz as gs
from tests.connectors.arcgis.fake import PATH, FakeLayer
from tests.servers import web_server
from tests.tools.importers.geoevent.exports import (
    CAR,
    cars,
    definition,
    document,
    fence,
    imported,
    outcome,
    processor,
    rewritten,
    run_on,
    tag,
    where,
)

pytestmark = pytest.mark.usefixtures("folder")
FENCES = [
    fence("Depot", "Yard (1)", 0, 0, 2, 2),
    fence("Depot", "Gate, A/B", 1, 1, 3, 3),
    fence("Other", "All", -9, -9, 9, 9),
    fence("Depot", "Closed", 0, 0, 2, 2, active="false"),
]
YARD, GATE = "Depot/Yard (1)", "Depot/Gate, A/B"
DRIVE = [{"g": place} for place in ("5,5", "0.5,0.5", "1.5,1.5", "2.5,2.5", "5,5")]
TWO_PLACES = definition("Car", "id:String:TRACK_ID at:Date:TIME_START g:Geometry:GEOMETRY goal:Geometry:GOAL")


def through(nodes, *changes, **options):
    report = imported(*nodes, geofences=FENCES, **options)
    assert report.problems == {}
    return run_on(report.services["cars"], cars(*changes))


def tagger(operator="INSIDE_ANY", **settings):
    return processor("GeoTagger", **{"geofence": "Depot/.*", "spatialOperator": operator} | settings)


@pytest.mark.parametrize(
    ("operator", "tags"),
    [
        ("INSIDE_ANY", [None, [YARD], [YARD, GATE], [GATE], None]),
        ("INTERSECTS_ANY", [None, [YARD], [YARD, GATE], [GATE], None]),
        ("WITHIN_ANY", [None, [YARD], [YARD, GATE], [GATE], None]),
        ("ENTER_ANY", [None, [YARD], [GATE], None, None]),
        ("EXIT_ANY", [None, None, None, [YARD], [GATE]]),
        ("OUTSIDE_ANY", [[YARD, GATE], [GATE], None, [YARD], [YARD, GATE]]),
        ("TOUCHES_ANY", [None] * 5),
    ],
)
@pytest.mark.parametrize("form", ["List", "DelimitedValue"])
def test_a_geotagger_names_the_fences_of_its_relation_or_gives_null(operator, tags, form):
    rows = through([tagger(operator, geotagFieldType=form)], *DRIVE)
    assert [row["GeoTags"] for row in rows] == [
        names if form == "List" else names and ",".join(names) for names in tags
    ]


def test_an_area_across_a_boundary_is_not_inside():
    areas = [{"g": shapely.box(0.2, 0.2, east, 0.4).wkt} for east in (0.4, 5)]
    assert [row["GeoTags"] for row in through([tagger()], *areas)] == [YARD, None]
    assert [row["GeoTags"] for row in through([tagger("INTERSECTS_ANY")], *areas)] == [YARD, YARD]


def test_a_geotagger_fills_a_field_that_exists_and_names_its_definition():
    nodes = [
        tagger(geotagFieldName="s", useCategory="false", geotagEventDefinitionName="Tagged"),
        tag("filter", where("$DEFINITION_NAME", "=", "Tagged")),
    ]
    (row,) = through(nodes, {"g": "0.5,0.5", "s": "old"})
    assert (row["s"], list(row)) == ("Yard (1)", ["id", "at", "a", "b", "v", "s", "on", "g"])


def test_a_geotagger_on_another_geometry_leaves_the_role_where_it_was():
    nodes = [tagger(geometryFieldName="GOAL"), tagger(geotagFieldName="here")]
    (row,) = through(nodes, {"g": "0.5,0.5", "goal": "2.5,2.5"}, definitions=[TWO_PLACES])
    assert (row["GeoTags"], row["here"]) == (GATE, YARD)


@pytest.mark.parametrize(("unit", "metres"), [("Meter", 250), ("Feet", 76.2), ("Nautical_Mile", 463_000), ("", 250)])
def test_a_buffer_has_its_distance_on_the_ground(unit, metres):
    (row,) = through([processor("Buffer-Creator", bufferDistance=250, unit=unit, bufferwkid=102100)], {"g": "10,50"})
    ring = shape(row["g"]).exterior.coords
    assert [Geod(ellps="WGS84").inv(10, 50, *at)[2] for at in ring] == pytest.approx([metres] * len(ring), rel=0.005)


@pytest.mark.parametrize(("tagged", "tags"), [("false", None), ("true", YARD)])
@pytest.mark.parametrize("into", ["reach", "goal"])
def test_a_new_geometry_takes_the_role_only_if_it_is_tagged(into, tagged, tags):
    settings = {"replaceGeometry": "false", "outputGeometryField": into, "outputGeometryFieldTagged": tagged}
    nodes = [processor("Buffer-Creator", bufferDistance=20, unit="Kilometer", **settings), tagger("INTERSECTS_ANY")]
    (row,) = through(nodes, {"g": "-0.1,0.5"}, definitions=[TWO_PLACES])
    assert (row["g"]["type"], row[into]["type"], row["GeoTags"]) == ("Point", "Polygon", tags)
    assert set(row) == {"id", "at", "g", "goal", into, "GeoTags"}


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({}, "g"),
        ({"inputGeometryField": "goal"}, "goal"),
        ({"replaceGeometry": "false", "outputGeometryField": "flat"}, "flat"),
        ({"inputGeometryField": "goal", "replaceGeometry": "false", "outputGeometryField": "GEOMETRY"}, "g"),
    ],
)
def test_a_projector_moves_the_field_that_it_names(settings, field):
    report = imported(processor("Projector", outwkid=102100, **settings), definitions=[TWO_PLACES])
    written = document(path := report.services["cars"])
    written["steps"]["east"] = {"type": "calculate", "from": written["outputs"]["output"]["from"]}
    written["steps"]["east"]["fields"] = {"east": f"x({field})", "role": "x(GEOMETRY) == x(g)"}
    written["outputs"]["output"]["from"] = "east"
    rewritten(path, written)
    (row,) = run_on(path, cars({"g": "10,50", "goal": "20,50"}))
    east = Transformer.from_crs(4326, 3857, always_xy=True).transform(
        20 if "inputGeometryField" in settings else 10, 50
    )
    assert (row["east"], row["role"]) == (pytest.approx(east[0]), True)


BOWTIE = shapely.Polygon([(-1, -1), (1, 1), (1, -1), (-1, 1)])
WEDGE, YARD_SHAPE = shapely.Polygon([(-1, -1), (1.5, -1), (0.5, 0.2), (0.5, 1.5)]), shapely.box(0, 0, 2, 2)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("ConvexHull-Creator", WEDGE, WEDGE.convex_hull),
        ("Envelope-Creator", WEDGE, WEDGE.envelope),
        ("Simplifier", BOWTIE, shapely.make_valid(BOWTIE)),
        ("Intersector", WEDGE, WEDGE & YARD_SHAPE),
        ("Difference-Creator", WEDGE, WEDGE - YARD_SHAPE),
        ("Symmetric-Difference-Creator", WEDGE, WEDGE ^ YARD_SHAPE),
        ("Union-Creator", WEDGE, WEDGE | YARD_SHAPE),
    ],
)
def test_geometry_processors_give_what_shapely_does(kind, given, expected):
    selecting = {"geofences" if kind == "Union-Creator" else "geofence": "Depot/Yard.*"}
    (row,) = through([processor(kind, inputGeometryField="GEOMETRY", **selecting)], {"g": given.wkt})
    assert (shape(row["g"]) ^ expected).area < 1e-9 < expected.area


@pytest.mark.parametrize(("mode", "seconds"), [("OnChange", [60, 200]), ("Continuous", [60, 110, 160, 200])])
def test_a_gap_detector_reports_a_silence_and_its_end(mode, seconds):
    detector = processor("TrackGapDetector", notificationMode=mode, gapDuration=60, detectionInterval=50)
    nodes = [detector, tag("filter", where("$DEFINITION_NAME", "=", "TrackGap"))]
    rows = through(nodes, {}, {"at": "2024-01-01T00:03:20Z"})
    assert [(row["trackId"], row["gap"], row["timestamp"]) for row in rows] == [
        ("c", second < 200, f"2024-01-01T00:{second // 60:02}:{second % 60:02}Z") for second in seconds
    ]


def test_the_regular_expression_calculator_gives_the_whole_first_match():
    new = {"resultDestination": "New Field", "newFieldName": "number", "newFieldType": "Integer", "newFieldTag": "N"}
    nodes = [
        processor("FieldCalculator-RegEx", targetFieldName="s", pattern=r"\d+", **new),
        processor("FieldCalculator-RegEx", targetFieldName="s", pattern=r"\b([A-Z])\w+ ", existingFieldName="s"),
    ]
    rows = through(nodes, {"s": "to SWA2382 or UA7 "}, {"s": "none"}, {})
    assert [(row["number"], row["s"]) for row in rows] == [(2382, "SWA2382 "), (None, None), (None, None)]


def file_enricher(**settings):
    named = {"dataStoreName": "Lookups", "dataSourceName": "fleet\\owners.csv", "dataJoinFieldName": "car"}
    return processor("FieldEnricher-File", **named | {"fields": "phone, seats,insured"} | settings)


OWNERS = "car,phone,seats,insured,s,base\nString,String,Integer,Boolean,String,Geometry\n"
OWNERS += '007,+4712,4,TRUE,new,"0.5,0.5"\n7,1.10,2,FALSE,new,"5,5"\n'


def test_a_file_enricher_keeps_the_types_of_its_second_line():
    Path("owners.csv").write_text(OWNERS)
    rows = through([file_enricher()], {"id": "007"}, {"id": "7"}, {"id": "String"})
    assert [[row[name] for name in ("phone", "seats", "insured")] for row in rows] == [
        ["+4712", 4, True],
        ["1.10", 2, False],
        [None, None, None],
    ]


def test_an_enricher_replaces_fields_and_gives_tags():
    Path("owners.csv").write_text(OWNERS)
    nodes = [
        file_enricher(fields="s,seats,base", tags=",SIZE,GEOMETRY"),
        tag("filter", where("SIZE", ">", 3)),
        tagger(),
    ]
    (row,) = through(nodes, {"id": "007", "s": "old", "g": "8,8"}, {"id": "7"})
    assert (row["s"], row["GeoTags"], list(row)[-3:]) == ("new", YARD, ["seats", "base", "GeoTags"])


def test_importing_an_enricher_again_changes_nothing():
    Path("owners.csv").write_text(OWNERS)
    report = imported(file_enricher())
    assert str(gs.import_geoevent(report.export, "out")) == str(report)


@pytest.mark.parametrize(
    ("table", "why"),
    [
        (None, "Put owners.csv beside the export, and import again"),
        ("car,phone,seats,insured\n7,1,2,TRUE\n", "second line should give each column's type"),
        (OWNERS + '8,1,many,TRUE,,"1,1"\n', "record 3: seats: "),
        (OWNERS + '7,1,1,TRUE,,"1,1"\n', "'7' stands more than once"),
    ],
)
def test_a_table_that_cannot_be_used_is_reported(table, why):
    if table:
        Path("owners.csv").write_text(table)
    report = imported(file_enricher())
    assert why in outcome(report, "n0").why
    assert "cars" in report.problems


def test_a_layer_enricher_reads_its_layer_only_when_it_runs():
    layer = FakeLayer()
    layer.add(id="c", n=7)
    settings = {"dataStoreName": "gis", "service": "Buses", "layer": 0, "dataJoinFieldName": "id", "fields": "n"}
    enricher = processor("FieldEnricher-FeatureService", eventDefinitionName="Rich", maxCacheSize=10, **settings)
    with web_server(layer.handle) as url:
        layer.url = url + PATH
        server = tag("arcgisServerConnection", name="gis", url=f"{url}/arcgis/")
        report = imported(
            enricher, definitions=[CAR, definition("Rich", "n:Integer")], arcgisServerConnections=[server]
        )
        assert (report.problems, layer.requests) == ({}, [])
        assert document(report.services["cars"])["steps"]["n0"]["refresh"] == "1min"
        assert [row["n"] for row in run_on(report.services["cars"], cars({}, {"id": "d"}))] == [7, None]
        guessed = imported(enricher, arcgisServerConnections=[server])
        assert "no type for n, so that is taken to be string" in outcome(guessed, "n0").why
        with pytest.raises(gs.Error, match="'n' was recorded as string, but is now integer"):
            run_on(guessed.services["cars"], cars({}))


@pytest.mark.parametrize(
    ("node", "status", "why"),
    [
        (tagger(geotagFieldType="Group"), "~", "a list of category/name, not a group"),
        (tagger(colour="red"), "~", "not carried over: colour"),
        (tagger(geofence="Depot/${home}"), "NO", "pattern from a field"),
        (tagger(geofence="Lost/.*"), "NO", "no active geofence that 'Lost/.*' selects"),
        (tagger("ENTER_ANY", geofence="Many/.*"), "NO", "300 geofences are too many to list. Use the step geofence"),
        (tagger("NEAR_ANY"), "NO", "spatialOperator is 'NEAR_ANY'"),
        (tagger(geometryFieldName="s"), "NO", "field s is no geometry"),
        (processor("Buffer-Creator", bufferDistance=1, bufferwkid=102100), "~", "In Web Mercator it was shorter"),
        (processor("Buffer-Creator", bufferDistance=1, unit="Degree"), "NO", "unit is 'Degree'"),
        (processor("Projector", outwkid=1), "NO", "1"),
        (processor("FieldCalculator-RegEx", targetFieldName="s", pattern="a(?=b)", existingFieldName="s"), "NO", "RE2"),
        (processor("FieldCalculator-RegEx", targetFieldName="s", pattern="[a-z&&[^b]]"), "NO", "read differently"),
    ],
)
def test_what_cannot_be_carried_over_is_reported(node, status, why):
    many = [fence("Many", f"fence {number}", 0, 0, 1, 1) for number in range(300 * ("Many" in node))]
    found = outcome(imported(node, geofences=FENCES + many), "n0")
    assert found.status == {"~": "converted with a difference", "NO": "not converted"}[status]
    assert why in found.why
