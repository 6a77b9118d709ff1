"""Secrets as people write them, which must be neither shown nor saved."""

import pytest

import geostreamz as gs
from tests.connectors.test_webhook import hook
from tests.scenes import FIX
from tests.servers import free_port

NAMES = ["accessToken", "clientSecret", "subscriptionKey", "X-Amz-Signature", "sslpassword", "auth", "appid", "jwt"]


@pytest.mark.parametrize(
    "connector",
    [
        *(gs.outputs.Webhook(f"http://127.0.0.1/?{name}=sesame") for name in NAMES),
        gs.outputs.Webhook("http://127.0.0.1/", headers={"X-Auth": "sesame"}),
        gs.outputs.Webhook("http://sesame@127.0.0.1/"),
        gs.outputs.PostGIS(url="postgresql://fleet:open/sesame@127.0.0.1/gis", table="t"),
        gs.inputs.WebSocket("ws://127.0.0.1/", subscribe='{"APIKey": "sesame"}'),
    ],
)
def test_a_literal_secret_is_neither_shown_nor_saved(service, folder, connector):
    if isinstance(connector, gs.outputs.Sender):
        service.input(gs.inputs.Tcp(port=5565), FIX).output(connector)
    else:
        service.input(connector, FIX)
    with pytest.raises(gs.Error, match="secret") as raised:
        service.save(folder / "service.yaml")
    assert "sesame" not in f"{connector!r} {service!r} {raised.value}"


@pytest.mark.parametrize("rest", ["/?author=a&monkey=b&bypass=c", ":80/@me", "/?pageToken={id}", ":${PORT}/@me"])
def test_other_urls_are_shown(rest):
    assert rest in repr(gs.outputs.Webhook(f"http://127.0.0.1{rest}"))


@pytest.mark.parametrize(
    ("connector", "options"),
    [
        (gs.inputs.Http, {"port": 80, "token": 271828}),
        (gs.inputs.Mqtt, {"topics": "a", "host": "mqtt://me:271828@127.0.0.1"}),
        (gs.outputs.Tcp, {"port": 80, "host": "me:271828@127.0.0.1"}),
    ],
)
def test_a_mistake_does_not_quote_a_secret(connector, options):
    with pytest.raises(gs.Error, match="(token|host): it should be") as raised:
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
