import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import geostreamz as gs
from geostreamz.runtime.queues import spill_queue
from geostreamz.runtime.sources.live import live_source
from tests.connectors import test_mqtt as mqtt
from tests.connectors.brokers import Mosquitto, is_open
from tests.connectors.pulled import ROW
from tests.connectors.test_restarts import disk  # noqa: F401
from tests.connectors.wires import Socket, connect, fetch, health, line, listening, numbers
from tests.scenes import FIX, until
from tests.servers import free_port

NARROW = gs.Definition("narrow", fields={"n": "long", "label": {"type": "string", "column": "id"}})


@pytest.fixture
def other(service):
    made = gs.Service(f"{service.name} too")
    yield made
    made.stop(drain=False)


def send(model, port, data):
    if model is gs.inputs.Http:
        assert fetch(f"http://127.0.0.1:{port}", data)[0] == 200
    elif model is gs.inputs.WebSocket:
        with Socket(f"ws://127.0.0.1:{port}") as client:
            client.send(data.decode())
    else:
        with connect(port) if model is gs.inputs.Tcp else socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(data, ("127.0.0.1", port))


@pytest.mark.parametrize("model", [gs.inputs.Http, gs.inputs.Tcp, gs.inputs.Udp, gs.inputs.WebSocket])
def test_a_listener_serves_each_service_by_its_own_definition_until_the_last_stops(service, other, model):
    first = listening(service, model(port=(port := free_port())), NARROW)
    second = listening(other, model(port=port, max_ahead="1h"))
    send(model, port, line(1))
    assert (numbers(first, 1), numbers(second, 1), health(other, "feed")) == ([1], [1], "connected")
    assert (first.to_pandas()["label"][0], second.to_pandas()["x"][0]) == ("a", 0.5)
    service.stop()
    send(model, port, line(2))
    assert (numbers(second, 2), numbers(first, 1)) == ([1, 2], [1])
    other.stop()
    assert not is_open(port)
    third = listening(service, model(port=port, format="csv"))
    send(model, port, b"id,t,x,y,n\na,2024-01-01,0,0,3\n")
    assert numbers(third, 1) == [3]


def test_csv_is_read_by_its_header_for_each_definition(service, other):
    source = gs.inputs.Tcp(port=(port := free_port()), format="csv")
    first, second = listening(service, source, NARROW), listening(other, source)
    send(gs.inputs.Tcp, port, b"x,y,n,t,id\n3,4,1,2024-01-01,a\n")
    assert (numbers(first, 1), numbers(second, 1), second.to_pandas()["y"][0]) == ([1], [1], 4)


def test_an_edit_to_an_unequal_input_fails_and_both_go_on(service, other):
    source = gs.inputs.Http(port=(port := free_port()))
    first, second = listening(service, source), listening(other, source)
    with pytest.raises(gs.Error, match=f"port {port} is in use"):
        listening(gs.Service(service.name), source.copy(path="/other"))
    send(gs.inputs.Http, port, line(1))
    assert (numbers(first, 1), numbers(second, 1)) == ([1], [1])


def test_the_answer_waits_until_every_journal_has_the_events(service, folder, disk):  # noqa: F811
    source = gs.inputs.Http(port=(port := free_port()))
    first, kept = listening(service, source), gs.Service(f"{service.name} kept", state="state")
    second = listening(kept, source)
    with ThreadPoolExecutor(1) as pool:
        try:
            disk.full = True
            answer = pool.submit(fetch, f"http://127.0.0.1:{port}", line(1))
            assert numbers(first, 1) == [1]
            assert disk.refused.wait(30)
            assert fetch(f"http://127.0.0.1:{port}/elsewhere", b"")[0] == 404  # the listener has had its turn
            assert not answer.done()
            disk.full = False
            assert (answer.result()[0], numbers(second, 1)) == (200, [1])
        finally:
            kept.stop(drain=False)


@pytest.mark.parametrize("stuck", ["step", "output"])
def test_a_service_that_is_stuck_holds_up_no_other(service, other, monkeypatch, stuck):
    for module in (spill_queue, live_source):
        monkeypatch.setattr(module, "QUEUE_ROWS", 25_000)
    source, go_on, count = gs.inputs.Http(port=(port := free_port())), threading.Event(), 120_000
    flow = other.input(source, NARROW)
    if stuck == "step":
        flow = flow.apply(lambda rows: go_on.wait() and rows, adds={})
    else:
        flow.to_streamz().sink(lambda _: go_on.wait())
    slow = flow.output(gs.outputs.Memory(last=count))
    try:
        other.start()
        quick = listening(service, source, NARROW)
        for start in range(0, count, 10_000):
            send(gs.inputs.Http, port, b"".join(b'{"n":%d}\n' % n for n in range(start, start + 10_000)))
        assert numbers(quick, count) == list(range(count))
    finally:
        go_on.set()
    assert numbers(slow, count) == list(range(count))


@pytest.mark.server
def test_one_client_id_is_one_connection(service, other, tmp_path):
    broker = Mosquitto(tmp_path)
    try:
        source = gs.inputs.Mqtt(topics="bus", client_id="depot", **broker.login)
        first = listening(service, source, FIX)
        with pytest.raises(gs.Error, match="another running input connects under it"):
            listening(other, source.copy(topics="tram"))
        second = listening(gs.Service(other.name), source, NARROW)
        mqtt.send(broker, "bus", *range(50))
        assert numbers(first, 50) == numbers(second, 50) == list(range(50))
        assert service.notices() == []
    finally:
        broker.stop()


def test_a_file_goes_when_every_service_has_read_it(service, other, folder, monkeypatch):
    monkeypatch.setattr(live_source, "QUEUE_ROWS", 1)
    (inbox := folder / "in").mkdir()
    source = gs.inputs.Folder("in", every="5ms", settle="10ms", delete=True)
    first, second = listening(service, source, ROW), listening(other, source, NARROW)
    other.pause()
    other.push("feed", {"n": 0})  # which fills its queue
    (inbox / "a.csv").write_text("id,n\na,1\n")
    assert numbers(first, 1) == [1]
    (inbox / "b.csv").write_text("id,n\nb,2\n")
    assert numbers(first, 2) == [1, 2]
    assert (inbox / "a.csv").exists()
    other.resume()
    until(lambda: not list(inbox.iterdir()))
    (inbox / "a.csv").write_text("id,n\na,1\n")
    assert (numbers(first, 3), numbers(second, 4)) == ([1, 2, 1], [0, 1, 2, 1])
