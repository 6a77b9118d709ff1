"""Lengths of time, written as ``30s``, ``10min``, ``2h`` or ``30d``, and moments."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from geostreamz.messages import Error

_UNITS = {
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "min": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
}
_WRITTEN = re.compile(rf"(\d{{1,12}}(?:\.\d+)?) ?({'|'.join(_UNITS)})")
_LONGEST = timedelta(days=365_000)


def parse_duration(value: Any) -> timedelta:
    """Return the duration that a text, a number of seconds or a `timedelta` stands for.

    >>> parse_duration("1.5min").total_seconds()
    90.0
    """
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif written := _WRITTEN.fullmatch(str(value).strip()):
        seconds = float(written[1]) * _UNITS[written[2]].total_seconds()
    else:
        raise Error(f"{value!r} is not a duration. Write one as 500ms, 30s, 10min, 2h or 30d.")
    if not 0.001 <= seconds <= _LONGEST.total_seconds():
        raise Error(f"a duration is from 1ms to {_LONGEST.days}d, and {value!r} is not.")
    return timedelta(seconds=seconds)


def write_duration(duration: timedelta) -> str:
    """Return a duration in the largest unit that gives a whole number."""
    for name, unit in _UNITS.items():
        if not duration % unit:
            return f"{duration // unit}{name}"
    return f"{duration.total_seconds():f}s"


def microseconds(duration: timedelta) -> int:
    """Return a duration in the unit of a batch's times."""
    return duration // timedelta(microseconds=1)


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration, json_schema_input_type=str | float),
    PlainSerializer(write_duration),
]
DurationLike = str | float | timedelta


def parse_moment(value: Any) -> datetime:
    """Return the time that a date or ISO 8601 text stands for. With no zone it is in UTC.

    >>> parse_moment("2020-06-30 14:05-04:00").isoformat()
    '2020-06-30T18:05:00+00:00'
    """
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value).strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Error(
            f"{value!r:.80} is not a time. Write one as 2020-06-30T14:05Z, or 2020-06-30 10:05-04:00."
        ) from None


def moment_microseconds(value: Any) -> int:
    """Return a moment in the unit of a batch's times."""
    return microseconds(parse_moment(value) - datetime.fromtimestamp(0, UTC))


Moment = Annotated[str, BeforeValidator(lambda value: parse_moment(value).isoformat().replace("+00:00", "Z"))]
MomentLike = str | date
