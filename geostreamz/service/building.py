"""Make a node, and so check an element in the cell that declares it."""

from collections.abc import Mapping
from dataclasses import replace

from geostreamz.events.definition import Definition
from geostreamz.graph.description import Link
from geostreamz.graph.element import Element
from geostreamz.messages import Error
from geostreamz.service.lineage import LONGEST_CHAIN, Node, Outlet, place
from geostreamz.service.planner import plan_element


def build(
    element: Element,
    name: str | None,
    sources: Mapping[str, tuple[Outlet, ...]],
    definition: Definition | None = None,
) -> Node:
    """Return the node of an element that reads `sources`."""
    outlets = [outlet for several in sources.values() for outlet in several]
    depth = 1 + max((outlet.node.depth for outlet in outlets), default=0)
    if depth > LONGEST_CHAIN:
        raise Error(f"a flow can pass through {LONGEST_CHAIN} elements at most.")
    if name and any(node.named and node.name == name for outlet in outlets for node in outlet.node.lineage()):
        raise Error(f"an element upstream is called {name!r} already. Build on the flow that it reads, or rename one.")
    # Two nodes may have one generated name, so each is known here by its number.
    numbers = {outlet.node: str(number) for number, outlet in enumerate(outlets)}
    placed = place(element, name, sources, definition)
    links = {port: tuple(Link(numbers[each.node], each.port) for each in several) for port, several in sources.items()}
    upstream = {Link(numbers[each.node], each.port): each.node.planned for each in outlets}
    planned = plan_element(replace(placed, sources=links), upstream)
    # A flow is kept for long, and has no use for loaded tables.
    return Node(replace(planned, placed=placed, operator=None, resources={}), sources, depth)
