"""The other ends of sockets, and short ways to run a connector."""

import contextlib
import json
import socket
import socketserver
import threading
import urllib.error
import urllib.request

import aiohttp

import geostreamz as gs
from geostreamz.loop_thread import LoopThread
from tests.scenes import FIX, fix, until


def line(n, **changes):
    return json.dumps(fix(n, n=n) | changes, default=str).encode() + b"\n"


def listening(service, source, definition=FIX):
    """Start a service on one input, named `feed`, and return what collects its rows."""
    memory = service.input(source, definition, name="feed").output(gs.outputs.Memory(last=1_000_000))
    service.start()
    return memory


def numbers(memory, count):
    """Wait for so many rows, and return the `n` of all that there are."""
    until(lambda: len(memory.to_pandas()) >= count)
    return memory.to_pandas()["n"].tolist()


def reasons(service, count):
    until(lambda: len(service.rejects()) >= count)
    return service.rejects()["reason"].tolist()


def health(service, name):
    return service.stats().loc[name, "health"]


def fetch(url, body=None, headers=None, method=None, context=None):
    """Make a request, and return its status and its text."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        with opener.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=30) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


@contextlib.contextmanager
def tcp_server(serve, port=0):
    """Call `serve` with each connection, in a thread, and yield the port. All are cut at the end."""
    connections = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(self.request)
            with contextlib.suppress(OSError):
                serve(self.request)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            for connection in connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


def relay(port, target):
    """Pass each connection at one port on to another, for as long as the block lasts."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve(client):
        with socket.create_connection(("127.0.0.1", target)) as server:
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)

    return tcp_server(serve, port)


class Socket:
    """A WebSocket client that blocks."""

    def __init__(self, url, **options):
        self._background = LoopThread("test client")

        async def begin():
            session = await self._background.exits.enter_async_context(aiohttp.ClientSession())
            return await session.ws_connect(url, max_msg_size=0, **options)

        self._socket = self._background.run(begin)

    def send(self, message):
        text = message if isinstance(message, str) else json.dumps(message)
        self._background.run(lambda: self._socket.send_str(text))

    def receive(self):
        return self._background.run(lambda: self._socket.receive_json(timeout=30))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._background.run(self._socket.close)
        self._background.close()
