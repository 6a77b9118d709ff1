"""The tabs of a Dashboard: the flow graph, counts, alerts, latest events, rejects, health, workers and notices."""

import time
from collections.abc import Callable
from typing import Any

import pandas as pd

from geostreamz.extension import AnyService, Description, Pipeline
from geostreamz_widgets.dashboard.alerts import AlertList
from geostreamz_widgets.dashboard.flow_rates import FlowRates, is_streamz_node
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.map.live_map import LiveMap
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Panel, Snapshot

_ROWS = 20
_COUNTS = ["in", "accepted", "filtered", "late", "rejected", "out", "queued"]
_COMMON = {"kind", "type", "rate", "seconds", "p50_ms", "p95_ms", "p99_ms", "health", "quiet_seconds", "speed"}
_COMMON |= {"asked_rate", "progress", "clock", "table_age", "error", "last_error", "lag_events", "lag_seconds"}
_COMMON |= {"retry_seconds", *_COUNTS}


class Details(Panel):
    """The tabs that show what is going on inside a service."""

    _esm = assets.module("dashboard/static/details.js")
    _css = assets.styles("shared/static/parts.css", "dashboard/static/details.css")
    seconds_between = 1.0

    def __init__(self, service: AnyService | RemoteCache, live_map: LiveMap | None = None, **traits: Any) -> None:
        self._service = service
        self._alerts = None if isinstance(service, Pipeline) else AlertList(service, live_map, self.hurry)
        self._rates = FlowRates()
        self._chosen: str | None = None
        self._tables: dict[str, tuple[object, dict[str, Any]]] = {}
        super().__init__(**traits)

    def receive(self, message: dict[str, Any]) -> None:
        if isinstance(message.get("choose"), str):
            self._chosen = message["choose"]
            self.hurry()
        elif "alert" in message and self._alerts:
            self._alerts.receive(message)

    def snapshot(self) -> Snapshot:
        service = self._service
        if isinstance(service, RemoteCache):
            description: Description = service.started
            now = version = service.updated_at
        else:
            description = service.started or service.newest.description
            now, version = time.monotonic(), id(description)
        active, stats = service.status in ("running", "paused", "failing"), service.stats()
        ours = [name for name, logical in description.items() if not is_streamz_node(logical)]
        chosen = self._chosen if self._chosen in ours else next(reversed(ours), None)
        passed = (version, chosen, stats["out"].get(chosen, 0))
        rejected = (version, stats["rejected"].tolist())
        has_alerts = any(logical.type == "incident" for logical in description.values())
        return Snapshot(
            {
                "graph": self._rates.graph(description, stats, service.links(), now, active=active),
                "counts": _counts(stats),
                "alerts": self._alerts.snapshot() if self._alerts and has_alerts else None,
                "chosen": chosen,
                "events": self._table("events", passed, lambda: self._events(chosen, stats)),
                "rejects": self._table("rejects", rejected, self._rejects),
                "rejected": int(stats["rejected"].sum()),
                "health": _health(stats),
                "workers": _workers(pd.DataFrame() if isinstance(service, Pipeline) else service.scaling()),
                "notices": {
                    "columns": ["Newest first"],
                    "rows": [[texts.for_a_form(notice)] for notice in service.notices()[: -_ROWS - 1 : -1]],
                },
            }
        )

    def _table(self, name: str, version: object, make: Callable[[], pd.DataFrame]) -> dict[str, Any]:
        """Return a table, made anew only if its `version` has changed."""
        if name not in self._tables or self._tables[name][0] != version:
            self._tables[name] = version, texts.as_table(make())
        return self._tables[name][1]

    def _events(self, name: str | None, stats: pd.DataFrame) -> pd.DataFrame:
        return self._service.latest(name)[::-1].head(_ROWS) if name and name in stats.index else pd.DataFrame()

    def _rejects(self) -> pd.DataFrame:
        return self._service.rejects(last=_ROWS, with_time=True)[["element", "reason", "time", "position", "record"]][
            ::-1
        ]


def _counts(stats: pd.DataFrame) -> dict[str, Any]:
    own = [name for name in stats.columns if name not in _COMMON]
    rows = [
        [name, row["type"], *("" if pd.isna(row[column]) else f"{row[column]:,}" for column in _COUNTS + own)]
        for name, row in stats.to_dict("index").items()
    ]
    titles = ["In", "= Accepted", "+ Filtered", "+ Late", "+ Rejected", "Out", "Queued", *map(str.capitalize, own)]
    return {"columns": ["Element", "Type", *titles], "numeric": [False, False, *[True] * len(titles)], "rows": rows}


def _workers(changes: pd.DataFrame) -> dict[str, Any]:
    rows = [
        [texts.as_text(change["time"].floor("s")), f"{change['before']} → {change['after']}", change["reason"]]
        for change in changes[::-1].head(_ROWS).to_dict("records")
    ]
    return {"columns": ["Newest first", "Workers", "Because"], "rows": rows}


def _health(stats: pd.DataFrame) -> dict[str, Any]:
    rows = [
        [
            name,
            row["type"],
            row["health"],
            f"{row['rate']:,.0f}",
            "never" if pd.isna(row["quiet_seconds"]) else f"{row['quiet_seconds']:,.0f} s ago",
            f"{row['queued']:,}",
            f"{row['lag_events']:,}" + ("" if pd.isna(row["lag_seconds"]) else f" ({row['lag_seconds']:,.1f} s)"),
            texts.as_text(row["clock"]),
            texts.as_text(row["last_error"]),
        ]
        for name, row in stats[stats["kind"] != "step"].to_dict("index").items()
    ]
    columns = ["Input or output", "Type", "Health", "Events a second", "Last record", "Queued", "Lag"]
    return {"columns": [*columns, "Clock", "Last error"], "numeric": [False] * 3 + [True] * 4, "rows": rows}
