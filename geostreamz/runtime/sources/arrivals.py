"""The one order in which live records and edits arrive."""

import asyncio
import contextlib
import threading
import time

from geostreamz.events.batch import wall_clock


class Arrivals:
    """Stamps what other threads hand to a run, and wakes its loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.lock = threading.Condition()
        """Held while stamping and queueing, so that every queue is in the order of its stamps."""
        self._loop = loop
        self._last = self._last_steady = 0
        self._sleepers: set[asyncio.Event] = set()
        self._woken = False

    def stamp(self, after: int = 0) -> int:
        """Return the wall clock, and never the same or an earlier time again.

        If the wall clock is set back, this goes on at half speed until that has caught up, so timers still fire.
        """
        with self.lock:
            steady = time.monotonic_ns() // 2000
            passed = max(steady - self._last_steady, 1) if self._last else 0
            self._last, self._last_steady = max(self._last + passed, after + 1, wall_clock()), steady
            return self._last

    def wake(self) -> None:
        """End every `sleep`. Any thread may call this."""
        if not self._woken:
            self._woken = True
            with contextlib.suppress(RuntimeError):  # the run has ended
                self._loop.call_soon_threadsafe(self._wake)

    async def sleep(self, seconds: float) -> None:
        """Wait for `wake`, or for this long."""
        event = asyncio.Event()
        self._sleepers.add(event)
        timer = self._loop.call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
            self._sleepers.remove(event)

    def _wake(self) -> None:
        self._woken = False
        for event in self._sleepers:
            event.set()
