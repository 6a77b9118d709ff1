"""Take records from the messages of WebSockets."""

import asyncio
import contextlib
import json
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from aiohttp import ClientWebSocketResponse, WebSocketError, WSCloseCode, WSMsgType, web
from pydantic import SecretStr, field_validator, model_validator

from geostreamz.connectors.base.connector import SILENCE_OF_A_SOCKET, Client, Reception
from geostreamz.connectors.net.budget import LONGEST_MESSAGE
from geostreamz.connectors.net.connections import SECONDS_TO_SPEAK, Connection
from geostreamz.connectors.net.listeners import ClientNames
from geostreamz.connectors.net.sent_texts import TextOrJson, revealed_text
from geostreamz.connectors.websocket.endpoint import WebSocketOptions, refusal
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import revealed_structure
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.messages import Error


class WebSocket(WebSocketOptions, Client):
    """An input that connects to a WebSocket at `url`, or listens for WebSockets on `port`."""

    type: Literal["websocket"] = "websocket"
    subscribe: TextOrJson = None
    """What a client sends each time it connects: text, or a mapping to send as JSON. Write a secret as ``${NAME}``."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str | None = None, **options: Any) -> None: ...

    @field_validator("subscribe", mode="before")
    @classmethod
    def _as_mapping(cls, message: Any) -> Any:
        """Read JSON that is given as text, so that a key in it is known for a secret."""
        with contextlib.suppress(ValueError):
            if isinstance(message, str) and message.lstrip().startswith("{"):
                return json.loads(message)
        return message

    @model_validator(mode="after")
    def _only_a_client_subscribes(self) -> Self:
        if self.port and self.subscribe is not None:
            raise Error("'subscribe' is for a client. Give a 'url', or leave 'subscribe' out.")
        return self

    @property
    def longest_silence(self) -> timedelta | None:
        return self.stall_after or (SILENCE_OF_A_SOCKET if self.url else None)

    async def begin(self, reception: Reception) -> None:
        if self.port is None:
            return await super().begin(reception)
        await self.serve_web(
            self.port, partial(self._serve, reception, ClientNames()), reception.exits, reception.notify
        )
        return reception.connected()

    async def receive(self, reception: Reception) -> None:
        given = self.subscribe
        message = revealed_text(given) if isinstance(given, str | SecretStr) else json.dumps(revealed_structure(given))
        async with self.connected() as connection:
            if given is not None:
                await connection.send_str(message)
            reception.connected()
            await self._read(connection, Connection.of(None), reception)
            raise LinkError(f"the other side closed the connection, with the code {connection.close_code}.")

    async def _serve(self, reception: Reception, senders: ClientNames, request: web.Request) -> web.StreamResponse:
        if (refused := refusal(request, len(senders))) is not None:
            return refused
        # With compression, a few packets could fill the memory before any limit is looked at.
        connection = web.WebSocketResponse(max_msg_size=LONGEST_MESSAGE, compress=False, timeout=1)
        with senders.named(request.remote) as sender:
            await connection.prepare(request)
            (accepted := Connection.of(request.transport)).keep(SECONDS_TO_SPEAK)
            await self._read(connection, accepted, reception, sender)
        return connection

    async def _read(
        self,
        connection: "ClientWebSocketResponse[Any] | web.WebSocketResponse[Any]",
        accepted: Connection,
        reception: Reception,
        sender: str | None = None,
    ) -> None:
        decoder, messages = self.format.decoder_for(sender), list[bytes]()

        def flush() -> None:
            if messages:
                reception.deliver(decoder.messages(messages.copy(), reception.definition))
                messages.clear()

        try:
            accepted.next_message()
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
                    reception.enqueue([RawChunk.refusing("", f"the message {reason}, which ends its connection.")])
                del message  # which may be large, and would be held until the next
                if not reception.has_room():
                    with accepted.held():
                        await reception.room()
                accepted.next_message()
        finally:
            flush()
            reception.enqueue(decoder.end(reception.definition))
