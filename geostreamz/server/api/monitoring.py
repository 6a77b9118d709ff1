"""The answers for a load balancer and for Prometheus."""

from collections.abc import Iterator
from concurrent.futures import wait
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from geostreamz.server.api.requests import Answer, Call
from geostreamz.server.state.server_state import Estate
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


class Standing(NamedTuple):
    """How a service is doing."""

    summary: dict[str, Any]
    figures: dict[str, dict[str, Any]]


def standings(estate: Estate) -> list[Standing]:
    """Return that of every service. A process that does not answer holds this up for three seconds at most."""
    asked = {apart: apart.ask("watch", standings) for apart in estate.services.apart.values()}
    found = [Standing(each.summary(), reports.figures(each.meters)) for each in estate.services.all().values()]
    wait(asked.values(), _SECONDS_TO_ANSWER)
    for apart, answer in asked.items():
        if answer.done() and not answer.exception():
            found += answer.result()
        else:
            error = apart.error or (None if apart.status == "starting" else "its process does not answer.")
            summary = {"name": apart.name, "status": apart.status, "error": error, "sending": False, "kept": False}
            found.append(Standing(summary, {}))
    return found


def health(call: Call) -> Answer:
    """Tell whether all is well: 503 if a service or an element has failed, is blocked, or has yet to start."""
    found = standings(call.estate)
    troubles = {
        "failing": any(each.summary["status"] == "failed" or each.summary["error"] for each in found),
        "blocked": any(row["health"] == "blocked" for each in found for row in each.figures.values()),
        "starting": any(each.summary["status"] == "starting" for each in found),
    }
    status = next(filter(troubles.get, troubles), "ok")
    return Answer({"status": status}, 200 if status == "ok" else 503)


def metrics(call: Call) -> Answer:
    """Give the figures of every service in Prometheus' text format."""
    return Answer(generate_latest(_Figures(call.estate)))


class _Figures(Collector):
    def __init__(self, estate: Estate) -> None:
        self._estate = estate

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
        for summary, by_element in standings(self._estate):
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
