"""A plan as a graph of streamz nodes. No other module of the runtime touches streamz.

It is imported late, because streamz imports Dask where that is installed, which takes seconds.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from streamz import Stream
from tornado.ioloop import IOLoop

from geostreamz.contracts.description import downstream_of
from geostreamz.events.batch import AFTER_ALL, CLOCK, RECEIVED, SEQ, TIME, Batch, as_microseconds, wall_clock
from geostreamz.runtime.merging import Merger
from geostreamz.runtime.plan import PhysicalNode, Plan, described
from geostreamz.runtime.queues.spill_queue import SpillQueue, Waits
from geostreamz.runtime.tasks.output import OutputTask
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.tasks.task_queue import Relay, Task, TaskQueue
from geostreamz.runtime.ticks import GivenPorts, Message, Ports, Resent, Signal, Taps
from geostreamz.storage.blobs import BlobStore

_log = logging.getLogger(__name__)


class _StreamNode(Stream):  # type: ignore[misc]
    """The streamz node of one element, and of the steps that are fused to it.

    It waits until each of its upstream nodes has given a message for the tick.
    """

    def __init__(
        self,
        physical: PhysicalNode,
        upstreams: Sequence["_StreamNode"],
        graph: "Graph",
        disk: BlobStore | None,
        **loop: Any,
    ) -> None:
        super().__init__(upstreams=upstreams, stream_name=physical.name, **loop)
        self.physical = self.last = physical
        self.deliver: Callable[[Message], Waits] = self.send
        self._graph, self._is_output = graph, physical.logical.kind == "output"
        self._fused: list[tuple[str, str, StepTask]] = []
        by_name = {node.last.name: node.last for node in upstreams}
        self._queues = {name: SpillQueue(disk) for name in by_name if len(upstreams) > 1}
        self._links = {
            port: [(link.name, by_name[link.name].port_of(link)) for link in links]
            for port, links in physical.logical.sources.items()
        }
        self._mergers = {port: Merger(physical.incoming[port]) for port, links in self._links.items() if len(links) > 1}

    def fuse(self, physical: PhysicalNode, task: StepTask) -> None:
        """Run a step with no state straight after the last element, of which it is the only reader."""
        ((port, (link,)),) = physical.logical.sources.items()
        self._fused.append((self.last.port_of(link), port, task))
        self.last = physical

    def update(self, x: Message, who: Any = None, metadata: Any = None) -> Waits:
        name = who.last.name
        given = {name: x.ports}
        if self._queues:
            read = {port: x.ports[port] for links in self._links.values() for source, port in links if source == name}
            self._queues[name].put(Message(x.signal, read))
            if not all(self._queues.values()):
                return self._queues[name].waits() if self.asynchronous else []
            given = {name: queue.take().ports for name, queue in self._queues.items()}
        ports = {}
        for port, links in self._links.items():
            batches = [given[name][their_port] for name, their_port in links]
            ports[port] = self._mergers[port].merge(batches) if port in self._mergers else batches[0]
        if self._is_output:
            ports = {port: batch.visible() for port, batch in ports.items()}
        return self.deliver(_message_for(self.physical, x.signal, ports))

    def send(self, message: Message) -> Waits:
        signal, given = message
        self._tap(self.name, given)
        for their_port, port, task in self._fused:
            if isinstance(given, GivenPorts) and their_port not in given and signal == Signal():
                given = task.pass_time(given.end)
            else:
                given = task.handle(_message_for(task.node, signal, {port: given[their_port]}))
            self._tap(task.node.name, given)
        waits: Waits = self._emit(Message(signal, given))
        return waits

    def _tap(self, name: str, given: Ports) -> None:
        for port, callback in self._graph.taps.get(name, ()):
            try:
                callback(given[port])
            except (Exception, SystemExit):  # noqa: BLE001 - a fault in a widget never touches the data
                _log.exception("A watcher of %s raised. The events are not affected.", name)


class Threading(NamedTuple):
    """The means by which a graph on a loop gives tasks threads and queues of their own."""

    crash: Callable[[BaseException], None]
    kept: Mapping[str, TaskQueue]
    """The queues that go on from the graph before, with the rows that wait in them."""
    disk: BlobStore
    durable: bool


class Graph:
    """The streamz nodes of a plan. An edit builds a new one."""

    def __init__(self, plan: Plan, tasks: Mapping[str, Task | Relay], threads: Threading | None = None) -> None:
        """Without `threads` there is no loop, and every task runs in the thread that sends a message."""
        self.taps: Taps = {}
        self.queues: dict[str, TaskQueue] = {}
        nodes: dict[str, _StreamNode] = {}
        # Given only one of the two, streamz would move the nodes to a loop of its own.
        loop = {"loop": IOLoop.current(), "asynchronous": True} if threads else {}
        readers = Counter(link.name for physical in plan.values() for link in physical.logical.links)
        for name, physical in plan.items():
            upstreams = [nodes[above] for above in dict.fromkeys(link.name for link in physical.logical.links)]
            task = tasks.get(name)
            is_queued = task.operator.waits if isinstance(task, StepTask) else isinstance(task, OutputTask)
            only_reader = [readers[link.name] for link in physical.logical.links] == [1]
            if only_reader and not is_queued and isinstance(task, StepTask) and task.needs_rows:
                nodes[name] = upstreams[0]
                upstreams[0].fuse(physical, task)
                continue
            spills = threads and (is_queued or len(upstreams) > 1) and _spills(physical, plan, threads)
            disk = threads.disk if threads and spills else None
            node = nodes[name] = _StreamNode(physical, upstreams, self, disk, **loop)
            if isinstance(task, Relay):
                node.deliver, task.send = task.put, node.send
            elif threads and task and is_queued:
                self.queues[name] = threads.kept.get(name) or TaskQueue(task, node.send, disk, threads.crash)
                node.deliver = self.queues[name].put
            elif task:
                node.deliver = _at_once(task.handle, node)
        self.sends: Mapping[str, Callable[[Message], Waits]] = {node.name: node.send for node in nodes.values()}
        """What sends a message from each node. It also keeps the nodes alive, which streamz does not."""


def _spills(physical: PhysicalNode, plan: Plan, threads: Threading) -> bool:
    """Tell whether a full queue of this element would hold up something else: a branch, or a source with no journal."""
    if physical.upstream.live and not threads.durable:
        return True
    own = downstream_of(described(plan), physical.name)
    others = (other for name, other in plan.items() if other.logical.kind == "output" and name not in own)
    # A file that is read at full speed should wait for one that is written.
    merges = len(list(physical.logical.links)) > 1
    matters = physical.operator is not None or merges or physical.upstream.live or physical.upstream.simulated
    return matters and any(set(output.inputs) & set(physical.inputs) for output in others)


def _message_for(physical: PhysicalNode, signal: Signal, ports: dict[str, Batch]) -> Message:
    if signal.resent and signal.resent.element == physical.name:
        port = signal.resent.port or next(iter(ports))
        ports[port] = _arriving_now(signal.resent, ports[port], physical)
    return Message(signal, ports)


def _arriving_now(resent: Resent, empty: Batch, physical: PhysicalNode) -> Batch:
    data, before = resent.data, resent.stamps
    if before is not None and not physical.operator:  # an output's ids come from the stamps
        return Batch(empty.definition, data, before, empty.end)
    stamps = np.full((5, len(data)), AFTER_ALL)
    stamps[RECEIVED], stamps[CLOCK], stamps[SEQ] = wall_clock(), empty.end, np.arange(len(data))
    if before is None:
        stamps[TIME] = as_microseconds(data[empty.definition.time]) if empty.definition.time else empty.end
    else:
        stamps[[TIME, RECEIVED]] = before[[TIME, RECEIVED]]
    return Batch(empty.definition, data, stamps, empty.end)


def _at_once(handle: Callable[[Message], Ports], node: _StreamNode) -> Callable[[Message], Waits]:
    return lambda message: node.send(Message(message.signal, handle(message)))
