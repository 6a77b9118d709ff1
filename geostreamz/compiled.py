"""Compiles plain loops with numba."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

_log = logging.getLogger(__name__)
_loops: set[Callable[..., Any]] = set()


@cache
def compiled(loop: Callable[..., Any], signature: str | None = None) -> Callable[..., Any]:
    """Return a loop as machine code.

    With a `signature`, it is compiled now, or read from the cache on disk. With none, that waits for the first call.
    """
    import numba  # it takes a while, and most flows never need it

    _listen_for_compiling()
    _loops.add(loop)
    try:
        machine_code: Callable[..., Any] = numba.njit(signature, cache=True, nogil=True)(loop)
    except RuntimeError:  # no folder for the cache can be written
        _explain_wait("at every start, since no folder can keep the result. Name one in NUMBA_CACHE_DIR")
        machine_code = numba.njit(signature, nogil=True)(loop)
    return machine_code


@cache
def _listen_for_compiling() -> None:
    from numba.core import event

    class Compiling(event.Listener):
        """A listener that hears of a loop that was not in the cache."""

        def on_start(self, started: event.Event) -> None:
            if started.data["dispatcher"].py_func in _loops and started.data["dispatcher"].stats.cache_path:
                _explain_wait("once in a new environment")

        def on_end(self, ended: event.Event) -> None:
            pass

    event.register("numba:compile", Compiling())  # type: ignore[no-untyped-call]


@cache
def _explain_wait(when: str) -> None:
    # Where logging has not been set up, as in a notebook, nothing less than a warning is shown.
    level = logging.INFO if _log.hasHandlers() else logging.WARNING
    _log.log(level, "Compiling to machine code, which takes some seconds %s.", when)
