"""The timeline at the foot of a map. static/timeline.js is the other end."""

import contextlib
import math
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
import traitlets

import geostreamz as gs
from geostreamz.extension import AnyHistory, moment_microseconds
from geostreamz_widgets.map.canvas import MapCanvas
from geostreamz_widgets.map.colors import CLASSES
from geostreamz_widgets.map.data.still import StillEvents
from geostreamz_widgets.map.map_layer import MapLayer
from geostreamz_widgets.map.style import LayerStyle
from geostreamz_widgets.map.timeline.pasts import Extent, Pasts
from geostreamz_widgets.shared import assets, texts
from geostreamz_widgets.shared.background import BackgroundValue, RenewedValue
from geostreamz_widgets.shared.panel import Panel, Snapshot

_EPOCH = datetime.fromtimestamp(0, UTC)
_TRAIL, _OLDEST = timedelta(hours=1), timedelta(days=1)
_SURVEY_SECONDS = 3.0


class Timeline(Panel):
    """The part of a map that takes it to a moment of the past. It reads in a thread, and only a history's files."""

    _esm = assets.module("map/timeline/static/timeline.js")
    _css = assets.styles("shared/static/parts.css", "map/timeline/static/timeline.css")

    map_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, canvas: MapCanvas, pasts: Pasts, style: LayerStyle) -> None:
        self._canvas, self._pasts, self._style = canvas, pasts, style
        self._moment: int | None = None
        self._speed, self._playing_since = 60.0, math.inf
        self._survey = RenewedValue(Extent({}, note="Reading the past…"), self._new_survey, _SURVEY_SECONDS, self.hurry)
        self._range: tuple[int, int] | None = None
        self._frame: BackgroundValue[tuple[list[MapLayer], str]] = BackgroundValue(([], ""), self.hurry)
        self._layers: dict[str, tuple[StillEvents, MapLayer]] = {}
        self._refusal = ""
        super().__init__(map_id=canvas.map_id)

    @property
    def time(self) -> datetime | None:
        """The moment on show, or None while the map is live."""
        return None if (moment := self._now()) is None else _as_time(moment)

    def go_to(self, time: str | datetime) -> None:
        """Show each track's last position at a time. One with no zone is in UTC."""
        self._go(moment_microseconds(time))

    def play(self, speed: float | None = None) -> None:
        """Go on from the moment on show, or from the beginning, at so many times real time."""
        speed, moment = self._speed if speed is None else _checked(speed), self._now()
        self._go(None if moment is not None and self._range and moment >= self._range[1] else moment)
        self._speed, self._playing_since = speed, time.monotonic()

    def pause(self) -> None:
        """Stay at the moment on show."""
        self._go(self._now())

    def go_live(self) -> None:
        """Return to the present."""
        self._go(None)

    def show_alert(self, microseconds: int, track: str) -> None:
        """Go to a moment, and follow a track."""
        self._go(microseconds)
        self._canvas.stop_fitting()
        self._canvas.receive({"follow": track})

    def close(self) -> None:
        is_open = bool(self.comm)
        super().close()
        if is_open:
            self._pasts.close()

    def receive(self, message: dict[str, Any]) -> None:
        self._refusal = ""
        try:
            match message:
                case {"go": int(milliseconds), "track": str(track)}:
                    self.show_alert(milliseconds * 1000 + 999, track)
                case {"go": int(milliseconds)}:
                    self._go(milliseconds * 1000)
                case {"go": str(text)}:
                    self.go_to(text.removesuffix("UTC"))
                case {"go": None}:
                    self.go_live()
                case {"play": wanted}:
                    self.play() if wanted else self.pause()
                case {"speed": speed}:
                    if self._is_playing:
                        self.play(speed)
                    self._speed = _checked(speed)
        except gs.Error as error:
            self._refusal = texts.reason(error)
        self.hurry()

    def snapshot(self) -> Snapshot:
        is_known = self._pasts.is_known
        survey = self._survey.get() if is_known else Extent({})
        self._range, has_live = survey.range, bool(self._canvas.layers)
        if survey.range:
            (first, last), now = survey.range, self._now()
            if now is None and self._is_playing:
                self._moment, self._playing_since = first, time.monotonic()
            elif not has_live if now is None else self._is_playing and now >= last:
                self._go(last)
        layers, trouble = list[MapLayer](), ""
        if (moment := self._now()) is not None and survey.tracks:
            track = self._canvas.opened_track or self._canvas.following
            wanted = moment, track, list(survey.tracks), survey.range and survey.range[1] < moment and self._survey.turn
            layers, trouble = self._frame.get(wanted, partial(self._drawn, survey.tracks, moment, track))[1]
        self._canvas.past, remark = layers, "The map shows the past." if layers else ""
        if moment is not None and survey.range and not survey.range[0] - 10**6 <= moment <= survey.range[1] + 10**6:
            remark = f"That is {'before' if moment < survey.range[0] else 'after'} all of the history."
        return Snapshot(
            {
                "shown": is_known,
                "range": survey.range and [survey.range[0] // 1000, -(-survey.range[1] // 1000)],
                "counts": survey.counts,
                "alerts": [[alert.microseconds // 1000, *alert[1:]] for alert in survey.alerts],
                "time": None if moment is None else moment // 1000,
                "playing": self._is_playing,
                "speed": self._speed,
                "hasLive": has_live,
                "note": self._refusal or trouble or survey.note or remark,
            }
        )

    @property
    def _is_playing(self) -> bool:
        return self._playing_since < math.inf

    def _go(self, moment: int | None) -> None:
        self._playing_since, self._moment = math.inf, moment
        self.hurry()

    def _now(self) -> int | None:
        played = max(time.monotonic() - self._playing_since, 0.0) * self._speed
        return None if (moment := self._moment) is None else moment + int(played * 1e6)

    def _new_survey(self) -> Extent:
        try:
            return self._pasts.survey()
        except Exception as error:  # noqa: BLE001 - no cell is there to show it
            return Extent({}, note=texts.reason(error))

    def _drawn(self, histories: dict[str, Any], moment: int, track: str | None) -> tuple[list[MapLayer], str]:
        """Return a layer for each history as it stood at a moment, or else why there are none."""
        try:
            return [self._layer(name, self._events(history, moment, track)) for name, history in histories.items()], ""
        except Exception as error:  # noqa: BLE001 - no cell is there to show it
            return [], f"The map is live, since the past cannot be read: {texts.reason(error)}"

    def _events(self, history: AnyHistory, moment: int, track: str | None) -> gs.Batch:
        """Return each track's last event, with those before it that trails and a track's chart need."""
        style, at, end = self._style, _as_time(moment), _as_time(moment + 1)
        trail = _TRAIL if isinstance(style.trail, int | None) else style.duration("trail")
        if not history.definition.track_id:
            return history.batch_between(at - trail, end).ending(moment)
        earlier = [history.batch_between(at - trail, end)] if style.trail and not isinstance(style.trail, int) else []
        if track is not None and not earlier:
            with contextlib.suppress(gs.Error):  # it may be another history's, whose ids are of another type
                earlier = [history.batch_between(at - trail, end, track=track)]
        newest = history.batch_at(at, max_age=style.duration("forget_after") if style.forget_after else _OLDEST)
        if earlier:  # a track that has been removed has no trail, and one's last event is needed only once
            ids = str(newest.definition.track_id)
            before = earlier[0].filter(np.asarray(pc.is_in(earlier[0][ids], newest[ids])))
            newest = gs.Batch.concat([newest.filter(~np.asarray(pc.is_in(newest[ids], before[ids]))), before])
        return newest.ending(moment)

    def _layer(self, name: str, events: gs.Batch) -> MapLayer:
        if name not in self._layers or self._layers[name][0].definition != events.definition:
            source = StillEvents(name, events.definition)
            style = replace(self._style.suiting(source), trail=self._style.trail or _TRAIL)
            self._layers[name] = source, MapLayer(source, name, style, len(self._layers) % CLASSES)
        source, layer = self._layers[name]
        source.show(events)
        return layer


def _checked(speed: Any) -> float:
    if not (isinstance(speed, int | float) and 0 < speed < math.inf):
        raise gs.Error(f"speed should be a number above 0, not {speed!r}.")
    return speed


def _as_time(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
