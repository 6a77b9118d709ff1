"""The node that runs a step in a streamz pipeline."""

import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from geostreamz.contracts.step import Step
from geostreamz.events.batch import Batch
from geostreamz.messages import Error, about
from geostreamz.runtime.merging import Merger, not_before
from geostreamz.runtime.plan_diff import read_alike
from geostreamz.runtime.resource_updates import refresh_failed
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import GivenPorts, Message, Ports, Signal, Update
from geostreamz.runtime.versions import Version
from geostreamz.service.model.building import build, planned, rebuild
from geostreamz.service.model.lineage import Node, Outlet
from geostreamz.service.pipelines.typed_stream import ElementNode, Tick, TypedStream


class StepNode(ElementNode):
    """A node that runs a step's task on the ticks of the typed streams that it reads."""

    _graphviz_shape = "box"

    def __init__(
        self, step: Step, name: str | None, sources: Mapping[str, tuple[TypedStream, ...]], **options: Any
    ) -> None:
        streams = list(dict.fromkeys(stream for several in sources.values() for stream in several))
        for stream in streams:
            stream.owner.check_open()
        node = build(step, name, {port: tuple(stream.outlet for stream in sources[port]) for port in sources})
        physical = planned(node.physical.logical, node.sources, connect=True)
        assert physical.operator is not None
        physical.operator.open()
        self._expected = Counter(root for stream in streams for root in stream.owner.roots)
        self.roots = frozenset(self._expected)
        self._lone_port = next(iter(sources)) if sum(map(len, sources.values())) == 1 else None
        super().__init__(node, sources, **{"upstreams": streams} | options)
        self._start(StepTask(physical, self.meter))
        self.joined_graph()

    def _start(self, task: StepTask) -> None:
        self._task, resources = task, task.node.resources
        self._mergers = {port: Merger(definition) for port, definition in task.node.incoming.items()}
        self._updates: deque[tuple[str, Any]] = deque()
        self._refreshed = {name: time.monotonic() for name, resource in resources.items() if resource.refresh}
        endings = [resource.subscribe(partial(_queue, self._updates, name)) for name, resource in resources.items()]
        self._end = weakref.finalize(self, _call_all, [*endings, task.release])
        for warning in task.operator.warnings:
            self.meter.notify(warning)

    def update(self, x: Any, who: Any = None, metadata: Any = None) -> Any:
        raise Error(f"{self.name} takes only what has passed a define node. Emit into the pipeline's source.")

    def receive(self, tick: Tick, stream: TypedStream, batch: Batch) -> None:
        if not self._lone_port:
            arrived = tick.arrived.setdefault(self, {})
            arrived[stream] = batch
            if len(arrived) < self._expected[tick.root]:
                return
        with self.lock:
            if self.is_closed:
                return
            ports = {self._lone_port: batch} if self._lone_port else self._merged(arrived)
            if len(self.roots) > 1:  # each has a clock of its own
                ports = {port: not_before(own, self._task.clock) for port, own in ports.items()}
            self.kind = tick.kind
            self.give(tick, self._worked(Message(tick.signal, ports)))

    def _merged(self, arrived: Mapping[TypedStream, Batch]) -> Ports:
        end = max(batch.end for batch in arrived.values())
        return {
            port: self._mergers[port].merge([arrived.get(one) or Batch.empty(one.definition, end) for one in streams])
            for port, streams in self.sources.items()
        }

    def _worked(self, message: Message) -> Ports:
        """Return what the step gives for a tick, after what it gives for the edits that came before it."""
        task = self._task
        if self._refreshed:
            self._refresh()
        if not self._updates:
            return task.handle(message)
        given, quiet = [], {port: Batch.empty(batch.definition, task.clock) for port, batch in message.ports.items()}
        while self._updates:
            name, value = self._updates.popleft()
            given.append(task.handle(Message(Signal(update=Update(task.node.name, name, Version(value, 0))), quiet)))
        given.append(task.handle(message))
        ports = GivenPorts(task.node.outgoing, task.clock)
        ports.update({port: Batch.concat([part[port] for part in given]) for port in task.node.outgoing})
        return ports

    def _refresh(self) -> None:
        for name, last in self._refreshed.items():
            held = self._task.versions[name]
            if held.resource.refresh and time.monotonic() - last >= held.resource.refresh.total_seconds():
                try:
                    value = held.resource.reload()
                except Exception as error:  # noqa: BLE001 - the last good version stays, whatever went wrong
                    refresh_failed(self.meter, error)
                else:
                    self.meter.trouble = None
                    self._updates += [] if value is None or value is held.in_force.value else [(name, value)]
                self._refreshed[name] = time.monotonic()

    def held(self) -> Batch:
        with self.lock:
            self.check_open()
            return self._task.current()

    def rebuilt(self, nodes: Mapping[ElementNode, Node]) -> Node:
        sources = {
            port: tuple(Outlet(nodes.get(stream.owner, stream.owner.node), stream.port) for stream in streams)
            for port, streams in self.sources.items()
        }
        return rebuild(nodes.get(self, self.node).physical.logical, sources, connect=True)

    def loses_state(self, node: Node) -> bool:
        old, new, reads = self.node.physical.incoming, node.physical.incoming, self._task.operator.reads
        is_alike = all(before and read_alike(before, new[port], reads) for port, before in old.items())
        return self._task.has_state and not (is_alike and node.element == self.node.element)

    def become(self, node: Node) -> None:
        old, keeps_state = self._task, self._task.has_state and not self.loses_state(node)
        with about(f"step {self.name}"):
            task = StepTask(planned(node.physical.logical, node.sources, connect=True), self.meter)
            task.operator.open()
        task.clock = old.clock
        if keeps_state:
            task.restore(old.snapshot())
        elif old.has_state:
            self.meter.notify("its state is reset, because the fields that it reads changed.")
        self._end()
        super().become(node)
        self._start(task)
        self._updates += [(name, held.in_force.value) for name, held in task.versions.items()]

    def release(self) -> None:
        with self.lock:
            if not self.is_closed:
                super().release()
                self._end()
                del self._task  # a notebook's history may hold the node for long


def _queue(updates: deque[tuple[str, Any]], resource: str, version: Any) -> None:
    updates.append((resource, version))


def _call_all(endings: list[Callable[[], None]]) -> None:
    for end in endings:
        end()
