"""MQTT over WebSocket, against Mosquitto."""

import pytest
from aiohttp import web

import geostreamz as gs
from tests.connectors.brokers import PASSWORD, Mosquitto, arrived, listen, trouble
from tests.scenes import fix, live, stored, until
from tests.servers import web_server

pytest.importorskip("paho.mqtt.client")


@pytest.fixture
def broker(tmp_path, service):
    started = Mosquitto(tmp_path, websockets=True)
    yield started
    service.stop(drain=False)
    started.stop()


def access(broker, scheme):
    login = {"url": broker.urls[scheme], "username": "fleet", "password": PASSWORD}
    return login | ({"tls": broker.tls} if scheme == "wss" else {})


@pytest.mark.server
@pytest.mark.parametrize(("scheme", "version", "qos"), [("ws", "3.1.1", 1), ("wss", "5", 1), ("ws", "5", 0)])
def test_a_burst_arrives_whole_and_in_order(service, broker, scheme, version, qos):
    options = access(broker, scheme) | {"version": version, "qos": qos}
    rows = listen(service, gs.inputs.Mqtt(topics="a", **options))
    sent = [fix(n, n=n, id="v" * (20_000 if n == 7 else 1)) for n in range(500)]
    stored(sender := gs.Service("sender", state=False), sent).output(gs.outputs.Mqtt(topic="a", **options))
    sender.run()
    assert arrived(rows, 500)[["n", "id"]].to_numpy().tolist() == [[row["n"], row["id"]] for row in sent]


@pytest.mark.server
def test_a_message_larger_than_the_sockets_buffer_is_sent_whole(service, broker):
    rows = listen(service, gs.inputs.Mqtt(topics="a", **broker.login))
    sent = [fix(0, id="v" * 8_000_000), fix(1, id="next")]
    output = gs.outputs.Mqtt(topic="a", **access(broker, "ws"))
    stored(sender := gs.Service("sender", state=False), sent).output(output)
    sender.run()
    assert arrived(rows, 2)["id"].str.len().tolist() == [8_000_000, 4]
    assert sender.stats()["last_error"].isna().all()


@pytest.mark.server
def test_both_ends_connect_again_after_the_broker_restarts(service, broker):
    stream, flow = live(service)
    flow.output(gs.outputs.Mqtt(topic="a", **access(broker, "ws")))
    rows = listen(service, gs.inputs.Mqtt(topics="a", **access(broker, "ws")))
    broker.stop()
    until(lambda: trouble(service, "feed"))
    stream.emit(fix(1, n=1))
    broker.start()
    assert arrived(rows, 1)["n"].tolist() == [1]


@pytest.mark.server
def test_mistakes_fail_the_start(broker):
    for changes, words in (
        ({"tls": None}, "certificate .* is not trusted"),
        ({"password": "wrong"}, "Check 'username' and 'password'"),
        ({"url": f"wss://127.0.0.1:{broker.tls_port}/mqtt"}, "did not accept a WebSocket"),
    ):
        with pytest.raises(gs.Error, match=words):
            gs.inputs.Mqtt(topics="a", **access(broker, "wss") | changes).sample()
    plain = access(broker, "ws") | {"url": f"mqtt://127.0.0.1:{broker.port}"}
    with pytest.raises(gs.Error, match="none came in time"):
        gs.inputs.Mqtt(topics="a", **plain).sample(timeout="10ms")


def test_the_path_and_the_query_are_sent_and_a_signature_is_not_shown():
    asked = []

    async def refuse(request):
        asked.append((request.raw_path, request.headers["Sec-WebSocket-Protocol"]))
        return web.Response(status=404)

    with web_server(refuse) as url:
        source = gs.inputs.Mqtt(url=f"{url.replace('http', 'ws')}/iot/a b?X-Amz-Signature=sesame", topics="a")
        with pytest.raises(gs.Error, match="Check the URL's scheme, port and path") as raised:
            source.sample()
    assert asked == [("/iot/a%20b?X-Amz-Signature=sesame", "mqtt")]
    assert "sesame" not in str(raised.value) + repr(source)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "give 'host' and perhaps 'port', or else 'url'"),
        ({"url": "ws://broker.invalid", "port": 1}, "or else 'url'"),
        ({"host": "wss://broker.invalid/mqtt"}, "Give a URL as 'url'"),
        ({"url": "https://broker.invalid"}, "should begin with wss://"),
        ({"url": "ws://broker.invalid", "tls": True}, "ws:// is without TLS"),
        ({"url": "mqtt://broker.invalid/fleet"}, "only a WebSocket has a path"),
        ({"url": "wss://me:sesame@broker.invalid"}, "a login goes in 'username'"),
        ({"url": "ws://broker.invalid", "password": "sesame"}, "unencrypted. Use wss://"),
    ],
)
def test_options_that_do_not_fit(options, words):
    with pytest.raises(gs.Error, match=words) as raised:
        gs.inputs.Mqtt(topics="a", **options)
    assert "sesame" not in str(raised.value)
