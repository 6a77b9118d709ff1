"""Take events that are posted over HTTP."""

import asyncio
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal
from urllib.parse import parse_qsl

import numpy as np
from aiohttp import web
from pydantic import field_validator

from geostreamz.connectors.base.connector import Connector, Reception
from geostreamz.connectors.http.charsets import encoding_of, for_format
from geostreamz.connectors.http.request_bodies import RETRY_LATER, RefusalError, body_of, receipt, small_body
from geostreamz.connectors.http.small_requests import Outcome, SmallRequests
from geostreamz.connectors.net.budget import LONGEST_MESSAGE
from geostreamz.connectors.net.listeners import Port, WebListenerOptions, basic_login
from geostreamz.events.definition import Definition
from geostreamz.formats.bodies import is_lone_record, read_body
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, as_message
from geostreamz.formats.decode.records import raw_records
from geostreamz.formats.json.format import Json
from geostreamz.formats.presets.phones import AppFormat, AppRequest
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error

SECONDS_FOR_ROOM = 10
SECONDS_TO_STORE = 30
_NO_VALUES = re.compile(rb"\s*+(\{\s*\}|\[\s*\{\s*\}\s*\]|null)?\s*")
_NO_ROOM = "the service is too far behind, or its disk is full. No event was taken."
FORM = "application/x-www-form-urlencoded"
_FORM_BODY = re.compile(rb"[\w.%+\[\]-]+=[^&\r\n]*&[^\r\n]*\s*")
_MOST_FIELDS = 1_000
_ONE_RECEIVED = b'{"received": 1, "unreadable": 0}'
_JSON_ANSWER = {"Cache-Control": "no-store", "Content-Type": "application/json; charset=utf-8"}


class Http(Connector, WebListenerOptions):
    """An input that listens for requests, each with records in its body, or with one as its query or as a form."""

    asks_for_password = True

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
        small = SmallRequests(self.format, reception, partial(_hand_over, reception))
        await self.serve_web(self.port, partial(self._answer, reception, small), reception.exits, reception.notify)
        reception.connected()

    async def _answer(self, reception: Reception, small: SmallRequests, request: web.Request) -> web.Response:
        if request.path.rstrip("/") != self.path.rstrip("/"):
            return _error(404, "events are not taken at this path.")
        if request.method not in ("GET", "POST", "PUT") or (request.method == "GET" and not _has_fields(request)):
            return _error(405, "send events with POST, or one as the query of a GET.", Allow="GET, POST, PUT")
        # A browser remembers a password, and adds it to the requests of any page.
        is_of_a_page = request.method == "GET" and "*" not in self.origins and _is_of_a_page(request)
        if is_of_a_page and (self.token is None or basic_login(request) is not None):
            return _error(403, "a web page may send events only if it is among 'origins', with fetch().")
        if (body := small_body(request)) is not None:
            is_lone = is_lone_record(self.format, body) and (body.isascii() or not request.charset)
            outcome = await small.add(body if is_lone else self._read(reception, request, body))
            return self._response(reception, outcome)
        if not await _finds_room(reception):
            return _later(_NO_ROOM)
        try:
            async with body_of(request, LONGEST_MESSAGE) as body:
                return await self._take(reception, request, body)
        except RefusalError as error:
            if error.status == 503:
                return _error(503, str(error), **RETRY_LATER)
            reception.enqueue([RawChunk.refusing(f"a request from {request.remote}", str(error))])
            return _error(error.status, str(error))

    async def _take(self, reception: Reception, request: web.Request, body: bytes) -> web.Response:
        chunks: list[RawChunk] = []

        def read() -> list[RawChunk]:
            chunks.extend(self._read(reception, request, body))
            return chunks

        return self._response(reception, await _hand_over(reception, read) or chunks)

    def _response(self, reception: Reception, outcome: Outcome) -> web.Response:
        if isinstance(outcome, str):
            return _later(outcome)
        if outcome is None:
            return web.Response(body=_ONE_RECEIVED, headers=_JSON_ANSWER)
        try:
            counts, headers = receipt(outcome, reception.definition), {"Cache-Control": "no-store"}
        except RefusalError as error:
            return _error(error.status, str(error))
        if isinstance(self.format, AppFormat):
            return web.Response(text=self.format.answer, content_type=self.format.media_type, headers=headers)
        return web.json_response(counts, headers=headers)

    def _read(self, reception: Reception, request: web.Request, body: bytes) -> list[RawChunk]:
        query, definition = request.rel_url.raw_query_string, reception.definition
        if isinstance(self.format, AppFormat):
            user = login[0].decode(errors="replace") if (login := basic_login(request)) else None
            records = self.format.in_request(AppRequest(body, query, request.headers, user))
            return [as_message([chunk], definition) for chunk in self.format.as_chunks([records], definition)]
        chunks: list[RawChunk] = []
        form = body if is_form(request.content_type, body) else b""
        is_blank = bool(_NO_VALUES.fullmatch(body))
        if not (form or is_blank):
            chunks = read_body(self.format, for_format(self.format, body, request.charset), definition, request.remote)
        if form or is_blank or (not any(map(len, chunks)) and _has_fields(request)):
            chunks = [form_record(query, form, request.charset, definition, request.remote)]
        if not any(map(len, chunks)) and body.strip() != b"[]":
            reception.notify("a request's body had no record in it. If it should have, check 'format'.")
        return chunks


def _has_fields(request: web.Request) -> bool:
    return any(name != "token" for name in request.query)


def _is_of_a_page(request: web.Request) -> bool:
    """Tell whether a page has made a browser ask, as for an image. Such a GET has no ``Origin`` to be judged by."""
    return "Origin" not in request.headers and request.headers.get("Sec-Fetch-Site", "none") != "none"


async def _hand_over(reception: Reception, read: Callable[[], list[RawChunk]]) -> str | None:
    if not await _finds_room(reception):
        return _NO_ROOM
    reception.deliver(read())
    try:
        await reception.kept(SECONDS_TO_STORE)
    except OSError:
        return "the events could not be stored."
    return None


async def _finds_room(reception: Reception) -> bool:
    if reception.has_room():
        return True
    try:
        async with asyncio.timeout(SECONDS_FOR_ROOM):
            await reception.room()
    except TimeoutError:
        return False
    return True


def _later(reason: str) -> web.Response:
    return _error(503, f"{reason} Send the request again later.", **RETRY_LATER)


def _error(status: int, reason: str, **headers: str) -> web.Response:
    return web.json_response({"error": reason}, status=status, headers=headers)


def is_form(media_type: str, body: bytes) -> bool:
    """Tell whether a body is a form of two fields or more. curl and urllib give any body a form's media type."""
    return media_type == FORM and bool(_FORM_BODY.fullmatch(body))


def form_record(
    query: str, form: bytes, charset: str | None, definition: Definition | None, sender: str | None
) -> RawChunk:
    """Return the one record of both. A ``token`` is the listener's, so it is no field, and no reject shows it."""
    request, encoding = f"a request from {sender}", encoding_of(charset)
    try:
        fields = _fields(query, "utf-8") + _fields(form.strip().decode(encoding), encoding)
    except ValueError:
        return RawChunk.refusing(
            request, f"a query should be UTF-8, and a form {encoding}, each with {_MOST_FIELDS:,} fields at most."
        )
    if not (record := {name: value or None for name, value in fields if name != "token"}):
        return RawChunk.refusing(request, "the request has no record, in its body or in its query.")

    def reading(read: Definition | None) -> Iterator[RawColumns]:
        yield replace(raw_records([record], read, np.array([1])), kind="text")

    return RawChunk(reading, definition, lambda: request)


def _fields(text: str, encoding: str) -> list[tuple[str, str]]:
    return parse_qsl(text, keep_blank_values=True, encoding=encoding, errors="strict", max_num_fields=_MOST_FIELDS)
