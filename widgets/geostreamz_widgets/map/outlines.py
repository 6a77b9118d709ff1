"""Fences and backgrounds, as the browser draws them, and how many tracks each holds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import geostreamz as gs
from geostreamz.extension import FenceUse, Selection, Widening
from geostreamz_widgets.map import mercator
from geostreamz_widgets.map.data.contents import UsedFences
from geostreamz_widgets.map.data.positions import Points
from geostreamz_widgets.map.data.summaries import is_summary
from geostreamz_widgets.map.map_layer import track_ids

_KINDS = {"Point": "point", "LineString": "line", "Polygon": "area"}
_MANY_FENCES = 200
_CIRCLE_VERTICES = 64  # among many fences; true to a centimetre, a circle has hundreds
_SMALL_RADIUS = 100_000  # metres; such a circle is round on the map too


class _Outline(NamedTuple):
    """The outline of one fence."""

    shape: object
    """Held so that its id, by which the outline is found again, stays its own."""
    parts: list[Any]
    places: mercator.Floats


class Outlines:
    """The outlines of the selected fences, each once and as wide as any step takes it.

    Those that an edit left alone are taken from `earlier`.
    """

    def __init__(self, selections: Sequence[UsedFences], earlier: "Outlines | None" = None) -> None:
        self._known: dict[int, _Outline] = {}
        self._versions: list[tuple[Any, NDArray[np.int64]]] = []
        self._collections = list(dict.fromkeys(fences for fences, _ in selections))
        self._uses: list[FenceUse] = []
        self._counters: dict[tuple[int, gs.Definition], Selection] = {}
        shapes, places = [], []
        for fences in self._collections:
            uses = [use for selected, use in selections if selected is fences]
            within = max(use.within or 0 for use in uses)
            version = Widening(within).of(fences.current()) if within else fences.current()
            self._uses.append(FenceUse(match=next((use.match for use in uses if use.match), None)))
            masks = [version.matching(use.select or "*") for use in uses]
            positions = np.flatnonzero(np.any(masks, axis=0))
            self._versions.append((version, positions))
            outlines = self._outlines(version, positions, earlier._known if earlier else {})
            names = version.names.take(positions).to_pylist()
            shapes += [[name, outline.parts] for name, outline in zip(names, outlines, strict=True)]
            places += [outline.places for outline in outlines]
        self.drawing: dict[str, Any] = {}
        """For static/outlines.js. `places` holds x and y on the Mercator square as doubles. Each of `shapes`
        is a name and its parts, and a part is a kind and the number of places in each of its paths."""
        if shapes:
            joined = np.concatenate(places)
            self.drawing = {
                "shapes": shapes,
                "places": joined.astype("<f8").tobytes(),
                "extent": mercator.extent(joined),
            }

    def occupancy(self, shown: Sequence[Points]) -> NDArray[np.int64]:
        """Return how many points are in each fence. A track that is in several flows counts once."""
        tracks = [points for points in shown if not is_summary(points.events.definition)]
        batches = newest_of_each(tracks) if self.drawing else []
        counts = [np.zeros(len(version), np.int64) for version, _ in self._versions]
        for number, (version, positions) in enumerate(self._versions):
            for batch in batches if len(positions) else ():
                if (key := (number, batch.definition)) not in self._counters:
                    self._counters[key] = selection_for(version, self._uses[number], batch.definition)
                for events in batch.in_parts(self._counters[key].rows_at_once(len(batch))):
                    counts[number] += np.bincount(self._counters[key].locate(events)[1], minlength=len(version))
            counts[number] = counts[number][positions]
        return np.concatenate([np.empty(0, np.int64), *counts])

    def fence(self, number: int) -> tuple[gs.Geofences, Any, FenceUse] | None:
        """Return the collection of a fence that is drawn, that fence alone as a version of it, and how it is used."""
        for fences, (version, positions), use in zip(self._collections, self._versions, self._uses, strict=True):
            if 0 <= number < len(positions):
                return fences, version.take(positions[number : number + 1]), use
            number -= len(positions)
        return None

    def inactive(self, time: int) -> NDArray[np.int64]:
        """Return the numbers of the fences that are not active at `time`."""
        found, first = [np.empty(0, np.int64)], 0
        for version, positions in self._versions:
            if version.activity:
                found.append(first + np.flatnonzero(~version.activity.holds(positions, time)))
            first += len(positions)
        return np.concatenate(found)

    def _outlines(self, version: Any, positions: NDArray[np.int64], known: dict[int, _Outline]) -> list[_Outline]:
        keys = list(map(id, version.shapes[positions]))
        self._known |= {key: known[key] for key in keys if key in known}
        new = version.take(positions[np.array([key not in self._known for key in keys], bool)])
        features = gs.Geofences(new).to_geojson()["features"] if len(new) else []
        for shape, circle, feature in zip(new.shapes, new.circles, features, strict=True):
            parts = list(_parts(feature["geometry"]))
            if circle and circle.radius < _SMALL_RADIUS and len(parts) == 1 and len(version) > _MANY_FENCES:
                parts = [(kind, [ring[:: max(len(ring) // _CIRCLE_VERTICES, 1)]]) for kind, (ring, *_) in parts]
            x, y = np.concatenate([np.array(path, np.float64) for _, part in parts for path in part]).T[:2]
            lengths = [[kind, [len(path) for path in part]] for kind, part in parts]
            self._known[id(shape)] = _Outline(shape, lengths, mercator.project(x, y, mercator.WGS84))
        return [self._known[key] for key in keys]


def newest_of_each(shown: Sequence[Points]) -> list[gs.Batch]:
    """Return the events, less those whose track is also in another flow with a position that is no older."""
    tracked = [points for points in shown if points.events.definition.track_id]
    if len({points.origin for points in tracked}) == len(tracked):
        return [points.events for points in shown]
    frames = [pd.DataFrame({"origin": points.origin, "id": track_ids(points).to_pandas()}) for points in tracked]
    by_time = np.argsort(np.concatenate([points.events.time for points in tracked]), kind="stable")
    older = pd.concat(frames, ignore_index=True).iloc[by_time].duplicated(keep="last").sort_index().to_numpy()
    parts = np.split(older, np.cumsum([len(points.ids) for points in tracked])[:-1])
    newest = [points.events.filter(~part) for points, part in zip(tracked, parts, strict=True)]
    return newest + [points.events for points in shown if not points.events.definition.track_id]


def selection_for(version: Any, use: FenceUse, events: gs.Definition) -> Selection:
    """Return the means of finding events in fences. Events that lack a field to match are found in anyone's."""
    return Selection(version, use if all(name in events for name in (use.match or {}).values()) else FenceUse(), events)


def _parts(geometry: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for member in geometry.get("geometries", ()):
        yield from _parts(member)
    if coordinates := geometry.get("coordinates"):
        kind = _KINDS[geometry["type"].removeprefix("Multi")]
        for part in coordinates if geometry["type"].startswith("Multi") else [coordinates]:
            if part:
                yield kind, {"point": [[part]], "line": [part], "area": part}[kind]
