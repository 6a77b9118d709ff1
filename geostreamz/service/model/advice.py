"""Warnings about a service that will run, but perhaps not as its author means it to."""

from collections.abc import Iterator

from geostreamz.connectors.base.changes import Comparing
from geostreamz.contracts.description import Description, Link, reaching_outputs
from geostreamz.contracts.durations import write_duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.events.names import folded
from geostreamz.expressions import Expression
from geostreamz.inputs import Poll
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.steps import AddXyz, Calculate, Choice, Filter, Geofence, Geotag, Nearest, TrackGap
from geostreamz.steps.base.expression_step import Evaluating
from geostreamz.steps.incident.step import Incident

_HEIGHTS = {
    "z",
    "alt",
    "altitude",
    "elevation",
    "height",
}
"""Names of fields that say where an event is, even without the role z."""


def warnings_for(plan: Plan) -> list[str]:
    """Return what the user should know before the plan runs."""
    own = [f"{name}: {text}" for name, each in plan.items() if each.operator for text in each.operator.warnings]
    return [*own, *_hidden_exits(plan), *_starved_tracks(plan)]


def unread(description: Description) -> list[str]:
    """Return a warning for each element that no output reads."""
    read = reaching_outputs(description)
    return [
        f"{name}: no output reads it, so it runs only while a widget does." for name in description if name not in read
    ]


def _starved_tracks(plan: Plan) -> Iterator[str]:
    for name, planned in plan.items():
        step, key = planned.placed.element, planned.operator.key if planned.operator else ()
        for feed in planned.inputs:
            source, definition = plan[feed].placed.element, plan[feed].carried
            if isinstance(step, TrackGap) and isinstance(source, Comparing) and step.after <= source.every:
                yield (
                    f"{name}: {feed} asks every {write_duration(source.every)}, so each track will have a gap "
                    "between two polls. Make after several times as long."
                )
            track = (definition.track_id,) if definition else None
            if isinstance(source, Poll) and not source.snapshot and tuple(source.key) == key == track:
                yield (
                    f"{name}: the key of {feed} is the track id alone, so only each track's first record comes. "
                    "Add the time to that key, or leave it out."
                )


def _hidden_exits(plan: Plan) -> Iterator[str]:
    placing: dict[str, set[str]] = {}  # for each element, the fields that say where an event is
    hiding: dict[str, set[str]] = {}  # and the filters on such fields that its events have passed

    def passed(link: Link) -> set[str]:
        source = plan[link.name]
        if not any(expression.reads & placing[link.name] for expression in _expressions(source)):
            return hiding[link.name]
        if isinstance(source.placed.element, Choice):
            return hiding[link.name] | {f"branch {link.name}.{link.port or next(iter(source.outgoing))}"}
        return hiding[link.name] | ({f"filter {link.name}"} if isinstance(source.placed.element, Filter) else set())

    for name, planned in plan.items():
        links, element = list(planned.placed.links), planned.placed.element
        placing[name] = _placing_fields(planned, set().union(*(placing[link.name] for link in links)))
        # Merged branches may between them hold every event, so one unfiltered branch clears the rest.
        hiding[name] = set.intersection(*map(passed, links)) if links else set()
        if _waits_for_exits(planned):
            for hider in sorted(hiding[name]):
                yield (
                    f"{name}: the {hider} tests where events are, so it hides exits: "
                    f"a track that moves out of its area is not seen to leave. Filter after the {element.type}."
                )
        if isinstance(element, Geofence | Incident):
            hiding[name] = set()


def _expressions(planned: Planned) -> list[Expression]:
    return planned.operator.expressions.compiled if isinstance(planned.operator, Evaluating) else []


def _waits_for_exits(planned: Planned) -> bool:
    element, expressions = planned.placed.element, _expressions(planned)
    if isinstance(element, Incident) and element.kind == "cumulative":
        return any(expression.patterns for expression in expressions)
    return isinstance(element, Geofence) or any(expression.crossings for expression in expressions)


def _placing_fields(planned: Planned, upstream: set[str]) -> set[str]:
    element, definition = planned.placed.element, planned.incoming.get(IN)
    if definition is None:
        return upstream
    fields = upstream | set(definition.geometry_fields)
    fields |= {name for name in definition.fields if folded(name) in _HEIGHTS}
    if isinstance(element, Geotag):
        fields.add(element.into)
    if isinstance(element, AddXyz | Nearest):
        fields |= (planned.outgoing[OUT] or definition).fields.keys() - definition.fields.keys()
    if isinstance(element, Calculate):
        for name, expression in zip(element.fields, _expressions(planned), strict=True):
            if expression.reads & fields:
                fields.add(name)
    return fields
