"""Sends to WebSocket clients, each at its own pace."""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import Any

from aiohttp import WSMsgType, web

from geostreamz.connectors.base.writers import AsyncWriter
from geostreamz.connectors.net.connections import Connection
from geostreamz.connectors.net.listeners import WebListenerOptions

_LONGEST_REQUEST = 64 << 10
_COMFORTABLE_BYTES = 1 << 20
_SECONDS_FOR_A_PART = 10
_SECONDS_TO_CLOSE = 2


class Subscriber:
    """One WebSocket client, and the messages that it has yet to take."""

    def __init__(self, request: web.Request, subscription: Any, notify: Callable[[str], None]) -> None:
        self.connection = web.WebSocketResponse(max_msg_size=_LONGEST_REQUEST, compress=False, timeout=1)
        self.subscription = subscription
        """What it has asked for. With None it is sent nothing."""
        self.behind = 0
        """The bytes in `queue`, and those that are being sent."""
        self.queue: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._transport, self._accepted, self._notify = request.transport, Connection.of(request.transport), notify

    def offer(self, messages: list[bytes]) -> None:
        """Queue text messages, or drop the client if it is too far behind."""
        if self._accepted.is_too_far_behind(self.behind):
            self.drop()
        elif messages:
            self.queue.put_nowait(messages)
            self.behind += sum(map(len, messages))

    def drop(self) -> None:
        """Disconnect a client that does not keep up."""
        self._notify("a client was disconnected, because it did not keep up.")
        self.subscription = None
        if self._transport:
            self._transport.abort()


class BroadcastWriter(AsyncWriter):
    """A writer that serves WebSocket clients. The fastest sets the pace, and one far behind it is dropped."""

    def __init__(self, listener: WebListenerOptions, port: int | str, notify: Callable[[str], None]) -> None:
        super().__init__(f"port {port}")
        self.subscribers: list[Subscriber] = []
        self._listener, self._port, self._notify = listener, port, notify
        self._progress = asyncio.Event()

    @abstractmethod
    async def answer(self, request: web.Request) -> web.StreamResponse:
        """Answer a request, which may `join`."""

    async def open(self, exits: contextlib.AsyncExitStack) -> None:
        await self._listener.serve_web(self._port, self.answer, exits, self._notify)
        exits.push_async_callback(self._hang_up)

    @contextlib.asynccontextmanager
    async def join(self, request: web.Request, subscription: Any) -> AsyncIterator[Subscriber]:
        """Open a WebSocket. The block should read from it until it closes."""
        subscriber = Subscriber(request, subscription, self._notify)
        await subscriber.connection.prepare(request)
        sending = asyncio.create_task(self._send(subscriber))
        self.subscribers.append(subscriber)
        try:
            yield subscriber
        finally:
            self.subscribers.remove(subscriber)
            sending.cancel()
            self._progress.set()

    async def keep_pace(self) -> None:
        """Wait until one client has taken nearly all that it was offered."""
        await self._until(
            lambda: (
                min((client.behind for client in self.subscribers if client.subscription), default=0)
                < _COMFORTABLE_BYTES
            )
        )

    async def _hang_up(self) -> None:
        """Give the clients a moment to take the rest, and say goodbye."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_CLOSE):
                await self._until(lambda: not any(client.behind for client in self.subscribers))
                await asyncio.gather(*(client.connection.close() for client in self.subscribers))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    async def _send(self, subscriber: Subscriber) -> None:
        try:
            while messages := await subscriber.queue.get():
                async with asyncio.timeout(_SECONDS_FOR_A_PART):
                    for message in messages:
                        await subscriber.connection.send_frame(message, WSMsgType.TEXT)
                subscriber.behind -= sum(map(len, messages))
                self._progress.set()
        except TimeoutError:
            subscriber.drop()
        except OSError:  # it has left, which its reader is about to find
            subscriber.subscription = None
        self._progress.set()
