"""Take events that are posted over HTTP."""

import asyncio
from functools import partial
from typing import Literal

from aiohttp import web
from pydantic import field_validator

from geostreamz.formats.bodies import read_body
from geostreamz.formats.json import Json
from geostreamz.formats.lots import Lot
from geostreamz.formats.registry import AnyFormat
from geostreamz.inputs.connector import Connector, Reception
from geostreamz.messages import Error
from geostreamz.resources.listening import LONGEST_MESSAGE, Port, WebListening
from geostreamz.resources.posts import RefusalError, body_of, receipt

_SECONDS_FOR_ROOM = 10
_SECONDS_TO_STORE = 30
_NO_ROOM = "the service is too far behind, or its disk is full. No event was taken."


class Http(Connector, WebListening):
    """Listen for POST and PUT requests, each with one record or many."""

    type: Literal["http"] = "http"
    port: Port
    """The port to listen on."""
    format: AnyFormat = Json()
    """The format of a request's body. JSON may be one record, an array, or JSON Lines."""
    path: str = "/"
    """The path that senders post to."""

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, path: str) -> str:
        if not path.startswith("/"):
            raise Error(f"it should begin with a slash, as '/events' does, not {path!r}.")
        return path

    @property
    def claims(self) -> frozenset[str]:
        return frozenset({f"tcp {self.port}"})

    async def begin(self, reception: Reception) -> None:
        await self.serve_web(self.port, partial(self._answer, reception), reception.exits)
        reception.connected()

    async def _answer(self, reception: Reception, request: web.Request) -> web.Response:
        if request.path.rstrip("/") != self.path.rstrip("/"):
            return _error(404, "events are not taken at this path.")
        if request.method not in ("POST", "PUT"):
            return _error(405, "send events with POST.", Allow="POST, PUT")
        if not await _finds_room(reception):
            return _later(_NO_ROOM)
        try:
            body = await body_of(request, LONGEST_MESSAGE)
        except RefusalError as error:
            reception.hand_over([Lot.refusing(f"a request from {request.remote}", str(error))])
            return _error(error.status, str(error))
        if not await _finds_room(reception):
            return _later(_NO_ROOM)
        lots = read_body(self.format, body, reception.definition, request.remote)
        reception.give(lots)
        try:
            async with asyncio.timeout(_SECONDS_TO_STORE):
                await reception.kept()
        except OSError:
            return _later("the events could not be stored.")
        try:
            return web.json_response(receipt(lots, reception.definition))
        except RefusalError as error:
            return _error(error.status, str(error))


async def _finds_room(reception: Reception) -> bool:
    try:
        async with asyncio.timeout(_SECONDS_FOR_ROOM):
            await reception.room()
    except TimeoutError:
        return False
    return True


def _later(reason: str) -> web.Response:
    return _error(503, f"{reason} Send the request again later.", **{"Retry-After": "5"})


def _error(status: int, reason: str, **headers: str) -> web.Response:
    return web.json_response({"error": reason}, status=status, headers=headers)
