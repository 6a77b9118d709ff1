"""ADS-B as SBS lines: each position is a record, with what the aircraft has lately said in other lines."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator

from geostreamz.events.batch import NO_TIME, Integers, as_microseconds, wall_clock
from geostreamz.events.columns import flags
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.csv.cells import splitter_for
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, RejectedRecord, by_position, record_count
from geostreamz.formats.decode.files import Readable, opened, shown
from geostreamz.formats.fixed_format import most_lines_are, raw_fixed_columns
from geostreamz.formats.format import Decoder, Format
from geostreamz.formats.presets.aircraft_json import AIRCRAFT
from geostreamz.messages import Error

_WIDTH = 22
_CELLS = {"kind": 0, "hex": 4, "day": 6, "clock": 7, "flight": 10, "alt_baro": 11, "gs": 12, "track": 13}
_CELLS |= {"lat": 14, "lon": 15, "baro_rate": 16, "squawk": 17, "on_ground": 21}
_MINUTE = 60_000_000  # microseconds
_HOLDS_FOR = dict.fromkeys(["alt_baro", "alt_geom", "gs", "track", "baro_rate", "on_ground"], _MINUTE)
_HOLDS_FOR |= dict.fromkeys(["flight", "squawk"], 10 * _MINUTE)
_MOST_REMEMBERED = 200_000  # lines
_OF_THE_PROGRAM = ("SEL", "ID", "AIR", "STA", "CLK")  # what its user did, and not what an aircraft sent
_DATE = Field("date")


class Sbs(Format):
    """The BaseStation lines that an ADS-B receiver gives on port 30003. Each position is a record."""

    type: Literal["sbs"] = "sbs"
    timezone: str | None = None
    """The zone of the receiver's clock. Unless set, it is found over TCP from the time of receipt, or else is UTC."""

    suffixes = (".sbs",)
    media_type = "text/plain"
    writable = False

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str | None) -> str | None:
        return Field("date", timezone=name).timezone

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        return most_lines_are(lambda line: line.startswith(b"MSG,") and line.count(b",") == _WIDTH - 1, start)

    @property
    def definition(self) -> Definition:
        if self.timezone is None:
            return AIRCRAFT
        return AIRCRAFT.copy(fields={**AIRCRAFT.fields, "time": Field("date", timezone=self.timezone)})

    def decoder(self) -> Decoder:
        return _SbsDecoder(self, is_direct=False)

    def decoder_for(self, sender: str | None) -> Decoder:
        return _SbsDecoder(self, is_direct=self.timezone is None)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        reader, first = _SbsReader(), 1
        with opened(path) as source:
            for block in source.lines():
                raw = reader.positions(block, first)
                first += record_count(raw)
                yield replace(self.for_definition(raw, definition), progress=source.progress)
        if first == 1:
            yield replace(self.for_definition(reader.positions(b"\n", 1), definition), progress=1.0)

    def for_definition(self, raw: RawColumns, definition: Definition | None) -> RawColumns:
        """Return positions with the columns of a definition, or with what inference needs."""
        if self.timezone and definition and "time" in definition and definition["time"].timezone != self.timezone:
            raise Error(f"timezone: give the definition's field 'time' the zone {self.timezone!r} too.")
        return raw_fixed_columns(raw, self.definition, definition)


class _SbsReader:
    """A reader of the lines of one file or connection, which remembers each aircraft's last values."""

    def __init__(self) -> None:
        self._earlier: pa.Table | None = None
        self._minutes_ahead: int | None = None

    def positions(self, block: bytes, first: int, received: int | None = None) -> RawColumns:
        """Return the records of whole lines, numbered from `first`. `received` is given if they were sent just now."""
        split, _ = splitter_for(",", _WIDTH, tuple(_CELLS.values())).split(block, 1, last=True)
        cells = dict(zip(_CELLS, split.columns.values(), strict=True))
        is_message = flags(pc.equal(cells["kind"], "MSG")) & flags(pc.is_valid(cells["hex"]))
        refused = [reject for reject in split.refused if reject.record.partition(",")[0].strip() not in _OF_THE_PROGRAM]
        is_other = ~is_message & ~flags(pc.is_in(cells["kind"], pa.array(_OF_THE_PROGRAM)))
        for row in np.flatnonzero(is_other).tolist():
            reason = "the line is no message from an aircraft, with 'MSG' first and its address fifth."
            refused.append(RejectedRecord(int(split.positions[row]), split.record(row), reason))
        messages = _messages(cells).filter(is_message)
        is_position = flags(pc.or_(pc.is_valid(messages["lon"]), pc.is_valid(messages["lat"])))
        columns = self._with_last_values(messages, np.flatnonzero(is_position))
        if received and (offset := self._offset(messages["at"].to_numpy(), received)):
            columns["time"] = pc.binary_join_element_wise(columns["time"], offset, "")
        rows = np.flatnonzero(is_message)[is_position]
        kept = np.union1d(split.positions[rows], [reject.position for reject in refused])
        return RawColumns(
            columns,
            np.searchsorted(kept, split.positions[rows]) + first,
            lambda row: split.record(int(rows[row])),
            "text",
            [
                replace(reject, position=int(np.searchsorted(kept, reject.position)) + first)
                for reject in by_position(refused)
            ],
        )

    def _with_last_values(self, messages: pa.Table, wanted: Integers) -> dict[str, pa.Array]:
        """Return the columns of some messages, each with the last value that its aircraft gave, if that still holds."""
        table = (messages if self._earlier is None else pa.concat_tables([self._earlier, messages])).combine_chunks()
        wanted = wanted + len(table) - len(messages)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        aircraft, times = columns["hex"].dictionary_encode().indices.to_numpy(), columns["at"].to_numpy()
        order, places = np.argsort(aircraft, kind="stable"), np.arange(len(table))
        is_last = np.diff(aircraft[order], append=-1) != 0
        found = {name: columns[name].take(wanted) for name in AIRCRAFT.fields if name not in _HOLDS_FOR}
        is_needed, source = np.zeros(len(table), bool), np.empty(len(table), np.int64)
        now = next(iter(times[times != NO_TIME][-1:]), 0)
        for name, lifetime in _HOLDS_FOR.items():
            is_given = flags(columns[name].is_valid())
            source[order] = order[np.maximum.accumulate(np.where(is_given[order], places, 0))]
            holds = is_given[source] & (aircraft[source] == aircraft)
            holds &= np.abs(times.astype(np.float64) - times[source]) <= lifetime
            found[name] = columns[name].take(pa.array(source[wanted], mask=~holds[wanted]))
            last = source[order[is_last]]
            is_needed[last[is_given[last] & (np.abs(float(now) - times[last]) <= lifetime + _MINUTE)]] = True
        self._earlier = table.take(np.flatnonzero(is_needed)[-_MOST_REMEMBERED:])
        return {name: found[name] for name in AIRCRAFT.fields}

    def _offset(self, times: Integers, received: int) -> str | None:
        """Return the zone in which the last of these times is the present. It changes only by summer time's hour."""
        if len(times):
            ahead = (int(times[-1]) - received) / _MINUTE
            minutes = 15 * round(ahead / 15)
            may_change = self._minutes_ahead is None or abs(minutes - self._minutes_ahead) == 60
            if may_change and abs(ahead - minutes) <= 2 and abs(minutes) <= 14 * 60:
                self._minutes_ahead = minutes
        if not self._minutes_ahead:
            return None
        hours, minutes = divmod(abs(self._minutes_ahead), 60)
        return f"{'-' if self._minutes_ahead < 0 else '+'}{hours:02}:{minutes:02}"


def _messages(cells: dict[str, pa.Array]) -> pa.Table:
    """Return cells spelt as their fields read them, and as ``at`` each time in microseconds."""
    time = pc.binary_join_element_wise(pc.replace_substring(cells["day"], "/", "-"), cells["clock"], "T")
    is_gnss = pc.ends_with(cells["alt_baro"], "H")  # a height above the ellipsoid, which dump1090 can give instead
    return pa.table(
        {name: cells[name] for name in AIRCRAFT.fields if name in cells}
        | {
            "hex": pc.ascii_lower(cells["hex"]),
            "time": time,
            "at": as_microseconds(convert(time, _DATE)[0]),
            "alt_baro": pc.if_else(is_gnss, None, cells["alt_baro"]),
            "alt_geom": pc.if_else(is_gnss, pc.ascii_rtrim(cells["alt_baro"], "H"), None),
            "baro_rate": pc.ascii_rtrim(cells["baro_rate"], "H"),
            "squawk": pc.ascii_lpad(cells["squawk"], 4, "0"),
            "on_ground": pc.ascii_ltrim(cells["on_ground"], "-"),  # true is -1
        }
    )


class _SbsDecoder(Decoder):
    """A decoder that remembers each aircraft. A stream that `is_direct` comes from a receiver as it is heard."""

    format: Sbs

    def __init__(self, format: Sbs, *, is_direct: bool) -> None:
        super().__init__(format)
        self._reader, self._is_direct = _SbsReader(), is_direct

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return self._chunks(b"\n".join([*messages, b""]), definition, None)

    def lines(self, block: bytes, definition: Definition | None) -> list[RawChunk]:
        return self._chunks(block, definition, wall_clock() if self._is_direct else None)

    def _chunks(self, block: bytes, wanted: Definition | None, received: int | None) -> list[RawChunk]:
        if not block.strip() or not record_count(raw := self._reader.positions(block, 1, received)):
            return []

        def reading(definition: Definition | None) -> Iterator[RawColumns]:
            yield self.format.for_definition(raw, definition)

        return [RawChunk(reading, wanted, partial(shown, block))]
