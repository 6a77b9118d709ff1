"""Connections and large messages are bounded for the process, on every listener."""

import contextlib
import gzip
import json
import random
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

import geostreamz as gs
from geostreamz.connectors.http import request_bodies
from geostreamz.connectors.net import connections
from geostreamz.connectors.net.budget import BUDGET, LONGEST_MESSAGE, SMALL_MESSAGE, Budget, BudgetClaim
from tests.benchmarks import listeners
from tests.connectors.wires import Socket, connect, fetch, line, listening, numbers
from tests.scenes import FIX, fix, live, until
from tests.servers import certificates, free_port


@pytest.fixture
def few_files(monkeypatch):
    """The process may have 10 connections."""
    monkeypatch.setattr(connections, "MOST_IN_A_PROCESS", 10)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as made:
        yield made


@contextlib.contextmanager
def budget_taken(outside=3):
    """Hold all but a small message's worth, and so many of the places outside the budget."""
    sizes = [4 * LONGEST_MESSAGE] * outside + [LONGEST_MESSAGE >> halved for halved in range(10)]
    claims = [BudgetClaim() for _ in sizes]
    try:
        for claim, size in zip(claims, sizes, strict=True):
            if granted := BUDGET.grow(claim, size):
                granted.result(30)  # so nothing that came before has kept any
        yield
    finally:
        for claim in claims:
            BUDGET.release(claim)


def send(kind, port, data):
    if kind is gs.inputs.Http:
        assert fetch(f"http://127.0.0.1:{port}", data)[0] == 200
    elif kind is gs.inputs.Tcp:
        with connect(port) as sender:
            sender.sendall(data)
    else:
        with Socket(f"ws://127.0.0.1:{port}") as sender:
            sender.send(data.decode())


def large(n):
    return line(n, id="a" * 2_000_000)


def is_closed(connection):
    connection.setblocking(False)
    try:
        return not connection.recv(1)
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


INPUTS = pytest.mark.parametrize("kind", [gs.inputs.Http, gs.inputs.Tcp, gs.inputs.WebSocket])


@pytest.mark.slow
def test_with_1024_files_a_post_gets_past_1100_idle_connections_and_the_log_stays_short():
    connections.raise_file_limit()
    taken, logged = listeners.past_idle_connections("http")
    assert taken != "not within 15 s"
    assert logged < 2_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        (gs.inputs.Tcp, b""),
        (gs.inputs.WebSocket, b"GET / HT"),
        (gs.inputs.Http, b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"),
    ],
)
def test_idle_connections_make_way_for_a_sender(service, few_files, stack, kind, start):
    memory = listening(service, kind(port=(port := free_port())))
    idle = [stack.enter_context(connect(port)) for _ in range(12)]
    for connection in idle:
        connection.sendall(start)
    send(kind, port, line(1))
    assert numbers(memory, 1) == [1]
    until(lambda: sum(map(is_closed, idle)) == 3)
    assert any("10 connections are open" in notice for notice in service.notices())


@pytest.mark.slow
def test_connections_that_never_begin_tls_make_way(service, few_files, stack, tmp_path):
    listener, client = certificates(tmp_path)
    listening(service, gs.inputs.Http(port=(port := free_port()), tls=listener))
    idle = [stack.enter_context(connect(port)) for _ in range(10)]
    assert (
        fetch(f"https://127.0.0.1:{port}", line(1), context=ssl.create_default_context(cafile=client["ca"]))[0] == 200
    )
    until(lambda: is_closed(idle[0]))


@pytest.mark.slow
def test_subscribers_stay_and_a_full_listener_does_not_shut_the_others(service, few_files, stack, folder, monkeypatch):
    monkeypatch.setattr(connections, "SECONDS_FOR_A_PLACE", 1.5)
    port, stream_port = free_port(), free_port()
    flow = service.input(gs.inputs.Http(port=port), FIX)
    flow.output(gs.outputs.StreamService(port=stream_port))
    service.start()
    subscribers = [stack.enter_context(Socket(f"ws://127.0.0.1:{stream_port}/subscribe")) for _ in range(10)]
    assert stack.enter_context(connect(stream_port)).recv(1) == b""
    send(gs.inputs.Http, port, line(1))
    assert [subscriber.receive()["attributes"]["n"] for subscriber in subscribers] == [1] * 10
    assert fetch(stack.enter_context(gs.serve(folder, port=0)).url + "/services")[0] == 401


@pytest.mark.slow
def test_a_sender_that_has_spoken_outlasts_those_that_have_not(service, few_files, stack):
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port())))
    (tracker := stack.enter_context(connect(port))).sendall(line(1))
    numbers(memory, 1)
    idle = [stack.enter_context(connect(port)) for _ in range(10)]
    until(lambda: is_closed(idle[0]))
    tracker.sendall(line(2))
    assert numbers(memory, 2) == [1, 2]


@INPUTS
def test_a_large_message_waits_for_the_budget_and_small_ones_pass(service, kind):
    memory = listening(service, kind(port=(port := free_port())))
    with ThreadPoolExecutor(6) as pool:
        with budget_taken():
            sent = [pool.submit(send, kind, port, large(n)) for n in range(1, 7)]
            until(lambda: BUDGET.is_wanted)
            send(kind, port, line(0))
            assert numbers(memory, 1) == [0]
        assert sorted(numbers(memory, 7)) == list(range(7))
        assert [future.exception() for future in sent] == [None] * 6
    with budget_taken():
        pass


def test_posts_of_middling_size_wait_for_the_budget_too(service):
    memory = listening(service, gs.inputs.Http(port=(port := free_port())))
    with ThreadPoolExecutor(20) as pool:
        with budget_taken():
            sent = [pool.submit(send, gs.inputs.Http, port, line(n, id="a" * 240_000)) for n in range(20)]
            until(lambda: BUDGET.is_wanted)
            send(gs.inputs.Http, port, line(20))
            assert numbers(memory, 1) == [20]
        assert [future.exception() for future in sent] == [None] * 20
    assert sorted(numbers(memory, 21)) == list(range(21))


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        (gs.inputs.Http, b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nf00000\r\n"),
        (gs.inputs.Http, b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 16000000\r\n\r\n"),
        (gs.inputs.Tcp, b""),
    ],
)
def test_slow_senders_hold_only_what_they_have_sent(service, stack, monkeypatch, kind, start):
    sizes, grow = {}, BUDGET.grow
    monkeypatch.setattr(BUDGET, "grow", lambda claim, size: sizes.update({claim: size}) or grow(claim, size))
    memory = listening(service, kind(port=(port := free_port())))
    for _ in range(8):
        stack.enter_context(connect(port)).sendall(start + large(0)[:400_000])
    until(lambda: list(sizes.values()) == [400_000] * 8)
    assert not BUDGET.is_wanted
    send(kind, port, large(1))
    assert numbers(memory, 1) == [1]


@pytest.mark.parametrize("seed", range(20))
def test_messages_in_any_order_all_end_and_stay_within_the_budget(seed):
    chance, budget, most = random.Random(seed), Budget(1 << 20, most_outside=2), 600_000
    lengths = {BudgetClaim(): chance.randrange(1, most) for _ in range(40)}
    held, asked = dict.fromkeys(lengths, 0), {}
    while lengths:
        for claim, (granted, size) in list(asked.items()):
            if granted is None or granted.done():
                held[claim] = size
                del asked[claim]
        assert sum(size for size in held.values() if size > SMALL_MESSAGE) <= (1 << 20) + 2 * most
        claim = chance.choice([length for length in lengths if length not in asked])  # which raises if all of them wait
        if held[claim] == lengths[claim]:
            budget.release(claim)
            del lengths[claim], held[claim]
        else:
            size = min(held[claim] + chance.randrange(1, 60_000), lengths[claim])
            asked[claim] = budget.grow(claim, size), size
    assert not budget.is_wanted


def test_a_post_that_waits_too_long_gets_503_however_small_it_is_packed(service, folder, monkeypatch):
    monkeypatch.setattr(request_bodies, "SECONDS_FOR_THE_BUDGET", 0.05)
    service = gs.Service("bounds")
    memory = listening(service, gs.inputs.Http(port=(port := free_port())))
    with gs.serve(folder, port=0) as server:
        headers = {"Content-Encoding": "gzip", "Authorization": f"Bearer {server.token}"}
        urls = f"http://127.0.0.1:{port}", f"{server.url}/services/bounds/inputs/feed/events"
        with budget_taken():
            assert [fetch(url, gzip.compress(large(1)), headers)[0] for url in urls] == [503, 503]
        assert [fetch(url, gzip.compress(large(2)), headers)[0] for url in urls] == [200, 200]
    service.stop()
    assert (numbers(memory, 2), len(service.rejects())) == ([2, 2], 0)


def test_senders_that_stop_in_a_large_line_are_dropped_for_one_that_waits(service, stack, monkeypatch):
    monkeypatch.setattr(connections, "SECONDS_FOR_A_LARGE_MESSAGE", 0.2)
    memory = listening(service, gs.inputs.Tcp(port=(port := free_port())))
    stalled = [stack.enter_context(connect(port)) for _ in range(5)]
    with budget_taken(outside=0):
        for connection in stalled:
            connection.sendall(large(0)[:100_000])
        until(lambda: any(map(is_closed, stalled)))
    until(lambda: len(service.rejects()))
    assert any("in the middle of a large message" in notice for notice in service.notices())
    service.stop()
    with budget_taken():
        assert not len(memory.to_pandas())


def test_what_subscribers_have_yet_to_take_is_bounded_in_all(service, stack, monkeypatch):
    monkeypatch.setattr(connections, "MOST_UNSENT_IN_ALL", 8 << 20)
    stream, flow = live(service)
    flow.output(gs.outputs.Tcp(mode="server", port=(port := free_port())))
    service.start()
    for _ in range(3):
        (slow := stack.enter_context(socket.socket())).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", port))
    lines = stack.enter_context(stack.enter_context(connect(port)).makefile("rb"))
    until(lambda: stream.emit(fix(0)) or select.select([lines], [], [], 0.05)[0])
    for n in range(1, 15):  # 14 MB, of the 32 MB that one alone may be behind
        stream.emit(fix(n, n=n, id="a" * 1_000_000))
        until(lambda n=n: json.loads(lines.readline())["n"] == n)
    assert any("did not keep up" in notice for notice in service.notices())
