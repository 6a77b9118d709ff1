"""Check a description, and make all that running it takes. Nothing here changes a file or a run."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from geostreamz.contracts.description import Description, Link, LogicalNode, merged_definition
from geostreamz.contracts.element import IN, LATE, REJECTS
from geostreamz.contracts.input import Input, StoredInput
from geostreamz.contracts.output import Output, UpstreamInfo
from geostreamz.contracts.python_objects import FunctionName
from geostreamz.contracts.rejects import REJECT
from geostreamz.contracts.step import Step
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error, about, suggest
from geostreamz.options import chosen
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.sources.stamping import ports_of
from geostreamz.service.model.forms import plain_value
from geostreamz.steps import Call
from geostreamz.storage.recordings import check_recordable

FENCES = "$fences"
"""The key under which plain options have the label of some fences."""


class UnknownFieldsError(Error):
    """The error for a step that cannot be checked with no connection, since a resource's fields are not listed."""


def make_plan(
    description: Description, *, send: bool = False, done: Plan | None = None, connect: bool = False
) -> dict[str, PhysicalNode]:
    """Plan every element of a description, besides those that are `done`. With `connect`, fetch remote resources.

    Without it, a step that needs their unlisted fields is left out, with all that reads it.
    """
    plan: dict[str, PhysicalNode] = {}
    for name, logical in description.items():
        if done and name in done:
            plan[name] = done[name]
            continue
        if any(link.name in description and link.name not in plan for link in logical.links):
            continue
        with about(f"{logical.kind} {name}"):
            try:
                physical = plan_element(logical, {link: plan[link.name] for link in logical.links}, connect=connect)
            except UnknownFieldsError:
                continue
            if isinstance(logical.element, Output):
                withheld = logical.element.reaches_out and physical.upstream.simulated and not send
                physical = replace(physical, withheld=withheld)
                logical.element.check_flow(physical.incoming[IN], physical.upstream)
        plan[name] = physical
    _check_files(plan)
    for name, physical in plan.items():
        if isinstance(output := physical.logical.element, Output) and (definition := physical.incoming[IN]):
            with about(f"output {name}"):
                output.check_replacing(definition, physical.upstream)
    return plan


def open_operators(plan: Plan, *, skip: Plan | None = None) -> None:
    """Have steps import their code, which checking a service must not do."""
    for name, physical in plan.items():
        if physical.operator and not (skip and skip.get(name) is physical):
            with about(f"step {name}"):
                physical.operator.open()


def plan_element(logical: LogicalNode, above: Mapping[Link, PhysicalNode], *, connect: bool = False) -> PhysicalNode:
    """Check one element against what it reads."""
    element = logical.element
    if isinstance(element, Input):
        return _plan_input(logical, element)
    ports = element.input_ports if isinstance(element, Step) else (IN,)
    for port in ports:
        if not logical.sources.get(port) and not (isinstance(element, Step) and port in element.optional_ports):
            raise Error(
                "nothing is connected to it." if len(ports) == 1 else f"nothing is connected to its port {port!r}."
            )
    for port in logical.sources.keys() - ports:
        raise Error(f"it has no input port {port!r}. {suggest(port, ports)}")
    incoming = {
        port: merged([definition_at(above[link], link.port) for link in links])
        for port, links in logical.sources.items()
    }
    sources = [above[link] for link in logical.links]
    inputs = tuple(dict.fromkeys(name for source in sources for name in source.inputs))
    upstream = UpstreamInfo(
        live=any(source.upstream.live for source in sources),
        endless=any(source.upstream.endless for source in sources),
        simulated=any(source.upstream.simulated for source in sources),
    )
    if not isinstance(element, Step):
        return PhysicalNode(logical, inputs, upstream, incoming, {})
    known = {port: _known(definition) for port, definition in incoming.items()}
    resources = (element.recorded() if connect else element).resources(known)
    for resource in resources.values() if connect else ():
        resource.connect()
    try:
        versions = {name: resource.load() for name, resource in resources.items()}
        operator = element.bind(known, versions)
    except Error:
        for resource in (resource for resource in resources.values() if resource.has_unknown_fields):
            raise UnknownFieldsError(
                f"the fields of {resource.label} are not known until the service starts."
            ) from None
        raise
    outgoing = {
        port: definition if _is_given(definition, known, element) else definition.copy(owner=f"step:{logical.name}")
        for port, definition in operator.outputs.items()
    }
    if operator.key:
        outgoing.setdefault(LATE, known[ports[0]])
    physical = PhysicalNode(
        logical, inputs, upstream, incoming, {**outgoing, REJECTS: REJECT}, operator, resources, versions
    )
    return replace(physical, plain_options=_plain_options(element))


def _plain_options(step: Step) -> dict[str, Any] | None:
    """Return what a checkpoint keeps to make a step again. It never keeps code to run, or an address to call."""
    options = chosen(step)
    if isinstance(step, Call) or any(isinstance(value, FunctionName) for value in options.values()):
        return None
    try:
        return {
            name: {FENCES: value.label} if isinstance(value, Geofences) else plain_value(value)
            for name, value in options.items()
        }
    except TypeError:
        return None


def definition_at(physical: PhysicalNode, port: str | None) -> Definition | None:
    """Return the definition of an output port, or of the main one."""
    if not physical.outgoing:
        raise Error(f"{physical.name} is an output, which nothing can read from.")
    if port is None:
        return next(iter(physical.outgoing.values()))
    if port not in physical.outgoing:
        raise Error(f"{physical.name} has no port {port!r}. {suggest(port, physical.outgoing)}")
    return physical.outgoing[port]


def merged(definitions: list[Definition | None]) -> Definition | None:
    """Return the definition of one or more flows as one."""
    return definitions[0] if len(definitions) == 1 else merged_definition(list(map(_known, definitions)))


def files_read(physical: PhysicalNode) -> list[Path]:
    """Return the files that an element reads."""
    if isinstance(physical.logical.element, Input):
        return list(physical.logical.element.files)
    return [path for resource in physical.resources.values() for path in resource.files]


def _plan_input(logical: LogicalNode, element: Input) -> PhysicalNode:
    if logical.sources:
        raise Error("an input reads no other element.")
    if logical.definition is None and isinstance(element, StoredInput):
        raise Error("it needs a definition.")
    if isinstance(logical.definition, CombinedDefinition):
        _check_carries_several(element, logical.definition)
    if logical.definition:
        element.check(logical.definition)
    if isinstance(element, StoredInput):
        upstream = UpstreamInfo(live=False, endless=element.endless, simulated=element.is_simulated)
    else:
        upstream = UpstreamInfo(live=True, endless=True, simulated=False)
    if element.record:
        check_recordable(element.record.path, live=upstream.live)
    definition = logical.definition and element.gives(logical.definition)
    return PhysicalNode(logical, (logical.name,), upstream, {}, {**ports_of(definition), REJECTS: REJECT})


def _check_carries_several(element: Input, several: CombinedDefinition) -> None:
    if not element.carries_several and not (element.own_format and element.own_format.names_definitions):
        raise Error("it has several definitions, so its records must name theirs. Give it the format 'simulator'.")
    if element.gives(several) != several:
        raise Error("it adds a field to its records, so it can have one definition only.")
    if isinstance(element, StoredInput) and not several.time and any(member.time for member in several.members):
        raise Error("a replay is in the order of time, so give each of its definitions a time role, or none of them.")


def _known(definition: Definition | None) -> Definition:
    if definition is None:
        raise Error(
            "a live input with no definition can feed outputs only. "
            "Give it one, such as gs.Definition.infer(some_records)."
        )
    return definition


def _is_given(definition: Definition, incoming: Mapping[str, Definition], step: Step) -> bool:
    """Tell a definition that passes through a step, or is one of its options, from one that it derives."""
    return any(definition is other for other in (*incoming.values(), *dict(step).values()))


def _check_files(plan: Plan) -> None:
    outputs = {name: node.logical.element for name, node in plan.items() if isinstance(node.logical.element, Output)}
    for (first, one), (second, other) in combinations(outputs.items(), 2):
        if one.clashes_with(other):
            raise Error(f"the outputs {first} and {second} both write to {one.destination}. Remove one of them.")
    inputs = {name: node.logical.element for name, node in plan.items() if isinstance(node.logical.element, Input)}
    for name, folder in ((name, reader.record.path.resolve()) for name, reader in inputs.items() if reader.record):
        for user, source in inputs.items():
            if source.watches(folder) or (user != name and source.record and source.record.path.resolve() == folder):
                raise Error(f"input {name}: it would record in {folder}, which {user} uses. Choose another folder.")
    for name, physical in plan.items():
        read, reader = files_read(physical), physical.logical.element
        for output, element in outputs.items():
            for path in element.files:
                if isinstance(reader, Input) and reader.watches(path):
                    raise Error(f"output {output}: {path} is in the folder that {name} watches. Choose another path.")
                if path.exists() and any(file.exists() and path.samefile(file) for file in read):
                    raise Error(f"output {output}: it would overwrite {path}, which {name} reads. Choose another path.")
