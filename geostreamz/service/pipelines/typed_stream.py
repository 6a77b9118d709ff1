"""A streamz node whose events have a definition, and how it hands them on.

Our nodes give each other a batch for every tick, with rows or without, as the nodes of a service do. So timers go by
the clock even where every row is filtered, and a merge knows when it has all of a tick. Only other nodes get items.
"""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet, ref

import pandas as pd
from streamz import Sink, Source, Stream
from tornado import gen

from geostreamz import cells
from geostreamz.contracts.element import REJECTS
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.to_frames import to_convertible_pandas
from geostreamz.messages import Error, notify
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.tasks.step import holds_nothing
from geostreamz.runtime.ticks import Ports, Signal
from geostreamz.service.inspect import reports
from geostreamz.service.model.lineage import Node, Outlet
from geostreamz.service.model.planner import definition_at
from geostreamz.service.pipelines import walking
from geostreamz.service.pipelines.items import ItemKind, as_items
from geostreamz.service.watch import Watch

_log = logging.getLogger(__name__)
_KEPT_NOTICES = 100


@dataclass(slots=True, eq=False)
class Tick:
    """One item or signal on its way from a `define` node through all the steps below it."""

    root: object
    """The token of that node."""
    signal: Signal
    kind: ItemKind
    metadata: Any
    waits: list[Any]
    """What readers returned for their sender to wait for."""
    errors: list[Exception]
    """What readers raised. The others still get their rows."""
    held: dict["TypedStream", list[Batch]] | None = None
    """For a large frame, which passes in parts: each stream's rows from the earlier ones, to be emitted as one."""
    is_last: bool = True
    arrived: dict["ElementNode", dict["TypedStream", Batch]] = field(default_factory=dict)
    """The batches so far, of each step that reads several streams."""
    carried: dict[tuple["ElementNode", "TypedStream"], list[int]] = field(default_factory=dict)
    """Which rows of a stream's batch have come to a node through streamz's own."""


class Emission(NamedTuple):
    """An item that is passing through streamz's own nodes, and the rows of a tick that it stands for."""

    item: Any
    rows: range
    tick: Tick


class TypedStream(Stream):  # type: ignore[misc]
    """A `streamz.Stream` of the events that leave one port of `define` or of a step."""

    port: str | None = None
    """Which port that is. None is the main one."""

    def __init__(self, **options: Any) -> None:
        self.watches: tuple[Watch, ...] = ()
        self.emission: Emission | None = None
        self.later_readers: WeakSet[ElementNode] | None = None
        """Our nodes that read it through some of streamz's own."""
        super().__init__(**options)

    @property
    def owner(self) -> "ElementNode":
        """The node of the element that it comes from."""
        raise NotImplementedError

    @property
    def outlet(self) -> Outlet:
        """Its place in a description."""
        return Outlet(self.owner.node, self.port)

    @property
    def definition(self) -> Definition:
        """What its events hold."""
        definition = definition_at(self.owner.node.physical, self.port)
        assert definition is not None
        return definition

    @property
    def ports(self) -> tuple[str, ...]:
        """The output ports of the element that it comes from, the main one first."""
        return tuple(self.owner.node.physical.outgoing)

    def __getitem__(self, port: str) -> "TypedStream":
        """Return the stream of another port of the element that it comes from, such as ``late``."""
        if not isinstance(port, str):
            raise Error(f"stream[...] takes the name of a port, not {port!r}. It has {', '.join(self.ports)}.")
        return self.owner.stream_of(port)

    @property
    def rejects(self) -> "TypedStream":
        """The rejects of every `define` and step on the way to it. ``stream["rejects"]`` has only its own."""
        nodes = (node for node in walking.above(self) if isinstance(node, ElementNode))
        first, *others = (node[REJECTS] for node in nodes if not (node.is_implicit and node.sources))
        every: TypedStream = first.merge(*others, stream_name=REJECTS) if others else first
        return every

    def current(self) -> pd.DataFrame:
        """Return what the step holds open now: who is inside which fence, or the open incidents."""
        rows = self.held()
        return to_convertible_pandas(rows.data, rows.definition)

    def held(self) -> Batch:
        """Return the rows of `current` as a batch."""
        raise holds_nothing(self.owner.name)

    def stats(self) -> pd.DataFrame:
        """Return the counts of each `define` and step in its graph, as `Service.stats` does."""
        return reports.stats_frame(meters_of(graph_of(self)))

    def finish(self) -> Any:
        """Have the steps give the rows that they hold back, such as open windows, as at the end of a file.

        An asynchronous stream returns something to await.
        """
        line = walking.in_order([*walking.above(self), *walking.below(self)])
        roots = (node for node in line if isinstance(node, ElementNode) and not node.sources)
        waits = [wait for root in roots if (wait := root.emit(Signal(stopping=True, closing=True)))]
        return gen.multi(waits) if waits else None

    def send(self, tick: Tick, batch: Batch) -> None:
        """Hand one tick's rows to all that read it."""
        for watch in self.watches:
            try:
                watch.show(batch)
            except Exception:  # noqa: BLE001 - a fault in a widget never touches the data
                _log.exception("A watcher of %s raised. The events are not affected.", self.name)
        steps, others = [], []
        for held in list(self.downstreams.data):  # to iterate the weak set itself costs three times as much
            reader = held()
            if isinstance(reader, ElementNode) and reader.sources:
                steps.append(reader)
            elif reader is not None and not isinstance(reader, PortStream):
                others.append(reader)
        if others:
            whole = batch
            if tick.held is not None and self.later_readers is None:
                (parts := tick.held.setdefault(self, [])).append(batch)
                whole = Batch.concat(parts) if tick.is_last else Batch.empty(batch.definition)
            if len(whole):
                self._emit_items(tick, whole, others)
        for step in steps if self.later_readers is None else (*steps, *self.later_readers):
            step.receive(tick, self, batch)

    def _emit_items(self, tick: Tick, batch: Batch, readers: list[Stream]) -> None:
        outer = self.emission
        try:
            for item, rows in as_items(batch, tick.kind):
                self.emission = Emission(item, rows, tick)
                self.current_value, self.current_metadata = item, tick.metadata
                for reader in readers:
                    try:
                        result = reader.update(item, who=self, metadata=tick.metadata)
                    except Exception as error:  # noqa: BLE001 - `define` raises it, once the tick is through
                        tick.errors.append(error)
                    else:
                        tick.waits += result if type(result) is list else [] if result is None else [result]
        finally:
            self.emission = outer


class PortStream(TypedStream):
    """The stream of a port other than the main one."""

    def __init__(self, owner: "ElementNode", port: str) -> None:
        self._owner, self.port = owner, port
        super().__init__(upstream=owner, stream_name=f"{owner.name}.{port}")

    @property
    def owner(self) -> "ElementNode":
        return self._owner

    def __str__(self) -> str:
        return f"<{self.port}>"

    __repr__ = __str__


class ElementNode(TypedStream):
    """The node of `define` or of a step, which is also the stream of its main port.

    It runs in whichever thread emits, and holds its lock until its readers have had the tick.
    """

    roots: frozenset[object]
    """The token of each `define` node whose ticks reach it."""
    is_implicit = False
    """Whether it was put in to carry a definition through streamz's own nodes."""

    def __init__(self, node: Node, sources: Mapping[str, tuple[TypedStream, ...]], **options: Any) -> None:
        self.node, self.sources = node, sources
        self.lock = threading.RLock()
        self.notices: deque[str] = deque(maxlen=_KEPT_NOTICES)
        self.meter = Meter(node.physical.logical, partial(_tell, self.notices))
        self.kind: ItemKind | None = None
        """What it emits, once that is known."""
        self.is_closed = False
        self.followers: WeakSet[Any] = WeakSet()
        """The views to tell when its graph changes."""
        self._ports: dict[str, ref[PortStream]] = {}
        self._main = next(iter(node.physical.outgoing))
        super().__init__(**{"stream_name": node.name} | options)

    @property
    def owner(self) -> "ElementNode":
        return self

    def stream_of(self, port: str) -> TypedStream:
        """Return the stream of a port."""
        definition_at(self.node.physical, port)
        with self.lock:
            stream = self if port == self._main else port in self._ports and self._ports[port]()
            if not stream:
                stream = PortStream(self, port)
                self._ports = {**self._ports, port: ref(stream)}
            return stream

    def receive(self, tick: Tick, stream: TypedStream, batch: Batch) -> None:
        """Take a tick's rows from one of its `sources`."""
        raise NotImplementedError

    def rebuilt(self, nodes: Mapping["ElementNode", Node]) -> Node:
        """Return its node as it would be if some above it had these. Raise if it would no longer fit."""
        raise NotImplementedError

    def loses_state(self, node: Node) -> bool:
        """Tell whether it has state that cannot go on if it is to `become` this."""
        return False

    def become(self, node: Node) -> None:
        """Go on as an edited node."""
        self.node, self.meter.logical = node, node.physical.logical

    def give(self, tick: Tick, ports: Ports) -> None:
        """Hand on what it has made of a tick."""
        self.send(tick, ports[self._main])
        for port, held in self._ports.items():
            if (stream := held()) and port in self.node.physical.outgoing:  # an edit may have taken one away
                stream.send(tick, ports[port])

    def joined_graph(self) -> None:
        """Close what an earlier run of its cell made, and have widgets see it."""
        if not self.is_implicit:
            cells.adopt(self, walking.above(self))
        self.tell_followers()

    def tell_followers(self) -> None:
        """Have the widgets on its graph look at that again."""
        for follower in {follower for node in walking.connected(self) for follower in getattr(node, "followers", ())}:
            follower.changed()

    def close(self) -> None:
        """Do as `destroy`, because its cell is being run again. A source that is then left unread is stopped."""
        sources = [node for node in walking.above(self) if isinstance(node, Source)]
        self.destroy()
        cells.after_this_cell(partial(_stop_unread, sources))

    def destroy(self, streams: Any = None) -> None:
        """Take it out of the graph, with the steps and the sinks that depend on it, and end their timers."""
        cut_off, affected = {self}, walking.below(self)
        for node in affected:
            if getattr(node, "sources", None) or cut_off.issuperset(node.upstreams):
                cut_off.add(node)
        for node in (node for node in affected if node in cut_off):
            with contextlib.suppress(KeyError):  # streamz has taken it off its upstream already
                if isinstance(node, ElementNode):
                    node.release()
                    Stream.destroy(node)
                elif isinstance(node, Sink):
                    node.destroy()

    def check_open(self) -> None:
        """Raise an error if it has been destroyed."""
        if self.is_closed:
            raise Error(f"{self.name} has been destroyed, as it is when its cell is run again. Use the new stream.")

    def release(self) -> None:
        """Let go of all that it has taken."""
        self.is_closed = True
        self.meter.end()
        cells.release(self)

    def __str__(self) -> str:
        return f"<{walking.type_of(self)}: {self.name}>"

    __repr__ = __str__


def graph_of(stream: Stream) -> dict[Stream, str]:
    """Return the name of each node in a stream's graph, but for ports, and what streamz adds to show a stream."""
    nodes = (node for node in walking.connected(stream) if walking.function_name(node) != "update_cell")
    return walking.names_of(node for node in nodes if not isinstance(node, PortStream))


def meters_of(graph: Mapping[Stream, str]) -> dict[str, Meter]:
    """Return the meters of our nodes, by name."""
    return {name: node.meter for node, name in graph.items() if isinstance(node, ElementNode)}


def _tell(notices: deque[str], text: str) -> None:
    notices.append(text)
    notify(text)


def _stop_unread(sources: list[Stream]) -> None:
    for source in sources:
        if not any(isinstance(node, Sink | ElementNode) for node in walking.below(source)):
            source.stop()
