import re
import ssl

import pytest

import geostreamz as gs
from tests.server.client import TOKEN, Client
from tests.servers import certificates


def test_every_route_but_health_needs_the_token(api, server):
    described = api.get("/openapi.json")
    operations = [
        (method.upper(), path, each) for path, its in described["paths"].items() for method, each in its.items()
    ]
    assert len({each["operationId"] for *_, each in operations if each["summary"]}) == len(operations) > 30
    assert [path for _, path, each in operations if each.get("security") == []] == ["/health"]
    for method, path, each in [*operations, ("GET", "/nowhere", {})]:
        assert re.findall(r"{(\w+)}", path) == [
            one["name"] for one in each.get("parameters", ()) if one["in"] == "path"
        ]
        for token in (None, "wrong", TOKEN[:-1], "é"):
            reply = Client(server.url, token).ask(method, re.sub(r"{\w+}", "x", path))
            expected = (200, None) if path == "/health" else (401, "Bearer")
            assert (reply.status, reply.headers["WWW-Authenticate"]) == expected, path


def test_the_token_is_not_taken_from_the_query_or_from_a_web_page(api, server):
    assert Client(server.url, None).refused(401, "GET", f"/services?token={TOKEN}")
    assert "web pages" in api.refused(403, "GET", "/services", headers={"Origin": "https://maps.example"})


def test_the_token_is_the_environments_or_a_new_one(home, monkeypatch):
    tokens = set()
    for _ in range(2):
        with gs.serve(home, port=0) as server:
            assert server.url.startswith("http://127.0.0.1:")
            tokens.add(server.token)
    assert len(tokens) == 2
    monkeypatch.setenv("GEOSTREAMZ_API_TOKEN", "from-outside")
    with gs.serve(home, port=0) as server:
        assert Client(server.url, "from-outside").get("/services") == []
    monkeypatch.setenv("GEOSTREAMZ_API_TOKEN", " ")
    with pytest.raises(gs.Error, match="empty"):
        gs.serve(home, port=0)


def test_tls_with_a_key_that_the_api_cannot_reach(folder, home):
    listener, client = certificates(folder)
    with gs.serve(home, port=0, token=TOKEN, tls=listener) as server:
        assert Client(server.url, context=ssl.create_default_context(cafile=client["ca"])).get("/services") == []
    with pytest.raises(gs.Error, match="Keep the key elsewhere"):
        gs.serve(folder, port=0, tls=listener)


def test_odd_requests_get_a_clear_refusal(api):
    assert "/openapi.json" in api.refused(404, "GET", "/service")
    assert "GET" in api.refused(405, "POST", "/services")
    assert "1 MB" in api.refused(413, "PUT", "/services/a", headers={"Content-Length": str(2 << 20)})
    assert "UTF-8" in api.refused(400, "PUT", "/services/a", "é: 1".encode("latin-1"))
    assert "key: value" in api.refused(400, "PUT", "/services/a", "")
    assert "nested" in api.refused(400, "PUT", "/generators/a", "[" * 100 + "]" * 100)
    assert "a name has" in api.refused(400, "PUT", "/definitions/..%2Fa", {"fields": {"n": "long"}})
    assert "'started' or 'stopped'" in api.refused(400, "PUT", "/services/a/state")
