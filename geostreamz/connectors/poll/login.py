"""Gets a token for a poll, and a new one before it expires."""

import base64
import math
import time
from typing import Literal, Self
from urllib.parse import quote_plus

import aiohttp
from pydantic import SecretStr, model_validator

from geostreamz.connectors.base.changes import value_at
from geostreamz.connectors.http.client import RequestError, WebAddress, json_of, request, web_url
from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.poll.placeholders import as_pairs, filled
from geostreamz.contracts.secrets import Pairs, Structure, revealed
from geostreamz.messages import Error
from geostreamz.options import Options

_MOST_BYTES = 1 << 20


class Login(Options):
    """A POST whose JSON answer holds a token. With `client_id`, it is OAuth 2's client credentials grant."""

    positional = "url"

    url: WebAddress
    """Where to ask for a token."""
    client_id: str | None = None
    """The OAuth 2 client."""
    client_secret: SecretStr | None = None
    """Its secret. Write it as ``${NAME}``."""
    client_in: Literal["header", "form"] = "header"
    """Whether those two go in a Basic header, or in the form."""
    form: Pairs | None = None
    """Form fields to send, such as ``scope``, or a user and a password."""
    body: Structure = None
    """JSON to send in place of a form."""
    headers: Pairs | None = None
    """Headers to send. Write a secret as ``${NAME}``."""
    token_at: str = "access_token"
    """Where the answer holds the token, as keys joined by dots."""
    seconds_at: str = "expires_in"
    """Where it says how many seconds the token lasts. If it does not, the token is used until it is refused."""
    header: str = "Authorization"
    """The header of a poll that carries the token. In ``Authorization`` it follows ``Bearer``."""
    parameter: str | None = None
    """The query parameter that carries it, in place of a header."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (self.client_id is None) != (self.client_secret is None):
            raise Error("give both 'client_id' and 'client_secret', or neither.")
        if self.body is not None and (self.form or self.client_id or isinstance(self.body, str)):
            raise Error("'body' is a mapping to send as JSON, and goes with neither 'form' nor 'client_id'.")
        return self


class TokenCache:
    """The token of one poll input, which is renewed before it expires."""

    def __init__(self, login: Login, session: aiohttp.ClientSession, seconds: float) -> None:
        self._login, self._session, self._seconds = login, session, seconds
        self._token, self._good_until = "", -math.inf

    def drop(self) -> None:
        """Forget a token that was refused."""
        self._good_until = -math.inf

    async def credentials(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the headers and the parameters that carry a good token."""
        if time.time() >= self._good_until:
            await self._renew()
        login = self._login
        if login.parameter:
            return {}, {login.parameter: self._token}
        return {login.header: f"Bearer {self._token}" if login.header.lower() == "authorization" else self._token}, {}

    async def _renew(self) -> None:
        login, began = self._login, time.time()
        headers, form = as_pairs(login.headers, {}), as_pairs(login.form, {})
        if login.client_id and login.client_secret:
            client = {"client_id": revealed(login.client_id), "client_secret": revealed(login.client_secret)}
            form = {"grant_type": "client_credentials", **form, **(client if login.client_in == "form" else {})}
            if login.client_in == "header":  # RFC 6749, 2.3.1: each half is form-encoded first
                pair = ":".join(map(quote_plus, client.values()))
                headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        url = web_url(revealed_text(login.url))
        try:
            answer = await request(
                self._session,
                "POST",
                url,
                seconds=self._seconds,
                most_bytes=_MOST_BYTES,
                headers={"Accept": "application/json", **headers},
                data=form or None,
                json=filled(login.body, {}),
            )
        except RequestError as error:
            advice = " Check the credentials." if error.status in (400, 401, 403) else ""
            raise RequestError(f"login: {error}{advice}", passing=error.passing, wait=error.wait) from None
        document = json_of(answer, url)
        token, seconds = value_at(document, login.token_at), value_at(document, login.seconds_at)
        if not (isinstance(token, str) and token and token.isprintable()):
            raise Error(f"login: the answer has no token at {login.token_at!r}. Check the credentials, and 'token_at'.")
        lasts = float(seconds) if str(seconds).replace(".", "", 1).isdecimal() else math.inf
        self._token, self._good_until = token, began + lasts - min(lasts / 10, 60)
