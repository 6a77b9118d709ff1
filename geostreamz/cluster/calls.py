"""Calls between the driver and the workers, and among workers. They go over Dask's connections, and not as tasks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from geostreamz.extras import needed
from geostreamz.messages import Error

_log = logging.getLogger(__name__)
OPERATION = "geostreamz"
"""The name under which a Dask worker takes these calls."""


class WorkerLostError(Exception):
    """An error which says that a worker, whose address it has, is gone or no longer has what it was given."""


class WorkerError(Error):
    """An error for a call that failed on a worker."""


class RowsPartedError(Exception):
    """An error which says that the key of a step, whose name it has, would part the rows of one event."""


class UnsharedOutputError(Exception):
    """An error with the name of an output that a worker cannot write, and the reason."""


class Packet:
    """A value on its way. Dask pickles it whole, and sends its large buffers with no copy."""

    def __init__(self, value: Any) -> None:
        self.value = value


def as_message(value: Any) -> Any:
    """Return what Dask sends a value as."""
    return needed("distributed.protocol", "dask").to_serialize(Packet(value))


async def call(send: Callable[..., Awaitable[Packet]], worker: str, pipeline: str, method: str, *arguments: Any) -> Any:
    """Call a method of a pipeline on a worker. `send` takes the keyword ``request`` there, and returns the answer."""
    request = as_message((pipeline, method, arguments))
    try:
        answer = (await send(request=request)).value
    except Exception as error:  # Dask raises several kinds for a connection that is lost
        _log.debug("a call to %s failed", worker, exc_info=True)
        raise WorkerLostError(worker) from error
    if isinstance(answer, Exception):
        raise answer
    return answer


class Outbox:
    """The calls that wait to be made of one worker's pipeline, in order. Those that wait together go together."""

    def __init__(self, send: Callable[[list[tuple[str, tuple[Any, ...]]]], Awaitable[object]]) -> None:
        self._send, self._filled = send, asyncio.Event()
        self._calls: list[tuple[str, tuple[Any, ...]]] = []

    def put(self, method: str, *arguments: Any) -> None:
        """Queue a call. Only the loop that sends them may do so."""
        self._calls.append((method, arguments))
        self._filled.set()

    async def keep_sending(self) -> None:
        """Send what is queued, until that fails or this is cancelled."""
        while True:
            await self._filled.wait()
            self._filled.clear()
            calls, self._calls = self._calls, []
            await self._send(calls)
