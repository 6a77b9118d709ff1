"""Send lines to a TCP server."""

import asyncio
import contextlib
import io
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Literal

from pydantic import SecretStr

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.json_lines import JsonLines
from geostreamz.formats.registry import AnyFormat
from geostreamz.graph.durations import Duration
from geostreamz.graph.links import LinkError
from geostreamz.graph.output import Opening, Sender, Supply, Writer
from geostreamz.graph.secrets import revealed
from geostreamz.locations import expand_variables
from geostreamz.outputs.sending import AsyncWriter, check_lines
from geostreamz.resources.listening import Host, Port, port_number
from geostreamz.resources.sockets import CHUNK, connect_tcp
from geostreamz.resources.tls import TlsOption

_SECONDS_TO_CLOSE = 2


class Tcp(Sender):
    """Connect to a server, and send it a line for each event."""

    type: Literal["tcp"] = "tcp"
    port: Port
    """The server's port."""
    host: Host = "127.0.0.1"
    """The server's name or address."""
    format: AnyFormat = JsonLines()
    """What each line is. A CSV header is sent at the start of each connection."""
    token: SecretStr | None = None
    """A secret to send as the first line. Write it as ``${NAME}``."""
    tls: TlsOption = None
    """Whether to use TLS, or the certificates for it."""
    timeout: Duration = timedelta(seconds=30)
    """How long the server may take to accept 1,000 rows."""

    @property
    def destination(self) -> str:
        return f"tcp://{self.host}:{self.port}"

    def check(self, definition: Definition | None, supply: Supply) -> None:
        check_lines(self.format)

    def open(self, opening: Opening) -> Writer:
        return _Lines(self, opening.definition)


class _Lines(AsyncWriter):
    def __init__(self, output: Tcp, definition: Definition) -> None:
        self._host, self._port = expand_variables(output.host), port_number(output.port)
        self._greeting = f"{revealed(output.token)}\n".encode() if output.token else b""
        self._context = output.tls.for_client() if output.tls else None
        self._output, self._definition = output, definition
        super().__init__(output.destination)

    async def open(self, exits: AsyncExitStack) -> None:
        reader, self._writer = await connect_tcp(self._host, self._port, self._context)
        self._writer.transport.set_write_buffer_limits(1, 0)  # so that a row counts only once it has left us
        self._writer.write(self._greeting)
        self._ended = asyncio.create_task(_read_to_the_end(reader))
        exits.push_async_callback(self._hang_up)
        self._sink = io.BytesIO()
        self._encoder = self._output.format.encoder(self._definition, self._sink)

    def check_connection(self) -> None:
        if self._ended.done():
            raise LinkError(f"{self._host}:{self._port} closed the connection.")

    async def send(self, batch: Batch) -> Problems:
        format = self._output.format
        if format.appendable:
            self._encoder.write(batch.data)
            data = self._sink.getvalue()
            self._sink.truncate(self._sink.seek(0))
        else:
            data = b"".join(line + b"\n" for line in format.as_messages(batch.data, self._definition))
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


async def _read_to_the_end(reader: asyncio.StreamReader) -> None:
    """Nothing else tells us that the server has gone, until a row has been lost to find out."""
    with contextlib.suppress(OSError):
        while await reader.read(CHUNK):
            pass
