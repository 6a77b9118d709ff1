"""Send lines over TCP, as a client or as a server."""

import asyncio
import contextlib
import io
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Literal

from geostreamz.connectors.base.writers import AsyncWriter, check_lines
from geostreamz.connectors.net.connections import Connection
from geostreamz.connectors.net.listeners import MOST_CONNECTIONS, host_name, is_loopback, port_number
from geostreamz.connectors.tcp.endpoint import CHUNK, TcpOptions, connect_tcp
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.formats.json.lines import JsonLines
from geostreamz.formats.registry import AnyFormat

_SECONDS_TO_CLOSE = 2


class Tcp(TcpOptions, Sender):
    """An output that sends a line for each event: to a server, or to every client that connects."""

    type: Literal["tcp"] = "tcp"
    format: AnyFormat = JsonLines()
    """The format of a line. A CSV header is sent at the start of each connection."""
    mode: Literal["server", "client"] = "client"
    """Whether to listen on `host`, or to connect to it."""
    timeout: Duration = timedelta(seconds=30)
    """How long the other side may take to accept 1,000 rows."""

    @property
    def destination(self) -> str:
        return f"tcp://{self.host}:{self.port}"

    @property
    def reaches_out(self) -> bool:
        return not (self._listens and is_loopback(self.host))

    @property
    def opens_early(self) -> bool:
        return self._listens

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        check_lines(self.format)

    def open(self, context: WriterContext) -> Writer:
        return TcpServerWriter(self, context) if self._listens else TcpClientWriter(self, context.definition)


class _LineEncoder:
    """The encoder of one connection's lines, which begin with any header."""

    def __init__(self, format: Format, definition: Definition) -> None:
        self._format, self._definition, self._sink = format, definition, io.BytesIO()
        self._encoder = format.encoder(definition, self._sink)

    def of(self, batch: Batch) -> bytes:
        if not self._format.appendable:
            return b"".join(line + b"\n" for line in self._format.as_messages(batch.data, self._definition))
        self._encoder.write(batch.data)
        data = self._sink.getvalue()
        self._sink.truncate(self._sink.seek(0))
        return data


class TcpClientWriter(AsyncWriter):
    """The writer of a TCP output that connects to a server."""

    def __init__(self, output: Tcp, definition: Definition) -> None:
        self._host, self._port = host_name(output.host), port_number(output.port)
        self._greeting = secret + b"\n" if (secret := output.secret()) else b""
        self._context = output.tls.for_client() if output.tls else None
        self._output, self._definition = output, definition
        super().__init__(output.destination)

    async def open(self, exits: AsyncExitStack) -> None:
        reader, self._writer = await connect_tcp(self._host, self._port, self._context)
        self._writer.transport.set_write_buffer_limits(1, 0)  # so that a row counts only once it has left us
        self._writer.write(self._greeting)
        self._ended = asyncio.create_task(_read_to_the_end(reader))
        exits.push_async_callback(self._hang_up)
        self._lines = _LineEncoder(self._output.format, self._definition)

    def check_connection(self) -> None:
        if self._ended.done():
            raise LinkError(f"{self._host}:{self._port} closed the connection.")

    async def send(self, batch: Batch) -> Problems:
        data = self._lines.of(batch)
        try:
            async with asyncio.timeout(self._output.timeout.total_seconds()):
                self._writer.write(data)
                await self._writer.drain()
        except OSError as error:
            self._writer.transport.abort()
            raise LinkError.of(error, f"{self._host}:{self._port}") from None
        return NO_PROBLEMS

    async def _hang_up(self) -> None:
        self._writer.close()
        await asyncio.wait([self._ended], timeout=_SECONDS_TO_CLOSE)
        self._writer.transport.abort()


class TcpServerWriter(AsyncWriter):
    """The writer of a TCP output that listens. The fastest client sets the pace, and one far behind it is dropped."""

    def __init__(self, output: Tcp, context: WriterContext) -> None:
        self._output, self._context = output, context
        self._clients: dict[asyncio.StreamWriter, _LineEncoder | None] = {}
        super().__init__(output.destination)

    async def open(self, exits: AsyncExitStack) -> None:
        acceptor = self._output.acceptor(self._serve, self._context.notify, "client")
        exits.push_async_callback(acceptor.close, self._hang_up)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if len(self._clients) >= MOST_CONNECTIONS:
                self._context.notify(f"a client was turned away: {MOST_CONNECTIONS:,} are connected.")
                return
            Connection.of(writer.transport).keep()
            self._clients[writer] = None
            await _read_to_the_end(reader)
        finally:
            self._clients.pop(writer, None)
            writer.transport.abort()

    async def send(self, batch: Batch) -> Problems:
        for writer, lines in list(self._clients.items()):
            if Connection.of(writer.transport).is_too_far_behind(writer.transport.get_write_buffer_size()):
                self._drop(writer)
            else:
                own = self._clients[writer] = lines or _LineEncoder(self._output.format, batch.definition)
                writer.write(own.of(batch))
        waits = {asyncio.create_task(_drained(writer)): writer for writer in self._clients}
        if waits:
            seconds = self._output.timeout.total_seconds()
            done, waiting = await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            for task in waiting:
                task.cancel()
                if not done:
                    self._drop(waits[task])
        return NO_PROBLEMS

    def _drop(self, writer: asyncio.StreamWriter) -> None:
        self._context.notify("a client was disconnected, because it did not keep up.")
        self._clients.pop(writer, None)
        writer.transport.abort()

    async def _hang_up(self) -> None:
        writers = list(self._clients)
        for writer in writers:
            writer.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_CLOSE):
                await asyncio.gather(*(writer.wait_closed() for writer in writers), return_exceptions=True)


async def _drained(writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        await writer.drain()


async def _read_to_the_end(reader: asyncio.StreamReader) -> None:
    """Nothing else tells us that the other side has gone, until a row has been lost to find out."""
    with contextlib.suppress(OSError):
        while await reader.read(CHUNK):
            pass
