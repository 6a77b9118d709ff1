"""The geometry of a KML placemark."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from geostreamz.events.batch import Floats

_COLLECTIONS = {"Point": shapely.MultiPoint, "LineString": shapely.MultiLineString, "Polygon": shapely.MultiPolygon}
_LOOSE_COMMA = re.compile(r"\s+,\s*|,\s+")


def shape_of(placemark: Element) -> shapely.Geometry | None:
    """Return a placemark's shapes as one. A track is a line, a ring an area, and a model the point where it stands."""
    parts = [part for part in _parts(placemark) if not part.is_empty]
    if len(parts) < 2:
        return next(iter(parts), None)
    kinds = {part.geom_type for part in parts}
    return _COLLECTIONS[kinds.pop()](parts) if len(kinds) == 1 else shapely.GeometryCollection(parts)


def track_points(placemark: Element) -> Iterator[tuple[dict[str, Any], list[float] | None]]:
    """Yield the time and the other values of each point of a placemark's tracks, and its coordinates if it has any."""
    for track in placemark.iter("Track"):
        times, points = [(when.text or "").strip() or None for when in track.iterfind("when")], _coords(track)
        if times and len(times) != len(points):
            raise ValueError(f"a track has {len(times)} times for {len(points)} points")
        arrays = {
            name: [value.text for value in array.iterfind("value")]
            for array in track.iter("SimpleArrayData")
            if (name := array.get("name"))
        } | {"time": times}
        for row, point in enumerate(points):
            yield {name: values[row] for name, values in arrays.items() if row < len(values)}, point or None


def _parts(parent: Element) -> Iterator[shapely.Geometry]:
    for element in parent:
        match element.tag:
            case "MultiGeometry" | "MultiTrack":
                yield from _parts(element)
            case "Point" | "LineString":
                yield _line(_vertices(element))
            case "Track":
                yield _line(_as_array([point for point in _coords(element) if point]))
            case "LinearRing":
                yield shapely.Polygon(_vertices(element))
            case "Polygon":
                holes = [_vertices(ring) for ring in element.iterfind("innerBoundaryIs/LinearRing")]
                for shell in element.iterfind("outerBoundaryIs/LinearRing"):
                    yield shapely.Polygon(_vertices(shell), [hole for hole in holes if len(hole)])
            case "Model":
                for place in element.iterfind("Location"):
                    yield shapely.Point([float(place.findtext(axis) or "") for axis in ("longitude", "latitude")])


def _line(vertices: Floats) -> shapely.Geometry:
    return shapely.Point(vertices[0]) if len(vertices) == 1 else shapely.LineString(vertices)


def _coords(track: Element) -> list[list[float]]:
    return [list(map(float, (coord.text or "").replace(",", " ").split())) for coord in track.iterfind("coord")]


def _vertices(element: Element) -> Floats:
    tuples = _LOOSE_COMMA.sub(",", element.findtext("coordinates") or "").split()
    return _as_array([vertex.rstrip(",").split(",") for vertex in tuples])


def _as_array(vertices: list[list[Any]]) -> Floats:
    """Return the vertices, with heights only if all have one."""
    sizes = set(map(len, vertices))
    if not sizes <= {2, 3}:
        raise ValueError("each should be longitude,latitude or longitude,latitude,height")
    return np.array([vertex[:2] for vertex in vertices] if len(sizes) > 1 else vertices or np.empty((0, 2)), np.float64)
