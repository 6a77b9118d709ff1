"""Give each service a process, and restart one that dies."""

import logging
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

import geostreamz as gs
from geostreamz.cli.jobs import Job, is_live
from geostreamz.cli.logs import LogLevel
from geostreamz.cli.processes.child import run_child
from geostreamz.cli.running import Signals, write_stats
from geostreamz.server.state.child_service import ChildService

_LOOK_SECONDS = 0.05
_MOST_RESTARTS = 10  # in a row
_LONGEST_WAIT = _STEADY_SECONDS = 60
_log = logging.getLogger(__name__)


class SupervisedService:
    """A service, through all the processes that run it. It is for the main thread."""

    def __init__(self, job: Job, service: gs.Service, level: LogLevel, api_folder: Path | None) -> None:
        self.served = ChildService(service.name)
        self._job, self._live = job, is_live(service)
        self._arguments = job, service.name, level, api_folder
        self._about = {"service": service.name}
        self._running: tuple[BaseProcess, threading.Thread] | None = None
        self._due: float | None = 0.0
        self._began, self._restarts, self._stopping = 0.0, 0, False

    @property
    def is_gone(self) -> bool:
        """Whether it has no process, and will get none."""
        return self._running is None and self._due is None

    @property
    def has_ended(self) -> bool:
        """Whether it has finished or failed for good. Its process may still be there for the API."""
        status, mendable = self.served.status, self._live and self._job.state
        return self.is_gone or status == "finished" or (status == "failed" and not mendable)

    def poll(self) -> None:
        """Start a process if one is due, or see to one that has ended."""
        if self._running and not self._running[0].is_alive():
            (process, reader), self._running = self._running, None
            reader.join(1)  # a process of its own may still hold the pipe
            self._ended(process.exitcode or 0)
        elif self._due is not None and time.monotonic() >= self._due:
            self._start()

    def stop(self) -> None:
        """Have it drain, and restart it no more."""
        if self._due is not None:
            self.served.status = "failed" if self.served.error else "stopped"
        self._stopping, self._due = True, None
        self.served.stop()

    def kill(self) -> None:
        """End its process now."""
        if self._running:
            self._running[0].kill()
            self._running[0].join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy the API's threads and port
        ours, theirs = context.Pipe()
        process = context.Process(target=run_child, args=[*self._arguments, theirs], name=self.served.name)
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # which the child inherits, for while it loads
        try:
            process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
            theirs.close()
        self._running, self._due, self._began = (process, self.served.listen(ours)), None, time.monotonic()
        _log.info("its process is %s.", process.pid, extra=self._about)

    def _ended(self, code: int) -> None:
        served = self.served
        if code == 0 and (served.status == "finished" or (self._stopping and served.status == "stopped")):
            return
        if code == -signal.SIGTERM and self._stopping and served.status in ("starting", "restarting"):
            served.status = "stopped"
            return
        failed = code == 1 and served.status == "failed"
        if not failed:
            served.error = f"its process {f'was killed by signal {-code}' if code < 0 else f'ended with code {code}'}."
        lead = "it has failed." if failed else served.error
        self._restarts = 1 if time.monotonic() - self._began > _STEADY_SECONDS else self._restarts + 1
        if self._stopping or (failed and not (self._live and self._job.state and served.has_run)):
            refusal = "It is not restarted."
        elif not self._job.state:
            refusal = "It is not restarted, since with no state folder it could send everything twice. Give --state."
        elif self._restarts > _MOST_RESTARTS:
            refusal = f"It is given up, after {_MOST_RESTARTS} restarts in a row."
        else:
            wait = min(2 ** (self._restarts - 1), _LONGEST_WAIT)
            served.status, self._due = "restarting", time.monotonic() + wait
            _log.error("%s It restarts in %s s.", lead, wait, extra=self._about)
            return
        served.status = "failed"
        _log.error("%s %s", lead, refusal, extra=self._about)


def supervise(
    children: Sequence[SupervisedService], stats: Path | None, signals: Signals, open_api: Callable[[], None] | None
) -> int:
    """Run until all have ended or a signal comes, and return the exit code."""

    def poll_until(done: Callable[[], object]) -> None:
        while not done():
            for child in children:
                child.poll()
            time.sleep(_LOOK_SECONDS)

    try:
        if open_api:
            open_api()
        poll_until(lambda: signals.received or all(child.has_ended for child in children))
        for child in children:
            child.stop()
        poll_until(lambda: all(child.is_gone for child in children))
    finally:
        for child in children:
            child.kill()
    if stats:
        counted = ((child.served.name, child.served.counts or {}) for child in children)
        write_stats({f"{name}.{element}": row for name, counts in counted for element, row in counts.items()}, stats)
    return signals.exit_code(failed=any(child.served.status == "failed" for child in children))
