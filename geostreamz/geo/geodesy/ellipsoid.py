"""Distances and directions between points, on the WGS 84 ellipsoid. Places are longitude and latitude."""

import ctypes
import math
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pyproj

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats

ELLIPSOID = pyproj.Geod(ellps="WGS84")
MOST_METRES_PER_DEGREE = 111_700
_A, _B, _ES = ELLIPSOID.a, ELLIPSOID.b, ELLIPSOID.es
_LEAST_RADIUS = _B**2 / _A  # of curvature: north to south, at the equator
_ROUNDING = 1e-6  # metres
MEAN_RADIUS, _FLAT_METRES = (2 * _A + _B) / 3, 5_000

Values = TypeVar("Values", float, Floats)


def between(x: Floats, y: Floats, to_x: Floats, to_y: Floats) -> tuple[Floats, Floats]:
    """Return the metres from each point to another, and the bearing at the first: 0 is north, 90 is east.

    Both are NaN where a point is missing. The bearing is NaN between equal points.

    >>> metres, bearing = between(*np.array([[0.0], [0.0], [1.0], [0.0]]))
    >>> metres.round().tolist(), bearing.tolist()
    ([111319.0], [90.0])
    """
    # pyproj would take an array of one for a number, which numpy warns against.
    places: list[Any] = [values.tolist() if len(values) == 1 else values for values in (x, y, to_x, to_y)]
    bearings, _, metres = map(np.asarray, ELLIPSOID.inv(*places))
    return metres, np.where(metres > 0, bearings % 360 % 360, np.nan)


def onward(x: Floats, y: Floats, bearings: Floats, metres: Floats) -> tuple[Floats, Floats]:
    """Return where each point comes to after so many metres, setting out on a bearing."""
    given: list[Any] = [values.tolist() if len(values) == 1 else values for values in (x, y, bearings, metres)]
    to_x, to_y, _ = map(np.asarray, ELLIPSOID.fwd(*given))
    return to_x, to_y


@for_loops
def from_centre(x: Values, y: Values) -> tuple[Values, Values, Values]:
    """Return each point's x, y and z in metres from the centre of the earth."""
    longitude, latitude = np.radians(x), np.radians(y)
    sine = np.sin(latitude)
    radius = _A / np.sqrt(1 - _ES * sine**2)
    from_axis = radius * np.cos(latitude)
    return from_axis * np.cos(longitude), from_axis * np.sin(longitude), radius * (1 - _ES) * sine


@for_loops
def on_surface(x: Values, y: Values, z: Values) -> tuple[Values, Values, Values]:
    """Return the points of the ellipsoid that lie under or over some points in space."""
    scale = np.sqrt((x * x + y * y) / _A**2 + z * z / _B**2)
    return x / scale, y / scale, z / scale


@for_loops
def in_degrees(x: Values, y: Values, z: Values) -> tuple[Values, Values]:
    """Undo `from_centre`."""
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, (1 - _ES) * np.hypot(x, y)))


@for_loops
def metres_between(one: Any, other: Any) -> float:
    """Return the way between two records with x, y and z from the centre. Up to 1,000 km, it is true to 20 m."""
    x, y, z = one["x"] - other["x"], one["y"] - other["y"], one["z"] - other["z"]
    chord = math.sqrt(x * x + y * y + z * z)
    return chord if chord < _FLAT_METRES else 2 * MEAN_RADIUS * math.asin(min(chord / 2 / MEAN_RADIUS, 1.0))


def geodesic(x: float, y: float, to_x: float, to_y: float) -> float:
    """Return the metres between two points."""
    return float(ELLIPSOID.inv(x, y, to_x, to_y)[2])


GEODESIC = ctypes.CFUNCTYPE(*[ctypes.c_double] * 5)(geodesic)
"""`geodesic`, as a function that compiled code can be given."""


@for_loops
def judge_chord(one: tuple[float, float, float], other: tuple[float, float, float], limit: float) -> tuple[bool, bool]:
    """Tell whether two points, from the centre, may be at most `limit` apart over the ground, and whether they must."""
    # The straight line through the earth is never longer than the way over it, and never shorter
    # than that way's chord on the tightest curve. It settles all but the close calls.
    chord = np.sqrt((one[0] - other[0]) ** 2 + (one[1] - other[1]) ** 2 + (one[2] - other[2]) ** 2)
    return chord <= limit + _ROUNDING, chord <= limit - limit * (limit / _LEAST_RADIUS) ** 2 / 24 - _ROUNDING


@for_loops
def is_within(x: float, y: float, to_x: float, to_y: float, limit: float) -> bool:
    """Tell whether `geodesic` is at most `limit`, but many times faster. A missing point is within nothing.

    >>> bool(is_within(179.9999, 0.0, -179.9999, 0.0, 25.0))
    True
    """
    if (abs(to_x - x) + abs(to_y - y)) * MOST_METRES_PER_DEGREE <= limit:
        return True
    may, must = judge_chord(from_centre(x, y), from_centre(to_x, to_y), limit)
    return must or (may and geodesic(x, y, to_x, to_y) <= limit)


@cache
def offer_to_loops() -> None:
    """Let compiled loops call `geodesic`."""
    from llvmlite.binding import add_symbol  # type: ignore[import-untyped]
    from numba import extending, types

    add_symbol("geostreamz_geodesic", ctypes.cast(GEODESIC, ctypes.c_void_p).value)
    call = types.ExternalFunction("geostreamz_geodesic", types.float64(*[types.float64] * 4))
    extending.overload(geodesic)(lambda x, y, to_x, to_y: lambda x, y, to_x, to_y: call(x, y, to_x, to_y))
