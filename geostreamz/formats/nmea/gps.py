"""The fixes of a GPS receiver as records. It tells each fix in several sentences, and one of them is the record."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

from geostreamz.extras import needed
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.nmea.sentences import Sentence
from geostreamz.messages import Error

GPS_KINDS = ("RMC", "GGA", "ZDA")
_DAY = timedelta(days=1)


class GpsReader:
    """A reader that gives a record for each `wanted` sentence, RMC or GGA, or for the other until one has come."""

    def __init__(self, wanted: str, track: str | None, sender: str | None, *, live: bool) -> None:
        self._pynmea2 = needed("pynmea2", "feeds")
        self._wanted, self._track, self._sender, self._live = wanted, track, sender, live
        self._has_wanted = self._has_other = False
        self._held: list[Record] = []
        self._dated: datetime | None = None
        self._before: tuple[str, dict[str, Any]] = "", {}

    def take(self, sentence: Sentence, line: str) -> Iterator[Record]:
        """Yield the records that this sentence settles."""
        try:
            record = self._record(sentence)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            yield Error(f"the {sentence.kind} sentence cannot be read: {str(error).rstrip('.')}."), line
            return
        if sentence.kind == self._wanted:
            clock, other = self._before
            if clock == sentence.fields[1]:
                shared = other if "lon" in record else {key: other.get(key) for key in ("satellites", "hdop")}
                record, self._held = shared | record, []
            self._has_wanted = True
            yield from [*self.end(), (record, line)]
        elif sentence.kind != "ZDA":
            self._before = sentence.fields[1], record
            if not self._has_wanted:
                # Only what follows the first shows whether the receiver sends the wanted kind too.
                self._held.append((record, line))
                yield from self.end() if self._has_other else ()
                self._has_other = True

    def end(self) -> list[Record]:
        """Return the record that is held back, if there is one."""
        held, self._held = self._held, []
        return held

    def _record(self, sentence: Sentence) -> dict[str, Any]:
        fix = self._pynmea2.parse(sentence.text)
        day = fix.datestamp if sentence.kind != "GGA" and all(sentence.fields[1:2]) else None
        record = {
            "id": self._track or sentence.tags.get("s") or self._sender or "gps",
            "time": self._time(fix.timestamp, day, sentence.time),
            "sentence": sentence.kind,
            "source": sentence.tags.get("s"),
        }
        if sentence.kind == "ZDA":
            return record
        if sentence.kind == "GGA":
            record |= {"satellites": fix.num_sats or None, "hdop": fix.horizontal_dil or None}
        is_fix = fix.status == "A" and sentence.fields[12:13] != ["N"] if sentence.kind == "RMC" else fix.is_valid
        if not (is_fix and (fix.lat or fix.lon)):
            return record
        if not (fix.lat and fix.lon):
            raise ValueError("its position lacks its longitude or its latitude.")
        if fix.lat_dir not in ("N", "S") or fix.lon_dir not in ("E", "W"):
            raise ValueError("its position lacks N or S, or E or W.")
        record |= {"lon": round(fix.longitude, 10), "lat": round(fix.latitude, 10)}
        if sentence.kind == "GGA":
            return record | {"altitude": fix.altitude}
        return record | {"speed": fix.spd_over_grnd, "course": fix.true_course}

    def _time(self, clock: Any, day: Any, received: datetime | None) -> datetime | None:
        if clock is None:
            return received
        if isinstance(clock, str) or not isinstance(day, date | None):  # pynmea2 hands back what it cannot convert
            raise ValueError(f"{clock if isinstance(clock, str) else day!r} is not a time or a date.")
        if day:
            self._dated = datetime.combine(day, clock, UTC)
        elif near := received or self._dated or (datetime.now(UTC) if self._live else None):
            # GGA has no date, so it gets the one that puts it nearest to the last known time.
            time = datetime.combine(near.astimezone(UTC).date(), clock, UTC)
            self._dated = time + round((near - time) / _DAY) * _DAY
        return self._dated
