"""Finding one's way in a streamz graph."""

import graphlib
import re
from collections.abc import Callable, Iterable

from streamz import Stream

from geostreamz.service.model.numbering import numbered


def above(stream: Stream) -> list[Stream]:
    """Return a node and all that it reads, however far up, each after those that it reads."""
    return in_order(_reached(stream, lambda node: node.upstreams))


def below(stream: Stream) -> list[Stream]:
    """Return a node and all that reads it, however far down, each after those that it reads."""
    return in_order(_reached(stream, lambda node: node.downstreams))


def connected(stream: Stream) -> list[Stream]:
    """Return every node of a graph, each after those that it reads."""
    return in_order(_reached(above(stream)[0], lambda node: [*node.upstreams, *node.downstreams]))


def _reached(start: Stream, neighbours: Callable[[Stream], Iterable[Stream]]) -> list[Stream]:
    found, seen = [start], {start, None}
    for node in found:
        new = [other for other in dict.fromkeys(neighbours(node)) if other not in seen]
        found += new
        seen.update(new)
    return found


def in_order(nodes: Iterable[Stream]) -> list[Stream]:
    """Return nodes, each after those of them that it reads. A link that `connect` made into a circle is passed over."""
    nodes = dict.fromkeys(nodes)
    reads = {node: [other for other in node.upstreams if other in nodes] for node in nodes}
    while True:
        try:
            return list(graphlib.TopologicalSorter(reads).static_order())
        except graphlib.CycleError as circle:
            read, reader = circle.args[1][-2:]
            reads[reader].remove(read)


def type_of(node: Stream) -> str:
    """Return the name of the method that makes such a node."""
    return type(node).__name__


def function_name(node: Stream) -> str:
    """Return the name of the function that a node calls, or nothing if it has none with a name."""
    name = getattr(getattr(node, "func", None) or getattr(node, "predicate", None), "__name__", "")
    return name if name.isidentifier() else ""


def spelt(node: Stream) -> str:
    """Return a node as a message names it, such as ``map(parse)``."""
    return f"{type_of(node)}({function_name(node) or '...'})"


def as_name(text: object) -> str:
    """Return a text with only what the name of an element may have."""
    return "_".join(re.findall(r"[\w -]+", str(text)))[:90].strip("- ") or "stream"


def names_of(nodes: Iterable[Stream]) -> dict[Stream, str]:
    """Return a name for each node: its own, else that of its function or its type, with a number if that is taken."""
    nodes, taken = list(nodes), dict[str, Stream]()
    for node in sorted(nodes, key=lambda node: not node.name):
        name = as_name(node.name or function_name(node) or type_of(node).lower())
        taken[next(free for free in numbered(name) if free not in taken)] = node
    names = {node: name for name, node in taken.items()}
    return {node: names[node] for node in nodes}
