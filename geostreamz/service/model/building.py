"""Make a node with its name, and so check an element in the cell that declares it."""

import hashlib
import re
from dataclasses import replace

from geostreamz.contracts.description import Link, LogicalNode, kind_of
from geostreamz.contracts.element import IN, Element
from geostreamz.contracts.output import Output, UpstreamInfo
from geostreamz.contracts.step import Step
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, about
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.service.model.lineage import Node, Sources, check_name
from geostreamz.service.model.planner import UnknownFieldsError, plan_element

_LONGEST_CHAIN = 100
_LONGEST_HINT = 24


def build(
    element: Element, name: str | None, sources: Sources, definition: Definition | None = None, *, connect: bool = True
) -> Node:
    """Return the node of an element that reads `sources`.

    Without `connect`, no other system is asked for the fields of a table. A node that needs them waits for the start.
    """
    outlets = [outlet for several in sources.values() for outlet in several]
    if name and any(node.named and node.name == name for outlet in outlets for node in outlet.node.lineage()):
        raise Error(f"an element upstream is called {name!r} already. Build on the flow that it reads, or rename one.")
    element = element.recorded() if connect and isinstance(element, Step) else element
    return _checked_if_known(_logical(element, name, sources, definition), sources, connect)


def rebuild(logical: LogicalNode, sources: Sources, *, connect: bool = False) -> Node:
    """Return the node of an element that a widget has placed. If it does not fit there, the node says why."""
    check_name(logical.name)
    try:
        with about(""):
            node = _checked_if_known(logical, sources, connect)
            if isinstance(logical.element, Output) and not node.waits:
                logical.element.check_flow(node.physical.incoming[IN], node.physical.upstream)
    except Error as error:
        return _unplanned(logical, sources, str(error))
    return node


def _unplanned(logical: LogicalNode, sources: Sources, problem: str, *, waits: bool = False) -> Node:
    physical = PhysicalNode(logical, (), UpstreamInfo(live=False, endless=False, simulated=False), {}, {})
    return Node(physical, sources, _depth(sources), problem, waits)


def _checked_if_known(logical: LogicalNode, sources: Sources, connect: bool) -> Node:
    try:
        return _checked(logical, sources)
    except UnknownFieldsError as error:
        if not connect:
            return _unplanned(logical, sources, str(error), waits=True)
    element = logical.element.recorded() if isinstance(logical.element, Step) else logical.element
    return _checked(replace(logical, element=element), sources, connect=True)


def _depth(sources: Sources) -> int:
    depth = 1 + max((outlet.node.depth for several in sources.values() for outlet in several), default=0)
    if depth > _LONGEST_CHAIN:
        raise Error(f"a flow can pass through {_LONGEST_CHAIN} elements at most.")
    return depth


def _checked(logical: LogicalNode, sources: Sources, *, connect: bool = False) -> Node:
    depth, outlets = _depth(sources), [outlet for several in sources.values() for outlet in several]
    for outlet in outlets:
        if outlet.node.waits:
            raise UnknownFieldsError(outlet.node.problem)
        if outlet.node.problem:
            raise Error(f"it reads {outlet.node.name}, which has a problem.")
    # A flow is kept for long, and has no use for loaded tables.
    return Node(replace(planned(logical, sources, connect=connect), operator=None, resources={}), sources, depth)


def planned(logical: LogicalNode, sources: Sources, *, connect: bool) -> PhysicalNode:
    """Return an element that reads `sources`, ready to run."""
    outlets = [outlet for several in sources.values() for outlet in several]
    # Two nodes may have one generated name, so each is known here by its number.
    numbers = {outlet.node: str(number) for number, outlet in enumerate(outlets)}
    links = {
        port: tuple(Link(numbers[outlet.node], outlet.port) for outlet in several) for port, several in sources.items()
    }
    upstream = {Link(numbers[outlet.node], outlet.port): outlet.node.physical for outlet in outlets}
    return replace(plan_element(replace(logical, sources=links), upstream, connect=connect), logical=logical)


def _logical(element: Element, name: str | None, sources: Sources, definition: Definition | None = None) -> LogicalNode:
    """Return an element under its own name, or under one generated from its type, options and upstream."""
    links = {
        port: tuple(Link(outlet.node.name, outlet.port) for outlet in outlets) for port, outlets in sources.items()
    }
    if name is not None:
        check_name(name)
        return LogicalNode(name, element, links, definition, named=True)
    words = "_".join(re.findall(r"[^\W_]+", element.hint))[:_LONGEST_HINT].strip("_")
    if kind_of(element) != "step":
        return LogicalNode(words or element.type, element, links, definition)
    digest = hashlib.sha256(f"{element.fingerprint()}{links}".encode(errors="replace")).hexdigest()[:4]
    return LogicalNode("_".join(filter(None, [element.type, words, digest])), element, links)
