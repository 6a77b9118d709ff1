"""A service's status, clock and progress, and the buttons that start, pause and stop it."""

import contextlib
import math
import threading
from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyService, Description, LogicalNode, Pipeline
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.panel import Panel, Snapshot
from geostreamz_widgets.shared.starter import Starter

_COMMANDS = ("start", "send", "pause", "resume", "stop", "reset")


class Controls(Panel):
    """The header of a Dashboard, with the buttons that start, pause and stop the service."""

    _esm = assets.module("dashboard/static/controls.js")
    _css = assets.styles("shared/static/parts.css", "dashboard/static/dashboard.css")
    seconds_between = 0.25

    def __init__(self, service: gs.Service, **traits: Any) -> None:
        self._service = service
        self._doing: str | None = None
        self._refusal: tuple[str, Description, Description] | None = None
        self._starter = Starter()
        super().__init__(**traits)

    def receive(self, message: dict[str, Any]) -> None:
        command = message.get("command")
        if "speed" in message:
            with contextlib.suppress(gs.Error):
                self._service.set_speed(message["speed"])
            self.hurry()
        if command in _COMMANDS and self._doing is None:
            self._doing, self._refusal = command, None
            self.hurry()
            # Any of them may wait for a slow output, and the kernel must not.
            threading.Thread(target=self._do, args=[command], name=f"geostreamz {command}", daemon=True).start()

    def snapshot(self) -> Snapshot:
        service, refusal = self._service, self._refusal
        doing, status, stats = self._doing, service.status, service.stats()
        head = _header(service, status, stats)
        # An edit, or a later start from a cell, makes it history.
        if refusal and refusal[1] is service.started and refusal[2] is service.newest.description:
            head["errors"].insert(0, refusal[0])
        timed = [name for name, logical in service.started.items() if _has_stored_times(logical)]
        speeds = stats.loc[stats.index.isin(timed) & stats["asked_rate"].isna(), "speed"]
        if status not in ("running", "paused", "failing"):  # the next start has the inputs' own speeds
            coming = [service.newest.description.get(name) for name in speeds.index]
            speeds = pd.Series([logical and getattr(logical.element, "speed", None) for logical in coming], dtype=float)
        speed = float(speeds.min()) if speeds.notna().any() else None
        return Snapshot(head | {"doing": doing, "replays": len(speeds) > 0, "speed": speed})

    def close(self) -> None:
        if self.comm:
            self._starter.close()
        super().close()

    def _do(self, command: str) -> None:
        service = self._service.newest
        try:
            if command in ("start", "send"):
                self._starter.start(service, self._unread_inputs(), send=command == "send")
            else:
                getattr(service, command)()
            if command == "stop":
                self._starter.close()
        except Exception as error:  # noqa: BLE001 - no cell is there to show it
            self._refusal = f"Could not {command}: {texts.reason(error)}", service.started, service.description
        finally:
            self._doing = None
            self.hurry()

    def _unread_inputs(self) -> list[str]:
        """Return the inputs to run though no output reads them."""
        return []


class Header(Panel):
    """The header of a Dashboard on a streamz pipeline, or on a service that runs elsewhere. It takes no commands."""

    _esm = assets.module("dashboard/static/controls.js")
    _css = assets.styles("shared/static/parts.css", "dashboard/static/dashboard.css")
    seconds_between = 0.25

    def __init__(self, shown: RemoteCache | Pipeline, **traits: Any) -> None:
        self._service = shown
        super().__init__(**traits)

    def snapshot(self) -> Snapshot:
        shown = self._service
        place = "a streamz pipeline"
        if not isinstance(shown, Pipeline):
            works = shown.may_work_alerts and any(element.type == "incident" for element in shown.started.values())
            place = f"{shown.place} · {'you can work alerts' if works else 'read-only'}"
        return Snapshot(_header(shown, shown.status, shown.stats()) | {"place": place, "replays": False, "speed": None})


def _has_stored_times(logical: LogicalNode) -> bool:
    return isinstance(logical.element, gs.inputs.StoredInput) and bool(logical.definition and logical.definition.time)


def _header(service: AnyService | RemoteCache, status: str, stats: pd.DataFrame) -> dict[str, Any]:
    clocks, progress = stats["clock"].dropna(), stats["progress"].dropna()
    errors = [service.error] if service.error else []
    for element, error in stats["error"].dropna().items():
        seconds = stats["retry_seconds"][element]
        errors.append(f"{element}: {error}" + ("" if pd.isna(seconds) else f" Next try in {math.ceil(seconds)} s."))
    workers = None
    if status in ("running", "paused", "failing") and not isinstance(service, Pipeline) and len(service.scaling()):
        workers = len(service.workers())
    inputs = stats[(stats["kind"] == "input") & stats["error"].isna()]
    for element in inputs.index[(inputs["in"] > 0) & (inputs["in"] == inputs["rejected"])]:
        errors.append(f"{element}: every record was rejected. Its rejects give the reasons.")
    return {
        "name": service.name,
        "status": status,
        "workers": workers,
        "blocked": bool((stats["health"] == "blocked").any()),
        "clock": texts.as_text(clocks.max()) if len(clocks) else "",
        "progress": float(progress.min()) if len(progress) else None,
        "withheld": int(stats["withheld"].sum()) if "withheld" in stats else 0,
        "errors": list(map(texts.for_a_form, errors)),
    }
