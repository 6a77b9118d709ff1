"""The senders that wait for a journal's next write."""

import threading
from concurrent.futures import Future

_GATHERING_SECONDS = 0.005


class Promises:
    """Senders that waited together are mostly back together, so they share a write. One alone never waits."""

    def __init__(self, lock: threading.Condition) -> None:
        """`lock` is held for every call but `gather`."""
        self._lock = lock
        self._owed: list[Future[None]] = []
        self._senders = 0
        self._gathered = threading.Event()

    def __len__(self) -> int:
        return len(self._owed)

    def add(self) -> "Future[None]":
        """Return one more, which its holder cannot cancel."""
        self._owed.append(promise := Future[None]())
        promise.set_running_or_notify_cancel()
        if len(self._owed) >= self._senders:
            self._gathered.set()
        return promise

    def gather(self) -> None:
        """Wait a moment for the senders that the last write had."""
        with self._lock:
            if self._senders < 2 or len(self._owed) >= self._senders:
                return
            self._gathered.clear()
        self._gathered.wait(_GATHERING_SECONDS)

    def take(self, count: int) -> list[Future[None]]:
        """Remove the oldest, to be kept or broken."""
        self._senders = len(self._owed)
        taken, self._owed = self._owed[:count], self._owed[count:]
        return taken
