"""Aggregates over the recent numbers of each track.

No number is ever subtracted from a sum, so none leaves a trace once it has gone. The older readings of a track, its
*front*, each hold the aggregate from themselves to the front's end. The others each hold that from the front's end to
themselves. When the front runs out, all the readings become the front.
"""

import math
from typing import Annotated, get_args

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.records import RecordArray, record_type
from geostreamz.expressions.context import Aggregate, RollingMemory
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.base.track_lists import TrackLists

_SUM, _MEAN, _COUNT, _MIN, _MAX, _CHANGE = range(len(get_args(Aggregate)))
_READING = record_type({"time": "i8", "value": "f8", "partial": "f8", "known": "i8", "is_front": "?"})
"""`known` counts the track's readings so far that had a value."""


@for_loops
def _combined(aggregate: int, older: float, newer: float) -> float:
    if math.isnan(older) or math.isnan(newer):
        return newer if math.isnan(older) else older
    if aggregate in (_MIN, _MAX):
        return min(older, newer) if aggregate == _MIN else max(older, newer)
    return older if aggregate == _CHANGE else older + newer


@Rule
def roll(
    rows: Integers,
    slots: Integers,
    places: Integers,
    values: Floats,
    times: Integers,
    readings: Annotated[RecordArray, _READING],
    starts: Integers,
    aggregate: int,
    span: int,
    count: int,
    results: Floats,
) -> None:
    """Put each row's reading in its place, drop those that are too old, and write the aggregate of the others."""
    for number in range(len(rows)):
        row, at, start = rows[number], places[number], starts[slots[number]]
        new, value = readings[at], values[row]
        new["time"], new["value"], new["partial"], new["is_front"] = times[row], value, value, False
        new["known"] = not math.isnan(value)
        if at > start:
            last = readings[at - 1]
            new["time"], new["known"] = max(new["time"], last["time"]), new["known"] + last["known"]
            new["partial"] = value if last["is_front"] else _combined(aggregate, last["partial"], value)
        result, known = new["partial"], new["known"]
        if span or count:
            # A change is measured from the reading that is just so old, which a sum leaves out.
            too_old, first = new["time"] - span - (aggregate == _CHANGE), start
            while readings[start]["time"] <= too_old if span else at - start >= count:
                start += 1
            if start > first and not readings[start]["is_front"]:
                partial = math.nan
                for older in range(at, start - 1, -1):
                    partial = _combined(aggregate, readings[older]["value"], partial)
                    readings[older]["partial"], readings[older]["is_front"] = partial, True
            oldest = readings[start]
            if oldest["is_front"]:
                result = _combined(aggregate, oldest["partial"], math.nan if new["is_front"] else new["partial"])
            known -= oldest["known"] - (not math.isnan(oldest["value"]))
        starts[slots[number]] = start if span or count else at
        if aggregate in (_MEAN, _CHANGE):
            result = result / max(known, 1) if aggregate == _MEAN else value - result
        results[row] = known if aggregate == _COUNT else result


class Readings(TrackLists):
    """The readings of each track that one rolling or running function needs."""

    def __init__(self, memory: RollingMemory) -> None:
        super().__init__({"readings": _READING})
        aggregate = get_args(Aggregate).index(memory.aggregate)
        self._options = {"aggregate": aggregate, "span": memory.span, "count": memory.count}

    def follow(self, grouped: Grouped, values: Floats, times: Integers) -> Floats:
        """Add the value of each row, and return the aggregate at each."""
        places, results = self.extend(grouped.tracks, grouped.last + 1 - grouped.first), np.empty(len(values))
        rows = {"rows": grouped.rows, "slots": grouped.slots, "places": places, "values": values, "times": times}
        roll(self.columns | self._options | rows, starts=self.starts, results=results)
        return results

    def set_back(self, slot: int, time: int) -> None:
        """Remember no time after `time` for a track."""
        times, (_, places) = self.columns["readings"]["time"], self.places(np.array([slot]))
        times[places] = np.minimum(times[places], time)
