"""Distances and directions between points, on the WGS 84 ellipsoid. Places are longitude and latitude."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyproj
from numpy.typing import NDArray

from geostreamz.events.batch import Floats

ELLIPSOID = pyproj.Geod(ellps="WGS84")
MOST_METRES_PER_DEGREE = 111_700
_LEAST_RADIUS = ELLIPSOID.b**2 / ELLIPSOID.a  # of curvature: north to south, at the equator
_ROUNDING = 1e-6  # metres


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


def from_centre(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each point's x, y and z in metres from the centre of the earth."""
    longitude, latitude = np.radians(x), np.radians(y)
    sine = np.sin(latitude)
    radius = ELLIPSOID.a / np.sqrt(1 - ELLIPSOID.es * sine**2)
    from_axis = radius * np.cos(latitude)
    return from_axis * np.cos(longitude), from_axis * np.sin(longitude), radius * (1 - ELLIPSOID.es) * sine


def on_surface(axes: Floats) -> Floats:
    """Return the points of the ellipsoid that lie under or over some points in space. Both have rows x, y and z."""
    x, y, z = axes
    scaled: Floats = axes / np.sqrt((x * x + y * y) / ELLIPSOID.a**2 + z * z / ELLIPSOID.b**2)
    return scaled


def in_degrees(axes: Floats) -> tuple[Floats, Floats]:
    """Undo `from_centre`."""
    x, y, z = axes
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, (1 - ELLIPSOID.es) * np.hypot(x, y)))


def chords_within(
    chords: Floats, limit: Floats | float, metres: Callable[[NDArray[np.int64]], Floats]
) -> NDArray[np.bool_]:
    """Tell which straight lines join points that are at most `limit` apart. `metres` measures some over the ground."""
    # The straight line through the earth is never longer than the way over it, and never shorter
    # than that way's chord on the tightest curve. It settles all but the close calls.
    near: NDArray[np.bool_] = chords <= limit + _ROUNDING
    doubtful = np.flatnonzero(near & (chords > limit - limit * (limit / _LEAST_RADIUS) ** 2 / 24 - _ROUNDING))
    if len(doubtful):
        near[doubtful] = metres(doubtful) <= np.broadcast_to(limit, len(near))[doubtful]
    return near


class Places:
    """A set of points that are compared with each other many times, by their numbers.

    >>> places = Places(np.array([179.9999, -179.9999, 0.0]), np.zeros(3))
    >>> places.within(np.array([0, 0]), np.array([1, 2]), 25.0).tolist()
    [True, False]
    """

    def __init__(self, x: Floats, y: Floats) -> None:
        self.x, self.y = x, y
        self.axes = from_centre(x, y)
        """Metres from the centre of the earth, which know no antimeridian and no pole."""

    def metres(self, one: NDArray[np.int64], other: NDArray[np.int64]) -> Floats:
        """Return the distance between each two points."""
        return between(self.x[one], self.y[one], self.x[other], self.y[other])[0]

    def within(self, one: NDArray[np.int64], other: NDArray[np.int64], limit: Floats | float) -> NDArray[np.bool_]:
        """Tell whether `metres` is at most `limit`, but many times faster. A missing point is within nothing."""
        x, y, z = (axis[one] - axis[other] for axis in self.axes)
        return chords_within(np.sqrt(x * x + y * y + z * z), limit, lambda some: self.metres(one[some], other[some]))
