"""The relays by which a worker's rows go to other workers, and to the driver."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from geostreamz.cluster.calls import RowsPartedError
from geostreamz.cluster.partitions import Holders, Inbox, PackedPorts, gathered, holders_of, packed, split, unpacked
from geostreamz.cluster.worker.reports import Reporter
from geostreamz.events.batch import CLOCK, Batch
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.tasks.task_queue import Relay
from geostreamz.runtime.ticks import GivenPorts, Message, Ports, Signal
from geostreamz.steps.base.partitioning import CustomPartitioning


class Peers(Protocol):
    """The workers of an assignment, as one of them sees them."""

    count: int
    number: int

    def post(self, worker: int, method: str, *arguments: Any) -> None:
        """Call a method of another worker's pipeline, after all such calls before it. Any thread may do so."""


def _end_of(ports: Ports) -> int:
    return max(batch.end for batch in ports.values())


class Exchange(Relay):
    """A relay that sends each row to one of the workers, and passes on what all of them have sent here."""

    def __init__(self, node: PhysicalNode, peers: Peers, tie_key: Sequence[str]) -> None:
        self._node, self._peers, self._tie_key = node, peers, tie_key
        self._inbox = Inbox[tuple[Signal | None, Ports]](peers.count)

    def receive(self, sender: int, rows: PackedPorts) -> None:
        """Take another worker's rows of its next tick."""
        self._add(sender, None, unpacked(rows, self._node.outgoing))

    def _add(self, sender: int, signal: Signal | None, ports: Ports) -> None:
        self._inbox.add(sender, (signal, ports))
        if shares := self._inbox.take():
            signal, _ = shares[self._peers.number]
            assert signal is not None
            self.send(
                Message(signal, {port: self._joined([own[port] for _, own in shares]) for port in self._node.outgoing})
            )

    def _joined(self, batches: Sequence[Batch]) -> Batch:
        return gathered(batches, self._tie_key)


class KeyExchange(Exchange):
    """An exchange that sends each row to the worker of its key."""

    def __init__(
        self,
        node: PhysicalNode,
        peers: Peers,
        tie_key: Sequence[str],
        keys: Callable[[str, Batch], pa.Array | None],
        step: str | None,
    ) -> None:
        """Rows that share a place must stay together if they are for a `step`."""
        super().__init__(node, peers, tie_key)
        self._keys, self._step = keys, step

    def put(self, message: Message) -> Waits:
        peers, end = self._peers, _end_of(message.ports)
        filled = {port: batch for port, batch in message.ports.items() if len(batch)}
        holders = {port: holders_of(self._keys(port, batch), peers.count) for port, batch in filled.items()}
        if self._step and filled and _are_parted(filled, holders):
            raise RowsPartedError(self._step)
        shares = [GivenPorts(self._node.outgoing, end) for _ in range(peers.count)]
        for port, batch in filled.items():
            for share, rows in zip(shares, split(batch, holders[port], peers.count), strict=True):
                share[port] = rows
        for worker, share in enumerate(shares):
            if worker != peers.number:
                peers.post(worker, "take_rows", self._node.name, peers.number, packed(share, end))
        self._add(peers.number, message.signal, shares[peers.number])
        return []


def _are_parted(ports: Ports, holders: Mapping[str, Holders]) -> bool:
    places = np.concatenate([batch.stamps[CLOCK:] for batch in ports.values()], axis=1)
    order = np.lexsort(places[::-1]) if len(ports) > 1 else slice(None)
    places, workers = places[:, order], np.concatenate(list(holders.values()))[order]
    return bool(((places[:, 1:] == places[:, :-1]).all(axis=0) & (workers[1:] != workers[:-1])).any())


class Gathering(Exchange):
    """An exchange that sends all rows to the first worker."""

    def __init__(self, node: PhysicalNode, peers: Peers, tie_key: Sequence[str], step: StepTask | None = None) -> None:
        """If the rows are all that a `step` gives, those that every worker gave are passed on, and counted, once."""
        super().__init__(node, peers, tie_key)
        self._step = step

    def put(self, message: Message) -> Waits:
        if not self._peers.number:
            self._add(0, *message)
            return []
        self._peers.post(
            0, "take_rows", self._node.name, self._peers.number, packed(message.ports, end := _end_of(message.ports))
        )
        return self.send(Message(message.signal, GivenPorts(self._node.outgoing, end)))

    def _joined(self, batches: Sequence[Batch]) -> Batch:
        rows, step = super()._joined(batches), self._step
        if step and isinstance(step.operator, CustomPartitioning) and sum(map(bool, batches)) > 1:
            before, rows = len(rows), step.operator.without_repeats(rows, batches)
            step.meter.port_rows[next(iter(step.node.outgoing))] -= before - len(rows)
            step.meter.record({"out": len(rows) - before}, 0.0)
        return rows


class ResultSender(Relay):
    """A relay that sends an element's rows to the driver."""

    def __init__(self, name: str, reporter: Reporter) -> None:
        self._name, self._reporter = name, reporter

    def put(self, message: Message) -> Waits:
        self._reporter.add_result(self._name, packed(message.ports, _end_of(message.ports)))
        asyncio.get_running_loop().call_soon(self._reporter.wake)  # after the tick's other results
        return []
