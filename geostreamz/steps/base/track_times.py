"""Which rows of a track are late, and which of their times to believe.

A device's clock may be wrong. A time that is ahead of the row's own clock is certainly so, and so it makes no later
row late. Only once several rows have been ahead by the same amount is a straggler among them known to be one.
"""

import numpy as np

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers

IN_TIME, LATE, DOUBTED, SET_BACK, SET_ON = range(5)
"""The verdicts. The last two say that the track's clock has been put back, or forward, since its row before."""

AHEAD_STATE = {
    "floor": AFTER_ALL,  # while its newest time is ahead, the last that was not
    "first": AFTER_ALL,  # the span of time that a clock which is steadily fast has been through
    "last": NO_TIME,
    "lead": 0,  # how fast that clock is
    "doubts": 0,  # how many rows in a row have leapt ahead
}
"""What is kept of each track besides its newest time, once any row has been ahead."""

_JITTER = 1_000_000  # leads that differ by no more than this are the same
_LEAP = 60_000_000  # a lead that grows by more than this is doubted
_MOST_DOUBTS = 3


def judge(
    slots: Integers,
    times: Integers,
    clocks: Integers,
    silences: Integers,
    doubting: bool,
    newest: Integers,
    floor: Integers,
    first: Integers,
    last: Integers,
    lead: Integers,
    doubts: Integers,
) -> tuple[Integers, Integers]:
    """Return the verdict on each row, and the time that it is taken to have. Move the state, which is by slot, on.

    `silences` has the time by the clock since each row's track was last heard.
    A time that is doubted is taken to be that long after the one before.
    """
    verdicts, taken = np.full(len(slots), IN_TIME), times.copy()
    for row in range(len(slots)):
        slot, time = slots[row], times[row]
        before, ahead = newest[slot], 0 if clocks[row] == NO_TIME else time - clocks[row]
        sound = min(floor[slot], before)
        put_right = time >= last[slot] - lead[slot] and ahead <= _JITTER
        if time < sound or (first[slot] <= time < last[slot] and not put_right):
            verdicts[row] = LATE
            continue

        leaps = doubting and before != NO_TIME and ahead > lead[slot] + _LEAP
        doubts[slot] = doubts[slot] + 1 if leaps else 0
        if leaps and doubts[slot] <= _MOST_DOUBTS:
            verdicts[row], taken[row] = DOUBTED, min(time, before + silences[row])
            newest[slot], floor[slot] = taken[row], sound
            continue

        if time < before:
            verdicts[row], lead[slot] = SET_BACK, 0
        elif doubts[slot] == _MOST_DOUBTS + 1:
            verdicts[row] = SET_ON
        if ahead > 0:
            steady = time < before or ahead <= lead[slot] + _JITTER
            floor[slot], first[slot], last[slot] = sound, min(first[slot], time), time if steady else before
        else:
            floor[slot], first[slot], last[slot] = AFTER_ALL, AFTER_ALL, NO_TIME
        newest[slot], lead[slot] = time, max(lead[slot], ahead)
    return verdicts, taken
