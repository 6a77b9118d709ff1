"""A description that has been checked, with all that running it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from geostreamz.contracts.description import Description, Link, LogicalNode, reaching_outputs
from geostreamz.contracts.element import OUT
from geostreamz.contracts.output import Sender, UpstreamInfo
from geostreamz.contracts.step import Operator, Resource, Step
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition


@dataclass(frozen=True, eq=False)
class PhysicalNode:
    """An element that is ready to run. A definition is None while a live input has yet to infer it."""

    logical: LogicalNode
    inputs: tuple[str, ...]
    """The inputs upstream of it, in the order in which it reads them. An input has itself."""
    upstream: UpstreamInfo
    incoming: Mapping[str, Definition | None]
    """The definition at each input port, once its flows are merged."""
    outgoing: Mapping[str, Definition | None]
    """The definition of each output port, the main one first."""
    operator: Operator | None = None
    resources: Mapping[str, Resource] = field(default_factory=dict)
    versions: Mapping[str, Any] = field(default_factory=dict)
    """The version of each resource that the operator was bound to."""
    withheld: bool = False
    """An output that only shows what it would send."""
    plain_options: Mapping[str, Any] | None = None
    """A step's options as JSON values, unless they hold a function, a frame or an address."""
    earlier_options: str | None = None
    """In an `EarlierPlan`: the digest of the options that the element stands for."""

    @cached_property
    def name(self) -> str:
        """The element's name."""
        return self.logical.name

    @property
    def input_definition(self) -> Definition | None:
        """The definition of an input's records: that of its port, or all of its several as one."""
        return (
            self.logical.definition
            if isinstance(self.logical.definition, CombinedDefinition)
            else self.outgoing.get(OUT)
        )

    @property
    def sends(self) -> bool:
        """Whether it is an output that really reaches another system."""
        return isinstance(self.logical.element, Sender) and not self.withheld

    def bind(self, versions: Mapping[str, Any]) -> Operator:
        """Return another operator of this step, with no state, on these versions of its resources."""
        assert isinstance(self.logical.element, Step)
        return self.logical.element.bind(
            {port: definition for port, definition in self.incoming.items() if definition}, versions
        )

    def port_of(self, link: Link) -> str:
        """Return the port that a link to this element means."""
        return link.port or next(iter(self.outgoing), OUT)


Plan = Mapping[str, PhysicalNode]
"""Elements by name, each after those that it reads."""


class EarlierPlan(NamedTuple):
    """The plan that a checkpoint was taken of, to run until the edit that has been made since."""

    plan: Plan
    parts: dict[str, Mapping[str, Any]]
    """Each element's part of the checkpoint."""
    replays: bool
    """Whether the events in the journals pass through it. If not, they wait for the new plan."""


def described(plan: Plan) -> Description:
    """Return the description that a plan was made of."""
    return {name: node.logical for name, node in plan.items()}


def input_groups(plan: Plan) -> list[Sequence[str]]:
    """Return the inputs, grouped so that any whose flows meet are together.

    Within a group they stand in the order of the first merge that names them, which settles ties.
    What only a widget reads comes last, so that opening one changes no rows.
    """
    read = reaching_outputs(described(plan))
    groups: list[list[str]] = []
    for node in sorted(plan.values(), key=lambda node: (node.name not in read, node.logical.kind == "output")):
        met: list[list[str]] = []
        for name in node.inputs:
            group = next((group for group in groups if name in group), [name])
            met += [] if group in met else [group]
        groups = [*(group for group in groups if group not in met), [name for group in met for name in group]]
    return list(groups)
