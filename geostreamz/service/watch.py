"""Readers of a flow that are not outputs, such as widgets, and how their flows join a plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from geostreamz.contracts.description import Description, upstream_of
from geostreamz.events.batch import Batch
from geostreamz.messages import Error
from geostreamz.runtime.plan import Plan
from geostreamz.runtime.ticks import Tap
from geostreamz.service.model.lineage import Describer, Node
from geostreamz.service.model.planner import make_plan


@dataclass(eq=False)
class Watch:
    """A reader that gets each batch of a flow, empty ones too, until it is closed.

    It follows the flow's name through edits. Its callbacks run on the service's own thread, so they must be quick.
    If they raise, the events are not affected. Its fields change only under its deployment's lock.
    """

    on_batch: Callable[[Batch], None] = lambda batch: None
    on_restart: Callable[[], None] | None = None
    target: Node | str | None = None
    """The node of its flow, or the name of an element."""
    port: str | None = None
    all_removals: bool = False
    """Whether it also gets the removals that were filtered, as a map must."""
    author: object = None
    """The service that the flow was built for."""
    on_start: Callable[[Description], None] = lambda description: None
    on_close: Callable[["Watch"], None] = lambda watch: None
    name: str | None = None
    """The element that it watches now. None while the flow is not part of the service."""
    known_as: dict[Node, str] = field(default_factory=dict)
    """The name that each node of the flow last had."""

    def show(self, batch: Batch) -> None:
        """Call `on_batch`."""
        self.on_batch(batch if self.all_removals else batch.visible())

    def close(self) -> None:
        """Stop watching. A step that nothing else reads stops too."""
        self.on_close(self)

    def add_to(self, describer: Describer, committed: Describer, author: object) -> str | None:
        """Add its flow to a description and return its name there. It shares the committed elements of its names."""
        if not isinstance(self.target, Node):
            return self.target if self.target in committed.description else None
        is_current, lineage = self.author is author, list(self.target.lineage())
        for node in lineage:
            own_name = node.name if node.named or not is_current else None
            name = committed.names.get(node) or self.known_as.get(node, own_name)
            if name in committed.description and committed.description[name].kind == node.physical.logical.kind:
                describer.names[node] = name
        lacks_input = any(node not in describer.names and not node.sources for node in lineage)
        if lacks_input and not is_current and self.target not in describer.names:
            return None  # its input belongs to another description of this name
        return describer.add(self.target)


class WatchedPlan:
    """The plan of all that an output or a watch reads, with the taps that feed the watches."""

    def __init__(
        self, base: Plan, committed: Describer, author: object, watches: Sequence[Watch], notify: Callable[[str], None]
    ) -> None:
        self.taps: dict[str, list[Tap]] = {}
        self._names: dict[Watch, tuple[str | None, dict[Node, str]]] = {watch: (None, {}) for watch in watches}
        description, plan = committed.description, dict(base)
        for watch in watches:
            describer = Describer(description)
            if (name := watch.add_to(describer, committed, author)) is None:
                continue
            wanted = upstream_of(describer.description, [name])
            lineage = {key: logical for key, logical in describer.description.items() if key in wanted}
            done = {key: plan[key] for key in lineage if key in plan and plan[key].logical == lineage[key]}
            try:
                plan |= make_plan(lineage, done=done, connect=True)
            except Error as error:
                if not watch.known_as:
                    raise
                notify(f"a widget's flow no longer fits the service, so it is not shown: {error}")
                continue
            port = watch.port or next(iter(plan[name].outgoing), "")
            if port in plan[name].outgoing:
                description = describer.description
                self.taps.setdefault(name, []).append((port, watch.show))
                self._names[watch] = name, describer.names
        outputs = [name for name, logical in description.items() if logical.kind == "output"]
        needed = upstream_of(description, [*outputs, *self.taps])
        self.plan: Plan = {name: plan[name] for name in description if name in needed}

    def name_watches(self) -> None:
        """Tell each watch which element it reads, once the plan runs."""
        for watch, (name, known_as) in self._names.items():
            watch.name = name
            watch.known_as |= known_as
