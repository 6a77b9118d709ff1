"""Long runs of records are read in bulk, and must give what they give when read one by one."""

import json
from random import Random

import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.formats.registry import format_for
from geostreamz.messages import Error

FIELDS = {"id": "string", "time": "date", "lon": "double", "lat": "double", "note": "string", "at.depth": "double"}
POINTS = gs.Definition("points", fields=FIELDS, time="time", geometry={"x": "lon", "y": "lat"})
SHAPES = gs.Definition("shapes", fields={"id": "string", "time": "date", "geometry": "geometry"}, geometry="geometry")
COUNT = 600


@pytest.fixture
def same_both_ways(saved, read, monkeypatch):
    """Hold that a file gives the same either way, and return how many of its records were read in bulk."""

    def outcome(path, definition):
        try:
            return vars(read(path, definition))
        except Error as error:
            return str(error)

    def compare(text, name, definition):
        path, in_bulk = saved(text.encode(errors="surrogateescape"), name), 0
        with monkeypatch.context() as patch:
            patch.setattr("geostreamz.formats.decode.files.BLOCK_SIZE", 20_000)
            patch.setattr("geostreamz.formats.xml.elements.FED_AT_ONCE", 1000)
            patch.setattr("geostreamz.formats.xml.elements.LEAST_RUN", 1000)
            patch.setattr("geostreamz.formats.xml.elements.LONGEST_RUN", 20_000)
            patch.setattr("geostreamz.formats.xml.survey.ELEMENTS_STUDIED", 200)
            quick = outcome(path, definition)
            for raw in () if isinstance(quick, str) else format_for(path, None).scan(path, definition):
                in_bulk += len(raw.positions) * isinstance(raw.columns.get("time"), pa.Array)
            patch.setattr("geostreamz.formats.json_text.document.LEAST_RUN", 2**30)
            patch.setattr("geostreamz.formats.xml.elements.LEAST_RUN", 2**30)
            assert quick == outcome(path, definition)
        return in_bulk

    return compare


def values(random, number):
    own = {"time": 1_600_000_000_000 + number, "at": {"depth": random.random()}}
    return own | ({"note": random.choice(['é "}, {"time": [', "", None])} if random.random() < 0.5 else {})


def place(random):
    return [random.uniform(-180, 180), random.uniform(-90, 90)]


def plain(random, number):
    return {"id": f"{number:04}", **values(random, number), **dict(zip(["lon", "lat"], place(random), strict=True))}


def feature(random, number):
    point = {"type": "Point", "coordinates": place(random) + [5] * random.randrange(2)}
    return {
        "type": "Feature",
        "id": number,
        "geometry": point if number % 9 else None,
        "properties": values(random, number),
    }


def esri_feature(random, number):
    point = dict(zip("xyz", place(random) + [5.5] * random.randrange(2), strict=False))
    return {"attributes": {"id": number, **values(random, number)}, "geometry": point if number % 9 else None}


ODD_VALUES = [
    *('{"time":"soon"}', '{"time":5}', '{"time":1600000000000,"lon":NaN}', '{"time":1600000000000,"lat":91,"lon":0}'),
    *('{"time":1600000000000,"id":123456789012345678901234}', '{"Time":1600000000000,"new":1}', '{"time":1,,}'),
    *('{"time":1600000000000,"note":"\udcff"}', '{"time":1600000000000,"note":"\\ud800"}', '{"time":1,"time":2}'),
    *('{"time":1600000000000,"id":"own","geometry":1}', "null", "7", "[1,2]", "{}", '{"a":' * 300 + "1" + "}" * 300),
]
ODD_POINTS = [
    *('{"type":"Point","coordinates":[1]}', '{"type":"Point","coordinates":[]}', '{"coordinates":[1,2]}', "{}"),
    *('{"type":"Point","coordinates":[1,null]}', '{"type":"Point","coordinates":[1,2,3,4]}', '{"x":1}', '{"y":1}'),
    *('{"type":"LineString","coordinates":[[1,2],[3,4]]}', '{"type":"Point","coordinates":[1,2],"crs":"EPSG:3857"}'),
    *('{"x":1,"y":2,"spatialReference":{"wkid":3857}}', '{"x":"NaN","y":"NaN"}', '{"x":200,"y":2}'),
]


def odd_features(member):
    yield from ("null", "{}", '{"type":"Feature"}')
    yield from (f'{{"{member}":{text},"geometry":null}}' for text in ODD_VALUES if '"lon"' not in text)
    yield from (f'{{"{member}":{{"time":1600000000000}},"geometry":{text}}}' for text in ODD_POINTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "around", "make", "odd", "definitions"),
    [
        ("a.json", "[%s]", plain, ODD_VALUES, [POINTS]),
        ("a.json", '{"data":{"ships":[%s],"more":[{"id":"a"},{"id":"b"}]}}', plain, ODD_VALUES[:3], [POINTS]),
        (
            "a.geojson",
            '{"type":"FeatureCollection","features":[%s]}',
            feature,
            [*odd_features("properties")],
            [POINTS, SHAPES],
        ),
        (
            "a.esrijson",
            '{"features":[%s],"spatialReference":{"wkid":4326}}',
            esri_feature,
            [*odd_features("attributes")],
            [POINTS, SHAPES],
        ),
    ],
    ids=["array", "wrapped", "geojson", "esri"],
)
@pytest.mark.sweep(4)
def test_json(same_both_ways, name, around, make, odd, definitions):
    for seed, other in enumerate([None, None, *odd]):
        random = Random(seed)
        texts = [json.dumps(make(random, n), indent=seed % 2 or None, ensure_ascii=False) for n in range(COUNT)]
        if other:
            texts.insert(random.randrange(1, COUNT // 2), other)
        for definition in definitions:
            assert same_both_ways(around % ",\r\n".join(texts), name, definition) > COUNT / 3, other


def element(random, number):
    lon, lat = place(random)
    note = random.choice(["", "<n:note/>", "<n:note> </n:note>", '<n:note>\n "é" &amp;lt; it\'s </n:note>'])
    depth = random.choice(["", f'<at depth="{number}"/>', f"<at><depth>{number}</depth></at>"])
    return f'<ship id=" {number}" lon="{lon}" lat="{lat}">\n  <time>{1_600_000_000 + number}</time>{note}{depth}</ship>'


ODD_ELEMENTS = [
    *("<!-- <ship id='1'/> -->", "<?note <ship/>?>", "<other/>", "text", "<ship/>", "<shipment/>", "</fleet><fleet>"),
    *('<ship time="soon"/>', "<ship time='1600000000' id='a\"b' note='\"'/>", '<ship time="1600000000" id="a>b"/>'),
    *('<ship time="1600000000" id="a\tb"/>', '<ship time="1600000000" id="&#65;"/>', '<ship xmlns="x" time="1"/>'),
    *("<ship><time><![CDATA[1600000000]]></time></ship>", "<ship><time>1</time><time>2</time></ship>"),
    *('<ship time="1600000000"><note>a <b>b</b></note></ship>', '<ship time="1600000000"><ship id="in"/></ship>'),
    *('<ship time="1600000000"><note>a\r\nb</note></ship>', '<ship time="1600000000" lon="0" lat="91"/>'),
]
BROKEN_ELEMENTS = [
    *('<ship id="1" id="2"/>', "<ship></boat>", '<ship id="&nbsp;"/>', '<ship id="\x01"/>', '<ship id="\udcff"/>'),
    *("<ship><x:a/></ship>", '<ship id="a<b"/>', '<ship id="\ufffe"/>', "<ship>]]></ship>", "<ship>", '<ship id="/>'),
    "<ship>" + "<a>" * 300 + "</a>" * 300 + "</ship>",
]


@pytest.mark.slow
@pytest.mark.long
def test_xml(same_both_ways):
    definition = POINTS.copy(fields={**FIELDS, "fleet.name": "string"})
    for seed, other in enumerate(["", "", *ODD_ELEMENTS, *BROKEN_ELEMENTS]):
        random = Random(seed)
        texts = [element(random, number) for number in range(COUNT)]
        texts.insert(random.randrange(100, COUNT // 2), other)
        ships = ("\r\n" * (seed % 2)).join(texts)
        text = f'<all xmlns:n="notes"><fleet name="a">{ships}</fleet><fleet name="b">{texts[0] * 200}</fleet></all>'
        assert same_both_ways(text, "a.xml", definition) > COUNT / 2 or other in BROKEN_ELEMENTS, other
        if not other:  # a fault after a run is reported at its own line and column, and a log goes on
            assert same_both_ways(f'<s xmlns:n="notes">{ships}</s>', "a.xml", POINTS) > COUNT / 2
            same_both_ways(text.replace("</all>", "</none>"), "a.xml", definition)
            assert same_both_ways(text * 2, "a.xml", definition) > COUNT / 2
            same_both_ways('<?xml version="1.0" encoding="ISO-8859-1"?>' + text, "a.xml", definition)


@pytest.mark.slow
@pytest.mark.parametrize("odd", ["", 'lat="1,5" lon="2"', 'lat="1"', 'lat="nan" lon="2"', 'lat="91" lon="2"'])
@pytest.mark.sweep(5)
def test_gpx(same_both_ways, odd):
    def point(number, degrees):
        rate = f"<extensions><g:More><g:hr>{number}</g:hr></g:More></extensions>" * (number % 2)
        return f"<trkpt {degrees}><ele>{number}</ele><time>2020-01-01T00:00:00Z</time>{rate}</trkpt>\n"

    points = [point(number, f'lat="{number / 100}" lon="-3"') for number in range(COUNT)]
    points.insert(200, point(0, odd) if odd else "")
    segment, marks = f"<trkseg>{''.join(points)}</trkseg>", '<wpt lat="1" lon="2"/>' * 200
    text = f'<gpx xmlns:g="g">{marks}<trk><name>a</name>{segment * 2}</trk><trk>{segment}</trk></gpx>'
    own = gs.formats.Gpx().definition
    assert same_both_ways(text, "a.gpx", own) > COUNT
    assert same_both_ways(text, "a.gpx", own.copy(fields={**own.fields, "hr": "short"})) > COUNT
    same_both_ways(text, "a.gpx", SHAPES)


@pytest.mark.parametrize(
    ("name", "head", "record", "between", "tail"),
    [
        ("a.json", "[", '{"n": %s}', ",", "]"),
        (
            "a.geojson",
            '{"type": "FeatureCollection", "features": [',
            '{"type": "Feature", "properties": {"n": %s}}',
            ",",
            "]}",
        ),
        ("esri.json", '{"fields": [], "features": [', '{"attributes": {"n": %s}}', ",", "]}"),
        ("a.xml", "<d>", "<r><n>%s</n><!-- c --></r>", "", "</d>"),
    ],
)
def test_a_reject_far_into_a_file_has_its_own_position(saved, name, head, record, between, tail):
    bad = [7, 10_500, 21_000]
    text = head + between.join(record % ('"bad"' if at in bad else at) for at in range(1, 21_001)) + tail
    service = gs.Service("positions")
    source = gs.inputs.File(saved(text.encode(), name))
    service.input(source, gs.Definition(fields={"n": "long"})).output(gs.outputs.Memory())
    service.run()
    assert service.rejects()["position"].tolist() == bad


ODD_NUMBERS = [
    " 1.5",
    "1.5 ",
    '"2.5"',
    "+3",
    "1e3",
    "1.",
    ".5",
    "0x10",
    "inf",
    "nan",
    "NULL",
    "N/A",
    "",
    " ",
    "1_0",
    "1e999",
]
ODD_TIMES = [
    "2020-09-13 12:26:40+02:00",
    "2020-09-13T12:26:40",
    "2020-09-13",
    " 2020-09-13T12:26:40Z",
    "2020-09-13T12:26:40.1234567Z",
    "2020-09-13T24:00:00Z",
    "2020-02-30T00:00:00Z",
    "0000-01-01T00:00:00Z",
    "9999-12-31T23:59:59-01:00",
    "1600000000",
    "",
]


@pytest.mark.parametrize(("at", "odd"), [*((4, odd) for odd in ODD_NUMBERS), *((1, odd) for odd in ODD_TIMES)])
def test_csv_with_an_odd_value_after_many_usual_ones(saved, read, monkeypatch, at, odd):
    rows = [[f"t{number}", "2020-09-13T12:26:40Z", "4.5", "52.25", f"{number}.5"] for number in range(900)]
    rows[800][at] = odd
    path = saved("id,time,lon,lat,at.depth,note\n" + "".join(",".join(row) + ",\n" for row in rows))
    monkeypatch.setattr("geostreamz.formats.infer.sample.SAMPLE_SIZE", 100)
    in_one_block = vars(read(path, POINTS))
    monkeypatch.setattr("geostreamz.formats.decode.files.BLOCK_SIZE", 5000)
    assert vars(read(path, POINTS)) == in_one_block
