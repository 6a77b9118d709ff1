"""Geometry and spatial references as the ArcGIS REST API spells them."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import shapely

from geostreamz.events.columns import quoted
from geostreamz.events.field import crs_name
from geostreamz.messages import Error

_WEB_MERCATOR = "EPSG:3857"
_WEB_MERCATOR_CODES = (102100, 102113, 900913, 3785)
_GEOMETRY_TYPES = {
    "x": "esriGeometryPoint",
    "points": "esriGeometryMultipoint",
    "paths": "esriGeometryPolyline",
    "rings": "esriGeometryPolygon",
}


def crs_from_esri(reference: Any) -> str | None:
    """Return the CRS that a ``spatialReference`` names, or None if it is absent or empty.

    Examples
    --------
    >>> crs_from_esri({"wkid": 102100})
    'EPSG:3857'
    """
    if reference is None:
        return None
    stated = reference if isinstance(reference, Mapping) else {"wkid": reference}
    names = [str(stated[key]).removesuffix(".0") for key in ("latestWkid", "wkid", "wkt2", "wkt") if stated.get(key)]
    for name in names:
        if crs := _known_crs(name):
            return crs
    if names:
        raise Error(f"the spatial reference {quoted(reference)} is not a known CRS.")
    return None


@lru_cache(maxsize=256)
def _known_crs(name: str) -> str | None:
    if name in map(str, _WEB_MERCATOR_CODES):
        return _WEB_MERCATOR
    for spelling in (f"EPSG:{name}", f"ESRI:{name}") if name.isdigit() else (name,):
        with suppress(Error):
            found = crs_name(spelling)
            # Esri has codes and WKT of its own for many a CRS that EPSG has too.
            code = None if found.startswith("EPSG:") else pyproj.CRS(found).to_epsg(min_confidence=90)
            return f"EPSG:{code}" if code else found
    return None


def crs_to_esri(crs: str) -> dict[str, Any]:
    """Return the ``spatialReference`` of a CRS."""
    name = crs_name(crs)
    authority, _, code = name.partition(":")
    if name == _WEB_MERCATOR:
        return {"wkid": 102100, "latestWkid": 3857}
    if authority in ("EPSG", "ESRI") and code.isdigit():
        return {"wkid": int(code)}
    return {"wkt": pyproj.CRS(name).to_wkt("WKT1_ESRI")}


def shape_from_esri(geometry: Any, *, has_z: bool = False, has_m: bool = False) -> shapely.Geometry | None:
    """Return an Esri geometry as a shapely one, or None if it is absent or empty. M values are left out.

    `has_z` and `has_m` are what the feature set says, and the geometry's own word counts for more.
    Its ``spatialReference`` is for the caller to check.
    """
    if geometry is None or geometry == {}:
        return None
    try:
        measured = geometry.get("hasM", has_m) and not geometry.get("hasZ", has_z)
        return _shape(geometry, 2 if measured else 3)
    except Error:
        raise
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError, shapely.errors.ShapelyError):
        raise Error(f"{quoted(geometry)} is not an Esri geometry.") from None


def _shape(geometry: Mapping[str, Any], axes: int) -> shapely.Geometry | None:
    if "curveRings" in geometry or "curvePaths" in geometry:
        raise Error("the geometry has true curves. Ask for it with returnTrueCurves=false.")
    if "x" in geometry:
        if geometry["x"] in (None, "NaN"):
            return None
        return shapely.Point(_vertices([[geometry["x"], geometry["y"], geometry.get("z")]], 3)[0])
    if "xmin" in geometry:
        if geometry["xmin"] in (None, "NaN"):
            return None
        return shapely.box(*_vertices([[geometry[f"x{end}"], geometry[f"y{end}"]] for end in ("min", "max")], 2).flat)
    if "points" in geometry:
        return shapely.multipoints(_vertices(geometry["points"], axes)) if geometry["points"] else None
    if not geometry.keys() - {"spatialReference", "hasZ", "hasM"}:
        return None
    parts = [_vertices(part, axes) for part in geometry["paths" if "paths" in geometry else "rings"] if part]
    if not parts:
        return None
    parts = [part[:, : min(other.shape[1] for other in parts)] for part in parts] if axes == 3 else parts
    if "paths" in geometry:
        return shapely.LineString(parts[0]) if len(parts) == 1 else shapely.MultiLineString(parts)
    return _polygon(np.array([shapely.LinearRing(part) for part in parts]))


def _vertices(points: Any, axes: int) -> Any:
    vertices = np.array([[*point[:axes], None][:3] for point in points if isinstance(point, list | tuple)], np.float64)
    if len(vertices) != len(points) or not np.isfinite(vertices[:, :2]).all():
        raise ValueError
    return vertices if vertices.shape[1] == 3 and np.isfinite(vertices[:, 2]).all() else vertices[:, :2]


def _polygon(rings: Any) -> shapely.Geometry:
    """Sort a flat list of rings into shells and holes by how they nest, since not every writer winds them right."""
    areas = shapely.polygons(rings)
    if len(rings) == 1:
        return areas[0]
    sizes, anticlockwise = shapely.area(areas), shapely.is_ccw(rings)
    around, within = shapely.STRtree(shapely.point_on_surface(areas)).query(areas, "contains")
    larger = sizes[around] > sizes[within]
    around, within = around[larger], within[larger]
    # A generalised hole may poke out of its shell, but two shells that overlap stay shells.
    nested = anticlockwise[around] != anticlockwise[within]
    nested[~nested] = shapely.covers(areas[around[~nested]], areas[within[~nested]])
    order = np.argsort(-sizes[around[nested]], kind="stable")
    parents = dict(zip(within[nested][order].tolist(), around[nested][order].tolist(), strict=True))
    holes: dict[int, list[Any]] = {}
    for ring in np.argsort(-sizes, kind="stable").tolist():
        if parents.get(ring) in holes:
            holes[parents[ring]].append(rings[ring])
        else:
            holes[ring] = []
    polygons = [shapely.Polygon(rings[shell], holes[shell]) for shell in sorted(holes)]
    return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)


def shape_to_esri(shape: shapely.Geometry | None) -> dict[str, Any] | None:
    """Return a shapely geometry as an Esri one with no ``spatialReference``, or None if it is absent or empty.

    Shells run clockwise and holes the other way. Esri has no mixed collection, so one keeps its parts of the
    highest dimension.
    """
    if shape is None or shape.is_empty:
        return None

    def vertices(part: Any) -> Any:
        return np.nan_to_num(shapely.get_coordinates(part, include_z=shape.has_z)).tolist()

    if shape.geom_type == "Point":
        return dict(zip("xyz", vertices(shape)[0], strict=False))
    parts = shapely.get_parts(shape)
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    parts = parts[~shapely.is_empty(parts)]
    dimension = shapely.get_dimensions(parts).max()
    parts = parts[shapely.get_dimensions(parts) == dimension]
    geometry: dict[str, Any] = {"hasZ": True} if shape.has_z else {}
    if dimension == 0:
        return geometry | {"points": vertices(parts)}
    if dimension == 1:
        return geometry | {"paths": [vertices(part) for part in parts]}
    rings = shapely.get_rings(shapely.orient_polygons(parts, exterior_cw=True))
    return geometry | {"rings": [vertices(ring) for ring in rings]}


def esri_geometry_type(geometry: Mapping[str, Any]) -> str:
    """Return the ``geometryType`` of what `shape_to_esri` gave."""
    return next(name for key, name in _GEOMETRY_TYPES.items() if key in geometry)
