"""Turn runs of positions in a fence into visits, which must outlast a hold time to begin and to end."""

from dataclasses import dataclass

import numpy as np

from geostreamz.events.batch import AFTER_ALL, Integers
from geostreamz.events.columns import Flags
from geostreamz.steps.base.grouping import first_reaching


@dataclass(frozen=True)
class Spans:
    """Runs by fence, then track, then time, each with the stretch outside that follows it.

    All but `closes_case` are places in one array of times, in which a track's rows lie together.
    """

    enter: Integers
    exit: Integers
    """The first place outside, or else the track's end."""
    again: Integers
    """Where the track is next inside, or else its end."""
    closes_case: Flags
    """Whether it is the last run of its track and fence."""


@dataclass(frozen=True)
class Stays:
    """Which runs make up visits. With holds of two rows, and ``#`` for a row inside::

    rows      # . # # . # . . # #
    run       0   1     2     3
    opens         x           x
    owner    -1   1     1     3
    ends                x
    """

    confirmed_at: Integers
    """The place from which a run counts as part of its visit."""
    opens: Flags
    owner: Integers
    """The first run of the visit that each belongs to, or -1."""
    ends: Flags
    ended_at: Integers
    """The place that confirms the end, where a visit `ends`."""

    @classmethod
    def of(cls, spans: Spans, entered_at: Integers, left_at: Integers) -> "Stays":
        """`entered_at` and `left_at` are the places at which each run, and the stretch after it, outlast their holds.

        A run that goes on with a confirmed visit has -1 in `entered_at`.
        """
        numbers = np.arange(len(entered_at))
        lasts, stays_out = entered_at < spans.exit, left_at < spans.again
        last_break = np.maximum.accumulate(np.where(stays_out | spans.closes_case, numbers, -1))
        break_before = np.concatenate([[-1], last_break[:-1]])
        visiting = np.maximum.accumulate(np.where(lasts, numbers, -1)) > break_before
        resumes = np.concatenate([[False], visiting[:-1]]) & (break_before < numbers - 1)
        opens = visiting & ~resumes
        owner = np.where(visiting, np.maximum.accumulate(np.where(opens, numbers, -1)), -1)
        confirmed_at = np.where(opens, np.maximum(entered_at, spans.enter), spans.enter)
        return cls(confirmed_at, opens, owner, visiting & stays_out, left_at)


def outlasting(times: Integers | None, starts: Integers, stops: Integers, since: Integers, hold: int) -> Integers:
    """Return the first place in each range that is `hold` past `since`, or its stop. With no times, none is."""
    if not hold:
        return starts
    return stops if times is None else first_reaching(times, starts, stops, since + hold)


def dwells(
    spans: Spans, stays: Stays, stops: Integers, times: Integers, clocks: Integers, targets: Integers, due: Integers
) -> tuple[Integers, Integers, Flags]:
    """Return the run in which each visit comes to dwell, the place of its row, and whether a timer did it.

    That is at its first row with a time of `targets` or more, or when the clock passes `due`, whichever is
    sooner. A timer that runs out while the visit is in doubt is left to the next row inside.
    """
    runs = np.flatnonzero((stays.owner >= 0) & (due != AFTER_ALL) & (stays.confirmed_at < spans.exit))
    start, stop = stays.confirmed_at[runs], spans.exit[runs]
    by_row = first_reaching(times, start, stop, targets[runs])
    beyond = np.minimum(stop + 1, stops[runs])
    past = first_reaching(clocks, start, beyond, due[runs] + 1)
    timed = (start < past) & (past < beyond) & (past <= by_row)
    at = np.where(timed, past - 1, np.where(past == start, start, by_row))
    found = np.flatnonzero(at < stop)
    found = found[np.unique(stays.owner[runs[found]], return_index=True)[1]]
    return runs[found], at[found], timed[found]
