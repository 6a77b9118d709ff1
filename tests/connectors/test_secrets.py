"""Secrets as people write them, which must be neither shown nor saved."""

import queue
import re

import pytest
from aiohttp import web
from ruamel.yaml import YAML

import geostreamz as gs
from tests.connectors.http.test_webhook import hook
from tests.connectors.test_options import start
from tests.connectors.wires import listening, tcp_server
from tests.scenes import FIX
from tests.servers import free_port, web_server

NAMES = ["accessToken", "clientSecret", "subscriptionKey", "X-Amz-Signature", "sslpassword", "auth", "appid", "jwt"]
LAYER = "https://127.0.0.1/arcgis/rest/services/Ships/FeatureServer/0"
LOGINS = [
    "user ${USER} pass sesame filter ${FILTER}",
    "live username fleet password sesame",
    "AUTH sesame",
    "area=7&api_key=sesame",
    "authkey=sesame",
    "dl=1&rlkey=sesame",
    '{"op": "login", "token": "Bearer sesame"}',
    "<login><password>sesame</password></login>",
]


@pytest.mark.parametrize(
    "connector",
    [
        *(gs.outputs.Webhook(f"http://127.0.0.1/?{name}=sesame") for name in NAMES),
        gs.outputs.Webhook("http://127.0.0.1/", headers={"X-Auth": "sesame"}),
        gs.outputs.Webhook("http://127.0.0.1/?code=" + "sesame" * 9),
        gs.outputs.Webhook("http://sesame@127.0.0.1/"),
        gs.outputs.PostGIS(url="postgresql://fleet:open/sesame@127.0.0.1/gis", table="t"),
        gs.inputs.WebSocket("ws://127.0.0.1/", subscribe='{"APIKey": "sesame"}'),
        gs.inputs.WebSocket("ws://127.0.0.1/", subscribe={"password": 271828}),
        gs.outputs.Webhook("http://127.0.0.1/", body={"login": {"token": 271828}}),
        *(gs.inputs.Tcp(port=5565, mode="client", subscribe=text) for text in LOGINS),
        *(gs.inputs.WebSocket("ws://127.0.0.1/", subscribe=text) for text in LOGINS),
        *(gs.inputs.Poll("http://127.0.0.1/", body=text) for text in LOGINS),
        gs.inputs.FeatureLayer(LAYER, token_url="https://127.0.0.1/generateToken?key=sesame"),
    ],
)
def test_a_literal_secret_is_neither_shown_nor_saved(service, folder, connector):
    if isinstance(connector, gs.outputs.Sender):
        service.input(gs.inputs.Tcp(port=5565), FIX).output(connector)
    else:
        service.input(connector, FIX)
    with pytest.raises(gs.Error, match="secret") as raised:
        service.save(folder / "service.yaml")
    assert not re.search("sesame|271828", f"{connector!r} {service!r} {raised.value}")


def test_a_secret_number_is_sent_as_a_number(service):
    asked = []

    async def answer(request):
        asked.append(await request.json())
        return web.json_response([])

    with web_server(answer) as url:
        listening(service, gs.inputs.Poll(url, body={"pass": 271828, "auth": True}))
    assert asked[0] == {"pass": 271828, "auth": True}


BROKERS = [
    lambda host, port, **more: gs.inputs.Mqtt(host=host, port=port, topics="a", username="me", password="x", **more),
    lambda host, port, **more: gs.inputs.Kafka(
        brokers=f"{host}:{port}", topics="a", group="g", username="me", password="x", **more
    ),
]


@pytest.mark.parametrize("source", BROKERS)
def test_a_password_leaves_this_machine_bare_only_on_request(service, monkeypatch, source):
    with pytest.raises(gs.Error, match="the password would reach broker.invalid unencrypted"):
        source("broker.invalid", 1883)
    assert source("broker.invalid", 1883, tls=False).tls is False
    assert source("localhost", 1883).tls is None
    monkeypatch.setenv("BROKER", "0.0.0.0")  # not a loopback address by its looks, and yet our own server
    with tcp_server(lambda connection: None) as port, pytest.raises(gs.Error, match="unencrypted"):
        listening(service, source("${BROKER}", port))


def test_the_choice_of_no_tls_is_saved(service, folder):
    service.input(gs.inputs.Mqtt(host="broker.invalid", topics="a", password="${SECRET}", tls=False), FIX, name="feed")
    service.save(folder / "service.yaml")
    assert gs.Service.load(folder / "service.yaml").description["feed"].element.tls is False


@pytest.mark.parametrize(
    "text", [*(login.replace("sesame", "${KEY}") for login in LOGINS), "AUTH fleet ${KEY}", "key = ${KEY}", "monkey 7"]
)
def test_a_text_with_no_literal_secret_is_saved(service, folder, text):
    service.input(gs.inputs.Tcp(port=5565, mode="client", subscribe=text), FIX)
    service.save(folder / "service.yaml")
    assert YAML().load(folder / "service.yaml")["inputs"]["tcp"]["subscribe"] == text


def test_a_variable_beside_a_literal_secret_is_read_in_a_line(service, monkeypatch):
    monkeypatch.setenv("WHO", "fleet")
    lines = queue.SimpleQueue()
    with tcp_server(lambda connection: lines.put(connection.makefile("rb").readline())) as port:
        listening(service, gs.inputs.Tcp(port=port, mode="client", subscribe="user ${WHO} pass sesame"))
        assert lines.get(timeout=30) == b"user fleet pass sesame\n"


def test_a_variable_beside_a_literal_secret_is_read_in_a_request(service, monkeypatch):
    asked = []

    async def answer(request):
        asked.append((request.path_qs, await request.text()))
        return web.json_response({"access_token": "t"} if request.path == "/login" else [])

    with web_server(answer) as url:
        monkeypatch.setenv("SITE", url)
        login = {"url": "${SITE}/login?key=sesame"}
        listening(service, gs.inputs.Poll("${SITE}/?key=sesame", body="key=sesame&at=${SITE}", login=login))
    assert asked == [("/login?key=sesame", ""), ("/?key=sesame", f"key=sesame&at={url}")]


@pytest.mark.parametrize(
    "connector",
    [
        lambda port: gs.inputs.Tcp(port=port, mode="client", subscribe="user ${NOT_SET} pass sesame"),
        lambda port: gs.inputs.Poll(f"http://127.0.0.1:{port}/${{NOT_SET}}?key=sesame"),
        lambda port: gs.inputs.Poll(f"http://127.0.0.1:{port}/", body="area=${NOT_SET}&key=sesame"),
        lambda port: gs.inputs.WebSocket(f"ws://127.0.0.1:{port}/${{NOT_SET}}?key=sesame"),
        lambda port: gs.outputs.Webhook(f"http://127.0.0.1:{port}/${{NOT_SET}}?key=sesame"),
    ],
)
def test_a_variable_that_is_not_set_does_not_show_the_secret_beside_it(service, connector):
    with tcp_server(lambda connection: None) as port, pytest.raises(gs.Error, match="NOT_SET is not set") as raised:
        start(service, connector(port))
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("rest", ["/?author=a&monkey=b&bypass=c", ":80/@me", "/?pageToken={id}", ":${PORT}/@me"])
def test_other_urls_are_shown(rest):
    assert rest in repr(gs.outputs.Webhook(f"http://127.0.0.1{rest}"))


@pytest.mark.parametrize(
    ("connector", "options"),
    [
        (gs.inputs.Http, {"port": 80, "token": 271828}),
        (gs.inputs.Mqtt, {"topics": "a", "host": "mqtt://me:271828@127.0.0.1"}),
        (gs.outputs.Tcp, {"port": 80, "host": "me:271828@127.0.0.1"}),
        (gs.outputs.Kafka, {"topic": "a", "brokers": "me:271828@127.0.0.1:9092"}),
        (gs.inputs.FeatureLayer, {"url": LAYER.replace("127.0.0.1", "me:271828@${HOST}")}),
    ],
)
def test_a_mistake_does_not_quote_a_secret(connector, options):
    with pytest.raises(gs.Error, match="(token|host|brokers|url): .* should") as raised:
        connector(**options)
    assert "271828" not in str(raised.value)


@pytest.mark.parametrize("mistake", [{"token": "${NOT_SET}"}, {"host": "${NOT_SET}"}, {"tls": True}])
@pytest.mark.parametrize("server", [gs.outputs.WebSocket, gs.outputs.StreamService])
def test_a_mistake_in_guarding_a_server_leaves_the_running_one(service, server, mistake):
    flow, port = service.input(gs.inputs.Tcp(port=free_port()), FIX), free_port()
    flow.output(server(port=port), name="out")
    service.start()
    flow.output(server(port=port, **mistake), name="out")
    with pytest.raises(gs.Error, match="NOT_SET|needs a certificate"):
        service.start()
    assert service.stats().loc["out", "health"] == "connected"


@pytest.mark.parametrize(("source", "scheme"), [(gs.inputs.Poll, "http"), (gs.inputs.WebSocket, "ws")])
@pytest.mark.parametrize(("login", "header"), [("", "Bearer sesame\n"), ("me:sesame@", "Bearer sesame")])
def test_a_header_that_cannot_be_sent_gives_a_message(service, source, scheme, login, header):
    with hook() as (url, _):
        feed = source(url.replace("http://", f"{scheme}://{login}"), headers={"Authorization": header})
        service.input(feed, FIX).output(gs.outputs.Memory(last=1))
        with pytest.raises(gs.Error, match="has a line break") as raised:
            service.start()
    assert "sesame" not in str(raised.value)
