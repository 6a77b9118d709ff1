"""The generator input: its options, and how event numbers become chunks of records."""

import secrets
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, model_validator
from pydantic import Field as Bounds

from geostreamz.connectors.generator.columns import (
    Columns,
    GeneratedField,
    GeneratorCompiler,
    GeneratorNamespace,
    evaluated_once,
)
from geostreamz.connectors.generator.faults import (
    MALFORMED,
    MOST_EVENTS_LATE,
    EventBlock,
    FaultInjector,
    Faults,
    garbled,
)
from geostreamz.connectors.generator.functions import HiddenColumn
from geostreamz.connectors.generator.movers.fleet import Movers
from geostreamz.connectors.generator.resources import Resource, ResourceFile, load_resources
from geostreamz.contracts.durations import Duration, microseconds, moment_microseconds
from geostreamz.contracts.input import GeneratedInput, GeneratedRecords, GeneratorState
from geostreamz.contracts.pacing import Blocksize, Pacing, Rate, Surges
from geostreamz.events.batch import Integers, as_dates
from geostreamz.events.columns import flags
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import Problems
from geostreamz.expressions.syntax import ExpressionText
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, TypedRecords
from geostreamz.formats.decode.records import to_json_texts, type_rows
from geostreamz.messages import Error, about, suggest
from geostreamz.options import ByName, Holds

MOST_NAMES = 500
MOST_CHARACTERS = 100_000
_SEEDED_START = "2025-01-01"
_MOST_EMPTY_CHUNKS = 20
MOST_FIELD_BYTES = 1 << 20
CHUNK_EVENTS, _CHUNK_BYTES, _CHUNK_SECONDS = 100_000, 32 << 20, 0.25
_FEW_EVENTS = 256
_YEAR_10000 = 253_402_300_800_000_000


def _as_expression(value: Any) -> Any:
    return repr(value) if isinstance(value, int | float) else value


def _as_start(value: Any) -> Any:
    text = value.isoformat() if isinstance(value, date) else value
    if isinstance(text, str):
        _moment(text)
    return text


def _moment(text: str) -> int:
    try:
        return moment_microseconds(datetime.now(UTC).replace(microsecond=0) if text == "now" else text)
    except Error:
        raise Error(f"{text[:80]!r} is not a time. Write now, 2025-06-30 or 2025-06-30T14:05:00-04:00.") from None


_Expression = Annotated[str, BeforeValidator(_as_expression), Holds.EXPRESSION]


class Generator(GeneratedInput):
    """An input that makes events from expressions, and from vehicles that move. The pace never changes the rows.

    Examples
    --------
    >>> trades = Generator(events=100, seed=1, fields={"n": "event_number()", "price": "random(0, 100)"})
    >>> trades.infer()["price"].type
    'double'
    """

    pace_options = GeneratedInput.pace_options | {"rate", "blocksize", "pause", "surges"}
    edit_options = pace_options | {"fields"}

    type: Literal["generator"] = "generator"
    fields: ByName[_Expression] = Bounds(default={}, validate_default=True)
    """An expression for each field. It may use earlier fields, those of the movers, `init` and `resources`."""
    resources: ByName[Resource] = Bounds(default={}, validate_default=True)
    """Lists, maps, sets as ``{set: [...]}``, and files as ``{path: FILE, kind: list}``, by name."""
    init: ByName[_Expression] = Bounds(default={}, validate_default=True)
    """Expressions that are evaluated once, before the first event. Each may use earlier ones."""
    movers: Movers | None = None
    """Vehicles, whose reports are the events."""
    rate: Rate | None = None
    """Events a second. The real rate is the larger of this and `blocksize`. As fast as possible unless set."""
    blocksize: Blocksize = 1
    """How many events leave together, when there is a `rate` or a `pause`."""
    pause: Duration | None = None
    """A wait that is added to each block."""
    surges: Surges | None = None
    """Spells in which the `rate` is higher."""
    seed: Annotated[int, Bounds(ge=0, lt=2**63)] | None = None
    """With a seed, every run gives the same rows."""
    start: Annotated[str, BeforeValidator(_as_start)] | None = None
    """The time of the first event, in ISO 8601, or ``now``. Unless set, 2025-01-01 with a seed, and now without."""
    every: Duration = timedelta(seconds=1)
    """The event time from one event to the next. Movers have their own."""
    track_id: str | None = None
    """The field with the track id. With movers, ``id`` unless set."""
    time: str | None = None
    """The field with the event's time, which is added if `fields` lacks it. With movers, ``time`` unless set."""
    geometry: Coordinates | str | None = None
    """Coordinate fields, or the name of a geometry field. With movers, ``x`` and ``y`` unless set."""
    faults: Faults | None = None
    """Jitter, duplicates, late and malformed records, and dropouts."""

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if not self.fields and not self.movers:
            raise Error("a generator needs 'fields' or 'movers', such as fields={'n': 'event_number()'}.")
        if len(self.fields) + len(self.init) + len(self.resources) > MOST_NAMES:
            raise Error(f"a generator may have {MOST_NAMES} fields, init values and resources in all.")
        if sum(map(len, [*self.fields.values(), *self.init.values()])) > MOST_CHARACTERS:
            raise Error(f"a generator's expressions may have {MOST_CHARACTERS:,} characters in all.")
        if self.loop:
            raise Error("loop: a generator does not loop. Leave out 'events', and it goes on until it is stopped.")
        if self.speed and self.pacing.period:
            raise Error("'speed' paces by event time, and 'rate' and 'pause' by count. Give one or the other.")
        if self.surges and not self.pacing.period:
            raise Error("surges raise the rate, and there is none. Give 'rate'.")
        if self.movers and self.every != type(self).model_fields["every"].default:
            raise Error("every: with movers, their own 'every' sets the times. Move it there.")
        return self

    @property
    def pacing(self) -> Pacing:
        return Pacing(rate=self.rate, blocksize=self.blocksize, pause=self.pause, surges=self.surges)

    @property
    def files(self) -> tuple[Path, ...]:
        own = (resource.path.path for resource in self.resources.values() if isinstance(resource, ResourceFile))
        return (*own, *(self.movers.files if self.movers else ()))

    def new_origin(self) -> GeneratorState:
        if self.seed is None:
            return GeneratorState(secrets.randbits(63), _moment(self.start or "now"))
        return GeneratorState(self.seed, _moment(self.start or _SEEDED_START))

    def infer(self, **choices: Any) -> Definition:
        position = {key: choices[key] for key in ("x", "y", "z", "crs") if choices.get(key)}
        named = {key: choices[key] for key in ("name", "track_id", "time", "geometry") if choices.get(key)}
        return CompiledGenerator(self, self.new_origin()).definition.copy(
            **named | ({"geometry": position} if position else {})
        )

    def check(self, definition: Definition) -> None:
        super().check(definition)
        if self.movers:
            with about("movers"):
                self.movers.check()
        made = self.infer()
        for name in definition.as_read.fields:
            if name not in made:
                raise Error(f"its definition has a field {name!r} that it does not make. {suggest(name, made.fields)}")

    def make(self, definition: Definition, origin: GeneratorState, *, after: int = 0) -> Iterator[TypedRecords]:
        yield from CompiledGenerator(self, origin).chunks(definition, after)

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        empty = 0
        for chunk in self.make(definition, self.new_origin()):
            yield chunk
            empty = 0 if len(chunk) else empty + 1
            if empty > _MOST_EMPTY_CHUNKS and self.endless:
                return  # a preview must not wait out a dropout that lasts for years


class CompiledGenerator:
    """A generator's expressions, checked and compiled. It makes its chunks once."""

    def __init__(self, generator: Generator, origin: GeneratorState) -> None:
        self._generator, self._origin = generator, origin
        movers, faults = generator.movers, generator.faults or Faults()
        names = GeneratorNamespace(origin.seed, load_resources(generator.resources))
        for name, text in generator.init.items():
            with about(f"init.{name}"):
                source = ExpressionText(text)
                names.init[name] = evaluated_once(
                    GeneratorCompiler(source, names, f"init {name}").term(source.tree), origin.start
                )
        names.fields |= movers.fields if movers else {}
        time_field = generator.time or ("time" if movers else None)
        self._added_time = None if time_field in {*generator.fields, *names.fields} else time_field
        if self._added_time:
            names.fields[self._added_time] = Field("date")
        self._columns: dict[str, GeneratedField] = {}
        for name, text in generator.fields.items():
            with about(f"fields.{name}"):
                self._columns[name] = GeneratedField(name, text, names, origin.start)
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
        self._injector = FaultInjector(faults, self.definition, origin.seed, delay)

    def chunks(self, definition: Definition, after: int) -> Iterator[TypedRecords]:
        """Yield the records past the position `after`."""
        generator, injector, size = self._generator, self._injector, 1
        fleet = generator.movers.open(self._origin.seed) if generator.movers else None
        recurring = {name: column for name, column in self._columns.items() if column.recurs}
        if (last := self._origin.last) is not None and dict(zip(last.schema.names, last.schema.types, strict=True)) != {
            name: column.field.arrow_type for name, column in recurring.items()
        }:  # an edit has changed which fields build on their last value
            self._origin = replace(self._origin, made=0, last=None)
        done = self._origin.made if recurring else max(0, after // injector.stride - injector.delay - 1)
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
            while len(origins) > 1 and origins[1].made <= done - injector.delay:  # before any that is still held back
                origins.popleft()
            done += count
            records = injector.inject(events, elapsed, ending=done == generator.events)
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

    def _events(self, numbers: Integers, elapsed: Integers, columns: Columns) -> EventBlock:
        columns |= {HiddenColumn.NUMBER: numbers, HiddenColumn.TIME: elapsed + self._origin.start}
        if self._added_time:
            columns[self._added_time] = as_dates(columns[HiddenColumn.TIME])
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
        return EventBlock(data, numbers, reasons)

    def _typed(self, records: EventBlock, definition: Definition) -> TypedRecords:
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
    return max(1, int(min(CHUNK_EVENTS, 16 * count, in_time, count * _CHUNK_BYTES / (size + 1))))
