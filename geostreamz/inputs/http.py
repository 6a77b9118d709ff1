"""Take events that are posted over HTTP."""

import asyncio
from functools import partial
from typing import Literal

from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import field_validator

from geostreamz.formats.json import Json
from geostreamz.formats.lots import Lot
from geostreamz.formats.registry import AnyFormat
from geostreamz.inputs.connector import Connector, Reception
from geostreamz.messages import Error
from geostreamz.resources.listening import LONGEST_MESSAGE, Port, WebListening

_SECONDS_FOR_A_BODY = 60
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
            body = await _body_of(request)
        except (web.HTTPRequestEntityTooLarge, web.RequestPayloadError, HttpProcessingError, OSError) as error:
            status, reason = _explained(error)
            reception.hand_over([Lot.refusing(f"a request from {request.remote}", reason)])
            return _error(status, reason)
        if not await _finds_room(reception):
            return _later(_NO_ROOM)
        decoder = self.format.decoder_for(request.remote)
        lots = [*decoder.messages([body], reception.definition), *decoder.end(reception.definition)]
        reception.give(lots)
        try:
            async with asyncio.timeout(_SECONDS_TO_STORE):
                await reception.kept()
        except OSError:
            return _later("the events could not be stored.")
        raws = [lot.raw(reception.definition) for lot in lots]
        reasons = [each.reason for raw in raws for each in raw.refused]
        received = sum(len(raw.positions) for raw in raws)
        # Once any record is taken, an error would have the sender repeat it.
        if reasons and not received:
            return _error(400, reasons[0])
        return web.json_response({"received": received, "unreadable": len(reasons)})


async def _finds_room(reception: Reception) -> bool:
    try:
        async with asyncio.timeout(_SECONDS_FOR_ROOM):
            await reception.room()
    except TimeoutError:
        return False
    return True


async def _body_of(request: web.Request) -> bytes:
    if (request.content_length or 0) > LONGEST_MESSAGE:
        raise web.HTTPRequestEntityTooLarge(LONGEST_MESSAGE, request.content_length or 0)
    async with asyncio.timeout(_SECONDS_FOR_A_BODY):
        return await request.read()


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return 413, f"the body is over {LONGEST_MESSAGE >> 20} MB. Send it in parts."
    if isinstance(error, TimeoutError):
        return 408, f"the body did not come within {_SECONDS_FOR_A_BODY} s."
    return 400, "the body is cut off, or is not what its Content-Encoding says."


def _later(reason: str) -> web.Response:
    return _error(503, f"{reason} Send the request again later.", **{"Retry-After": "5"})


def _error(status: int, reason: str, **headers: str) -> web.Response:
    return web.json_response({"error": reason}, status=status, headers=headers)
