"""The command ``view``, which serves a Dashboard as a page of its own."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

import geostreamz as gs
from geostreamz.cli import logs, serving, terminal
from geostreamz.cli.jobs import Job, check_together, with_states
from geostreamz.cli.processes.standby import claim
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.messages import about
from geostreamz.server.api.requests import Access
from geostreamz.server.serving import LESSER_TOKEN_VARIABLES, TOKEN_VARIABLE, Server, listening_on
from geostreamz.server.state.server_state import ServerState

_PAGE_VARIABLE, _OPTIONS_VARIABLE = "GEOSTREAMZ_VIEW_TOKEN", "GEOSTREAMZ_VIEW_OPTIONS"
_CELL = f"""\
import json, os
import geostreamz_widgets as gw
gw.Dashboard.connect(**json.loads(os.environ["{_OPTIONS_VARIABLE}"]))"""
_IDLE_SECONDS = 300


def view(
    source: Annotated[str, typer.Argument(metavar="SERVICE_OR_URL", help="A service file to run, or an API's URL.")],
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Serve the page here.")] = "127.0.0.1:8866",
    service: Annotated[str | None, typer.Option(help="The service's name, if the API has several.")] = None,
    ca: Annotated[Path | None, typer.Option(help="The PEM file of the API's private CA.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Let nobody work alerts from the page.")] = False,
    color: Annotated[str | None, typer.Option(help="The field that colours the events.")] = None,
    label: Annotated[str | None, typer.Option(help="The field that names a track.")] = None,
    heading: Annotated[str | None, typer.Option(help="The field that points each as an arrow.")] = None,
    trail: Annotated[str | None, typer.Option(help="How much of each track's path to draw, such as 10min.")] = None,
    background: Annotated[Path | None, typer.Option(help="A vector file to draw under the data.")] = None,
) -> None:
    """Serve a service's Dashboard as a page, behind a token, until SIGTERM or Ctrl-C."""
    if not (find_spec("voila") and find_spec("geostreamz_widgets")):
        raise gs.Error('view needs Voila and the widgets. Install them with: pip install "geostreamz[view]"')
    host, port = serving.host_and_port("--address", address)
    if not (token := os.environ.get(_PAGE_VARIABLE, secrets.token_urlsafe(32)).strip()):
        raise gs.Error(f"the page's token is empty, which would let anyone in. Give one, or unset {_PAGE_VARIABLE}.")
    with about(f"cannot listen on {address}"), socket.create_server((host, port), family=_family(host)) as probe:
        port = probe.getsockname()[1]
    logs.keep_log(logs.LogLevel.info)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    look = {
        "color": color,
        "label": label,
        "heading": heading,
        "trail": trail,
        "background": background and background.absolute(),
    }
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geostreamz-")))
        if "://" in source:
            api = _remote(source, service, ca, read_only=read_only)
        else:
            api = stack.enter_context(_running(Path(source), folder / "api", read_only=read_only))
        options = api | {name: str(value) for name, value in look.items() if value}
        voila = stack.enter_context(_voila(folder, host, port, token, options))
        if not is_loopback(host):
            terminal.say("warning: the page has no TLS, so put it behind a proxy that has.", "yellow")
        query = "" if _PAGE_VARIABLE in os.environ else f"?token={token}"
        print(f"The page is at http://{f'[{host}]' if ':' in host else host}:{port}/{query}", flush=True)
        raise gs.Error(f"Voila ended with the code {voila.wait()}.")


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _remote(url: str, service: str | None, ca: Path | None, *, read_only: bool) -> dict[str, Any]:
    """Return what connects to an API, with the token that may do least of those that will serve."""
    variables = [LESSER_TOKEN_VARIABLES[Access.alerts], TOKEN_VARIABLE] * (not read_only)
    variables.insert(1, LESSER_TOKEN_VARIABLES[Access.read])
    if not (token := next(filter(None, map(os.environ.get, variables)), None)):
        raise gs.Error(f"the API needs a token. Set {' or '.join(variables[:2])}.")
    options: dict[str, Any] = {"url": url, "token": token, "service": service, "ca": ca and str(ca.absolute())}
    with gs.RemoteService(**options) as remote:
        try:
            if remote.overview().may_work_alerts and read_only:
                raise gs.Error(f"{variables[0]} holds a token that may do more than read.")
        except remote.Unreachable as error:
            terminal.say(f"warning: {error}", "yellow")
    return options


@contextlib.contextmanager
def _running(file: Path, folder: Path, *, read_only: bool) -> Iterator[dict[str, Any]]:
    """Run a service as ``run`` would, and yield what connects to an API that only the pages know."""
    job = Job(file, {}, {})
    check_together([service := job.load()], None)
    (job,), token = with_states([job], [service], None, none=False), secrets.token_urlsafe(32)
    listening, lesser = (
        listening_on("127.0.0.1", secrets.token_urlsafe(32), None),
        Access.read if read_only else Access.alerts,
    )
    with (
        claim([job.state] if job.state else []),
        Server(ServerState(folder, lambda: [service]), listening, 0, {lesser: token}) as server,
    ):
        try:
            service.start()
            server.open()
            yield {"url": server.url, "token": token}
        finally:
            service.stop()


@contextlib.contextmanager
def _voila(
    folder: Path, host: str, port: int, token: str, options: Mapping[str, Any]
) -> Iterator[subprocess.Popen[bytes]]:
    """Serve the page. Voila runs its one cell in a kernel for each visit, and passes on no request to run code."""
    cell: dict[str, Any] = {
        "cell_type": "code",
        "metadata": {},
        "outputs": [],
        "execution_count": None,
        "source": _CELL,
    }
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": kernel, "title": "geostreamz"}}
    (page := folder / "page").mkdir()
    (page / "dashboard.ipynb").write_text(json.dumps(notebook | {"cells": [cell]}), encoding="utf-8")
    settings = {
        "Voila": {
            "ip": host,
            "port": port,
            "port_retries": 0,
            "open_browser": False,
            "token": token,
            "log_level": "ERROR",
            "tornado_settings": {"websocket_ping_interval": 30_000, "websocket_ping_timeout": 30_000},
        },
        "VoilaConfiguration": {"file_allowlist": [], "strip_sources": True, "progressive_rendering": False},
        "KernelManager": {"transport": "ipc"} if os.name == "posix" else {},  # so that a kernel has no port
        # A Dashboard goes on sending when its page has gone, which would keep its kernel for ever.
        "MappingKernelManager": {
            "cull_idle_timeout": _IDLE_SECONDS,
            "cull_interval": 60,
            "untracked_message_types": ["comm_msg", "status", "stream"],
        },
    }
    (page / "voila.json").write_text(json.dumps(settings), encoding="utf-8")
    secret = {TOKEN_VARIABLE, _PAGE_VARIABLE, *LESSER_TOKEN_VARIABLES.values()}
    environment = {name: value for name, value in os.environ.items() if name not in secret}
    environment[_OPTIONS_VARIABLE] = json.dumps(options)
    command = [sys.executable, "-m", "voila", "dashboard.ipynb"]
    with subprocess.Popen(command, cwd=page, env=environment, stdin=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not _answers(host, port):
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


def _answers(host: str, port: int) -> bool:
    with socket.socket(_family(host)) as probe:
        return probe.connect_ex((host, port)) == 0
