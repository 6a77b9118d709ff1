"""Which flows of a service belong on its map, and which of their events stay there."""

import re

import numpy as np

from geostreamz import outputs, steps
from geostreamz.connectors.history.history import History
from geostreamz.contracts.description import Description, Link, upstream_of
from geostreamz.contracts.input import StoredInput
from geostreamz.events.batch import Batch
from geostreamz.events.columns import Flags, flags
from geostreamz.expressions import compile_expression
from geostreamz.messages import Error

_KEEPS_EVERY_EVENT = steps.Calculate | steps.Enrich | steps.Geotag | steps.Project | steps.WithRoles
_LOOKS_BACK = re.compile(r"\b(previous|enter|exit|rolling_\w+|running_\w+)\s*\(")


def mapped_flows(description: Description) -> list[str]:
    """Return the flows that feed the geofence steps, else the inputs with a geometry, as `Service.watch` names them."""
    fenced = [logical for logical in description.values() if isinstance(logical.element, steps.Geofence)]
    links = list(dict.fromkeys(link for logical in fenced for link in logical.links))
    repeated = {name for link in links for name in _same_events_upstream(description, link.name)}
    inputs = [name for name, logical in description.items() if logical.definition and logical.definition.geometry]
    return [str(link) for link in links if link.port or link.name not in repeated] or inputs


def is_finite(description: Description) -> bool:
    """Tell whether all the inputs come to an end, so that a map may keep every event however old."""
    inputs = [logical.element for logical in description.values() if logical.kind == "input"]
    return bool(inputs) and all(isinstance(source, StoredInput) and not source.endless for source in inputs)


def new_conditions(before: Description, after: Description, flow: str) -> list[steps.Filter | steps.Choice]:
    """Return the filters and choices on the way to a flow that an edit has added or changed."""
    name = Link.parse(flow).name
    if name not in before or name not in after:
        return []
    old, new = ([side[above].element for above in upstream_of(side, [name])] for side in (before, after))
    return [step for step in new if isinstance(step, steps.Filter | steps.Choice) and step not in old]


def still_passing(rows: Batch, conditions: list[steps.Filter | steps.Choice]) -> Flags:
    """Tell which rows are known to meet these conditions. The others are off the map until their next event."""
    passing = np.ones(len(rows), bool)
    for step in conditions:
        try:
            where = step.where if isinstance(step, steps.Filter) else "False"
            passing &= flags(compile_expression(where, rows.definition).evaluate(rows)[0])
        except Error:  # it needs fences, a track's past, or a field that is gone by here
            passing[:] = False
    return passing


def _same_events_upstream(description: Description, name: str) -> set[str]:
    """Return the elements whose every event reaches `name`, so that showing them too would add nothing."""
    step = description[name].element
    if not isinstance(step, _KEEPS_EVERY_EVENT):
        return set()
    if isinstance(step, steps.Calculate) and any(map(_LOOKS_BACK.search, step.fields.values())):
        return set()  # it follows tracks, so it drops late events and those with no track id
    sources = {link.name for link in description[name].links if not link.port}
    return sources.union(*(_same_events_upstream(description, source) for source in sources))


def histories_in(description: Description) -> dict[str, History]:
    """Return what each history output has written, or is going to."""
    elements = {name: logical.element for name, logical in description.items()}
    return {name: History(path=own.path) for name, own in elements.items() if isinstance(own, outputs.History)}
