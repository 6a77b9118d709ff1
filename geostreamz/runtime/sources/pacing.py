"""The pace of stored inputs: their rate, their speed, and how far those that are merged may go in one tick."""

from collections.abc import Sequence
from time import monotonic

import numpy as np

from geostreamz.contracts.pacing import Pacing
from geostreamz.events.batch import NO_TIME, Integers


def cut(
    clocks: Sequence[Integers], most: int, allowed: int | None, quotas: Sequence[int | None]
) -> tuple[list[int], int]:
    """Return how many records each input gives, and the clock that they all reach.

    `clocks` holds the clock of each record that an input has ready. No input may pass a record that
    another has yet to give, so all stop where the first runs out. Ties go to the earlier input::

        ready   1 2 2 5 | 2 3      the second runs out first, at 3
        given   1 2 2   | 2 3

    An input with a quota gives no more than that, and the others stop at the first record that it holds back.
    """
    limits = [most if quota is None else min(most, quota) for quota in quotas]
    end, leader = min((int(ready[: min(most, limits[rank] + 1)][-1]), rank) for rank, ready in enumerate(clocks))
    if allowed is not None and allowed < end:
        end, leader = allowed, len(clocks)
    return [
        int(np.searchsorted(ready[: limits[rank]], end, "right" if rank <= leader else "left"))
        for rank, ready in enumerate(clocks)
    ], end


class ReplayPace:
    """The tie between the clock of a replay and real time."""

    def __init__(self) -> None:
        self._anchor: tuple[int, float] | None = None

    def allowed(self, speed: float, clock: int, next_clock: int) -> int:
        """Return how far a replay that stands at `clock`, with a record at `next_clock`, may go by now."""
        if self._anchor is None:
            if next_clock == NO_TIME:
                return NO_TIME
            self._anchor = (next_clock if clock == NO_TIME else clock, monotonic())
        start, began = self._anchor
        return start + int((monotonic() - began) * speed * 1e6)

    def forget(self) -> None:
        """Begin again from where the replay stands, as after a pause."""
        self._anchor = None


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
