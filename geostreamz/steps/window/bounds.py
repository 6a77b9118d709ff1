"""Where windows begin and end. A pane is a stretch of time that no window begins or ends within."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pydantic import PlainSerializer, PlainValidator

from geostreamz.contracts.durations import microseconds, parse_duration, write_duration
from geostreamz.events.batch import Integers
from geostreamz.events.convert.dates import DAY, FIRST, LAST
from geostreamz.expressions.functions.dates import first_reaching
from geostreamz.messages import Error

_MOST_PANES = 1_440
_HOUR, _MONTH, _FIRST_MONDAY = DAY // 24, 30 * DAY, 4 * DAY
_WRITTEN = re.compile(r"([1-9]\d{0,2})? ?(?:(day)s?|(w|weeks?)|(mo|months?)|(y|years?))")
_EPOCH = datetime.fromtimestamp(0, UTC)


def _parse(value: Any) -> timedelta | str:
    if not (written := _WRITTEN.fullmatch(str(value).strip())):
        return parse_duration(value)
    count = int(written[1] or 1)
    if written[2]:
        return timedelta(days=count)
    return f"{count}w" if written[3] else f"{count * (12 if written[5] else 1)}mo"


def _write(length: timedelta | str) -> str:
    return write_duration(length) if isinstance(length, timedelta) else length


WindowLength = Annotated[
    timedelta | str, PlainValidator(_parse, json_schema_input_type=str | float), PlainSerializer(_write)
]
"""A duration, or a number of calendar weeks or months, such as ``1w`` or ``3mo``. A week begins on Monday."""


class Bounds:
    """The bounds of windows that are all of one length. They lie at round *readings*: times, less a shift."""

    def __init__(self, length: int, every: int, shift: int) -> None:
        self.length, self.every, self.pane, self._shift = length, every, math.gcd(length, every), shift

    def readings(self, times: Integers) -> Integers:
        """Return the reading at the start of the pane of each time."""
        return (times - self._shift) // self.pane * self.pane

    def times(self, readings: Integers) -> Integers:
        """Undo `readings`."""
        return readings + self._shift

    def first_ends(self, times: Integers) -> Integers:
        """Return the end of the first window that holds each time."""
        return self.times(((self.readings(times) - self.length) // self.every + 1) * self.every + self.length)

    def last_ends(self, times: Integers) -> Integers:
        """Return the end of the last window that holds each time."""
        return self.times(self.readings(times) // self.every * self.every + self.length)

    def starts_of(self, ends: Integers) -> Integers:
        """Return the starts of the windows with these ends."""
        return self.times(self.readings(ends - 1) + self.pane - self.length)

    def start_of(self, end: int) -> int:
        """Do as `starts_of` for one window."""
        return end - self.length

    def ends_of(self, pane: int) -> Sequence[int]:
        """Return the ends of the windows that hold a pane."""
        length, every, shift = self.length, self.every, self._shift
        return range(((pane - shift - length) // every + 1) * every + length + shift, pane + length + 1, every)


class CalendarBounds(Bounds):
    """The bounds of windows that go by a zone's calendar. A reading is of its clocks, or counts months as 30 days."""

    def __init__(self, length: int, every: int, shift: int, zone: str, *, in_months: bool) -> None:
        super().__init__(length, every, shift)
        self._zone, self._in_months = zone, in_months

    def readings(self, times: Integers) -> Integers:
        order, found, done = np.argsort(times, kind="stable"), np.empty(len(times), np.int64), 0
        rising = times[order].clip(FIRST + 2 * DAY, LAST - 2 * DAY)
        while done < len(times):
            reading = self._reading(int(rising[done]))
            stop = int(rising.searchsorted(self._time(reading + self.pane)))
            found[order[done:stop]], done = reading, stop
        return found

    def times(self, readings: Integers) -> Integers:
        which, distinct = pd.factorize(readings)
        times: Integers = np.array(list(map(self._time, distinct.tolist())), np.int64).take(which)
        return times

    def start_of(self, end: int) -> int:
        return self._time(self._reading(min(end - 1, LAST - 2 * DAY)) + self.pane - self.length)

    def ends_of(self, pane: int) -> Sequence[int]:
        reading = self._reading(min(max(pane, FIRST + 2 * DAY), LAST - 2 * DAY))
        return [self._time(end - self._shift) for end in super().ends_of(reading + self._shift)]

    def _reading(self, time: int) -> int:
        local = (_EPOCH + timedelta(microseconds=time)).astimezone(ZoneInfo(self._zone)).replace(tzinfo=UTC)
        months = (local.year - 1970) * 12 + local.month - 1
        reading = (months * _MONTH if self._in_months else microseconds(local - _EPOCH) - self._shift) // self.pane
        while self._time((reading + 1) * self.pane) <= time:  # the clocks were put back
            reading += 1
        return reading * self.pane

    def _time(self, reading: int) -> int:
        if self._in_months:
            reading = int(np.datetime64(reading // _MONTH, "M").astype("M8[us]").astype(np.int64))
        return _first_reaching(reading + self._shift, self._zone)


@lru_cache(maxsize=10_000)
def _first_reaching(reading: int, zone: str) -> int:
    return int(first_reaching(np.array([reading]), zone)[0])


def bounds_for(length: timedelta | str, every: timedelta | str | None, zone: str | None) -> Bounds:
    """Return the bounds that these options of a window step give."""
    both = length, every or length
    units = [given.lstrip("0123456789") if isinstance(given, str) else "" for given in both]
    long, often = (
        int(given.rstrip("mow")) * (_MONTH if unit == "mo" else 7 * DAY)
        if isinstance(given, str)
        else microseconds(given)
        for given, unit in zip(both, units, strict=True)
    )
    if units.count("mo") == 1:
        raise Error("every: months differ in length, so give both 'length' and 'every' in months, or both in days.")
    if often > long:
        raise Error(
            f"every: {_write(both[1])} is longer than a window, so some events would be in none. "
            f"Make it {_write(length)} or less."
        )
    if long // math.gcd(long, often) > _MOST_PANES:
        raise Error(f"every: make 'length' a multiple of it, and at most {_MOST_PANES:,} times as long.")
    shift, zone = _FIRST_MONDAY * ("w" in units), zone or "UTC"
    offsets = (ZoneInfo(zone).utcoffset(datetime(2025, month, 1, tzinfo=UTC).replace(tzinfo=None)) for month in (1, 7))
    leads = {microseconds(offset or timedelta()) % often for offset in offsets}
    # An hour that comes twice is two hours; a day in which one does is one day.
    if "mo" not in units and (zone == "UTC" or (not _HOUR % often and len(leads) == 1)):
        return Bounds(long, often, shift - leads.pop())
    return CalendarBounds(long, often, shift, zone, in_months="mo" in units)
