"""The wait of a step whose other system is down."""

import threading
import time

from geostreamz.contracts.link_errors import backoff
from geostreamz.contracts.step import OutageError
from geostreamz.runtime.metrics.meter import Meter

PATIENCE_OF_A_FINITE_RUN = 30.0  # seconds


class OutageWait:
    """It shows the outage in the step's health, and waits longer after each try. The step's thread owns it."""

    def __init__(self, meter: Meter, *, endless: bool) -> None:
        self.error: OutageError | None = None
        """Why the step waits, if it does."""
        self._meter, self._endless = meter, endless
        self._hurried = threading.Event()
        self._failures, self._since = 0, 0.0

    @property
    def is_given_up(self) -> bool:
        """Whether rows should not even be tried."""
        return self.error is not None and self._hurried.is_set()

    def hurry(self, hurried: bool) -> None:
        """End the wait, for a stop or an edit, or allow it again. Any thread may call this."""
        self._hurried.set() if hurried else self._hurried.clear()

    def wait(self, error: OutageError) -> bool:
        """Wait until the next try is due, and tell whether to make it."""
        if self.error is None or error.made_progress:
            self._failures, self._since = 0, time.monotonic()
        self.error, self._failures = error, self._failures + 1
        self._meter.link_down(str(error))
        seconds = max(backoff(self._failures), error.wait or 0)
        if not self._endless:
            if (left := self._since + PATIENCE_OF_A_FINITE_RUN - time.monotonic()) <= 0:
                return False
            seconds = min(seconds, max(left, min(error.wait or 0, 2 * PATIENCE_OF_A_FINITE_RUN)))
        return not self._hurried.wait(seconds)

    def end(self) -> None:
        """Note that rows have passed."""
        if self.error or self._meter.link:
            self._meter.link_up()
            self.error = self._meter.link = None
