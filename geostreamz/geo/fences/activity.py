"""When fences are active: within their time ranges, and during their weekly hours."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers, as_microseconds
from geostreamz.events.columns import Flags
from geostreamz.events.field import DATE, zone_name
from geostreamz.geo.fences.attributes import ACTIVE_FROM, ACTIVE_UNTIL, HOURS, RANGE, TIMEZONE, distinct_texts
from geostreamz.geo.hours import ALWAYS, Schedules, parse_hours
from geostreamz.messages import Error

_ALWAYS = Schedules([ALWAYS])


@dataclass(frozen=True)
class Activity:
    """The times of some fences. Each is active from its start, up to but not at its end, during its hours."""

    starts: Integers
    ends: Integers
    schedules: Schedules
    schedule_of: Integers

    @classmethod
    def of(cls, columns: Mapping[str, pa.Array], names: pa.Array) -> "Activity | None":
        """Return the times that the attributes of some fences give, or None if all are always active."""
        given = {name: columns[name] for name in RANGE if name in columns and columns[name].null_count < len(names)}
        schedules, schedule_of = _ALWAYS, np.zeros(len(names), np.int64)
        if HOURS in columns and TIMEZONE in columns:
            pairs, which = _hours_and_zones(columns)
            # Stored fences may have other things under these names.
            if {*(usable := [pair if pair[0] and not _problem(*pair) else ALWAYS for pair in pairs])} - {ALWAYS}:
                schedules, schedule_of = Schedules(usable), which
        if not given and schedules is _ALWAYS:
            return None
        starts, ends = (as_microseconds(given.get(name, pa.nulls(len(names), DATE))) for name in RANGE)
        ends = np.where(ends == NO_TIME, AFTER_ALL, ends)
        for wrong in np.flatnonzero(ends < starts)[:1]:
            raise Error(f"the fence {names[wrong].as_py()!r} has its {ACTIVE_UNTIL} before its {ACTIVE_FROM}.")
        return cls(starts, ends, schedules, schedule_of)

    def holds(self, fences: Integers, times: Integers | int) -> Flags:
        """Tell whether each of `fences` is active at its time."""
        in_range = (self.starts[fences] <= times) & (times < self.ends[fences])
        if self.schedules is _ALWAYS:
            return in_range
        return in_range & self.schedules.are_open(self.schedule_of[fences], np.broadcast_to(times, len(fences)))

    def last_changes(self, times: Integers) -> Integers:
        """Return for each time one, no later, since which the same fences have been active."""
        found = self._limits[self._limits.searchsorted(times, "right") - 1]
        return found if self.schedules is _ALWAYS else np.maximum(found, self.schedules.last_changes(times))

    def next_change(self, time: int) -> int:
        """Return a later time before which the same fences are active. It may be `AFTER_ALL`."""
        found = int(self._limits.take(self._limits.searchsorted(time, "right"), mode="clip"))
        return found if self.schedules is _ALWAYS else min(found, self.schedules.next_change(time))

    def changing(self, time: int) -> Integers:
        """Return the fences that become active at a time, or cease to be."""
        fences = np.arange(len(self.starts))
        return np.flatnonzero(self.holds(fences, time - 1) != self.holds(fences, time))

    @cached_property
    def _limits(self) -> Integers:
        return np.unique(np.concatenate([[NO_TIME, AFTER_ALL], self.starts, self.ends]))


def hours_problems(columns: Mapping[str, pa.Array]) -> Iterator[tuple[int, str | None]]:
    """Yield, for each distinct pair of hours and zone, the first fence with it and what is wrong with it, or None."""
    pairs, which = _hours_and_zones(columns)
    for pair, fence in zip(pairs, np.unique(which, return_index=True)[1].tolist(), strict=True):
        if pair[0]:
            yield fence, _problem(*pair)


def _hours_and_zones(columns: Mapping[str, pa.Array]) -> tuple[list[tuple[str, str]], Integers]:
    hours, own_hours = distinct_texts(columns[HOURS])
    zones, own_zones = distinct_texts(columns.get(TIMEZONE, pa.nulls(len(own_hours), pa.string())))
    which, pairs = pd.factorize(own_hours << 32 | own_zones)
    return [(hours[pair >> 32], zones[pair & 0xFFFFFFFF]) for pair in pairs.tolist()], which.astype(np.int64)


def _problem(hours: str, zone: str) -> str | None:
    try:
        parse_hours(hours)
        return None if zone_name(zone) else "hours need a timezone, such as 'Europe/Oslo' or 'UTC'."
    except Error as error:
        return str(error)
