"""The management API on the command line: ``serve``, and ``run --api``."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import geostreamz as gs
from geostreamz.cli import logs, terminal
from geostreamz.connectors.net.listeners import ListenerOptions
from geostreamz.server.api.requests import Access
from geostreamz.server.serving import FOLDER, PORT, TOKEN_VARIABLE, Server, lesser_tokens, listening_on
from geostreamz.server.state.child_service import ChildService
from geostreamz.server.state.server_state import ServerState
from geostreamz.server.state.store import hidden_folder
from geostreamz.storage import files

Address = Annotated[str | None, typer.Option("--api", metavar="HOST:PORT", help="Serve the management API here.")]
Folder = Annotated[Path, typer.Option("--api-dir", help="Keeps what is sent, and holds all the files it can reach.")]
Certificate = Annotated[Path | None, typer.Option("--tls-cert", help="The API's certificate, in PEM.")]
Key = Annotated[Path | None, typer.Option("--tls-key", help="Its private key, unless that is in the same file.")]
DEFAULT_FOLDER = Path(FOLDER)
_log = logging.getLogger(__name__)


class Endpoint(NamedTuple):
    """The address and the settings of the API."""

    listening: ListenerOptions
    port: int
    folder: Path
    lesser_tokens: Mapping[Access, str]


def serve(
    api: Address = f"127.0.0.1:{PORT}",
    folder: Folder = DEFAULT_FOLDER,
    cert: Certificate = None,
    key: Key = None,
    log_level: logs.LevelOption = logs.LogLevel.info,
) -> None:
    """Serve the management API, and run what is sent to it, until SIGTERM or Ctrl-C."""
    logs.keep_log(log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with managed(endpoint(api, folder, cert, key)) as open_api, contextlib.suppress(KeyboardInterrupt):
        assert open_api is not None
        open_api()
        while True:
            time.sleep(3600)


def endpoint(address: str | None, folder: Path, cert: Path | None, key: Path | None) -> Endpoint | None:
    """Check the options of the API, if there is to be one. This takes no port."""
    if address is None:
        return None
    host, port = host_and_port("--api", address)
    listening = listening_on(host, None, {"cert": cert, "key": key} if cert or key else None)
    return Endpoint(listening, port, folder.resolve(), lesser_tokens(listening, {}))


def host_and_port(option: str, address: str) -> tuple[str, int]:
    """Read HOST:PORT. The host is this machine unless it is given."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 65_536):
        raise gs.Error(f"{option} should be HOST:PORT, such as 127.0.0.1:{PORT}, not {address!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


@contextlib.contextmanager
def managed(
    at: Endpoint | None, *, own: Sequence[gs.Service] = (), children: Sequence[ChildService] = ()
) -> Iterator[Callable[[], None] | None]:
    """Take the port, if there is to be an API, and yield what makes it answer."""
    if at is None:
        yield None
        return
    with Server(ServerState(at.folder, lambda: own, children), at.listening, at.port, at.lesser_tokens) as server:
        token_file = hidden_folder(at.folder) / "token"
        token_file.unlink(missing_ok=True)  # an earlier server's

        def open_api() -> None:
            server.open()
            if TOKEN_VARIABLE not in os.environ:
                files.replace(token_file, server.token.encode())
                terminal.say(f"The API's token is in {token_file}")  # at any level, since it is the only way in
            _log.info("The API is at %s", server.url)

        yield open_api
