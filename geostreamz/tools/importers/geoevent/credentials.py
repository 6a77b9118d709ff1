"""Puts variables in the place of secrets, and keeps an export from naming variables of its own."""

import re
from urllib.parse import quote, unquote, urlsplit

from geostreamz.contracts.secrets import names_a_secret
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.export import Sections, label_of
from geostreamz.tools.importers.geoevent.names import UniqueNames

_HOST = re.compile(r"[\w.-]+|[\da-fA-F:]+")
# A long run of letters and digits, as in the path of a chat service's hook.
_KEY = re.compile(r"(?=[\w-]*\d)(?=[\w-]*[a-zA-Z])[\w-]{20,}")
_PLAIN_HEADERS = ("accept", "accept-encoding", "accept-language", "content-type", "user-agent")
_IN_URLS = "%/:@!&'()*+,;=?"


class Credentials:
    """The variables that the services of an export need."""

    def __init__(self, sections: Sections) -> None:
        self.variables: dict[str, str] = {}
        self._made: dict[tuple[str, str], str] = {}
        self._names = UniqueNames()
        self._servers = {
            connection.attributes.get("name", ""): connection for connection in sections["arcgisServerConnections"]
        }

    def variable(self, owner: str, what: str, meaning: str = "") -> str:
        """Return the ``${NAME}`` for something that `owner` needs."""
        if (owner, what) not in self._made:
            words = re.findall(r"[A-Z0-9]+", f"GEOEVENT {owner[:30]} {what}".upper())
            name = self._made[owner, what] = self._names.take("-".join(words)).replace("-", "_")
            self.variables[name] = meaning or f"The {what} of {owner}."
        return f"${{{self._made[owner, what]}}}"

    def url(self, owner: str, text: str) -> str:
        """Return a URL with no secret in it."""
        try:
            parts = urlsplit(text)
            port = f":{parts.port}" if parts.port else ""
        except ValueError:
            parts = None
        if not parts or not parts.hostname or not _HOST.fullmatch(parts.hostname):
            return self.variable(owner, "URL")
        login = f"{self.variable(owner, 'login', f'The user:password in the URL of {owner}.')}@" * ("@" in parts.netloc)
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        path = "/".join(
            self.variable(owner, f"path part {place}") if _KEY.search(part) or ";" in part else quote(part, _IN_URLS)
            for place, part in enumerate(parts.path.split("/"))
        )
        query = "&".join(self._parameter(owner, place, pair) for place, pair in enumerate(parts.query.split("&"), 1))
        return f"{parts.scheme}://{login}{host}{port}{path}{query and '?'}{query}"

    def _parameter(self, owner: str, place: int, written: str) -> str:
        name, equals, value = written.partition("=")
        if _KEY.search(name):
            return self.variable(owner, f"query part {place}")
        hidden = value and _is_secret(unquote(name), unquote(value))
        return quote(name + equals, _IN_URLS) + (self.variable(owner, name) if hidden else quote(value, _IN_URLS))

    def pairs(self, owner: str, text: str, *, headers: bool = False) -> dict[str, str]:
        """Return parameters or headers, written as ``name:value, name:value``, with no secret in them."""
        pairs = {}
        for pair in re.split(r"[,&\n]\s*(?=[\w.-]+\s*[:=])", text) if text else ():
            if not (found := re.fullmatch(r"([\w.-]+)\s*[:=]\s*(.*)", pair.strip())):
                raise Error("its headers or parameters are not written as name:value.")
            name, value = found.groups()
            hidden = _is_secret(name, value) or (headers and name.lower() not in _PLAIN_HEADERS)
            pairs[name] = self.variable(owner, name) if hidden or re.search("[{}]", value) else value
        return pairs

    def layer(self, server: str, path: str, service: str, kind: str, layer: str) -> dict[str, str]:
        """Return the URL of a layer of a registered ArcGIS Server, and the way in."""
        entry = self._servers.get(server)
        if entry and entry.attributes.get("connectionType", "SERVER").upper() == "SERVER":
            root = self.url(label_of(entry), entry.attributes.get("url", "")).partition("?")[0].rstrip("/")
        else:
            meaning = f"The ArcGIS Server behind the connection {server}, as https://HOST/arcgis."
            root = self.variable(server, "URL", meaning)
        if not layer.isdecimal():
            layer = self.variable(service, f"layer {layer}", f"The number of the layer {layer} of {service}.")
        names = [quote(name, "") for name in (*path.split("/"), *service.split("/"), kind) if name.strip(".")]
        access = {"url": "/".join([root, "rest/services", *names, layer])}
        return access | (self._way_in(entry) if entry else {})

    def _way_in(self, server: XmlElement) -> dict[str, str]:
        given = {name.lower() for name, value in server.attributes.items() if value not in ("", "false")}
        given |= {child.name.lower() for child in server.children if child.text}
        needs = ["token"] if any("token" in name for name in given) else []
        if any("password" in name or "username" in name for name in given):
            needs = ["username", "password"]
        return {what: self.variable(label_of(server), what) for what in needs}


def host(text: str) -> str:
    """Return a host's name or address, or refuse it without showing it."""
    if not _HOST.fullmatch(text):
        raise Error("its host is not a name or an address.")
    return text


def _is_secret(name: str, value: str) -> bool:
    return names_a_secret(name) or bool(_KEY.search(value)) or any(map(names_a_secret, re.findall(r"(\w+)[=:]", value)))
