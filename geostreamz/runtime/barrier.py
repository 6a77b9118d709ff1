"""A checkpoint on its way through the graph."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from geostreamz.runtime.metrics.meter import Meter


class CheckpointBarrier:
    """A checkpoint in the making. It travels with one tick, and each element adds its part as it passes."""

    def __init__(self, names: Iterable[str]) -> None:
        self.parts: dict[str, dict[str, Any]] = {}
        self.before_commit: list[Callable[[], object]] = []
        self.after_commit: list[Callable[[], object]] = []
        self.is_valid = True
        """Whether it may be committed. It may not once a step has failed, or a restart would lose its state."""
        self.whole: Future[None] = Future()
        """Done once every element has given its part."""
        self.whole.set_running_or_notify_cancel()
        self._missing = set(names)
        self._lock = threading.Lock()

    def give(self, meter: Meter, **part: Any) -> None:
        """Add an element's part, with its counts and rejects. Any thread may call this."""
        with self._lock:
            self.parts[meter.logical.name] = {**meter.save(), **part}
            self._missing.discard(meter.logical.name)
            if not self._missing and not self.whole.done():
                self.whole.set_result(None)

    def fail(self, error: Exception) -> None:
        """Say that no checkpoint can be made of it."""
        with self._lock:
            if not self.whole.done():
                self.whole.set_exception(error)
