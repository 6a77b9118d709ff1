"""From each element's cost to the service's rate, alone or on a cluster, and the workers and disk that a surge needs.

Events come at the usual rate, and at the peak rate while a surge lasts. What is not yet taken waits on disk::

    waiting        /\\                   /\\
              ____/  \\_________________/  \\__
                  |--| lasts
                  |------- every ------|
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd

from geostreamz.cluster.options import MOST_WORKERS
from geostreamz.contracts.pacing import Surges

BEFORE_NEXT, WITHIN_LATENCY = "before the next surge", "within the latency"
SHARED_THREAD = "the thread that steps share"
_LOCKED = 0.7  # the share of Arrow's and numpy's work that holds Python's lock, or waits for it
_SENDING_SECONDS = 1e-6  # the driver's seconds for each row that it sends to a worker
_ROUND_TRIP = 0.025

Placement = Literal["driver", "anywhere", "by key", "one worker"]


@dataclass(frozen=True)
class ElementLoad:
    """The time that an element takes, in seconds for each event of the service."""

    share: float
    """The rows that reach it for each event of the service."""
    shared: float = 0.0
    """On the thread that steps share."""
    own: float = 0.0
    """On a core, in a thread of its own."""
    wait: float = 0.0
    """In that thread, off any core."""
    in_python: bool = False
    """Whether its own thread runs the user's code, which is taken to hold Python's lock."""
    batches: float = 0.0
    """The batches that it is given for each event."""
    place: Placement = "driver"
    busiest_key: float = 0.0
    reads: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        """All of its time."""
        return self.shared + self.own + self.wait


class Bottleneck(NamedTuple):
    """The most events a second, and what allows no more."""

    rate: float
    cause: str


def place_of(seconds_a_row: float, seconds_a_batch: float, *, stateful: bool, keyed: bool, waits: bool) -> Placement:
    """Return where a cluster runs a step."""
    if stateful:
        return "by key" if keyed else "one worker"
    return "anywhere" if waits or (seconds_a_row >= _SENDING_SECONDS and seconds_a_batch >= _ROUND_TRIP) else "driver"


def predict(loads: Mapping[str, ElementLoad], cores: int, workers: int = 0) -> Bottleneck:
    """Return the limit of one process with so many cores, and so many workers with a core each."""
    away = {name: load for name, load in loads.items() if workers and load.place != "driver"}
    here = {name: load for name, load in loads.items() if name not in away}
    sending = sum(load.share for load in away.values()) * _SENDING_SECONDS
    work = sending + sum(load.shared + load.own for load in here.values())
    python = sum(load.own for load in here.values() if load.in_python)
    seconds = {name: load.own + load.wait for name, load in here.items()}
    seconds |= {name: _on_workers(load, workers) for name, load in away.items()}
    seconds[SHARED_THREAD] = sum(load.shared for load in here.values())
    seconds["the driver's cores" if workers else "the cores"] = work / cores
    seconds["the driver, which all rows pass" if workers else "Python's lock"] = (
        python + sending + (work - python - sending) * _LOCKED
    )
    if away:
        seconds["the workers' cores"] = sum(load.shared + load.own for load in away.values()) / workers
    cause = max(seconds, key=seconds.__getitem__)
    return Bottleneck(1 / seconds[cause] if seconds[cause] else math.inf, cause)


def least_delay(loads: Mapping[str, ElementLoad], workers: int) -> float:
    """Return the seconds of the round trips on the route that has most."""
    trips: dict[str, int] = {}
    for name, load in loads.items():
        trips[name] = max((trips[source] for source in load.reads), default=0) + (load.place != "driver")
    return max(trips.values()) * _ROUND_TRIP if workers else 0.0


def _on_workers(load: ElementLoad, workers: int) -> float:
    part = 1.0 if load.place == "one worker" else max(1 / workers, load.busiest_key)
    return load.seconds * part + load.batches * _ROUND_TRIP


def size_for(
    loads: Mapping[str, ElementLoad], cores: int, event_bytes: float, usual: float, surge: Surges, latency: float | None
) -> pd.DataFrame:
    """Return a row for each goal, with the fewest workers that meet it, or else with the best that can be had."""
    peak, lasts, every = usual * surge.factor, surge.lasts.total_seconds(), surge.every.total_seconds()
    mean = (peak * lasts + usual * (every - lasts)) / every
    limits = [predict(loads, cores, workers) for workers in range(MOST_WORKERS + 1)]

    def needed(workers: int, delay: float | None) -> float:
        if delay is None:
            return mean
        # The surge's last event waits longest: until all `peak * lasts` events are done.
        slack = delay - least_delay(loads, workers)
        return max(mean, peak * lasts / (lasts + slack)) if slack >= 0 else math.inf

    def row(delay: float | None) -> dict[str, Any]:
        enough = next((count for count, limit in enumerate(limits) if limit.rate >= needed(count, delay)), None)
        workers = max(range(len(limits)), key=lambda count: limits[count].rate) if enough is None else enough
        rate, cause = limits[workers]
        waiting = max(peak - rate, 0.0) * lasts if rate >= mean else math.inf
        return {
            "needed_rate": needed(enough or 0, delay),
            "workers": enough,
            "rate": rate,
            "limit": cause,
            "waiting": waiting,
            "disk": waiting * event_bytes,
            "delay": waiting / rate + least_delay(loads, workers),
            "catch_up": waiting / (rate - usual) if rate >= mean else math.inf,
        }

    rows = {BEFORE_NEXT: row(None)} | ({WITHIN_LATENCY: row(latency)} if latency else {})
    return pd.DataFrame.from_dict(rows, orient="index").astype({"workers": "Int64"}).rename_axis("goal")
