"""A generator at work: from event numbers to chunks of records."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from geostreamz.connectors.generator.columns import Column, Columns, once
from geostreamz.connectors.generator.dialect import Dialect, Names
from geostreamz.connectors.generator.faults import MALFORMED, MOST_EVENTS_LATE, FaultInjector, Faults, Records, garbled
from geostreamz.connectors.generator.functions import Hidden
from geostreamz.connectors.generator.resources import load_resources
from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import GeneratedRecords, GeneratorState
from geostreamz.events.batch import Integers, as_dates
from geostreamz.events.columns import flags
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import Problems
from geostreamz.expressions.syntax import ExpressionText
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, TypedRecords
from geostreamz.formats.decode.records import to_json_texts, type_rows
from geostreamz.messages import Error, about

if TYPE_CHECKING:
    from geostreamz.connectors.generator.input import Generator

MOST_FIELD_BYTES = 1 << 20
_CHUNK_EVENTS, _CHUNK_BYTES, _CHUNK_SECONDS = 100_000, 32 << 20, 0.25
_FEW_EVENTS = 256
_YEAR_10000 = 253_402_300_800_000_000


class Maker:
    """A generator's expressions, checked and compiled. It makes its chunks once."""

    def __init__(self, generator: "Generator", origin: GeneratorState) -> None:
        self._generator, self._origin = generator, origin
        movers, faults = generator.movers, generator.faults or Faults()
        names = Names(origin.seed, load_resources(generator.resources))
        for name, text in generator.init.items():
            with about(f"init.{name}"):
                source = ExpressionText(text)
                names.init[name] = once(Dialect(source, names, f"init {name}").term(source.tree), origin.start)
        names.fields |= movers.fields if movers else {}
        time_field = generator.time or ("time" if movers else None)
        self._added_time = None if time_field in {*generator.fields, *names.fields} else time_field
        if self._added_time:
            names.fields[self._added_time] = Field("date")
        self._columns: dict[str, Column] = {}
        for name, text in generator.fields.items():
            with about(f"fields.{name}"):
                self._columns[name] = Column(name, text, names, origin.start)
            names.fields[name] = self._columns[name].field
        if clash := names.resources.keys() & {*names.fields, *names.init}:
            raise Error(f"{min(clash)!r} names a resource, and also a field or an init value. Rename one.")
        self.definition = Definition(
            fields=names.fields,
            track_id=generator.track_id or ("id" if movers else None),
            time=time_field,
            geometry=generator.geometry or (Coordinates(x="x", y="y") if movers else None),
        )
        faults.check(self.definition)
        # So many events in so many microseconds.
        self._round = (movers.count, microseconds(movers.every)) if movers else (1, microseconds(generator.every))
        delay = -(-microseconds(faults.late_by) * self._round[0] // self._round[1])
        if faults.late and delay * faults.late > MOST_EVENTS_LATE:
            raise Error(
                f"'faults.late' would hold back more than {MOST_EVENTS_LATE:,} records. Lower it, or 'late_by'."
            )
        self._spoiler = FaultInjector(faults, self.definition, origin.seed, delay)

    def chunks(self, definition: Definition, after: int) -> Iterator[TypedRecords]:
        """Yield the records past the position `after`."""
        generator, spoiler, size = self._generator, self._spoiler, 1
        fleet = generator.movers.open(self._origin.seed) if generator.movers else None
        recurring = {name: column for name, column in self._columns.items() if column.recurs}
        done = self._origin.made if recurring else max(0, after // spoiler.stride - spoiler.delay - 1)
        if self._origin.last is not None:
            for name, column in recurring.items():
                column.last = self._origin.last[name][0]
        origins = deque([self._origin])
        while generator.events is None or done < generator.events:
            began = time.perf_counter()
            count = min(size, generator.events - done) if generator.events else size
            numbers = np.arange(done + 1, done + count + 1)
            elapsed = self._elapsed(numbers - 1)
            events = self._events(numbers, elapsed, dict(fleet.columns(done, count)) if fleet else {})
            while len(origins) > 1 and origins[1].made <= done - spoiler.delay:  # before any that is still held back
                origins.popleft()
            done += count
            records = spoiler.spoil(events, elapsed, ending=done == generator.events)
            if len(records.positions) and records.positions[0] <= after:
                records = records.take(np.flatnonzero(records.positions > after))
            parsed = self._typed(records, definition)
            if recurring:
                parsed = GeneratedRecords(**vars(parsed), origin=origins[0])
                last = pa.record_batch({name: pa.repeat(column.last, 1) for name, column in recurring.items()})
                origins.append(replace(self._origin, made=done, last=last))
            size = _next_size(count, events.data.nbytes, time.perf_counter() - began)
            yield replace(parsed, progress=done / generator.events if generator.events else None)

    def _elapsed(self, before: Integers) -> Integers:
        """Return the microseconds from the start to the events that have so many before them."""
        count, span = self._round
        if self._origin.start + int(before[-1]) * span // count >= _YEAR_10000:
            raise Error("its times have passed the year 9999. Give it a shorter 'every', or fewer 'events'.")
        whole, part = divmod(span, count)
        return before * whole + before // count * part + before % count * part // count if part else before * whole

    def _events(self, numbers: Integers, elapsed: Integers, columns: Columns) -> Records:
        columns |= {Hidden.NUMBER: numbers, Hidden.TIME: elapsed + self._origin.start}
        if self._added_time:
            columns[self._added_time] = as_dates(columns[Hidden.TIME])
        found = []
        for name, column in self._columns.items():
            columns[name], problems = column.values(columns)
            found.append(problems.prefixed(f"{name}: "))
            if columns[name].nbytes > MOST_FIELD_BYTES * len(numbers):
                raise Error(f"fields.{name}: its values take more than {MOST_FIELD_BYTES >> 20} MB each.")
        reasons = pa.nulls(len(numbers), pa.string())
        if problems := Problems.first_of(found):
            texts = np.full(len(numbers), None, object)
            texts[problems.rows] = problems.reasons
            reasons = pa.array(texts, pa.string())
        data = pa.record_batch([columns[name] for name in self.definition.fields], schema=self.definition.arrow_schema)
        return Records(data, numbers, reasons)

    def _typed(self, records: Records, definition: Definition) -> TypedRecords:
        """Read the records as any input's are, so that a position off the map is rejected here too."""
        refused = []
        if records.reasons.null_count < len(records.reasons):
            wrong = flags(records.reasons.is_valid())
            bad, records = records.take(np.flatnonzero(wrong)), records.take(np.flatnonzero(~wrong))
            texts = to_json_texts(bad.data, self.definition).to_pylist()
            refused = [
                RejectedRecord(position, garbled(text) if reason == MALFORMED else text, reason)
                for position, text, reason in zip(bad.positions.tolist(), texts, bad.reasons.to_pylist(), strict=True)
            ]
        data, read = records.data, definition.as_read

        def text_of(row: int) -> str:
            return str(to_json_texts(data.slice(row, 1), self.definition)[0].as_py())

        raw = RawColumns({name: data[name] for name in read.fields}, records.positions, text_of, "typed", refused)
        return type_rows(raw, read).under(definition.fields)


def _next_size(count: int, size: int, seconds: float) -> int:
    """Wide events and slow ones come in small chunks, so that memory stays flat and a stop is prompt."""
    in_time = max(_FEW_EVENTS, count * _CHUNK_SECONDS / (seconds + 1e-9))
    return max(1, int(min(_CHUNK_EVENTS, 16 * count, in_time, count * _CHUNK_BYTES / (size + 1))))
