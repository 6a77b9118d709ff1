"""The options of steps that take fences."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from geostreamz.contracts.step import Resource, Step
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error
from geostreamz.options import ByName, Holds
from geostreamz.resources.fences import FenceResource

Match = Annotated[
    ByName[Annotated[str, Holds.FIELD]] | None,
    BeforeValidator(lambda match: {match: match} if isinstance(match, str) else match or None),
]
"""Attributes of the fences, each with the events' field that must equal it. One name stands for both."""


class FenceUse(NamedTuple):
    """A step's choice of fences, as its options of these names make it."""

    select: str | None = None
    within: float | None = None
    match: Mapping[str, str] | None = None

    @classmethod
    def of(cls, step: Any) -> "FenceUse":
        """Return the choice of any step. For one that searches, such as ``nearest``, ``within`` widens no fence."""
        within = getattr(step, "within", None) if step.type not in ("nearest", "eta") else None
        return cls(getattr(step, "select", None), within, getattr(step, "match", None))


def check_joined(fences: Geofences | None, match: Mapping[str, str] | None) -> None:
    """Refuse to match by an attribute that was lost when features of one name were joined."""
    for attribute in fences.mixed_attributes.keys() & match.keys() if fences is not None and match else ():
        raise Error(
            f"match: the features called {fences and fences.mixed_attributes[attribute]!r} differ in {attribute!r}, "
            f"but were joined into one fence. Read them with category={attribute!r}, and match 'category'."
        )


class FencedStep(Step):
    """A step with fences."""

    positional = "fences"

    fences: Geofences
    """The fences. Edits to them reach the running step."""
    select: str | None = None
    """Use only the fences that match this ``category/name`` pattern."""

    @property
    def hint(self) -> str:
        return self.fences.label

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {"fences": FenceResource(self.fences)}
