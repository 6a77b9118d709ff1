import json
import time
from xml.etree.ElementTree import fromstring

import pytest

import geostreamz as gs
from tests.scenes import until
from tests.server.client import SHOP, TOKEN, Client

SAS = "/SASESP/eventGenerators"
FIELDS = {"n": "event_number()", "symbol": "'s'"}
TRADES = {"service": "shop", "input": "trades", "fields": FIELDS}
XML = """<?xml version="1.0" encoding="utf-8"?>
<event-generator insert-only="true">
  <publish-target>dfESP://esp.example:5555/shop/query/trades</publish-target>
  <resources><list name="symbols" delimiter=" ">ibm sas</list></resources>
  <init><value name="numSymbols">listSize(#symbols)</value><value name="n">0</value></init>
  <fields>
    <field name="n">sum($n,1)</field>
    <field name="symbol">listItem(#symbols,random(0,$numSymbols))</field>
  </fields>
</event-generator>"""


def logged(api, home):
    api.ok("PUT", "/services/shop/state?value=stopped")
    return [json.loads(line) for line in (home / "log.jsonl").read_text().splitlines()]


def ended(api, name="g"):
    return until(lambda: (shown := api.get(f"/generators/{name}"))["state"] != "started" and shown)


def publish(api, query=""):
    api.ok("PUT", f"/generators/g/state?value=started{query}")
    return ended(api)


def test_a_generator_is_created_started_inspected_stopped_and_deleted(api, home):
    api.run("shop", SHOP)
    made = api.ask("PUT", "/generators/g", TRADES)
    assert (made.status, made.body["state"]) == (201, "initialized")
    assert made.body["definition"]["fields"] == {"n": "long", "symbol": "string"}
    assert api.ok("PUT", "/generators/g/state?value=started&rate=2000&blocksize=10")["state"] == "started"
    api.counted("shop", "log", 100)
    (listed,) = api.get("/generators")
    assert (listed["name"], listed["state"], listed["rate"], listed["blocksize"]) == ("g", "started", 2000, 10)
    stopped = api.ok("PUT", "/generators/g/state?value=stopped")
    assert stopped["state"] == "stopped"
    api.ok("DELETE", "/generators/g")
    assert api.get("/generators") == []
    assert [row["n"] for row in logged(api, home)] == list(range(1, stopped["published"] + 1))


def test_a_script_for_sas_esp_works_with_the_token(api, home):
    api.run("shop", SHOP)
    assert api.ask("PUT", f"{SAS}/g", XML).status == 201
    assert "overwrite" in api.refused(409, "PUT", f"{SAS}/g", XML)
    assert api.ask("PUT", f"{SAS}/g?overwrite=true", XML).status == 200
    api.ok("PUT", f"{SAS}/g/state?value=started&events=50&blocksize=10&rate=1000&pause=1")
    until(lambda: "stop" in fromstring(api.get(f"{SAS}/g")).get("state"))
    assert [(each.get("name"), each.get("events")) for each in fromstring(api.get(SAS))] == [("g", "50")]
    api.ok("DELETE", f"{SAS}/g")
    rows = logged(api, home)
    assert [row["n"] for row in rows] == list(range(1, 51))
    assert {row["symbol"] for row in rows} == {"ibm", "sas"}


@pytest.mark.parametrize("root", ["/generators", SAS])
def test_bad_xml_an_unknown_name_and_a_missing_token_get_a_status_and_a_message(api, server, root):
    assert "XML" in api.refused(400, "PUT", f"{root}/g", XML[:-30])
    assert "xpathh" in api.refused(400, "PUT", f"{root}/g", XML.replace("sum(", "xpathh("))
    assert "publish-target" in api.refused(400, "PUT", f"{root}/g", XML.replace("publish-target", "exists-opcode"))
    for method, path in [("GET", ""), ("DELETE", ""), ("PUT", "/state?value=started")]:
        assert "no generator 'g'" in api.refused(404, method, f"{root}/g{path}")
    message = Client(server.url, None).refused(401, "PUT", f"{root}/g", XML)
    assert "Bearer" in (fromstring(message).findtext("message") if root == SAS else message)
    assert api.get("/generators") == []


def test_a_start_goes_on_where_it_was_and_initialized_goes_back(api, home):
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", TRADES)
    assert publish(api, "&events=3")["state"] == "finished"
    assert publish(api, "&events=2")["published"] == 5
    assert api.ok("PUT", "/generators/g/state?value=initialized")["published"] == 0
    publish(api, "&events=1")
    assert [row["n"] for row in logged(api, home)] == [1, 2, 3, 4, 5, 1]


def test_a_field_that_builds_on_itself_goes_on_without_making_it_all_again(api, home, monkeypatch):
    skipped, make = [], gs.inputs.Generator.make

    def watched(self, definition, origin, *, after=0):
        skipped.append(origin.made)
        return make(self, definition, origin, after=after)

    monkeypatch.setattr(gs.inputs.Generator, "make", watched)
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", XML)
    for events in (5000, 1, 300):
        publish(api, f"&events={events}")
    assert skipped[0] == 0 < skipped[1] <= 5000
    api.ok("PUT", "/generators/g/state?value=initialized")
    publish(api, "&events=2")
    assert [row["n"] for row in logged(api, home)] == [*range(1, 5302), 1, 2]


@pytest.mark.slow
def test_now_is_the_time_of_the_start(api, home):
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", TRADES | {"fields": FIELDS | {"n": "floor(epoch(now()))"}})
    put = int(time.time())
    until(lambda: time.time() >= put + 1)
    publish(api, "&events=1")
    assert logged(api, home)[0]["n"] > put


def test_a_generator_that_has_come_to_its_end_begins_again(api, home):
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", TRADES | {"events": 2})
    publish(api)
    publish(api)
    assert [row["n"] for row in logged(api, home)] == [1, 2, 1, 2]


def test_the_rate_holds_it_back_and_can_change_while_it_runs(api, home):
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", TRADES)
    began = time.monotonic()
    publish(api, "&events=40&blocksize=10&rate=100")
    assert time.monotonic() - began >= 0.4
    api.ok("PUT", "/generators/g/state?value=started&events=5000&rate=1")
    assert publish(api, "&rate=1000000")["published"] == 5040
    assert [row["n"] for row in logged(api, home)] == list(range(1, 5041))


def test_it_publishes_what_a_generator_input_makes_however_it_is_cut_and_whatever_the_times(api):
    options = {
        "seed": 3,
        "start": "2200-01-01",
        "events": 600,
        "movers": {"count": 5, "area": "POLYGON ((0 0, 1 0, 1 1, 0 0))"},
        "faults": {"malformed": 0.1, "duplicates": 0.1},
    }
    direct, pushed = gs.Service("direct"), gs.Service("pushed")
    flow = direct.input(gs.inputs.Generator(**options), name="cars")
    expected = flow.output(gs.outputs.Memory())
    total = int(direct.run().loc["cars", "in"])
    found = pushed.input(gs.inputs.Push(), flow.definition, name="cars").output(gs.outputs.Memory(last=10_000))
    pushed.start()
    api.ok("PUT", "/generators/g", options | {"service": "pushed", "input": "cars"})
    for query in ("&events=7", "&events=200&rate=9000&blocksize=9", ""):
        shown = publish(api, query)
    pushed.push("cars", {"id": "real", "time": "2200-01-01T00:00:00Z", "x": 0, "y": 0})
    pushed.stop()
    assert shown["published"] == total > 600
    assert found.to_pandas().equals(expected.to_pandas())
    *made, last = pushed.rejects().itertuples()
    assert [each.record for each in made] == list(direct.rejects()["record"])
    assert len(made) > 20
    assert "in the future" in last.reason


@pytest.mark.slow
def test_an_input_with_no_definition_infers_one(api, home):
    api.run("shop", SHOP.replace(", definition: trade", ""))
    api.ok("PUT", "/generators/g", TRADES)
    publish(api, "&events=2000")
    assert [row["n"] for row in logged(api, home)] == list(range(1, 2001))


def test_a_start_that_cannot_work_is_refused(api):
    start = "PUT", "/generators/g/state?value=started"
    assert "'service' and 'input'" in api.refused(400, "PUT", "/generators/g", {"fields": FIELDS})
    assert "rate" in api.refused(400, "PUT", "/generators/g", TRADES | {"time": "t", "speed": 2})
    api.ok("PUT", "/generators/g", TRADES | {"fields": {"n": "1"}})
    assert "no service 'shop'" in api.refused(404, *start)
    api.ok("PUT", "/services/shop", SHOP)
    assert "not running" in api.refused(409, *start)
    api.ok("PUT", "/services/shop/state?value=started")
    assert "no column 'symbol'" in api.refused(400, *start)
    api.ok("PUT", "/generators/g", TRADES | {"input": "trade"})
    assert "Did you mean 'trades'" in api.refused(404, *start)
    for query, word in [("&rate=0", "rate"), ("&evnts=1", "'events'"), ("&blocksize=9999999", "blocksize")]:
        assert word in api.refused(400, "PUT", start[1] + query)
    assert "started" in api.refused(400, "PUT", "/generators/g/state?value=stopped&rate=1")
    assert api.get("/generators/g")["state"] == "initialized"


def test_a_generator_fails_when_its_service_stops_under_it(api):
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", TRADES | {"rate": 1000})
    api.ok("PUT", "/generators/g/state?value=started")
    api.ok("PUT", "/services/shop/state?value=stopped")
    shown = ended(api)
    assert shown["state"] == "failed"
    assert "not running" in shown["error"] or "stopped" in shown["error"]


def test_the_next_server_has_the_generator_and_does_not_start_it(api, server, home):
    api.run("shop", SHOP)
    api.ok("PUT", "/generators/g", XML)
    api.ok("PUT", "/generators/g/state?value=started&rate=10")
    server.close()
    with gs.serve(home, port=0, token=TOKEN) as again:
        assert Client(again.url).get("/generators/g")["state"] == "initialized"


def test_a_full_service_holds_a_generator_back_and_loses_nothing(api, monkeypatch):
    monkeypatch.setattr("geostreamz.server.state.publishing.SECONDS_TO_STOP", 0.1)
    monkeypatch.setattr("geostreamz.runtime.sources.live.live_source.QUEUE_ROWS", 1)
    shop = gs.Service("shop")
    shop.input(gs.inputs.Push(), gs.Definition(fields={"n": "long"}), name="trades").output(gs.outputs.Memory(last=1))
    shop.start()
    shop.pause()
    api.ok("PUT", "/generators/g", TRADES)
    api.ok("PUT", "/generators/g/state?value=started")

    def is_held():
        if (reply := api.ask("PUT", "/generators/g/state?value=stopped")).status == 200:
            api.ok("PUT", "/generators/g/state?value=started")
        return reply.status == 409

    until(is_held)
    shop.resume()
    shown = ended(api)
    shop.stop()
    assert (shown["state"], shown["published"]) == ("stopped", shop.stats().loc["trades", "out"])
