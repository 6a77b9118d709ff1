"""Events over sockets: in through a geofence to a file, with the default state folder, and out to other systems.

A floor receives each message, decodes its JSON and answers it, or encodes each event and sends it.
"""

import contextlib
import http.client
import json
import multiprocessing
import os
import shutil
import socket
import socketserver
import threading
import time
from functools import partial
from itertools import count as numbers
from pathlib import Path

import streamz
from aiohttp import web

import geostreamz as gs
from tests.benchmarks.wide import far_end
from tests.benchmarks.wide.case import AIS, Case, districts, run, ships
from tests.connectors.brokers import MockCluster, Mosquitto, is_open
from tests.scenes import until
from tests.servers import free_port, web_server


def messages_of(count, each):
    """Return so many events as JSON Lines, `each` to a message."""
    lines = ships(count).to_json(orient="records", lines=True, date_format="iso").encode().splitlines()
    return [b"\n".join(lines[start : start + each]) for start in range(0, count, each)]


class Counter:
    """The events that a floor has decoded."""

    def __init__(self):
        self._count, self._wanted, self._done = 0, 0, threading.Event()

    def decode(self, message):
        self._count += len([json.loads(line) for line in message.splitlines()])
        if self._count >= self._wanted:
            self._done.set()

    def after(self, send, count):
        self._wanted += count
        self._done.clear()
        send()
        assert self._done.wait(60)


@contextlib.contextmanager
def geofencing(source, count):
    """Give a function that makes a job of a sender: it sends, and waits until all the events have reached the file."""
    service, turns = gs.Service("wide"), numbers(1)
    service.input(source, AIS, name="in").geofence(districts()).output(gs.outputs.File("transitions.csv"))
    service.start()

    def job(send):
        wanted = next(turns) * count
        send()
        service.flush()
        while (stats := service.stats()).loc["in", "in"] < wanted:
            time.sleep(0.1)
            service.flush()
        assert not stats["rejected"].any(), service.rejects()

    try:
        yield lambda send: partial(job, send)
    finally:
        service.stop()


def by_http(clients, each, count):
    messages, port, counter = messages_of(count, each), free_port(), Counter()

    async def answer(request):
        counter.decode(await request.read())
        return web.json_response({"received": 1})

    with (
        far_end.another_process() as call,
        geofencing(gs.inputs.Http(port=port), count) as ours,
        web_server(answer) as url,
    ):
        post = partial(call, far_end.post)
        yield ours(partial(post, port, messages, clients)), partial(post, int(url.split(":")[2]), messages, clients)


def by_websocket(count):
    messages, port, counter = messages_of(count, 1), free_port(), Counter()

    async def answer(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        async for message in connection:
            counter.decode(message.data)
        return connection

    source = gs.inputs.WebSocket(port=port)
    with far_end.another_process() as call, geofencing(source, count) as ours, web_server(answer) as url:
        send = partial(call, far_end.send_websocket)
        floor = partial(send, int(url.split(":")[2]), messages)
        yield ours(partial(send, port, messages)), partial(counter.after, floor, count)


def by_socket(kind, each, count):
    messages, port, counter = messages_of(count, each), free_port(), Counter()

    class Lines(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                counter.decode(line)

    class Datagrams(socketserver.BaseRequestHandler):
        def handle(self):
            counter.decode(self.request[0])

    source, send, server = {
        "tcp": (
            gs.inputs.Tcp(port=port, format="jsonl"),
            far_end.send_tcp,
            partial(socketserver.TCPServer, RequestHandlerClass=Lines),
        ),
        "udp": (
            gs.inputs.Udp(port=port, format="json"),
            far_end.send_udp,
            partial(socketserver.UDPServer, RequestHandlerClass=Datagrams),
        ),
    }[kind]
    with far_end.another_process() as call, geofencing(source, count) as ours, server(("127.0.0.1", 0)) as bare:
        bare.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        threading.Thread(target=bare.serve_forever, daemon=True).start()
        floor = partial(call, send, bare.server_address[1], messages)
        yield ours(partial(call, send, port, messages)), partial(counter.after, floor, count)
        bare.shutdown()


@contextlib.contextmanager
def mosquitto():
    """Give a broker, and a paho client that is connected to it."""
    from paho.mqtt.client import CallbackAPIVersion, Client

    broker, client = Mosquitto(Path.cwd()), Client(CallbackAPIVersion.VERSION2)
    client.username_pw_set(broker.login["username"], broker.login["password"])
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    try:
        yield broker, client
    finally:
        client.disconnect()
        broker.stop()


def by_mqtt(count):
    messages, counter, subscribed = messages_of(count, 1), Counter(), threading.Event()
    with mosquitto() as (broker, client), far_end.another_process() as call:
        client.on_message = lambda client, data, message: counter.decode(message.payload)
        client.on_subscribe = lambda *_: subscribed.set()
        client.subscribe("floor", 1)
        assert subscribed.wait(10)
        with geofencing(gs.inputs.Mqtt(topics="ours", **broker.login), count) as ours:
            send = partial(call, far_end.publish_mqtt, broker.login)
            yield ours(partial(send, "ours", messages)), partial(counter.after, partial(send, "floor", messages), count)


def by_kafka(count):
    """The mock broker is a thread of this process, so its share is in both times."""
    from confluent_kafka import Consumer

    messages, counter = messages_of(count, 1), Counter()
    with contextlib.closing(MockCluster()) as cluster, far_end.another_process() as call:
        send = partial(call, far_end.produce_kafka, cluster.brokers)
        for topic in ("ours", "floor"):
            cluster.call("topic_create", topic.encode(), 4, 1)
        consumer = Consumer({"bootstrap.servers": cluster.brokers, "group.id": "b", "auto.offset.reset": "earliest"})
        consumer.subscribe(["floor"])

        def floor():
            send("floor", messages)
            left = count
            while left:
                left -= len([counter.decode(message.value()) for message in consumer.consume(min(left, 10_000), 1)])

        source = gs.inputs.Kafka(brokers=cluster.brokers, topics="ours", group="a", start="earliest")
        with contextlib.closing(consumer), geofencing(source, count) as ours:
            yield ours(partial(send, "ours", messages)), floor


def by_push(each, count):
    """The floor makes each call as safe: it is on the disk when that returns."""
    records = [list(map(json.loads, message.splitlines())) for message in messages_of(count, each)]

    def push():
        for some in records:
            service.push("in", some)
        service.flush()

    def floor():
        with Path("floor.jsonl").open("ab", buffering=0) as file:
            for some in records:
                file.write(json.dumps(some).encode())
                os.fsync(file.fileno())

    service = gs.Service("wide")
    service.input(gs.inputs.Push(), AIS, name="in").geofence(districts()).output(gs.outputs.File("transitions.csv"))
    service.start()
    yield push, floor
    service.stop()


def by_streamz(count):
    records = list(map(json.loads, messages_of(count, 1)))
    ours, plain = streamz.Stream(), streamz.Stream()
    sink = plain.map(dict).sink(lambda record: None)
    with geofencing(gs.inputs.Streamz(ours), count) as job:
        yield job(lambda: list(map(ours.emit, records))), lambda: list(map(plain.emit, records))
    sink.destroy()


@contextlib.contextmanager
def receiver():
    ports = {kind: free_port() for kind in ("http", "tcp", "udp")}
    (process := multiprocessing.get_context("spawn").Process(target=far_end.receive, args=[ports], daemon=True)).start()
    until(lambda: is_open(ports["tcp"]))
    yield ports
    process.kill()


def encoded(count):
    return (json.dumps(record, default=str).encode() for record in ships(count).to_dict("records"))


def to_receiver(kind, count):
    with receiver() as ports:
        port = ports[kind]

        def floor():
            if kind == "http":
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    for body in encoded(count):
                        connection.request("POST", "/", body)
                        connection.getresponse().read()
                return
            with socket.socket(type=socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM) as connection:
                connection.connect(("127.0.0.1", port))
                for body in encoded(count):
                    connection.sendall(body + b"\n")

        output = {
            "http": gs.outputs.Webhook(f"http://127.0.0.1:{port}/"),
            "tcp": gs.outputs.Tcp(host="127.0.0.1", port=port),
            "udp": gs.outputs.Udp(host="127.0.0.1", port=port),
        }[kind]
        yield partial(run, gs.inputs.Frame(ships(count)), output=output), floor


def to_mqtt(count):
    with mosquitto() as (broker, client):
        yield (
            partial(run, gs.inputs.Frame(ships(count)), output=gs.outputs.Mqtt(topic="out", **broker.login)),
            lambda: [client.publish("out", body, 1) for body in encoded(count)][-1].wait_for_publish(60),
        )


def to_kafka(count):
    with contextlib.closing(MockCluster()) as cluster:
        output = gs.outputs.Kafka(brokers=cluster.brokers, topic="out")
        yield (
            partial(run, gs.inputs.Frame(ships(count)), output=output),
            lambda: far_end.produce_kafka(cluster.brokers, "out", encoded(count)),
        )


FEW, MANY = (1, 1_000, 20_000), (1_000, 1_000_000)
ALONE = "Each event alone is handed to another thread, synced to the disk and answered before the next is sent."
SINGLY = "Each event is encoded, sent and counted as done alone, so that a failure repeats one at most. See `batch`."
CASES = [
    Case("`http`, 1 event to a post, 64 clients", "aiohttp", partial(by_http, 64, 1), FEW),
    Case("`http`, 1 event to a post, 1 client", "aiohttp", partial(by_http, 1, 1), (1, 3_000), ALONE),
    Case("`http`, 1,000 events to a post", "aiohttp", partial(by_http, 4, 1_000), MANY),
    Case("`websocket`, 1 event to a message", "aiohttp", by_websocket, FEW),
    Case("`tcp`, 1 event to a packet", "socketserver", partial(by_socket, "tcp", 1), (1, 1_000, 200_000)),
    Case("`tcp`, 1,000 events at a time", "socketserver", partial(by_socket, "tcp", 1_000), MANY),
    Case(
        "`udp`, 1 event to a datagram",
        "socketserver",
        partial(by_socket, "udp", 1),
        FEW,
        "The loop wakes for each datagram, which is then decoded and journalled. The floor only decodes.",
    ),
    Case("`kafka`, 1 event to a message", "confluent-kafka", by_kafka, FEW),
    Case("`push` of 1 event", "json and fsync", partial(by_push, 1), (1, 3_000), ALONE),
    Case("`push` of 1,000 events", "json and fsync", partial(by_push, 1_000), MANY),
    Case("`streamz`, 1 event to an emit", "streamz", by_streamz, FEW),
    Case("To a `webhook`", "http.client", partial(to_receiver, "http"), (1, 3_000), SINGLY),
    Case("To `tcp`", "socket", partial(to_receiver, "tcp"), (1, 1_000, 200_000)),
    Case("To `udp`", "socket", partial(to_receiver, "udp"), FEW),
    Case("To `kafka`", "confluent-kafka", to_kafka, FEW),
]
if shutil.which("mosquitto", path="/usr/sbin:/usr/bin:/usr/local/sbin"):
    CASES += [Case("`mqtt`, 1 event to a message", "paho", by_mqtt, FEW), Case("To `mqtt`", "paho", to_mqtt, FEW)]
