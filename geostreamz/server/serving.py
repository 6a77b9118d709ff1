"""Start and stop a server."""

import atexit
import os
import secrets
import socket
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import SecretStr

from geostreamz.connectors.net.listeners import ListenerOptions, is_loopback, serve_application
from geostreamz.connectors.net.tls import Tls
from geostreamz.locations import Location
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import Error, about, notify
from geostreamz.server.api.application import application
from geostreamz.server.api.requests import Access
from geostreamz.server.state.server_state import ServerState
from geostreamz.service.deployment import Deployment
from geostreamz.service.service import Service

FOLDER = "geostreamz-server"
PORT = 8610
TOKEN_VARIABLE = "GEOSTREAMZ_API_TOKEN"
LESSER_TOKEN_VARIABLES = {Access.alerts: "GEOSTREAMZ_ALERTS_TOKEN", Access.read: "GEOSTREAMZ_READ_TOKEN"}


class Server:
    """A management API at `url`, for those who have its `token`."""

    newest: ClassVar["Server | None"] = None
    """The one that `serve` made last, until it is closed."""

    def __init__(self, state: ServerState, listening: ListenerOptions, port: int, lesser: Mapping[Access, str]) -> None:
        """The state is the server's to close, also if this fails. `lesser` has the tokens that may do less."""
        self.lesser_tokens = lesser
        try:
            self._bind(state, listening, port)
        except BaseException:
            state.close()
            raise

    def _bind(self, state: ServerState, listening: ListenerOptions, port: int) -> None:
        secret, context = listening.secret(), listening.listener_context()
        assert secret is not None
        key = listening.tls and (listening.tls.key or listening.tls.cert)
        if key and Location(key.text, key.folder, state.folder).admits(key.path):
            raise Error(f"tls: the API could read {key} in the server's folder. Keep the key elsewhere.")
        self.token, self.state = secret.decode(), state
        family = socket.AF_INET6 if ":" in listening.host else socket.AF_INET
        with about(f"cannot listen on {listening.host}" if not port else ""):
            listener = listening.bound(port) if port else socket.create_server((listening.host, 0), family=family)
        host = f"[{listening.host}]" if ":" in listening.host else listening.host
        self.url = f"{'https' if context else 'http'}://{host}:{listener.getsockname()[1]}"
        if not (context or is_loopback(listening.host)):
            notify("the API has no TLS, so its token crosses the network as plain text.")
        self._background = background = LoopThread("geostreamz api")
        self._closed = False
        background.exits.enter_context(listener)

        async def listen() -> None:
            lesser = {access: token.encode() for access, token in self.lesser_tokens.items()}
            made = application(state, {**lesser, Access.manage: secret}, background.exits)
            await serve_application(made, listener, context, background.exits, lambda text: notify(f"the API: {text}"))

        self._listen = partial(background.run, listen)

    def open(self) -> None:
        """Bring back what the folder keeps, and only then answer."""
        try:
            self.state.restore()
            self._listen()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop listening, and stop the services and generators that were sent through the API."""
        if not self._closed:
            self._let_go()
            self.state.close()

    def _let_go(self) -> None:
        self._closed = True
        self._background.close()
        if Server.newest is self:
            Server.newest = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<geostreamz API {'that was ' if self._closed else ''}at {self.url}>"  # a notebook saves what it shows


def listening_on(host: str, token: str | None, tls: Any) -> ListenerOptions:
    """Return the options of a server. Its token is the one given, or the environment's, or a new one."""
    token = os.environ.get(TOKEN_VARIABLE) if token is None else token
    if token is not None and not token.strip():
        raise Error(f"the token is empty, which would let anyone in. Give one, or unset {TOKEN_VARIABLE}.")
    listening = ListenerOptions(host=host, token=SecretStr((token or secrets.token_urlsafe(32)).strip()), tls=tls)
    listening.check_can_listen()
    return listening


def lesser_tokens(listening: ListenerOptions, given: Mapping[Access, str | None]) -> dict[Access, str]:
    """Return the token that may only read, and the one that may also work alerts: those given, or the environment's."""
    tokens, taken = {}, {listening.secret()}
    for access, variable in LESSER_TOKEN_VARIABLES.items():
        if (token := os.environ.get(variable) if given.get(access) is None else given[access]) is not None:
            if not (token := token.strip()) or token.encode() in taken:
                raise Error(f"the {access.name} token is empty, or the same as another. Give it a text of its own.")
            tokens[access] = token
            taken.add(token.encode())
    return tokens


def serve(
    folder: str | os.PathLike[str] = FOLDER,
    *,
    host: str = "127.0.0.1",
    port: int = PORT,
    token: str | None = None,
    read_token: str | None = None,
    alerts_token: str | None = None,
    tls: Tls | dict[str, Any] | None = None,
) -> Server:
    """Serve the management API in the background, for this program's services and those that are sent to it.

    `folder` keeps what is sent, and holds the only files that it can reach. With `port` 0, a free one
    is taken. Calling this again replaces the server; with the same folder, its services and its token stay.
    `read_token` may only read, and `alerts_token` may also work alerts. Neither exists unless it is given.
    """
    old, place = Server.newest, Location.of(folder).path.resolve()
    same = old if old and old.state.folder == place else None
    if token is None and same and TOKEN_VARIABLE not in os.environ:
        token = same.token
    listening = listening_on(host, token, tls)
    lesser = lesser_tokens(listening, {Access.read: read_token, Access.alerts: alerts_token})
    if same:
        same._let_go()
        server = Server(same.state, listening, port, lesser)
        server._listen()
    else:
        state = ServerState(place, _services_here)  # first, so that a folder in use does not cost the old server
        if old:
            old.close()
        server = Server(state, listening, port, lesser)
        server.open()
    Server.newest = server
    return server


def _services_here() -> list[Service]:
    return [deployment.newest for deployment in Deployment.by_name.copy().values() if deployment.newest]


@atexit.register
def _close_newest() -> None:
    if Server.newest:
        Server.newest.close()
