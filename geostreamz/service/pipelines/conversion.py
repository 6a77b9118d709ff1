"""The description of a service that does what a streamz pipeline does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import streamz
from streamz import Sink, Stream

from geostreamz.contracts.description import Description, Link, LogicalNode
from geostreamz.contracts.element import IN
from geostreamz.contracts.step import Step
from geostreamz.messages import Error
from geostreamz.service.pipelines import walking
from geostreamz.service.pipelines.define import define
from geostreamz.service.pipelines.items import kind_of_item
from geostreamz.service.pipelines.typed_stream import ElementNode, PortStream, graph_of
from geostreamz.steps import Apply, Merge

_NEEDLESS = (Stream, streamz.union, streamz.buffer)
_BATCHES_ITSELF = "Leave it out, since a service gathers events into batches itself. To count over time, use window."
_IN_ITS_PLACE = {
    "accumulate": "Use window, or calculate with previous(), or write a step with state.",
    "combine_latest": "Use join.",
    "delay": "Use reorder to hold events back, or give the input a speed.",
    "flatten": "Use explode for a field that holds a list.",
    "latest": "Use throttle.",
    "map_async": "Use call, which takes an async function.",
    "pluck": "Use select.",
    "rate_limit": "Use throttle, or give the input a speed.",
    "slice": "Use throttle, or a filter.",
    "sliding_window": "Use window, or calculate with previous().",
    "starmap": "Use map, with a function of the whole record.",
    "unique": "Use deduplicate.",
    "zip": "Use join.",
    "zip_latest": "Use join.",
    **dict.fromkeys(("partition_unique", "timed_window_unique"), "Use deduplicate or throttle."),
    **dict.fromkeys(("partition", "timed_window", "collect"), _BATCHES_ITSELF),
}
_INPUTS = {
    "from_textfile": "File",
    "filenames": "Folder",
    "from_tcp": "Tcp",
    "from_http_server": "Http",
    "from_kafka": "Kafka",
    "FromKafkaBatched": "Kafka",
    "from_mqtt": "Mqtt",
    "from_websocket": "WebSocket",
}
_DROPPING = (streamz.filter, streamz.unique, streamz.slice, streamz.latest)


def describe_streams(streams: Sequence[Stream]) -> tuple[Description, list[str]]:
    """Return the elements that give what these streams do, and notices of what is left out."""
    for other in (stream for stream in streams if not isinstance(stream, Stream)):
        raise Error(f"it takes a stream or a list of them, not {other!r:.80}.")
    conversion = _Conversion(streams)
    for stream in streams:
        conversion.add_end(stream)
    return conversion.description, list(dict.fromkeys(conversion.notices))


class _Conversion:
    """A description that is being made, from the ends of a pipeline upwards."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.description: dict[str, LogicalNode] = {}
        self.notices: list[str] = []
        self._names = walking.names_of(dict.fromkeys(node for stream in streams for node in graph_of(stream)))
        self._done: dict[Stream, tuple[Link, ...]] = {}

    def add_end(self, stream: Stream) -> None:
        if isinstance(stream, Sink):
            self.notices.append(f"{walking.spelt(stream)} is left out. Give the service an output in its place.")
            stream = stream.upstream
        if not _has_definition_above(stream):
            raise Error("this stream has no define node, so nothing says what its events hold. Call define first.")
        if len(links := self._links(stream)) > 1:
            self._add(stream, Merge(), links)

    def _links(self, stream: Stream) -> tuple[Link, ...]:
        """Return the links that carry a stream's events, having added all that they need."""
        if stream not in self._done:
            self._done[stream] = self._convert(stream)
        return self._done[stream]

    def _convert(self, node: Stream) -> tuple[Link, ...]:
        if isinstance(node, PortStream):
            if node.owner.is_implicit:
                return ()  # the service does not type those rows again, so it has no such rejects
            return tuple(Link(link.name, node.port) for link in self._links(node.owner))
        if not _has_definition_above(node):
            raise Error(f"{walking.spelt(node)} joins the pipeline with no definition. Call define after it.")
        if type(node) in _NEEDLESS or (isinstance(node, ElementNode) and node.is_implicit):
            return self._all_links(node.upstreams)
        if isinstance(node, define) and _has_definition_above(node.upstream):
            return self._mapped(node)
        if isinstance(node, ElementNode):
            if isinstance(node, define):
                self._leave_out_what_feeds(node)
            name, sources = self._names[node], {port: self._all_links(own) for port, own in node.sources.items()}
            self.description[name] = replace(node.node.physical.logical, name=name, sources=sources)
            return (Link(name),)
        if isinstance(node, streamz.filter):
            return self._filtered(node)
        if isinstance(node, streamz.map):
            raise Error(f"nothing says what {walking.spelt(node)} gives. Call define straight after it.")
        advice = _IN_ITS_PLACE.get(walking.type_of(node), "Use apply, or write a step that does its work.")
        raise Error(f"{walking.spelt(node)} cannot be a step. {advice}")

    def _all_links(self, streams: Sequence[Stream]) -> tuple[Link, ...]:
        return tuple(link for stream in streams for link in self._links(stream))

    def _add(self, node: Stream, step: Step, links: tuple[Link, ...]) -> tuple[Link, ...]:
        name = self._names[node]
        self.description[name] = LogicalNode(name, step, {IN: links}, named=True)
        return (Link(name),)

    def _filtered(self, node: Stream) -> tuple[Link, ...]:
        links = self._links(node.upstream)
        if self._given(node) == "frame":
            raise Error(
                f"{walking.spelt(node)} keeps or drops whole frames, which a service cuts as it likes. "
                "Use stream.step(gs.steps.Filter(...)), or apply with keep=True."
            )
        return self._add(node, Apply(function=_in_turn([node], "predicate"), keep=True, per="record"), links)

    def _mapped(self, typing: define) -> tuple[Link, ...]:
        """Add one step for the maps that lead to a second `define`."""
        maps, source = list[Stream](), typing.upstream
        while type(source) in (streamz.map, streamz.buffer):
            maps[:0] = [source] if isinstance(source, streamz.map) else []
            source = source.upstream
        links, first = self._links(source), (maps or [typing])[0]
        per, result = self._given(first), maps[-1].current_value if maps else None
        if isinstance(result, list | tuple) or (
            result is not None and (kind_of_item(result) == "dicts") != (per == "record")
        ):
            raise Error(f"{walking.spelt(maps[-1])} should give one {per} for each {per}. Use explode, or apply.")
        return self._add(typing, Apply(function=_in_turn(maps, "func"), reads=typing.definition, per=per), links)

    def _given(self, node: Stream) -> Literal["frame", "record"]:
        """Return what a node's function is called with."""
        nearest = [other for other in walking.above(node)[:-1] if isinstance(other, ElementNode)][-1]
        if nearest.kind is None:
            self.notices.append(f"{walking.spelt(node)} has had no events, so its function will be given dicts.")
        if nearest.kind in ("GeoDataFrames", "Arrow tables"):
            raise Error(
                f"{walking.spelt(node)} is given {nearest.kind}, and a step would give it DataFrames. Use apply."
            )
        return "frame" if nearest.kind == "DataFrames" else "record"

    def _leave_out_what_feeds(self, node: define) -> None:
        last = node.upstream
        while type(last) in _NEEDLESS and len(last.upstreams) == 1:
            last = last.upstream
        if isinstance(last, _DROPPING):
            raise Error(f"{walking.spelt(last)} comes before define, where a service has no steps. Move it after.")
        feeding = [other for other in walking.above(node)[:-1] if type(other) not in _NEEDLESS]
        if feeding:
            connector = next((_INPUTS[kind] for kind in map(walking.type_of, feeding) if kind in _INPUTS), "File")
            name = self._names[node]
            self.notices.append(
                f"what comes before define is left out: {', '.join(map(walking.spelt, feeding))}. The input {name} "
                f"takes records as define did. Give it a connector: put({name!r}, gs.inputs.{connector}(...))."
            )


def _has_definition_above(stream: Stream) -> bool:
    return any(isinstance(node, define) for node in walking.above(stream))


def _in_turn(nodes: Sequence[Stream], attribute: str) -> Callable[[Any], Any]:
    """Return a function that calls those of the nodes in turn, each with the arguments that its node gives it."""
    calls: list[tuple[Any, Any, Mapping[str, Any]]] = [
        (getattr(node, attribute), node.args, node.kwargs) for node in nodes
    ]
    if len(calls) == 1 and not any(calls[0][1:]):
        function: Callable[[Any], Any] = calls[0][0]
        return function

    def in_turn(item: Any) -> Any:
        for call, arguments, keywords in calls:
            item = call(item, *arguments, **keywords)
        return item

    return in_turn
