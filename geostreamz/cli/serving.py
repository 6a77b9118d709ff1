"""The management API on the command line: ``serve``, and ``run --api``."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

import geostreamz as gs
from geostreamz.cli import terminal
from geostreamz.cli.running import settle_memory
from geostreamz.server.estate import Estate
from geostreamz.server.serving import FOLDER, PORT, TOKEN_VARIABLE, Server, listening_on

Address = Annotated[str | None, typer.Option("--api", metavar="HOST:PORT", help="Serve the management API here.")]
Folder = Annotated[Path, typer.Option("--api-dir", help="Keeps what is sent, and holds all the files it can reach.")]
Certificate = Annotated[Path | None, typer.Option("--tls-cert", help="The API's certificate, in PEM.")]
Key = Annotated[Path | None, typer.Option("--tls-key", help="Its private key, unless that is in the same file.")]
DEFAULT_FOLDER = Path(FOLDER)


def serve(
    api: Address = f"127.0.0.1:{PORT}", folder: Folder = DEFAULT_FOLDER, cert: Certificate = None, key: Key = None
) -> None:
    """Serve the management API, and run what is sent to it, until SIGTERM or Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with managed([], api, folder, cert, key) as open_api, contextlib.suppress(KeyboardInterrupt):
        assert open_api is not None
        open_api()
        settle_memory()
        while True:
            time.sleep(3600)


@contextlib.contextmanager
def managed(
    services: Sequence[gs.Service], address: str | None, folder: Path, cert: Path | None, key: Path | None
) -> Iterator[Callable[[], None] | None]:
    """Take the port, if there is an address, and yield what makes the API answer."""
    if address is None:
        yield None
        return
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 65_536):
        raise gs.Error(f"--api should be HOST:PORT, such as 127.0.0.1:{PORT}, not {address!r}.")
    tls = {"cert": cert, "key": key} if cert or key else None
    listening = listening_on(host.strip("[]") or "127.0.0.1", None, tls)
    with Server(Estate(folder.resolve(), lambda: services), listening, int(port)) as server:

        def open_api() -> None:
            server.open()
            if TOKEN_VARIABLE not in os.environ:
                terminal.say(f"The API's token is {server.token}")
            terminal.say(f"The API is at {server.url}")

        yield open_api
