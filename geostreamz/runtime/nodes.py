"""A plan as a graph of streamz nodes. No other module of the runtime touches streamz.

It is imported late, because streamz imports Dask where that is installed, which takes seconds.
"""

import logging
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from streamz import Stream
from tornado.ioloop import IOLoop

from geostreamz.runtime.lanes import Backlog, Joining, Lane, Waits
from geostreamz.runtime.merging import Merger
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.runtime.ticks import Message, Ports, Signal, Taps

_log = logging.getLogger(__name__)


class _Node(Stream):  # type: ignore[misc]
    """One element. It waits until each of its upstream nodes has given a message for the tick."""

    def __init__(self, planned: Planned, upstreams: Sequence["_Node"], graph: "Graph", **loop: Any) -> None:
        super().__init__(upstreams=upstreams, stream_name=planned.name, **loop)
        self.planned = planned
        self.deliver: Callable[[Message], Waits] = self.send
        self._graph = graph
        self._backlogs = {node.name: Backlog() for node in upstreams}
        self._mergers = {port: Merger(definition) for port, definition in planned.incoming.items()}
        by_name = {node.name: node.planned for node in upstreams}
        self._sources = {
            port: [(link.name, by_name[link.name].port_of(link)) for link in links]
            for port, links in planned.placed.sources.items()
        }

    def update(self, x: Message, who: Any = None, metadata: Any = None) -> Waits:
        self._backlogs[who.name].put(x)
        if not all(self._backlogs.values()):
            return self._backlogs[who.name].waits() if self.asynchronous else []
        given = {name: backlog.take().ports for name, backlog in self._backlogs.items()}
        ports = {
            port: self._mergers[port].merge([given[name][source] for name, source in sources])
            for port, sources in self._sources.items()
        }
        return self.deliver(Message(x.signal, ports))

    def send(self, message: Message) -> Waits:
        for port, callback in self._graph.taps.get(self.name, ()):
            try:
                callback(message.ports[port])
            except (Exception, SystemExit):  # noqa: BLE001 - a fault in a widget never touches the data
                _log.exception("A watcher of %s raised. The events are not affected.", self.name)
        waits: Waits = self._emit(message)
        return waits


class Graph:
    """The nodes of a plan. An edit builds a new one."""

    def __init__(
        self,
        plan: Plan,
        handlers: Mapping[str, Callable[[Message], Ports]],
        crash: Callable[[BaseException], None] | None = None,
        meters: Mapping[str, Meter] | None = None,
        kept: Mapping[str, Lane] | None = None,
    ) -> None:
        """Without `crash` there is no loop, and every element runs in the thread that calls `push`.

        `kept` has the lanes that go on from the graph before, with the rows that wait in them.
        """
        self.taps: Taps = {}
        self.lanes: dict[str, Lane] = {}
        self._nodes: dict[str, _Node] = {}
        # Given only one of the two, streamz would move the nodes to a loop of its own.
        loop = {"loop": IOLoop.current(), "asynchronous": True} if crash else {}
        for name, planned in plan.items():
            upstreams = [self._nodes[each] for each in dict.fromkeys(link.name for link in planned.placed.links)]
            node = self._nodes[name] = _Node(planned, upstreams, self, **loop)
            if name not in handlers:
                continue
            if crash and meters and (planned.operator is None or planned.operator.waits):
                self.lanes[name] = (kept or {}).get(name) or Lane(
                    meters[name], handlers[name], node.send, joining=_joining(planned), crash=crash
                )
                node.deliver = self.lanes[name].put
            else:
                node.deliver = _at_once(handlers[name], node)

    def push(self, signal: Signal, inputs: Mapping[str, Ports]) -> Waits:
        """Send one tick from each input of a group."""
        return [wait for name, ports in inputs.items() for wait in self._nodes[name].send(Message(signal, ports))]

    async def drain(self, but: Container[Lane] = ()) -> None:
        """Wait until what has been pushed so far has reached every output, or the queue of some."""
        for lane in self.lanes.values():
            if lane not in but:
                await lane.catch_up()

    def close(self, but: Container[Lane] = ()) -> None:
        """End the threads."""
        for lane in self.lanes.values():
            if lane not in but:
                lane.close()


def _joining(planned: Planned) -> Joining:
    if planned.operator is None:
        return "spooled" if planned.sends else "all"
    return "none" if planned.operator.key or len(planned.incoming) > 1 else "separable"


def _at_once(handle: Callable[[Message], Ports], node: _Node) -> Callable[[Message], Waits]:
    return lambda message: node.send(Message(message.signal, handle(message)))
