"""Arrays of shapes, taken apart into their parts, lines and edges."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import GeometryType

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes

Redraw = Callable[[Floats, Integers], tuple[Floats, Integers]]
"""From vertices and the number of each one's line to new vertices and their lines."""

_BUILDERS = {
    GeometryType.POINT: shapely.points,
    GeometryType.LINESTRING: shapely.linestrings,
    GeometryType.LINEARRING: shapely.linearrings,
    GeometryType.POLYGON: shapely.polygons,
    GeometryType.MULTIPOINT: shapely.multipoints,
    GeometryType.MULTILINESTRING: shapely.multilinestrings,
    GeometryType.MULTIPOLYGON: shapely.multipolygons,
    GeometryType.GEOMETRYCOLLECTION: shapely.geometrycollections,
}


def object_array(values: Iterable[Any]) -> NDArray[np.object_]:
    """Return a new array with one element for each value, also where the values are tuples."""
    return values.astype(object) if isinstance(values, np.ndarray) else np.fromiter(values, object)


def spread(counts: Integers, starts: Integers | int = 0) -> tuple[Integers, Integers]:
    """Number the members of groups of the given sizes, from `starts`. Return the group and the number of each.

    Examples
    --------
    >>> spread(np.array([2, 0, 3]))
    (array([0, 0, 2, 2, 2]), array([0, 1, 0, 1, 2]))
    """
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) + (starts - np.cumsum(counts) + counts)[group]


def divided(vertices: Floats, pieces: Integers) -> tuple[Floats, Integers, Integers]:
    """Return the vertices of edges cut in equal pieces, the old vertex that each follows, and which are new."""
    edge, piece = spread(pieces)
    result, new = vertices[edge], np.flatnonzero(piece)
    result[new] += (vertices[edge[new] + 1] - result[new]) * (piece[new] / pieces[edge[new]])[:, None]
    return result, edge, new


def simple_parts(shapes: Shapes) -> tuple[Shapes, Integers]:
    """Return the points, lines and polygons that the shapes hold, and the shape of each."""
    owners = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, within = shapely.get_parts(shapes, return_index=True)
        owners = owners[within]
    present = shapely.get_num_coordinates(shapes) > 0
    return shapes[present], owners[present]


def edges(parts: Shapes) -> tuple[Floats, Floats, Integers]:
    """Return the start, the end and the part of every edge. A point is an edge of no length."""
    holed = shapely.get_num_interior_rings(parts) > 0
    rings, polygons = shapely.get_rings(parts[holed], return_index=True)
    owners = np.concatenate([np.flatnonzero(~holed), np.flatnonzero(holed)[polygons]])
    vertices, line = shapely.get_coordinates(np.concatenate([parts[~holed], rings]), return_index=True)
    joined = np.flatnonzero(line[1:] == line[:-1])
    alone = np.flatnonzero(np.bincount(line)[line] == 1)
    first, second = np.concatenate([joined, alone]), np.concatenate([joined + 1, alone])
    return vertices[first], vertices[second], owners[line[first]]


def all_finite(shapes: Shapes) -> Flags:
    """Tell for each shape whether every x and y of it is a finite number."""
    return all_vertices(shapes, np.isfinite)


def all_vertices(shapes: Shapes, test: Callable[[Floats], Flags]) -> Flags:
    """Tell for each shape whether every x and y of it passes a test, which is given rows of both."""
    passed = np.ones(len(shapes), bool)
    if len(failed := np.flatnonzero(~test(shapely.get_coordinates(shapes)))):
        passed[np.searchsorted(np.cumsum(shapely.get_num_coordinates(shapes)), failed // 2, "right")] = False
    return passed


def made_valid(shapes: Shapes) -> Shapes:
    """Return valid shapes that cover what the given ones do, overlaps included."""
    # The first method can leave a ring that retraces itself invalid. The second spares valid shapes.
    valid: Shapes = shapely.make_valid(shapely.make_valid(shapes, method="structure"), method="linework")
    return valid


def mended(shapes: Shapes) -> Shapes:
    """Return the shapes, with the invalid ones made valid."""
    shapes = shapes.copy()
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = made_valid(shapes[invalid])
    return shapes


def redraw(shapes: Shapes, change: Redraw) -> Shapes:
    """Return the shapes with each line, ring and point passed through `change`."""
    result = shapes.copy()
    kinds = np.where(shapely.is_empty(shapes), GeometryType.MISSING, shapely.get_type_id(shapes))
    has_z = shapely.has_z(shapes)
    for kind, build in _BUILDERS.items():
        for with_z in (False, True):
            chosen = (kinds == kind) & (has_z == with_z)
            if not chosen.any():
                continue
            if kind < GeometryType.POLYGON:
                vertices, line = shapely.get_coordinates(shapes[chosen], include_z=with_z, return_index=True)
                vertices, line = change(vertices, line)
                result[chosen] = build(vertices, indices=line)
            else:
                take_apart = shapely.get_rings if kind == GeometryType.POLYGON else shapely.get_parts
                members, owners = take_apart(shapes[chosen], return_index=True)
                result[chosen] = build(redraw(members, change), indices=owners)
    return result
