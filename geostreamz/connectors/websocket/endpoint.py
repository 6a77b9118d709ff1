"""One end of a WebSocket: its options, and connecting, with failures that say whether to try again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

import aiohttp
from aiohttp import web
from pydantic import SecretStr, model_validator
from yarl import URL

from geostreamz.connectors.http.client import UNSENDABLE, connection_failure, new_session, web_url
from geostreamz.connectors.net.budget import LONGEST_MESSAGE
from geostreamz.connectors.net.listeners import MOST_CONNECTIONS, Port, WebListenerOptions
from geostreamz.connectors.net.proxies import proxy_for
from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.net.tls import client_context
from geostreamz.connectors.tcp.endpoint import SECONDS_TO_CONNECT
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import Address, Pairs, as_written, revealed
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, about


def refusal(request: web.Request, connected: int) -> web.Response | None:
    """Return the answer to a request that cannot become one more of a server's WebSockets."""
    if not web.WebSocketResponse().can_prepare(request):
        return web.Response(status=426, text="This takes WebSockets.\n", headers={"Upgrade": "websocket"})
    if connected >= MOST_CONNECTIONS:
        return web.Response(status=503, text=f"{MOST_CONNECTIONS:,} clients are connected already.\n")
    return None


class WebSocketOptions(WebListenerOptions):
    """The options of an element that connects to a WebSocket, or listens for them."""

    positional = "url"
    token: SecretStr | None = None
    """A bearer token, which a client sends and a server demands. Write it as ``${NAME}``."""
    url: Address | None = None
    """The ``ws://`` or ``wss://`` URL to connect to."""
    port: Port | None = None
    """In place of `url`: the port to listen on."""
    format: AnyFormat = Json()
    """The format of a message."""
    headers: Pairs | None = None
    """Headers to send. Write a secret as ``${NAME}``."""

    @model_validator(mode="after")
    def _is_client_or_server(self) -> Self:
        if (self.url is None) == (self.port is None):
            raise Error("give either a 'url' to connect to, or a 'port' to listen on.")
        if self.port and self.headers:
            raise Error("'headers' is for a client. Give a 'url', or leave 'headers' out.")
        if self.url is not None and not VARIABLE.search(as_written(self.url)):
            self._address()
        return self

    @property
    def claims(self) -> frozenset[str]:
        """The port, if it listens."""
        return frozenset({f"tcp {self.port}"} if self.port else ())

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Hold the WebSocket at `url` open. Whatever goes wrong with it, in the block too, is a `LinkError`."""
        address, token = self._address(), self.secret()
        host, proxy = str(address.host_port_subcomponent), proxy_for(address)
        sent = {"Authorization": f"Bearer {token.decode()}"} if token else {}
        sent |= {name: revealed(value) for name, value in (self.headers or {}).items()}

        async def same_origin(asked: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            if (asked.url.host, asked.url.port) != (address.host, address.port):
                raise LinkError(f"{host} redirects to {asked.url.host}. If you trust it, use that URL.", passing=False)
            return await send(asked)

        try:
            async with new_session(1, client_context(self.tls), middlewares=[same_origin]) as session:
                closing = aiohttp.ClientWSTimeout(ws_close=1)
                try:
                    async with asyncio.timeout(SECONDS_TO_CONNECT):
                        connection = await session.ws_connect(
                            address, headers=sent, proxy=proxy, max_msg_size=LONGEST_MESSAGE, timeout=closing
                        )
                except (Error, OSError, aiohttp.ClientError):
                    raise
                except ValueError:
                    raise LinkError(UNSENDABLE, passing=False) from None
                async with connection:
                    yield connection
        except aiohttp.WSServerHandshakeError as error:
            advice = "Check 'token' and 'headers'." if error.status in (401, 403) else "Check the URL."
            passing = error.status in (408, 429) or error.status >= 500
            message = f"{host} answered {error.status}, and opened no WebSocket. {'' if passing else advice}"
            raise LinkError(message.strip(), passing=passing) from None
        except (OSError, aiohttp.ClientHttpProxyError) as error:
            raise connection_failure(error, host, proxy) from None
        except aiohttp.ClientError as error:
            raise LinkError(f"the connection to {host} failed: {type(error).__name__}.") from None

    def _address(self) -> URL:
        with about("url"):
            return web_url(revealed_text(self.url or ""), scheme="ws")
