"""Compiles plain loops with numba."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(loop: Callable[..., Any], signature: str | None = None) -> Callable[..., Any]:
    """Return a loop as machine code.

    With a `signature`, it is compiled now, or read from the cache on disk. With none, that waits for the first call.
    """
    import numba  # it takes a while, and most flows never need it

    try:
        machine_code: Callable[..., Any] = numba.njit(signature, cache=True, nogil=True)(loop)
    except RuntimeError:  # no folder for the cache can be written
        machine_code = numba.njit(signature, nogil=True)(loop)
    return machine_code
