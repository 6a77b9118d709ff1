"""XML, and the formats that are written in it: GeoRSS and GPX."""

from datetime import UTC, datetime

import pytest

import geostreamz as gs
from geostreamz.formats import GeoRss, Gpx, Xml

BUS = gs.Definition(fields={"id": "string", "x": "double"})
ROUTES = """<?xml version="1.0" encoding="{}"?>
<s:all xmlns:s="urn:s" xmlns="urn:d" by="me"><route tag="7"><name>Süd</name>
  <s:bus id="01"><at><x>1.5</x></at><stop>a</stop><stop>b</stop><load unit="t">3</load></s:bus>
  <s:bus id="02"><at><x>2.5</x></at><stop>c</stop><load/></s:bus>
</route></s:all>"""


@pytest.mark.parametrize("records", [None, "bus", "route/s:bus"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_attributes_children_and_parents_are_fields(saved, read, records, encoding):
    path, format = saved(ROUTES.format(encoding).encode(encoding), "buses.xml"), Xml(records=records)
    route = {"route.tag": 7, "route.name": "Süd"}
    assert read(path, gs.Definition.infer(path, format=format), format).rows == [
        {"id": "01", "at.x": 1.5, "stop": ["a", "b"], "load": 3, "load.unit": "t", **route},
        {"id": "02", "at.x": 2.5, "stop": ["c"], "load": None, "load.unit": None, **route},
    ]


def test_a_misspelt_element_is_an_error(saved):
    with pytest.raises(gs.Error, match="no element 'buss'.*'bus'"):
        gs.Definition.infer(saved(ROUTES.format("utf-8"), "buses.xml"), format=Xml(records="buss"))


def test_a_bad_record_is_kept_as_it_came(sent):
    result = sent("xml", ['<all><bus id="a" x="far"/><bus id="b"><x>near</x></bus><bus id="c" x="3"/><bus id='], BUS)
    assert result.rows == [{"id": "c", "x": 3}]
    assert result.refused[:2] == ['<bus id="a" x="far"/>', '<bus id="b"><x>near</x></bus>']
    assert "not valid XML" in result.reasons[2]


def test_documents_on_a_stream(streamed):
    documents = [
        '<?xml version="1.0"?>\n<bus>\n <id><![CDATA[</bus>]]></id><!-- <bus> -->\n <x>1</x>\n</bus>',
        "<bus><id>cut</id><x>",
        '<bus id="a>b" x="2"/>',
        "noise",
        '<!DOCTYPE bus [<!ENTITY e "e">]><bus id="&e;" x="9"/>',
        '<all><bus id="c" x="3"/><bus id="d" x="4"/></all>',
    ]
    result = streamed("xml", "\n".join(documents), BUS)
    assert [(row["id"], row["x"]) for row in result.rows] == [("</bus>", 1), ("a>b", 2), ("c", 3), ("d", 4)]
    assert len(result.refused) == 3


PARAMETERS = "<parameter><name>a</name><value>1</value><unit>m</unit><of>b</of><by>c</by></parameter>" * 3
ALERT = f"<alert><identifier>A</identifier><sent>2020-01-01</sent><info>{PARAMETERS}</info></alert>"
EVENT = '<event uid="{}"><detail><camera a="1" b="2" c="3" d="4"/></detail><point lat="1" lon="2" hae="3"/></event>'
VEHICLE = '<vehicle id="1" lat="1" lon="2"/>'


@pytest.mark.parametrize(
    ("text", "count", "fields"),
    [
        (ALERT, 1, {"identifier", "sent", "info.parameter"}),
        (f"<alerts>{ALERT}{ALERT}</alerts>", 2, {"identifier", "sent", "info.parameter"}),
        (f"<envelope><body>{ALERT}</body></envelope>", 1, {"identifier", "sent"}),
        (EVENT.format("a"), 1, {"uid", "point.lat", "detail.camera.a"}),
        (EVENT.format("a") + EVENT.format("b"), 2, {"uid", "point.lat"}),
        (f"<events>{EVENT.format('a')}{EVENT.format('b')}</events>", 2, {"uid", "point.lat"}),
        ('<fix id="a" x="1" y="2"><link uid="b"/><link uid="c"/></fix>', 1, {"id", "x", "link"}),
        (f'<body>{VEHICLE}<lastTime time="1"/></body>', 1, {"id", "lat"}),
        (f'<body id="7" time="1" a="1" b="2" c="3">{VEHICLE * 2}</body>', 2, {"id", "lat", "body.time"}),
        ('<site id="a" x="1" y="2"><at time="1" mm="3"/><at time="2" mm="4"/></site>', 2, {"mm", "site.id", "site.x"}),
        ('<all id="7" a="1" b="2"><price of="a"/><price of="b"/></all>', 2, {"of"}),
    ],
)
def test_the_record_is_the_element_with_the_id_the_time_and_the_place(saved, read, text, count, fields):
    path = saved(text, "feed.xml")
    definition = gs.Definition.infer(path, format=Xml())
    assert fields <= set(definition.fields)
    assert len(read(path, definition, Xml()).rows) == count


@pytest.mark.parametrize("before", ["", "\n", '\r\n<?xml version="1.0"?>\n', '\ufeff<?xml version="1.0"?><!-- a -->'])
def test_a_log_of_documents_is_read_as_a_stream_is(saved, read, streamed, before):
    documents = [f'<bus id="{number}"><x>{number}</x></bus>' for number in range(6)]
    documents[2], documents[5] = '<bus id="cut"><x>1</x>', '<bus id="la'
    text = "".join(before + document for document in documents).lstrip()
    result, stream = read(saved(text, "log.xml"), BUS), streamed("xml", text, BUS)
    assert result.rows == stream.rows == [{"id": str(number), "x": number} for number in (0, 1, 3, 4)]
    assert [reject.record for reject in result.refused] == stream.refused
    assert len(stream.refused) == 2


@pytest.mark.parametrize("padding", range(2**16 - 24, 2**16 - 14))
def test_a_second_document_at_the_end_of_a_block(saved, read, padding):
    path = saved(f'<bus id="a" x="1"/>{" " * padding}<bus id="b" x="2"/>', "log.xml")
    assert [row["id"] for row in read(path, BUS).rows] == ["a", "b"]


FIX = gs.Definition(fields={"id": "string", "time": "date", "lat": "double", "lon": "double"})


@pytest.mark.parametrize(
    "text",
    [
        "<vehicles/>",
        '<vehicles count="0"/>',
        '<body copyright="a"><lastTime time="1"/></body>',
        "<answer><time>2020-01-01</time><status>ok</status><vehicles/></answer>",
        '<feed xmlns="http://www.w3.org/2005/Atom"><id>a</id><title>b</title></feed>',
    ],
)
def test_an_empty_feed_has_no_records(sent, text):
    result = sent("xml", [text], FIX)
    assert (result.rows, result.refused, result.chunks[0].records()) == ([], [], [])


@pytest.mark.parametrize(
    "text",
    [
        "<body><Error>the key is wrong</Error></body>",
        "<string>the key is wrong</string>",
        "<html><body/></html>",
        '<car plate="a" speed="1"/>',
        '<all><car plate="a"/><car plate="b"/></all>',
        "<body><vehicles>",
    ],
)
def test_an_answer_of_another_kind_is_not_taken_for_an_empty_feed(sent, text):
    assert len(sent("xml", [text], FIX).refused) == 1


ATOM = """<feed xmlns="http://www.w3.org/2005/Atom" xmlns:georss="http://www.georss.org/georss"
xmlns:gml="http://www.opengis.net/gml" xmlns:geo="http://www.w3.org/2003/01/geo/wgs84_pos#">
<entry><id>a</id><link href="page"/><updated>2020-01-01T01:00:00+01:00</updated>{}</entry></feed>"""
RING = "<gml:exterior><gml:LinearRing><gml:posList>0 0 0 2 1 2 0 0</gml:posList></gml:LinearRing></gml:exterior>"


@pytest.mark.parametrize(
    ("place", "wkt"),
    [
        ("", None),
        ("<georss:point>45 -71</georss:point>", "POINT (-71 45)"),
        ("<georss:line>1 2 3 4</georss:line>", "LINESTRING (2 1, 4 3)"),
        ("<georss:box>1 2 3 4</georss:box>", "POLYGON ((4 1, 4 3, 2 3, 2 1, 4 1))"),
        ("<geo:lat>45</geo:lat><geo:long>-71</geo:long>", "POINT (-71 45)"),
        ("<geo:Point><geo:lat>45</geo:lat><geo:long>-71</geo:long></geo:Point>", "POINT (-71 45)"),
        ("<georss:where><gml:Point><gml:pos>45 -71</gml:pos></gml:Point></georss:where>", "POINT (-71 45)"),
        (f"<georss:where><gml:Polygon>{RING}</gml:Polygon></georss:where>", "POLYGON ((0 0, 2 0, 2 1, 0 0))"),
    ],
)
def test_georss_gives_the_latitude_first(sent, place, wkt):
    (row,) = sent("georss", [ATOM.format(place)], GeoRss().definition).rows
    assert (row["geometry"] and row["geometry"].wkt) == wkt
    assert (row["id"], row["link"], row["time"]) == ("a", "page", datetime(2020, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    "place",
    [
        "<georss:point>45</georss:point>",
        '<georss:where><gml:Point srsName="EPSG:26986"><gml:pos>4 5</gml:pos></gml:Point></georss:where>',
    ],
)
def test_a_place_that_cannot_be_read_is_a_reject(sent, place):
    assert sent("georss", [ATOM.format(place)], GeoRss().definition).reasons[0].startswith("geometry: ")


def test_rss_dates(sent):
    items = "".join(f"<item><pubDate>Wed, 01 Jan 2020 00:00:00 {zone}</pubDate></item>" for zone in ("EST", "CEST"))
    result = sent("georss", [f"<rss><channel>{items}</channel></rss>"], GeoRss().definition)
    assert ([row["time"].hour for row in result.rows], len(result.refused)) == ([5], 1)


def test_gpx(saved, read):
    point = '<{0} lat="1" lon="2"><time>2020-01-01T00:00:00Z</time>{1}</{0}>'.format
    pulse = '<extensions><t:Extension xmlns:t="urn:t"><t:hr>90</t:hr></t:Extension></extensions>'
    text = f"""<gpx xmlns="http://www.topografix.com/GPX/1/1">{point("wpt", "<name>Hut</name>")}
    <rte>{point("rtept", "")}</rte><trk><name>Run</name><trkseg/><trkseg>{point("trkpt", pulse)}</trkseg></trk>
    <trk><trkseg>{point("trkpt", "")}</trkseg></trk></gpx>"""
    path = saved(text, "day.gpx")
    definition = gs.Definition.infer(path)
    assert definition.role_fields == ("track", "time", "lon", "lat")
    assert [(row["track"], row["segment"], row["hr"]) for row in read(path, definition).rows] == [
        ("Hut", None, None),
        ("route 1", None, None),
        ("Run", 2, 90),
        ("track 2", 1, None),
    ]
    assert len(read(path, Gpx().definition, Gpx(points="track")).rows) == 2
    assert gs.Definition.infer(saved('<gpx><wpt lat="1" lon="2"/></gpx>', "untimed.gpx")).time is None


def test_a_live_item_with_no_date_gets_the_time_at_which_it_came(sent):
    before, feed = datetime.now(UTC), "<rss><channel><item><guid>a</guid></item></channel></rss>"
    result = sent("georss", [feed], GeoRss().definition)
    assert before <= result.rows[0]["time"] <= datetime.now(UTC)
    assert result.chunks[0].records()[0]["time"] is None  # which is what a poll compares


def test_a_tag_that_spans_many_chunks(streamed):
    result = streamed("xml", f'<bus id="{"a" * 50_000}" x="1"/><bus id="b" x="2"/>', BUS)
    assert [(len(row["id"]), row["x"]) for row in result.rows] == [(50_000, 1), (1, 2)]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ('lon="2"', "the point has no 'lat', which GPX requires."),
        ('lat="1" lon=""', "the point has no 'lon', which GPX requires."),
        ('lat="NaN" lon="2"', "lat: 'NaN' is not a number."),
        ('lat="north" lon="2"', "lat: 'north' is not a number."),
    ],
)
def test_a_gpx_point_needs_its_position(saved, read, attributes, reason):
    path = saved(f'<gpx><wpt {attributes}/><wpt lat="1,5" lon="2"/></gpx>', "day.gpx")
    result = read(path, gs.Definition.infer(path))
    assert [(reject.record, reject.reason) for reject in result.refused] == [(f"<wpt {attributes}/>", reason)]
    assert [(row["lon"], row["lat"]) for row in result.rows] == [(2, 1.5)]


def test_a_gpx_position_fills_any_geometry_role(saved, read):
    path = saved('<gpx><wpt lat="1.5" lon="2"/></gpx>', "day.gpx")
    as_one = gs.Definition(fields={"at": "geometry"}, geometry="at")
    as_two = gs.Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y"})
    assert read(path, as_one).rows[0]["at"].wkt == "POINT (2 1.5)"
    assert read(path, as_two).rows == [{"x": 2, "y": 1.5}]


def test_values_whose_names_clash_are_all_kept(sent):
    def record(format, text):
        return sent(format, [text], BUS).chunks[0].records()[0]

    bus = '<bus xmlns:g="urn:g" g:id="a" id="b" g:x="1" text="c">d</bus>'
    assert record(Xml(records="bus"), bus) == {"text": "d", "g:id": "a", "id": "b", "x": "1", "@text": "c"}
    point = record("gpx", '<gpx><wpt lat="1" lon="2"><extensions><kind>hut</kind></extensions></wpt></gpx>')
    assert (point["kind"], point["extensions.kind"]) == ("waypoint", "hut")
