"""One flow or service on a map: its events, and their symbols."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import geostreamz as gs
from geostreamz_widgets.map import event_shapes, mercator
from geostreamz_widgets.map.colors import CLASSES, Colors, Ramp, numbers_of
from geostreamz_widgets.map.data.layer_data import WatchedScene
from geostreamz_widgets.map.data.positions import Points, Positions
from geostreamz_widgets.map.data.remote import Mirror
from geostreamz_widgets.map.data.transitions import Transitions
from geostreamz_widgets.map.style import Look
from geostreamz_widgets.shared.panel import Snapshot

_RADII = np.array([3, 4.5, 6, 8, 10.5, 2])  # pixels, for each step of a ramp and then for no value
_HEADINGS, _NO_HEADING = 240, 255


class MapLayer:
    """`Tracks` in static/tracks.js draws its snapshots."""

    def __init__(self, source: gs.Flow | gs.Service | Mirror, name: str, look: Look, color: int) -> None:
        self.name, self.look, self.color, self.visible = name, look, color, True
        trail = look.trail if isinstance(look.trail, int | None) else look.duration("trail")
        self._stale_after = None if look.stale_after is None else look.duration("stale_after")
        self._colors = Colors(look.color, look.colors) if look.color else None
        self._sizes = Ramp()
        self._drawn: tuple[list[Points] | None, Snapshot] = None, Snapshot({})
        new_positions = partial(Positions, look.duration("forget_after"), look.last, trail)
        new_scene = source.scene if isinstance(source, Mirror) else partial(WatchedScene, source)
        self.scene = new_scene(new_positions, Transitions(look.label))
        self.key = [self.scene.service.name, name]

    def points(self) -> list[Points]:
        """Return the points on show."""
        points = self.scene.points()
        return points if self.visible else []

    def snapshot(self, points: list[Points]) -> Snapshot:
        """Return these points with their symbols. A buffer is empty where all are alike in that respect."""
        if points != self._drawn[0]:
            self._drawn = points, self._symbols(points)
        content, buffers = self._drawn[1]
        stale = self._stale(points)
        about = {"key": self.key, "name": self.name, "visible": self.visible, "silence": self._silence()}
        return Snapshot(content | about, [*buffers, stale])

    def _symbols(self, points: list[Points]) -> Snapshot:
        look, events = self.look, [each.events for each in points]
        content: dict[str, Any] = {
            "groups": [[each.generation, len(each.ids)] for each in points],
            "tracked": any(each.definition.track_id for each in events),
            "color": self.color,
            "chosen": list(look.colors.values()),
            "radius": None if isinstance(look.size, str) else look.size,
            "legends": [],
        }
        colors = radii = headings = b""
        if points and self._colors:
            codes, legend = self._colors.of(events)
            colors = codes.tobytes()
            content["legends"].append([look.color, [{"color": color, "text": text} for color, text in legend]])
        if points and isinstance(look.size, str):
            steps, names = self._sizes.of(numbers_of(events, look.size))
            radii = (2 * _RADII[steps]).astype(np.uint8).tobytes()
            names += [(-1, "no value")] if (steps < 0).any() else []
            content["legends"].append([look.size, [{"radius": float(_RADII[n]), "text": text} for n, text in names]])
        if points and look.heading:
            degrees = numbers_of(events, look.heading)
            known = np.abs(degrees) <= 360  # AIS says 511 for none
            turns = np.round(np.where(known, degrees, 0) * (_HEADINGS / 360)) % _HEADINGS
            headings = np.where(known, turns, _NO_HEADING).astype(np.uint8).tobytes()
        firsts = np.cumsum([0, *map(len, events)]).tolist()
        shapes = [event_shapes.paths(each, first) for each, first in zip(points, firsts, strict=False)]
        trailed = points if look.trail else []
        buffers = [
            b"".join(mercator.packed(each.places) for each in points),
            b"".join(each.ids.astype("<u4").tobytes() for each in points),
            colors,
            radii,
            headings,
            b"".join(_trail_lengths(each) for each in trailed),
            b"".join(mercator.packed(each.trails.places) for each in trailed),
            b"".join(rows.astype("<u4").tobytes() for rows, _ in shapes),
            b"".join(places.astype("<f8").tobytes() for _, places in shapes),
        ]
        return Snapshot(content, buffers)

    def _stale(self, points: list[Points]) -> bytes:
        if self._stale_after is None or not points or (clock := self.scene.clock()) is None:
            return b""
        since = clock - int(self._stale_after.total_seconds() * 1e6)
        stale = np.concatenate([(each.events.clock < since) & bool(each.events.definition.track_id) for each in points])
        return stale.tobytes() if stale.any() else b""

    def _silence(self) -> str:
        given = self.look.stale_after
        return f"silent for over {given} s" if isinstance(given, int | float) else f"silent for over {given}"


def told_apart(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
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


def _trail_lengths(points: Points) -> bytes:
    """Tracks and trails are both in the order of their ids, so the lengths say whose each position is."""
    if not len(points.trails.ids):
        return bytes(4 * len(points.ids))
    return np.bincount(points.trails.ids, minlength=points.ids.max() + 1)[points.ids].astype("<u4").tobytes()
