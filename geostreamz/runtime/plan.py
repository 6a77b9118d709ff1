"""A description that has been checked, with all that running it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from geostreamz.events.definition import Definition
from geostreamz.graph.description import Link, Placed
from geostreamz.graph.element import OUT
from geostreamz.graph.output import Supply
from geostreamz.graph.step import Operator, Resource


@dataclass(frozen=True, eq=False)
class Planned:
    """One element, ready to run. A definition is None while a live input has yet to infer it."""

    placed: Placed
    inputs: tuple[str, ...]
    """The inputs upstream of it, in the order in which it reads them. An input has itself."""
    supply: Supply
    incoming: Mapping[str, Definition | None]
    """The definition at each input port, once its flows are merged."""
    outgoing: Mapping[str, Definition | None]
    """The definition of each output port, the main one first."""
    operator: Operator | None = None
    resources: Mapping[str, Resource] = field(default_factory=dict)
    withheld: bool = False
    """An output that only shows what it would send."""

    @property
    def name(self) -> str:
        """The element's name."""
        return self.placed.name

    def port_of(self, link: Link) -> str:
        """Return the port that a link to this element means."""
        return link.port or next(iter(self.outgoing), OUT)


Plan = Mapping[str, Planned]
"""Elements by name, each after those that it reads."""


def input_groups(plan: Plan) -> list[Sequence[str]]:
    """Return the inputs, grouped so that any whose flows meet are together, in the order they are merged."""
    groups: list[list[str]] = []
    for planned in reversed(list(plan.values())):
        met = [group for group in groups if not set(group).isdisjoint(planned.inputs)]
        joined = list(dict.fromkeys([*(name for group in met for name in group), *planned.inputs]))
        groups = [*(group for group in groups if group not in met), joined]
    return list(groups)
