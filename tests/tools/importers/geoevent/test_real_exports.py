"""Esri's published exports. Whatever is run has its ends on files, or on this machine."""

import csv
import json
import select
import socket
from itertools import dropwhile, islice
from xml.etree import ElementTree

import pandas as pd
import pytest

import geostreamz as gs
from tests.connectors.wires import Socket, connect, fetch
from tests.scenes import until
from tests.servers import free_port
from tests.tools.importers.geoevent.exports import document, rewritten, run_on

PASSING = {
    "azure_10.5.1": [],
    "defs_only_geomessage": [],
    "harness_rest_to_stream_10.4.0": ["rest-json-to-stream"],
    "harness_tcp_10.3.1": ["throughput"],
    "metar_buoy_10.3.1": [],
    "route_monitor_10.2.2": [],
    "solutions_components_10.3.1": [
        f"{name}-Test"
        for name in ("Bearing", "AddXYZ", "Polygon-to-Point", "RangeFan", "ExtendedTrackIdle", "EventVolumeControl")
    ],
}


@pytest.fixture
def real(real_data, folder):
    return lambda name: gs.import_geoevent(real_data / "geoevent" / f"{name}.xml", folder)


@pytest.fixture
def flights(real_data):
    return (real_data / "geoevent/simulator_flights.csv").read_text(encoding="utf-8").splitlines()


def started_on_free_ports(path):
    written = document(path)
    ends = [*written["inputs"].values(), *written["outputs"].values()]
    assert not any("host" in each or "url" in each for each in ends)
    for each in ends:
        each["port"] = free_port()
    service = rewritten(path, written)
    service.start()
    return service, *(each["port"] for each in ends)


@pytest.mark.parametrize("name", PASSING)
def test_every_element_is_accounted_for_with_no_connection(real, name, folder, monkeypatch):
    for call in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, call, lambda *_, **__: pytest.fail("it opened a connection"))
    report = real(name)
    monkeypatch.undo()
    root, table = ElementTree.parse(report.export).getroot(), report.to_pandas()
    definitions = table.query("kind == 'definition'")
    for written, file in zip(root.iter("geoEventDefinition"), definitions["becomes"], strict=True):
        fields = gs.Definition.from_json((folder / file).read_bytes()).fields
        assert [(name, field.type, field.many) for name, field in fields.items()] == [
            (each.get("name"), each.get("type").lower(), each.get("cardinality") == "Many")
            for each in written.findall("fieldDefinitions/*")
        ]
    assert "not converted" not in set(definitions["status"])
    assert table["service"].count() == len(root.findall("geoEventServices/*/*/*[@left]"))
    assert [each for each in report.services if each not in report.problems] == PASSING[name]
    for service, path in report.services.items():
        unconverted = table[(table["service"] == service) & (table["status"] == "not converted")]
        if service in PASSING[name]:
            gs.Service.load(path).check()
            assert unconverted.empty
        else:
            with pytest.raises(gs.Error, match=f" {unconverted['becomes'].iloc[0]}: it was not converted"):
                gs.Service.load(path)


def test_the_tcp_harness_passes_the_simulators_flights_on(real, flights):
    service, inward, outward = started_on_free_ports(real("harness_tcp_10.3.1").services["throughput"])
    try:
        with connect(inward) as sender, connect(outward) as receiver, receiver.makefile() as lines:
            # The first flight is sent until it comes back, which shows that the receiver has been let in.
            until(lambda: sender.sendall(f"{flights[0]}\n".encode()) or select.select([receiver], [], [], 0.5)[0])
            sender.sendall("".join(f"{line}\n" for line in flights[1:]).encode())
            rows = csv.reader(lines)
            first = next(rows)
            got = [first, *islice(dropwhile(first.__eq__, rows), len(flights) - 1)]
    finally:
        service.stop()
    assert [row[:3] for row in got] == [row[:3] for row in csv.reader(flights)]
    assert got[0][3] == "2013-06-22T00:02:00Z"


def test_the_rest_harness_streams_the_simulators_flights(real, flights):
    report = real("harness_rest_to_stream_10.4.0")
    service, inward, outward = started_on_free_ports(report.services["rest-json-to-stream"])
    rows = [dict(zip(("id", "tn", "dtg", "lon", "lat"), row[1:], strict=False)) for row in csv.reader(flights[:500])]
    try:
        with Socket(f"ws://127.0.0.1:{outward}/arcgis/rest/services/FAA-Stream/StreamServer/subscribe") as subscriber:
            fetch(f"http://127.0.0.1:{inward}/geoevent/rest/receiver/rest-json-in", json.dumps(rows).encode())
            got = [subscriber.receive() for _ in rows]
    finally:
        service.stop()
    rows.sort(key=lambda row: pd.Timestamp(row["dtg"]))  # as the records of one post are
    assert [each["geometry"]["x"] for each in got] == [float(row["lon"]) for row in rows]
    assert [each["attributes"]["dtg"] for each in got] == [pd.Timestamp(row["dtg"]).timestamp() * 1000 for row in rows]


def test_the_date_expression_of_the_metar_export_gives_the_right_date(real):
    report = real("metar_buoy_10.3.1")
    written = document(path := report.services["BUOY"])
    written["definitions"]["incoming"] = report.definitions["BUOY-incoming"].to_plain()
    written["inputs"]["buoy-regexText-in"] = {"type": "push", "definition": "incoming"}
    written["steps"]["Update-Only-Processor"] = {"type": "merge", "from": "Field-Reducer-Remove-Date-Part-Fields"}
    rewritten(path, written)
    parts = [(2016, 3, 5, 7, 0), (2015, 12, 31, 23, 50)]
    rows = run_on(
        path,
        [
            dict(zip(("yr", "month", "day", "hr", "mins"), each, strict=True), StationID="b", Location="1,2")
            for each in parts
        ],
    )
    assert [row["observationdate"] for row in rows] == ["2016-03-05T07:00:00Z", "2015-12-31T23:50:00Z"]
