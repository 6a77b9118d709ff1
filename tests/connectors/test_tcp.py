"""The tcp and udp connectors, and the reconnecting and stalls that all clients share."""

import contextlib
import queue
import random
import socket
import threading

import pytest

import geostreamz as gs
from tests.connectors.wires import connect, fetch, health, line, listening, numbers, reasons, tcp_server
from tests.scenes import FIX, counts, fix, live, stored, until
from tests.servers import certificates, free_port


def test_lines_are_read_wherever_the_packets_cut_them(service):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port())))
    data, chance = b"".join(line(n, id="Ærø") for n in range(2_000)), random.Random(1)
    with connect(port) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data:
            data = data[connection.send(data[: chance.choice([1, 7, 300, 5_000])]) :]
    assert numbers(memory, 2_000) == list(range(2_000))


def test_a_bad_a_long_and_a_cut_off_line_are_rejects(service):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port())))
    with connect(port) as connection:
        connection.sendall(line(1) + b"\xff{\n" + line(2) + b"x" * (20 << 20) + b"\n" + line(3) + line(4)[:30])
    assert "longer than 16 MB" in reasons(service, 3)[1]
    with connect(port) as connection:
        connection.sendall(line(5).strip())
    assert numbers(memory, 4) == [1, 2, 3, 5]


def test_half_a_csv_line_never_passes_for_a_whole_one(service):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port()), format="csv"))
    with connect(port) as connection:
        connection.sendall(b"id,t,x,y,n\na,2024-01-01,0,0,1234\na,2024-01-01,0,0,12")
    assert reasons(service, 1) == ["the connection ended in the middle of this record."]
    assert numbers(memory, 1) == [1234]


def test_a_browsers_request_and_a_wrong_token_bring_in_nothing(service):
    port, guarded = free_port(), free_port()
    flows = [
        service.input(source, FIX) for source in (gs.inputs.Tcp(port=port), gs.inputs.Tcp(port=guarded, token="k"))
    ]
    memory = flows[0].merge(flows[1]).output(gs.outputs.Memory(last=9))
    service.start()
    with contextlib.suppress(OSError):
        fetch(f"http://127.0.0.1:{port}/", b"\n" + line(1))
    for greeting, n in ((b"x\n", 2), (b"k\r\n", 3)):
        with connect(guarded) as connection:
            connection.sendall(greeting + line(n))
    until(lambda: sum("turned away" in notice for notice in service.notices()) == 2)
    assert numbers(memory, 1) == [3]


def test_a_silent_socket_shows_as_stalled_reconnects_and_subscribes_again(service, monkeypatch):
    monkeypatch.setenv("KEY", "k1")
    greetings, wake = [], threading.Event()

    def serve(connection):
        greetings.append(connection.makefile("rb").readline())
        if wake.is_set():
            connection.sendall(line(1))
        connection.recv(1)

    with tcp_server(serve) as port:
        source = gs.inputs.Tcp(port=port, mode="client", subscribe="LOGIN ${KEY}", stall_after="100ms")
        memory = listening(service, source)
        until(lambda: len(greetings) >= 2 and health(service, "feed") == "stalled")
        assert service.stats().loc["feed", "last_error"] == "nothing has come for 100ms."
        wake.set()
        assert numbers(memory, 1)[0] == 1
    assert set(greetings) == {b"LOGIN k1\n"}


def test_an_outage_is_one_gap_and_the_client_comes_back(service):
    port, lines = free_port(), queue.SimpleQueue()

    def serve(connection):
        connection.sendall(lines.get())
        connection.recv(1)

    flow = service.input(gs.inputs.Tcp(port=port, mode="client"), FIX, name="feed")
    memory, gaps = flow.output(gs.outputs.Memory(last=999), name="all"), gs.outputs.Memory(last=999)
    flow.track_gap(after="1h").output(gaps, name="gaps")
    with pytest.raises(gs.Error, match=f"input feed: the connection to 127.0.0.1:{port} failed: Connection refused"):
        service.start()
    lines.put(b"".join(line(n, id=str(n)) for n in range(500)))
    with tcp_server(serve, port):
        service.start()
        numbers(memory, 500)
    until(lambda: health(service, "feed") == "failed" and len(gaps.to_pandas()))
    lines.put(line(500))
    with tcp_server(serve, port):
        assert numbers(memory, 501)[-1] == 500
        assert health(service, "feed") == "connected"
        until(lambda: len(gaps.to_pandas()) >= 2)
    assert gaps.to_pandas()["trackId"].isna().all()
    assert gaps.to_pandas()["gap"].tolist()[:2] == [True, False]


def test_a_client_can_wait_for_its_source(service):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port()), mode="client", wait_for_source=True))
    assert health(service, "feed") == "failed"
    with tcp_server(lambda connection: (connection.sendall(line(1)), connection.recv(1)), port):
        assert numbers(memory, 1) == [1]


@pytest.mark.parametrize("format", ["jsonl", "csv", "json"])
def test_one_service_sends_to_another_over_tls(service, folder, format):
    (listener, client), port = certificates(folder), free_port()
    memory = listening(service, gs.inputs.Tcp(port=port, format=format, token="k", tls=listener))
    sender = gs.Service(f"{service.name} sender")
    flow = stored(sender, [fix(n, n=n, id='a "b",\nc') for n in range(2_500)])
    flow.output(gs.outputs.Tcp(port=port, format=format, token="k", tls=True))
    with pytest.raises(gs.Error, match="is not trusted"):
        sender.run()
    flow.output(gs.outputs.Tcp(port=port, format=format, token="k", tls=client))
    sender.run()
    assert numbers(memory, 2_500) == list(range(2_500))
    assert set(memory.to_pandas()["id"]) == {'a "b",\nc'}


def test_the_output_waits_out_a_restart_of_its_server(service):
    port, got = free_port(), []
    stream, flow = live(service)
    flow.output(gs.outputs.Tcp(port=port, format="csv"), name="out")

    def serve(connection):
        for text in connection.makefile():
            got.append(text.strip().rpartition(",")[2])

    with tcp_server(serve, port):
        service.start()
        stream.emit(fix(1, n=1))
        until(lambda: len(got) == 2)
    until(lambda: health(service, "out") == "failed")
    stream.emit([fix(2, n=2), fix(3, n=3)])
    with tcp_server(serve, port):
        until(lambda: len(got) == 5)
    assert got == ["n", "1", "n", "2", "3"]


def test_datagrams_come_and_go(service):
    memory = listening(service, gs.inputs.Udp(port=(port := free_port())))
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for datagram in (line(0).strip(), line(9)[:15], line(1) + line(2)):
            sender.sendto(datagram, ("127.0.0.1", port))
    other = gs.Service(f"{service.name} sender")
    stored(other, [fix(3, n=3), fix(4, id="x" * 70_000), fix(5, n=4)]).output(gs.outputs.Udp(port=port), name="out")
    other.run()
    assert numbers(memory, 5) == [0, 1, 2, 3, 4]
    assert counts(service, "feed")[4] == 1
    assert "too long for a datagram" in other.rejects()["reason"][0]
    with pytest.raises(gs.Error, match="is in use"):
        listening(other, gs.inputs.Udp(port=port, format="csv"))


def test_datagrams_that_are_lost_to_a_full_queue_are_counted(service):
    memory = listening(service, gs.inputs.Udp(port=(port := free_port())))
    service.pause()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:

        def is_losing():
            sender.sendto(b'{"id":"a","t":1}\n' * 3_000, ("127.0.0.1", port))
            return any("being lost" in notice for notice in service.notices())

        until(is_losing)
    service.resume()
    assert "UDP cannot make a sender wait" in reasons(service, 1)[0]
    until(lambda: len(memory.to_pandas()) >= 100_000)


def test_the_output_serves_each_client_that_has_the_token(service):
    stream, flow = live(service)
    flow.output(gs.outputs.Tcp(port=(port := free_port()), mode="server", format="csv", token="k"))
    service.start()
    with connect(port) as first, connect(port) as second, connect(port) as stranger:
        for client, token in ((first, b"k\n"), (second, b"k\n"), (stranger, b"no\n")):
            client.sendall(token)
        assert stranger.recv(1) == b""
        stream.emit([fix(1, n=1), fix(2, n=2)])
        service.stop()
        for client in (first, second):
            with client.makefile() as lines:
                assert [text.strip().rpartition(",")[2] for text in lines] == ["n", "1", "2"]
    with pytest.raises(gs.Error, match="anyone who can reach"):
        gs.outputs.Tcp(port=port, mode="server", host="0.0.0.0")


def test_a_client_that_reads_nothing_does_not_hold_up_the_output(service, caplog):
    stream, flow = live(service)
    flow.output(gs.outputs.Tcp(port=(port := free_port()), mode="server", timeout="200ms"), name="out")
    service.start()
    with connect(port):
        stream.emit([fix(n, n=n, id="x" * 10_000) for n in range(3_000)])
        until(lambda: counts(service, "out")[-1] == 3_000)
    assert "did not keep up" in caplog.text
