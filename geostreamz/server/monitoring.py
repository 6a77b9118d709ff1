"""The answers for a load balancer and for Prometheus."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from geostreamz.server.calls import Answer, Call
from geostreamz.server.estate import Estate

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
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
    "quiet_seconds": ("quiet_seconds", "The time since it last had an event.", 1),
    "p99_ms": ("latency_p99_seconds", "The 99th percentile of the time from receipt to leaving it.", 0.001),
}


def health(call: Call) -> Answer:
    """Tell whether all is well: 503 if a service, or an element of a running one, has failed."""
    failing = any(
        served.status == "failed" or any(meter.error for meter in served.meters.values())
        for served in call.estate.services.all().values()
    )
    return Answer({"status": "failing"}, 503) if failing else Answer({"status": "ok"})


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
        for name, served in self._estate.services.all().items():
            status.add_metric([name, served.status], 1)
            for element, meter in served.meters.items():
                figures, place = meter.read(), [name, element, meter.placed.kind]
                if figures.get("health"):
                    link.add_metric([*place, figures["health"]], 1)
                for key, counter in counters.items():
                    counter.add_metric(place, figures[key])
                for key, gauge in gauges.items():
                    if figures.get(key) is not None:
                        gauge.add_metric(place, figures[key] * _GAUGES[key][2])
        yield from (status, link, *counters.values(), *gauges.values())
