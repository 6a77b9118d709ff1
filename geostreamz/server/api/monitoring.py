"""The answers for a load balancer and for Prometheus."""

from collections.abc import Iterator
from concurrent.futures import wait
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from geostreamz.server.api.requests import Request, Response
from geostreamz.server.state.server_state import ServerState
from geostreamz.service.inspect import reports

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS_TO_ANSWER = 3.0
_COUNTERS = {
    "in": ("events_in", "Events that came to an element."),
    "accepted": ("events_accepted", "Events that it accepted."),
    "filtered": ("events_filtered", "Events that it filtered out."),
    "late": ("events_late", "Events that came too late for it."),
    "rejected": ("events_rejected", "Events that it rejected."),
    "out": ("events_out", "Events that left it."),
    "seconds": ("busy_seconds", "The time that it has spent working."),
}
_GAUGES = {
    "queued": ("queued_events", "Events that wait in its queue.", 1),
    "lag_events": ("lag_events", "Events that wait in its queue and in those upstream of it.", 1),
    "lag_seconds": ("lag_seconds", "The age of the oldest of them, if they are live.", 1),
    "quiet_seconds": ("quiet_seconds", "The time since it last had an event.", 1),
    "p99_ms": ("latency_p99_seconds", "The 99th percentile of the time from receipt to leaving it.", 0.001),
}


class ServiceReport(NamedTuple):
    """The summary of a service, and the figures of its elements."""

    summary: dict[str, Any]
    figures: dict[str, dict[str, Any]]


def service_reports(state: ServerState) -> list[ServiceReport]:
    """Return that of every service. A process that does not answer holds this up for three seconds at most."""
    asked = {child: child.ask("watch", service_reports) for child in state.services.children.values()}
    found = [
        ServiceReport(served.summary(), reports.figures(served.meters)) for served in state.services.all().values()
    ]
    wait(asked.values(), _SECONDS_TO_ANSWER)
    for child, answer in asked.items():
        if answer.done() and not answer.exception():
            found += answer.result()
        else:
            error = child.error or (None if child.status == "starting" else "its process does not answer.")
            summary = {"name": child.name, "status": child.status, "error": error, "sending": False, "kept": False}
            found.append(ServiceReport(summary, {}))
    return found


def health(request: Request) -> Response:
    """Tell whether all is well: 503 if a service or an element has failed, is blocked, or has yet to start."""
    found = service_reports(request.state)
    troubles = {
        "failing": any(report.summary["status"] == "failed" or report.summary["error"] for report in found),
        "blocked": any(row["health"] == "blocked" for report in found for row in report.figures.values()),
        "starting": any(report.summary["status"] == "starting" for report in found),
    }
    status = next(filter(troubles.get, troubles), "ok")
    return Response({"status": status}, 200 if status == "ok" else 503)


def metrics(request: Request) -> Response:
    """Give the figures of every service in Prometheus' text format."""
    return Response(generate_latest(_MetricsCollector(request.state)))


class _MetricsCollector(Collector):
    """A collector of every service's figures, for Prometheus."""

    def __init__(self, state: ServerState) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        labels = ["service", "element", "kind"]
        status = GaugeMetricFamily(
            "geostreamz_service_status", "1 for a service's status.", labels=["service", "status"]
        )
        link = GaugeMetricFamily("geostreamz_health", "1 for an element's health.", labels=[*labels, "health"])
        counters = {
            key: CounterMetricFamily(f"geostreamz_{name}", meaning, labels=labels)
            for key, (name, meaning) in _COUNTERS.items()
        }
        gauges = {
            key: GaugeMetricFamily(f"geostreamz_{name}", meaning, labels=labels)
            for key, (name, meaning, _) in _GAUGES.items()
        }
        for summary, by_element in service_reports(self._state):
            status.add_metric([summary["name"], summary["status"]], 1)
            for element, figures in by_element.items():
                place = [summary["name"], element, figures["kind"]]
                if figures.get("health"):
                    link.add_metric([*place, figures["health"]], 1)
                for key, counter in counters.items():
                    counter.add_metric(place, figures[key])
                for key, gauge in gauges.items():
                    if figures.get(key) is not None:
                        gauge.add_metric(place, figures[key] * _GAUGES[key][2])
        yield from (status, link, *counters.values(), *gauges.values())
