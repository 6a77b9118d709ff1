"""The declaration of the geofence step."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator
from pydantic import Field as Bounds

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN
from geostreamz.contracts.python_objects import Names, one_or_several
from geostreamz.contracts.step import Operator, Resource, Step
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.messages import Error, about
from geostreamz.resources.fences import FenceResource
from geostreamz.steps.base.checks import need_roles
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.fences.options import FenceUse, Match, check_joined
from geostreamz.steps.geofence.flow_fences import FlowFencesOperator
from geostreamz.steps.geofence.operator import GeofenceOperator, GeofenceRules

Transition = Literal["enter", "exit", "dwell", "cross"]
FENCES = "fences"


class Geofence(Step):
    """A step that gives an event when a track enters, dwells in, leaves or crosses a fence. The boundary is inside.

    The event has the fields of the position that caused it, and ``fence``, ``fence_category``,
    ``transition``, ``cause``, ``visit_id``, ``visit_start`` and ``visit_seconds``.
    """

    positional = "fences"
    input_ports = (IN, FENCES)
    optional_ports = (FENCES,)
    keeps_values = True

    type: Literal["geofence"] = "geofence"
    fences: Geofences | None = None
    """The fences. Edits to them reach the running step. Leave it out to have a flow supply them, at the port fences."""
    select: str | None = None
    """Use only the fences that match this ``category/name`` pattern."""
    transitions: Annotated[tuple[Transition, ...], BeforeValidator(one_or_several), Bounds(min_length=1)] = (
        "enter",
        "exit",
    )
    """The transitions to give."""
    dwell: Duration | None = None
    """Also give a dwell, once a visit has lasted this long."""
    enter_hold: Duration | None = None
    """A track enters only once its positions have been inside for this long."""
    exit_hold: Duration | None = None
    """A track exits only once its positions have been outside for this long."""
    exit_margin: Distance | None = None
    """A track that is inside counts as inside until it is this far from the fence."""
    cross_within: Duration = timedelta(minutes=10)
    """Positions that are further apart in time give no cross, since the way between them is unknown."""
    direction: Literal["both", "left_to_right", "right_to_left"] = "both"
    """Which crossings of a line to give, as seen along the line from its start."""
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long leaves its fences, and is forgotten. So is a fence that a flow supplies."""
    attributes: Names = ()
    """Attributes of the fence to add too, each as ``fence_ATTRIBUTE``."""
    within: Distance | None = None
    """Count all within this distance of a fence as inside, which makes a corridor of a line and a circle of a point."""
    match: Match = None
    """Attributes of the fences, each with a field of the events. An event meets only the fences that match it."""
    prefix: str = ""
    """Put before the name of each new field."""

    @model_validator(mode="after")
    def _options_fit_transitions(self) -> Self:
        if "dwell" in self.transitions and self.dwell is None:
            raise Error("dwell: say how long a visit must last to be a dwell, such as 10min.")
        if self.direction != "both" and "cross" not in self.transitions:
            raise Error("direction: it is for crossings, so add 'cross' to the transitions.")
        if self.direction != "both" and self.within:
            raise Error("direction: it is for lines, and 'within' makes areas of them. Leave one of the two out.")
        return self

    @property
    def hint(self) -> str:
        return "" if self.fences is None else self.fences.label

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {} if self.fences is None else {FENCES: FenceResource(self.fences)}

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        if "cross" in self.transitions and not inputs[IN].has_points:
            raise Error("transitions: 'cross' needs events that are points. Put a centroid step before it.")
        if (self.fences is None) != (FENCES in inputs):
            raise Error("fences: give either some geofences, or a flow at the port 'fences'.")
        waits = (self.enter_hold, self.exit_hold, self.dwell, self.cross_within)
        enter_hold, exit_hold, dwell, cross_within = (microseconds(wait or timedelta()) for wait in waits)
        check_joined(self.fences, self.match)
        options = FenceUse.of(self), self.transitions, self.direction, self.exit_margin, self.attributes, self.prefix
        rules = GeofenceRules(*options, enter_hold, exit_hold, dwell, cross_within, lifetime(self.expire_after))
        if self.fences is not None:
            return GeofenceOperator(rules, inputs[IN], resources[FENCES])
        with about(FENCES):
            need_roles(inputs[FENCES], "track_id", "geometry")
        operator = FlowFencesOperator(rules, inputs[IN], inputs[FENCES])
        if inputs[FENCES].has_points and self.exit_margin is None and self.within is None:
            operator.warnings = [
                "the fences are points, which a position hardly ever lies on. Set 'within', or buffer them."
            ]
        return operator
