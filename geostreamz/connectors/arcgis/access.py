"""The options that say where a layer is, and who we are to it."""

import re
from datetime import timedelta
from typing import Self

from pydantic import SecretStr, field_validator, model_validator
from yarl import URL

from geostreamz.connectors.http.client import WebAddress, web_url
from geostreamz.connectors.net.tls import TlsOption
from geostreamz.contracts.durations import Duration
from geostreamz.messages import Error
from geostreamz.options import Options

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
    """A layer, and the way in."""

    positional = "url"

    url: str
    """The layer, such as ``https://HOST/arcgis/rest/services/NAME/FeatureServer/0``."""
    token: SecretStr | None = None
    """An API key or a token. Write it as ``${NAME}``."""
    username: str | None = None
    """A built-in account, for which tokens are made and renewed."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    token_url: WebAddress | None = None
    """The ``generateToken`` URL. Needed when a portal on another host makes the tokens."""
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
        if self.token and self.username:
            raise Error("give 'token', or 'username' and 'password', not both.")
        return self
