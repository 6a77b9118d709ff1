"""The options that reach a layer, and requests to it. Each is a POST, so that no token is ever in a URL."""

import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from typing import Any, Self, TypeVar

import aiohttp
from pydantic import SecretStr, field_validator, model_validator
from yarl import URL

from geostreamz.connectors.arcgis.description import LayerDescription
from geostreamz.connectors.http.client import RequestError, WebAddress, json_of, new_session, request, web_url
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.net.tls import TlsOption, client_context
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import revealed
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import Error
from geostreamz.options import Options

_Result = TypeVar("_Result")
TOKEN_CODES = (401, 498, 499)
_PASSING_CODES = (429, 500, 502, 503, 504)
_TOKEN_MINUTES = 60
_WAYS_IN = "'token', or 'username' and 'password', or 'client_id' and 'client_secret'"
_SECONDS_OF_A_QUOTA = 60.0  # ArcGIS Online counts requests by the minute
_SERVICE = re.compile(r"([^/]+)/(?:Feature|Map)Server/", re.IGNORECASE)


def layer_url(text: str) -> URL:
    """Return a layer's URL, or say what is wrong with it."""
    url = web_url(text.strip().rstrip("/"))
    if url.query_string or url.user or not url.name.isdecimal():
        raise Error(
            "the URL should end with the layer's number, as in https://HOST/arcgis/rest/services/NAME/FeatureServer/0. "
            "A token or a password has an option of its own."
        )
    return url


def service_name(url: str) -> str:
    """Return the name of the service in a URL."""
    found = _SERVICE.search(url)
    return found[1] if found and "${" not in found[1] else "layer"


class LayerAccess(Options):
    """The options that say where a layer is, and how to sign in to it."""

    positional = "url"

    url: str
    """The layer, such as ``https://HOST/arcgis/rest/services/NAME/FeatureServer/0``."""
    token: SecretStr | None = None
    """An API key or a token. Write it as ``${NAME}``."""
    username: str | None = None
    """A built-in account, for which tokens are made and renewed."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    client_id: str | None = None
    """An OAuth 2 application, for which tokens are made and renewed."""
    client_secret: SecretStr | None = None
    """Its secret. Write it as ``${NAME}``."""
    token_url: WebAddress | None = None
    """The ``generateToken`` or ``oauth2/token`` URL. Needed when a portal on another host makes the tokens."""
    referer: str | None = None
    """The Referer that a key or a token is bound to."""
    timeout: Duration = timedelta(seconds=60)
    """How long one request may take."""
    tls: TlsOption = None
    """For https: the files of a private CA and of a client certificate."""

    @field_validator("url")
    @classmethod
    def _names_a_layer(cls, url: str) -> str:
        if "${" not in url or "?" in url or "@" in url:
            layer_url(url)
        return url

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise Error("give both 'username' and 'password', or neither.")
        if (self.client_id is None) != (self.client_secret is None):
            raise Error("give both 'client_id' and 'client_secret', or neither.")
        if sum(map(bool, (self.token, self.username, self.client_id))) > 1:
            raise Error(f"give {_WAYS_IN}, but only one of those.")
        return self


class ArcGisError(LinkError):
    """The error for a request that ArcGIS understood and refused, which it does with HTTP 200."""

    def __init__(self, message: str, code: Any) -> None:
        super().__init__(message, passing=code in _PASSING_CODES, wait=_SECONDS_OF_A_QUOTA if code == 429 else None)
        self.code = code


def is_server_error(error: ArcGisError | RequestError) -> bool:
    """Tell whether it is a 500, which ArcGIS gives both for its own trouble and for a request that it cannot meet."""
    return (error.code if isinstance(error, ArcGisError) else error.status) == 500


class LayerClient:
    """A client of one layer. It keeps a token good, and turns refusals into errors."""

    def __init__(self, access: LayerAccess, session: aiohttp.ClientSession) -> None:
        self._access, self._session, self._url = access, session, layer_url(revealed(access.url))
        self._token = revealed(access.token) if access.token else ""
        self._secret = revealed(secret) if (secret := access.password or access.client_secret) else ""
        self._signs_in = bool(access.username or access.client_id)
        self._referer = revealed(access.referer or ("geostreamz" if access.username else ""))
        self._good_until = -math.inf if self._signs_in else math.inf

    async def describe(self) -> LayerDescription:
        """Ask what the layer holds, and what it allows."""
        return LayerDescription(await self.ask(""))

    async def ask(self, operation: str, **form: str) -> dict[str, Any]:
        """Call an operation of the layer. A token that we made is renewed once if it is refused."""
        url, is_new = self._url / operation if operation else self._url, False
        while True:
            if time.time() >= self._good_until:
                await self._sign_in()
                is_new = True
            try:
                return await self._post(url, form | ({"token": self._token} if self._token else {}))
            except (ArcGisError, RequestError) as error:
                if (error.code if isinstance(error, ArcGisError) else error.status) not in TOKEN_CODES:
                    raise
                if is_new or not self._signs_in:
                    advice = "Check the credentials." if self._token else f"Give {_WAYS_IN}."
                    raise LinkError(f"{error} {advice}", passing=False) from None
                self._good_until = -math.inf

    def reason(self, error: Any) -> str:
        """Return the words of an error object. Some servers repeat the request in it, so secrets are blanked."""
        error = error if isinstance(error, dict) else {"message": error}
        details = error.get("details")
        parts = [error.get(key) for key in ("message", "description", "error_description")]
        parts += details if isinstance(details, list) else [details]
        text = " ".join(dict.fromkeys(str(part) for part in parts if part)) or "it gave no reason"
        for secret in filter(None, (self._token, self._secret)):
            text = text.replace(secret, "***")
        return text[:500].rstrip(".") + (f" (code {error['code']})." if "code" in error else ".")

    async def _post(self, url: URL, form: dict[str, str]) -> dict[str, Any]:
        if (self._token or self._secret) and url.scheme != "https" and not is_loopback(url.host or ""):
            raise LinkError(f"credentials would reach {url.host} unencrypted. Use https.", passing=False)
        headers, seconds = {"Referer": self._referer} if self._referer else {}, self._access.timeout.total_seconds()
        answer = await request(self._session, "POST", url, seconds=seconds, data={"f": "json", **form}, headers=headers)
        document = json_of(answer, url)
        if not isinstance(document, dict):
            raise LinkError(f"the answer of {url.host} is not that of an ArcGIS service. Check the URL.", passing=False)
        if error := document.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            raise ArcGisError(f"{url.host} answered: {self.reason(error)}", code)
        return document

    async def _sign_in(self) -> None:
        access = self._access
        if access.client_id:
            login = {"client_id": revealed(access.client_id), "client_secret": self._secret}
            form = {"grant_type": "client_credentials"}
        else:
            login = {"username": revealed(access.username or ""), "password": self._secret}
            form = {"client": "referer", "referer": self._referer}
        url, began = await self._token_url(), time.time()
        try:
            answer = await self._post(url, login | form | {"expiration": str(_TOKEN_MINUTES)})
        except (ArcGisError, RequestError) as error:
            if error.passing or (isinstance(error, RequestError) and error.status not in (400, 401)):
                raise
            advice = f"Check {' and '.join(map(repr, login))}."
            raise LinkError(f"signing in failed: {error} {advice}", passing=False) from None
        match answer:
            case {"access_token": str(token), "expires_in": int(lasts) | float(lasts)}:
                pass
            case {"token": str(token), "expires": int(expires) | float(expires)}:
                lasts = expires / 1000 - began
            case {"access_token": str(token)} | {"token": str(token)}:
                lasts = 0
            case _:
                raise LinkError(f"signing in failed: {url.host} gave no token. Check 'token_url'.", passing=False)
        # If the two clocks disagree, the server's refusal says when the token has expired.
        self._token, self._good_until = token, began + 0.9 * lasts if lasts > 0 else math.inf

    async def _token_url(self) -> URL:
        if self._access.token_url:
            return web_url(revealed_text(self._access.token_url))
        site = self._url.path[: max(self._url.path.lower().find("/rest/services/"), 0)]
        match await self._post(self._url.with_path(f"{site}/rest/info"), {}):
            case {"authInfo": {"tokenServicesUrl": str(named)}}:
                url = web_url(named)
            case _:
                raise LinkError(f"{self._url.host} does not say where tokens are made. Set 'token_url'.", passing=False)
        if self._access.client_id:
            portal, found, _ = url.path.partition("/sharing/")
            if not found:
                advice = "Give 'username' and 'password', or set 'token_url'."
                raise LinkError(
                    f"{self._url.host} names no portal, and only a portal has OAuth. {advice}", passing=False
                )
            url = url.with_path(f"{portal}/sharing/rest/oauth2/token")
        if url.host != self._url.host and not all(
            (address.host or "").endswith(".arcgis.com") for address in (url, self._url)
        ):
            secret = "secret" if self._access.client_id else "password"
            advice = f"If you trust it with the {secret}, set 'token_url' to {url.with_query(None)}"
            raise LinkError(f"{self._url.host} has its tokens made by another host. {advice}", passing=False)
        return url / "generateToken" if url.path.rstrip("/").endswith("/tokens") else url


@asynccontextmanager
async def client_for(access: LayerAccess) -> AsyncIterator[LayerClient]:
    """Give a client with a session of its own."""
    async with new_session(1, client_context(access.tls)) as session:
        yield LayerClient(access, session)


def with_client(access: LayerAccess, work: Callable[[LayerClient], Awaitable[_Result]]) -> _Result:
    """Do some work with a layer, for a caller that is not async."""

    async def connected() -> _Result:
        async with client_for(access) as client:
            return await work(client)

    with closing(LoopThread("geostreamz layer")) as background:
        return background.run(connected)
