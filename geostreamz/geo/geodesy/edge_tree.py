"""The edges of shapes in WGS 84 degrees, in nested boxes about the Earth's centre.

Such boxes know neither an antimeridian nor a pole, and the straight line between two is never longer than
the way over the ground.
"""

from typing import NamedTuple

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.geo.geodesy.ellipsoid import from_centre
from geostreamz.geo.linework import spread

_BRANCHES = 4
_LONGEST_DEGREES = 2.0
_MOST_CURVATURE_METRES = 6_500_000


def in_space(places: Floats) -> Floats:
    """Return rows of x, y and z in metres from the Earth's centre, for rows of longitude and latitude."""
    return np.array(from_centre(*places))


def sag(start: Floats, end: Floats) -> Floats:
    """Return the most metres by which each edge, straight in degrees, can leave its chord."""
    across, up = np.radians(np.abs(end - start))
    metres: Floats = _MOST_CURVATURE_METRES * (across + up) ** 2 / 8
    return metres


def shortened(start: Floats, end: Floats) -> tuple[Floats, Floats, Integers]:
    """Cut edges, given as rows of longitude and latitude, into short pieces. Also return the edge of each."""
    span = end - start
    counts = np.maximum(np.ceil(np.abs(span).max(axis=0) / _LONGEST_DEGREES), 1).astype(np.int64)
    edge, piece = spread(counts)
    step = (span / counts)[:, edge]
    return start[:, edge] + step * piece, end[:, edge] - step * (counts[edge] - 1 - piece), edge


class TreeLevel(NamedTuple):
    """Boxes, a column for each."""

    low: Floats
    high: Floats
    sample: Floats
    """A point on one of the box's edges: its x, y and z, then its longitude and latitude."""
    first: Integers
    """Where its boxes begin in the level below."""
    size: Integers


class EdgeTree:
    """A tree for each group of edges. The lowest level has a box for each edge, the highest one for each group.

    `start` and `end` have a row for each edge. `groups` numbers them from 0, and leaves no number out.
    Edges that lie together should stand together.
    """

    def __init__(self, start: Floats, end: Floats, groups: Integers) -> None:
        order = np.argsort(groups, kind="stable")
        self.start, self.end, pieces = shortened(start[order].T, end[order].T)
        self.edges = order[pieces]
        """Which of the given edges each box of the lowest level holds a piece of."""
        groups = groups[self.edges]
        one, other, slack = in_space(self.start), in_space(self.end), sag(self.start, self.end)
        low, high = np.minimum(one, other) - slack, np.maximum(one, other) + slack
        level = TreeLevel(low, high, np.concatenate([one, self.start]), groups[:0], groups[:0])
        self.levels = [level]
        while len(groups) > groups[-1] + 1:
            first = np.flatnonzero(spread(np.bincount(groups))[1] % _BRANCHES == 0)
            size = np.diff(first, append=len(groups))
            low, high = np.minimum.reduceat(level.low, first, axis=1), np.maximum.reduceat(level.high, first, axis=1)
            level, groups = (
                TreeLevel(low, high, level.sample.take(first + size // 2, axis=1), first, size),
                groups[first],
            )
            self.levels.append(level)
