"""A service as a frozen graph of named elements."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from geostreamz.contracts.element import Element
from geostreamz.contracts.input import Input
from geostreamz.contracts.output import Output
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, suggest

Kind = Literal["input", "step", "output"]


class Link(NamedTuple):
    """An output port of an element. With no port, its main one."""

    name: str
    port: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Link":
        """Read ``name`` or ``name.port``."""
        name, _, port = text.partition(".")
        return cls(name, port or None)

    def __str__(self) -> str:
        return f"{self.name}.{self.port}" if self.port else self.name


@dataclass(frozen=True)
class LogicalNode:
    """An element in its place in a service."""

    name: str
    element: Element
    sources: Mapping[str, tuple[Link, ...]]
    """What each of its input ports reads, in order."""
    definition: Definition | None = None
    """The definition of an input."""
    named: bool = field(default=False, compare=False)
    """Whether the user chose its name."""

    @property
    def kind(self) -> Kind:
        """Whether it is an input, a step or an output."""
        return kind_of(self.element)

    @property
    def type(self) -> str:
        """Its element's type."""
        return self.element.type

    @property
    def links(self) -> Iterator[Link]:
        """All that it reads."""
        return (link for links in self.sources.values() for link in links)


Description = Mapping[str, LogicalNode]
"""Elements by name, each after those that it reads."""


def kind_of(element: Element) -> Kind:
    """Tell an input from a step and an output."""
    return "input" if isinstance(element, Input) else "output" if isinstance(element, Output) else "step"


def in_order(reads: Mapping[str, Sequence[str]]) -> list[str]:
    """Return names in the order given, but each after those that it `reads`."""
    places = {name: place for place, name in enumerate(reads)}
    ranks: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(reads).static_order():
            if name not in reads:
                raise Error(f"there is no element {name!r} to read from. {suggest(name, reads)}")
            ranks[name] = max([places[name] * len(reads), *(ranks[source] + 1 for source in reads[name])])
    except graphlib.CycleError as error:
        raise Error(f"these elements read from each other in a circle: {' -> '.join(error.args[1])}.") from None
    return sorted(reads, key=ranks.__getitem__)


def upstream_of(description: Description, names: Iterable[str]) -> set[str]:
    """Return `names` and all that they read, however far up."""
    needed = set(names)
    for logical in reversed(list(description.values())):
        if logical.name in needed:
            needed.update(link.name for link in logical.links)
    return needed


def reaching_outputs(description: Description) -> set[str]:
    """Return the outputs and all that they read."""
    return upstream_of(description, [name for name, logical in description.items() if logical.kind == "output"])


def downstream_of(description: Description, name: str) -> set[str]:
    """Return `name` and all that reads it, however far down."""
    reached = {name}
    for logical in description.values():
        if any(link.name in reached for link in logical.links):
            reached.add(logical.name)
    return reached


def merged_definition(definitions: Sequence[Definition]) -> Definition:
    """Return the definition of several flows as one: every field of any, under the roles of all."""
    first, *others = definitions
    fields = dict(first.fields)
    for other in others:
        for role in ("track_id", "time", "geometry"):
            if getattr(first, role) != getattr(other, role):
                raise Error(
                    f"merged flows need the same roles, but the {role} is {getattr(first, role)!r} in one "
                    f"and {getattr(other, role)!r} in another. Use map_fields to make them alike."
                )
        for name, kind in other.fields.items():
            if not fields.setdefault(name, kind).holds_same_as(kind):
                raise Error(
                    f"merged flows clash in {name!r}: it is {fields[name].to_plain()} in one and "
                    f"{kind.to_plain()} in another. Use map_fields to convert it, or drop it."
                )
    return first if len(fields) == len(first.fields) else first.copy(fields=fields, owner="step:merge")
