"""Reading, writing, taking apart and moving dates. A zone is UTC unless it is named."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags, joined
from geostreamz.events.convert.dates import DAY, FIRST, LAST, SECOND, zone_offsets
from geostreamz.events.field import Field, zone_name
from geostreamz.expressions.functions.conversions import converted
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import (
    DATE,
    DOUBLE,
    LONG,
    STRING,
    Scope,
    Term,
    Value,
    cast,
    checked,
    constant,
    literal,
)
from geostreamz.messages import Error, about, suggest

_LENGTHS = {
    "millisecond": 1000,
    "second": SECOND,
    "minute": 60 * SECOND,
    "hour": 3600 * SECOND,
    "day": DAY,
    "week": 7 * DAY,
}
_MONTHS = {"month": 1, "year": 12}
_SHORT = {"ms": "millisecond", "s": "second", "min": "minute", "h": "hour", "d": "day"}
_CODES = "YymdjHIMSfpbBaAzFTRD%"
_FIRST_MONDAY = 4 * DAY


def parse(text: str, term: Term, format: Term | None = None, zone: Term | None = None) -> Term:
    """Return text or a number as a date, as an input would read it."""
    where = _zone(text, zone)
    with about(f"in {quote(text)}"):
        field = Field("date", format=format and format.known, timezone=where)
    return replace(converted(text, field, term), field=DATE)


def from_epoch(text: str, term: Term, unit: Term | None = None) -> Term:
    """Return the date that is so many seconds, or other units, after 1970 began."""
    length = _length(text, unit)
    return checked(text, DATE, partial(_moved, text, length), constant(text, DATE, 0), cast(term, DOUBLE))


def epoch(text: str, date: Term, unit: Term | None = None) -> Term:
    """Return the seconds, or other units, from the start of 1970 to `date`."""
    return between(text, constant(text, DATE, 0), date, unit)


def between(text: str, start: Term, end: Term, unit: Term | None = None) -> Term:
    """Return the seconds, or other units, that pass from `start` to `end`."""
    length = _length(text, unit)

    def kernel(scope: Scope, *values: Value) -> Value:
        (starts, ends), missing = scope.numbers(*values)
        return pa.array((ends - starts) / length, mask=missing)

    return checked(text, DOUBLE, kernel, start, end)


def part(name: str) -> Callable[..., Term]:
    """Return the builder of what the Arrow function `name` takes from a reading of the clock."""

    def build(text: str, date: Term, zone: Term | None = None) -> Term:
        where = _zone(text, zone)

        def kernel(scope: Scope, values: Value) -> Value:
            instants, missing = _instants(scope, values)
            return pc.call_function(name, [pa.array(_readings(instants, where).view("M8[us]"), mask=missing)])

        return checked(text, LONG, kernel, date)

    return build


def utc_offset(text: str, date: Term, zone: Term) -> Term:
    """Return the seconds by which the zone is ahead of UTC at `date`."""
    where = _zone(text, zone)

    def kernel(scope: Scope, values: Value) -> Value:
        instants, missing = _instants(scope, values)
        return pa.array(zone_offsets(instants, where) // SECOND, mask=missing)

    return checked(text, LONG, kernel, date)


def write(text: str, date: Term, format: Term, zone: Term | None = None) -> Term:
    """Return a date as text, in `strftime` codes."""
    where = _zone(text, zone)
    for code in re.findall(r"(?s)%(.?)", format.known):
        if not code or code not in _CODES:
            raise Error(f"in {quote(text)}, '%{code}' is not a date code. Choose from: %{' %'.join(_CODES)}.")
    pieces = re.findall(r"%[fz]|(?:%[^fz]|[^%])+", format.known)

    def kernel(scope: Scope, values: Value) -> Value:
        instants, missing = _instants(scope, values)
        ahead = zone_offsets(instants, where)
        seconds, fractions = np.divmod(instants + ahead, SECOND)
        distinct = pa.array(seconds.view("M8[s]"), mask=missing).dictionary_encode()

        def written(piece: str) -> pa.Array:
            if piece == "%f":
                return _digits(fractions, 6)
            if piece == "%z":
                hours, minutes = np.divmod(abs(ahead) // _LENGTHS["minute"], 60)
                return joined(pc.if_else(ahead < 0, "-", "+"), _digits(100 * hours + minutes, 4))
            return pc.strftime(distinct.dictionary, piece).take(distinct.indices)

        return joined(pc.if_else(missing, pa.scalar(None, pa.string()), ""), *map(written, pieces))

    return checked(text, STRING, kernel, date)


def truncate(text: str, date: Term, unit: Term, zone: Term | None = None) -> Term:
    """Return the start of the hour, day or other unit that `date` is in. A week begins on Monday."""
    where = _zone(text, zone)
    spelt = unit.known.lstrip("0123456789")
    count, name = int(unit.known.removesuffix(spelt)[:9] or 1), _unit(text, spelt.strip())
    length = count * _LENGTHS.get(name, 400 * DAY)
    if not count or (count > 1 and DAY % length):
        raise Error(f"in {quote(text)}, {unit.text} does not divide a day evenly.")

    def kernel(scope: Scope, values: Value) -> Value:
        instants, missing = _instants(scope, values)
        ahead = zone_offsets(instants, where)
        readings = instants + ahead
        if name in _MONTHS:
            floors = readings.view("M8[us]").astype("M8[M]" if name == "month" else "M8[Y]").astype("M8[us]")
            readings = floors.view(np.int64)
        else:
            readings -= (readings - _FIRST_MONDAY) % length
        starts = readings - ahead
        # An hour that comes twice is two hours; a day in which one does is one day.
        other = np.flatnonzero((zone_offsets(starts, where) != ahead) | (length >= DAY))
        starts[other] = first_reaching(readings[other], where)
        return _dates(scope, text, starts, missing)

    return checked(text, DATE, kernel, date)


def add(text: str, date: Term, amount: Term, unit: Term, zone: Term | None = None) -> Term:
    """Return `date` moved on. Days and longer units follow the zone's calendar, and keep the time of day."""
    name, where = _unit(text, unit.known), _zone(text, zone)
    if name not in _MONTHS and (_LENGTHS[name] < DAY or where == "UTC"):
        length = _LENGTHS[name]
        return checked(text, DATE, partial(_moved, text, length), date, cast(amount, DOUBLE))

    def kernel(scope: Scope, values: Value, amounts: Value) -> Value:
        (instants, counts), missing = scope.numbers(values, amounts)
        broken = ~missing & (counts != np.floor(counts))
        scope.reject(broken, f"{quote(text)} takes a whole number of {name}s.")
        missing |= broken
        # So many leave the calendar, and more could overflow.
        most = 2 * (LAST - FIRST) // (_LENGTHS.get(name) or 30 * DAY * _MONTHS[name])
        instants, counts = (
            np.where(missing, 0, instants),
            np.where(missing, 0, counts).clip(-most, most).astype(np.int64),
        )
        readings = _readings(instants, where)
        moved = _months_on(readings, counts * _MONTHS[name]) if name in _MONTHS else readings + counts * _LENGTHS[name]
        return _dates(scope, text, np.where(counts == 0, instants, instants_of(moved, where)), missing)

    return checked(text, DATE, kernel, date, cast(amount, DOUBLE))


def span(text: str, written: Term) -> int:
    """Return the microseconds of a length of time such as ``'10min'``."""
    parts = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+)", written.known.strip())
    if not parts or not (length := round(float(parts[1]) * _length(text, literal(parts[2], parts[2])))):
        raise Error(f"in {quote(text)}, {written.text} is not a length of time. Write one as '30s', '10min' or '2h'.")
    return length


def _months_on(readings: Integers, months: Integers) -> Integers:
    """Move readings by months. A day past the end of the new month becomes its last."""
    month = readings.view("M8[us]").astype("M8[M]")
    old, new, after = (index.astype("M8[us]").view(np.int64) for index in (month, month + months, month + months + 1))
    days, time = np.divmod(readings - old, DAY)
    moved: Integers = np.minimum(new + days * DAY, after - DAY) + time
    return moved


def _moved(text: str, length: int, scope: Scope, dates: Value, amounts: Value) -> pa.Array:
    (instants, counts), missing = scope.numbers(dates, amounts)
    most = 2 * (LAST - FIRST) / length
    fraction, whole = np.modf(np.where(missing, 0, counts).clip(-most, most))
    steps = whole.astype(np.int64) * length + np.rint(fraction * length).astype(np.int64)
    return _dates(scope, text, instants + steps, missing)


def _dates(scope: Scope, text: str, instants: Integers, missing: Flags) -> pa.Array:
    wrong = ~missing & ((instants < FIRST) | (instants > LAST))
    scope.reject(wrong, f"the result of {quote(text)} is not in the years 1 to 9999.")
    return pa.array(instants, mask=missing | wrong).view(DATE.arrow_type)


def _instants(scope: Scope, dates: Value) -> tuple[Integers, Flags]:
    (instants,), missing = scope.numbers(dates)
    return np.where(missing, 0, instants), missing


def _readings(instants: Integers, zone: str) -> Integers:
    return instants + zone_offsets(instants, zone)


def _digits(numbers: Integers, width: int) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def _zone(text: str, zone: Term | None) -> str:
    with about(f"in {quote(text)}"):
        return zone_name(zone.known if zone else None) or "UTC"


def _unit(text: str, spelt: str) -> str:
    name = _SHORT.get(spelt, spelt.removesuffix("s"))
    if name not in _LENGTHS and name not in _MONTHS:
        raise Error(f"in {quote(text)}, {spelt!r} is not a unit of time. {suggest(spelt, _LENGTHS | _MONTHS)}")
    return name


def _length(text: str, unit: Term | None) -> int:
    name = _unit(text, unit.known) if unit else "second"
    if name in _MONTHS:
        raise Error(f"in {quote(text)}, a {name} has no fixed length. Count in days.")
    return _LENGTHS[name]


def instants_of(readings: Integers, zone: str) -> Integers:
    """Return when the clocks first show each reading. One that they skip is moved on by the length of the skip."""
    before, after = zone_offsets(readings - DAY, zone), zone_offsets(readings + DAY, zone)
    only_after = (zone_offsets(readings - before, zone) != before) & (zone_offsets(readings - after, zone) == after)
    return readings - np.where(only_after, after, before)


def first_reaching(readings: Integers, zone: str) -> Integers:
    """Return when the clocks first show each reading, or jump past it."""
    high = instants_of(readings, zone)
    low = readings - zone_offsets(high, zone)  # earlier only for a skipped reading: the jump lies between the two
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // (2 * SECOND) * SECOND
        short = middle + zone_offsets(middle, zone) < readings[rows]
        low[rows[short]], high[rows[~short]] = middle[short] + SECOND, middle[~short]
    return high
