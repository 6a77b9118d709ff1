"""The description that cells and widgets edit. Nothing here touches what runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from geostreamz.contracts.description import Description, LogicalNode, downstream_of, in_order
from geostreamz.contracts.output import Output
from geostreamz.messages import Error, suggest
from geostreamz.service.model.building import rebuild
from geostreamz.service.model.lineage import Describer, Node, Outlet, is_same_input


@dataclass(frozen=True)
class Draft:
    """The immutable set of nodes that a service's description is made from. Each edit gives a new draft."""

    roots: Mapping[tuple[str, str], Node] = field(default_factory=dict)
    """What the service is made of, with all that they read: its outputs, and the elements that a file or an edit by
    name declared. Each is under its identity, which is a name or else a destination."""
    inputs: Mapping[str, Node] = field(default_factory=dict)
    """The inputs that cells have made. They stand for the service until it has any roots."""
    newest: tuple[Node, ...] = ()
    """The nodes that replace older ones: the last of each chosen name, and the unnamed inputs, oldest first."""
    successors: WeakKeyDictionary[Node, tuple[str, Node | None]] = field(default_factory=WeakKeyDictionary)
    """For each node from before an edit by name, which a flow may still hold: its name, and the node of that name."""
    just_replaced: str | None = None
    """The name that the last edit gave a new step or input, with no output of its own yet."""

    def as_described(self, description: Description, *, connect: bool = False) -> "Draft":
        """Return the draft of these elements. One that does not fit stays, with its problem. See `build`."""
        nodes: dict[str, Node] = {}
        for name in in_order({name: [link.name for link in logical.links] for name, logical in description.items()}):
            logical = replace(description[name], name=name)
            sources = {
                port: tuple(Outlet(nodes[link.name], link.port) for link in links)
                for port, links in logical.sources.items()
            }
            nodes[name] = rebuild(logical, sources, connect=connect)
        read = {link.name for logical in description.values() for link in logical.links}
        draft = Draft.of_nodes([node for name, node in nodes.items() if name not in read or node.named])
        names = {old: name for old, (name, _) in self.successors.items()} | self.describer.names
        successors = {old: (name, nodes.get(name)) for old, name in names.items()}
        return replace(draft, successors=WeakKeyDictionary(successors))

    @classmethod
    def of_nodes(cls, nodes: list[Node]) -> "Draft":
        """Return the draft that holds these nodes, whether or not an output reads them."""
        roots = {("declared", node.name): node for node in nodes if not isinstance(node.element, Output)}
        for node in nodes:
            if isinstance(node.element, Output):
                roots[("name", node.name) if _identity(node) in roots else _identity(node)] = node
        return cls(roots, newest=tuple(node for node in nodes if node.named))

    @cached_property
    def describer(self) -> Describer:
        """The description, and the name of each node in it."""
        describer = Describer(resolve=self._resolve, reserved=self._named)
        for node in (self.roots or self.inputs).values():
            describer.add(node)
        return describer

    @property
    def description(self) -> Mapping[str, LogicalNode]:
        """The elements by name."""
        return self.describer.description

    @cached_property
    def _named(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.newest if node.named}

    def _successor(self, node: Node) -> Node | None:
        return self.successors.get(node, ("", None))[1]

    def _resolve(self, node: Node) -> Node:
        """Return the node that now stands for this one. An unnamed input is replaced by one that differs in pace."""
        if successor := self._successor(node):
            return successor
        if node.named:
            return self._named.get(node.name, node)
        return next((other for other in reversed(self.newest) if is_same_input(node, other)), node)

    def node(self, name: str) -> Node:
        """Return the node of an element."""
        if not isinstance(name, str):
            raise Error(f"give an element's name, such as flow.name, not a {type(name).__name__}.")
        if name not in self.describer.nodes:
            raise Error(f"the service has no element {name!r}. {suggest(name, self.description)}")
        return self.describer.nodes[name]

    def with_node(self, node: Node) -> tuple["Draft", list[str]]:
        """Take in a node that a cell has made. Also return the notices for the user.

        An output is attached, with all that it reads. An input or a step takes the place of one with its chosen name.
        """
        if isinstance(node.element, Output):
            draft, notices = self._with(node, {**self.roots, (identity := _identity(node)): node})
            if identity in self.roots:
                notices.insert(0, f"{node.name}: this output replaces the one with the same {identity[0]}.")
            return draft, notices
        draft = self if node.sources else replace(self, inputs={**self.inputs, node.name: node})
        if not node.named or node.name not in draft._named or node.name not in draft.description:
            return draft, []
        draft, notices = draft._with(node, draft.roots)
        return replace(draft, just_replaced=node.name if notices else None), notices

    def _with(self, node: Node, roots: Mapping[tuple[str, str], Node]) -> tuple["Draft", list[str]]:
        before, lineage = self.description, [above for above in node.lineage() if not self._successor(above)]
        named = {above.name: above for above in lineage if above.named}
        for name in named.keys() & self._named.keys() & before.keys():
            if (kind := before[name].kind) != named[name].physical.logical.kind:
                raise Error(f"the service has {'a' if kind == 'step' else 'an'} {kind} called {name!r}.")
        outputs = (root for root in roots.values() if isinstance(root.element, Output))
        in_use = {above for reader in (*outputs, node) for above in reader.lineage()}
        kept = (old for old in self.newest if (old.name not in named if old.named else old in in_use))
        inputs = (above for above in lineage if not (above.named or above.sources or above in self.newest))
        draft = replace(self, roots=roots, newest=(*kept, *named.values(), *inputs), just_replaced=None)

        after, notices = draft.description, []
        for name in (name for name in named.keys() & before.keys() & after.keys() if after[name].kind != "output"):
            readers = sorted(reader for reader in downstream_of(after, name) if after[reader].kind == "output")
            differs = before[name].element.fingerprint() != after[name].element.fingerprint()
            if set(readers) - {draft.describer.names.get(node)} and (differs or name == self.just_replaced):
                notices.append(f"{name}: the new one replaces the old for {', '.join(readers)}.")
        return draft, notices

    def without(self, name: str) -> "Draft":
        """Remove an element and all that reads it."""
        self.node(name)
        gone, names = downstream_of(self.description, name), self.describer.names
        successors = {old: (key, None if key in gone else new) for old, (key, new) in self.successors.items()}
        return replace(
            self,
            roots={key: node for key, node in self.roots.items() if names[node] not in gone},
            inputs={key: node for key, node in self.inputs.items() if key not in gone},
            newest=tuple(node for node in self.newest if not (node.named and node.name in gone)),
            successors=WeakKeyDictionary(successors),
        )


def _identity(node: Node) -> tuple[str, str]:
    assert isinstance(node.element, Output)
    return ("name", node.name) if node.named else ("destination", node.element.destination)
