"""The process of one service among several."""

import logging
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

import geostreamz as gs
from geostreamz.cli import logs, terminal
from geostreamz.cli.jobs import Job, is_live
from geostreamz.cli.running import counts_of, report
from geostreamz.messages import describe
from geostreamz.server.state.child_service import ParentPipe
from geostreamz.server.state.server_state import ServerState

_LOOK_SECONDS = 0.1
_ORPHAN_SECONDS = 15.0  # a stop with a state folder takes 10 at most
_log = logging.getLogger(__name__)


def run_child(job: Job, name: str, level: logs.LogLevel, api_folder: Path | None, pipe: Connection) -> None:
    """Run a service to its end or, if there is an API, until the parent says so."""
    stopping, signalled = threading.Event(), []
    # A terminal and systemd signal every process of the group, so only the parent counts signals.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, frame: signalled.append(number))
    terminal.show_any_text()
    logs.keep_log(level, name)

    def orphaned() -> None:
        deadline = threading.Timer(_ORPHAN_SECONDS, os._exit, [1])
        deadline.daemon = True
        deadline.start()
        stopping.set()
        _log.warning("its parent process has ended, so it stops.")

    parent = ParentPipe(pipe, stopping.set, orphaned)
    try:
        service = job.load()
        if service.name != name:
            raise gs.Error(f"{job.file} now names the service {service.name}. Run the command again.")
        parent.state = ServerState(api_folder, lambda: [service], locked=False) if api_folder else None
        if stopping.is_set():
            parent.tell("status", "stopped", None)
            return
        service.start(**job.starting)
    except (gs.Error, OSError) as error:
        _log.error("%s", describe(error))
        parent.tell("status", "failed", describe(error))
        sys.exit(1)
    # With an API, a service that has ended can still be read and started; one that a restart may mend makes way for it.
    ends = ["finished", "failed", "stopped"] if not api_folder else ["failed"] if job.state and is_live(service) else []
    parent.tell("status", status := "running", None)
    while status not in ends and not signalled and not stopping.wait(_LOOK_SECONDS):
        if status != (status := service.status):
            parent.tell("status", status, _error_of(service))
    service.stop()
    parent.tell("counts", counts_of(service))
    parent.tell("status", service.status, _error_of(service))
    report(service)
    sys.exit(service.status == "failed")


def _error_of(service: gs.Service) -> str | None:
    return next(iter(service.stats()["error"].dropna()), None) if service.status in ("failing", "failed") else None
