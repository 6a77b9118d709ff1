"""Connecting by TCP and by WebSocket, with failures that say whether to try again."""

import asyncio
import contextlib
import hmac
import socket
import ssl
from collections.abc import AsyncIterator, Mapping

import aiohttp
from pydantic import SecretStr
from yarl import URL

from geostreamz.graph.links import LinkError
from geostreamz.graph.secrets import as_written, revealed
from geostreamz.locations import VARIABLE, expand_variables
from geostreamz.messages import Error
from geostreamz.resources.http import UNSENDABLE, new_session
from geostreamz.resources.listening import LONGEST_MESSAGE
from geostreamz.resources.tls import Tls, client_context

CHUNK = 1 << 20
MOST_CONNECTIONS = 1_000
_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_TOKEN = 10


async def connect_tcp(
    host: str, port: int, context: ssl.SSLContext | None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open a connection, or raise a `LinkError`."""
    try:
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            reader, writer = await asyncio.open_connection(host, port, ssl=context, limit=CHUNK)
    except OSError as error:
        raise LinkError.of(error, f"{host}:{port}") from None
    except UnicodeError:
        raise LinkError(f"{host!r} is not a host's name.", passing=False) from None
    keep_alive(writer)
    return reader, writer


async def gives_token(secret: bytes, reader: asyncio.StreamReader) -> bool:
    """Tell whether the first line of a connection is the secret."""
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_TOKEN):
            return hmac.compare_digest((await reader.readline()).rstrip(b"\r\n"), secret)
    except (TimeoutError, ValueError):  # the second is a line past the reader's limit
        return False


def keep_alive(writer: asyncio.StreamWriter) -> None:
    """Have the system find out when the other machine has gone without a word."""
    with contextlib.suppress(OSError):  # it has gone already
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def socket_url(url: str | SecretStr) -> URL:
    """Return a ws or wss URL with its variables read, or say what is wrong with it."""
    text = expand_variables(as_written(url))
    with contextlib.suppress(ValueError):
        if (parsed := URL(text)).scheme in ("ws", "wss") and parsed.host and parsed.port:
            return parsed
    raise Error("url: it should begin with ws:// or wss://, and a host.")


def check_url_or_port(url: str | SecretStr | None, port: object) -> None:
    """Refuse a WebSocket that is not either a client or a server."""
    if (url is None) == (port is None):
        raise Error("give either a url to connect to, or a port to listen on.")
    if url is not None and not VARIABLE.search(as_written(url)):
        socket_url(url)


@contextlib.asynccontextmanager
async def connect_websocket(
    url: str | SecretStr, headers: Mapping[str, str | SecretStr], token: bytes | None, tls: Tls | None
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    """Hold a WebSocket open. Whatever goes wrong with it, in the block too, is a `LinkError`."""
    address = socket_url(url)
    host = str(address.host_port_subcomponent)
    sent = {"Authorization": f"Bearer {token.decode()}"} if token else {}
    sent |= {name: revealed(value) for name, value in headers.items()}

    async def same_origin(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if (request.url.host, request.url.port) != (address.host, address.port):
            raise LinkError(f"{host} redirects to {request.url.host}. If you trust it, use that URL.", passing=False)
        return await send(request)

    try:
        async with new_session(1, client_context(tls), middlewares=[same_origin]) as session:
            closing = aiohttp.ClientWSTimeout(ws_close=1)
            try:
                async with asyncio.timeout(_SECONDS_TO_CONNECT):
                    connection = await session.ws_connect(
                        address, headers=sent, max_msg_size=LONGEST_MESSAGE, timeout=closing
                    )
            except (Error, OSError, aiohttp.ClientError):
                raise
            except ValueError:
                raise LinkError(UNSENDABLE, passing=False) from None
            async with connection:
                yield connection
    except aiohttp.WSServerHandshakeError as error:
        advice = "Check the token or the headers." if error.status in (401, 403) else "Check the URL."
        passing = error.status in (408, 429) or error.status >= 500
        message = f"{host} answered {error.status}, and opened no WebSocket. {'' if passing else advice}"
        raise LinkError(message.strip(), passing=passing) from None
    except OSError as error:
        raise LinkError.of(error.__cause__ if isinstance(error.__cause__, OSError) else error, host) from None
    except aiohttp.ClientError as error:
        raise LinkError(f"the connection to {host} failed: {type(error).__name__}.") from None
