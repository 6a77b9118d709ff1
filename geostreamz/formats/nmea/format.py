"""NMEA 0183: each AIS message and each GPS fix is a record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.files import ByteSource, Readable, shown
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat, raw_fixed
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

    def decoder(self) -> Decoder:
        return self.decoder_for(None)

    def decoder_for(self, sender: str | None) -> Decoder:
        for module in ("pyais", "pynmea2"):
            needed(module, "feeds")
        return _NmeaDecoder(self, sender)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        reader = _NmeaReader(self, live=not isinstance(path, Path))
        for block in source.lines():
            yield from reader.take(block.splitlines())
        yield from reader.end()


class _NmeaReader:
    """A reader of the lines of one file or connection. On a `live` one, a record with no time gets the present."""

    def __init__(self, format: Nmea, sender: str | None = None, *, live: bool) -> None:
        self._format, self._sender, self._live = format, sender, live
        self._announced: datetime | None = None

    @cached_property
    def _ais(self) -> AisReader:
        return AisReader()

    @cached_property
    def _gps(self) -> GpsReader:
        return GpsReader(self._format.fixes, self._format.track, self._sender, live=self._live)

    def take(self, lines: Iterable[bytes]) -> Iterator[Record]:
        return map(self._filled, (record for line in lines if line.strip() for record in self._of_line(line.strip())))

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
        return self._gps.take(sentence, line.decode()) if sentence.kind in GPS_KINDS else ()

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
        self._reader = _NmeaReader(format, sender, live=True)

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return _chunks([list(self._reader.take(message.splitlines())) for message in messages], definition)

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        return [*super().end(definition, cut=cut), *_chunks([list(self._reader.end())], definition)]


def _chunks(messages: list[list[Record]], wanted: Definition | None) -> list[RawChunk]:
    records = [record for message in messages for record in message]
    texts = [text for _, text in records]

    def reading(definition: Definition | None) -> Iterator[RawColumns]:
        values = [value.copy() if isinstance(value, dict) else value for value, _ in records]
        raw = raw_fixed(values, _REPORT, definition, np.arange(1, len(values) + 1), texts)
        yield replace(raw, message_sizes=list(map(len, messages)))

    return [RawChunk(reading, wanted, partial("\n".join, texts))] if records else []
