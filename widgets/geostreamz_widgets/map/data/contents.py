"""Which elements of a service a map shows: their positions, their transitions and their fences."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import geostreamz as gs
from geostreamz.extension import AnyFlow, Description, FenceUse, Link, mapped_flows

OWN = ""
"""Stands for the flow that the map was given, which may be no element of the service."""
UsedFences = tuple[gs.Geofences, FenceUse]
"""A collection, with one step's choice from it."""


@dataclass
class MapContents:
    """The elements that a map shows, by the names that `Service.watch` takes."""

    positions: list[str] = field(default_factory=list)
    transitions: list[tuple[str, str]] = field(default_factory=list)
    """Each with the prefix of its geofence step."""
    fences: list[UsedFences] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    """The transitions that its geofence steps can give."""


class StatefulStep(NamedTuple):
    """A geofence or an incident step, whose state a map asks for."""

    name: str
    prefix: str | None
    """That of a geofence step. An incident step has None."""
    fences: gs.Geofences | None
    inputs: list[str]
    reads: list[str]


def stateful_steps(description: Description) -> list[StatefulStep]:
    """Return the geofence steps and the incident steps."""
    return [
        StatefulStep(name, getattr(step, "prefix", None), step.fences, inputs_of(description, name), reads_of(logical))
        for name, logical in description.items()
        if isinstance(step := logical.element, gs.steps.Geofence | gs.steps.Incident)
    ]


def reads_of(logical: Any) -> list[str]:
    """Return the flows that an element reads."""
    return list(map(str, logical.links))


def of_service(description: Description) -> MapContents:
    """Show the flows that feed the geofence steps, else the inputs that have a geometry."""
    transitions = list(_prefixes(description).items())
    return MapContents(mapped_flows(description), transitions, _fences(description), _kinds(description))


def of_flow(flow: AnyFlow, name: str, description: Description) -> MapContents:
    """Show a flow that goes by `name`, with its own transitions if it has any, else those downstream of it."""
    lineage = {key: description.get(key, logical) for key, logical in flow.description.items()}
    prefixes = _prefixes(lineage).values()
    transitions = [
        (OWN, prefix) for prefix in prefixes if flow.definition and f"{prefix}transition" in flow.definition
    ][-1:]
    downstream = {name}
    for logical in description.values():
        if any(link.name in downstream for link in logical.links):
            downstream.add(logical.name)
    below = [(step, prefix) for step, prefix in _prefixes(description).items() if step in downstream - {name}]
    marked = lineage if transitions else {step: description[step] for step, _ in below}
    return MapContents([OWN], transitions or below, _fences({**lineage, **description}), _kinds(marked))


def collections(description: Description) -> list[gs.Geofences]:
    """Return each collection of fences that the steps use, in the steps' order."""
    return list(dict.fromkeys(fences for fences, _ in _fences(description)))


def inputs_of(description: Mapping[str, Any], name: str) -> list[str]:
    """Return the inputs whose events reach an element."""
    upstream = {Link.parse(name).name}
    for logical in reversed(list(description.values())):
        if logical.name in upstream:
            upstream.update(link.name for link in logical.links)
    return sorted(key for key in upstream if key in description and description[key].kind == "input")


def _prefixes(description: Description) -> dict[str, str]:
    return {
        name: logical.element.prefix
        for name, logical in description.items()
        if isinstance(logical.element, gs.steps.Geofence)
    }


def _kinds(description: Description) -> list[str]:
    steps = [logical.element for logical in description.values() if isinstance(logical.element, gs.steps.Geofence)]
    return [kind for step in steps for kind in (*step.transitions, *(["dwell"] if step.dwell else []))]


def _fences(description: Description) -> list[UsedFences]:
    steps = (logical.element for logical in description.values())
    held = ((getattr(step, "fences", None), step) for step in steps)
    return [(fences, FenceUse.of(step)) for fences, step in held if isinstance(fences, gs.Geofences)]
