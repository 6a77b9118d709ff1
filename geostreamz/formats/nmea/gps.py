"""The fixes of a GPS receiver as records. It tells each fix in several sentences, and one of them is the record."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from geostreamz.extras import needed
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.nmea.sentences import Sentence
from geostreamz.messages import Error

GPS_KINDS = ("RMC", "GGA", "ZDA")
_DAY = timedelta(days=1)
_MOST_SOURCES = 10_000


class GpsReader:
    """A reader of the fixes of one file or connection, which keeps apart the sources that its tag blocks name."""

    def __init__(self, wanted: str, track: str | None, sender: str | None, *, live: bool) -> None:
        self._new_receiver = partial(_Receiver, wanted, track, sender, live=live)
        self._receivers: dict[str | None, _Receiver] = {}
        """By source, with the one that was heard last at the end."""
        self._before: Sentence | None = None
        self.time: datetime | None = None
        """That of the last sentence which had one."""

    def take(self, sentence: Sentence, line: str) -> Iterator[Record]:
        """Yield the records that this sentence settles."""
        if self._before and "s" not in sentence.tags and sentence.group and sentence.group == self._before.group:
            sentence = replace(sentence, tags=self._before.tags, time=sentence.time or self._before.time)
        self._before, source = sentence, sentence.tags.get("s")
        receiver = self._receivers.pop(source) if source in self._receivers else self._new_receiver()
        self._receivers[source] = receiver
        if len(self._receivers) > _MOST_SOURCES:
            yield from self._receivers.pop(next(iter(self._receivers))).end()
        receiver.dated = receiver.dated or self.time  # one that sends only GGA has no date of its own
        yield from receiver.take(sentence, line)
        self.time = receiver.dated

    def end(self) -> list[Record]:
        """Return the records that are held back."""
        return [record for receiver in self._receivers.values() for record in receiver.end()]


class _Receiver:
    """One source, which gives a record for each `wanted` sentence, RMC or GGA, or for the other until one has come."""

    def __init__(self, wanted: str, track: str | None, sender: str | None, *, live: bool) -> None:
        self._pynmea2 = needed("pynmea2", "feeds")
        self._wanted, self._track, self._sender, self._live = wanted, track, sender, live
        self._has_wanted = self._has_other = False
        self._held: list[Record] = []
        self.dated: datetime | None = None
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
            self.dated = datetime.combine(day, clock, UTC)
        elif near := received or self.dated or (datetime.now(UTC) if self._live else None):
            # GGA has no date, so it gets the one that puts it nearest to the last known time.
            time = datetime.combine(near.astimezone(UTC).date(), clock, UTC)
            self.dated = time + round((near - time) / _DAY) * _DAY
        return self.dated
