"""From HTTP to the routes: who is let in, how much is read, and which thread answers."""

import asyncio
import hmac
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from geostreamz.connectors.http.charsets import in_utf8
from geostreamz.connectors.http.request_bodies import RETRY_LATER, RefusalError, body_of
from geostreamz.messages import Error, describe
from geostreamz.server.api.generators import message_in_xml
from geostreamz.server.api.requests import JSON, XML, Access, Request, Response, Route
from geostreamz.server.api.routes import PAST, ROUTES, SAS
from geostreamz.server.state.server_state import ServerState

_log = logging.getLogger(__name__)
_THREADS = 16
_ACCESS: web.RequestKey[Access | None] = web.RequestKey("access")
_LIMITS = {Access.read: "read", Access.alerts: "read, and work alerts"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: RETRY_LATER}
_PUBLIC = {route.path for route in ROUTES if route.public}


def application(state: ServerState, tokens: Mapping[Access, bytes], exits: AsyncExitStack) -> web.Application:
    """Return the API. Its threads end with `exits`."""

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            request[_ACCESS] = _admit(request, tokens)
            return await handler(request)
        except web.HTTPMethodNotAllowed as error:
            allowed = error.headers["Allow"]
            return _refusal(request, 405, f"this address takes {allowed}.", {"Allow": allowed})
        except web.HTTPNotFound:
            return _refusal(request, 404, "there is no such address. See /openapi.json.")
        except RefusalError as error:
            return _refusal(request, error.status, str(error), _HEADERS.get(error.status))
        except Error as error:
            return _refusal(request, 400, str(error))
        except Exception as error:  # noqa: BLE001 - one request never costs the server
            _log.exception("The API failed on %s %s.", request.method, request.path)
            return _refusal(request, 500, describe(error))

    made = web.Application(middlewares=[guarded])
    # Each has threads of its own, so that slow starts and full queues keep no one from looking.
    pools = {pool: ThreadPoolExecutor(_THREADS, "geostreamz api") for pool in ("watch", "GET", "PUT", "POST", "DELETE")}
    pools["past"] = ThreadPoolExecutor(2, "geostreamz api")  # few, since a query may keep a core from the service
    for pool in pools.values():
        exits.callback(pool.shutdown, wait=False, cancel_futures=True)
    for route in ROUTES:
        pool = pools[
            "watch" if route.path in ("/health", "/metrics") else "past" if PAST in route.path else route.method
        ]
        made.router.add_route(route.method, route.path, partial(_answer, state, route, pool))
    return made


def _admit(request: web.Request, tokens: Mapping[Access, bytes]) -> Access | None:
    if "Origin" in request.headers:
        raise RefusalError(403, "web pages may not use this API.")
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    sent = given.strip().encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""
    access = min((access for access, token in tokens.items() if hmac.compare_digest(sent, token)), default=None)
    if not access and request.path not in _PUBLIC:
        raise RefusalError(401, "the token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'.")
    return access


async def _answer(state: ServerState, route: Route, pool: ThreadPoolExecutor, request: web.Request) -> web.Response:
    if (access := request[_ACCESS]) and access < route.needs:
        raise RefusalError(403, f"this token may only {_LIMITS[access]}.")
    query = route.read_query(request.query)
    async with body_of(request, route.most_bytes) if route.takes else nullcontext(b"") as body:
        text = in_utf8(body, request.charset)
        asked = route.answer, dict(request.match_info), query, text, request.content_type, access
        child = state.services.children.get(request.match_info["name"]) if route.path.startswith("/services/") else None
        answer = child.ask(route.method, _work, *asked) if child else pool.submit(_work, state, *asked)
        content, status, media_type = await asyncio.wrap_future(answer)
    return _response(content, status, media_type or route.gives, {})


def _work(state: ServerState, answer: Callable[[Request], Response], *request: Any) -> Response:
    given = answer(Request(state, *request))
    return given._replace(body=given.encoded())


def _refusal(request: web.Request, status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    if request.path.startswith(SAS):
        return _response(message_in_xml(text), status, XML, headers or {})
    return _response(Response({"error": text}).encoded(), status, JSON, headers or {})


def _response(body: bytes, status: int, media_type: str, headers: dict[str, str]) -> web.Response:
    usual = {"Content-Type": media_type, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(body=body, status=status, headers=usual | headers)
