"""Elements as values that hold all that is upstream of them, and the description that they make."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from geostreamz.contracts.description import Description, Link, LogicalNode
from geostreamz.contracts.element import Element
from geostreamz.contracts.input import Input
from geostreamz.messages import Error
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.service.model.numbering import numbered

_NAME = re.compile(r"\w[\w -]{0,99}")


class Outlet(NamedTuple):
    """An output port of a node. With no port, its main one."""

    node: "Node"
    port: str | None = None


Sources = Mapping[str, tuple[Outlet, ...]]
"""What each input port of an element reads."""


@dataclass(frozen=True, eq=False)
class Node:
    """An element, what it reads, and what it was found to give when it was built."""

    physical: PhysicalNode
    sources: Sources
    depth: int
    problem: str | None = None
    """Why it does not fit where a widget put it. It then has no ports."""
    waits: bool = False
    """Whether that is only because it cannot be checked until another system has been asked for a table's fields."""

    @property
    def named(self) -> bool:
        """Whether the user chose its name."""
        return self.physical.logical.named

    @property
    def name(self) -> str:
        """Its name, unless another element of the service turns out to have the same generated one."""
        return self.physical.name

    @property
    def element(self) -> Element:
        """Its declaration."""
        return self.physical.logical.element

    def lineage(self, seen: set["Node"] | None = None) -> Iterator["Node"]:
        """Yield all that is upstream of it, each once and before its readers, and then itself."""
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            for outlets in self.sources.values():
                for outlet in outlets:
                    yield from outlet.node.lineage(seen)
            yield self


def check_name(name: object) -> None:
    """Refuse a name that a service file or a link could not hold."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise Error(f"{name!r} will not do as a name. Use up to 100 letters, digits, spaces, _ and -.")


def is_same_input(one: Node, other: Node) -> bool:
    """Tell whether two nodes are unnamed inputs that give the same events."""
    return (
        isinstance(one.element, Input)
        and isinstance(other.element, Input)
        and not (one.named or other.named)
        and one.physical.logical.definition == other.physical.logical.definition
        and one.element.has_source_of(other.element)
    )


class Describer:
    """A description that is built up from nodes, with the name that each node has in it.

    Nodes that are alike become one element. `resolve` gives the node that now stands for a node. A generated name
    that is taken, or `reserved`, gets a number.
    """

    def __init__(
        self,
        start: Description | None = None,
        resolve: Callable[[Node], Node] = lambda node: node,
        reserved: Collection[str] = (),
    ) -> None:
        self.description: dict[str, LogicalNode] = dict(start or {})
        self.names: dict[Node, str] = {}
        self.nodes: dict[str, Node] = {}
        self._resolve, self._reserved = resolve, reserved
        self._adding: set[Node] = set()

    def add(self, node: Node) -> str:
        """Add a node and all that it reads, and return its name."""
        if node not in self.names:
            newest = self._resolve(node)
            self.names[node] = self._add_new(node) if newest is node else self.add(newest)
        return self.names[node]

    def _add_new(self, node: Node) -> str:
        if node in self._adding:
            raise Error(f"{node.name} would read from itself. Give one of the steps of that name another.")
        self._adding.add(node)
        links = {
            port: tuple(Link(self.add(outlet.node), outlet.port) for outlet in outlets)
            for port, outlets in node.sources.items()
        }
        for name in numbered(node.name):
            logical = LogicalNode(name, node.element, links, node.physical.logical.definition, node.named)
            if name in self.description:
                if node.named or self.description[name] == logical:
                    break
            elif node.named or name not in self._reserved:
                self.description[name], self.nodes[name] = logical, node
                break
        return name
