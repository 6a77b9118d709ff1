"""An input with no transport of its own."""

from collections.abc import Callable
from typing import Literal

from geostreamz.contracts.input import LiveInput, SourceContext


class Push(LiveInput):
    """An input for what `Service.push` is given, what is posted to the management API, and what its generators make."""

    type: Literal["push"] = "push"

    def listen(self, context: SourceContext) -> Callable[[], None]:
        return lambda: None
