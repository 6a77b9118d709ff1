"""Locks that keep two services, in one process or in two, from writing one file at once."""

import contextlib
from pathlib import Path

import filelock

from geostreamz.contracts.output import Output
from geostreamz.messages import Error, about
from geostreamz.runtime.plan import Plan


class OutputLock:
    """A hidden file beside an output's own, while that is written. The system lets go of it if the process dies."""

    def __init__(self, output: Output, *, is_needed: bool = True) -> None:
        self._output, self._path = output, output.lock_file if is_needed else None
        self._held: filelock.BaseFileLock | None = None

    def acquire(self) -> None:
        """Take the lock, unless it has been taken here already or the output needs none."""
        if self._held or not self._path:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._path, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Error(
                f"another running service is writing {self._output.files[0]}. Stop that first, or choose another path."
            ) from None
        self._held = lock

    def release(self) -> None:
        """Let go, and leave no file behind."""
        held, self._held = self._held, None
        if held and self._path:
            with contextlib.suppress(OSError):  # Windows removes it once it is closed
                self._path.unlink()
            held.release()


def check_unlocked(plan: Plan, running: Plan) -> None:
    """Refuse a plan that writes what another service is writing. Those of the `running` plan are this service's."""
    ours = set(_lock_files(running).values())
    for name, path in _lock_files(plan).items():
        if path not in ours and path.exists() and isinstance(output := plan[name].logical.element, Output):
            with about(f"output {name}"):
                (lock := OutputLock(output)).acquire()
                lock.release()


def _lock_files(plan: Plan) -> dict[str, Path]:
    elements = {name: node.logical.element for name, node in plan.items()}
    return {
        name: path for name, output in elements.items() if isinstance(output, Output) and (path := output.lock_file)
    }
