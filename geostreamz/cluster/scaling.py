"""How many workers a load needs. It reads no clock and no cluster, so it can be tried on made-up loads."""

import math
from collections import deque
from typing import NamedTuple

from geostreamz.cluster.options import Cluster

WINDOW_SECONDS = 3.0
_SHORT_WINDOW_SECONDS = 0.6  # for a backlog that grows, which cannot wait
_CATCH_UP_SECONDS = 6.0
_AIM = 0.75  # the share of their time that workers should be busy after a change
_TOO_BUSY, _TOO_FAR_BEHIND = 0.85, 1.0  # a share of their time; seconds
_IDLE_ENOUGH = 0.6  # fewer workers must be less busy than this. The gap to `_TOO_BUSY` keeps it from swinging.


class LoadSample(NamedTuple):
    """One look at a run, in seconds."""

    time: float
    busy: float
    """The time that all workers have spent so far."""
    backlog: float
    """The time that one worker would need for what waits."""
    in_flight: float = 0.0
    """The same for what the workers have been sent. It is demand too, but no new worker could take it."""


class Scaler:
    """The policy that chooses a number of workers. Demand is the work done in a second, plus the backlog's growth."""

    def __init__(self, options: Cluster) -> None:
        assert options.workers is not None
        (self._least, self._most), self._once = options.workers, options.policy == "once"
        self._calm = options.calm.total_seconds()
        self._loads: deque[LoadSample] = deque()
        self._low_since: float | None = None
        self._peak = 0.0
        self._has_risen = False

    def judge(self, load: LoadSample, wanted: int, present: int) -> tuple[int, str] | None:
        """Return a new number of workers and the reason for it, given how many were asked for and have come."""
        self._loads.append(load)
        while len(self._loads) > 1 and load.time - self._loads[1].time >= WINDOW_SECONDS:
            self._loads.popleft()
        recent = [own for own in self._loads if load.time - own.time >= _SHORT_WINDOW_SECONDS][-1:]
        if not (recent and present):
            return None
        busy, demand = _rates(self._loads[0], load)
        is_whole, behind = load.time - self._loads[0].time >= WINDOW_SECONDS, load.backlog / present
        if behind > _TOO_FAR_BEHIND:
            busy, demand = _rates(recent[0], load)
        elif not is_whole:
            return None
        strained = behind > _TOO_FAR_BEHIND or busy / present > _TOO_BUSY
        state = f"they are busy {min(busy / present, 1):.0%} of the time and {behind:.1f} s behind"
        # The backlog that gathers while workers start is no reason for yet more.
        catching_up = load.backlog / _CATCH_UP_SECONDS if present >= wanted else 0.0
        more = min(math.ceil(max(demand / _AIM, demand + catching_up)), self._most)
        if strained and more > wanted and not (self._once and self._has_risen):
            self._has_risen = True
            return self._changed(more, f"{state}{', and no more are allowed' if more == self._most else ''}.")
        if strained or max(_idle_enough(demand), self._least) >= wanted:
            self._low_since = None
            return None
        if self._low_since is None:
            self._low_since, self._peak = load.time, 0.0
        self._peak = max(self._peak, demand)
        if load.time - self._low_since < self._calm:
            return None
        self._has_risen = False
        fewer = max(_idle_enough(self._peak), self._least)
        return self._changed(fewer, f"for {self._calm:g} s there was work for {self._peak:.1f} at most.")

    def _changed(self, count: int, reason: str) -> tuple[int, str]:
        self._loads.clear()
        self._low_since = None
        return count, reason


def _rates(first: LoadSample, last: LoadSample) -> tuple[float, float]:
    """Return how many workers were busy between two looks, and how many would have kept the backlog from growing."""
    span = last.time - first.time
    busy = (last.busy - first.busy) / span
    growth = last.backlog + last.in_flight - first.backlog - first.in_flight
    return busy, max(busy + growth / span, 0.0)


def _idle_enough(demand: float) -> int:
    """Return the fewest workers that a demand leaves idle enough. Rounding errors must not add one."""
    return math.ceil(round(demand / _IDLE_ENOUGH, 6))
