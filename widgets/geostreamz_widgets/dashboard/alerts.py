"""The Alerts tab of a Dashboard. static/alerts.js is the other end."""

import threading
from collections.abc import Callable
from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.map.live_map import LiveMap
from geostreamz_widgets.map.timeline.pasts import mark_of
from geostreamz_widgets.shared import texts
from geostreamz_widgets.shared.background import RenewedValue

_LISTED = 200
_SECONDS_BETWEEN = 1.0


class AlertList:
    """The incidents of a service, and the work on them. Both may wait for the service, so both have threads."""

    def __init__(
        self, service: gs.Service | RemoteCache, live_map: LiveMap | None, on_ready: Callable[[], None]
    ) -> None:
        self._service, self._map, self._on_ready = service, live_map, on_ready
        self._rows: RenewedValue[list[dict[Any, Any]]] = RenewedValue([], self._look, _SECONDS_BETWEEN, on_ready)
        self._listed: list[dict[Any, Any]] = []
        self._problem = ""

    def receive(self, message: dict[str, Any]) -> None:
        """Act on an alert."""
        if message.get("verb") != "show":
            threading.Thread(target=self._work, args=[message], name="geostreamz alerts", daemon=True).start()
        elif self._map and (row := next((row for row in self._listed if row["id"] == message["alert"]), None)):
            if self._map.timeline and not pd.isna(row["start"]):
                self._map.timeline.show_alert(mark_of(row).microseconds + 999, row["trackId"])
            self._map.follow(row["trackId"])

    def snapshot(self) -> dict[str, Any]:
        """Return what the tab shows."""
        self._listed = self._rows.get()
        return {
            "rows": [
                {"id": row["id"], "acknowledged": bool(row["dismissed"]), "cells": _cells(row)}
                for row in self._listed[:_LISTED]
            ],
            "cut": len(self._listed) > _LISTED,
            "waiting": sum(not row["dismissed"] for row in self._listed),
            "mayWork": not isinstance(self._service, RemoteCache) or self._service.may_work_alerts,
            "mayShow": bool(self._map),
            "problem": self._problem,
        }

    def _look(self) -> list[dict[Any, Any]]:
        try:
            return list(self._service.alerts(last=_LISTED + 1).to_dict("records"))
        except Exception:  # noqa: BLE001 - the header says why a service cannot be reached
            return self._listed

    def _work(self, message: dict[str, Any]) -> None:
        service = self._service.remote if isinstance(self._service, RemoteCache) else self._service
        try:
            incident, name, note = (str(message[key]).strip() for key in ("alert", "name", "note"))
            if message["verb"] == "acknowledge":
                service.acknowledge(incident, by=name or None, note=note or None)
            elif message["verb"] == "assign":
                service.assign(incident, name, note=note or None)
            else:
                service.annotate(incident, note)
            self._problem = ""
        except Exception as error:  # noqa: BLE001 - no cell is there to show it
            self._problem = texts.reason(error)
        self._rows.renew()
        self._on_ready()


def _cells(row: dict[Any, Any]) -> list[str]:
    status = "Ended" if row["status"] == "Ended" else "Open"
    about = [row[name] for name in ("start", "name", "trackId", "alertType")]
    return [
        *map(texts.as_text, about),
        status,
        "Yes" if row["dismissed"] else "No",
        *(texts.as_text(row[name]) for name in ("assignedTo", "note")),
    ]
