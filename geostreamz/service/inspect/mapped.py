"""Which flows of a service belong on its map."""

import re

from geostreamz import steps
from geostreamz.contracts.description import Description

_KEEPS_EVERY_EVENT = steps.Calculate | steps.Enrich | steps.Geotag | steps.Project
_LOOKS_BACK = re.compile(r"\b(previous|enter|exit)\s*\(")


def mapped_flows(description: Description) -> list[str]:
    """Return the flows that feed the geofence steps, else the inputs with a geometry, as `Service.watch` names them."""
    fenced = [logical for logical in description.values() if isinstance(logical.element, steps.Geofence)]
    links = list(dict.fromkeys(link for logical in fenced for link in logical.links))
    repeated = {name for link in links for name in _same_events_upstream(description, link.name)}
    inputs = [name for name, logical in description.items() if logical.definition and logical.definition.geometry]
    return [str(link) for link in links if link.port or link.name not in repeated] or inputs


def _same_events_upstream(description: Description, name: str) -> set[str]:
    """Return the elements whose every event reaches `name`, so that showing them too would add nothing."""
    step = description[name].element
    if not isinstance(step, _KEEPS_EVERY_EVENT):
        return set()
    if isinstance(step, steps.Calculate) and any(map(_LOOKS_BACK.search, step.fields.values())):
        return set()  # it follows tracks, so it drops late events and those with no track id
    sources = {link.name for link in description[name].links if not link.port}
    return sources.union(*(_same_events_upstream(description, source) for source in sources))
