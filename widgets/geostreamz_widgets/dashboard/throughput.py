"""Events a second over time, and each element's counts."""

import threading
import time
from collections import deque
from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyService, Description, Watch, as_service, cells
from geostreamz_widgets.map.data.layer_data import current_description
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.shared import assets
from geostreamz_widgets.shared.panel import Panel, Snapshot

_CHART_SECONDS = 60
_SMOOTHING_SECONDS = 1.9  # so that a feed that sends once a second does not draw a saw


class Throughput(Panel):
    """The events a second that a service's inputs take in, the total so far, latency, and each element's counts.

    It also takes any stream of a streamz pipeline.

    Examples
    --------
    >>> chart = Throughput(gs.Service.load(gs.sample.SERVICE))
    >>> chart.close()
    """

    _esm = assets.module("dashboard/static/throughput.js")
    _css = assets.styles("dashboard/static/throughput.css")
    seconds_between = 0.45
    _following: Watch | None = None

    def __init__(self, service: Any, **traits: Any) -> None:
        if not isinstance(service := as_service(service), AnyService | RemoteCache):
            raise gs.Error(f"service should be a gs.Service, such as flow.service, or a stream, not {service!r:.80}.")
        self._service = service
        self._lock = threading.Lock()
        self._elements = current_description(service) if isinstance(service, AnyService) else {}
        self._began = time.monotonic()
        self._counts = _input_counts(service.stats())
        self._totals = deque([(self._began, 0)])  # when, and how many events had come since `_began`
        self._rates: deque[tuple[float, float]] = deque()
        self._restarting = False
        self._connection = 0
        if isinstance(service, AnyService):
            self._following = service.follow(self._on_start, on_restart=self._on_restart)
        super().__init__(**traits)
        cells.adopt(self)

    def snapshot(self) -> Snapshot:
        with self._lock:
            active = self._service.status in ("running", "paused", "failing")
            stats = self._service.stats()
            counts = _input_counts(stats)
            own_rate = float(stats.loc[list(counts), "rate"].sum())  # once a run has ended, this is its mean
            if isinstance(self._service, RemoteCache):
                self._sample_remote(self._service, counts)
            elif not self._restarting and counts and not self._counts:  # they may include those of earlier runs
                self._counts, self._totals = counts, deque([(now := time.monotonic(), 0)])
                self._rates.append((round(now - self._began, 2), own_rate))
            elif not self._restarting and (active or counts != self._counts):
                self._sample(counts, time.monotonic())
            rates = list(self._rates)
        rows = stats[["type", "in", "out", "late", "rejected"]].reset_index().to_numpy().tolist()
        # The slowest element has the longest wait behind it, whether or not an output reads it.
        latencies = stats.loc[stats["kind"] != "input", ["p50_ms", "p95_ms", "p99_ms"]].dropna()
        unstarted = [[name, logical.element.type, 0, 0, 0, 0] for name, logical in self._elements.items()]
        ages, known = stats["lag_seconds"].dropna(), self._service.status != "unreachable"
        rate = rates[-1][1] if active and rates else own_rate
        return Snapshot(
            {
                "rate": rate if known else None,
                "mean": not active and known and bool(counts),
                "lag": [int(stats["lag_events"].max()), float(ages.max()) if len(ages) else None]
                if active and counts
                else None,
                "total": sum(counts.values()),
                "latency": latencies.max().tolist() if len(latencies) else None,
                "rates": rates,
                "seconds": _CHART_SECONDS,
                "elements": rows or unstarted,
            }
        )

    def close(self) -> None:
        """Stop following the service, and remove the chart from the page."""
        if self._following:
            self._following.close()
            self._following = None
        super().close()

    def _sample(self, counts: dict[str, int], now: float) -> None:
        before = {name: self._counts.get(name, 0) for name in counts}
        # A count that fell belongs to an input that began anew.
        new = sum(count - before[name] if count >= before[name] else count for name, count in counts.items())
        self._counts = counts
        self._totals.append((now, self._totals[-1][1] + new))
        while len(self._totals) > 2 and now - self._totals[1][0] >= _SMOOTHING_SECONDS:
            self._totals.popleft()
        (since, first), (_, last) = self._totals[0], self._totals[-1]
        # A first batch would otherwise be divided by next to nothing.
        self._rates.append((round(now - self._began, 2), (last - first) / max(now - since, 1.0)))
        while self._rates[-1][0] - self._rates[0][0] > _CHART_SECONDS:
            self._rates.popleft()

    def _sample_remote(self, cache: RemoteCache, counts: dict[str, int]) -> None:
        """Sample at the moments when the server answered. What came while it did not is no part of any rate."""
        now, fell = cache.updated_at, any(count < self._counts.get(name, 0) for name, count in counts.items())
        if fell or cache.connections != self._connection:
            self._connection, self._counts, self._began = cache.connections, counts, now
            self._totals, self._rates = deque([(now, 0)]), deque()
        elif now > self._totals[-1][0] and (cache.status in ("running", "paused", "failing") or counts != self._counts):
            self._sample(counts, now)

    def _on_restart(self) -> None:
        with self._lock:
            self._restarting = True  # the counts are those of the old run until the start is over

    def _on_start(self, description: Description) -> None:
        with self._lock:
            if self._restarting:
                self._began, self._counts, self._restarting = time.monotonic(), {}, False
                self._totals, self._rates = deque([(self._began, 0)]), deque()


def _input_counts(stats: pd.DataFrame) -> dict[str, int]:
    return {name: int(count) for name, count in stats.loc[stats["kind"] == "input", "in"].items()}
