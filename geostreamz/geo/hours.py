"""Weekly hours in a time zone, written as OpenStreetMap's ``opening_hours``. They go by the clock on the wall."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags, quoted
from geostreamz.events.convert.dates import DAY, SECOND, zone_offsets
from geostreamz.messages import Error

ALWAYS = ("24/7", "UTC")
_BITS = 41  # hours are worked out for a block of so many bits of microseconds, which is 25 days
_BLOCK = 1 << _BITS
_YEARS = range(-1_004, 115_233)  # the blocks from 1900 to 9999, which are all that the library knows
_BLOCKS_KEPT = 16
_LONGEST_TEXT = 1_000
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC).replace(tzinfo=None), timedelta(microseconds=1)
_DAY_NAME = re.compile(r"(?i)\b(mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b")
_UNSETTLED = re.compile(r"\b(?:PH|SH|sunrise|sunset|dawn|dusk|unknown)\b|:\d\d\+|\"")


@lru_cache(maxsize=4_096)
def parse_hours(text: str) -> Any:
    """Return the hours that a text stands for.

    >>> str(parse_hours("Mon-Friday 8:00-18:00"))
    'Mo-Fr 08:00-18:00'
    """
    import opening_hours

    advice = "Write them as 'Mo-Fr 08:00-18:00; Sa 09:00-12:00'."
    if len(text) > _LONGEST_TEXT:
        raise Error(f"hours have at most {_LONGEST_TEXT:,} characters. {advice}")
    usual = _DAY_NAME.sub(lambda day: day[0][:2].title(), re.sub("[\u2010-\u2014]", "-", " ".join(text.split())))
    try:
        hours = opening_hours.OpeningHours(usual)
    except opening_hours.ParserError:  # type: ignore[attr-defined]
        raise Error(f"{quoted(text)} is not a set of hours. {advice}") from None
    if found := _UNSETTLED.search(str(hours)):
        raise Error(
            f"the hours {quoted(text)} have {found[0]!r}, which does not say just when. "
            "Give times of day, and holidays as dates, such as '; Dec 25 off'."
        )
    return hours


@lru_cache(maxsize=50_000)
def _changes(text: str, zone: str, block: int) -> Integers:
    """Return when the hours begin and end, in turn, counted from the start of a block. They end with the block."""
    if block not in _YEARS:
        return np.array([0, _BLOCK] if (text, zone) == ALWAYS else [], np.int64)
    start = block << _BITS
    limits = (_EPOCH + time * _MICROSECOND for time in (start - 2 * DAY, start + _BLOCK + 2 * DAY))
    spans = [span[:2] for span in parse_hours(text).intervals(*limits) if str(span[2]) == "open"]
    readings = np.array([(limit - _EPOCH) // _MICROSECOND for span in spans for limit in span], np.int64)
    shifts, offsets = _offsets(zone, block)
    candidates = np.unique(np.concatenate([shifts, *(readings - offset for offset in offsets)]))
    candidates = candidates[(candidates >= start) & (candidates < start + _BLOCK)]
    on_the_wall = candidates + offsets[shifts.searchsorted(candidates, "right") - 1]
    is_open = readings.searchsorted(on_the_wall, "right") & 1
    changes: Integers = np.append(candidates - start, _BLOCK)[np.diff(is_open, prepend=0, append=0) != 0]
    return changes


@lru_cache(maxsize=4_096)
def _offsets(zone: str, block: int) -> tuple[Integers, Integers]:
    """Return the start of a block and each time after it at which the zone's clocks are set, with the offset then."""
    days = (block << _BITS) // SECOND * SECOND + np.arange(_BLOCK // DAY + 3) * DAY
    shifts = [block << _BITS]
    for day in days[:-1][np.diff(zone_offsets(days, zone)) != 0]:
        seconds = day + np.arange(DAY // SECOND + 1) * SECOND
        shifts += seconds[1:][np.diff(zone_offsets(seconds, zone)) != 0].tolist()
    return np.array(shifts), zone_offsets(np.array(shifts), zone)


class Schedules:
    """A list of sets of hours, each with its zone, which are known by their places. Any thread may ask them."""

    def __init__(self, hours: Sequence[tuple[str, str]]) -> None:
        self.hours = hours
        self._blocks: dict[int, tuple[Integers, Integers]] = {}

    def are_open(self, schedules: Integers, times: Integers) -> Flags:
        """Tell whether each time is within its hours, which include their start and not their end."""
        is_open = np.zeros(len(times), bool)
        for block, rows in _by_block(times):
            keys = (schedules[rows] << _BITS) + (times[rows] & _BLOCK - 1)
            is_open[rows] = self._block(block)[0].searchsorted(keys, "right") & 1
        return is_open

    def last_changes(self, times: Integers) -> Integers:
        """Return for each time one, no later, since which no hours have begun or ended."""
        found = np.empty(len(times), np.int64)
        for block, rows in _by_block(times):
            changes = self._block(block)[1]
            found[rows] = changes[changes.searchsorted(times[rows], "right") - 1]
        return found

    def next_change(self, time: int) -> int:
        """Return a later time before which no hours begin or end."""
        changes = self._block(time >> _BITS)[1]
        return int(changes[changes.searchsorted(time, "right")])

    def _block(self, block: int) -> tuple[Integers, Integers]:
        """Return a block's changes by schedule, as keys; and by time, between the block's own limits."""
        if (found := self._blocks.get(block)) is None:
            changes = [_changes(text, zone, block) for text, zone in self.hours]
            keys = np.concatenate([own + (number << _BITS) for number, own in enumerate(changes)])
            found = keys, np.unique(np.concatenate([[0, _BLOCK], *changes])) + (block << _BITS)
            self._blocks = {**(self._blocks if len(self._blocks) < _BLOCKS_KEPT else {}), block: found}
        return found


def _by_block(times: Integers) -> Iterator[tuple[int, slice | Flags]]:
    if len(times):
        blocks = times >> _BITS
        if (blocks == blocks[0]).all():
            yield int(blocks[0]), slice(None)
        else:
            yield from ((block, blocks == block) for block in np.unique(blocks).tolist())
