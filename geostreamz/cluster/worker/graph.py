"""The graph of a pipeline on one worker: the plan's steps and outputs, with exchanges where rows must move."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from geostreamz.cluster.messages import PipelineSetup
from geostreamz.cluster.worker.exchanges import Exchange, Gathering, KeyExchange, Peers, ResultSender
from geostreamz.cluster.worker.output import WorkerOutput
from geostreamz.cluster.worker.reports import Reporter
from geostreamz.cluster.worker.step import WorkerStep
from geostreamz.contracts.description import Link, LogicalNode
from geostreamz.contracts.element import IN, OUT
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import Waits, with_ordinals
from geostreamz.runtime.tasks.task_queue import Relay, Task
from geostreamz.runtime.ticks import Message
from geostreamz.steps import Merge
from geostreamz.steps.base.grouping import key_text
from geostreamz.steps.base.partitioning import key_texts

Sources = Mapping[str, tuple[Link, ...]]


class WorkerPlan:
    """The nodes and the tasks of a worker's graph. The names of its relays have a dot, which no element's has."""

    def __init__(
        self,
        setup: PipelineSetup,
        steps: Mapping[str, WorkerStep],
        outputs: Mapping[str, WorkerOutput],
        peers: Peers,
        reporter: Reporter,
    ) -> None:
        self.nodes: dict[str, PhysicalNode] = {}
        self.tasks: dict[str, Task | Relay] = {}
        self.exchanges: dict[str, Exchange] = {}
        self._setup, self._peers = setup, peers
        self._givers: dict[str, str] = {}  # the node that gives each element's rows
        for name, node in setup.plan.items():
            self._givers[name] = name
            if node.logical.kind == "input":
                self.nodes[name] = node
            elif name in steps:
                self._add_step(steps[name])
            elif name in outputs:
                self._add_output(node, outputs[name])
            elif name in setup.results:
                self._add_relay(f"{name}.result", node, {OUT: self._sources(node)[IN]}, {OUT: node.incoming[IN]})
                self.tasks[f"{name}.result"] = ResultSender(name, reporter)
            if node.outgoing and name in setup.results:
                ports = {port: node.outgoing[port] for port in setup.results[name]}
                self._add_relay(
                    f"{name}.result", node, {port: (Link(self._givers[name], port),) for port in ports}, ports
                )
                self.tasks[f"{name}.result"] = ResultSender(name, reporter)

    def _add_step(self, task: WorkerStep) -> None:
        node, placement = task.node, self._setup.placements[task.node.name]
        sources = self._sources(node)
        if placement.place == "by key" and placement.moves_rows:
            sources = self._by_key(node, sources, partial(key_texts, task.operator), node.name)
        self.nodes[node.name], self.tasks[node.name] = (
            replace(node, logical=replace(node.logical, sources=sources)),
            task,
        )
        if placement.place == "by key" and placement.is_on_one and self._peers.count > 1:
            own = {port: (Link(node.name, port),) for port in node.outgoing}
            relay = self._add_relay(f"{node.name}.gathered", node, own, node.outgoing)
            self._add_exchange(relay, Gathering(relay, self._peers, placement.tie_key, task))
            self._givers[node.name] = relay.name

    def _add_output(self, node: PhysicalNode, task: WorkerOutput) -> None:
        placement, sources, writer = (
            self._setup.placements[node.name],
            self._sources(node),
            self._setup.writers[node.name],
        )
        if placement.place == "by key" and placement.moves_rows:
            if writer.share is None:
                self._add_relay(numbering := f"{node.name}.numbered", node, sources, node.incoming)
                self.tasks[numbering], sources = _Numbering(), {IN: (Link(numbering, IN),)}
            sources = self._by_key(node, sources, lambda port, batch: key_text(batch.data, writer.key), None)
        self._add_relay(f"{node.name}.written", node, sources, node.incoming)
        self.tasks[f"{node.name}.written"] = task

    def _sources(self, node: PhysicalNode) -> Sources:
        """Return what an element reads here. For one on the first worker, each flow is gathered before they merge."""
        placements, sources = self._setup.placements, {}
        for port, links in node.logical.sources.items():
            own = []
            for link in links:
                above = self._setup.plan[link.name]
                given = Link(self._givers[link.name], above.port_of(link))
                is_apart = placements[node.name].place == "one worker" and not placements[link.name].is_on_one
                if is_apart and self._peers.count > 1:
                    if (name := f"{link.name}.{given.port}.gathered") not in self.nodes:
                        relay = self._add_relay(
                            name, above, {OUT: (given,)}, {OUT: above.outgoing[above.port_of(link)]}
                        )
                        self._add_exchange(relay, Gathering(relay, self._peers, placements[link.name].tie_key))
                    given = Link(name, OUT)
                own.append(given)
            sources[port] = tuple(own)
        return sources

    def _by_key(
        self, node: PhysicalNode, sources: Sources, keys: Callable[[str, Batch], pa.Array | None], step: str | None
    ) -> Sources:
        if self._peers.count == 1:
            return sources
        relay = self._add_relay(f"{node.name}.exchanged", node, sources, node.incoming)
        tie_key = self._setup.placements[next(node.logical.links).name].tie_key
        self._add_exchange(relay, KeyExchange(relay, self._peers, tie_key, keys, step))
        return {port: (Link(relay.name, port),) for port in sources}

    def _add_relay(
        self, name: str, near: PhysicalNode, sources: Sources, ports: Mapping[str, Definition | None]
    ) -> PhysicalNode:
        self.nodes[name] = PhysicalNode(LogicalNode(name, Merge(), sources), near.inputs, near.upstream, ports, ports)
        return self.nodes[name]

    def _add_exchange(self, relay: PhysicalNode, exchange: Exchange) -> None:
        self.tasks[relay.name] = self.exchanges[relay.name] = exchange


class _Numbering(Relay):
    """A relay that numbers the rows of each event while they are still together, so that their ids never differ."""

    def put(self, message: Message) -> Waits:
        return self.send(Message(message.signal, {IN: with_ordinals(message.ports[IN].visible())}))
