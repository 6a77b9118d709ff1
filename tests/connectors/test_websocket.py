"""The websocket connectors, and the stream service."""

import contextlib
import json
import socket

import aiohttp
import pytest
import shapely
from aiohttp import web

import geostreamz as gs
from tests.connectors.wires import Socket, connect, fetch, health, line, listening, numbers, reasons
from tests.scenes import FIX, fix, live, stored, until
from tests.servers import certificates, free_port, web_server


def test_the_server_reads_each_message_alone(service):
    memory = listening(service, gs.inputs.WebSocket(port=(port := free_port())))
    with Socket(f"ws://127.0.0.1:{port}") as client:
        for message in (line(1), line(9)[:25], b"[%b,%b]" % (line(2), line(3)), line(4).replace(b",", b",\n")):
            client.send(message.decode())
        assert numbers(memory, 4) == [1, 2, 3, 4]
        with contextlib.suppress(OSError):
            client.send("x" * (17 << 20))
        assert "over 16 MB" in reasons(service, 2)[1]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        Socket(f"ws://127.0.0.1:{port}", origin="https://other.example")
    assert fetch(f"http://127.0.0.1:{port}")[0] == 426


def test_a_full_server_turns_a_client_away(service, monkeypatch):
    monkeypatch.setattr("geostreamz.connectors.websocket.endpoint.MOST_CONNECTIONS", 1)
    listening(service, gs.inputs.WebSocket(port=(port := free_port())))
    with Socket(f"ws://127.0.0.1:{port}"), pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        Socket(f"ws://127.0.0.1:{port}")


def test_the_client_subscribes_each_time_it_connects(service, monkeypatch):
    monkeypatch.setenv("KEY", 'k"1')
    asked = []

    async def feed(request):
        if request.headers.get("X-Key") != 'k"1':
            return web.Response(status=401)
        await (connection := web.WebSocketResponse()).prepare(request)
        asked.append(await connection.receive_json())
        await connection.send_bytes(line(len(asked)))
        if len(asked) > 1:  # the first is closed, and later ones fall silent
            await connection.receive()
        return connection

    with web_server(feed) as url:
        source = gs.inputs.WebSocket(url.replace("http", "ws"), subscribe={"APIKey": "${KEY}", "boxes": [[1]]})
        with pytest.raises(gs.Error, match="answered 401, and opened no WebSocket. Check 'token'"):
            listening(service, source.copy(wait_for_source=True))
        memory = listening(service, source.copy(headers={"X-Key": "${KEY}"}, stall_after="200ms"))
        assert numbers(memory, 3)[:3] == [1, 2, 3]
    assert asked[:3] == [{"APIKey": 'k"1', "boxes": [[1]]}] * 3


def test_a_literal_key_is_never_shown_or_saved(service, folder):
    for source in (
        gs.inputs.WebSocket("wss://feed.example", subscribe={"auth": {"APIKey": "sesame"}}),
        gs.inputs.WebSocket("wss://feed.example?token=sesame"),
    ):
        service.input(source, FIX, name="feed").output(gs.outputs.File("log.csv"))
        assert "sesame" not in repr(source) + repr(service)
        with pytest.raises(gs.Error, match="it is a secret"):
            service.save("s.yaml")


@pytest.mark.parametrize("model", [gs.inputs.WebSocket, gs.outputs.WebSocket])
def test_a_bad_url_is_refused_at_once(model):
    with pytest.raises(gs.Error, match="should begin with ws://"):
        model("https://feed.example")
    with pytest.raises(gs.Error, match="either a 'url'"):
        model()


def test_the_client_output_sends_to_a_server_over_tls(service, folder):
    (listener, client), port = certificates(folder), free_port()
    memory = listening(service, gs.inputs.WebSocket(port=port, token="k", tls=listener))
    sender = gs.Service(f"{service.name} sender")
    flow = stored(sender, [fix(n, n=n) for n in range(2_500)])
    for options, words in (({"token": "k"}, "is not trusted"), ({"tls": client}, "answered 401")):
        flow.output(gs.outputs.WebSocket(f"wss://127.0.0.1:{port}", **options))
        with pytest.raises(gs.Error, match=words):
            sender.run()
    flow.output(gs.outputs.WebSocket(f"wss://127.0.0.1:{port}", token="k", tls=client))
    sender.run()
    assert numbers(memory, 2_500) == list(range(2_500))


def test_the_client_output_waits_out_a_restart(service):
    port, got = free_port(), []

    async def take(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        async for message in connection:
            got.append(message.json()["n"])
        return connection

    stream, flow = live(service)
    flow.output(gs.outputs.WebSocket(f"ws://127.0.0.1:{port}"), name="out")
    for n in (1, 2):
        if n == 1:
            service.start()
        stream.emit(fix(n, n=n))
        with web_server(take, port=port):
            until(lambda n=n: len(got) == n)
        until(lambda: health(service, "out") == "failed")
    assert got == [1, 2]


def test_a_client_that_reads_nothing_is_dropped_and_holds_up_no_other(service):
    stream, flow = live(service)
    flow.output(gs.outputs.WebSocket(port=(port := free_port()), format="geojson"))
    service.start()
    with connect(port) as stuck, Socket(f"ws://127.0.0.1:{port}") as client:
        key = b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13"
        stuck.sendall(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: upgrade\r\n%b\r\n\r\n" % key
        )
        assert b"101" in stuck.recv(100)
        for n in range(50):
            stream.emit(fix(n, id="x" * (1 << 20), n=n))
            assert client.receive()["properties"]["n"] == n
    assert any("did not keep up" in notice for notice in service.notices())


@pytest.fixture
def serving(service):
    stream, flow = live(service)
    flow.calculate({"odd": "n % 2 == 1"}).output(gs.outputs.StreamService(port=(port := free_port()), token="k"))
    service.start()
    return stream, f"http://127.0.0.1:{port}/arcgis/rest/services/ships/StreamServer"


def test_a_map_finds_the_stream_and_subscribes(serving):
    stream, url = serving
    assert fetch(f"{url}?f=json")[0] == 401
    described = json.loads(fetch(f"{url}?f=json&token=k")[1])
    assert (described["geometryType"], described["timeInfo"]["trackIdField"]) == ("esriGeometryPoint", "id")
    assert {"name": "t", "type": "esriFieldTypeDate", "alias": "t", "nullable": True} in described["fields"]
    (found,) = described["streamUrls"]
    subscribe = f"{found['urls'][0]}/subscribe?token={found['token']}"
    with Socket(subscribe) as plain, Socket(f"{subscribe}&outSR=102100&outFields=N") as mercator:
        stream.emit(fix(1, x=90, y=0, n=1))
        assert plain.receive() == {
            "geometry": {"x": 90, "y": 0, "spatialReference": {"wkid": 4326}},
            "attributes": {"id": "a", "t": 1704067201000, "x": 90, "y": 0, "n": 1, "odd": 1},
        }
        feature = mercator.receive()
        assert (round(feature["geometry"]["x"]), list(feature["attributes"])) == (10_018_754, ["id", "t", "n"])
    with pytest.raises(aiohttp.WSServerHandshakeError, match="400"):
        Socket(f"{subscribe}&where=nothing=1")


FILTERS = [
    ({"where": "1=1"}, [0, 1, 2, 3]),
    ({"where": "ODD = 1 AND n <> 3"}, [1]),
    ({"where": "id IN ('it''s') or n in (0, 3)"}, [0, 2, 3]),
    ({"where": "UPPER(id) NOT LIKE 'A_%' and n between -1 and 2"}, [2]),
    ({"where": "not (x is null) and t > timestamp '2024-01-01 00:00:01'"}, [2]),
    ({"where": "", "geometry": json.dumps({"xmin": 0.5, "xmax": 2.5, "ymin": 0, "ymax": 1})}, [1, 2]),
    ({"geometry": {"xmin": -9, "xmax": 9, "ymin": 0, "ymax": 9e5, "spatialReference": {"wkid": 102100}}}, [0]),
]


def test_a_subscriber_changes_its_filter(serving, service):
    stream, url = serving
    events = [fix(0, 0, "ab", n=0), fix(1, 1, "ab", n=1), fix(2, 2, "it's", n=2), fix(3, None, "ab", n=3)]
    with Socket(f"{url}/subscribe?token=k") as client:
        for filter, expected in FILTERS:
            client.send({"filter": filter})
            assert client.receive()["error"] is None
            stream.emit(events)
            service.flush()
            client.send({"filter": {"where": "__import__('os')"}})
            got = list(iter(lambda: client.receive().get("attributes"), None))
            assert [message["n"] for message in got] == expected, filter
        client.send({"filter": {"where": "id like odd"}})
        assert client.receive()["error"] == ["where: LIKE takes a pattern in single quotes, not 'odd'."]


def test_a_custom_stream_layer_shakes_hands_first(serving):
    stream, url = serving
    hello = {"format": "json", "spatialReference": {"wkid": 102100}, "outFields": ["*"], "filter": {"where": "n > 0"}}
    with Socket(f"{url}?token=k") as client:
        client.send("[")
        assert client.receive()["error"] == ["it should be a JSON object."]
        client.send(hello)
        assert client.receive() == hello
        stream.emit([fix(n, n=n) for n in range(3)])
        message = client.receive()
    assert (message["type"], [feature["attributes"]["n"] for feature in message["features"]]) == (
        "featureResult",
        [1, 2],
    )


def test_a_stream_has_one_kind_of_geometry_and_a_replay_may_feed_it(service):
    definition = gs.Definition(fields={"g": "geometry", "t": "date"}, geometry="g", time="t")
    flow = stored(
        service, [{"g": g, "t": 1} for g in (shapely.box(0, 0, 1, 1), shapely.Point(0, 0))], definition, speed=9
    )
    with pytest.raises(gs.Error, match="shape: "):  # noqa: PT012
        flow.output(gs.outputs.StreamService(port=(port := free_port())))
        service.check()
    flow.output(gs.outputs.StreamService(port=port, shape="polygon"))
    with socket.create_server(("127.0.0.1", port)), pytest.raises(gs.Error, match="is in use"):
        service.run()
    service.run()
    assert service.rejects()["reason"].tolist() == ["its geometry is no polygon."]


@pytest.mark.slow
def test_the_server_output_listens_before_a_definition_is_inferred(service):
    stream, flow = live(service, None)
    flow.output(gs.outputs.WebSocket(port=(port := free_port())))
    service.start()
    with Socket(f"ws://127.0.0.1:{port}") as client:
        stream.emit({"n": 1})
        assert client.receive() == {"n": 1}
