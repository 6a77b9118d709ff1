"""Keeps Python's garbage collector from pausing the services that run without end, and a cluster's driver.

A full collection walks every object of the process, which takes 0.1 s or more once the libraries are loaded. So while
such a service runs, the objects that were there before it, or that have outlived a slow collection, are passed over.
They are still freed when their last reference goes. Those that are in a cycle wait for an edit, or for the last stop.
"""

import gc
import threading
import time
from typing import Any

_SLOW_SECONDS = 0.02
_SECONDS_BETWEEN_WHOLE_COLLECTIONS = 3600

_runs: set[int] = set()
_lock = threading.Lock()
_began = _frozen_at = 0.0


def spare(run: object) -> None:
    """Spare a run the pauses. If it is spared already, let the next full collection free what an edit has replaced."""
    global _frozen_at
    with _lock:
        if id(run) in _runs:
            gc.unfreeze()
        elif not _runs:
            gc.freeze()
            gc.callbacks.append(_note_collection)
        _runs.add(id(run))
        _frozen_at = time.monotonic()


def release(run: object) -> None:
    """Say that a run has ended."""
    with _lock:
        if id(run) in _runs:
            _runs.remove(id(run))
            gc.unfreeze()
            if not _runs:
                gc.callbacks.remove(_note_collection)


def _note_collection(phase: str, about: dict[str, Any]) -> None:
    global _began, _frozen_at
    if about["generation"] < 2:
        return
    now = time.monotonic()
    if phase == "start":
        _began = now
    elif now - _began > _SLOW_SECONDS:
        gc.freeze()
    elif now - _frozen_at > _SECONDS_BETWEEN_WHOLE_COLLECTIONS:  # so that no cycle is kept for ever
        _frozen_at = now
        gc.unfreeze()
