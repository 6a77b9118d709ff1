"""Histories and alerts through the API, and the tokens that may do less."""

import contextlib
import re

import pandas as pd
import pytest

import geostreamz as gs
from tests.runtime.restarts import contents
from tests.scenes import at
from tests.server.client import TOKEN, Client

PORT = """
definitions:
  fix: {fields: {id: string, t: date, x: double, y: double, n: long}, track_id: id, time: t, geometry: {x: x, y: y}}
inputs:
  feed: {type: push, definition: fix}
steps:
  fast: {type: incident, from: feed, open: n > 80}
outputs:
  past: {type: history, from: feed, path: past}
  log: {type: file, from: fast, path: log.jsonl}
"""
EVENTS = [
    {"id": name, "t": at(t).isoformat(), "x": x, "y": 0, "n": n}
    for name, t, x, n in [("a", 0, 1, 90), ("b", 5, 2, 1), ("a", 10, 3, 91)]
]


@pytest.fixture
def port(alone, home):
    with gs.serve(home, port=0, token=TOKEN, read_token="for-readers", alerts_token="for-the-desk") as server:
        api = Client(server.url)
        api.run("port", PORT)
        api.ok("POST", "/services/port/inputs/feed/events", EVENTS)
        server.state.services["port"].service.flush()
        yield server


def test_a_history_is_served_as_json_and_as_it_is_read_here(port, home):
    api, base = Client(port.url, "for-readers"), "/services/port/histories/past"
    assert [row["n"] for row in api.get(f"{base}/at?time=2024-01-01T00:00:07Z")] == [90, 1]
    assert [row["n"] for row in api.get(f"{base}/between?track=a&within=2,-1,4,1")] == [91]
    assert "is not a time" in api.refused(400, "GET", f"{base}/at?time=noon")
    assert "Choose from: past" in api.refused(404, "GET", "/services/port/histories/log/at?time=2024-01-01")
    with gs.RemoteService(port.url, "for-readers") as remote:
        there, here = remote.history("past"), gs.History(home / "past")
        pd.testing.assert_frame_equal(there.at(at(10), max_age="2s"), here.at(at(10), max_age="2s"))
        pd.testing.assert_frame_equal(there.between(at(1), within=(0, -1, 9, 1)), here.between(at(1)))
        assert there.activity(2)[2].tolist() == here.activity(2)[2].tolist() == [2, 1]


def test_alerts_are_worked_with_the_token_for_them(port):
    api = Client(port.url, "for-the-desk")
    (alert,) = api.get("/services/port/alerts")
    api.ok("POST", f"/services/port/alerts/{alert['id']}/assign", {"to": "day shift"})
    api.ok("POST", f"/services/port/alerts/{alert['id']}/acknowledge")
    assert "no incident" in api.refused(404, "POST", "/services/port/alerts/other/acknowledge")
    assert "no keys but note" in api.refused(400, "POST", f"/services/port/alerts/{alert['id']}/annotate", {"by": "x"})
    with gs.RemoteService(port.url, "for-the-desk") as remote:
        remote.annotate(alert["id"], "called")
        assert remote.alerts()[["dismissed", "assignedTo", "note"]].to_numpy().tolist() == [
            [True, "day shift", "called"]
        ]
    with gs.RemoteService(port.url, "for-readers") as remote, pytest.raises(gs.Error, match="this token may only read"):
        remote.annotate(alert["id"], "mine")


@pytest.mark.parametrize("token", ["for-readers", "for-the-desk"])
def test_a_lesser_token_changes_nothing_on_any_other_route(port, home, token):
    admin, api = Client(port.url), Client(port.url, token)
    (alert,) = admin.get("/services/port/alerts")
    port.state.services["port"].service.stop()
    before = contents(home), admin.get("/services"), admin.get("/services/port/alerts")
    names = {"name": "port", "incident": alert["id"], "input": "feed", "output": "past"}
    refused = 0
    for path, operations in admin.get("/openapi.json")["paths"].items():
        for method in map(str.upper, operations):
            address = re.sub(r"{(\w+)}", lambda found: names.get(found[1], "fast"), path)
            if method == "GET":
                with contextlib.suppress(UnicodeDecodeError):  # Arrow
                    assert api.ask(method, address).status not in (401, 403, 500), address
            elif token == "for-readers" or "/alerts/" not in path:
                assert "this token may only read" in api.refused(403, method, address + "?value=started", {})
                refused += 1
    assert refused >= 15
    assert (contents(home), admin.get("/services"), admin.get("/services/port/alerts")) == before


def test_a_lesser_token_is_not_empty_or_another(alone, home):
    for token in (" ", TOKEN):
        with pytest.raises(gs.Error, match="the read token is empty, or the same as another"):
            gs.serve(home, port=0, token=TOKEN, read_token=token)


def test_a_notify_output_cannot_be_sent(api):
    text = PORT + "  chat: {type: notify, from: fast, url: 'json://127.0.0.1:9'}"
    assert "cannot be sent through the API" in api.refused(400, "PUT", "/services/port", text)
