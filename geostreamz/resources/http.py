"""Requests to web services: safe defaults, a limit on answers, and failures that say whether to try again."""

import json
import re
import ssl
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, NamedTuple

import aiohttp
from pydantic import AfterValidator, SecretStr
from yarl import URL

from geostreamz.graph.links import LinkError
from geostreamz.graph.secrets import Address, as_written
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error

MOST_BYTES = 64 << 20
UNSENDABLE = "a header or the token has a line break in it, or there is a login both in the URL and in a header."
_PASSING = {408, 425, 429, 500, 502, 503, 504}


class RequestError(LinkError):
    """A request failed. Its message never holds the URL's path or query, where a secret may be."""

    def __init__(self, message: str, *, passing: bool, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message, passing=passing, wait=wait)
        self.status = status


class Answer(NamedTuple):
    """What a server answered."""

    body: bytes
    headers: Mapping[str, str]
    links: Mapping[str, Any]


def web_url(text: str, *, encoded: bool = False, scheme: str = "http") -> URL:
    """Return a URL of this scheme, with TLS or without, or say what is wrong with it."""
    try:
        url = URL(text, encoded=encoded)
        # The encoding raises for a name that cannot be looked up, such as one with two dots in a row.
        if url.scheme in (scheme, f"{scheme}s") and (url.raw_host or "").encode("idna") and url.port:
            return url
    except ValueError:
        pass
    raise Error(f"the URL should begin with {scheme}:// or {scheme}s://, and a host.")


def _web_address(url: str | SecretStr) -> str | SecretStr:
    if not VARIABLE.search(as_written(url)):
        web_url(as_written(url))
    return url


WebAddress = Annotated[Address, AfterValidator(_web_address)]
"""An http or https URL. One with a variable is judged when that is read."""


def new_session(connections: int, tls: ssl.SSLContext | bool = True, **options: Any) -> aiohttp.ClientSession:
    """Return a session that keeps no cookies. Call it on the loop that will use it."""
    connector = aiohttp.TCPConnector(limit=connections, ssl=tls)
    headers = {"User-Agent": "geostreamz"}
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), headers=headers, **options)


async def request(
    session: aiohttp.ClientSession,
    method: str,
    url: URL,
    *,
    seconds: float,
    most_bytes: int = MOST_BYTES,
    **options: Any,
) -> Answer:
    """Make one request. A redirect is followed only within the same origin, so that headers go nowhere else."""
    host = url.host_port_subcomponent

    async def same_origin(sent: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if sent.url.origin() != url.origin():
            raise RequestError(
                f"{host} redirects to {sent.url.origin()}. If you trust it, use that URL.", passing=False
            )
        return await send(sent)

    timeout = aiohttp.ClientTimeout(total=seconds)
    try:
        async with session.request(method, url, timeout=timeout, middlewares=[same_origin], **options) as response:
            # Servers expect a redirected POST to be sent again, but it turns into a GET.
            if response.status >= 300 or response.method != method:
                status = response.history[0].status if response.status < 300 else response.status
                wait = _retry_after(response.headers.get("Retry-After", ""))
                message = (
                    f"{host} answered {status} {response.reason if status == response.status else 'with a redirect'}."
                )
                raise RequestError(message, passing=status in _PASSING, status=status, wait=wait)
            body = bytearray()
            async for block in response.content.iter_any():
                body += block
                if len(body) > most_bytes:
                    raise RequestError(f"the answer of {host} is over {most_bytes:,} bytes.", passing=False)
            return Answer(bytes(body), response.headers, response.links)
    except TimeoutError:
        raise RequestError(f"{host} did not answer within {seconds:g} s.", passing=True) from None
    except aiohttp.ClientConnectorError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error.os_error
        explained = LinkError.of(cause, str(host))
        raise RequestError(str(explained), passing=explained.passing) from None
    except aiohttp.ClientError as error:
        raise RequestError(f"the request to {host} failed: {type(error).__name__}.", passing=True) from None
    except Error:
        raise
    except ValueError:
        raise RequestError(UNSENDABLE, passing=False) from None


def json_of(answer: Answer, url: URL) -> Any:
    """Return an answer that should be JSON."""
    try:
        return json.loads(answer.body)
    except (ValueError, RecursionError):
        raise RequestError(f"the answer of {url.host} is not JSON. Check the URL.", passing=False) from None


def _retry_after(text: str) -> float | None:
    if re.fullmatch(r"\d{1,9}", text):
        return float(text)
    try:
        return max((parsedate_to_datetime(text).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds(), 0)
    except ValueError:
        return None
