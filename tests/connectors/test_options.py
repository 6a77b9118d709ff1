"""Options that mean the same in every connector that has them."""

import pytest

import geostreamz as gs
from tests.connectors.wires import fetch, listening
from tests.scenes import FIX, live
from tests.servers import free_port

WITH_A_HOST = [
    (gs.inputs.Tcp, {"mode": "client"}),
    (gs.inputs.Udp, {"allow_anyone": True}),
    (gs.inputs.Http, {"token": "k"}),
    (gs.inputs.Mqtt, {"topics": "a"}),
    (gs.outputs.Tcp, {}),
    (gs.outputs.Udp, {}),
    (gs.outputs.Mqtt, {"topic": "a"}),
    (gs.outputs.Email, {"sender": "a@example.org", "to": "b@example.org", "subject": "Hello"}),
]


def start(service, connector):
    if isinstance(connector, gs.outputs.Output):
        live(service)[1].output(connector)
    else:
        service.input(connector, FIX).output(gs.outputs.Memory(last=1))
    service.start()


@pytest.mark.parametrize("host", ["feed..invalid", ""])
@pytest.mark.parametrize(("model", "options"), WITH_A_HOST)
def test_what_cannot_be_a_host_gives_a_message(service, monkeypatch, model, options, host):
    if model in (gs.inputs.Mqtt, gs.outputs.Mqtt):
        pytest.importorskip("paho.mqtt")
    monkeypatch.setenv("WHERE", host)
    words = f"host: {host!r} is not a host's name or address"
    with pytest.raises(gs.Error, match=words):
        model(host=host, port=free_port(), **options)
    with pytest.raises(gs.Error, match=words):
        start(service, model(host="${WHERE}", port=free_port(), **options))


@pytest.mark.parametrize("model", [gs.inputs.Poll, gs.inputs.Login, gs.outputs.Webhook])
@pytest.mark.parametrize("url", ["http://feed..invalid/", "feed.invalid/ships"])
def test_what_cannot_be_a_url_is_refused_at_once(model, url):
    with pytest.raises(gs.Error, match="url: the URL should begin with http:// or https://, and a host"):
        model(url)


@pytest.mark.parametrize("model", [gs.inputs.WebSocket, gs.outputs.WebSocket])
def test_a_server_takes_no_headers(model):
    with pytest.raises(gs.Error, match="'headers' is for a client"):
        model(port=8765, headers={"Accept": "*/*"})


@pytest.mark.parametrize("model", [gs.inputs.Folder, gs.inputs.Archive])
def test_a_pattern_holds_no_folder(model):
    with pytest.raises(gs.Error, match="pattern: 'day/a.csv' should match a file's name alone"):
        model("days", pattern="day/a.csv")


@pytest.mark.parametrize("host", ["127.0.0.1", "${WHERE}"])
def test_a_local_listener_answers_only_under_a_local_name(service, monkeypatch, host):
    monkeypatch.setenv("WHERE", "127.0.0.1")
    listening(service, gs.inputs.Http(host=host, port=(port := free_port())))
    assert fetch(f"http://127.0.0.1:{port}/", headers={"Host": "maps.example.org"})[0] == 403
    assert fetch(f"http://127.0.0.1:{port}/")[0] == 405
