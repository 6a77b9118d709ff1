"""The declaration of the geofence step."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator
from pydantic import Field as Bounds

from geostreamz.events.definition import Definition
from geostreamz.graph.durations import Duration, microseconds
from geostreamz.graph.element import IN
from geostreamz.graph.held import one_or_several
from geostreamz.graph.step import Operator
from geostreamz.steps.checks import need_roles
from geostreamz.steps.fenced import FencedStep
from geostreamz.steps.geofence.operator import Geofencing
from geostreamz.steps.geofence.transitions import TransitionRows

Transition = Literal["enter", "exit"]


class Geofence(FencedStep):
    """Give an event each time a track enters or leaves a fence. The boundary is inside.

    The event has the fields of the position that caused it, and ``fence``, ``fence_category``,
    ``transition``, ``cause``, ``visit_id``, ``visit_start`` and ``visit_seconds``.
    """

    type: Literal["geofence"] = "geofence"
    transitions: Annotated[tuple[Transition, ...], BeforeValidator(one_or_several), Bounds(min_length=1)] = (
        "enter",
        "exit",
    )
    """The transitions to give."""
    expire_after: Duration = timedelta(days=30)
    """A track that is silent for this long leaves its fences, and is forgotten."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        rows = TransitionRows(inputs[IN], self.prefix, self.transitions)
        return Geofencing(inputs[IN], rows, resources["fences"], self.select, microseconds(self.expire_after))
