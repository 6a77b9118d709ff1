"""Compiles plain loops with numba."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

_log = logging.getLogger(__name__)
_loops: set[Callable[..., Any]] = set()
_Function = TypeVar("_Function", bound=Callable[..., Any])
_unregistered: list[Callable[..., Any]] = []


def for_loops(function: _Function) -> _Function:
    """Let compiled loops call a plain function. In them, it divides by zero as numpy does."""
    _unregistered.append(function)
    return function


@cache
def compiled(loop: Callable[..., Any], signature: str | tuple[Any, ...] | None = None) -> Callable[..., Any]:
    """Return a loop as machine code.

    With a `signature`, it is compiled now, or read from the cache on disk. With none, that waits for the first call.
    """
    import numba.extending  # it takes a while, and most flows never need it

    _listen_for_compiling()
    for function in (functions := _unregistered.copy()):
        # A function that cannot raise is spared counting its references to arrays, which costs more than its work.
        numba.extending.register_jitable(error_model="numpy")(function)
    _unregistered[:] = [function for function in _unregistered if function not in functions]
    _loops.add(loop)
    try:
        machine_code: Callable[..., Any] = numba.njit(signature, cache=True, nogil=True)(loop)
    except RuntimeError:  # no folder for the cache can be written
        _explain_wait("at every start, since no folder can keep the result. Name one in NUMBA_CACHE_DIR")
        machine_code = numba.njit(signature, nogil=True)(loop)
    return machine_code


def with_present_constants(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Return a loop under a name that changes with the constants that it reads.

    numba builds their values into the machine code, and its cache would not notice a change.
    """
    digest = hashlib.sha256()
    for value in _values_read(loop, {loop}):
        digest.update(
            value.tobytes() + repr(value.shape).encode() if isinstance(value, np.ndarray) else repr(value).encode()
        )
    return _renamed(loop, digest.hexdigest()[:16])


@cache
def _renamed(loop: FunctionType, suffix: str) -> Callable[..., Any]:
    copy = FunctionType(loop.__code__, loop.__globals__, loop.__name__, None, loop.__closure__)
    copy.__qualname__ = f"{loop.__qualname__}_{suffix}"
    return copy


def _values_read(function: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield the constants that a function can reach by name, and the code of the functions that it calls."""
    codes, scopes = [function.__code__], [function.__globals__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        yield code.co_code, [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
    names = sorted({name for code in codes for name in code.co_names})
    for scope in scopes:
        values = [scope[name] for name in names if name in scope]
        for value in values:
            value = getattr(value, "py_func", value)
            if isinstance(value, tuple):
                values += value
            elif isinstance(value, int | float | complex | str | np.generic | np.ndarray):
                yield value
            elif isinstance(value, ModuleType | FunctionType) and value not in seen:
                seen.add(value)
                if isinstance(value, ModuleType):
                    scopes.append(vars(value))
                else:
                    yield from _values_read(value, seen)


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
