"""The description that cells and widgets edit. Nothing here touches what runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from geostreamz.contracts.description import Description, LogicalNode, downstream_of, in_order
from geostreamz.contracts.output import Output
from geostreamz.messages import Error, suggest
from geostreamz.service.model.building import rebuild
from geostreamz.service.model.lineage import Describer, Node, Outlet


@dataclass(frozen=True)
class Draft:
    """An immutable set of nodes. Each edit gives a new one."""

    outputs: Mapping[tuple[str, str], Node] = field(default_factory=dict)
    """By identity: a name, or else a destination."""
    declared: tuple[Node, ...] = ()
    """Inputs and steps that are part of it even if nothing reads them."""
    inputs: Mapping[str, Node] = field(default_factory=dict)
    """The inputs that cells have made. They stand for the service until it has anything else."""
    attached_inputs: tuple[Node, ...] = ()
    named: Mapping[str, Node] = field(default_factory=dict)
    rebuilt: Mapping[str, Node] = field(default_factory=dict)
    """The nodes that the last edit by name made."""
    superseded: WeakKeyDictionary[Node, str] = field(default_factory=WeakKeyDictionary)
    """The nodes from before such edits, with their names. A flow that holds one means the new one."""
    just_replaced: str | None = None
    """The name that the last edit gave a new step or input, with no output of its own yet."""

    def as_described(self, description: Description) -> "Draft":
        """Return the draft of these elements. One that does not fit stays, with its problem."""
        nodes: dict[str, Node] = {}
        for name in in_order({name: [link.name for link in logical.links] for name, logical in description.items()}):
            logical = replace(description[name], name=name)
            sources = {
                port: tuple(Outlet(nodes[link.name], link.port) for link in links)
                for port, links in logical.sources.items()
            }
            nodes[name] = rebuild(logical, sources)
        read = {link.name for logical in description.values() for link in logical.links}
        draft = Draft.of_nodes([node for name, node in nodes.items() if name not in read or node.named])
        return replace(draft, rebuilt=nodes, superseded=self.superseded | self.describer.names)

    @classmethod
    def of_nodes(cls, nodes: list[Node]) -> "Draft":
        """Return the draft that holds these nodes, whether or not an output reads them."""
        outputs: dict[tuple[str, str], Node] = {}
        for node in nodes:
            if isinstance(node.element, Output):
                outputs[("name", node.name) if _identity(node) in outputs else _identity(node)] = node
        declared = tuple(node for node in nodes if not isinstance(node.element, Output))
        return cls(outputs, declared, named={node.name: node for node in nodes if node.named})

    @cached_property
    def describer(self) -> Describer:
        """The description, and the name of each node in it."""
        describer = Describer(self.named, inputs=self.attached_inputs)
        describer.successor = self._successor
        for node in [*self.declared, *self.outputs.values()] or self.inputs.values():
            describer.add(node)
        return describer

    @property
    def description(self) -> Mapping[str, LogicalNode]:
        """The elements by name."""
        return self.describer.description

    def _successor(self, node: Node) -> Node | None:
        return self.rebuilt.get(self.superseded.get(node, ""))

    def node(self, name: str) -> Node:
        """Return the node of an element."""
        if not isinstance(name, str):
            raise Error(f"give an element's name, such as flow.name, not a {type(name).__name__}.")
        if name not in self.describer.nodes:
            raise Error(f"the service has no element {name!r}. {suggest(name, self.description)}")
        return self.describer.nodes[name]

    def with_input(self, node: Node) -> "Draft":
        """Remember an input that nothing reads yet."""
        return replace(self, inputs={**self.inputs, node.name: node})

    def with_named(self, node: Node) -> tuple["Draft", list[str]]:
        """Put a new input or step in the place of the one with its chosen name. Also return the notices."""
        if not node.named or node.name not in self.named or node.name not in self.description:
            return self, []
        draft, notices = self._with(node, self.outputs)
        return replace(draft, just_replaced=node.name if notices else None), notices

    def with_output(self, node: Node) -> tuple["Draft", list[str]]:
        """Attach an output and all that it reads. Also return what the user should hear of it."""
        draft, notices = self._with(node, {**self.outputs, (identity := _identity(node)): node})
        if identity in self.outputs:
            notices.insert(0, f"{node.name}: this output replaces the one with the same {identity[0]}.")
        return draft, notices

    def _with(self, node: Node, outputs: Mapping[tuple[str, str], Node]) -> tuple["Draft", list[str]]:
        before = self.description
        named = {each.name: each for each in node.lineage() if each.named and not self._successor(each)}
        for name in named.keys() & self.named.keys() & before.keys():
            if (kind := before[name].kind) != named[name].physical.logical.kind:
                raise Error(f"the service has {'a' if kind == 'step' else 'an'} {kind} called {name!r}.")
        in_use = {each for output in (*outputs.values(), node) for each in output.lineage()}
        new = [
            each
            for each in node.lineage()
            if not (each.sources or each in self.attached_inputs or self._successor(each))
        ]
        attached = (*filter(in_use.__contains__, self.attached_inputs), *new)
        draft = replace(
            self, outputs=outputs, named={**self.named, **named}, attached_inputs=attached, just_replaced=None
        )

        after, notices = draft.description, []
        for name in (each for each in named.keys() & before.keys() & after.keys() if after[each].kind != "output"):
            readers = sorted(each for each in downstream_of(after, name) if after[each].kind == "output")
            differs = before[name].element.fingerprint() != after[name].element.fingerprint()
            if set(readers) - {draft.describer.names.get(node)} and (differs or name == self.just_replaced):
                notices.append(f"{name}: the new one replaces the old for {', '.join(readers)}.")
        return draft, notices

    def without(self, name: str) -> "Draft":
        """Remove an element and all that reads it."""
        self.node(name)
        gone, names = downstream_of(self.description, name), self.describer.names
        return replace(
            self,
            outputs={key: node for key, node in self.outputs.items() if names[node] not in gone},
            declared=tuple(node for node in self.declared if names[node] not in gone),
            inputs={key: node for key, node in self.inputs.items() if key not in gone},
            named={key: node for key, node in self.named.items() if key not in gone},
            rebuilt={key: node for key, node in self.rebuilt.items() if key not in gone},
        )


def _identity(node: Node) -> tuple[str, str]:
    assert isinstance(node.element, Output)
    return ("name", node.name) if node.named else ("destination", node.element.destination)
