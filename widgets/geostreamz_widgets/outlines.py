"""Fences and backgrounds, as the browser draws them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import geostreamz as gs
from geostreamz_widgets import mercator

_KINDS = {"Point": "point", "LineString": "line", "Polygon": "area"}


def outlines(selections: Sequence[tuple[gs.Geofences, str | None]]) -> dict[str, Any]:
    """Return each selected fence once. static/outlines.js reads the result.

    `places` holds x and y on the Mercator square as doubles. Each of `shapes` is a name and its
    parts, and a part is a kind and the number of places in each of its paths.
    """
    features = {}
    for fences, pattern in dict.fromkeys(selections):
        for feature in (fences.select(pattern) if pattern else fences).to_geojson()["features"]:
            features[id(fences), feature["properties"]["category"], feature["properties"]["name"]] = feature["geometry"]
    shapes, paths = [], []
    for (_, _, name), geometry in features.items():
        parts = list(_parts(geometry))
        shapes.append([name, [[kind, [len(path) for path in part]] for kind, part in parts]])
        paths += [np.array(path, np.float64)[:, :2] for _, part in parts for path in part]
    if not paths:
        return {}
    x, y = np.concatenate(paths).T
    places = mercator.project(x, y, mercator.WGS84)
    return {"shapes": shapes, "places": places.astype("<f8").tobytes(), "extent": mercator.extent(places)}


def _parts(geometry: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for member in geometry.get("geometries", ()):
        yield from _parts(member)
    if coordinates := geometry.get("coordinates"):
        kind = _KINDS[geometry["type"].removeprefix("Multi")]
        for part in coordinates if geometry["type"].startswith("Multi") else [coordinates]:
            if part:
                yield kind, {"point": [[part]], "line": [part], "area": part}[kind]
