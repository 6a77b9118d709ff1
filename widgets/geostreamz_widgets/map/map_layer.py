"""One flow or service on a map: its events, and their symbols."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService
from geostreamz_widgets.map import event_shapes, mercator
from geostreamz_widgets.map.colors import CLASSES, Colors, Ramp, numbers_of
from geostreamz_widgets.map.data import summaries
from geostreamz_widgets.map.data.layer_data import LocalLayerData
from geostreamz_widgets.map.data.positions import Points, PositionStore
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.map.data.still import StillEvents
from geostreamz_widgets.map.data.transitions import TransitionLog
from geostreamz_widgets.map.style import LayerStyle
from geostreamz_widgets.shared import texts
from geostreamz_widgets.shared.panel import Snapshot

_RADII = np.array([3, 4.5, 6, 8, 10.5, 2])  # pixels, for each step of a ramp and then for no value
_HEADINGS, _SQUARE, _NO_HEADING = 240, 254, 255
_MINUTE = 60_000_000


class MapLayer:
    """One flow or service on a map. `Tracks` in static/tracks.js draws its snapshots."""

    def __init__(
        self, source: AnyFlow | AnyService | RemoteCache | StillEvents, name: str, style: LayerStyle, color: int
    ) -> None:
        source = summaries.drawn_for(source)
        if summaries.is_streets(getattr(source, "definition", None)):
            style = replace(style, color=style.color or "last_driven", stale_after=None)
        if (definition := getattr(source, "definition", None)) and summaries.is_cells(definition):
            style = replace(style, color=style.color or summaries.statistic_of(definition), stale_after=None)
        self.name, self.style, self.color, self.visible = name, style, color, True
        trail = style.trail if isinstance(style.trail, int | None) else style.duration("trail")
        self._stale_after = None if style.stale_after is None else style.duration("stale_after")
        self._colors = Colors(style.color, style.colors) if style.color else None
        self._sizes = Ramp()
        self._drawn: tuple[object, Snapshot] = None, Snapshot({})
        forget_after = None if style.forget_after is None else style.duration("forget_after")
        new_positions = partial(PositionStore, forget_after, style.last, trail)
        new_data = (
            source.layer_data if isinstance(source, RemoteCache | StillEvents) else partial(LocalLayerData, source)
        )
        self.data = new_data(new_positions, TransitionLog(style.label))
        self.key = [self.data.service.name, name]

    def points(self) -> list[Points]:
        """Return the points on show."""
        points = self.data.points()
        return points if self.visible else []

    def snapshot(self, points: list[Points]) -> Snapshot:
        """Return these points with their symbols. A buffer is empty where all are alike in that respect."""
        clock = self.data.clock() or 0
        minute = clock // _MINUTE if self._colors and self._colors.shows_ages else None
        if (points, minute) != self._drawn[0]:
            self._drawn = (points, minute), self._symbols(points, clock)
        content, buffers = self._drawn[1]
        stale = self._stale(points)
        about = {"key": self.key, "name": self.name, "visible": self.visible, "silence": self._silence()}
        return Snapshot(content | about | {"hidden": self._hidden()}, [*buffers, stale])

    def _symbols(self, points: list[Points], clock: int) -> Snapshot:
        style, events = self.style, [group.events for group in points]
        content: dict[str, Any] = {
            "groups": [[group.generation, len(group.ids)] for group in points],
            "tracked": any(batch.definition.track_id for batch in events),
            "color": self.color,
            "chosen": list(style.colors.values()),
            "radius": None if isinstance(style.size, str) else style.size,
            "legends": [],
            "window": next((_window_of(batch) for batch in events if summaries.is_cells(batch.definition)), None),
        }
        colors = radii = headings = b""
        if points and self._colors:
            codes, legend = self._colors.of(events, clock)
            colors = codes.tobytes()
            content["legends"].append([style.color, [{"color": color, "text": text} for color, text in legend]])
        if points and isinstance(style.size, str):
            steps, names = self._sizes.of(numbers_of(events, style.size))
            radii = (2 * _RADII[steps]).astype(np.uint8).tobytes()
            names += [(-1, "no value")] if (steps < 0).any() else []
            content["legends"].append([style.size, [{"radius": float(_RADII[n]), "text": text} for n, text in names]])
        if points and style.heading:
            degrees = numbers_of(events, style.heading)
            known = np.abs(degrees) <= 360  # AIS says 511 for none
            turns = np.round(np.where(known, degrees, 0) * (_HEADINGS / 360)) % _HEADINGS
            headings = np.where(known, turns, _NO_HEADING).astype(np.uint8).tobytes()
        elif any(are_stops := [summaries.is_stops(batch.definition) for batch in events]):
            headings = (
                np.where(are_stops, _SQUARE, _NO_HEADING).astype(np.uint8).repeat(list(map(len, events))).tobytes()
            )
        firsts = np.cumsum([0, *map(len, events)]).tolist()
        shapes = [event_shapes.paths(group, first) for group, first in zip(points, firsts, strict=False)]
        trailed = points if style.trail else []
        buffers = [
            b"".join(mercator.packed(group.places) for group in points),
            b"".join(group.ids.astype("<u4").tobytes() for group in points),
            colors,
            radii,
            headings,
            b"".join(_trail_lengths(group) for group in trailed),
            b"".join(mercator.packed(group.trails.places) for group in trailed),
            b"".join(rows.astype("<u4").tobytes() for rows, _ in shapes),
            b"".join(places.astype("<f8").tobytes() for _, places in shapes),
        ]
        return Snapshot(content, buffers)

    def _stale(self, points: list[Points]) -> bytes:
        if self._stale_after is None or not points or (clock := self.data.clock()) is None:
            return b""
        since = clock - int(self._stale_after.total_seconds() * 1e6)
        stale = np.concatenate(
            [(group.events.clock < since) & bool(group.events.definition.track_id) for group in points]
        )
        return stale.tobytes() if stale.any() else b""

    def _hidden(self) -> list[str]:
        stores, age = self.data.positions.copy().values(), self.style.forget_after or "1d"
        reasons = {
            "old": f"gone after {age}{' s' * isinstance(age, int | float)}",
            "many": "older not shown",
            "unplaced": "with no position",
        }
        counts = {text: sum(store.hidden[why] for store in stores) for why, text in reasons.items()}
        return [f"{count:,} {text}" for text, count in counts.items() if count and self.visible]

    def _silence(self) -> str:
        given = self.style.stale_after
        return f"silent for over {given} s" if isinstance(given, int | float) else f"silent for over {given}"


def with_distinct_colors(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Move a layer's own colour off any that stands for a class in a legend, while there are others to spare."""
    classes = {entry.get("color") for layer in layers for _, entries in layer["legends"] for entry in entries}
    taken = classes | {layer["color"] for layer in layers}
    spare = (color for color in range(CLASSES) if color not in taken)
    plain = [not any("color" in entry for _, entries in layer["legends"] for entry in entries) for layer in layers]
    return [
        layer | {"color": next(spare, layer["color"])} if is_plain and layer["color"] in classes else layer
        for layer, is_plain in zip(layers, plain, strict=True)
    ]


def track_ids(points: Points) -> pa.Array:
    """Return each point's track id as text, or nulls if there is none."""
    name = points.events.definition.track_id
    return pc.cast(points.events[name] if name else pa.nulls(len(points.ids)), pa.string())


def _window_of(cells: gs.Batch) -> str:
    (row,) = cells.data[:1].to_pylist()
    return " to ".join(texts.as_text(row[name]) for name in ("window_start", "window_end") if name in row)


def _trail_lengths(points: Points) -> bytes:
    """Tracks and trails are both in the order of their ids, so the lengths say whose each position is."""
    if not len(points.trails.ids):
        return bytes(4 * len(points.ids))
    return np.bincount(points.trails.ids, minlength=points.ids.max() + 1)[points.ids].astype("<u4").tobytes()
