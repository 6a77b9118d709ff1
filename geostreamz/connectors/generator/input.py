"""Make events, to try a service before there is data and to load it before it is trusted."""

import secrets
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator
from pydantic import Field as Bounds

from geostreamz.connectors.generator.faults import Faults
from geostreamz.connectors.generator.making import Maker
from geostreamz.connectors.generator.movers import Movers
from geostreamz.connectors.generator.resources import Resource, ResourceFile
from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.input import GeneratedInput, GeneratorState
from geostreamz.contracts.pacing import Blocksize, Pacing, Rate, Surges
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.messages import Error, about, suggest
from geostreamz.options import ByName, Holds

MOST_NAMES = 500
MOST_CHARACTERS = 100_000
_SEEDED_START = "2025-01-01"
_MOST_EMPTY_CHUNKS = 20


def _as_expression(value: Any) -> Any:
    return repr(value) if isinstance(value, int | float) else value


def _as_start(value: Any) -> Any:
    text = value.isoformat() if isinstance(value, date) else value
    if isinstance(text, str):
        _moment(text)
    return text


def _moment(text: str) -> int:
    try:
        moment = datetime.now(UTC).replace(microsecond=0) if text == "now" else datetime.fromisoformat(text)
    except ValueError:
        raise Error(f"{text[:80]!r} is not a time. Write now, 2025-06-30 or 2025-06-30T14:05:00-04:00.") from None
    return microseconds((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - datetime.fromtimestamp(0, UTC))


_Expression = Annotated[str, BeforeValidator(_as_expression), Holds.EXPRESSION]


class Generator(GeneratedInput):
    """Events made from expressions, and from vehicles that move. The pace never changes the rows.

    Examples
    --------
    >>> trades = Generator(events=100, seed=1, fields={"n": "event_number()", "price": "random(0, 100)"})
    >>> trades.infer()["price"].type
    'double'
    """

    pace_options = GeneratedInput.pace_options | {"rate", "blocksize", "pause", "surges"}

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
        own = (each.path.path for each in self.resources.values() if isinstance(each, ResourceFile))
        return (*own, *(self.movers.files if self.movers else ()))

    def new_origin(self) -> GeneratorState:
        if self.seed is None:
            return GeneratorState(secrets.randbits(63), _moment(self.start or "now"))
        return GeneratorState(self.seed, _moment(self.start or _SEEDED_START))

    def infer(self, **choices: Any) -> Definition:
        position = {key: choices[key] for key in ("x", "y", "z", "crs") if choices.get(key)}
        named = {key: choices[key] for key in ("name", "track_id", "time", "geometry") if choices.get(key)}
        return Maker(self, self.new_origin()).definition.copy(**named | ({"geometry": position} if position else {}))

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
        yield from Maker(self, origin).chunks(definition, after)

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        empty = 0
        for chunk in self.make(definition, self.new_origin()):
            yield chunk
            empty = 0 if len(chunk) else empty + 1
            if empty > _MOST_EMPTY_CHUNKS and self.endless:
                return  # a preview must not wait out a dropout that lasts for years
