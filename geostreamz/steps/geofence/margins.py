"""A margin round each fence, which a track must cross to be outside."""

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.geo.buffers import buffered
from geostreamz.geo.fence_set import FenceSet
from geostreamz.geo.linework import object_array
from geostreamz.steps.geofence.runs import places_of
from geostreamz.steps.grouping import Grouped

Pairs = tuple[Integers, Integers]


class Margins:
    """Widens fences. Each shape is widened once, however many versions hold it."""

    def __init__(self, metres: float) -> None:
        self._metres = metres
        self._shapes = self._widened = np.empty(0, object)

    def around(self, fences: FenceSet) -> FenceSet:
        """Return the fences with their margins."""
        known = dict(zip(map(id, self._shapes), self._widened, strict=True))
        widened = object_array(known.get(id(shape)) for shape in fences.shapes)
        if len(new := np.flatnonzero(np.equal(widened, np.array(None)))):
            widened[new] = buffered(fences.shapes[new], np.full(len(new), self._metres), fences.crs)
        self._shapes, self._widened = fences.shapes, widened
        return fences.reshaped(widened)


def lingering(grouped: Grouped, inside: Pairs, near: Pairs, present: Pairs) -> Pairs:
    """Return the (row, fence) pairs of `inside`, and those of `near` that follow on from one without a break.

    Rows are numbered as in `grouped`. `present` has the (track, fence) pairs in force before the first row.

        near     # # # # . #
        inside   . # . . . .
        result   . # # # . .
    """
    row_places, fronts = places_of(grouped)
    anchors = np.concatenate([inside[1] << 32 | row_places[inside[0]], present[1] << 32 | fronts[present[0]]])
    pairs = np.union1d(anchors, near[1] << 32 | row_places[near[0]])
    numbers = np.arange(len(pairs))
    run_starts = np.maximum.accumulate(np.where(np.diff(pairs, prepend=-2) != 1, numbers, 0))
    pairs = pairs[np.maximum.accumulate(np.where(np.isin(pairs, anchors), numbers, -1)) >= run_starts]
    rows = np.searchsorted(row_places, pairs & 0xFFFFFFFF)
    are_rows = np.append(row_places, -1)[rows] == pairs & 0xFFFFFFFF
    pairs = np.sort(rows[are_rows] << 32 | pairs[are_rows] >> 32)
    return pairs >> 32, pairs & 0xFFFFFFFF
