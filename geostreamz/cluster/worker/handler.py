"""What takes the calls that come to a Dask worker, and keeps its pipelines."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import time
from functools import cache
from typing import Any

import pyarrow as pa

from geostreamz.cluster.calls import (
    OPERATION,
    Packet,
    RowsPartedError,
    UnsharedOutputError,
    WorkerError,
    WorkerLostError,
    as_message,
)
from geostreamz.cluster.partitions import holders_of
from geostreamz.cluster.worker.pipeline import WorkerPipeline
from geostreamz.events.keys import compiled_lookup
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.messages import describe

ABANDONED_SECONDS = 60.0
"""A pipeline whose driver has been silent for this long is closed, and the versions of a closed one are dropped."""
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD at glibc's own greatest, and M_ARENA_MAX, so that what one thread has freed
# serves the next. Or a worker would grow with each pipeline, whose threads are new.
_MALLOC_OPTIONS = {-1: 64 << 20, -3: 32 << 20, -8: 1}
_log = logging.getLogger(__name__)


class CallHandler:
    """The keeper of the pipelines of one Dask worker, whose loop owns it."""

    def __init__(self, dask_worker: Any) -> None:
        self.pipelines: dict[str, WorkerPipeline] = {}
        self._dask_worker = dask_worker
        self._spare_versions: dict[str, Any] = {}
        self._watchers: set[asyncio.Task[None]] = set()

    async def handle(self, request: Packet) -> Any:
        """Answer a call."""
        name, method, arguments = request.value
        try:
            answer = await self._answer(name, method, arguments)
        except (WorkerLostError, WorkerError, RowsPartedError, UnsharedOutputError) as error:
            answer = error
        except Exception as error:  # noqa: BLE001 - the driver may lack its class
            _log.debug("a call failed", exc_info=True)
            answer = WorkerError(describe(error))
        return as_message(answer)

    async def _answer(self, name: str, method: str, arguments: tuple[Any, ...]) -> Any:
        if method == "close":
            return await self._close(name)
        if method == "begin":
            self.pipelines[name] = WorkerPipeline(name, arguments[0], self._dask_worker)
            arguments = (self._spare_versions.copy(),)
            self._watchers.add(watcher := asyncio.create_task(self._close_when_abandoned(name)))
            watcher.add_done_callback(self._watchers.discard)
        if not (pipeline := self.pipelines.get(name)):
            raise WorkerLostError(self._dask_worker.address)
        if method == "put":
            return pipeline.put(*arguments)
        if method == "report":
            pipeline.heard_at = time.monotonic()
            return await pipeline.reporter.next_report()
        work = asyncio.wrap_future(pipeline.thread.start(getattr(pipeline, method)(*arguments)))
        await asyncio.wait([work])
        if work.cancelled():
            raise WorkerLostError(self._dask_worker.address)
        return work.result()

    async def _close_when_abandoned(self, name: str) -> None:
        while (pipeline := self.pipelines.get(name)) and time.monotonic() - pipeline.heard_at < ABANDONED_SECONDS:
            del pipeline
            await asyncio.sleep(ABANDONED_SECONDS / 10)
        await self._close(name)

    async def _close(self, name: str) -> None:
        if pipeline := self.pipelines.pop(name, None):
            self._spare_versions |= pipeline.first_versions
            for digest in pipeline.first_versions:
                asyncio.get_running_loop().call_later(ABANDONED_SECONDS, self._spare_versions.pop, digest, None)
            await pipeline.close()
            del pipeline
            gc.collect()  # its graph is in cycles, and holds rows


def handler_of(dask_worker: Any) -> CallHandler:
    """Return the handler of a Dask worker, which gets one if it has none."""
    handler: CallHandler = dask_worker.handlers.setdefault(OPERATION, CallHandler(dask_worker).handle).__self__
    return handler


@cache
def load_code() -> None:
    """Load what would hold up a worker's first tick. The garbage collector need never walk it again."""
    import geostreamz.runtime.graph  # noqa: F401

    compiled_lookup()
    holders_of(pa.array(["key"]), 1)
    gc.collect()
    gc.freeze()


def prepare() -> None:
    """As a task: have the worker take calls."""
    keep_freed_memory()
    load_code()
    handler_of(needed("distributed", "dask").get_worker())


def keep_freed_memory() -> None:
    """Undo Dask's setting for glibc, by which each array of a batch is mapped anew and so costs its page faults.

    Arrow's own allocator gives memory back too, while a worker waits for its turn. So Arrow uses glibc's.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
        pa.set_memory_pool(pa.system_memory_pool())


def give_piece(pipeline: str, source: str, name: str, records: TypedRecords) -> None:
    """As a task: hand a pipeline's reader the records that Dask has brought to this worker."""
    handler_of(needed("distributed", "dask").get_worker()).pipelines[pipeline].readers[source].given[name] = records
