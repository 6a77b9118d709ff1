"""Dates from text, from counts since 1970 and from Arrow's times. The host's zone plays no part."""

import re
from collections.abc import Iterable
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Converted, empty_as_null, flags, lost, matching, null_where
from geostreamz.events.convert.numbers import parse_doubles
from geostreamz.events.date_formats import ISO_PATTERN, MONTHS, pattern_for
from geostreamz.events.field import DATE, Field
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.messages import Error

SECOND = 1_000_000
DAY = 86_400 * SECOND
FIRST, LAST = -719_162 * DAY, 2_932_897 * DAY - 1  # the years 1 to 9999, in microseconds
FIRST_MILLISECONDS = 1e11  # the year 5138 in seconds, and 1973 in milliseconds
PER_UNIT = {"s": 1_000_000, "ms": 1_000, "us": 1}
_KNOWS_ALL_YEARS, _YEAR_2038 = int(pd.__version__.partition(".")[0]) >= 3, 24_837 * DAY
_BARE_YEAR = re.compile(r"(19|20|21)\d\d(\d\d){0,2}")
_ENDS_IN_ZONE = re.compile(r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")

_Times = tuple[pa.Array, pa.Array]
"""Two columns of microseconds: instants, and readings of a local clock. A row is in one at most."""


def to_dates(values: pa.Array, field: Field) -> Converted:
    """Convert trimmed text, numbers, dates or timestamps to a date field."""
    if values.type == DATE and _in_range(values.view(pa.int64())).null_count == values.null_count:
        return values, NO_PROBLEMS
    instants, local = _times(values, field)
    instants, local = _in_range(instants), _in_range(local)
    in_utc = _in_range(_from_zone(local, field.timezone))
    result = (pc.coalesce(instants, in_utc) if instants.null_count else instants).view(DATE)
    found = lost(values, result, lambda value: _why(value, field))
    if in_utc.null_count == local.null_count:
        return result, found
    unclear = lost(
        null_where(values, flags(local.is_null())),
        in_utc,
        lambda _: f"is skipped or comes twice when the clocks change in {field.timezone}. Give its offset.",
    )
    return result, Problems.first_of([unclear, found])


def refuse_bare_year(name: str, values: Iterable[object]) -> None:
    """Refuse a typed date such as 2025 or 20250704, which would be taken for seconds since 1970."""
    for text in filter(_BARE_YEAR.fullmatch, map(str, values)):
        raise Error(f"{name}: {text} is not a whole date. Write one such as {text[:4]}-01-01.")


def from_zoned_text(texts: pa.Array) -> pa.Array | None:
    """Return ISO 8601 times that all have a zone, and are in range. Arrow raises if only the first looks so."""
    if not len(texts) or not _ENDS_IN_ZONE.search(texts[0].as_py() or ""):
        return None
    times = texts.cast(DATE)
    return times if _in_range(times.view(pa.int64())).null_count == times.null_count else None


def both_instants(local: pa.Array, zone: str) -> tuple[pa.Array, pa.Array]:
    """Return the first and the second instant of each reading of a local clock. One that is skipped has none."""
    one, other = (_from_zone(local.view(pa.int64()), zone, np.full(len(local), flag)) for flag in (True, False))
    return pc.min_element_wise(one, other).view(DATE), pc.max_element_wise(one, other).view(DATE)


def zone_offsets(instants: Integers, zone: str) -> Integers:
    """Return how far the zone's clocks are ahead of UTC at each instant."""
    if zone == "UTC":
        return np.zeros_like(instants)
    # Arrow knows no summer time after 2037. pandas overflows within a day of either end of the calendar.
    places, seconds = pd.factorize(instants.clip(FIRST + 2 * DAY, LAST - 2 * DAY) // SECOND)
    rules = ZoneInfo(zone) if _is_past_the_rules(instants) else zone
    readings = pd.DatetimeIndex(seconds.view("M8[s]"), tz="UTC").tz_convert(rules).tz_localize(None)
    ahead: Integers = (readings.asi8 - seconds)[places] * SECOND
    return ahead


def _is_past_the_rules(times: Integers) -> bool:
    """Tell whether pandas would miss summer time at some of these times, as it does after 2037 before pandas 3."""
    return not _KNOWS_ALL_YEARS and times.max(initial=0) >= _YEAR_2038


def fits_pattern(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Mark the texts that are real dates in the spelling `pattern`."""
    if not matching(texts, pattern).any():
        return np.zeros(len(texts), bool)
    return flags(pc.coalesce(*_by_pattern(texts, pattern)).is_valid())


def _times(values: pa.Array, field: Field) -> _Times:
    none = pa.nulls(len(values), pa.int64())
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(values.type):
        counts, unit = values.view(pa.int64()), values.type.unit
        if unit == "ns":
            counts = pa.array(counts.fill_null(0).to_numpy() // 1000, mask=flags(counts.is_null()))
        elif unit != "us":
            counts = _from_counts(counts.cast(pa.float64(), safe=False), unit)
        return (counts, none) if values.type.tz else (none, counts)
    if values.type != pa.string():
        if not field.format:
            return _from_counts(values.cast(pa.float64(), safe=False), field.unit), none
        values = values.cast(pa.float64(), safe=False)
        whole = flags(pc.equal(pc.floor(values), values)) & flags(pc.less(pc.abs(values), 1e18))
        values = null_where(values, ~whole).cast(pa.int64()).cast(pa.string())
    if not field.format:
        return _from_usual_text(values, field.unit)
    pattern = pattern_for(field.format)
    instants, local = _by_pattern(values, pattern)
    if instants.null_count + local.null_count == len(values) + values.null_count:
        return instants, local
    # Our own outputs write ISO 8601 with a Z, and the same definition should read them back.
    written = matching(values, r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T.*Z$") & ~matching(values, pattern)
    return pc.coalesce(instants, _by_pattern(null_where(values, ~written), ISO_PATTERN)[0]), local


def _from_usual_text(texts: pa.Array, unit: str | None) -> _Times:
    none = pa.nulls(len(texts), pa.int64())
    # The first value only chooses which cast to try: a cast that fails is slow.
    first = texts[0].as_py() or texts.drop_null()[0].as_py()
    try:
        if first[4:5] != "-":
            return _from_counts(texts.cast(pa.float64()), unit), none
        if _ENDS_IN_ZONE.search(first):
            return texts.cast(DATE).view(pa.int64()), none
        return none, texts.cast(pa.timestamp("us")).view(pa.int64())
    except pa.ArrowInvalid:
        instants, local = _by_pattern(texts, ISO_PATTERN)
        counts = parse_doubles(null_where(texts, ~matching(texts, r"^[-+0-9.eE]+$")))
        return pc.coalesce(instants, _from_counts(counts, unit)), local


def _from_counts(doubles: pa.Array, unit: str | None) -> pa.Array:
    counts = doubles.to_numpy(zero_copy_only=False)
    scale = PER_UNIT[unit] if unit else np.where(np.abs(counts) < FIRST_MILLISECONDS, 1_000_000, 1_000)
    sound = np.abs(counts) <= LAST / scale
    fraction, whole = np.modf(np.where(sound, counts, 0))
    return pa.array(whole.astype(np.int64) * scale + np.rint(fraction * scale).astype(np.int64), mask=~sound)


def _by_pattern(texts: pa.Array, pattern: str) -> _Times:
    encoded = texts.dictionary_encode()
    found = pc.extract_regex(encoded.dictionary, pattern)
    parts = {part.name: column for part, column in zip(found.type, found.flatten(), strict=True)}
    sound = flags(found.is_valid()).copy()

    def text(name: str) -> pa.Array:
        return empty_as_null(pc.ascii_lower(parts[name])) if name in parts else pa.nulls(len(found), "string")

    def integers(digits: pa.Array, default: int = 0) -> Any:
        return digits.cast(pa.int64()).fill_null(default).to_numpy()

    def number(name: str, low: int, high: int) -> Any:
        numbers = integers(text(name), low)
        sound[(numbers < low) | (numbers > high)] = False
        return numbers

    year = number("year", 1, 9999) if "year" in parts else (number("short_year", 0, 99) + 31) % 100 + 1969
    if "month_name" in parts:
        month = integers(pc.index_in(pc.utf8_slice_codeunits(text("month_name"), 0, 3), pa.array(MONTHS))) + 1
    else:
        month = number("month", 1, 12)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    day, span = (number("day_of_year", 1, 366), 12) if "day_of_year" in parts else (number("day", 1, 31), 1)
    days = months.astype("M8[D]").astype(np.int64) + day - 1
    sound &= days < (months + span).astype("M8[D]").astype(np.int64)

    hour, half = number("hour12" if "hour12" in parts else "hour", 0, 23), text("half")
    twelve_hour = flags(half.is_valid())
    sound &= ~twelve_hour | (hour <= 12)
    hour = np.where(twelve_hour, hour % 12 + 12 * flags(pc.equal(half, "pm")), hour)

    zone = text("zone")
    offset = np.zeros(len(found), np.int64)
    if zone.null_count < len(zone):
        hours, minutes = np.divmod(integers(pc.utf8_rpad(pc.replace_substring_regex(zone, "[^0-9]", ""), 4, "0")), 100)
        sound &= (hours < 24) & (minutes < 60)
        offset = (hours * 60 + minutes) * np.where(flags(pc.match_substring(zone, "-")), -1, 1)

    seconds = ((days * 24 + hour) * 60 + number("minute", 0, 59) - offset) * 60 + number("second", 0, 59)
    fraction = integers(pc.utf8_rpad(pc.utf8_slice_codeunits(text("fraction"), 0, 6), 6, "0"))
    times, zoned = seconds * 1_000_000 + fraction, flags(zone.is_valid())
    instants, local = (pa.array(times, mask=~(sound & kind)) for kind in (zoned, ~zoned))
    return instants.take(encoded.indices), local.take(encoded.indices)


def _in_range(times: pa.Array) -> pa.Array:
    if times.null_count == len(times):
        return times
    numbers = (times.fill_null(0) if times.null_count else times).to_numpy()
    if numbers.min() >= FIRST and numbers.max() <= LAST:
        return times
    return null_where(times, (numbers < FIRST) | (numbers > LAST))


def _from_zone(local: pa.Array, zone: str | None, is_summer: Any = "NaT") -> pa.Array:
    if zone in (None, "UTC") or local.null_count == len(local):
        return local
    # Arrow's assume_timezone knows no summer time after 2037, and cannot give null for one row.
    # pandas overflows within a day of either end of the calendar.
    readings = local.fill_null(0).to_numpy()
    inner = readings.clip(FIRST + 2 * DAY, LAST - 2 * DAY)
    if _is_past_the_rules(inner):
        one, other = (inner - zone_offsets(inner + shift, zone) for shift in (-DAY, DAY))
        fits_one, fits_other = (instants + zone_offsets(instants, zone) == inner for instants in (one, other))
        is_unsure = fits_one & fits_other & (one != other) & isinstance(is_summer, str)
        chosen = np.where(fits_one & (~fits_other | np.asarray(is_summer, bool)), one, other)
        return pa.array(chosen + (readings - inner), mask=~(fits_one | fits_other) | is_unsure | flags(local.is_null()))
    in_utc = pd.DatetimeIndex(inner.view("M8[us]")).tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
    return pa.array(in_utc.asi8 + (readings - inner), mask=in_utc.isna() | flags(local.is_null()))


def _why(value: Any, field: Field) -> str:
    if field.format:
        return f"is not a date in the format {field.format!r}."
    if not isinstance(value, str) or value.lstrip("-").replace(".", "", 1).isdigit():
        return "is not a time in the years 1 to 9999. A number counts seconds or milliseconds since 1970."
    if re.match(ISO_PATTERN, value):
        return "is not a date that exists."
    return "is not an ISO 8601 date. If it is spelt another way, give the field a 'format'."
