"""Warnings about a service that will run, but perhaps not as its author means it to."""

from collections.abc import Iterator

from geostreamz.connectors.base.changes import SnapshotInput
from geostreamz.contracts.description import Description, Link, reaching_outputs
from geostreamz.contracts.durations import write_duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.events.names import folded
from geostreamz.expressions import Expression
from geostreamz.inputs import Poll
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.steps import AddXyz, Calculate, Choice, Filter, Geofence, Geotag, Nearest, TrackGap
from geostreamz.steps.base.expression_step import ExpressionOperator
from geostreamz.steps.incident.step import Incident

_HEIGHTS = {"z", "alt", "altitude", "elevation", "height"}
"""Names of fields that say where an event is, even without the role z."""


def warnings_for(plan: Plan) -> list[str]:
    """Return what the user should know before the plan runs."""
    own = [f"{name}: {text}" for name, node in plan.items() if node.operator for text in node.operator.warnings]
    return [*own, *_hidden_exits(plan), *_sparse_polls(plan)]


def unread(description: Description) -> list[str]:
    """Return a warning for each element that no output reads."""
    read = reaching_outputs(description)
    return [
        f"{name}: no output reads it, so it runs only while a widget does." for name in description if name not in read
    ]


def unchecked(description: Description, plan: Plan) -> list[str]:
    """Return a warning for each step at which a plan that was made with no connection stops."""
    return [
        f"{name}: it, and all that reads it, can be checked only at the start. To check them now, list the 'fields' "
        "of its table or fences."
        for name, logical in description.items()
        if name not in plan and all(link.name in plan for link in logical.links)
    ]


def _sparse_polls(plan: Plan) -> Iterator[str]:
    for name, physical in plan.items():
        step, key = physical.logical.element, physical.operator.key if physical.operator else ()
        for input_name in physical.inputs:
            source, definition = plan[input_name].logical.element, plan[input_name].input_definition
            if isinstance(step, TrackGap) and isinstance(source, SnapshotInput) and step.after <= source.every:
                yield (
                    f"{name}: {input_name} asks every {write_duration(source.every)}, so each track will have a gap "
                    "between two polls. Make after several times as long."
                )
            track = (definition.track_id,) if definition else None
            if isinstance(source, Poll) and not source.snapshot and tuple(source.key) == key == track:
                yield (
                    f"{name}: the key of {input_name} is the track id alone, so only each track's first record comes. "
                    "Add the time to that key, or leave it out."
                )


def _hidden_exits(plan: Plan) -> Iterator[str]:
    locating: dict[str, set[str]] = {}  # for each element, the fields that say where an event is
    filters: dict[str, set[str]] = {}  # and the filters on such fields that its events have passed

    def passed(link: Link) -> set[str]:
        source = plan[link.name]
        if not any(expression.reads & locating[link.name] for expression in _expressions(source)):
            return filters[link.name]
        if isinstance(source.logical.element, Choice):
            return filters[link.name] | {f"branch {link.name}.{link.port or next(iter(source.outgoing))}"}
        return filters[link.name] | ({f"filter {link.name}"} if isinstance(source.logical.element, Filter) else set())

    for name, physical in plan.items():
        links, element = list(physical.logical.links), physical.logical.element
        locating[name] = _locating_fields(physical, set().union(*(locating[link.name] for link in links)))
        # Merged branches may between them hold every event, so one unfiltered branch clears the rest.
        filters[name] = set.intersection(*map(passed, links)) if links else set()
        if _waits_for_exits(physical):
            for filter_name in sorted(filters[name]):
                yield (
                    f"{name}: the {filter_name} tests where events are, so it hides exits: "
                    f"a track that moves out of its area is not seen to leave. Filter after the {element.type}."
                )
        if isinstance(element, Geofence | Incident):
            filters[name] = set()


def _expressions(physical: PhysicalNode) -> list[Expression]:
    return physical.operator.expressions.compiled if isinstance(physical.operator, ExpressionOperator) else []


def _waits_for_exits(physical: PhysicalNode) -> bool:
    element, expressions = physical.logical.element, _expressions(physical)
    if isinstance(element, Incident) and element.kind == "cumulative":
        return any(expression.patterns for expression in expressions)
    return isinstance(element, Geofence) or any(expression.crossings for expression in expressions)


def _locating_fields(physical: PhysicalNode, upstream: set[str]) -> set[str]:
    element, definition = physical.logical.element, physical.incoming.get(IN)
    if definition is None:
        return upstream
    fields = upstream | set(definition.geometry_fields)
    fields |= {name for name in definition.fields if folded(name) in _HEIGHTS}
    if isinstance(element, Geotag):
        fields.add(element.into)
    if isinstance(element, AddXyz | Nearest):
        fields |= (physical.outgoing[OUT] or definition).fields.keys() - definition.fields.keys()
    if isinstance(element, Calculate):
        for name, expression in zip(element.fields, _expressions(physical), strict=True):
            if expression.reads & fields:
                fields.add(name)
    return fields
