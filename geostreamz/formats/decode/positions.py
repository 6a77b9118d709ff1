"""Checks that coordinates fit their CRS, for one record and for a source as a whole."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from geostreamz.events.batch import Floats, points_of
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.chunks import Column, convert_raw
from geostreamz.messages import Error

_ROUNDING = 1e-9  # degrees; published outlines reach 180.00000000000006


@lru_cache(maxsize=256)
def _crs(name: str) -> pyproj.CRS:
    return pyproj.CRS(name)


@lru_cache(maxsize=256)
def _half_turn(name: str) -> float | None:
    crs = _crs(name)
    return round(np.pi / crs.axis_info[0].unit_conversion_factor, 6) if crs.is_geographic else None


def _farthest(data: pa.RecordBatch, definition: Definition) -> tuple[Floats, Floats]:
    """Return the x and y of each row that lie farthest from zero."""
    if definition.has_points:
        return points_of(data, definition)
    west, south, east, north = shapely.bounds(as_shapes(data.column(definition.geometry))).T
    return np.where(-west > east, west, east), np.where(-south > north, south, north)


def off_the_globe(data: pa.RecordBatch, definition: Definition) -> Problems:
    """Return the rows whose longitude or latitude does not exist."""
    half_turn = _half_turn(definition.crs) if definition.crs else None
    if half_turn is None:
        return NO_PROBLEMS
    x, y = _farthest(data, definition)
    most_x, most_y = half_turn + _ROUNDING, half_turn / 2 + _ROUNDING
    rows = np.flatnonzero((np.abs(x) > most_x) | (np.abs(y) > most_y))
    x_name, y_name = (definition.geometry_fields * 2)[:2]

    def reason(x: float, y: float) -> str:
        if abs(x) > most_x:
            return f"{x_name}: the longitude {x:.12g} is beyond {half_turn:g}."
        swapped = " Are x and y swapped?" if abs(x) <= most_y and abs(y) <= most_x else ""
        return f"{y_name}: the latitude {y:.12g} is beyond {half_turn / 2:g}.{swapped}"

    return Problems(rows, [reason(x[row], y[row]) for row in rows])


def check_crs(columns: Mapping[str, Column], definition: Definition) -> None:
    """Refuse a CRS that none of the sampled positions can be in. `columns` are raw, by field."""
    names = list(definition.geometry_fields[:2])
    if definition.crs is None or any(name not in columns for name in names):
        return
    located = definition.keeping(names)
    arrays = [convert_raw(columns[name], definition[name])[0] for name in names]
    x, y = _farthest(pa.RecordBatch.from_arrays(arrays, schema=located.arrow_schema), located)
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    if not len(x):
        return
    crs = _crs(definition.crs)
    start = f"the coordinates in {' and '.join(map(repr, names))}, such as ({x[0]:.12g}, {y[0]:.12g}),"
    label = crs.name if len(definition.crs) > 40 else f"{definition.crs} ({crs.name})"
    if crs.is_geographic:
        if (np.maximum(np.abs(x), np.abs(y)) > 360).all():
            raise Error(f"{start} are not degrees, but the CRS is {label}. Set 'crs' to the one they are in.")
    elif _look_like_degrees(x, y):
        raise Error(f"{start} look like degrees, but the CRS is {label}. Set 'crs' to {WGS84!r}.")


def _look_like_degrees(x: Floats, y: Floats) -> bool:
    # A real position now and then ends in zeros, so most of them are enough.
    precise = (np.round(x, 2) != x) | (np.round(y, 2) != y)
    return bool((np.abs(x) <= 180).all() and (np.abs(y) <= 90).all() and precise.mean() >= 0.5)


def geometry_column(data: pa.RecordBatch, definition: Definition) -> pa.Array:
    """Return the geometry role as one column, of points or of WKB."""
    names = definition.geometry_fields
    if isinstance(definition.geometry, str):
        return data.column(names[0])
    axes = [data.column(name).cast(pa.float64(), safe=False) for name in names]
    return pa.StructArray.from_arrays(axes, list("xyz"[: len(axes)]))
