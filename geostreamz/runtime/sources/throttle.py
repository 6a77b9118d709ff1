"""Holds an input to its rate."""

from time import monotonic

from geostreamz.contracts.pacing import Pacing


class RateLimit:
    """A limit on records a second. It counts from one fixed moment, so that late ticks cause no drift."""

    def __init__(self) -> None:
        self.pacing = Pacing()
        self._seconds = 0.0  # that it has run, which pauses do not add to
        self._zero: float | None = None
        self._since = (0.0, 0)

    def change(self, pacing: Pacing, given: int) -> None:
        """Go on at another pace, with `given` records handed on so far."""
        if pacing != self.pacing:
            self._read_clock()
            self.pacing, self._since = pacing, (self._seconds, given)

    def quota(self, given: int) -> int | None:
        """Return how many more records may go now, or None for any number."""
        if self._zero is None:
            self._zero = monotonic() - self._seconds
        self._read_clock()
        seconds, before = self._since
        return before + self.pacing.due(seconds, self._seconds) - given if self.pacing.period else None

    def hold(self) -> None:
        """Let no time count until the next `quota`."""
        self._zero = None

    def _read_clock(self) -> None:
        if self._zero is not None:
            self._seconds = max(self._seconds, monotonic() - self._zero)
