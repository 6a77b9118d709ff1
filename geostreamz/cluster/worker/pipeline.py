"""A pipeline on one worker. It runs by the same graph and tasks as a service in one process."""

import asyncio
import contextlib
import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from geostreamz.cluster.calls import OPERATION, Outbox, RowsPartedError, WorkerError, WorkerLostError, call
from geostreamz.cluster.messages import (
    PieceReading,
    PieceSurvey,
    PipelineSetup,
    Reading,
    SentTick,
    StepStatus,
)
from geostreamz.cluster.partitions import PackedPorts, unpacked
from geostreamz.cluster.serialization import User
from geostreamz.cluster.worker.consumer import ConsumerSetup, FetchResult, WorkerConsumer
from geostreamz.cluster.worker.graph import WorkerPlan
from geostreamz.cluster.worker.output import WorkerOutput
from geostreamz.cluster.worker.reading import InputReader
from geostreamz.cluster.worker.reports import Reporter
from geostreamz.cluster.worker.step import WorkerBarrier, WorkerStep
from geostreamz.contracts.element import OUT
from geostreamz.contracts.input import StoredInput
from geostreamz.events.batch import Integers
from geostreamz.loop_thread import LoopThread, Worker
from geostreamz.messages import Error, describe
from geostreamz.runtime.merging import in_order
from geostreamz.runtime.sources.remote import RemoteChunk
from geostreamz.runtime.ticks import Message
from geostreamz.runtime.versions import Version
from geostreamz.storage.blobs import BlobStore

if TYPE_CHECKING:
    from geostreamz.runtime.graph import Graph

_log = logging.getLogger(__name__)


class WorkerPipeline:
    """A pipeline for the partitions of one worker. Dask's loop makes it and closes it, and its own loop runs it.

    Its coroutines are what the driver calls, and its methods named ``take_`` what it is sent in order.
    """

    _graph: "Graph"

    def __init__(self, name: str, setup: PipelineSetup, dask_worker: Any) -> None:
        self.name, self.count, self.number, self.heard_at = name, len(setup.workers), setup.number, time.monotonic()
        self.thread, self.reporter = LoopThread("geostreamz pipeline"), Reporter(asyncio.get_running_loop())
        self.readers: dict[str, InputReader] = {}
        self.first_versions: dict[str, Any] = {}
        """By their digests."""
        self._setup, self._dask_loop = setup, asyncio.get_running_loop()
        self._outboxes = [
            Outbox(partial(call, getattr(dask_worker.rpc(address), OPERATION), address, name, "put"))
            for address in setup.workers
        ]
        self._sending = [asyncio.create_task(outbox.keep_sending()) for outbox in self._outboxes]
        for task in self._sending:
            task.add_done_callback(self._note_end)
        self._steps: dict[str, WorkerStep] = {}
        self._outputs: dict[str, WorkerOutput] = {}
        self._versions: dict[User, Any] = {}
        self._ticks: deque[SentTick] = deque()
        self.consumers: dict[str, tuple[Worker, WorkerConsumer]] = {}

    def post(self, worker: int, method: str, *arguments: Any) -> None:
        """Do as `Peers.post`."""
        if worker == self.number:
            self.put([(method, arguments)])
        else:
            self._dask_loop.call_soon_threadsafe(self._outboxes[worker].put, method, *arguments)

    def put(self, calls: Sequence[tuple[str, tuple[Any, ...]]]) -> None:
        """Have its own loop make some calls. Any thread may do so."""
        with contextlib.suppress(RuntimeError):  # it has been closed
            for method, arguments in calls:
                self.thread.loop.call_soon_threadsafe(self._guarded, getattr(self, method), *arguments)

    async def close(self) -> None:
        """Give up all that it is doing."""
        for task in self._sending:
            task.cancel()
        for step in self._steps.values():
            step.operator.given_up = True
            step.stop_waiting()
        for output in self._outputs.values():
            output.abandon()
        for reader in self.readers.values():
            reader.given_up.set()
        await asyncio.to_thread(self.thread.close)

    # What the driver calls.

    async def begin(self, spare_versions: dict[str, Any]) -> None:
        """Make the tasks and the graph. `spare_versions` spares it indexing again what an earlier pipeline had."""
        from geostreamz.runtime.graph import Graph, Threading

        setup, exits, self._reading = self._setup, self.thread.exits, Worker("reading")
        exits.callback(self._reading.close)
        exits.callback(lambda: list(map(self.take_end_of_consumer, list(self.consumers))))
        self.first_versions = {
            digest: spare_versions[digest] if digest in spare_versions else pickle.loads(data)
            for digest, data in setup.versions.items()
        }
        for name, node in setup.plan.items():
            placement = setup.placements[name]
            if step := setup.steps.get(name):
                versions = {resource: self.first_versions[digest] for resource, digest in step.versions.items()}
                self._versions |= {(name, resource): version for resource, version in versions.items()}
                is_idle = placement.place == "one worker" and self.number > 0
                task = self._steps[name] = WorkerStep(node, step, versions, is_idle=is_idle)
                task.join_run(durable=setup.is_durable)
                exits.callback(task.release)
            elif writer := setup.writers.get(name):
                self._outputs[name] = WorkerOutput(node, writer, setup.service, self.number, self.reporter)
                exits.callback(self._outputs[name].release)
            elif node.logical.kind == "input" and placement.place != "driver" and (definition := node.outgoing[OUT]):
                key = [str(definition.track_id)] if placement.by_track else []
                self.readers[name] = InputReader(name, definition, key, self)
                exits.callback(self._reading.do, self.readers[name].close)
        plan, disk = WorkerPlan(setup, self._steps, self._outputs, self, self.reporter), BlobStore()
        self._graph, self._exchanges = (
            Graph(plan.nodes, plan.tasks, Threading(self._fail, {}, disk, False)),
            plan.exchanges,
        )
        for close in (disk.close, *(queue.close for queue in self._graph.queues.values())):
            exits.callback(close)
        self.reporter.meters, self.reporter.statuses = (
            {name: task.meter for name, task in self._steps.items()},
            self._statuses,
        )
        self._setup = setup._replace(steps={}, versions={})

    async def state_of(self, name: str) -> tuple[bytes | None, int]:
        """Return a step's state as it is now, and its clock."""
        task, queue = self._steps[name], self._graph.queues.get(name)
        return await queue.worker.do(task.state) if queue else task.state(), task.clock

    async def survey(self, name: str, number: int, piece: StoredInput, latest: int) -> PieceSurvey:
        """Do as `InputReader.survey`."""
        return await self._reading.do(partial(self.readers[name].survey, number, piece, latest))

    async def read(self, name: str, chunk: str, reading: PieceReading) -> RemoteChunk | None:
        """Do as `InputReader.read`."""
        return await self._reading.do(partial(self.readers[name].read, chunk, reading))

    async def begin_consumer(self, name: str, consumer: str, setup: ConsumerSetup) -> None:
        """Connect a consumer for an input, under a name of its own."""
        thread = Worker(f"{name} consumer")
        try:
            self.consumers[consumer] = thread, await thread.do(partial(WorkerConsumer, setup, self.readers[name]))
        except BaseException:
            thread.close()
            raise

    async def fetch(self, consumer: str, chunk: str, most: int, latest: int) -> FetchResult | None:
        """Do as `WorkerConsumer.fetch`."""
        thread, own = self.consumers[consumer]
        return await thread.do(partial(own.fetch, chunk, most, latest))

    # What it is sent.

    def take_tick(self, tick: SentTick) -> None:
        """Take the next tick, which goes through the graph once the shares of its chunks have come."""
        if update := tick.signal.update:
            self._versions[update.step, update.resource] = version = update.version.value.read(self._versions)
            tick = tick._replace(signal=replace(tick.signal, update=update._replace(version=Version(version, 0))))
        for name, chunks in tick.chunks.items():
            for chunk in chunks:
                if chunk.reading is not None:
                    self._reading.do(partial(self._guarded, self._read_again, name, chunk.name, chunk.reading))
        self._ticks.append(tick)
        self._advance()

    def take_share(self, name: str, chunk: str, rows: pa.RecordBatch | pa.Buffer, places: Integers) -> None:
        """Take its rows of a chunk that a worker has read."""
        self.readers[name].take_share(chunk, rows, places)
        self._advance()

    def take_rows(self, exchange: str, sender: int, rows: PackedPorts) -> None:
        """Take another worker's rows for an exchange."""
        self._exchanges[exchange].receive(sender, rows)

    def take_stop(self, name: str, stopped: bool) -> None:
        """Do as `StepTask.stop_waiting`."""
        self._steps[name].stop_waiting(stopped)

    def take_failure(self, name: str, reason: str) -> None:
        """Hear that a step has failed on some worker."""
        self._steps[name].fail_too(reason)

    def take_end_of_consumer(self, consumer: str) -> None:
        """Close a consumer."""
        if consumer in self.consumers:
            thread, own = self.consumers.pop(consumer)
            thread.do(own.close)
            thread.close()

    def _read_again(self, name: str, chunk: str, reading: Reading) -> None:
        summary = self.readers[name].read(chunk, reading)
        self.reporter.notices += [(name, notice) for notice in summary.notices] if summary else []
        if isinstance(reading, PieceReading) and len(summary or ()) != reading.most:
            raise Error(f"the records of {name} have changed since they were first read.")

    def _advance(self) -> None:
        """Pass one tick through the graph, if it is whole. What has come meanwhile goes before the next."""
        if not self._ticks:
            return
        tick = self._ticks[0]
        if not all(chunk.name in self.readers[name].shares for name, own in tick.chunks.items() for chunk in own):
            return
        self._ticks.popleft()
        signal = replace(tick.signal, barrier=WorkerBarrier(self.reporter)) if tick.has_barrier else tick.signal
        for output in self._outputs.values():
            output.ticks.append(tick.number)
        for name, rows in tick.rows.items():
            ports = unpacked(rows, self._setup.plan[name].outgoing)
            if chunks := tick.chunks.get(name):
                reader = self.readers[name]
                shares = [
                    own.stamps.batch(reader.definition, *reader.shares.pop(own.name), ports.end) for own in chunks
                ]
                ports[OUT] = in_order([ports[OUT], *shares])
            self._graph.sends[name](Message(signal, ports))
        asyncio.get_running_loop().call_soon(self._guarded, self._advance)

    def _statuses(self) -> dict[str, StepStatus]:
        return {
            name: StepStatus(
                task.meter.queued, task.meter.oldest, describe(outage) if (outage := task.outage) else None
            )
            for name, task in self._steps.items()
            if task.operator.waits
        }

    def _guarded(self, work: Callable[..., object], *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:  # noqa: BLE001 - unreported, it would leave the run hanging
            self._fail(error)

    def _note_end(self, sending: "asyncio.Task[None]") -> None:
        if not sending.cancelled() and (error := sending.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        _log.debug("a pipeline failed", exc_info=error)
        self.reporter.fail(
            error if isinstance(error, RowsPartedError | WorkerLostError) else WorkerError(describe(error))
        )
