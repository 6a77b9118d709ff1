"""Every format as a `File` input, and the other stored inputs and fences, beside a library that only decodes them."""

import gzip
import itertools
import json
import time
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import geopandas
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pyogrio
import python_calamine
import shapely

import geostreamz as gs
from tests.benchmarks import workload
from tests.benchmarks.wide.case import AIS, DATA, SIZES, Case, CpuSeconds, run, ships

FEWER, FEW = (1, 1_000, 200_000), (1, 1_000, 20_000)
SHAPED = gs.Definition(
    "ais",
    fields={"MMSI": "string", "BaseDateTime": "date", "SOG": "double", "geometry": "geometry"},
    track_id="MMSI",
    time="BaseDateTime",
    geometry="geometry",
)
IN_PYTHON = (
    "Python applies the format's rules to each record, and to the first 10,000 twice more: to infer and to check."
)


def read_csv(path, delimiter=","):
    options = pyarrow.csv.ReadOptions(use_threads=False), pyarrow.csv.ParseOptions(delimiter=delimiter)
    return pyarrow.csv.read_csv(path, *options)


def best_read_of_csv(path):
    """The quicker of reading it whole, and in blocks, which needs no fresh memory."""

    def in_blocks(path):
        for _ in pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(use_threads=False)):
            pass

    def seconds(read):
        began = time.process_time()
        read(path)
        return time.process_time() - began

    return CpuSeconds(min(map(seconds, (read_csv, in_blocks))))


def read_json_lines(path):
    return pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False))


def read_parquet(path):
    return pyarrow.parquet.read_table(path, use_threads=False)


def read_sheet(path):
    return python_calamine.CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


def loads(path):
    return json.loads(Path(path).read_bytes())


def loads_each_line(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def parse_log(path):
    return ElementTree.fromstring(b"<log>" + Path(path).read_bytes() + b"</log>")


def decode_ais(path):
    import pyais

    lines = [line for line in Path(path).read_bytes().splitlines() if line.startswith(b"!")]
    for message in pyais.IterMessages(lines):
        message.decode()


def decode_gps(path):
    import pynmea2

    for line in Path(path).read_text().splitlines():
        with suppress(pynmea2.SentenceTypeError):
            pynmea2.parse(line)


def decode_gtfs(path):
    from google.transit.gtfs_realtime_pb2 import FeedMessage

    fixes = [entity.vehicle for entity in FeedMessage.FromString(Path(path).read_bytes()).entity]
    return [(fix.vehicle.id, fix.timestamp, fix.position.longitude, fix.position.latitude) for fix in fixes]


def by_output(path, count, format=None):
    run(gs.inputs.Frame(ships(count)), output=gs.outputs.File(path, format=format))


def by_gdal(path, count):
    frame = ships(count)
    points = geopandas.points_from_xy(frame["LON"], frame["LAT"], crs=4326)
    frame = frame.drop(columns=["LON", "LAT"]).rename(columns={"BaseDateTime": "time"})
    frame = frame.assign(time=frame["time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ")) if path.endswith(".shp") else frame
    # An index would put FlatGeobuf out of time order.
    options = {".fgb": {"SPATIAL_INDEX": "NO"}, ".gdb": {"driver": "OpenFileGDB"}}.get(Path(path).suffix, {})
    geopandas.GeoDataFrame(frame, geometry=points).to_file(path, **options)


def shuffled(path, count):
    ships(count).sample(frac=1, random_state=1).to_csv(path, index=False)


def gzipped(path, count):
    by_output("plain.csv", count)
    Path(path).write_bytes(gzip.compress(Path("plain.csv").read_bytes(), 1))


def zipped(path, count):
    by_output("plain.csv", count)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write("plain.csv")


def read_zip(path):
    return read_csv(pa.BufferReader(zipfile.ZipFile(path).read("plain.csv")))


def workbook(path, count):
    frame = ships(count)
    frame.assign(BaseDateTime=frame["BaseDateTime"].dt.tz_localize(None)).to_excel(path, index=False)


def spelt(record, opening="", between="\n", closing=""):
    """Return what writes each ship's report by a pattern."""

    def write(path, count):
        frame = ships(count)
        times = frame["BaseDateTime"].dt.tz_localize(None).to_numpy().astype("M8[s]")
        rows = zip(
            frame["MMSI"], times.astype(str), times.astype(int), frame["LON"], frame["LAT"], frame["SOG"], strict=True
        )
        texts = (record.format(id=id, t=f"{t}Z", epoch=epoch, x=x, y=y, v=v) for id, t, epoch, x, y, v in rows)
        Path(path).write_text(opening + between.join(texts) + closing)

    return write


def repeated_lines(name, is_record):
    """Return what repeats the lines of a real log, but for its last, which may be cut, up to so many records."""

    def write(path, count):
        with Path(path).open("wb") as file:
            for line in itertools.cycle((DATA / "feeds" / name).read_bytes().splitlines()[:-1]):
                file.write(line + b"\n")
                if not (count := count - is_record(line)):
                    return

    return write


def repeated_elements(name, element):
    """Return what writes a real document with its records again and again."""

    def write(path, count):
        text, closing = (DATA / "feeds" / name).read_text(), f"</{element}>"
        head, _, rest = text.partition(f"<{element}>")
        *records, tail = f"<{element}>{rest}".split(closing)
        Path(path).write_text(head + closing.join([*itertools.islice(itertools.cycle(records), count), tail]))

    return write


def repeated_vehicles(path, count):
    from google.transit.gtfs_realtime_pb2 import FeedMessage

    real = FeedMessage.FromString((DATA / "feeds/gtfsrt_edmonton_1.pb").read_bytes())
    feed = FeedMessage(header=real.header, entity=itertools.islice(itertools.cycle(real.entity), count))
    Path(path).write_bytes(feed.SerializeToString())


def repeated_alerts(path, count):
    alert = (DATA / "feeds/cap_tsunami.xml").read_text()
    Path(path).write_text(alert[alert.index("<alert") :] * count)


def ends_a_message(line):
    return line.startswith(b"!") and line.split(b",")[1] == line.split(b",")[2]


def file_case(name, path, write, floor, decode, definition=AIS, format=None, **options):
    def prepare(count):
        write(path, count)
        yield lambda: run(gs.inputs.File(path, format=format), definition), lambda: decode(path)

    return Case(f"Read {name}", floor, prepare, **options)


def archive(count):
    Path("days").mkdir()
    frame, size = ships(count), -(-count // 20)
    for start in range(0, count, size):
        frame[start : start + size].to_csv(f"days/{start}.csv", index=False)
    yield lambda: run(gs.inputs.Archive("days")), lambda: [read_csv(path) for path in Path("days").iterdir()]


def data_frame(count):
    frame = ships(count)
    yield lambda: run(gs.inputs.Frame(frame)), lambda: pa.Table.from_pandas(frame.copy(), nthreads=1)


def to_transitions(count):
    """The reference workload."""
    within = workload.taxi_zones()
    shapes = workload.small_fences(1000, 50, 200) if within is None else within
    frame, table = workload.walks(count, min(count, 10_000), within)
    frame = frame.round({"x": 6, "y": 6, "knots": 1})
    run(gs.inputs.Frame(frame), workload.EVENT, output=gs.outputs.File("events.csv"))
    fences = workload.as_geofences(shapes)
    fences.current().prepare()

    def ours():
        steps = partial(workload.transitions_of, table=table, fences=fences)
        run(gs.inputs.File("events.csv"), workload.EVENT, steps, gs.outputs.File("transitions.csv"))

    yield ours, lambda: best_read_of_csv("events.csv")


def fences_from(path, count):
    frame = ships(count)
    circles = shapely.buffer(shapely.points(frame["LON"], frame["LAT"]), 0.001, quad_segs=4)
    geopandas.GeoDataFrame({"name": frame.index.astype(str)}, geometry=circles, crs=4326).to_file(path)
    yield lambda: gs.Geofences.read(path, name="name"), lambda: geopandas.read_file(path)


_LAYER = SHAPED.copy(fields={"MMSI": "string", "time": "date", "SOG": "double", "geometry": "geometry"}, time="time")
_CSV, _JSON, _XML = (
    ("pyarrow's `read_csv`", read_csv),
    ("`json.loads`", loads),
    ("`ElementTree.parse`", ElementTree.parse),
)
_GDAL = "pyogrio's `read_arrow`", pyogrio.read_arrow
_ATTRIBUTES = '<ship MMSI="{id}" BaseDateTime="{t}" LON="{x}" LAT="{y}" SOG="{v}"/>'
_CHILDREN = "<ship><MMSI>{id}</MMSI><BaseDateTime>{t}</BaseDateTime><LON>{x}</LON><LAT>{y}</LAT><SOG>{v}</SOG></ship>"
_GPX = spelt(
    '<trkpt lat="{y}" lon="{x}"><ele>{v}</ele><time>{t}</time></trkpt>',
    '<gpx xmlns="http://www.topografix.com/GPX/1/1" version="1.1"><trk><name>ferry</name><trkseg>',
    closing="</trkseg></trk></gpx>",
)
_KML = spelt(
    "<Placemark><name>{id}</name><TimeStamp><when>{t}</when></TimeStamp>"
    "<Point><coordinates>{x},{y}</coordinates></Point></Placemark>",
    '<kml xmlns="http://www.opengis.net/kml/2.2"><Document>',
    closing="</Document></kml>",
)
_COT = spelt(
    '<event version="2.0" uid="{id}" type="a-n-S" how="m-g" time="{t}" start="{t}" stale="{t}">'
    '<point lat="{y}" lon="{x}" hae="0" ce="10" le="9999999"/><detail><track speed="{v}"/></detail></event>'
)
_GBFS = spelt(
    '{{"vehicle_id":"{id}","lon":{x},"lat":{y},"is_reserved":false,"is_disabled":false,"last_reported":"{t}"}}',
    '{"last_updated":"2020-12-01T00:00:00Z","version":"3.0","data":{"vehicles":[',
    ",",
    "]}}",
)
_STATIONS = spelt(
    '{{"station_id":"{id}","name":"Pier {id}","lon":{x},"lat":{y},"capacity":20}}',
    '{"last_updated":1606780800,"data":{"stations":[',
    ",",
    "]}}",
)
_AIRCRAFT = spelt(
    '{{"hex":"{id}","lon":{x},"lat":{y},"gs":{v},"seen":0,"seen_pos":0}}', '{"now":1606780800,"aircraft":[', ",", "]}"
)
_OWNTRACKS = spelt('{{"_type":"location","topic":"owntracks/fleet/{id}","tst":{epoch},"lon":{x},"lat":{y},"vel":{v}}}')
_OSMAND = spelt("id={id}&timestamp={epoch}&lon={x}&lat={y}&speed={v}")

CASES = [
    file_case("CSV", "ships.csv", by_output, *_CSV),
    file_case("CSV, inferring its definition", "ships.csv", by_output, *_CSV, None),
    file_case("CSV out of time order", "ships.csv", shuffled, *_CSV),
    file_case("CSV through gzip", "ships.csv.gz", gzipped, *_CSV),
    file_case("CSV in a zip", "ships.zip", zipped, _CSV[0], read_zip),
    file_case("TSV", "ships.tsv", by_output, _CSV[0], partial(read_csv, delimiter="\t")),
    file_case(
        "the Simulator's form",
        "ships.csv",
        partial(by_output, format="simulator"),
        *_CSV,
        format="simulator",
        sizes=FEWER,
        reason="Each line may name another definition, so Python looks at each.",
    ),
    file_case("JSON Lines", "ships.jsonl", by_output, "pyarrow's `read_json`", read_json_lines),
    file_case("a JSON array", "ships.json", by_output, *_JSON),
    file_case("GeoJSON", "ships.geojson", by_output, *_JSON),
    file_case("Esri JSON", "ships.esrijson", by_output, *_JSON),
    file_case("Parquet", "ships.parquet", by_output, "pyarrow's `read_table`", read_parquet),
    file_case("Excel", "ships.xlsx", workbook, "calamine", read_sheet, sizes=FEW),
    file_case("GeoPackage", "ships.gpkg", by_gdal, *_GDAL, _LAYER, sizes=FEWER),
    file_case("a shapefile", "ships.shp", by_gdal, *_GDAL, _LAYER, sizes=FEWER),
    file_case("FlatGeobuf", "ships.fgb", by_gdal, *_GDAL, _LAYER, sizes=FEWER),
    file_case("a file geodatabase", "ships.gdb", by_gdal, *_GDAL, _LAYER, sizes=FEWER),
    file_case("XML attributes", "ships.xml", spelt(_ATTRIBUTES, "<ships>", closing="</ships>"), *_XML),
    file_case("XML elements", "ships.xml", spelt(_CHILDREN, "<ships>", closing="</ships>"), *_XML, sizes=FEWER),
    file_case("GPX", "ships.gpx", _GPX, *_XML, None, sizes=FEWER),
    file_case("KML", "ships.kml", _KML, *_XML, None, sizes=FEW, reason=IN_PYTHON),
    file_case("Cursor-on-Target", "ships.cot", _COT, _XML[0], parse_log, None, sizes=FEW, reason=IN_PYTHON),
    file_case("GBFS", "bikes.json", _GBFS, *_JSON, None, "gbfs", sizes=FEW, reason=IN_PYTHON),
    file_case("GBFS stations", "docks.json", _STATIONS, *_JSON, None, "gbfs_stations", sizes=FEW, reason=IN_PYTHON),
    file_case("aircraft.json", "aircraft.json", _AIRCRAFT, *_JSON, None, "aircraft_json", sizes=FEW, reason=IN_PYTHON),
    file_case(
        "OwnTracks", "phones.txt", _OWNTRACKS, _JSON[0], loads_each_line, None, "owntracks", sizes=FEW, reason=IN_PYTHON
    ),
    file_case(
        "OsmAnd",
        "phones.txt",
        _OSMAND,
        "`parse_qsl`",
        lambda path: list(map(parse_qsl, Path(path).read_text().splitlines())),
        None,
        "osmand",
        reason=IN_PYTHON,
        sizes=FEW,
    ),
    Case(
        "Read an archive of 20 CSV files",
        _CSV[0],
        archive,
        reason="The header and the spelling of numbers and dates are found anew in each file.",
    ),
    Case("Read a DataFrame", "A copy, and pyarrow's `from_pandas`", data_frame),
    Case(
        "CSV file to a file of transitions",
        "pyarrow's best read on one thread",
        to_transitions,
        SIZES,
        "The floor only reads. Four steps and the writing take most of the time.",
    ),
    *(
        Case(
            f"Read fences from {name}",
            "GeoPandas's `read_file`",
            partial(fences_from, path),
            FEW,
            "GeoJSON shapes are read by the same checking reader as events, and not by GDAL."
            if name == "GeoJSON"
            else "",
        )
        for name, path in {"GeoJSON": "f.geojson", "a shapefile": "f.shp", "GeoPackage": "f.gpkg"}.items()
    ),
]
if DATA:
    _AIS = repeated_lines("nmea_aivdm_dma_2010.txt", ends_a_message)
    _GPS = repeated_lines("nmea_gprmc_amsterdam.log", lambda line: line[3:6] == b"RMC")
    _SBS = repeated_lines("sbs_adelaide.txt", lambda line: line.startswith(b"MSG,3"))
    CASES += [
        file_case("AIS", "ships.nmea", _AIS, "pyais's `decode`", decode_ais, None, sizes=FEWER),
        file_case(
            "GPS sentences",
            "boat.nmea",
            _GPS,
            "pynmea2's `parse`",
            decode_gps,
            None,
            sizes=(1, 1_000),
            reason=IN_PYTHON,
        ),
        file_case("ADS-B", "planes.sbs", _SBS, *_CSV, None, sizes=FEWER),
        file_case(
            "GTFS Realtime",
            "buses.pb",
            repeated_vehicles,
            "protobuf, four values",
            decode_gtfs,
            None,
            sizes=FEW,
            reason=IN_PYTHON,
        ),
        file_case(
            "GeoRSS",
            "alerts.rss",
            repeated_elements("georss_gdacs.xml", "item"),
            *_XML,
            None,
            sizes=(1, 100),
            reason=IN_PYTHON,
        ),
        file_case("CAP", "alerts.cap", repeated_alerts, _XML[0], parse_log, None, sizes=(1, 300), reason=IN_PYTHON),
    ]
