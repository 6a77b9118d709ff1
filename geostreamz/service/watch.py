"""A reader of a flow that is not an output, such as a widget."""

from collections.abc import Callable
from dataclasses import dataclass, field

from geostreamz.contracts.description import Description
from geostreamz.events.batch import Batch
from geostreamz.service.model.lineage import Node


@dataclass(eq=False)
class Watch:
    """Gets each batch of a flow, empty ones too, until it is closed. It follows the flow's name through edits.

    Its callbacks run on the service's own thread, so they must be quick. If they raise, the
    events are not affected.
    """

    on_batch: Callable[[Batch], None]
    on_restart: Callable[[], None] | None
    port: str | None
    node: Node | None
    """The flow, or None for a watch that only has a name."""
    author: object
    """The description that the flow was built for."""
    on_close: Callable[["Watch"], None]
    name: str | None = None
    """The element that it watches now. None while the flow is not part of the service."""
    wanted: str | None = None
    known_as: dict[Node, str] = field(default_factory=dict)
    """The name that each node of the flow last had."""
    on_start: Callable[[Description], None] | None = None
    all_removals: bool = False
    """Whether it also gets the removals that were filtered, as a map must."""

    def show(self, batch: Batch) -> None:
        """Call `on_batch`."""
        self.on_batch(batch if self.all_removals else batch.seen())

    def close(self) -> None:
        """Stop watching. A step that nothing else reads stops too."""
        self.on_close(self)
