"""One end of a TCP connection: its options, connecting, and checking tokens."""

import asyncio
import contextlib
import hmac
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Literal

from pydantic import SecretStr

from geostreamz.connectors.net.connections import Acceptor
from geostreamz.connectors.net.listeners import Host, ListenerOptions, Port
from geostreamz.contracts.link_errors import LinkError

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
CHUNK = 1 << 20
SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_TOKEN = 10


class TcpOptions(ListenerOptions):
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

    def check_can_listen(self) -> None:
        if self._listens:
            super().check_can_listen()

    def acceptor(self, serve: Serve, notify: Callable[[str], None], peer: Literal["sender", "client"]) -> Acceptor:
        """Take the port, and call `serve` with each connection that gives the token. Notices speak of a `peer`."""
        secret = self.secret()

        async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            _keep_alive(writer)
            # asyncio would log either error as a fault.
            with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
                if await _gives_token(reader, secret):
                    await serve(reader, writer)
                else:
                    notify(f"a {peer} was turned away: its first line was not the token.")

        def protocol() -> asyncio.Protocol:
            return asyncio.StreamReaderProtocol(asyncio.StreamReader(CHUNK), admit)

        context = self.listener_context()
        return Acceptor(self.bound(self.port), protocol, context, notify)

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
    _keep_alive(writer)
    return reader, writer


async def _gives_token(reader: asyncio.StreamReader, secret: bytes | None) -> bool:
    """Tell whether a connection's first line is the token, if one is demanded."""
    if secret is None:
        return True
    with contextlib.suppress(TimeoutError, asyncio.IncompleteReadError):
        async with asyncio.timeout(_SECONDS_FOR_A_TOKEN):
            given = b""  # it is read no further than a token can reach, so a stranger costs no memory
            while len(given) <= len(secret) + 1 and (byte := await reader.readexactly(1)) != b"\n":
                given += byte
            return hmac.compare_digest(given.removesuffix(b"\r"), secret)
    return False


def _keep_alive(writer: asyncio.StreamWriter) -> None:
    """Have the system find out when the other machine has gone without a word."""
    with contextlib.suppress(OSError):  # it has gone already
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
