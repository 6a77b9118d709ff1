"""Where tracks have been."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from geostreamz_widgets.map.mercator import Floats

Integers = NDArray[np.int64]

MOST_POSITIONS = 100_000
"""Of all of a flow's trails together. Past this the oldest go, since a browser could not draw them in a frame."""


@dataclass(frozen=True, eq=False)
class Trails:
    """The past positions of tracks, in the order of their track's id and then of their time."""

    ids: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    times: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    places: Floats = field(default_factory=lambda: np.empty((0, 2)))

    def take(self, rows: Integers | NDArray[np.bool_]) -> "Trails":
        """Return these positions."""
        return Trails(self.ids[rows], self.times[rows], self.places[rows])

    def extended(self, new: "Trails", *, count: int | None, span: int | None) -> "Trails":
        """Add positions in any order. Keep each track's last `count`, or those within `span` of its newest."""
        both = Trails(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(new).values(), strict=True)))
        both = both.take(np.lexsort((both.times, both.ids)))
        newest = np.cumsum(np.bincount(both.ids))[both.ids] - 1
        if count:
            both = both.take(newest - np.arange(len(newest)) < count)
        elif span:
            both = both.take(both.times[newest] - both.times <= span)
        if len(both.ids) > MOST_POSITIONS:
            both = both.take(np.sort(np.argpartition(both.times, -MOST_POSITIONS)[-MOST_POSITIONS:]))
        return both
