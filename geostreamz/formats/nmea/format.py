"""NMEA 0183: each AIS message and each GPS fix is a record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import SAMPLE_SIZE, RawChunk, RawColumns
from geostreamz.formats.decode.files import ByteSource, Readable, shown
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat, most_lines_are, raw_fixed_columns
from geostreamz.formats.format import Decoder
from geostreamz.formats.nmea.ais import MESSAGES, AisMessage, AisReader
from geostreamz.formats.nmea.gps import GPS_KINDS, GpsReader
from geostreamz.formats.nmea.plain_messages import plain_messages
from geostreamz.formats.nmea.reports import REPORT, raw_reports
from geostreamz.formats.nmea.sentences import read_sentence
from geostreamz.messages import Error


class Nmea(FixedFormat):
    """A stream of AIS messages and GPS fixes. A sentence of another kind is not a record, unless it is damaged."""

    type: Literal["nmea"] = "nmea"
    fixes: Literal["RMC", "GGA"] = "RMC"
    """The sentence that is a GPS fix, where a receiver sends both."""
    track: str | None = None
    """The track id of GPS fixes. Unless set, their tag block's source, a listener's sender, or ``gps``."""

    suffixes = (".nmea", ".ais")
    media_type = "text/plain"
    fixed = REPORT

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        return most_lines_are(_is_sentence, start)

    def decoder(self) -> Decoder:
        return self.decoder_for(None)

    def decoder_for(self, sender: str | None) -> Decoder:
        needed("pynmea2", "feeds")
        return _NmeaDecoder(self, sender)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        reader = _NmeaReader(self, live=not isinstance(path, Path))
        yield from reader.take_blocks(source.lines())
        yield from reader.end()

    def _raw(
        self, found: list[Any], texts: list[str], positions: Integers, path: Readable, definition: Definition | None
    ) -> RawColumns:
        return raw_fixed_columns(raw_reports(found, texts, positions), self.fixed, definition)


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

    def take(self, message: bytes) -> Iterator[Record]:
        """Return the records of a message."""
        return self._timed(self._of_lines(message))

    def take_blocks(self, blocks: Iterable[bytes]) -> Iterator[Record]:
        """Return the records of a file. A run of plain AIS messages is one Arrow batch."""
        return self._timed(chain.from_iterable(map(self._of_block, blocks)))

    def _timed(self, groups: Iterable[Iterable[Record]]) -> Iterator[Record]:
        """Give AIS with no time that of the GPS sentence before it. What comes before the first waits for that one."""
        held: list[Record] = []
        self._fix_time, count, may_hold = None, 0, True
        for group in groups:
            for record in group:
                held.append(record)
                count += len(record[0]) if isinstance(record[0], pa.RecordBatch) else 1
            may_hold = may_hold and not self._fix_time and count < SAMPLE_SIZE
            if held and not may_hold:
                yield from map(self._filled, held)
                held = []
        yield from map(self._filled, held)

    def end(self) -> Iterator[Record]:
        return map(self._filled, [*self._ais.end(), *self._gps.end()])

    def _of_lines(self, text: bytes) -> Iterator[Iterable[Record]]:
        return map(self._of_line, filter(None, map(bytes.strip, text.splitlines())))

    def _of_block(self, block: bytes) -> Iterator[Iterable[Record]]:
        read = number = 0
        plain = plain_messages(block)
        while plain and number < len(plain.rows):
            yield from self._of_lines(block[read : plain.starts[number]])
            stop = plain.stops[plain.stops.searchsorted(number, "right")]
            if (wait := self._ais.sentences_to_wait()) is not None:  # one in parts may take the place of one that waits
                stop = min(stop, number + wait, plain.in_parts[plain.in_parts.searchsorted(number)])
            if stop <= number or self._announced:
                read, number = plain.starts[number], number + 1
                continue
            self._ais.passed_by(stop - number)
            yield [(plain.rows[number:stop], "")]
            read, number = plain.ends[stop - 1], stop
        yield from self._of_lines(block[read:])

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
        now = datetime.now(UTC) if self._live else None
        if isinstance(values, dict):
            return values | {"time": values["time"] or now}, text
        if isinstance(values, Error) or not (time := self._fix_time or now):
            return record
        if isinstance(values, AisMessage):
            return values._replace(time=values.time or time), text
        return values.set_column(MESSAGES.names.index("time"), "time", values["time"].fill_null(time)), text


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
        return self._chunks([list(self._reader.take(message)) for message in messages], definition)

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        return [*super().end(definition, cut=cut), *self._chunks([list(self._reader.end())], definition)]
