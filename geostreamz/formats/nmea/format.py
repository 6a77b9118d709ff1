"""NMEA 0183: each AIS message and each GPS fix is a record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal

from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import SAMPLE_SIZE, RawChunk
from geostreamz.formats.decode.files import ByteSource, Readable, shown
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat, most_lines_are
from geostreamz.formats.format import Decoder
from geostreamz.formats.nmea.ais import AisReader
from geostreamz.formats.nmea.gps import GPS_KINDS, GpsReader
from geostreamz.formats.nmea.sentences import read_sentence
from geostreamz.messages import Error

_REPORT = Definition(
    "nmea",
    fields={"id": "string", "time": "date"}
    | dict.fromkeys(["lon", "lat", "speed", "course", "heading", "turn", "altitude"], "double")
    | {"sentence": "string", "message_type": "short", "status": "short", "name": "string", "callsign": "string"}
    | {"imo": "long", "ship_type": "short", "length": "short", "width": "short", "draught": "double"}
    | {"destination": "string", "satellites": "short", "hdop": "double", "source": "string"},
    track_id="id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)


class Nmea(FixedFormat):
    """A stream of AIS messages and GPS fixes. A sentence of another kind is not a record, unless it is damaged."""

    type: Literal["nmea"] = "nmea"
    fixes: Literal["RMC", "GGA"] = "RMC"
    """The sentence that is a GPS fix, where a receiver sends both."""
    track: str | None = None
    """The track id of GPS fixes. Unless set, their tag block's source, a listener's sender, or ``gps``."""

    suffixes = (".nmea", ".ais")
    media_type = "text/plain"
    fixed = _REPORT

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        return most_lines_are(_is_sentence, start)

    def decoder(self) -> Decoder:
        return self.decoder_for(None)

    def decoder_for(self, sender: str | None) -> Decoder:
        for module in ("pyais", "pynmea2"):
            needed(module, "feeds")
        return _NmeaDecoder(self, sender)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        reader = _NmeaReader(self, live=not isinstance(path, Path))
        yield from reader.take(line for block in source.lines() for line in block.splitlines())
        yield from reader.end()


def _is_sentence(line: bytes) -> bool:
    try:
        read_sentence(line)
    except Error:
        return False
    return True


class _NmeaReader:
    """A reader of the lines of one file or connection. On a `live` one, a record with no time gets the present."""

    def __init__(self, format: Nmea, sender: str | None = None, *, live: bool) -> None:
        self._format, self._sender, self._live = format, sender, live
        self._announced: datetime | None = None
        self._fix_time: datetime | None = None

    @cached_property
    def _ais(self) -> AisReader:
        return AisReader()

    @cached_property
    def _gps(self) -> GpsReader:
        return GpsReader(self._format.fixes, self._format.track, self._sender, live=self._live)

    def take(self, lines: Iterable[bytes]) -> Iterator[Record]:
        """Return the records of a file or a message."""
        return map(self._filled, self._timed_by_fixes(filter(None, map(bytes.strip, lines))))

    def _timed_by_fixes(self, lines: Iterable[bytes]) -> Iterator[Record]:
        """Give AIS with no time that of the GPS sentence before it. What comes before the first waits for that one."""
        held: list[Record] = []
        self._fix_time, may_hold = None, True
        for line in lines:
            held += self._of_line(line)
            may_hold = may_hold and not self._fix_time and len(held) < SAMPLE_SIZE
            if not may_hold:
                for values, _ in held:
                    if isinstance(values, dict) and "message_type" in values:
                        values["time"] = values["time"] or self._fix_time
                yield from held
                held = []
        yield from held

    def end(self) -> Iterator[Record]:
        return map(self._filled, [*self._ais.end(), *self._gps.end()])

    def _of_line(self, line: bytes) -> Iterable[Record]:
        announced, self._announced = self._announced, None
        try:
            sentence = read_sentence(line)
            if sentence.fields[:2] == ["PGHP", "1"]:
                self._announced = _announced_time(sentence.fields[2:9])
        except Error as error:
            return [(error, shown(line))]
        if sentence.kind in ("VDM", "VDO"):
            return self._ais.take(replace(sentence, time=sentence.time or announced), line.decode())
        if sentence.kind not in GPS_KINDS:
            return ()
        records = list(self._gps.take(sentence, line.decode()))
        self._fix_time = self._gps.time
        return records

    def _filled(self, record: Record) -> Record:
        values, text = record
        if isinstance(values, Error):
            return record
        time = values["time"] or (datetime.now(UTC) if self._live else None)
        return dict.fromkeys(_REPORT.fields) | values | {"time": time}, text


def _announced_time(fields: Sequence[str]) -> datetime:
    """Return the time in a ``$PGHP`` line, which is that of the sentence after it."""
    try:
        year, month, day, hour, minute, second, milliseconds = map(int, fields)
        return datetime(year, month, day, hour, minute, tzinfo=UTC) + timedelta(0, second, 0, milliseconds)
    except (ValueError, OverflowError):
        raise Error(f"{','.join(fields)!r} is not a time.") from None


class _NmeaDecoder(Decoder):
    """A decoder that keeps the parts of messages, and the last known date, from one line to the next."""

    def __init__(self, format: Nmea, sender: str | None) -> None:
        super().__init__(format)
        self._reader, self._chunks = _NmeaReader(format, sender, live=True), format.as_chunks

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return self._chunks([list(self._reader.take(message.splitlines())) for message in messages], definition)

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        return [*super().end(definition, cut=cut), *self._chunks([list(self._reader.end())], definition)]
