"""The far end of each connection. It runs in another process, so that its CPU time does not count."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import time

import aiohttp
from aiohttp import web


@contextlib.contextmanager
def another_process():
    """Give a function that calls one of this module's in that process, which may use any core, and waits for it."""
    with multiprocessing.get_context("spawn").Pool(1, _use_the_last_core) as pool:
        yield lambda function, *arguments: pool.apply(function, arguments)


def _use_the_last_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {os.cpu_count() - 1})


def post(port, messages, clients):
    """Each client posts its next message as soon as the last is answered."""

    async def client(own):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in own:
            head = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)
            answer = (await reader.readuntil(b"\r\n\r\n")).lower()
            assert b" 200 " in answer[:16], answer
            await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
        writer.close()

    async def all_clients():
        await asyncio.gather(*(client(messages[number::clients]) for number in range(clients)))

    asyncio.run(all_clients())


def send_tcp(port, messages):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for message in messages:
            connection.sendall(message + b"\n")


def send_udp(port, messages):
    """UDP has no backpressure, so this keeps to 10,000 a second."""
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number, message in enumerate(messages):
            sender.sendto(message, ("127.0.0.1", port))
            if not number % 20:
                time.sleep(0.002)


def send_websocket(port, messages):
    async def send():
        async with aiohttp.ClientSession() as session, session.ws_connect(f"ws://127.0.0.1:{port}/") as connection:
            for message in messages:
                await connection.send_str(message.decode())

    asyncio.run(send())


def publish_mqtt(login, topic, messages):
    """This stands for many devices, so it does not wait for one message before it sends the next."""
    from paho.mqtt.client import CallbackAPIVersion, Client

    client = Client(CallbackAPIVersion.VERSION2)
    client.username_pw_set(login["username"], login["password"])
    client.max_inflight_messages = 0
    client.connect(login["host"], login["port"])
    client.loop_start()
    [client.publish(topic, message, 1) for message in messages][-1].wait_for_publish(60)
    client.disconnect()
    client.loop_stop()


def produce_kafka(brokers, topic, messages):
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": brokers})
    for message in messages:
        producer.produce(topic, message)
    producer.flush()


def receive(ports):
    """Take HTTP, TCP and UDP on these ports, and throw it all away."""

    async def answer(request):
        await request.read()
        return web.Response()

    async def drain(reader, writer):
        while await reader.read(2**20):
            pass

    async def serve():
        await (runner := web.ServerRunner(web.Server(answer, access_log=None))).setup()
        await web.TCPSite(runner, "127.0.0.1", ports["http"]).start()
        await asyncio.get_running_loop().create_datagram_endpoint(asyncio.DatagramProtocol, ("127.0.0.1", ports["udp"]))
        await (await asyncio.start_server(drain, "127.0.0.1", ports["tcp"])).serve_forever()

    _use_the_last_core()
    asyncio.run(serve())
