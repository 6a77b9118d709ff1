"""The workers and the disk that a surge needs.

Events come at the usual rate, and at the peak rate while a surge lasts. What is not yet taken waits on disk::

    waiting        /\\                   /\\
              ____/  \\_________________/  \\__
                  |--| lasts
                  |------- every ------|
"""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from geostreamz.cluster.options import MOST_WORKERS
from geostreamz.contracts.pacing import Surges
from geostreamz.service.capacity.model import Load, least_delay, predict

BEFORE_NEXT, WITHIN_LATENCY = "before the next surge", "within the latency"


def size_for(
    loads: Mapping[str, Load], cores: int, event_bytes: float, usual: float, surge: Surges, latency: float | None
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
        enough = next((count for count, each in enumerate(limits) if each.rate >= needed(count, delay)), None)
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
