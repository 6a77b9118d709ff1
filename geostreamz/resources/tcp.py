"""One end of a TCP connection: its options, connecting, and whom a server lets in."""

import asyncio
import contextlib
import hmac
import socket
import ssl
from typing import Literal

from pydantic import SecretStr

from geostreamz.graph.links import LinkError
from geostreamz.resources.listening import MOST_CONNECTIONS, Host, Listening, Port

CHUNK = 1 << 20
SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_TOKEN = 10


class TcpEnd(Listening):
    """The options of an element that is a TCP server or a TCP client."""

    host: Host = "127.0.0.1"
    """The address to listen on or to connect to. To listen on a public one needs a `token` or `allow_anyone`."""
    token: SecretStr | None = None
    """A secret first line, which a client sends and a server demands. Write it as ``${NAME}``."""
    port: Port
    """The port to listen on, or to connect to."""
    mode: Literal["server", "client"]

    @property
    def claims(self) -> frozenset[str]:
        """The port, if it listens."""
        return frozenset({f"tcp {self.port}"} if self._listens else ())

    def rehearse(self) -> None:
        if self._listens:
            super().rehearse()

    @property
    def _listens(self) -> bool:
        return self.mode == "server"


async def connect_tcp(
    host: str, port: int, context: ssl.SSLContext | None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open a connection, or raise a `LinkError`."""
    try:
        async with asyncio.timeout(SECONDS_TO_CONNECT):
            reader, writer = await asyncio.open_connection(host, port, ssl=context, limit=CHUNK)
    except OSError as error:
        raise LinkError.of(error, f"{host}:{port}") from None
    keep_alive(writer)
    return reader, writer


async def why_turned_away(reader: asyncio.StreamReader, secret: bytes | None, connections: int) -> str | None:
    """Return why a server that now has so many connections refuses the newest, if it does."""
    if connections > MOST_CONNECTIONS:
        return f"{MOST_CONNECTIONS:,} are connected."
    with contextlib.suppress(TimeoutError, ValueError):  # the second is a line past the reader's limit
        async with asyncio.timeout(_SECONDS_FOR_A_TOKEN):
            if secret is None or hmac.compare_digest((await reader.readline()).rstrip(b"\r\n"), secret):
                return None
    return "its first line was not the token."


def keep_alive(writer: asyncio.StreamWriter) -> None:
    """Have the system find out when the other machine has gone without a word."""
    with contextlib.suppress(OSError):  # it has gone already
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
