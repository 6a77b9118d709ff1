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
from typing import Any, NamedTuple

import pandas as pd

from geostreamz.cluster.options import MOST_WORKERS
from geostreamz.cluster.placement import Place
from geostreamz.contracts.pacing import Surges

BEFORE_NEXT, WITHIN_LATENCY = "before the next surge", "within the latency"
SHARED_THREAD, WORKERS_CORES = "the thread that steps share", "the workers' cores"
_LOCKED = 0.7  # the share of Arrow's and numpy's work that holds Python's lock, or waits for it
_SENDING_SECONDS = 2e-7  # for a row that leaves one process, and again as it reaches another
_ROUND_TRIP = 0.025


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
    place: Place = "driver"
    moves_rows: bool = False
    """Whether rows go between workers on their way to it, or from it if it is an input."""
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


def predict(loads: Mapping[str, ElementLoad], cores: int, workers: int = 0) -> Bottleneck:
    """Return the limit of one process with so many cores, and so many workers with a core each."""
    away = {name: load for name, load in loads.items() if workers and load.place != "driver"}
    here = {name: load for name, load in loads.items() if name not in away}
    dealt = {source for load in away.values() for source in load.reads}
    crossing = (load for name, load in here.items() if name in dealt or not away.keys().isdisjoint(load.reads))
    sending = sum(load.share for load in crossing) * _SENDING_SECONDS
    work = sending + sum(load.shared + load.own for load in here.values())
    python = sum(load.own for load in here.values() if load.in_python)
    seconds = {name: load.own + load.wait for name, load in here.items()}
    seconds[SHARED_THREAD] = sum(load.shared for load in here.values())
    seconds["the driver's cores" if workers else "the cores"] = work / cores
    seconds["the rows that pass the driver" if workers else "Python's lock"] = (
        python + sending + (work - python - sending) * _LOCKED
    )
    if away:
        seconds |= _on_workers(away, workers, sending)
    cause = max(seconds, key=seconds.__getitem__)
    return Bottleneck(1 / seconds[cause] if seconds[cause] else math.inf, cause)


def least_delay(loads: Mapping[str, ElementLoad], workers: int) -> float:
    """Return the seconds that a row spends on its way to the workers and back, if any route goes there."""
    return _ROUND_TRIP if workers and any(load.place != "driver" for load in loads.values()) else 0.0


def _on_workers(loads: Mapping[str, ElementLoad], workers: int, sending: float) -> dict[str, float]:
    """Return the seconds for each event of what may limit the workers. All steps on one worker share the first."""
    moved = {name: load.share * load.moves_rows * (1 - 1 / workers) * _SENDING_SECONDS for name, load in loads.items()}
    spread = {name: load for name, load in loads.items() if load.place != "one worker"}
    seconds = {
        name: (load.seconds + load.share * _SENDING_SECONDS) * max(1 / workers, load.busiest_key)
        for name, load in spread.items()
    }
    cores = sending + 2 * sum(moved.values()) + sum(load.shared + load.own for load in loads.values())
    seconds[WORKERS_CORES] = cores / workers
    if on_one := {name: load.seconds + moved[name] for name, load in loads.items() if name not in spread}:
        seconds[f"{max(on_one, key=on_one.__getitem__)}, on one worker"] = sum(on_one.values())
    return seconds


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
