"""A streamz pipeline as widgets see it: with the parts of `Service` and `Flow` that they use."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd
from streamz import Stream

from geostreamz.contracts.description import Description, Link, LogicalNode, upstream_of
from geostreamz.contracts.element import IN, Element
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, suggest
from geostreamz.runtime.ticks import Signal
from geostreamz.service.inspect import reports
from geostreamz.service.model.building import rebuild
from geostreamz.service.model.lineage import Node
from geostreamz.service.pipelines import walking
from geostreamz.service.pipelines.carrying import typed
from geostreamz.service.pipelines.typed_stream import ElementNode, PortStream, TypedStream, graph_of, meters_of
from geostreamz.service.watch import Watch


class StreamzNode(Element):
    """The stand-in, in a description, for a node that is streamz's own. Its `type` is the name of its method."""


class Pipeline:
    """The whole graph that a stream is part of. Any thread may read it."""

    error = None

    def __init__(self, stream: Stream) -> None:
        if not any(isinstance(node, ElementNode) for node in walking.connected(stream)):
            raise Error("this pipeline has no define node, so nothing says what its events hold. Call define first.")
        self._stream = stream
        self._described: Description = {}
        self._watched: dict[Watch, TypedStream | None] = {}
        self.name = stream.owner.name if isinstance(stream, TypedStream) else graph_of(stream).get(stream, "pipeline")

    @property
    def newest(self) -> Self:
        """Itself, since a pipeline is always as it runs."""
        return self

    @property
    def status(self) -> str:
        """One of running, failing and stopped."""
        nodes = [node for node in walking.above(self._stream) if isinstance(node, ElementNode)]
        if any(node.is_closed for node in nodes):
            return "stopped"
        return "failing" if any(node.meter.error for node in self._elements().values()) else "running"

    @property
    def description(self) -> Description:
        """Every node by name, each after those that it reads. It is the same object until the graph changes."""
        names, description = graph_of(self._stream), {}
        for node, name in names.items():
            is_direct = isinstance(node, ElementNode) and node.sources and not node.is_implicit
            sources = node.sources if is_direct else {IN: node.upstreams}
            links = {
                port: tuple(link for stream in streams if (link := _link_to(stream, names)))
                for port, streams in sources.items()
            }
            if isinstance(node, ElementNode):
                description[name] = replace(node.node.physical.logical, name=name, sources=links)
            else:
                description[name] = LogicalNode(name, StreamzNode(type=walking.type_of(node)), links)
        if description != self._described:
            self._described = description
        return self._described

    started = description

    def __getitem__(self, name: str) -> "PipelineFlow":
        return PipelineFlow(self._named(name), self)

    def stats(self) -> pd.DataFrame:
        """Return the counts of our nodes. What is typed again further down counts as a step, not as more input."""
        graph = graph_of(self._stream)
        figures = reports.figures(meters_of(graph))
        for node, name in graph.items():
            if name in figures and (node.is_implicit or not node.sources):
                figures[name]["type"] = "define"
            if name in figures and any(isinstance(other, ElementNode) for other in walking.above(node)[:-1]):
                figures[name]["kind"] = "step"
        return reports.frame_of(figures)

    def links(self) -> pd.DataFrame:
        """Return the rows that each link to or from one of our nodes has carried."""
        elements, rows = self._elements(), []
        for target, logical in self.description.items():
            for link in logical.links:
                if source := elements.get(link.name):
                    port = link.port or source.ports[0]
                    rows.append((link.name, port, target, source.meter.port_rows[port]))
                elif target in elements:
                    rows.append((link.name, "", target, elements[target].meter.read()["in"]))
        return pd.DataFrame(rows, columns=["source", "port", "target", "rows"])

    def latest(self, element: str, port: str | None = None) -> pd.DataFrame:
        """Do as `Service.latest`."""
        return reports.latest_frame(meters_of(graph_of(self._stream)), element, port)

    def rejects(self, element: str | None = None, *, last: int | None = None, with_time: bool = False) -> pd.DataFrame:
        """Do as `Service.rejects`."""
        return reports.rejects_frame(meters_of(graph_of(self._stream)), element, last, with_time)

    def held(self, step: str) -> Batch:
        """Do as `Service.held`."""
        return self._named(step).held()

    def received(self, name: str) -> list[Any]:
        """Do as `Service.received`."""
        return reports.received(meters_of(graph_of(self._stream)), name)

    def notices(self) -> list[str]:
        """Return what its nodes have told the user."""
        return [notice for node in self._elements().values() for notice in node.notices.copy()]

    def watch(self, name: str, on_batch: Callable[[Batch], None], *, all_removals: bool = False) -> Watch:
        """Have each batch shown that leaves whichever node has this name."""
        return self.add_watch(Watch(on_batch, None, *Link.parse(name), all_removals))

    def follow(self, on_start: Callable[[Description], None], *, on_restart: object = None) -> Watch:
        """Be told the description whenever one of our nodes is added or edited."""
        return self.add_watch(Watch(on_start=on_start))

    def add_watch(self, watch: Watch, stream: TypedStream | None = None) -> Watch:
        """Keep a watch until it is closed. It reads `stream`, or else the node that it names."""
        watch.on_close = self._unwatch
        self._move(watch, stream)
        self._find_watched()
        return watch

    def changed(self) -> None:
        """Follow a change of the graph."""
        self._find_watched()
        for watch in list(self._watched):
            with contextlib.suppress(Exception):  # a fault in a widget must not keep a node from being made
                watch.on_start(self.description)

    def put(self, name: str, element: Element, definition: Definition | None = None) -> None:
        """Put an element, or a definition, in the place of a node's own. If a node no longer fits, nothing changes."""
        edited = self._named(name).owner
        edited.check_open()
        logical = edited.node.physical.logical
        logical = replace(logical, element=element, definition=definition or logical.definition)
        nodes: dict[ElementNode, Node] = {edited: rebuild(logical, edited.node.sources, connect=True)}
        for node in (node for node in walking.below(edited) if isinstance(node, ElementNode)):
            nodes[node] = node.rebuilt(nodes)
            if nodes[node].problem:
                raise Error(f"{node.name}: {nodes[node].problem}")
        roots = [node for node in self._elements().values() if not node.sources]
        resets = frozenset(node.node.name for node, new in nodes.items() if node.loses_state(new))
        for root in roots if resets else ():
            root.emit(Signal(resets=resets))
        with contextlib.ExitStack() as locks:
            for root in roots:
                locks.enter_context(root.lock)
            for node, new in nodes.items():
                node.become(new)
        edited.tell_followers()

    def _elements(self) -> dict[str, ElementNode]:
        return {name: node for node, name in graph_of(self._stream).items() if isinstance(node, ElementNode)}

    def _named(self, name: str) -> TypedStream:
        link, elements = Link.parse(name), self._elements()
        if link.name not in elements:
            raise Error(f"the pipeline has no define or step called {link.name!r}. {suggest(link.name, elements)}")
        return elements[link.name][link.port] if link.port else elements[link.name]

    def _find_watched(self) -> None:
        for node in self._elements().values():
            node.followers.add(self)
        for watch in [watch for watch in self._watched if isinstance(watch.target, str)]:
            with contextlib.suppress(Error):
                self._move(watch, self._named(str(Link(str(watch.target), watch.port))))

    def _move(self, watch: Watch, stream: TypedStream | None) -> None:
        if (old := self._watched.get(watch)) is not stream:
            if old:
                old.watches = tuple(other for other in old.watches if other is not watch)
            if stream:
                stream.watches += (watch,)
        self._watched[watch] = stream

    def _unwatch(self, watch: Watch) -> None:
        self._move(watch, None)
        del self._watched[watch]


class PipelineFlow:
    """The events of one stream of a pipeline."""

    def __init__(self, stream: Stream, service: Pipeline | None = None) -> None:
        self._stream = typed(stream)
        self.service = service or Pipeline(self._stream)

    @property
    def name(self) -> str:
        """The name of the node that it comes from."""
        return graph_of(self._stream)[self._stream.owner]

    @property
    def definition(self) -> Definition:
        """What its events hold."""
        return self._stream.definition

    @property
    def description(self) -> Description:
        """The node that it comes from, last, after all that is upstream of it."""
        whole = self.service.description
        wanted = upstream_of(whole, [self.name])
        return {name: logical for name, logical in whole.items() if name in wanted}

    @property
    def ports(self) -> tuple[str, ...]:
        """The output ports of that node."""
        return self._stream.ports

    def __getitem__(self, port: str) -> "PipelineFlow":
        return PipelineFlow(self._stream[port], self.service)

    def preview(self, records: int) -> pd.DataFrame:
        """Return the newest rows that have passed."""
        return self.service.latest(self.name, self._stream.port or self._stream.ports[0]).tail(records)

    def watch(self, on_batch: Callable[[Batch], None], *, all_removals: bool = False) -> Watch:
        """Have each batch shown to `on_batch`."""
        return self.service.add_watch(Watch(on_batch, all_removals=all_removals, name=self.name), self._stream)


def as_flow(source: Any) -> Any:
    """Return the flow of a stream. Anything else stays as it is."""
    return PipelineFlow(source) if isinstance(source, Stream) else source


def as_service(source: Any) -> Any:
    """Return the pipeline of a stream. Anything else stays as it is."""
    return Pipeline(source) if isinstance(source, Stream) else source


def as_flow_or_service(source: Any) -> Any:
    """Return the flow of a stream that has a definition, and else its pipeline. Anything else stays as it is."""
    with contextlib.suppress(Error):
        return as_flow(source)
    return as_service(source)


def _link_to(stream: Stream, names: Mapping[Stream, str]) -> Link | None:
    node, port = (stream.owner, stream.port) if isinstance(stream, PortStream) else (stream, None)
    return Link(names[node], port) if node in names else None
