"""The shapes that movers are given, in whichever way they were written."""

import os
import re
from typing import Annotated, Any, TypeAlias

import numpy as np
import shapely
from pydantic import PlainValidator

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.field import WGS84
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.geo.linework import simple_parts, spread
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.resources.fence_sources import FenceSource

ShapeSource: TypeAlias = Geofences | Location | shapely.Geometry | tuple[float, ...]
_WKT = re.compile(r"\s*((MULTI)?(POINT|LINESTRING|POLYGON)|LINEARRING|GEOMETRYCOLLECTION)\s*(Z\s*)?\(", re.IGNORECASE)


def _given(value: Any) -> ShapeSource | None:
    if isinstance(value, str) and _WKT.match(value):
        try:
            return shapely.from_wkt(value)
        except shapely.errors.ShapelyError as error:
            raise Error(f"{value[:60]!r} is not WKT ({error}).") from None
    if isinstance(value, Geofences | shapely.Geometry | None):
        return value
    if isinstance(value, str | os.PathLike):
        return Location.of(value)
    try:
        west, south, east, north = map(float, value)
    except (TypeError, ValueError):
        raise Error(
            f"give geofences, a shapely geometry, a file or a box [west, south, east, north], not {value!r:.60}."
        ) from None
    if not (abs(west) <= 180 and abs(east) <= 180 and (east - west) and -90 <= south < north <= 90):
        raise Error(f"a box is [west, south, east, north] in degrees, and {value!r:.60} is not.")
    return west, south, east, north


Places = Annotated[ShapeSource | None, PlainValidator(_given, json_schema_input_type=str | list[float] | None)]


def is_unread(given: ShapeSource) -> bool:
    """Tell whether the shapes are on another system, and a service has only declared them."""
    if isinstance(given, Location):
        return given.is_url
    origin = given.origin if isinstance(given, Geofences) and not len(given) else None
    return isinstance(origin, FenceSource) and origin.is_remote


def shapes_of(given: ShapeSource) -> Shapes:
    """Return the shapes as they are now, in degrees, and cut at the antimeridian."""
    if isinstance(given, tuple):
        west, south, east, north = given
        sides = [(west, east)] if west < east else [(west, 180), (-180, east)]
        return np.array([shapely.union_all([shapely.box(left, south, right, north) for left, right in sides])])
    if isinstance(given, Location):
        given = Geofences.read(given)
    elif not isinstance(given, Geofences):
        given = Geofences(list(shapely.get_parts(given)))
    elif is_unread(given):
        assert isinstance(given.origin, FenceSource)
        given = given.origin.load()
    fences = given.current()
    return transform_shapes(fences.shapes, fences.crs, WGS84)


def parts_of(shapes: Shapes, dimension: int) -> Shapes:
    """Return the lines (1) or the polygons (2) among some shapes."""
    parts, _ = simple_parts(shapes)
    parts = parts[(shapely.get_dimensions(parts) == dimension) & (shapely.length(parts) > 0)]
    if not len(parts):
        raise Error(f"it needs {'lines' if dimension == 1 else 'polygons'}, and holds none.")
    return np.asarray(parts)


def points_in(polygons: Shapes, owners: Integers, random: np.random.Generator) -> Floats:
    """Return a point in each of `owners`, which are positions in `polygons`, spread evenly over the ground."""
    used, owners = np.unique(owners, return_inverse=True)
    triangles, polygon = shapely.get_parts(shapely.constrained_delaunay_triangles(polygons[used]), return_index=True)
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3]
    weights = shapely.area(triangles) * np.cos(np.radians(corners[:, :, 1].mean(axis=1)))
    counts = np.bincount(polygon)
    # The shares of polygon n's triangles add up from n to n + 1.
    shares = np.cumsum(weights / np.bincount(polygon, weights)[spread(counts)[0]])
    lasts = (np.cumsum(counts) - 1)[owners]
    chosen = np.searchsorted(shares, owners + random.random(len(owners))).clip(lasts - counts[owners] + 1, lasts)
    return np.asarray(np.einsum("nc,nca->na", random.dirichlet([1, 1, 1], len(owners)), corners[chosen]))
