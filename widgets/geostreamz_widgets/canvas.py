"""The part of a LiveMap that draws: snapshots of a scene, for static/map.js."""

import time
from typing import Any

import numpy as np
import traitlets

import geostreamz as gs
from geostreamz_widgets import assets, mercator, texts
from geostreamz_widgets.colors import Colors
from geostreamz_widgets.outlines import outlines
from geostreamz_widgets.panel import Panel, Snapshot
from geostreamz_widgets.positions import Points
from geostreamz_widgets.scene import Scene

_MARK_SECONDS = 2.0  # for how long a transition is sent, so that a snapshot that is skipped loses none
_FIT_SECONDS = 3.0


class Canvas(Panel):
    """It sits in a control of the map, from where its module finds Leaflet."""

    _esm = assets.module("map.js")
    _css = assets.styles("map.css")

    map_id = traitlets.Unicode().tag(sync=True)
    # These are state and not messages, so that a view that opens while a cell is busy has them.
    fences = traitlets.Dict().tag(sync=True)
    background = traitlets.Dict().tag(sync=True)
    fit = traitlets.Dict().tag(sync=True)
    """An `extent` to show, at a `zoom` if one is fixed. The browser empties it when it has done so."""

    def __init__(
        self,
        scene: Scene,
        *,
        fences: list[gs.Geofences],
        color: str | None,
        label: str | None,
        fitting: dict[str, float] | None,
        **traits: Any,
    ) -> None:
        self._scene, self._own_fences, self._colors, self._label = scene, fences, Colors(color), label
        self._fitting, self._fitted_count, self._first_fit_at = fitting, 0, np.inf
        self._fence_versions: list[object] = []
        self._layers: list[Points] = []
        self._drawing = Snapshot({"layers": [], "legend": []}, [b"", b"", b""])
        self._picked: list[int] | None = None
        super().__init__(**traits)

    def stop_fitting(self) -> None:
        """Leave the view as it is from now on."""
        self._fitting, self.fit = None, {}

    def receive(self, message: dict[str, Any]) -> None:
        if "pick" in message:
            self._picked = message["pick"]
        elif "touched" in message:
            self.stop_fitting()

    def snapshot(self) -> Snapshot:
        layers, transitions, now = self._scene.points(), self._scene.transitions.read(), time.monotonic()
        self._follow_fences()
        if layers != self._layers:
            self._layers, self._drawing = layers, self._drawn(layers)
        self._fit(now)
        recent = (each for each in transitions if each.place and now - each.seen_at < _MARK_SECONDS)
        content = {
            "color": self._colors.field,
            "marks": [[each.number, each.kind, each.place] for each in recent],
            "marking": self._scene.marks_transitions,
            "details": self._details(),
            "status": self._scene.service.status,
        }
        return Snapshot(self._drawing.content | content, self._drawing.buffers)

    def _drawn(self, layers: list[Points]) -> Snapshot:
        colors, legend = self._colors.of([each.events for each in layers])
        buffers = [
            b"".join(mercator.packed(each.places) for each in layers),
            b"".join(each.ids.astype("<u4").tobytes() for each in layers),
            b"".join(each.tobytes() for each in colors),
        ]
        return Snapshot({"layers": [[each.generation, len(each.ids)] for each in layers], "legend": legend}, buffers)

    def _follow_fences(self) -> None:
        selections = [*self._scene.fences, *((fences, None) for fences in self._own_fences)]
        versions: list[object] = [(fences.current(), pattern) for fences, pattern in selections]
        if versions != self._fence_versions:
            self.fences, self._fence_versions = outlines(selections), versions

    def _fit(self, now: float) -> None:
        """Fit to the fences, else to the first data, and again if far more follows at once."""
        fitting, count = self._fitting, sum(len(each.ids) for each in self._layers)
        if fitting is None or now - self._first_fit_at > _FIT_SECONDS:
            return
        if self.fences:
            self.fit, self._fitting = {**fitting, "extent": self.fences["extent"]}, None
        elif count > 2 * self._fitted_count:
            self.fit = {**fitting, "extent": mercator.extent(np.concatenate([each.places for each in self._layers]))}
            self._fitted_count, self._first_fit_at = count, min(self._first_fit_at, now)

    def _details(self) -> dict[str, Any] | None:
        picked = self._picked
        for points in self._layers:
            if picked and picked[0] == points.generation and len(rows := np.flatnonzero(points.ids == picked[1])):
                (row,) = points.events.data.take(rows).to_pylist()
                return {
                    "pick": picked,
                    "title": texts.title(points.events.definition, row, self._label),
                    "fields": [[name, texts.as_text(value)] for name, value in row.items()],
                }
        return None
