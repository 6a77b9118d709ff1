"""Warnings about a service that will run, but perhaps not as its author means it to."""

from collections.abc import Iterator

from geostreamz.expressions import compile_expression
from geostreamz.graph.description import Description, upstream_of
from geostreamz.graph.element import IN
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.steps import Calculate, Filter, Geofence, Geotag


def warnings_for(plan: Plan) -> list[str]:
    """Return what the user should know before the plan runs."""
    own = [f"{name}: {text}" for name, each in plan.items() if each.operator for text in each.operator.warnings]
    return [*own, *_hidden_exits(plan)]


def unread(description: Description) -> list[str]:
    """Return a warning for each element that no output reads."""
    read = upstream_of(description, [name for name, placed in description.items() if placed.kind == "output"])
    return [
        f"{name}: no output reads it, so it runs only while a widget does." for name in description if name not in read
    ]


def _hidden_exits(plan: Plan) -> Iterator[str]:
    placing: dict[str, set[str]] = {}  # for each element, the fields that say where an event is
    hiding: dict[str, set[str]] = {}  # and the filters on such fields that its events have passed
    for name, planned in plan.items():
        sources = [link.name for link in planned.placed.links]
        placing[name] = _placing_fields(planned, set().union(*(placing[source] for source in sources)))
        # Merged branches may between them hold every event, so one unfiltered branch clears the rest.
        filters = [hiding[source] for source in sources]
        hiding[name] = set.intersection(*filters) if filters else set()
        element = planned.placed.element
        if isinstance(element, Filter) and planned.operator and planned.operator.reads & placing[name]:
            hiding[name].add(name)
        if isinstance(element, Geofence):
            for hider in sorted(hiding[name]):
                yield (
                    f"{name}: the filter {hider} tests where events are, so it hides exits: "
                    "a track that moves out of its area is not seen to leave. Filter after the geofence."
                )
            hiding[name] = set()


def _placing_fields(planned: Planned, upstream: set[str]) -> set[str]:
    element, definition = planned.placed.element, planned.incoming.get(IN)
    if definition is None:
        return upstream
    fields = upstream | set(definition.geometry_fields[:2])
    if isinstance(element, Geotag):
        fields.add(element.into)
    if isinstance(element, Calculate):
        for name, text in element.fields.items():
            expression = compile_expression(text, definition)
            definition = definition.with_fields({name: expression.field})
            if expression.reads & fields:
                fields.add(name)
    return fields
