"""One fence's shape, as static/fence_drawing.js edits it: in longitude and latitude, vertex for vertex."""

from typing import Any

import numpy as np
import pyproj
import shapely

from geostreamz_widgets.map.mercator import WGS84, Floats

_MOST_VERTICES = 10_000  # each gets a handle in the browser


def editable(fence: Any, crs: str) -> dict[str, Any]:
    """Return a fence's `bounds`, with its `circle` or its `polygons`, or else why it is `fixed`."""
    shape = shapely.transform(fence.shape, lambda places: _moved(places, crs, WGS84))
    found: dict[str, Any] = {"bounds": list(shape.bounds)}
    if fence.circle:
        return found | {"circle": list(fence.circle)}
    if shape.geom_type not in ("Polygon", "MultiPolygon"):
        return found | {"fixed": "Only areas can be reshaped here."}
    if shapely.get_num_coordinates(shape) > _MOST_VERTICES:
        return found | {"fixed": f"A fence of more than {_MOST_VERTICES:,} vertices cannot be reshaped here."}
    polygons = [
        [shapely.get_coordinates(ring)[:-1].tolist() for ring in shapely.get_rings(part)]
        for part in shapely.get_parts(shape)
    ]
    return found | {"polygons": polygons, "rectangle": _is_rectangle(shape)}


def drawn(polygons: list[Any]) -> shapely.Geometry:
    """Return what was drawn, in whichever copy of the world, as a shape in degrees."""
    shape = _joined(polygons)
    west, _, east, _ = shape.bounds
    shape = shapely.transform(shape, lambda places: places - [360 * np.floor((west + 180) / 360), 0])
    # An edge of more than 180 degrees would be taken to go the other way round.
    return shapely.segmentize(shape, 90) if east - west > 180 else shape


def reshaped(polygons: list[Any], old: shapely.Geometry, crs: str) -> shapely.Geometry:
    """Return an edited shape in `crs`. The vertices of `old` that were left alone stay exactly as they were."""
    if crs == WGS84:
        return drawn(polygons)
    before = shapely.get_coordinates(old)
    kept = dict(zip(map(tuple, _moved(before, crs, WGS84).tolist()), before.tolist(), strict=True))

    def back(places: Floats) -> Floats:
        pairs = zip(places.tolist(), _moved(places, WGS84, crs).tolist(), strict=True)
        return np.array([kept.get(tuple(place), moved) for place, moved in pairs])

    return shapely.transform(_joined(polygons), back)


def kind(shape: shapely.Geometry, circle: Any) -> str:
    """Return a word for a fence's shape.

    >>> kind(shapely.box(0, 0, 2, 1), None)
    'rectangle'
    """
    if circle:
        return "circle"
    return "rectangle" if _is_rectangle(shape) else ["point", "line", "polygon"][shapely.get_dimensions(shape)]


def _is_rectangle(shape: shapely.Geometry) -> bool:
    return bool(shapely.get_num_coordinates(shape) == 5 and shape.equals(shape.envelope))


def _joined(polygons: list[Any]) -> shapely.Geometry:
    parts = [shapely.Polygon(shell, holes) for shell, *holes in polygons]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def _moved(places: Floats, source: str, target: str) -> Floats:
    if source == target:
        return places
    return np.column_stack(pyproj.Transformer.from_crs(source, target, always_xy=True).transform(*places.T))
