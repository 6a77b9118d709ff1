"""What pages of the manual take for granted: names, files and servers. A page that stands alone needs nothing here.

A setting prepares a `Reader`, yields while the page runs, and then checks what the examples did.
"""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely
from aiohttp import web
from ruamel.yaml import YAML

import geostreamz as gs
import geostreamz_widgets as gw
from tests.connectors.arcgis.fake import PATH, FakeLayer, column
from tests.connectors.wires import tcp_server
from tests.manual import AIS
from tests.scenes import until
from tests.servers import free_port, web_server

SETTINGS = {}


def setting(*pages):
    def register(function):
        SETTINGS.update({f"docs/{page}.md": contextlib.contextmanager(function) for page in pages})
        return function

    return register


def reports(count):
    return pd.read_csv(gs.sample.AIS, nrows=count)


def service_for(reader):
    reader.names |= {"gs": gs, "service": gs.Service(reader.page)}
    return reader.names["service"]


@setting("definitions", "geofences", "service-file", "movers", "connectors/file")
def files(reader, monkeypatch):
    reports(200).to_csv("ais.csv", index=False)
    shutil.copy(gs.sample.ZONES, "depots.geojson")
    gpd.read_file(gs.sample.ZONES)[["geometry"]].assign(CounDist=range(8)).to_file("districts.shp.zip")
    Path("districts.shp.zip").rename("districts.zip")
    monkeypatch.setenv("DATA", str(Path.cwd()))
    yield


@setting("expressions", "connectors/folder")
def harbor(reader, monkeypatch):
    ships = service_for(reader).input(gs.inputs.File(gs.sample.AIS), AIS)
    reader.names |= {"ais": AIS, "ships": ships, "zones": gs.Geofences.read(gs.sample.ZONES, category="category")}
    yield


@setting("feeds")
def devices(reader, monkeypatch):
    service = service_for(reader)
    monkeypatch.setenv("PHONE_TOKEN", "secret")
    Path("alerts").mkdir()
    yield
    for name in ("family", "aircraft", "polled", "warned", "scooters"):
        reader.names[name].output(gs.outputs.Memory(last=10))
    assert service.check() == []


@setting("formats")
def simulator_definitions(reader, monkeypatch):
    service = service_for(reader)
    reader.names |= {name.lower(): gs.Definition(name, fields={"id": "string"}) for name in ("Flights", "Quakes")}
    yield
    service.check()


@setting("connectors")
def websocket_feed(reader, monkeypatch):
    async def feed(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(reports(100).to_json(orient="records"))
        await socket.receive()
        return socket

    service_for(reader)
    with web_server(feed) as url:
        reader.replacements["wss://feed.example.org"] = url.replace("http", "ws")
        yield
    assert reader.names["definition"].track_id == "MMSI"


@setting("connectors/poll")
def earthquakes(reader, monkeypatch):
    async def feed(request):
        quake = {"type": "Feature", "id": "a1", "properties": {"mag": 2.5, "time": 1_700_000_000_000}}
        quake["geometry"] = {"type": "Point", "coordinates": [-122.8, 38.8, 2.1]}
        return web.json_response({"type": "FeatureCollection", "features": [quake]})

    service = service_for(reader)
    with web_server(feed) as url:
        reader.replacements["https://earthquake.usgs.gov"] = url
        yield
        rows = reader.names["quakes"].output(gs.outputs.Memory(last=10))
        service.start()
        until(lambda: len(rows.to_pandas()))
        service.stop()
    assert rows.to_pandas()["mag"].tolist() == [2.5]


@setting("sources")
def database_and_site(reader, monkeypatch):
    async def files(request):
        kinds = web.Response(text="VesselType,kind\n60,passenger\n")
        return {"/ais.csv": web.Response(text=reports(200).to_csv(index=False)), "/types.csv": kinds}.get(
            request.path, web.FileResponse(gs.sample.ZONES)
        )

    fixes = reports(50).assign(id=range(50)).rename(columns={"MMSI": "mmsi", "BaseDateTime": "seen"})
    fixes["place"] = "POINT (" + fixes["LON"].astype(str) + " " + fixes["LAT"].astype(str) + ")"
    with contextlib.closing(sqlite3.connect("fleet.db")) as database:
        fixes.to_sql("reports", database, index=False)
        fixes[["mmsi"]].drop_duplicates().assign(owner="City", port="NYC").to_sql("owners", database, index=False)
        pd.DataFrame({"code": [1], "outline": [shapely.box(-180, 0, 180, 80).wkt]}).to_sql(
            "zones", database, index=False
        )
    monkeypatch.setenv("FLEET_PASSWORD", "hunter2")
    reader.replacements["postgresql://reader@db.example.org/fleet"] = "sqlite:///fleet.db"
    with web_server(files) as reader.replacements["https://data.example.org"]:
        yield
        assert "passenger" in set(reader.names["typed"].preview()["kind"])
    rows = reader.names["crossings"].output(gs.outputs.Memory(last=10))
    reader.names["service"].start()
    assert until(lambda: list(rows.to_pandas().get("owner", [])))[0] == "City"


@setting("connectors/feature_layer")
def arcgis(reader, monkeypatch):
    def layer(name, *columns):
        fake = FakeLayer()
        fake.info |= {"name": name, "fields": [column("OBJECTID", "OID"), *columns], "timeInfo": None}
        fake.url = servers.enter_context(web_server(fake.handle)) + PATH
        reader.replacements[f"https://HOST/arcgis/rest/services/{name}/FeatureServer/0"] = fake.url
        return fake

    service = service_for(reader)
    monkeypatch.setenv("ARCGIS_KEY", "key")
    monkeypatch.setenv("ARCGIS_PASSWORD", "hunter2")
    reader.replacements['username="harbor"'] = 'username="me"'
    vehicle, seen = column("vehicle", "String", length=20), column("seen", "Date")
    with contextlib.ExitStack() as servers:
        layer("Buses", vehicle, seen).add({"x": 0.5, "y": 0.5}, vehicle="a", seen=1_700_000_000_000)
        latest = layer("Latest", vehicle, seen)
        fleet = layer("Fleet", vehicle, column("owner", "String"), column("active", "Integer"))
        fleet.add(vehicle="a", owner="City", active=1)
        zones = layer("Zones", column("zone", "String"))
        zones.info["geometryType"] = "esriGeometryPolygon"
        zones.add({"rings": [[[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]]]}, zone="Depot")
        yield
        rows = reader.names["owned"].geofence(reader.names["zones"]).output(gs.outputs.Memory(last=10))
        service.start()
        until(lambda: latest.rows and len(rows.to_pandas()))
        service.stop()
    assert rows.to_pandas()[["owner", "fence"]].to_numpy().tolist() == [["City", "Depot"]]


@setting("connectors/http")
def listener(reader, monkeypatch):
    def start(code):
        reader.check_service(code)
        reader.service.start()

    reports(20).to_json("ships.jsonl", orient="records", lines=True)
    reader.replacements["8080"], reader.on_yaml = str(free_port()), start
    yield
    assert '{"received": 20, "unreadable": 0}' in reader.shell_output
    reader.service.flush()
    assert reader.service.stats().loc["ships", "accepted"] == 20


@setting("operations")
def served(reader, monkeypatch):
    harbor = gs.Service.load(gs.sample.SERVICE)
    harbor.run()
    monkeypatch.setenv("GEOSTREAMZ_API_TOKEN", os.urandom(16).hex())
    port = free_port()
    reader.names["gw"] = gw
    reader.replacements |= {"8610": str(port), "gw.Dashboard.connect": "dashboard = gw.Dashboard.connect"}
    with contextlib.closing(gs.serve(port=port)):
        reader.replacements['color="vessel_class"'] = f'color="vessel_class", service="{harbor.name}"'
        yield
        reader.names.pop("dashboard").close()


@setting("api")
def api(reader, monkeypatch):
    port = str(free_port())
    reader.replacements |= {"8610": port, "geostreamz serve &": f"geostreamz serve --api 127.0.0.1:{port} &"}
    reader.shell_ending = """
        until [ "$(cat geostreamz-server/trades.csv | wc -l)" -gt 100 ]; do sleep 0.05; done
        kill $! && wait $!"""
    yield
    assert '"error": "' not in reader.shell_output
    assert pd.read_csv("geostreamz-server/trades.csv")["n"].tolist() == list(range(1, 101))


@setting("simulate")
def receivers(reader, monkeypatch):
    lines, trades = [], []

    async def take(request):
        trades.append(await request.text())
        return web.Response()

    Path("flights.csv").write_text("Flights,SWA1,2024-01-01T00:00:00Z\nFlights,SWA2,2024-01-01T00:00:05Z\n")
    reader.on_yaml = Path("trades.yaml").write_text
    with tcp_server(lambda connection: lines.extend(connection.makefile())) as port, web_server(take) as url:
        reader.replacements |= {"localhost:5565": f"127.0.0.1:{port}", "http://localhost:8080": url}
        reader.replacements |= {"--loop": "--loop --events 3", "--events 5000": "--events 20"}
        yield
    assert [line.split(",")[1] for line in lines] == ["SWA1", "SWA2", "SWA1"]
    assert "2024" not in lines[0]
    assert (len(trades), json.loads(trades[0])["n"]) == (20, 1)


@setting("importing")
def export(reader, monkeypatch):
    outcomes = []

    def put_in_place(code):
        yaml, path = YAML(), Path("services/arrival-times.yaml")
        whole = yaml.load(path)
        whole["steps"].update(yaml.load(code)["steps"])
        yaml.dump(whole, path)
        try:
            outcomes.append(gs.Service.load(path).check())
        except gs.Error as error:
            outcomes.append(str(error))

    shutil.copy(gs.sample.GEOEVENT_EXPORT, "export.xml")
    reader.on_yaml = put_in_place
    reader.replacements["check services/*.yaml"] = "check services/*.yaml || echo check gave $?"
    yield
    assert "check gave 1" in reader.shell_output
    before, after = outcomes
    assert "Estimate-arrival: it was not converted" in before
    assert after == []
