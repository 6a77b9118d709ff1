"""Files on a web server."""

import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import aiohttp
from yarl import URL

from geostreamz.connectors.http.client import (
    MOST_REDIRECTS,
    PASSING_STATUSES,
    HttpResponse,
    connection_failure,
    new_session,
    redirect_target,
    web_url,
)
from geostreamz.connectors.net.proxies import proxy_for
from geostreamz.connectors.remote.store import ListedFile, MissingFileError, Store, size_limit
from geostreamz.contracts.link_errors import LinkError
from geostreamz.extras import needed

SECONDS_OF_SILENCE = 60
_MOST_FOLDERS_DEEP = 10
_Result = TypeVar("_Result")


class _NoBodyError(Exception):
    """The end of a request whose answer is a redirect, or says that nothing has changed."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self.answer = HttpResponse(b"", None, headers, {}, status)


class WebStore(Store):
    """A file or an index page at an http or https URL. Its login and its query go to the files beside it too."""

    def __init__(self, text: str) -> None:
        # A URL that is well formed stays as it is written, since it may be signed.
        self._url = web_url(text, encoded=text.isascii() and " " not in text).with_fragment(None)
        self.name = self._url.name

    def download(self, target: Path, known: str | None) -> str | None:
        headers = {"If-None-Match": known} if known else {}
        # A server may call a gzipped file compressed for the journey, and it must stay gzipped.
        is_packed = self.name.lower().endswith(".gz")
        headers |= {"Accept-Encoding": "identity"} if is_packed else {}
        _, answer = self._get(
            self._url,
            lambda files, path: files.get_file(path, str(target), callback=size_limit(target)),
            headers=headers,
            auto_decompress=not is_packed,
        )
        if answer.status == 304:
            return known
        with target.open("rb") as file:
            if file.read(200).lstrip().lower().startswith((b"<!doctype html", b"<html")):
                raise MissingFileError(
                    "it is a web page, such as a login or a preview. Use the link to the file itself."
                )
        return answer.headers.get("ETag")

    def beside(self, name: str) -> "WebStore":
        return WebStore(str(self._at(f"{self._url.raw_path.rpartition('/')[0]}/{quote(name)}")))

    def listing(self) -> list[ListedFile]:
        root = self._url.raw_path.rstrip("/") + "/"
        return [
            ListedFile(unquote(path[len(root) :]), str(self._at(path)), None, None) for path in self._below(root, 0)
        ]

    def _at(self, path: str) -> URL:
        return self._url.with_path(path, encoded=True, keep_query=True)

    def _below(self, folder: str, depth: int) -> Iterator[str]:
        """Yield the paths that an index page links to within its own folder."""
        if depth > _MOST_FOLDERS_DEEP:
            raise LinkError(f"its folders are nested more than {_MOST_FOLDERS_DEEP} deep.", passing=False)
        links, _ = self._get(self._at(folder), lambda files, path: files.ls(path, detail=False), simple_links=False)
        for path in {url.raw_path for url in map(URL, links or ()) if not (url.query_string or url.fragment)}:
            name = path.removeprefix(folder)
            if name != path and name.rstrip("/") and not {"/", ":"} & set(name.rstrip("/")):
                yield from self._below(path, depth + 1) if name.endswith("/") else [path]

    def _get(
        self, url: URL, call: Callable[[Any, str], _Result], **options: Any
    ) -> tuple[_Result | None, HttpResponse]:
        """Call fsspec for a URL, and for each that this redirects to."""
        for _ in range(MOST_REDIRECTS):
            try:
                return _request(url, call, options)
            except _NoBodyError as ended:
                if ended.answer.status == 304:
                    return None, ended.answer
                url = redirect_target(url, ended.answer, "GET", may_leave=True)
        raise LinkError(f"{url.host_port_subcomponent} redirects more than {MOST_REDIRECTS} times.", passing=False)


def _request(url: URL, call: Callable[[Any, str], _Result], options: Mapping[str, Any]) -> tuple[_Result, HttpResponse]:
    host, proxy, answers = str(url.host_port_subcomponent), proxy_for(url), []
    tls = ssl.create_default_context() if url.scheme == "https" else True

    async def session(**_: Any) -> aiohttp.ClientSession:
        return new_session(1, tls, middlewares=(judge,))

    async def judge(request: Any, send: Callable[[Any], Awaitable[aiohttp.ClientResponse]]) -> aiohttp.ClientResponse:
        reply = await send(request)
        if reply.status < 300:
            answers.append(HttpResponse(b"", None, reply.headers, {}, reply.status))
            return reply
        reply.close()
        if reply.status < 400:
            raise _NoBodyError(reply.status, reply.headers)
        message = f"{host} answered {reply.status} {reply.reason}."
        raise (
            MissingFileError(message)
            if reply.status in (403, 404)
            else LinkError(message, passing=reply.status in PASSING_STATUSES)
        )

    timeout = aiohttp.ClientTimeout(sock_connect=SECONDS_OF_SILENCE, sock_read=SECONDS_OF_SILENCE)
    files = needed("fsspec", "remote").filesystem(
        "http", skip_instance_cache=True, get_client=session, proxy=proxy, timeout=timeout, **options
    )
    files.encode_url = lambda _: url  # fsspec logs the path that it is given, so that one has no login or query
    try:
        return call(files, f"{url.origin()}{url.raw_path}"), answers[-1]
    except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
        explained = connection_failure(error, host, proxy)
        message = str(explained).replace("set tls: {ca: FILE}", "name its file in SSL_CERT_FILE")
        raise LinkError(message, passing=explained.passing) from None
    except TimeoutError:
        raise LinkError(f"{host} was silent for {SECONDS_OF_SILENCE} s.") from None
    except aiohttp.ClientError as error:
        raise LinkError(f"the download from {host} broke off: {type(error).__name__}.") from None
