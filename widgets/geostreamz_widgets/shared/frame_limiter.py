"""How often a widget may draw, so that a service that needs the whole interpreter keeps nearly all of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_BUSY = 0.7  # of a core, used by the process's other threads
_SHARE_WHEN_BUSY = 0.007  # for each panel, and a Dashboard has five
_SHORTEST_REST, _LONGEST_REST = 1.0, 3.0  # seconds; the first spares a browser on the same machine
_JUDGED_OVER = 0.5  # seconds


class FrameLimiter:
    """A limit on how often a panel draws while the process is busy. The timer's thread owns it."""

    def __init__(self) -> None:
        self._rested_at = 0.0
        self._busy = False
        self._judged = time.monotonic(), _others_seconds()

    def due(self) -> bool:
        """Tell whether to draw now."""
        now, (then, used) = time.monotonic(), self._judged
        if now - then >= _JUDGED_OVER:
            self._judged = now, _others_seconds()
            self._busy = self._judged[1] - used > _BUSY * (now - then)
        return not self._busy or now >= self._rested_at

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Count the block as the cost of a frame."""
        began = time.thread_time()
        yield
        rest = (time.thread_time() - began) / _SHARE_WHEN_BUSY
        self._rested_at = time.monotonic() + min(max(rest, _SHORTEST_REST), _LONGEST_REST)


def _others_seconds() -> float:
    return time.process_time() - time.thread_time()
