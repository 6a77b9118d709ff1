"""Between instants and the readings of a zone's clocks. Both are microseconds since 1970."""

import numpy as np
import pandas as pd

from geostreamz.events.batch import Integers
from geostreamz.events.convert.dates import DAY, FIRST, LAST, SECOND


def offsets(instants: Integers, zone: str) -> Integers:
    """Return how far the zone's clocks are ahead of UTC at each instant."""
    if zone == "UTC":
        return np.zeros_like(instants)
    # Arrow knows no summer time after 2037. pandas overflows within a day of either end of the calendar.
    places, seconds = pd.factorize(instants.clip(FIRST + 2 * DAY, LAST - 2 * DAY) // SECOND)
    readings = pd.DatetimeIndex(seconds.view("M8[s]"), tz="UTC").tz_convert(zone).tz_localize(None)
    ahead: Integers = (readings.asi8 - seconds)[places] * SECOND
    return ahead


def instants_of(readings: Integers, zone: str) -> Integers:
    """Return when the clocks first show each reading. One that they skip is moved on by the length of the skip."""
    before, after = offsets(readings - DAY, zone), offsets(readings + DAY, zone)
    only_after = (offsets(readings - before, zone) != before) & (offsets(readings - after, zone) == after)
    return readings - np.where(only_after, after, before)


def first_reaching(readings: Integers, zone: str) -> Integers:
    """Return when the clocks first show each reading, or jump past it."""
    high = instants_of(readings, zone)
    low = readings - offsets(high, zone)  # earlier only for a skipped reading: the jump lies between the two
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // (2 * SECOND) * SECOND
        short = middle + offsets(middle, zone) < readings[rows]
        low[rows[short]], high[rows[~short]] = middle[short] + SECOND, middle[~short]
    return high
