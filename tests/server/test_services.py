import json

import pandas as pd
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

import geostreamz as gs
from tests.scenes import until
from tests.server.client import SHOP, TOKEN, Client

PORT = """
definitions:
  fix: {fields: {id: string, x: double, y: double}, track_id: id, geometry: {x: x, y: y}}
geofences:
  zones:
inputs:
  ships: {type: push, definition: fix}
steps:
  tagged: {type: geotag, from: ships, fences: zones, into: zone}
outputs:
  log: {type: file, from: tagged, path: log.jsonl}
"""
EVENTS = "/services/shop/inputs/trades/events"
BOX = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]]}}


def zones_at(api, x, y):
    before = api.stats("port")["log"]["in"]
    api.ok("POST", "/services/port/inputs/ships/events", {"id": "a", "x": x, "y": y})
    api.counted("port", "log", before + 1)
    return api.get("/services/port/latest/tagged")["out"]["rows"][-1]["zone"] or []


def test_a_service_is_sent_started_fed_watched_stopped_and_deleted(api, home):
    made = api.ask("PUT", "/services/shop", SHOP)
    assert (made.status, made.body["status"]) == (201, "new")
    assert "not running" in api.refused(409, "POST", EVENTS, {"n": 1})
    assert api.ok("PUT", "/services/shop/state?value=started")["status"] == "running"
    assert api.ok("POST", EVENTS, [{"n": 2**60 + 1, "symbol": "é"}, {"n": "many"}])["received"] == 2
    api.ok("POST", EVENTS, "n,symbol\n2,b\n", {"Content-Type": "text/csv"})
    assert api.refused(400, "POST", EVENTS, "{nope")
    assert api.counted("shop", "trades", 4)["rejected"] == 2
    api.counted("shop", "log", 2)
    latest = api.get("/services/shop/latest/trades")["out"]
    assert latest["rows"] == [{"n": 2**60 + 1, "symbol": "é"}, {"n": 2, "symbol": "b"}]
    assert gs.Definition(**latest["definition"])["n"].type == "long"
    first, second = api.get("/services/shop/rejects")
    assert (first["element"], json.loads(first["record"]), second["record"]) == ("trades", {"n": "many"}, "{nope")
    assert api.get("/services/shop/rejects?element=trades&last=1") == [second]
    assert api.get("/services/shop/links") == [{"source": "trades", "port": "out", "target": "log", "rows": 2}]
    assert api.get("/services/shop/withheld") == []
    assert "Did you mean 'trades'" in api.refused(404, "GET", "/services/shop/latest/trade")
    assert api.ok("PUT", "/services/shop/state?value=stopped")["status"] == "stopped"
    assert len((home / "log.jsonl").read_text(encoding="utf-8").splitlines()) == 2
    api.ok("DELETE", "/services/shop")
    assert api.get("/services") == []
    assert "no service 'shop'" in api.refused(404, "GET", "/services/shop")


def test_a_description_has_options_and_links_and_no_secret(api):
    hook = "  hook: {type: webhook, from: ships, url: 'https://a.example/?token=hush', headers: {Authorization: hush}}"
    api.ok("PUT", "/services/port", PORT + hook)
    shown = api.get("/services/port")
    elements = {each["name"]: each for each in shown["elements"]}
    assert elements["ships"]["definition"]["track_id"] == "id"
    assert (elements["tagged"]["from"], elements["tagged"]["options"]["fences"]) == ({"in": ["ships"]}, "zones")
    assert elements["hook"]["options"]["url"] == {"held": "a secret"}
    assert "hush" not in json.dumps(shown)


def test_a_running_service_takes_a_good_edit_and_outlives_a_bad_one(api):
    api.run("shop", SHOP)
    step = SHOP.replace("from: trades", "from: big") + "steps: {big: {type: filter, from: trades, where: %s}}"
    assert "Did you mean 'symbol'" in api.refused(400, "PUT", "/services/shop", step % "symbl > 1")
    assert "YAML" in api.refused(400, "PUT", "/services/shop", "inputs: [")
    assert "the same" in api.refused(400, "PUT", "/services/shop", SHOP + "name: other")
    api.ok("POST", EVENTS, {"n": 1})
    api.counted("shop", "log", 1)
    assert api.ok("PUT", "/services/shop", step % "n > 1")["status"] == "running"
    api.ok("POST", EVENTS, [{"n": 1}, {"n": 2}])
    assert api.counted("shop", "big", 2)["filtered"] == 1


def test_fences_are_added_changed_and_removed_under_a_running_step(api):
    api.run("port", PORT)
    fence = "/services/port/geofences/zones/berth"
    assert api.ask("PUT", fence, BOX).status == 201
    assert zones_at(api, 0.5, 0.5) == ["berth"]
    assert api.ask("PUT", fence, {"properties": {"centre": [5, 5], "radius": 100}}).status == 200
    assert (zones_at(api, 0.5, 0.5), zones_at(api, 5, 5)) == ([], ["berth"])
    assert "GeoJSON Feature" in api.refused(400, "PUT", fence, {"geometry": 3})
    assert api.get("/services/port/geofences") == [{"name": "zones", "fences": 1}]
    assert [each["properties"]["name"] for each in api.get("/services/port/geofences/zones")["features"]] == ["berth"]
    api.ok("DELETE", fence)
    assert zones_at(api, 5, 5) == []
    assert "no fence" in api.refused(404, "DELETE", fence)


def test_movers_can_name_the_services_geofences(api, home):
    (home / "zones.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [BOX]}))
    cars = "{type: generator, events: 9, movers: {count: 3, area: zones}}"
    api.run(
        "port", PORT.replace("zones:", "zones: {path: zones.geojson}").replace("{type: push, definition: fix}", cars)
    )
    until(lambda: api.get("/services/port")["status"] == "finished")
    assert [len(json.loads(line)["zone"]) for line in (home / "log.jsonl").read_text().splitlines()] == [1] * 9


def test_services_share_the_servers_definitions(api):
    assert api.ask("PUT", "/definitions/trade", {"fields": {"n": "long"}}).status == 201
    assert api.refused(400, "PUT", "/definitions/trade", {"fields": {"n": "lng"}})
    assert api.get("/definitions") == [api.get("/definitions/trade")] == [{"name": "trade", "fields": {"n": "long"}}]
    api.ok("PUT", "/services/shop", SHOP[SHOP.index("inputs") :])
    assert "needed by shop" in api.refused(409, "DELETE", "/definitions/trade")
    api.ok("DELETE", "/services/shop")
    api.ok("DELETE", "/definitions/trade")
    assert api.get("/definitions") == []


def test_the_next_server_brings_back_services_with_their_state_and_fences(api, server, home):
    api.run("port", PORT)
    api.ok("PUT", "/services/port/geofences/zones/berth", BOX)
    api.ok("PUT", "/services/shop", SHOP.replace("log.jsonl", "shop.jsonl"))
    (home / "gone.csv").write_text("a\n1\n")
    api.ok("PUT", "/services/gone", "inputs: {a: {type: file, path: gone.csv}}\noutputs: {b: {type: memory, from: a}}")
    server.close()
    (home / "gone.csv").unlink()
    with gs.serve(home, port=0, token=TOKEN) as again:
        api = Client(again.url)
        statuses = {each["name"]: each["status"] for each in api.get("/services")}
        assert statuses == {"gone": "failed", "port": "running", "shop": "new"}
        assert "gone.csv" in api.get("/services/gone")["error"]
        assert zones_at(api, 0.5, 0.5) == ["berth"]
        assert api.ask("GET", "/health")[:2] == (503, {"status": "failing"})
        api.ok("DELETE", "/services/gone")
        assert api.get("/health") == {"status": "ok"}


def test_the_programs_own_service_is_shown_and_stopped_but_not_replaced(api):
    own = gs.Service("shop")
    flow = own.input(gs.inputs.Push(), gs.Definition(fields={"n": "long"}), name="trades")
    flow.apply(lambda frame: frame, returns=flow.definition).output(gs.outputs.Memory(last=9))
    own.start()
    assert len(api.get("/services/shop")["elements"]) == 3
    assert list(api.stats("shop")["trades"]) == ["element", *own.stats().columns]
    assert "belongs to the program" in api.refused(409, "PUT", "/services/shop", SHOP)
    assert "belongs to the program" in api.refused(409, "DELETE", "/services/shop")
    api.ok("PUT", "/services/shop/state?value=stopped")
    assert own.status == "stopped"


def test_serving_again_keeps_the_services_and_the_token(api, server, home):
    api.run("shop", SHOP)
    with gs.serve(home, port=int(server.url.rpartition(":")[2])) as again:
        assert api.get("/services/shop")["status"] == "running"
        assert TOKEN not in repr(again)


def test_only_its_owner_can_read_what_is_kept_of_a_service(api, home):
    api.ok("PUT", "/services/shop", SHOP)
    assert [path.stat().st_mode & 0o777 for path in (home / ".geostreamz/services").iterdir()] == [0o600]


def test_prometheus_reads_the_metrics(api):
    api.run("shop", SHOP)
    api.ok("POST", EVENTS, [{"n": 1}, {"n": "x"}])
    api.counted("shop", "log", 1)
    samples = [each for family in text_string_to_metric_families(api.get("/metrics")) for each in family.samples]
    figures = {each.name: each.value for each in samples if each.labels.get("element") == "trades"}
    assert (figures["geostreamz_events_in_total"], figures["geostreamz_events_rejected_total"]) == (2, 1)
    assert {"service": "shop", "status": "running"} in [each.labels for each in samples]


def test_a_program_pushes_records_of_any_kind(service):
    flow = service.input(gs.inputs.Push(), gs.Definition(fields={"n": "long"}), name="numbers")
    rows = flow.output(gs.outputs.Memory(last=9))
    with pytest.raises(gs.Error, match="not running"):
        service.push("numbers", {"n": 0})
    service.start()
    for records in (first := {"n": 1}), [{"n": 2}], pd.DataFrame({"n": [3]}), pa.table({"n": [4]}):
        service.push("numbers", records)
        first["n"] = 99
    with pytest.raises(gs.Error, match="Did you mean 'numbers'"):
        service.push("number", {"n": 5})
    service.stop()
    assert list(rows.to_pandas()["n"]) == [1, 2, 3, 4]
