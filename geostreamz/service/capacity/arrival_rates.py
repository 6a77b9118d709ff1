"""Tell whether events come evenly."""

import math
from typing import NamedTuple

import numpy as np

from geostreamz.events.batch import NO_TIME, Integers

_MOST_SLICES, _FEWEST_SLICES = 60, 6
_EVENTS_IN_A_SLICE, _MOMENTS_IN_A_SLICE = 30, 3  # with fewer, chance alone would look like a surge


class Rhythm(NamedTuple):
    """How events are spread over time. Rates are in events a second."""

    flow: str = "unknown"
    """``even``, ``uneven`` or ``unknown``."""
    usual: float = math.nan
    peak: float = math.nan

    def faster(self, speed: float) -> "Rhythm":
        """Return the rhythm of a replay at that speed."""
        return Rhythm(self.flow, self.usual * speed, self.peak * speed)


def rhythm_of(times: Integers, span: tuple[int, int] | None = None) -> Rhythm:
    """Cut the span into equal slices. It is uneven if the busiest clearly has over twice the lower quartile."""
    times = times[times != NO_TIME]
    slices = min(_MOST_SLICES, len(times) // _EVENTS_IN_A_SLICE, len(np.unique(times)) // _MOMENTS_IN_A_SLICE)
    if slices < _FEWEST_SLICES:
        return Rhythm()
    first, last = span or (int(times.min()), int(times.max()))
    counts, _ = np.histogram(times - first, slices, (0, last - first))
    quiet, usual = np.percentile(counts, [25, 50])
    seconds = (last - first) / slices / 1e6
    flow = "uneven" if counts.max() > 2 * quiet + math.sqrt(counts.max()) else "even"
    return Rhythm(flow, float(usual or counts.mean()) / seconds, int(counts.max()) / seconds)
