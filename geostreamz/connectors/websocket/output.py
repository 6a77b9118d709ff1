"""Send a WebSocket message for each event, as a client or as a server."""

import asyncio
import contextlib
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from aiohttp import ClientError, WSMsgType, web

from geostreamz.connectors.base.writers import AsyncWriter, check_lines
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.connectors.websocket.broadcast import BroadcastWriter
from geostreamz.connectors.websocket.endpoint import WebSocketOptions, refusal
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.secrets import shown_address
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.messages import Error


class WebSocket(WebSocketOptions, Sender):
    """An output that connects to a WebSocket at `url`, or sends to every client that connects to `port`."""

    type: Literal["websocket"] = "websocket"
    timeout: Duration = timedelta(seconds=30)
    """How long the server at `url` may take to accept 1,000 rows."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str | None = None, **options: Any) -> None: ...

    @property
    def destination(self) -> str:
        return shown_address(self.url) if self.url else f"port {self.port}"

    @property
    def reaches_out(self) -> bool:
        return bool(self.url) or not is_loopback(self.host)

    @property
    def opens_early(self) -> bool:
        return not self.url

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        check_lines(self.format)
        if getattr(self.format, "encoding", None) != "utf-8":
            raise Error("format: a WebSocket's text is always UTF-8. Leave out 'encoding'.")

    def open(self, context: WriterContext) -> Writer:
        return WebSocketClientWriter(self) if self.port is None else WebSocketServerWriter(self, self.port, context)


class WebSocketClientWriter(AsyncWriter):
    """The writer of a WebSocket output that connects to a server."""

    def __init__(self, output: WebSocket) -> None:
        super().__init__(output.type)
        self._output = output

    async def open(self, exits: AsyncExitStack) -> None:
        self._socket = await exits.enter_async_context(self._output.connected())
        self._ended = asyncio.create_task(self._read_to_the_end())

    async def _read_to_the_end(self) -> None:
        with contextlib.suppress(OSError, ClientError):
            async for _ in self._socket:  # reading is what answers pings, and notices a close
                pass

    def check_connection(self) -> None:
        if self._ended.done():
            raise LinkError(f"the other side closed the connection, with the code {self._socket.close_code}.")

    async def send(self, batch: Batch) -> Problems:
        try:
            async with asyncio.timeout(self._output.timeout.total_seconds()):
                for message in self._output.format.as_messages(batch.data, batch.definition):
                    await self._socket.send_frame(message, WSMsgType.TEXT)
        except OSError as error:
            raise LinkError.of(error, "the WebSocket") from None
        return NO_PROBLEMS


class WebSocketServerWriter(BroadcastWriter):
    """The writer of a WebSocket output that listens."""

    def __init__(self, output: WebSocket, port: int | str, context: WriterContext) -> None:
        super().__init__(output, port, context.notify)
        self._format = output.format

    async def answer(self, request: web.Request) -> web.StreamResponse:
        if (refused := refusal(request, len(self.subscribers))) is not None:
            return refused
        async with self.join(request, subscription=True) as subscriber:
            async for _ in subscriber.connection:
                pass
        return subscriber.connection

    async def send(self, batch: Batch) -> Problems:
        if self.subscribers:
            messages = self._format.as_messages(batch.data, batch.definition)
            for subscriber in self.subscribers:
                subscriber.offer(messages)
            await self.keep_pace()
        return NO_PROBLEMS
