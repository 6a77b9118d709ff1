"""Every feed in the real test data, with the counts that its README gives."""

from datetime import UTC, datetime

import pytest
import shapely

import geostreamz as gs
from geostreamz.formats import GeoRss, Nmea


@pytest.fixture
def feed(real_data, read):
    def feed(name, format=None, **roles):
        path = real_data / name
        definition = gs.Definition.infer(path, format=format, **roles)
        result = read(path, definition, format and gs.formats.as_format(format))
        result.definition = definition
        result.roles = definition.track_id, definition.time, *definition.geometry_fields
        return result

    return feed


def test_esri_points(feed):
    result = feed("feeds/esri_points_query.json")
    assert (len(result.rows), sum(row["geometry"] is None for row in result.rows)) == (1000, 162)
    assert result.rows[1]["observed"] == datetime.fromtimestamp(1428404964, UTC)


def test_esri_polygons(feed):
    shapes = [row["geometry"] for row in feed("feeds/esri_polygons_holes_query.json").rows]
    assert (len(shapes), shapes.count(None)) == (98, 85)
    assert shapely.get_num_interior_rings(shapely.get_parts(shapes)).sum() == 134


@pytest.mark.parametrize(("name", "count"), [("usgs_all_day.geojson", 146), ("usgs_all_week.geojson.gz", 1513)])
def test_usgs(feed, name, count):
    result = feed(f"feeds/{name}", time="time")
    assert (len(result.rows), result.rows[0]["time"].year) == (count, 2014)


def test_gtfs_realtime(feed):
    result = feed("feeds/gtfsrt_edmonton_1.pb")
    assert (len(result.rows), result.roles) == (268, ("vehicle_id", "time", "lon", "lat"))
    first = result.rows[0]
    assert (first["vehicle_id"], first["lon"], first["lat"], first["odometer"]) == ("2177", -113.37677, 53.45409, None)


@pytest.mark.parametrize("format", [None, {"type": "xml", "records": "vehicle"}])
def test_nextbus(feed, format):
    result = feed("feeds/nextbus_mbta_route73.xml", format, x="lon", y="lat")
    assert (len(result.rows), result.rows[0]["id"], result.rows[0]["lat"]) == (13, "0697", 42.3768718)


@pytest.mark.parametrize("format", [None, GeoRss()])
def test_gdacs(feed, format):
    result = feed("feeds/georss_gdacs.xml", format)
    assert (len(result.rows), result.roles) == (16, ("id", "time", "geometry"))
    first = result.rows[0]
    assert (first["id"], first["geometry"], first["severity.value"]) == (
        "TC1000643",
        shapely.Point(59.8, -19.4),
        92.592,
    )


def test_gpx(feed):
    result = feed("feeds/gpx_car_visnjan.gpx")
    assert (len(result.rows), result.roles) == (104, ("track", "time", "lon", "lat"))
    assert {row["track"] for row in result.rows} == {"2020-12-18 07:24:29"}


def test_ais_with_pghp_times(feed, real_data):
    result = feed("feeds/nmea_aivdm_dma_2010.txt", Nmea())
    lines = [line.split(",") for line in (real_data / "feeds/nmea_aivdm_dma_2010.txt").read_text().splitlines()]
    messages = sum(line[0].startswith("!") and line[1] == line[2] for line in lines)
    assert (len(result.rows), result.refused) == (messages, [])
    assert result.rows[0]["time"] == datetime(2010, 6, 11, 11, 46, 11, 390000, UTC)
    assert max(row["heading"] or 0 for row in result.rows) < 360
    assert max(row["speed"] or 0 for row in result.rows) < 102


def test_ais_with_tag_blocks(feed):
    rows = feed("feeds/nmea_aivdm_tagblock.nmea").rows
    assert [(row["message_type"], row["time"].timestamp()) for row in rows] == [
        (1, 1418172113),
        (5, 1418169601),
        (1, 1418171722),
        (1, 1418171561),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["aivdm_dma_2010.txt", "boat_ais_and_gps.log", "boat_plotter.log", "gprmc_amsterdam.log"]
)
def test_nmea_agrees_with_pyais_and_pynmea2(feed, real_data, name):
    pyais, pynmea2 = pytest.importorskip("pyais"), pytest.importorskip("pynmea2")
    result, lines = feed(f"feeds/nmea_{name}", Nmea()), (real_data / f"feeds/nmea_{name}").read_bytes().splitlines()
    ships = [message.decode() for message in pyais.IterMessages(line for line in lines if line.startswith(b"!"))]
    fixes = [pynmea2.parse(line.decode()) for line in lines if line[3:6] == b"RMC"]
    ais, gps = ([row for row in result.rows if (row["id"] == "gps") == is_gps] for is_gps in (False, True))
    assert [(int(row["id"]), row["message_type"]) for row in ais] == [(ship.mmsi, ship.msg_type) for ship in ships]
    assert [row["lon"] or 181 for row in ais if row["message_type"] < 4] == [
        ship.lon or 181 for ship in ships if ship.msg_type < 4
    ]
    assert [(row["time"], row["lat"]) for row in gps] == [(fix.datetime, pytest.approx(fix.latitude)) for fix in fixes]
    garbled = [line.decode() for line in lines if line.count(b"$") > 1]
    assert (result.definition.time, [reject.record for reject in result.refused]) == ("time", garbled)


def test_gps(feed):
    result = feed("feeds/nmea_gprmc_amsterdam.log", Nmea())
    assert (len(result.rows), result.refused) == (1201, [])
    first = result.rows[0]
    assert (first["time"], first["altitude"]) == (datetime(2014, 4, 3, 8, 54, 11, tzinfo=UTC), 16)
    assert (first["lon"], first["lat"]) == pytest.approx((4 + 54.5778 / 60, 52 + 22.3215 / 60))


def test_simulator_flights(feed):
    result = feed("geoevent/simulator_flights.csv", "simulator", track_id="column_2", time="column_4")
    assert (len(result.rows), result.definition.name) == (5857, "FAA-Stream")
    assert result.rows[1]["column_4"] == datetime(2013, 6, 22, 0, 1, 43, tzinfo=UTC)
    assert result.rows[1][result.definition.geometry] == shapely.Point(-100.216666666667, 32.1, 390)


def test_simulator_earthquakes(feed):
    format = {"type": "csv", "header": False}
    rows = feed("geoevent/simulator_earthquakes.csv", format, x="column_2", y="column_3", time="column_7").rows
    assert (len(rows), rows[1]["column_7"]) == (20, datetime(2022, 4, 5, 3, 54, tzinfo=UTC))
