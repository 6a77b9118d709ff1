"""How a definition carries through those of streamz's own nodes that leave records as they are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import numpy as np
import streamz
from streamz import Stream

from geostreamz.contracts.element import IN
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.messages import Error
from geostreamz.service.model.building import rebuild
from geostreamz.service.model.lineage import Node
from geostreamz.service.model.planner import definition_at, merged
from geostreamz.service.pipelines import walking
from geostreamz.service.pipelines.define import define
from geostreamz.service.pipelines.step_node import StepNode
from geostreamz.service.pipelines.typed_stream import ElementNode, Tick, TypedStream
from geostreamz.steps import Merge

_AT_ONCE = (Stream, streamz.filter, streamz.union, streamz.unique, streamz.slice)
"""Nodes that hand on the very item, or drop it, before they return."""
_LATER = (
    *(streamz.buffer, streamz.delay, streamz.rate_limit, streamz.latest, streamz.flatten, streamz.collect),
    *(streamz.partition, streamz.partition_unique, streamz.timed_window, streamz.timed_window_unique),
)
"""Nodes that hold items back, or group them."""
_NAME = "typed"


class CarriedAtOnce(StepNode):
    """An implicit node that picks, from each tick's batches, the rows whose items have come through."""

    is_implicit = True

    def __init__(self, upstream: Stream, origins: list[TypedStream]) -> None:
        super().__init__(Merge(), None, {IN: tuple(origins)}, upstreams=[upstream], stream_name=_NAME)
        for origin in origins:
            origin.later_readers = WeakSet([*(origin.later_readers or ()), self])

    def update(self, x: Any, who: Any = None, metadata: Any = None) -> None:
        for origin in self.sources[IN]:
            if (emission := origin.emission) and emission.item is x:
                emission.tick.carried.setdefault((self, origin), []).extend(emission.rows)
                return
        raise Error(f"{walking.spelt(who)} gave something that has not passed a define node. Call define after it.")

    def receive(self, tick: Tick, stream: TypedStream, batch: Batch) -> None:
        rows = tick.carried.pop((self, stream), [])
        super().receive(tick, stream, batch.take(np.sort(rows)) if rows else Batch.empty(batch.definition, batch.end))

    def __str__(self) -> str:
        return f"<{_NAME}>"


class CarriedLater(define):
    """An implicit node that types items again, since their tick has passed."""

    is_implicit = True

    def __init__(self, upstream: Stream, origins: list[TypedStream]) -> None:
        self._origins = origins
        roots = [node for node in walking.above(upstream) if isinstance(node, define)]
        live = any(root.live for root in roots)
        # A step may give times that are to come, such as the end of a window.
        super().__init__(upstream, self._carried({}), live=live, name=_NAME, max_ahead="36500d")

    def _carried(self, nodes: Mapping[ElementNode, Node]) -> Definition:
        owners = [(nodes.get(origin.owner, origin.owner.node), origin.port) for origin in self._origins]
        definition = merged([definition_at(node.physical, port) for node, port in owners])
        assert definition is not None
        return definition.for_typed_rows()

    def rebuilt(self, nodes: Mapping[ElementNode, Node]) -> Node:
        return rebuild(replace(self.node.physical.logical, definition=self._carried(nodes)), {})

    def __str__(self) -> str:
        return f"<{_NAME}>"


def typed(stream: Stream) -> TypedStream:
    """Return a stream of the same events that steps can read, or raise an error that says to call `define`."""
    if isinstance(stream, TypedStream):
        return stream
    if not isinstance(stream, Stream):
        raise Error(f"it takes streams, not {stream!r:.80}.")
    for reader in stream.downstreams:
        if isinstance(reader, ElementNode) and reader.is_implicit and not reader.is_closed:
            return reader
    carriers, origins = [stream], []
    for node in carriers:
        _check_carries(node)
        origins += [upstream for upstream in node.upstreams if isinstance(upstream, TypedStream)]
        carriers += [other for other in node.upstreams if not isinstance(other, TypedStream) and other not in carriers]
    at_once = all(type(node) in _AT_ONCE for node in carriers)
    return (CarriedAtOnce if at_once else CarriedLater)(stream, list(dict.fromkeys(origins)))


def _check_carries(node: Stream) -> None:
    if not any(isinstance(other, TypedStream) for other in walking.above(node)):
        raise Error("these records have no definition yet. Call define first, as in stream.define(ais).")
    if type(node) not in (*_AT_ONCE, *_LATER):
        raise Error(f"{walking.spelt(node)} may change the records, so call define again after it.")
    if isinstance(node, streamz.filter) and isinstance(node.predicate, str):
        raise Error(f"streamz's filter takes a function. Use stream.step(gs.steps.Filter({node.predicate!r})).")
