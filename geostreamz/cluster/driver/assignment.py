"""One assignment of a pipeline's partitions to some workers. It lasts until they change, or one is lost."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from geostreamz.cluster.calls import Outbox, WorkerLostError
from geostreamz.cluster.messages import PipelineSetup, Report
from geostreamz.cluster.serialization import VersionSender
from geostreamz.cluster.worker_pool import SECONDS_TO_CLOSE, ClusterGoneError, WorkerPool
from geostreamz.loop_thread import ignore_outcome

SECONDS_OF_SILENCE = 30.0
"""A worker that has not answered for this long counts as lost."""
_LOOK_SECONDS = 0.5


def first_error(error: BaseException) -> BaseException:
    """Return the first error of a group, however deep."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Assignment:
    """The workers that hold a pipeline's partitions, and the calls to them. The run's loop owns it."""

    def __init__(self, pool: WorkerPool, workers: Sequence[str]) -> None:
        self.pool, self.workers, self.name = pool, tuple(workers), uuid.uuid4().hex
        self.versions = VersionSender()
        self._outboxes = [Outbox(partial(self.call, number, "put")) for number in range(len(workers))]
        self._lost: WorkerLostError | None = None

    def __len__(self) -> int:
        return len(self.workers)

    async def call(self, worker: int, method: str, *arguments: Any) -> Any:
        """Call a method of the pipeline on one worker. Any loop may do so."""
        try:
            return await asyncio.wrap_future(self.pool.call(self.workers[worker], self.name, method, *arguments))
        except WorkerLostError as error:
            self._lost = self._lost or error
            raise

    def post(self, worker: int, method: str, *arguments: Any) -> None:
        """Do as `call`, after all that were posted to that worker before, and wait for nothing."""
        self._outboxes[worker].put(method, *arguments)

    def post_to_all(self, method: str, *arguments: Any) -> None:
        """Do as `post`, for each worker."""
        for outbox in self._outboxes:
            outbox.put(method, *arguments)

    async def run(
        self,
        setups: Sequence[PipelineSetup],
        on_report: Callable[[int, Report], None],
        work: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        """Begin the pipeline on each worker, and do some work. Raise whatever ends the assignment before that does."""
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._watch())]
                begun = [group.create_task(self.call(number, "begin", setup)) for number, setup in enumerate(setups)]
                for number, own in enumerate(begun):
                    tasks.append(group.create_task(self._keep_collecting(number, own, on_report)))
                await asyncio.wait(begun)
                tasks += [group.create_task(outbox.keep_sending()) for outbox in self._outboxes]
                await asyncio.wait([group.create_task(work())])
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as faults:
            raise first_error(faults) from None

    async def close(self, but: str | None = None) -> None:
        """Have the workers let go. One that hangs is not waited for long, and `but` is not waited for at all."""
        with contextlib.suppress(ClusterGoneError):
            calls = {
                worker: self.pool.call(worker, self.name, "close")
                for worker in self.workers
                if worker in self.pool.alive
            }
            if awaited := [asyncio.wrap_future(call) for worker, call in calls.items() if worker != but]:
                for future in awaited:
                    ignore_outcome(future)
                await asyncio.wait(awaited, timeout=SECONDS_TO_CLOSE)

    async def _keep_collecting(
        self, worker: int, begun: "asyncio.Task[Any]", on_report: Callable[[int, Report], None]
    ) -> None:
        """It asks even while the worker begins, which may take long, so that each knows that the other is there."""
        await asyncio.wait([begun], timeout=SECONDS_OF_SILENCE / 2)
        while True:
            try:
                async with asyncio.timeout(SECONDS_OF_SILENCE):
                    report = await self.call(worker, "report")
            except TimeoutError:
                raise WorkerLostError(self.workers[worker]) from None
            on_report(worker, report)

    async def _watch(self) -> None:
        """Dask would go on trying to connect to a worker that has died."""
        while not self._lost:
            self.pool.usable()
            for worker in (worker for worker in self.workers if worker not in self.pool.alive):
                raise WorkerLostError(worker)
            await asyncio.sleep(_LOOK_SECONDS)
        raise self._lost
