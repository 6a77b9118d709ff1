"""The part of a LiveMap that draws: snapshots of its layers, for static/map.js."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import traitlets

import geostreamz as gs
from geostreamz.extension import FenceUse
from geostreamz_widgets.map import cards, event_shapes, mercator, track_search
from geostreamz_widgets.map.data.contents import UsedFences
from geostreamz_widgets.map.data.positions import Points
from geostreamz_widgets.map.map_layer import MapLayer, with_distinct_colors
from geostreamz_widgets.map.outlines import Outlines
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.background import BackgroundValue
from geostreamz_widgets.shared.panel import Panel, Snapshot

_MARK_SECONDS = 2.0  # for how long a transition is sent, so that a snapshot that is skipped loses none
_FIT_SECONDS = 3.0
_CARD_SECONDS = 1.0
_KINDS = ("enter", "exit", "dwell", "cross")


class MapCanvas(Panel):
    """The panel that draws a map's layers. It sits in a control of the map, from where its module finds Leaflet."""

    _esm = assets.module("map/static/map.js")
    _css = assets.styles("shared/static/parts.css", "map/static/map.css", "map/static/card.css")
    seconds_between = 0.0

    map_id = traitlets.Unicode().tag(sync=True)
    # These are state and not messages, so that a view that opens while a cell is busy has them.
    fences = traitlets.Dict().tag(sync=True)
    inactive = traitlets.Bytes().tag(sync=True)
    """The numbers, as 32-bit integers, of those `fences` that are not active."""
    background = traitlets.Dict().tag(sync=True)
    fit = traitlets.Dict().tag(sync=True)
    """An `extent` to show, at a `zoom` if one is fixed. The browser empties it when it has done so."""

    def __init__(
        self,
        layers: list[MapLayer],
        *,
        fences: list[gs.Geofences],
        occupancy: bool,
        fitting: dict[str, float] | None,
        **traits: Any,
    ) -> None:
        # The timer's thread reads these two lists, so they are replaced and never changed.
        self.layers, self.own_fences = layers, fences
        self.past: list[MapLayer] = []
        """The layers that a timeline shows in their place."""
        self.following: str | None = None
        self.opened_track: str | None = None
        """The id of the track whose card is open."""
        self._fitting, self._fitted_count, self._first_fit_at = fitting, 0, np.inf
        self._fence_versions: list[object] = []
        self._outlines = Outlines([])
        self._shaded = occupancy
        self._occupancy: tuple[object, bytes] = None, b""
        self._picked: list[int] | None = None
        self._opened: tuple[Any, Callable[..., cards.Card]] | None = None  # what has a card, and what makes that
        self._card: BackgroundValue[cards.Card] = BackgroundValue({}, self.hurry)
        self._sought = ""
        self._found: tuple[object, dict[str, Any]] = None, {}
        super().__init__(**traits)

    def stop_fitting(self) -> None:
        """Leave the view as it is from now on."""
        self._fitting, self.fit = None, {}

    def fit_to(self, fences: gs.Geofences | None) -> None:
        """Show these fences; or all the points, else the map's fences, else its background."""
        shown = (
            [] if fences is not None else [points for layer in self.past or self.layers for points in layer.points()]
        )
        extent: list[float] | None
        if shown:
            extent = _extent(shown)
        elif fences is not None:
            extent = Outlines([(fences, FenceUse())], self._outlines).drawing.get("extent")
        else:
            extent = (Outlines(self._selections(), self._outlines).drawing or self.background).get("extent")
        if extent:
            self._fitting, self.following, self.fit = None, None, {"extent": extent}

    def close(self) -> None:
        layers, self.layers = self.layers, []
        super().close()
        for layer in layers:
            layer.data.close()

    def receive(self, message: dict[str, Any]) -> None:
        match message:
            case {"pick": pick}:
                self._picked = pick
            case {"open": {"track": pick} as key, "chart": field}:
                self._opened = key, partial(cards.of_track, pick=pick, field=field)
            case {"open": {"fence": number} as key} if found := self._outlines.fence(number):
                self._opened = key, partial(cards.of_fence, collection=found[0], alone=found[1], use=found[2])
            case {"open": _}:
                self._opened = None
            case {"touched": _}:
                self.stop_fitting()
            case {"fit": _}:
                self.fit_to(None)
            case {"find": text}:
                self._sought = text.strip()
            case {"follow": track}:
                self.following, self._sought = track, ""
            case {"layer": key, "visible": visible}:
                for layer in [*self.layers, *self.past]:
                    layer.visible = visible if layer.key == key else layer.visible
        self.hurry()

    def snapshot(self) -> Snapshot:
        layers, now = self.past or self.layers, time.monotonic()
        if self.past:
            self.rest()
        points = [layer.points() for layer in layers]
        named = [(group, layer.style.label) for layer, own in zip(layers, points, strict=True) for group in own]
        shown = [group for group, _ in named]
        drawn = [layer.snapshot(own) for layer, own in zip(layers, points, strict=True)]
        self._follow_fences()
        self._fit(shown, now)
        transitions = sorted(
            transition for layer in layers if layer.visible for transition in layer.data.transitions.read()
        )
        recent = (mark for mark in transitions if mark.place and now - mark.seen_at < _MARK_SECONDS)
        content: dict[str, Any] = {
            "layers": with_distinct_colors([snapshot.content for snapshot in drawn]),
            "marks": [[mark.number, mark.kind, mark.place] for mark in recent],
            "marking": [kind for kind in _KINDS if any(kind in layer.data.kinds for layer in layers)],
            "status": next((layer.data.service.status for layer in layers if layer.visible), None),
            "card": self._opened_card(layers, named, now),
            **self._find(named),
        }
        details = content["details"] if self._opened and "track" in self._opened[0] else None
        self.opened_track = details and details["id"]
        return Snapshot(content, [self._count(shown), *(buffer for snapshot in drawn for buffer in snapshot.buffers)])

    def rest(self) -> None:
        for layer in self.layers:
            layer.data.thin()

    def _selections(self) -> list[UsedFences]:
        used = [selection for layer in self.layers for selection in layer.data.fences]
        return [*used, *((fences, FenceUse()) for fences in self.own_fences)]

    def _follow_fences(self) -> None:
        selections = self._selections()
        versions: list[object] = [(fences.current(), use) for fences, use in selections]
        if versions != self._fence_versions:
            self._outlines, self._fence_versions = Outlines(selections, self._outlines), versions
            self.fences = self._outlines.drawing
        clocks = (layer.data.clock() for layer in self.past or self.layers)
        now = next((clock for clock in clocks if clock is not None), time.time_ns() // 1000)
        self.inactive = self._outlines.inactive(now).astype("<u4").tobytes()

    def _count(self, shown: list[Points]) -> bytes:
        if self._shaded and (state := (shown, self._outlines)) != self._occupancy[0]:
            self._occupancy = state, self._outlines.occupancy(shown).astype("<u4").tobytes()
        return self._occupancy[1]

    def _opened_card(self, layers: list[MapLayer], named: track_search.Shown, now: float) -> cards.Card | None:
        if (opened := self._opened) is None:
            return None

        def make() -> cards.Card:
            try:
                return {"key": opened[0], **opened[1](layers, named)}
            except Exception as error:  # noqa: BLE001 - no cell is there to show it
                return {
                    "key": opened[0],
                    "sections": [],
                    "problem": f"The service cannot be asked: {texts.reason(error)}",
                }

        return self._card.get((opened, now // _CARD_SECONDS), make)[1] or None

    def _find(self, named: track_search.Shown) -> dict[str, Any]:
        picked, sought, following = self._picked, self._sought, self.following
        if (state := (named, picked, sought, following)) != self._found[0]:
            found = {
                "details": track_search.details(named, picked) if picked else None,
                "found": {"text": sought, "tracks": track_search.matches(named, sought) if sought else []},
                "following": None if following is None else track_search.followed(named, following),
            }
            self._found = state, found
        return self._found[1]

    def _fit(self, shown: list[Points], now: float) -> None:
        """Fit to the fences, else to the first data, and again if far more follows at once."""
        fitting, count = self._fitting, sum(len(points.ids) for points in shown)
        if fitting is None or now - self._first_fit_at > _FIT_SECONDS:
            return
        if ground := self.fences or (not self.layers and self.background):
            self.fit, self._fitting = {**fitting, "extent": ground["extent"]}, None
        elif count > 2 * self._fitted_count:
            self.fit = {**fitting, "extent": _extent(shown)}
            self._fitted_count, self._first_fit_at = count, min(self._first_fit_at, now)


def _extent(shown: list[Points]) -> list[float]:
    places = np.concatenate([part for points in shown for part in (points.places, event_shapes.paths(points, 0)[1])])
    return mercator.extent(places[~np.isnan(places[:, 0])])
