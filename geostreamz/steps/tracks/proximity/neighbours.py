"""Finds the positions that each event may be near, in a grid of cubes around the centre of the earth."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Floats, Integers
from geostreamz.steps.tracks.scans import spread

MOST_EVENTS = 2**15
# A cube's code is a weighted sum of its three numbers, with the low bits left free for an event's number.
# Cubes that share a code only add candidates. The eight around one corner never do.
_EVENT_BITS = 16
_WEIGHTS = np.array([0x9E3779B97F4B, 0xBF58476D1CE5, 0x94D049BB1331], np.uint64) << np.uint64(_EVENT_BITS)
_AROUND_A_CORNER = np.array(list(product([0, 1], repeat=3)), np.uint64) @ _WEIGHTS


class Neighbours:
    """The events that come by each position while it is its track's latest.

    A cube is twice as wide as the reach, so all that is in reach of an event lies in the eight cubes around
    its nearest corner. Events are sorted by those cubes and then by number, which makes the visitors of a
    position one range: a ship that reports a thousand times costs no more for each report than one that
    reports once.

    Parameters
    ----------
    events
        Where the events are, in order and at most `MOST_EVENTS`, in metres from the centre of the earth.
    points, positions
        Points along the way from each position, and the position of each. Those of one lie together.
    starts, stops
        For each position, the numbers of the events for which it is the latest.
    """

    def __init__(
        self, events: Floats, points: Floats, positions: Integers, starts: Integers, stops: Integers, reach: float
    ) -> None:
        side = 2 * reach + 0.001
        corners = _codes(events / side - 0.5) + np.arange(events.shape[1], dtype=np.uint64)
        self._visits = np.sort((corners + _AROUND_A_CORNER[:, None]).ravel())
        homes, new = _codes(points / side), np.ones(len(positions), bool)
        new[1:] = (homes[1:] != homes[:-1]) | (positions[1:] != positions[:-1])
        homes, positions = homes[new], positions[new]
        order = np.argsort(homes)  # searching in order is several times faster
        homes, self._positions = homes[order], positions[order]
        self._firsts, lasts = (
            np.searchsorted(self._visits, homes + bound[self._positions].view(np.uint64)) for bound in (starts, stops)
        )
        self._counts = lasts - self._firsts

    def __len__(self) -> int:
        return int(self._counts.sum())

    def pairs(self) -> tuple[Integers, Integers]:
        """Return the number of the event, and the position, of each candidate. One may stand twice."""
        ranges, visits = spread(self._firsts, self._counts)
        return self._visits[visits].view(np.int64) & (2**_EVENT_BITS - 1), self._positions[ranges]


def _codes(cubes: Floats) -> NDArray[np.uint64]:
    x, y, z = (np.floor(axis).astype(np.int64).view(np.uint64) for axis in cubes)
    codes: NDArray[np.uint64] = x * _WEIGHTS[0] + y * _WEIGHTS[1] + z * _WEIGHTS[2]
    return codes
