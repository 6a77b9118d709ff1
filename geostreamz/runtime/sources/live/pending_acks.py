"""The senders that wait for a journal's next write."""

import threading
from concurrent.futures import Future

_GATHERING_SECONDS = 0.005


class PendingAcks:
    """Busy senders share a write in pairs, or more: with all in one, the input would idle meanwhile."""

    def __init__(self, lock: threading.Condition) -> None:
        """`lock` is held for every call but `gather`."""
        self._lock = lock
        self._owed: list[Future[None]] = []
        self._had_company = False
        self._gathered = threading.Event()

    def __len__(self) -> int:
        return len(self._owed)

    def add(self) -> "Future[None]":
        """Return one more, which its holder cannot cancel."""
        self._owed.append(promise := Future[None]())
        promise.set_running_or_notify_cancel()
        if len(self._owed) > 1:
            self._gathered.set()
        return promise

    def gather(self) -> None:
        """Wait a moment for a second sender, if there was one at the last write."""
        with self._lock:
            if not self._had_company or len(self._owed) > 1:
                return
            self._gathered.clear()
        self._gathered.wait(_GATHERING_SECONDS)

    def take(self, count: int) -> list[Future[None]]:
        """Remove the oldest, to be kept or broken."""
        self._had_company = len(self._owed) > 1
        taken, self._owed = self._owed[:count], self._owed[count:]
        return taken
