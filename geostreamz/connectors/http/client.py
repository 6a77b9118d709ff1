"""Requests to web services: safe defaults, a limit on answers, and failures that say whether to try again."""

import asyncio
import ipaddress
import json
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Annotated, Any

import aiohttp
from pydantic import AfterValidator, SecretStr
from yarl import URL

from geostreamz.connectors.http.charsets import in_utf8
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.connectors.net.proxies import proxy_for, proxy_place, proxy_refusal
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import Address, as_written, names_a_secret
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error

MOST_BYTES = 64 << 20
UNSENDABLE = "a header or the token has a line break in it, or there is a login both in the URL and in a header."
PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_REDIRECTS = {301, 302, 303, 307, 308}
MOST_REDIRECTS = 10
_BYTES_OF_A_REFUSAL = 4096
_PLAIN_HEADER = re.compile(r"(accept|content|if)(-.+)?|user-agent|cache-control", re.IGNORECASE)
_NEVER = aiohttp.ClientTimeout()  # `request` has one limit of time for all its redirects


class RequestError(LinkError):
    """The error of a failed request. Its message never holds the URL's path or query, where a secret may be."""

    def __init__(self, message: str, *, passing: bool, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message, passing=passing, wait=wait)
        self.status = status
        self.body = b""
        """The start of the answer, if it is a refusal in JSON, which may say why. It may hold a secret."""


class TooLargeError(RequestError):
    """The error for an answer that is over the limit of size."""


@dataclass(frozen=True)
class HttpResponse:
    """A server's answer."""

    raw: bytes
    charset: str | None
    headers: Mapping[str, str]
    links: Mapping[str, Any]
    status: int

    @cached_property
    def body(self) -> bytes:
        """The body, in UTF-8 if a charset is stated for it."""
        return in_utf8(self.raw, self.charset)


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
    follows_see_other: bool = True,
    **options: Any,
) -> HttpResponse:
    """Make one request, through any proxy, and follow its redirects. Credentials and bodies stay within its origin.

    A 303 says that the request was carried out, and where its result is. Without `follows_see_other` that is enough.
    """
    is_anonymous = not _has_credentials(url, options.get("headers") or {})
    try:
        async with asyncio.timeout(seconds):
            for _ in range(MOST_REDIRECTS):
                answer = await _exchange(session, method, url, most_bytes, options)
                if answer.status < 300 or (answer.status == 303 and not follows_see_other):
                    return answer
                if answer.status == 303:
                    headers = (options.get("headers") or {}).items()
                    kept = {name: value for name, value in headers if not name.lower().startswith("content-")}
                    method, options = "GET", {"headers": kept}
                url = redirect_target(url, answer, method, may_leave=is_anonymous and method == "GET")
    except TimeoutError:
        raise RequestError(f"{url.host_port_subcomponent} did not answer within {seconds:g} s.", passing=True) from None
    raise RequestError(f"{url.host_port_subcomponent} redirects more than {MOST_REDIRECTS} times.", passing=False)


async def _exchange(
    session: aiohttp.ClientSession, method: str, url: URL, most_bytes: int, options: Mapping[str, Any]
) -> HttpResponse:
    """Return a success or a redirect, and raise a `RequestError` for anything else."""
    host, proxy = str(url.host_port_subcomponent), None
    try:
        proxy = proxy_for(url)
        async with session.request(method, url, proxy=proxy, allow_redirects=False, timeout=_NEVER, **options) as reply:
            if reply.status == 407 and proxy:
                raise proxy_refusal(proxy, reply.status, host)
            if reply.status >= 300 and reply.status not in _REDIRECTS:
                message, wait = f"{host} answered {reply.status} {reply.reason}.", reply.headers.get("Retry-After", "")
                refusal = RequestError(
                    message, passing=reply.status in PASSING_STATUSES, status=reply.status, wait=_retry_after(wait)
                )
                if reply.status in (400, 403, 404, 409) and reply.content_type.endswith("json"):
                    while len(refusal.body) < _BYTES_OF_A_REFUSAL and (block := await reply.content.readany()):
                        refusal.body += block
                raise refusal
            body = bytearray()
            async for block in reply.content.iter_any():
                body += block
                if len(body) > most_bytes:
                    raise TooLargeError(f"the answer of {host} is over {most_bytes:,} bytes.", passing=False)
            return HttpResponse(bytes(body), reply.charset, reply.headers, reply.links, reply.status)
    except RequestError:
        raise
    except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, LinkError) as error:
        explained = error if isinstance(error, LinkError) else connection_failure(error, host, proxy)
        raise RequestError(str(explained), passing=explained.passing) from None
    except aiohttp.ClientError as error:
        raise RequestError(f"the request to {host} failed: {type(error).__name__}.", passing=True) from None
    except ValueError:
        raise RequestError(UNSENDABLE, passing=False) from None


def connection_failure(error: OSError | aiohttp.ClientHttpProxyError, host: str, proxy: URL | None) -> LinkError:
    """Explain why aiohttp has no connection to a host. The fault may be the proxy's."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        assert proxy is not None
        return proxy_refusal(proxy, error.status, host)
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else getattr(error, "os_error", error)
    if proxy and isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientConnectorDNSError):
        return LinkError.of(cause, proxy_place(proxy))
    return LinkError.of(cause, host)


def _has_credentials(url: URL, headers: Iterable[str]) -> bool:
    """Tell whether a request may hold a secret, as any header of the user's own may."""
    return bool(url.user) or any(map(names_a_secret, url.query)) or not all(map(_PLAIN_HEADER.fullmatch, headers))


def redirect_target(url: URL, answer: HttpResponse, method: str, *, may_leave: bool) -> URL:
    """Return where a redirect leads, if it is safe to follow. Only with `may_leave` can that be another origin."""
    host = url.host_port_subcomponent
    try:
        target = linked_url(url, answer.headers["Location"])
        web_url(str(target), encoded=True)
    except (KeyError, ValueError):
        raise RequestError(f"{host} answered {answer.status}, with no URL to follow.", passing=False) from None
    # After these two, there is no telling whether the body was taken, or has yet to be sent to the new place.
    if answer.status in (301, 302) and method != "GET":
        place = "another of its paths, such as a login page" if is_same_origin(url, target) else target.origin()
        message = f"{host} answered {answer.status} with a redirect to {place}. Check the URL."
        raise RequestError(message, passing=False, status=answer.status)
    loses_tls = url.scheme == "https" and target.scheme == "http"
    turns_inward = _is_local(target) and not _is_local(url)
    if not is_same_origin(url, target) and (not may_leave or loses_tls or turns_inward):
        raise RequestError(f"{host} redirects to {target.origin()}. If you trust it, use that URL.", passing=False)
    return target


def linked_url(url: URL, link: str) -> URL:
    """Return where a link in the answer to `url` leads. Within the origin, it keeps the login of `url`."""
    # A link that is well formed stays as it is written, since it may be signed.
    target = url.join(URL(link, encoded=link.isascii() and " " not in link))
    return (
        target.with_user(url.user).with_password(url.password) if url.user and is_same_origin(url, target) else target
    )


def is_same_origin(one: URL, other: URL) -> bool:
    """Tell whether two URLs have one scheme, host and port."""
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _is_local(url: URL) -> bool:
    """Tell whether a URL names this machine or its own link, where a server elsewhere may not send us."""
    try:
        address = ipaddress.ip_address(url.host or "")
    except ValueError:
        return is_loopback(url.host or "")
    return address.is_loopback or address.is_link_local or address.is_unspecified


def json_of(answer: HttpResponse, url: URL) -> Any:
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
