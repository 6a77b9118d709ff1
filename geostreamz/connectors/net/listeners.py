"""What all listeners have in common: where they bind, and whom they let in."""

import base64
import contextlib
import errno
import hmac
import ipaddress
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from typing import Annotated, Any, ClassVar, Self

from aiohttp import web
from pydantic import AfterValidator, PlainValidator, SecretStr, model_validator

from geostreamz.connectors.net.connections import SECONDS_TO_SPEAK, Acceptor, Connection
from geostreamz.connectors.net.tls import BrokerTls, TlsOption
from geostreamz.contracts.link_errors import socket_reason
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import revealed
from geostreamz.locations import VARIABLE, expand_variables
from geostreamz.messages import Error, about
from geostreamz.options import Options

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
MOST_CONNECTIONS = 1_000
"""Of one WebSocket server, or one output."""
_READ_AHEAD = 4 << 10  # of a body that waits for its turn


def _port(value: Any) -> int | str:
    if isinstance(value, str) and VARIABLE.fullmatch(value):
        return value
    if not (str(value).isdecimal() and 0 < int(value) < 65_536):
        raise Error(f"a port is a number from 1 to 65535, not {value!r}.")
    return int(value)


Port = Annotated[int | str, PlainValidator(_port, json_schema_input_type=int | str)]
"""A number, or ``${NAME}``."""


def _host(host: str) -> str:
    if "/" in host or "@" in host:  # not quoted, since a URL may hold a password
        raise Error("it should be a name or an address alone, such as feed.example.org, and not a URL.")
    with contextlib.suppress(UnicodeError):  # as looking it up would raise
        if host.encode("idna"):
            return host
    raise Error(f"{host[:80]!r} is not a host's name or address. Check its spelling.")


Host = Annotated[str, AfterValidator(_host)]


def host_name(host: str) -> str:
    """Return a host, with any variable read now."""
    with about("host"):
        return _host(expand_variables(host))


def port_number(port: int | str) -> int:
    """Return a port, with any variable read now."""
    return int(_port(expand_variables(str(port))))


def is_loopback(host: str) -> bool:
    """Tell whether only this machine can reach an address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_password_is_private(host: str, tls: BrokerTls) -> None:
    """Refuse to send a password over the network as it is by accident. A variable is judged when it is read."""
    if tls is None and not VARIABLE.search(host) and not is_loopback(host):
        raise Error(f"tls: the password would reach {host} unencrypted. Set it to true, or to false if that is meant.")


class PortOptions(Options):
    """The options of an element that can take a port."""

    host: Host = "127.0.0.1"
    """The address to listen on. Any but this machine's own needs a `token` or `allow_anyone`."""
    allow_anyone: bool = False
    """Listen on a public address with no token."""

    @model_validator(mode="after")
    def _is_not_exposed(self) -> Self:
        """Refuse to be open to the network by accident. A variable is judged when it is read."""
        if self._listens and not VARIABLE.search(self.host):
            self._check_exposure(self.host)
        return self

    def bound(self, port: int | str, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        """Return a socket that is bound to the port, or say why there can be none."""
        host, number = host_name(self.host), port_number(port)
        self._check_exposure(host)
        try:
            family, *_, address = socket.getaddrinfo("127.0.0.1" if host == "localhost" else host, number, type=kind)[0]
            if kind == socket.SOCK_STREAM:
                return socket.create_server(address, family=family, backlog=1024)
            datagrams = socket.socket(family, kind)
            try:
                datagrams.bind(address)
            except OSError:
                datagrams.close()
                raise
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise Error(f"port {number} is in use. Stop what listens there, or choose another port.") from None
            is_unknown = isinstance(error, socket.gaierror) and error.errno != socket.EAI_AGAIN
            reason = "the host is not known" if is_unknown else socket_reason(error)
            raise Error(f"cannot listen on {host}:{number}: {reason}.") from None
        return datagrams

    @property
    def _listens(self) -> bool:
        return getattr(self, "port", None) is not None

    @property
    def _authenticates(self) -> bool:
        return False

    def _check_exposure(self, host: str) -> None:
        if not (is_loopback(host) or self.allow_anyone or self._authenticates):
            ways = (
                "'token', or 'allow_anyone'"
                if isinstance(self, ListenerOptions)
                else "'allow_anyone', if that is meant"
            )
            raise Error(f"host: anyone who can reach {host} could connect. Set {ways}.")


class ListenerOptions(PortOptions):
    """The options of an element that can accept connections."""

    token: SecretStr | None = None
    """The secret that a client must give. Write it as ``${NAME}``."""
    tls: TlsOption = None
    """Use TLS: true, or the files of a private CA and of our own certificate, which a listener needs."""

    def secret(self) -> bytes | None:
        """Return the token, read now."""
        if self.token is not None and not revealed(self.token):
            raise Error("token: it is empty, which would let anyone in.")
        return None if self.token is None else revealed(self.token).encode()

    def check_can_listen(self) -> None:
        """Raise what listening would, short of taking the port."""
        self._check_exposure(host_name(self.host))
        self.secret()
        self.listener_context()

    def listener_context(self) -> ssl.SSLContext | None:
        """Return the TLS context, if there is to be one."""
        return self.tls.for_listener() if self.tls else None

    @property
    def _authenticates(self) -> bool:
        return bool(self.token or (self.tls and self.tls.ca))


class WebListenerOptions(ListenerOptions):
    """The options of an element that can serve HTTP or WebSocket."""

    asks_for_password: ClassVar[bool] = False
    """Whether a refusal offers Basic authentication, which some clients use only once they are asked."""

    origins: Names = ()
    """The web pages that may connect, such as ``https://maps.example``, or ``*``. None unless set."""

    @property
    def public_host(self) -> str | None:
        """The name under which a proxy serves it, if that is known."""
        return None

    async def serve_web(
        self, port: int | str, handler: Handler, exits: contextlib.AsyncExitStack, notify: Callable[[str], None]
    ) -> None:
        """Answer every request that is let in with `handler`, until `exits` is closed."""
        secret, context, is_local = self.secret(), self.listener_context(), is_loopback(host_name(self.host))
        origins = {origin.rstrip("/").lower() for origin in self.origins}
        public_host = self.public_host

        async def guarded(request: web.Request) -> web.StreamResponse:
            origin = request.headers.get("Origin")
            if origin is not None and not {origin.lower(), "*"} & origins:
                return web.Response(status=403, text="This origin is not allowed. Add it to the option 'origins'.\n")
            # A page on a name that an attacker has pointed at this machine sends no Origin with a GET.
            name = request.url.host or "" if request.method == "GET" and is_local else None
            rebound = name is not None and not is_loopback(name) and name != public_host
            if rebound and secret is None and origin is None and "Upgrade" not in request.headers:
                return web.Response(status=403, text="Use the address 127.0.0.1, or set a token.\n")
            response: web.StreamResponse
            if request.method == "OPTIONS":
                allowed = {"Access-Control-Allow-Headers": "Authorization, Content-Type, Content-Encoding"}
                response = web.Response(status=204, headers=allowed)
            elif secret is not None and not any(hmac.compare_digest(token, secret) for token in _tokens_of(request)):
                response = web.Response(status=401, text="The token is missing or wrong.\n")
                response.headers["WWW-Authenticate"] = "Bearer"
                if self.asks_for_password:
                    response.headers.add("WWW-Authenticate", 'Basic realm="geostreamz", charset="UTF-8"')
            else:
                response = await handler(request)
            if origin is not None and not response.prepared:
                response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})
            return response

        application = web.Application()
        application.router.add_route("*", r"/{path:[\s\S]*}", guarded)
        await serve_application(application, exits.enter_context(self.bound(port)), context, exits, notify)


async def serve_application(
    application: web.Application,
    listener: socket.socket,
    context: ssl.SSLContext | None,
    exits: contextlib.AsyncExitStack,
    notify: Callable[[str], None],
) -> None:
    """Answer requests on a bound socket until `exits` is closed. Between two requests, a connection is idle."""

    @web.middleware
    async def in_use(request: web.Request, handler: Handler) -> web.StreamResponse:
        (connection := Connection.of(request.transport)).keep()
        try:
            return await handler(request)
        finally:
            connection.keep(SECONDS_TO_SPEAK)

    application.middlewares.insert(0, in_use)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5, read_bufsize=_READ_AHEAD)
    await runner.setup()
    assert runner.server is not None
    exits.push_async_callback(Acceptor(listener, runner.server, context, notify).close, runner.cleanup)


def basic_login(request: web.Request) -> tuple[bytes, bytes] | None:
    """Return the name and the password of a request's Basic authentication, if it has that."""
    scheme, _, login = request.headers.get("Authorization", "").partition(" ")
    with contextlib.suppress(ValueError):
        if scheme.lower() == "basic":
            name, _, password = base64.b64decode(login.strip(), validate=True).partition(b":")
            return name, password
    return None


def _tokens_of(request: web.Request) -> list[bytes]:
    """Return what a request offers as the token. A password may be meant for a proxy, so the query counts too."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    given = token.strip() if scheme.lower() == "bearer" else request.query.get("token", "")
    return [given.encode(errors="surrogateescape"), *(basic_login(request) or ())[1:]]


class ClientNames:
    """The names of a listener's senders: their addresses without the port, which stay when they connect again."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __len__(self) -> int:
        return len(self._taken)

    @contextmanager
    def named(self, address: str | None) -> Iterator[str]:
        """Hold a name for one connection. Those that share an address at one time are numbered."""
        names = chain([address or "unknown"], (f"{address or 'unknown'} #{number}" for number in count(2)))
        self._taken.add(name := next(candidate for candidate in names if candidate not in self._taken))
        try:
            yield name
        finally:
            self._taken.remove(name)
