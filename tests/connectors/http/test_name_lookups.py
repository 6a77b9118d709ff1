"""A name server that does not answer is an outage, and a name that it does not know is a mistake."""

import socket
from types import SimpleNamespace

import pytest

import geostreamz as gs
from tests.connectors.wires import health, line, listening, numbers, tcp_server
from tests.scenes import live
from tests.servers import free_port

HOST = "feed.test"
WAIT = {"wait_for_source": True}
LAYER = f"https://{HOST}/arcgis/rest/services/a/FeatureServer/0"
INPUTS = [
    gs.inputs.Tcp(mode="client", host=HOST, port=1, **WAIT),
    gs.inputs.WebSocket(f"wss://{HOST}", **WAIT),
    gs.inputs.Poll(f"https://{HOST}", **WAIT),
    gs.inputs.FeatureLayer(LAYER, **WAIT),
    gs.inputs.Mqtt(host=HOST, topics="a", **WAIT),
]
OUTPUTS = [
    gs.outputs.Tcp(host=HOST, port=1),
    gs.outputs.Udp(host=HOST, port=1),
    gs.outputs.WebSocket(f"wss://{HOST}"),
    gs.outputs.Webhook(f"https://{HOST}"),
    gs.outputs.FeatureLayer(LAYER),
    gs.outputs.Mqtt(host=HOST, topic="a"),
    gs.outputs.Email(host=HOST, sender=f"a@{HOST}", to=f"b@{HOST}", subject="a"),
]


@pytest.fixture
def lookups(monkeypatch):
    """Every name fails with `code`. With None, every name is this machine."""
    state, resolve = SimpleNamespace(code=socket.EAI_AGAIN), socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if state.code:
            raise socket.gaierror(state.code, "no address")
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setenv("no_proxy", "*")
    return state


def start(service, element):
    if element in INPUTS:
        listening(service, element)
    else:
        live(service)[1].output(element, name="feed")
        service.start()


@pytest.mark.parametrize("element", INPUTS + OUTPUTS, ids=lambda element: element.type)
def test_only_a_name_that_is_not_known_fails_the_start(service, lookups, element):
    lookups.code = socket.EAI_NONAME
    with pytest.raises(gs.Error, match="is not known. Check its spelling"):
        start(gs.Service(service.name), element)
    lookups.code = socket.EAI_AGAIN
    start(service, element)
    assert health(service, "feed") == "failed"
    assert "cannot be looked up for now" in service.stats().loc["feed", "last_error"]


def test_the_feed_comes_once_the_name_server_is_back(service, lookups):
    with tcp_server(lambda connection: (connection.sendall(line(1)), connection.recv(1))) as port:
        memory = listening(service, gs.inputs.Tcp(mode="client", host=HOST, port=port, **WAIT))
        lookups.code = None
        assert numbers(memory, 1) == [1]


@pytest.mark.parametrize(
    ("words", "waits"), [("Temporary failure in name resolution", True), ("Name or service not known", False)]
)
def test_kafka_tells_the_two_by_the_words_of_its_library(service, monkeypatch, words, waits):
    kafka = pytest.importorskip("confluent_kafka")
    consumer, codes = kafka.Consumer, kafka.KafkaError

    def unresolved(settings, error_cb):
        error_cb(codes(codes._RESOLVE, f"Failed to resolve '{HOST}:9092': {words}"))
        error_cb(codes(codes._ALL_BROKERS_DOWN))
        return consumer(settings)

    monkeypatch.setattr(kafka, "Consumer", unresolved)
    source = gs.inputs.Kafka(brokers=f"127.0.0.1:{free_port()}", topics="a", group="g", **WAIT)
    if waits:
        listening(service, source)
        assert words in service.stats().loc["feed", "last_error"]
    else:
        with pytest.raises(gs.Error, match="Check its spelling"):
            listening(service, source)
