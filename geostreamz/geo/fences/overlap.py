"""How deeply fences overlap, which says how many pairs of an event and a fence a batch can make."""

import numpy as np
import shapely

from geostreamz.events.convert.geometries import Shapes

_BANDS = 512


def greatest_depth(shapes: Shapes) -> int:
    """Return a number of shapes that no point is in more than.

    It is the most boxes that reach one cell of a grid, whose lines are closest where the boxes are most.

    >>> greatest_depth(shapely.box([0, 0.5, 5], 0, [1, 2, 6], 1))
    2
    """
    bounds = shapely.bounds(shapes)
    bounds = bounds[~np.isnan(bounds[:, 0])]
    spans = []
    for sides in (bounds[:, ::2], bounds[:, 1::2]):
        lines = np.sort(sides, axis=None)[:: 1 + sides.size // _BANDS]
        spans.append((np.searchsorted(lines, sides) + np.array([0, 1])).T)
    (west, east), (south, north) = spans
    changes = np.zeros((_BANDS + 2, _BANDS + 2), np.int32)
    for column, row, change in ((west, south, 1), (east, south, -1), (west, north, -1), (east, north, 1)):
        np.add.at(changes, (column, row), np.int32(change))
    return int(changes.cumsum(axis=0).cumsum(axis=1).max())
