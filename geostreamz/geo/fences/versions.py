"""The present version of a collection of fences, its edits, and those who follow them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from geostreamz.geo.fences.fence_set import FenceSet


class Versions:
    """The versions of one collection of fences. One thread edits at a time.

    Reading and subscribing never wait for it.
    """

    def __init__(self, first: FenceSet) -> None:
        self.current = first
        self._lock = threading.RLock()
        self._own = threading.local()
        self._subscribers: dict[object, Callable[[FenceSet], None]] = {}
        self._unannounced: deque[FenceSet] = deque()

    @property
    def draft(self) -> FenceSet:
        """The fences as this thread sees them: the current ones, with its unfinished edits."""
        return getattr(self._own, "draft", self.current)

    @draft.setter
    def draft(self, fences: FenceSet) -> None:
        self._own.draft = fences

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Let the block set `draft`. The outermost block publishes it; a block that fails undoes its part."""
        with self._lock:
            outermost = not hasattr(self._own, "draft")
            before = self._own.draft = self.draft
            try:
                yield
            except BaseException:
                self.draft = before
                raise
            finally:
                after = self.draft
                if outermost:
                    del self._own.draft
            if outermost and after is not before:
                self._publish(after)

    def subscribe(self, callback: Callable[[FenceSet], None]) -> Callable[[], None]:
        """Call `callback` with each new version, until the returned function is called."""
        token = object()
        self._subscribers[token] = callback

        def unsubscribe() -> None:
            self._subscribers.pop(token, None)

        return unsubscribe

    def _publish(self, fences: FenceSet) -> None:
        self.current = fences
        self._unannounced.append(fences)
        # An edit made by a subscriber waits until all have heard of the one before it.
        if len(self._unannounced) == 1:
            self._announce()

    def _announce(self) -> None:
        # The stack runs in reverse, and goes on past a subscriber that raises.
        with ExitStack() as calls:
            calls.callback(self._announce_next)
            for callback in reversed(self._subscribers.copy().values()):
                calls.callback(callback, self._unannounced[0])

    def _announce_next(self) -> None:
        self._unannounced.popleft()
        if self._unannounced:
            self._announce()
