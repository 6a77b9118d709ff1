"""Take lines from TCP connections."""

import asyncio
import contextlib
import re
from datetime import timedelta
from typing import Literal, Self

from pydantic import model_validator

from geostreamz.connectors.base.connector import SILENCE_OF_A_SOCKET, Client, Reception
from geostreamz.connectors.net.connections import Connection
from geostreamz.connectors.net.listeners import ClientNames, host_name, port_number
from geostreamz.connectors.net.sent_texts import SentText, revealed_text
from geostreamz.connectors.tcp.endpoint import CHUNK, TcpOptions, connect_tcp
from geostreamz.contracts.link_errors import LinkError
from geostreamz.formats.csv.format import Csv
from geostreamz.formats.json.lines import JsonLines
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error

# Any web page can make a browser send a request to this machine, with lines of its own choosing in the body.
_WEB_REQUEST = re.compile(rb"(GET|POST|PUT|OPTIONS|HEAD) /")
_TLS_HELLO = b"\x16\x03"


class Tcp(TcpOptions, Client):
    """An input that listens for connections, or connects to a server, and reads a record from each line."""

    type: Literal["tcp"] = "tcp"
    format: AnyFormat = JsonLines()
    """The format of a line."""
    mode: Literal["server", "client"] = "server"
    """Whether to listen on `host`, or to connect to it."""
    subscribe: SentText | None = None
    """A line that a client sends each time it connects. Write a secret as ``${NAME}``."""

    @model_validator(mode="after")
    def _fits_its_mode(self) -> Self:
        if self._listens and self.subscribe:
            raise Error("'subscribe' is for a client. Set 'mode' to 'client', or leave 'subscribe' out.")
        return self

    @property
    def longest_silence(self) -> timedelta | None:
        return self.stall_after or (SILENCE_OF_A_SOCKET if self.mode == "client" else None)

    async def begin(self, reception: Reception) -> None:
        if self.mode == "client":
            return await super().begin(reception)
        senders = ClientNames()

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with senders.named((writer.get_extra_info("peername") or [None])[0]) as sender:
                await self._read(reader, writer.transport, reception, sender)

        reception.exits.push_async_callback(self.acceptor(serve, reception.notify, "sender").close)
        return reception.connected()

    async def receive(self, reception: Reception) -> None:
        host, port, secret = host_name(self.host), port_number(self.port), self.secret()
        greeting = [line for line in (secret, revealed_text(self.subscribe or "").encode()) if line]
        reader, writer = await connect_tcp(host, port, self.tls.for_client() if self.tls else None)
        try:
            writer.write(b"".join(line.removesuffix(b"\n") + b"\n" for line in greeting))
            reception.connected()
            await self._read(reader, writer.transport, reception)
        except OSError as error:
            raise LinkError.of(error, f"{host}:{port}") from None
        finally:
            writer.close()

    async def _read(
        self,
        reader: asyncio.StreamReader,
        transport: asyncio.WriteTransport,
        reception: Reception,
        sender: str | None = None,
    ) -> None:
        decoder, cut, connection = self.format.decoder_for(sender), True, Connection.of(transport)
        try:
            connection.next_message()
            chunk = await reader.read(CHUNK)
            if self.mode == "server" and (_WEB_REQUEST.match(chunk) or chunk.startswith(_TLS_HELLO)):
                kind = "TLS. Set 'tls'" if chunk.startswith(_TLS_HELLO) else "HTTP. Use an http input"
                return reception.notify(f"a sender was turned away: it speaks {kind} for it.")
            while chunk:
                chunks = decoder.stream(chunk, reception.definition)
                with contextlib.nullcontext() if reception.has_room() else connection.held():
                    await reception.take(chunks)
                if chunks:
                    connection.next_message()
                del chunks  # which may be large, and would be held until the next
                chunk = await reader.read(CHUNK)
            # A sender that dies closes its connection as politely as any, and half a number is still a number.
            cut = isinstance(self.format, Csv)
        except asyncio.CancelledError:
            transport.abort()
            reader.feed_eof()  # so that what it holds can be read without a wait
            with contextlib.suppress(OSError):
                reception.enqueue(decoder.stream(await reader.read(), reception.definition))
            raise
        finally:
            reception.enqueue(decoder.end(reception.definition, cut=cut))
        return None
