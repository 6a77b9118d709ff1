"""The time range in which a fence is active. It is held in two attributes, so every fence file keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers, as_microseconds
from geostreamz.events.columns import Flags
from geostreamz.events.convert.values import convert
from geostreamz.events.field import DATE, Field
from geostreamz.messages import Error

ACTIVE_FROM, ACTIVE_UNTIL = RANGE = ("active_from", "active_until")


def as_limits(name: str, values: pa.Array) -> pa.Array:
    """Return the values of `ACTIVE_FROM` or `ACTIVE_UNTIL` as dates. An empty one is no limit."""
    dates, problems = convert(values, Field("date"))
    if problems:
        raise Error(f"{name}: {problems.reasons[0]}")
    return pc.floor_temporal(dates, unit="millisecond")


@dataclass(frozen=True)
class Activity:
    """Each fence is active from its start, and up to but not at its end."""

    starts: Integers
    ends: Integers

    @classmethod
    def of(cls, columns: Mapping[str, pa.Array], names: pa.Array) -> "Activity | None":
        """Return the ranges that the attributes of some fences give, or None if all are always active."""
        given = {name: columns[name] for name in RANGE if name in columns and columns[name].null_count < len(names)}
        if not given:
            return None
        starts, ends = (as_microseconds(given.get(name, pa.nulls(len(names), DATE))) for name in RANGE)
        ends = np.where(ends == NO_TIME, AFTER_ALL, ends)
        for wrong in np.flatnonzero(ends < starts)[:1]:
            raise Error(f"the fence {names[wrong].as_py()!r} has its {ACTIVE_UNTIL} before its {ACTIVE_FROM}.")
        return cls(starts, ends)

    def holds(self, fences: Integers | slice, times: Integers | int) -> Flags:
        """Tell whether each of `fences` is active at its time."""
        return (self.starts[fences] <= times) & (times < self.ends[fences])

    @cached_property
    def changes(self) -> Integers:
        """The times at which a fence starts or ends, in order."""
        times = np.union1d(self.starts, self.ends)
        return np.setdiff1d(times, [NO_TIME, AFTER_ALL])
