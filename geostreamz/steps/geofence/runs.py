"""Find every enter and exit in a batch, with no loop."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.steps.base.grouping import Grouped


@dataclass(frozen=True)
class Runs:
    """Each unbroken stay of one track in one fence. Rows are numbered as in `Grouped`."""

    fence: Integers
    track: Integers
    """The track's place in `Grouped.tracks`."""
    carried: Integers
    """The visit, open before the batch, that this run goes on with, or -1 if it begins with an enter."""
    enter_row: Integers
    """The first row inside. It means nothing for a carried run."""
    exit_row: Integers
    """The first row outside. It means nothing for a run that is still open."""
    still_open: NDArray[np.bool_]


def places_of(grouped: Grouped) -> tuple[Integers, Integers]:
    """Return the place of each row, and the one in front of each track, as `find_runs` lays them out."""
    row_places = np.arange(len(grouped.rows)) + 2 * grouped.track_numbers + 1
    return row_places, row_places[grouped.first] - 1


def find_runs(grouped: Grouped, rows: Integers, fences: Integers, open_tracks: Integers, open_fences: Integers) -> Runs:
    """Return the runs of the (`rows`, `fences`) pairs, given the visits that were open.

    Each track gets one place in front of its rows for its open visits, and one empty place behind.
    Then a run is a fence at consecutive places::

        place     0   1   2   3   4 | 5   6   7
                  was a1  a2  a3  - | was b1  -
        fence H   H   H   .   H     | .   H        runs: 0-1, 3, 6

    Run 0-1 is carried and exits at a2; the others enter, at a3 and at b1, and are still open.
    """
    row_places, fronts = places_of(grouped)
    # One integer for each pair, so that one plain sort orders them by fence and then by place.
    open_pairs = open_fences << 32 | fronts[open_tracks]
    pairs = np.sort(np.concatenate([open_pairs, fences << 32 | row_places[rows]]))
    bounds = np.ones(len(pairs) + 1, bool)
    np.not_equal(pairs[1:] - pairs[:-1], 1, out=bounds[1:-1])
    starts = np.flatnonzero(bounds)
    firsts, lengths = pairs[starts[:-1]], np.diff(starts)

    places = firsts & 0xFFFFFFFF
    track = np.repeat(np.arange(len(fronts)), grouped.last - grouped.first + 3)[places]
    enter_row = places - 2 * track - 1
    exit_row = enter_row + lengths
    # Each open visit begins exactly one run, so the two sort alike.
    carried = np.full(len(firsts), -1)
    carried[places == fronts[track]] = np.argsort(open_pairs)
    return Runs(firsts >> 32, track, carried, enter_row, exit_row, exit_row > grouped.last[track])
