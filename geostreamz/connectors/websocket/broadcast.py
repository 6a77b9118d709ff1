"""Sends to WebSocket clients, each at its own pace."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

from aiohttp import WSMsgType, web

from geostreamz.connectors.net.connections import Connection
from geostreamz.connectors.websocket.endpoint import refusal

_LONGEST_REQUEST = 64 << 10
_COMFORTABLE_BYTES = 1 << 20
_SECONDS_FOR_A_PART = 10
_SECONDS_TO_CLOSE = 2


class Subscriber:
    """One client, and the messages that it has yet to take."""

    def __init__(self, connection: "web.WebSocketResponse[Any]", accepted: Connection, wish: Any) -> None:
        self.connection, self._accepted = connection, accepted
        self.wish = wish
        """What it has asked for. With None it is sent nothing."""
        self.behind = 0
        self.parts: deque[list[bytes]] = deque()
        self.stirred = asyncio.Event()
        self.drop: Callable[[], None] = lambda: None

    def offer(self, messages: list[bytes]) -> None:
        """Queue text messages, or drop the client if it is too far behind."""
        if self._accepted.is_too_far_behind(self.behind):
            self.drop()
        elif messages:
            self.parts.append(messages)
            self.behind += sum(map(len, messages))
            self.stirred.set()


class Broadcast:
    """The clients of one server. The fastest sets the pace, and one that falls far behind it is dropped."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self.subscribers: list[Subscriber] = []
        self._notify = notify
        self._progress = asyncio.Event()

    def refusal(self, request: web.Request) -> web.Response | None:
        """Return the answer to a request that cannot `join`."""
        return refusal(request, len(self.subscribers))

    @contextlib.asynccontextmanager
    async def join(self, request: web.Request, wish: Any) -> AsyncIterator[Subscriber]:
        """Open a WebSocket. The block should read from it until it closes."""
        connection = web.WebSocketResponse(max_msg_size=_LONGEST_REQUEST, compress=False, timeout=1)
        await connection.prepare(request)
        subscriber, transport = Subscriber(connection, Connection.of(request.transport), wish), request.transport

        def drop() -> None:
            self._notify("a client was disconnected, because it did not keep up.")
            subscriber.wish = None
            if transport:
                transport.abort()

        subscriber.drop = drop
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
            lambda: min((client.behind for client in self.subscribers if client.wish), default=0) < _COMFORTABLE_BYTES
        )

    async def close(self) -> None:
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
            while await subscriber.stirred.wait():
                messages = subscriber.parts.popleft()
                if not subscriber.parts:
                    subscriber.stirred.clear()
                async with asyncio.timeout(_SECONDS_FOR_A_PART):
                    for message in messages:
                        await subscriber.connection.send_frame(message, WSMsgType.TEXT)
                subscriber.behind -= sum(map(len, messages))
                self._progress.set()
        except TimeoutError:
            subscriber.drop()
        except OSError:  # it has left, which its reader is about to find
            subscriber.wish = None
        self._progress.set()
