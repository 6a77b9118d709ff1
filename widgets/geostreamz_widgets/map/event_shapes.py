"""Events that are lines or areas, as `readShapes` in static/outlines.js takes them."""

import numpy as np
import shapely
from numpy.typing import NDArray

from geostreamz_widgets.map import mercator
from geostreamz_widgets.map.data.positions import Points

_MOST_VERTICES = 200_000  # of a flow in one frame; its older events show as points


def paths(points: Points, first: int) -> tuple[NDArray[np.int64], mercator.Floats]:
    """Return a row for each path, and the places of all of them.

    A row is the event's number from `first`, the number of places, and the path's kind: 0 for a
    point, 1 for a line, 2 for the outside of an area and 3 for a hole in it.
    """
    definition = points.events.definition
    if definition.has_points:
        return np.empty((0, 3), np.int64), np.empty((0, 2))
    shapes = points.events.shapes()
    newest = np.argsort(-points.events.time, kind="stable")
    fitting = newest[np.cumsum(shapely.get_num_coordinates(shapes)[newest]) <= _MOST_VERTICES]
    events = np.sort(fitting[shapely.get_type_id(shapes[fitting]) > shapely.GeometryType.POINT])
    parts = shapes[events]
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, whose = shapely.get_parts(parts, return_index=True)
        events = events[whose]
    kinds = shapely.get_dimensions(parts)
    rings, whose = shapely.get_rings(parts, return_index=True)
    lines = np.concatenate([rings, parts[kinds < 2]])
    events = np.concatenate([events[whose], events[kinds < 2]])
    kinds = np.concatenate([np.where(np.diff(whose, prepend=-1) > 0, 2, 3), kinds[kinds < 2]])
    x, y = shapely.get_coordinates(lines).T
    places = mercator.project(x, y, definition.crs or mercator.WGS84)
    return np.column_stack([first + events, shapely.get_num_coordinates(lines), kinds]), places
