"""Shapes as users give them, made into valid, flat fences."""

from collections.abc import Sequence

import numpy as np
import shapely

from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.crs import describe, is_geographic, transform_shapes
from geostreamz.geo.linework import all_finite, made_valid, object_array, simple_parts
from geostreamz.messages import Error

_MOST_NAMES_LISTED = 20


def listed(names: Sequence[str], chosen: Flags) -> str:
    """Return the chosen names as a short list for a message."""
    distinct = list(dict.fromkeys(names[position] for position in np.flatnonzero(chosen).tolist()))
    more = len(distinct) - _MOST_NAMES_LISTED
    return ", ".join(map(repr, distinct[:_MOST_NAMES_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def repair(shapes: Shapes, names: Sequence[str], source: str, target: str) -> tuple[Shapes, list[str]]:
    """Return valid shapes in `target` for shapes in `source`, and notices of what that took."""
    notices = []
    shapes = shapely.force_2d(shapes)
    rings = shapely.get_type_id(shapes) == shapely.GeometryType.LINEARRING
    shapes[rings] = object_array(shapely.LineString(ring) for ring in shapes[rings])
    if not (finite := all_finite(shapes)).all():
        raise Error(f"the shape of {listed(names, ~finite)} has a coordinate that is not a finite number.")
    if is_geographic(source):
        _check_degrees(shapes, names, source)
        if (crossing := antimeridian.crosses(shapes)).any():
            shapes = antimeridian.cut(shapes)
            notices.append(
                f"taken to cross the antimeridian, and cut there: {listed(names, crossing)}. "
                "To go the long way round, keep each edge within 180 degrees of longitude."
            )
    if (invalid := ~shapely.is_valid(shapes)).any():
        reason = shapely.is_valid_reason(shapes[invalid][0])
        notices.append(f"repaired the invalid shape of {listed(names, invalid)} ({reason}).")
        shapes[invalid] = made_valid(shapes[invalid])
    if source != target:
        shapes = transform_shapes(shapes, source, target)
        if not (finite := all_finite(shapes)).all():
            raise Error(
                f"{listed(names, ~finite)} cannot be transformed from {describe(source)} to the fences' "
                f"{describe(target)}. Check its coordinates and its 'crs'."
            )
        invalid = ~shapely.is_valid(shapes)
        shapes[invalid] = made_valid(shapes[invalid])
    return _settled(shapes, target), notices


def join(shapes: Shapes, crs: str) -> shapely.Geometry:
    """Return one valid shape that covers several. Parts that stand apart keep their exact vertices."""
    parts, _ = simple_parts(shapes)
    polygons = (shapely.get_dimensions(parts) == 2).all()
    if polygons and (whole := shapely.multipolygons(parts)).is_valid:
        return whole
    return _settled(object_array([shapely.union_all(parts)]), crs)[0]


def _settled(shapes: Shapes, crs: str) -> Shapes:
    """Shorten long edges that an overlay has parted from the antimeridian, lest they read as crossing."""
    if is_geographic(crs):
        long = antimeridian.crosses(shapes)
        shapes[long] = shapely.segmentize(shapes[long], 180)
    return shapes


def _check_degrees(shapes: Shapes, names: Sequence[str], crs: str) -> None:
    beyond = (np.abs(shapely.bounds(shapes)) > np.array([360, 90, 360, 90]) + antimeridian.SLACK).any(axis=1)
    if beyond.any():
        first = int(np.argmax(beyond))
        vertices = shapely.get_coordinates(shapes[first])
        x, y = vertices[np.argmax((np.abs(vertices) / [360, 90]).max(axis=1))]
        swapped = ", or put longitude first if x and y are swapped" if abs(x) <= 90 and abs(y) <= 180 else ""
        raise Error(
            f"the fence {names[first]!r} has the point ({x:.10g}, {y:.10g}), which cannot be degrees in "
            f"{describe(crs)}. Give the 'crs' that its coordinates are in{swapped}."
        )
