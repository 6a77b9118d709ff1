"""What gathers the workers' results at the driver, and passes each tick's on once, however often it is replayed."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from geostreamz.cluster.driver.assignment import Assignment
from geostreamz.cluster.driver.rejects import RejectOrder
from geostreamz.cluster.driver.ticks import PipelineTick, TickLog
from geostreamz.cluster.messages import MeterChanges, WriterSetup
from geostreamz.cluster.partitions import Inbox, PackedPorts, gathered, unpacked
from geostreamz.cluster.placement import shared_key
from geostreamz.cluster.serialization import pickled
from geostreamz.contracts.element import IN, OUT
from geostreamz.runtime.dataflow import Dataflow
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.ticks import CheckpointBarrier, GivenPorts, Message, Signal
from geostreamz.steps import Merge

SECONDS_TO_TRY_AGAIN = 10.0
"""How long the driver writes for workers that have failed. That doubles each time, up to ten minutes."""

Result = tuple[PackedPorts, MeterChanges | None]


class ResultReceiver:
    """The receiver of an element's rows. It stands as an input in the driver's graph."""

    def __init__(self, dataflow: Dataflow, node: PhysicalNode, ports: Sequence[str]) -> None:
        self.ports = ports
        self.stand_in = replace(node, logical=replace(node.logical, sources={}))
        self.gathered = 0
        """The number of the first tick whose result has yet to come from the present workers."""
        self._passed = 0  # the same, from any workers
        self._dataflow, self._tie_key = dataflow, tuple[str, ...]()
        self._inbox = Inbox[Result](0)

    def begin_assignment(self, count: int, log: TickLog, tie_key: tuple[str, ...]) -> None:
        """Expect the results of so many workers, from the oldest tick of the log on."""
        self._inbox, self.gathered, self._tie_key = Inbox(count), log.first, tie_key

    def take(self, worker: int, result: Result, log: TickLog) -> Waits:
        """Take a worker's next result."""
        self._inbox.add(worker, result)
        if not (results := self._inbox.take()):
            return []
        tick, self.gathered = log[self.gathered], self.gathered + 1
        if tick.number < self._passed:
            return []
        self._passed, definitions = self.gathered, self.stand_in.outgoing
        shares = [unpacked(rows, definitions) for rows, _ in results]
        ports = GivenPorts(definitions, max(share.end for share in shares))
        for port in {port for share in shares for port in share}:
            ports[port] = gathered([share[port] for share in shares], self._tie_key)
        return self._pass_on(tick, ports, [changes for _, changes in results if changes])

    def send(self, message: Message) -> Waits:
        """Give the driver's graph a tick."""
        assert self._dataflow.graph is not None
        return self._dataflow.graph.sends[self.stand_in.name](message)

    def _pass_on(self, tick: PipelineTick, ports: GivenPorts, changes: Sequence[MeterChanges]) -> Waits:
        return self.send(Message(tick.signal, ports))


class OutputReceiver(ResultReceiver):
    """The receiver of an output that workers may write. It counts what they wrote, and gives its task the rest."""

    def __init__(self, dataflow: Dataflow, node: PhysicalNode) -> None:
        super().__init__(dataflow, node, [OUT])
        logical = replace(node.logical, name=f"{node.name}.unwritten", element=Merge(), sources={})
        self.stand_in = replace(node, logical=logical, incoming={}, outgoing={OUT: node.incoming[IN]})
        self.is_shared = False
        """Whether the present workers write it."""
        self.is_refused = False
        """Whether workers have shown that they cannot."""
        self._node, self._task = node, dataflow.tasks.outputs[node.name]

    @property
    def wants_new_workers(self) -> bool:
        """Whether the driver writes rows that the workers could write again."""
        return False

    async def share(self, assignment: Assignment, log: TickLog) -> WriterSetup | None:
        """Return what new workers need to write it, or None if they are to leave that to the driver."""
        raise NotImplementedError

    def close(self) -> None:
        """Leave all writing to the driver's task."""

    def _setup(self, share: Any) -> WriterSetup | None:
        key = shared_key(self._node) or ()
        return WriterSetup(pickled(self._node.logical.element), key, share, self._passed) if self.is_shared else None

    def _count(self, changes: Sequence[MeterChanges]) -> None:
        rejects = RejectOrder()
        for own in changes:
            own.add_to(self._task.meter, self._node)
            rejects.add(own)
        rejects.pass_to(self._task.meter)


class SenderReceiver(OutputReceiver):
    """The receiver of an output to another system. Workers write it only once no earlier row waits at the driver."""

    _next_try: float | None = None
    _tries = 0

    @property
    def wants_new_workers(self) -> bool:
        return self._next_try is not None and time.monotonic() > self._next_try and not self._task.meter.trouble

    async def share(self, assignment: Assignment, log: TickLog) -> WriterSetup | None:
        meter = self._task.meter
        if meter.queued and not meter.trouble:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._dataflow.queues[self._node.name].catch_up(), 1)
        self.is_shared = not (meter.queued or meter.trouble or meter.error or self._task.finished or self.is_refused)
        self._next_try = None
        return self._setup(None)

    def _pass_on(self, tick: PipelineTick, ports: GivenPorts, changes: Sequence[MeterChanges]) -> Waits:
        self._count(changes)
        if ports and self._next_try is None and not (self.is_refused or self._task.meter.error):
            self._next_try, self._tries = (
                time.monotonic() + SECONDS_TO_TRY_AGAIN * 2**self._tries,
                min(self._tries + 1, 6),
            )
        return self.send(Message(tick.signal, ports))


class UndoingReceiver(OutputReceiver):
    """The receiver of an output that has each row once. When a worker is lost, all since the snapshot is undone."""

    def __init__(self, dataflow: Dataflow, node: PhysicalNode) -> None:
        super().__init__(dataflow, node)
        self.saved_counts: Mapping[str, Any] = {}
        """Its meter at the last whole snapshot."""
        self._told = 0  # the number of the first tick whose signal its task has never been given

    async def share(self, assignment: Assignment, log: TickLog) -> WriterSetup | None:
        task, undo = self._task, None
        await self._dataflow.queues[self._node.name].catch_up()
        if self.is_shared and len(log) and not task.finished:
            undone = [tick for tick in log.snapshots if tick.number < self._passed]
            for barrier in (tick.signal.barrier for tick in undone if tick.signal.barrier):
                barrier.is_valid = False  # it has a position that the rows will be written after
            undo, self._passed = len(undone), log.first
            task.meter.restore(self.saved_counts)
        # Rows that the driver has written since the snapshot could not be undone with the workers'.
        wanted = 0 if self.is_refused or task.meter.error or self._passed > log.first else len(assignment)
        helper = partial(assignment.pool.map_on, assignment.workers) if wanted else None
        share = await self._dataflow.in_thread_of(self._node.name, partial(task.share, wanted, undo, helper))
        self.is_shared, self.saved_counts = bool(wanted and share), task.meter.save()
        return self._setup(share)

    def close(self) -> None:
        if self.is_shared:
            self._dataflow.in_thread_of(self._node.name, partial(self._task.share, 0, None))

    def _pass_on(self, tick: PipelineTick, ports: GivenPorts, changes: Sequence[MeterChanges]) -> Waits:
        self._count(changes)
        signal = tick.signal if tick.number >= self._told else Signal(ended=tick.signal.ended)
        self._told = max(self._told, tick.number + 1)
        if tick.snapshot and self.is_shared:
            signal = replace(signal, barrier=signal.barrier or CheckpointBarrier(()))  # so it syncs as the workers did
            assert signal.barrier is not None
            tick.snapshot.counts[self._node.name] = signal.barrier.counts[self._node.name] = self._task.meter.save()
        return self.send(Message(signal, ports))
