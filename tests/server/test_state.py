"""What a server keeps of the services that are sent to it."""

import shutil
from types import SimpleNamespace

import pytest

from tests.commands import Command
from tests.scenes import until
from tests.server.client import SHOP
from tests.server.test_services import BOX, EVENTS, PORT, zones_at


@pytest.mark.slow
def test_what_was_answered_outlasts_a_kill_and_delete_removes_the_state(home):
    with Command("serve", "--api", "127.0.0.1:0", "--api-dir", home) as first:
        api = first.api()
        api.run("shop", SHOP)
        for n in range(50):
            api.ok("POST", EVENTS, {"n": n})
        first.process.kill()
    (state,) = home.glob(".geostreamz/*/*.state")
    with Command("serve", "--api", "127.0.0.1:0", "--api-dir", home) as second:
        api = second.api()
        assert api.counted("shop", "log", 50)["in"] == 50
        prying = SHOP.replace("log.jsonl", str(state.relative_to(home) / "checkpoint.json"))
        assert "out of reach" in api.refused(400, "PUT", "/services/other", prying)
        api.ok("DELETE", "/services/shop")
        assert not state.exists()
        assert (home / "log.jsonl").read_text().splitlines() == [f'{{"n":{n},"symbol":null}}' for n in range(50)]
        api.run("shop", SHOP)
        assert api.stats("shop")["trades"]["in"] == 0
    assert "INFO [shop] recovering" in second.log


def test_fence_edits_stand_against_an_older_checkpoint(api):
    api.run("port", PORT)
    api.ok("PUT", "/services/port/geofences/zones/berth", BOX)
    for expected in (["berth"], []):
        api.ok("PUT", "/services/port/state?value=stopped")
        if not expected:
            api.ok("DELETE", "/services/port/geofences/zones/berth")
        api.ok("PUT", "/services/port/state?value=started")
        assert zones_at(api, 0.5, 0.5) == expected
    assert api.get("/services/port/notices") == []


def test_health_and_metrics_tell_of_a_full_disk(api, monkeypatch):
    api.run("shop", SHOP)
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1 << 40, free=1))
        api.ok("POST", EVENTS, {"n": 1})
        until(lambda: api.ask("GET", "/health")[:2] == (503, {"status": "blocked"}))
        assert 'health="blocked"' in api.get("/metrics")
    until(lambda: api.ask("GET", "/health").status == 200)
