"""Distances and directions between points, on the WGS 84 ellipsoid. Places are longitude and latitude."""

import numpy as np
import pyproj

from geostreamz.geo.linework import Floats

ELLIPSOID = pyproj.Geod(ellps="WGS84")


def between(x: Floats, y: Floats, to_x: Floats, to_y: Floats) -> tuple[Floats, Floats]:
    """Return the metres from each point to another, and the bearing at the first: 0 is north, 90 is east.

    Both are NaN where a point is missing. The bearing is NaN between equal points.

    >>> metres, bearing = between(*np.array([[0.0], [0.0], [1.0], [0.0]]))
    >>> metres.round().tolist(), bearing.tolist()
    ([111319.0], [90.0])
    """
    # pyproj would take an array of one for a number, which numpy warns against.
    places = [each.tolist() if len(each) == 1 else each for each in (x, y, to_x, to_y)]
    bearings, _, metres = map(np.asarray, ELLIPSOID.inv(*places))
    return metres, np.where(metres > 0, bearings % 360 % 360, np.nan)


def onward(x: Floats, y: Floats, bearings: Floats, metres: Floats) -> tuple[Floats, Floats]:
    """Return where each point comes to after so many metres, setting out on a bearing."""
    given = [each.tolist() if len(each) == 1 else each for each in (x, y, bearings, metres)]
    to_x, to_y, _ = map(np.asarray, ELLIPSOID.fwd(*given))
    return to_x, to_y
