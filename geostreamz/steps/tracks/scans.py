"""Rules in which each row depends on the one before, worked out for all the rows of all tracks at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped

_GLANCE = 16  # how far every row looks ahead, whether or not a chain reaches it


def latest(marked: Flags) -> Integers:
    """Return for each place the last one so far that is marked. The first must be."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def totals(values: Integers, begins: Flags) -> Integers:
    """Return the sum so far at each place, which starts again at each that `begins`."""
    sums = np.cumsum(values)
    since: Integers = sums - (sums - values)[latest(begins)]
    return since


def visited(onward: Integers, stops: Integers, starts: Integers) -> Flags:
    """Mark the places met by going from `starts` to `onward` of each, again and again, short of its stop.

    Each round doubles the stride, so a chain of 50,000 takes 16.
    """
    end = len(onward)
    strides, found = np.append(np.where(onward < stops, onward, end), end), starts
    while len(further := (ahead := strides[found])[ahead < end]):
        found, strides = np.concatenate([found, further]), strides[strides]
    marked = np.zeros(end, bool)
    marked[found] = True
    return marked


class SeededRows:
    """The rows of each track, behind one place for what is remembered of it.

    For tracks with two rows and one::

        places  kept row row kept row
        heads   0            3
        rows         1   2        4
    """

    def __init__(self, grouped: Grouped) -> None:
        self.heads = grouped.first + np.arange(len(grouped.first))
        self.rows = np.arange(len(grouped.rows)) + grouped.track_numbers + 1
        self.tails = self.rows[grouped.last]

    def of(self, kept: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
        """Return a value for each place, from one for each track and one for each row."""
        lined = np.empty(len(self.heads) + len(self.rows), values.dtype)
        lined[self.heads], lined[self.rows] = kept, values
        return lined

    def chain(self, succeeds: Callable[[Integers, Integers], Flags]) -> Flags:
        """Mark each head, the first later place of its track that `succeeds` it, the first that succeeds that, ...

        Asking every place for its successor would take quadratic time on a ship that lies still, and walking
        the chain a round for each row of one under way. So all places glance ahead, and only those that saw
        nothing and turn out to be on the chain search further.
        """
        stops = np.repeat(self.tails + 1, self.tails + 1 - self.heads)
        onward, looking = stops.copy(), np.arange(len(stops))
        for reach in range(1, _GLANCE + 1):
            looking = looking[looking + reach < stops[looking]]
            if not len(looking):
                return visited(onward, stops, self.heads)
            found = succeeds(looking, looking + reach)
            onward[looking[found]] = looking[found] + reach
            looking = looking[~found]

        # Where the glances lead from each place: to one that saw no successor.
        landings = np.where(onward < stops, onward, np.arange(len(stops)))
        while not np.array_equal(further := landings[landings], landings):
            landings = further
        at = landings[self.heads]
        searched = np.full(len(at), _GLANCE)
        while (going := at + searched + 1 < stops[at]).any():
            at, searched = at[going], searched[going]
            starts = at + searched + 1
            searches, places = spread(np.minimum(4 * searched, stops[at] - starts), starts)
            hits = np.flatnonzero(succeeds(at[searches], places))
            hits = hits[np.diff(searches[hits], prepend=-1) > 0]
            done = searches[hits]
            onward[at[done]] = places[hits]
            searched *= 5
            at[done], searched[done] = landings[places[hits]], _GLANCE
        return visited(onward, stops, self.heads)
