"""Take records from the messages of WebSockets."""

import asyncio
import contextlib
import json
from datetime import timedelta
from functools import partial
from typing import Any, Literal, Self

from aiohttp import ClientWebSocketResponse, WebSocketError, WSCloseCode, WSMsgType, web
from pydantic import field_validator, model_validator

from geostreamz.formats.json import Json
from geostreamz.formats.lots import Lot
from geostreamz.formats.registry import AnyFormat
from geostreamz.graph.links import LinkError
from geostreamz.graph.secrets import Address, Pairs, Structure, revealed_structure
from geostreamz.inputs.connector import SILENCE_OF_A_SOCKET, Client, Reception
from geostreamz.inputs.senders import Senders
from geostreamz.messages import Error
from geostreamz.resources.listening import LONGEST_MESSAGE, Port, WebListening
from geostreamz.resources.sockets import check_url_or_port, connect_websocket


class WebSocket(Client, WebListening):
    """Connect to a WebSocket at `url`, or listen for WebSockets on `port`."""

    positional = "url"

    type: Literal["websocket"] = "websocket"
    url: Address | None = None
    """The ``ws://`` or ``wss://`` URL to connect to."""
    port: Port | None = None
    """In place of `url`: the port to listen on."""
    format: AnyFormat = Json()
    """What each message is."""
    subscribe: Structure | None = None
    """A message to send each time it connects: text, or a mapping to send as JSON. It may hold ``${NAME}``."""
    headers: Pairs | None = None
    """Headers to connect with. Write a secret as ``${NAME}``."""

    @field_validator("subscribe", mode="before")
    @classmethod
    def _as_mapping(cls, message: Any) -> Any:
        """Read JSON that is given as text, so that a key in it is known for a secret."""
        with contextlib.suppress(ValueError):
            if isinstance(message, str) and message.lstrip().startswith("{"):
                return json.loads(message)
        return message

    @model_validator(mode="after")
    def _is_client_or_server(self) -> Self:
        check_url_or_port(self.url, self.port)
        if self.port and (self.subscribe is not None or self.headers):
            raise Error("subscribe and headers are for a url.")
        return self

    @property
    def claims(self) -> frozenset[str]:
        return frozenset({f"tcp {self.port}"} if self.port else ())

    @property
    def longest_silence(self) -> timedelta | None:
        return self.stall_after or (SILENCE_OF_A_SOCKET if self.url else None)

    async def begin(self, reception: Reception) -> None:
        if self.port is None:
            return await super().begin(reception)
        await self.serve_web(self.port, partial(self._serve, reception, Senders()), reception.exits)
        return reception.connected()

    async def receive(self, reception: Reception) -> None:
        assert self.url is not None
        message = revealed_structure(self.subscribe)
        async with connect_websocket(self.url, self.headers or {}, self.secret(), self.tls) as connection:
            if message is not None:
                await connection.send_str(message if isinstance(message, str) else json.dumps(message))
            reception.connected()
            await self._read(connection, reception)
            raise LinkError(f"the other side closed the connection, with the code {connection.close_code}.")

    async def _serve(self, reception: Reception, senders: Senders, request: web.Request) -> web.StreamResponse:
        # With compression, a few packets could fill the memory before any limit is looked at.
        connection = web.WebSocketResponse(max_msg_size=LONGEST_MESSAGE, compress=False, timeout=1)
        if not connection.can_prepare(request):
            return web.Response(status=426, text="This port takes WebSockets.\n", headers={"Upgrade": "websocket"})
        await connection.prepare(request)
        with senders.named(request.remote) as sender:
            await self._read(connection, reception, sender)
        return connection

    async def _read(
        self,
        connection: "ClientWebSocketResponse[Any] | web.WebSocketResponse[Any]",
        reception: Reception,
        sender: str | None = None,
    ) -> None:
        decoder, messages = self.format.decoder_for(sender), list[bytes]()

        def flush() -> None:
            if messages:
                reception.give(decoder.messages(messages.copy(), reception.definition))
                messages.clear()

        try:
            async for message in connection:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    # This runs once no more messages are at hand, so those that came together are read together.
                    if not messages:
                        asyncio.get_running_loop().call_soon(flush)
                    messages.append(message.data.encode() if isinstance(message.data, str) else message.data)
                elif isinstance(message.data, WebSocketError):
                    flush()
                    too_long = message.data.code == WSCloseCode.MESSAGE_TOO_BIG
                    reason = f"is over {LONGEST_MESSAGE >> 20} MB" if too_long else f"is damaged ({message.data})"
                    reception.hand_over([Lot.refusing("", f"the message {reason}, which ends its connection.")])
                await reception.room()
        finally:
            flush()
            reception.hand_over(decoder.end(reception.definition))
