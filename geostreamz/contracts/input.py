"""The contracts of inputs: those that replay stored records, and those that listen."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self

import pyarrow as pa
from pydantic import Field as Bounds
from pydantic import model_validator

from geostreamz.contracts.durations import Duration, DurationLike, Moment, moment_microseconds, parse_duration
from geostreamz.contracts.element import Element
from geostreamz.contracts.pacing import Pacing
from geostreamz.contracts.sampler import Sampler
from geostreamz.contracts.sizes import Size
from geostreamz.events.batch import AFTER_ALL, NO_TIME
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records, TypedRecords
from geostreamz.formats.format import Format
from geostreamz.locations import Location
from geostreamz.messages import Error

_BLOCK_BYTES = 1 << 20
Speed = Annotated[float, Bounds(gt=0, allow_inf_nan=False)]


class Input(Element):
    """The declaration of an input."""

    pace_options: ClassVar[frozenset[str]] = frozenset(
        {"max_ahead", "speed", "loop", "record", "record_for", "journal_limit"}
    )
    """The options that can change while it keeps its position."""
    carries_several: ClassVar[bool] = False
    """Whether it can have several definitions whatever its format."""
    has_removals: ClassVar[bool] = False
    """Whether to ask it for `removals`."""

    max_ahead: Duration = timedelta(minutes=10)
    """An event further ahead of the wall clock than this is rejected."""
    record: Location | None = None
    """A folder in which to record it, for a ``recording`` input to replay."""
    record_for: Duration | None = None
    """How long the recording keeps its events. For good unless set."""

    @property
    def hint(self) -> str:
        path = getattr(self, "path", None)
        return path.stem if isinstance(path, Location) else ""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that it reads, which no output may write."""
        return ()

    def watches(self, path: Path) -> bool:
        """Tell whether that place is in a folder that it reads, where no output may write."""
        return False

    def gives(self, definition: Definition) -> Definition:
        """Return the definition of its events, which is that of its records unless it adds a field."""
        return definition

    def removals(self, data: pa.RecordBatch) -> Sequence[int]:
        """Return which of its rows say that a record is gone. See `Batch.removals`."""
        return ()

    @property
    def own_format(self) -> Format | None:
        """Its ``format`` option, if it has one and that is set."""
        found = getattr(self, "format", None)
        return found if isinstance(found, Format) else None

    def infer(self, **choices: Any) -> Definition | None:
        """Work out a definition now, from records or from a format that fixes one. See `Definition.infer`."""
        if not (fixed := self.own_format and self.own_format.definition):
            return None
        position = {key: choices[key] for key in ("x", "y", "z", "crs") if choices.get(key)}
        named = {key: choices[key] for key in ("name", "track_id", "time", "geometry") if choices.get(key)}
        return fixed.copy(**named | ({"geometry": position} if position else {}))

    def settled(self, definition: Definition) -> Self:
        """Return the input with what was found from its records, such as their encoding, as options."""
        return self

    def check(self, definition: Definition) -> None:
        """Raise an `Error` for whatever would keep this input from giving such events."""

    def has_source_of(self, other: "Input") -> bool:
        """Tell whether the two give the same records, so that one can go on where the other is."""
        return type(self) is type(other) and all(
            getattr(self, name) == getattr(other, name) for name in type(self).model_fields.keys() - self.pace_options
        )


class StoredInput(Input):
    """An input whose records all exist. They are replayed in the order of their times, which is its clock."""

    has_pieces: ClassVar[bool] = False
    """Whether the workers of a cluster can each read some of its `pieces`."""

    speed: Speed | None = None
    """Replay at this many times real time. As fast as possible unless set."""
    loop: bool = False
    """Begin again at the end, with times moved forward by the span of the records."""

    @property
    def endless(self) -> bool:
        """Whether it goes on until it is stopped."""
        return self.loop

    @property
    def pacing(self) -> Pacing:
        """How many records a second it hands on, whatever their times."""
        return Pacing()

    @property
    def is_simulated(self) -> bool:
        """Whether it only plays the part of a live feed."""
        return self.endless or self.speed is not None or bool(self.pacing.period)

    def signature(self) -> Any:
        """Return JSON values that differ if its records have changed. A checkpoint's position then means nothing."""
        checksum = 0
        for path in self.files:
            with path.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    checksum = zlib.crc32(block, checksum)
        return [sum(path.stat().st_size for path in self.files), checksum]

    def check(self, definition: Definition) -> None:
        if self.speed and not definition.time:
            raise Error("speed needs event times. Give the definition a time role, or leave speed out.")

    @abstractmethod
    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        """Read every record, in stored order. Those with a time after `latest` are refused.

        With `only`, that one field is all that is wanted.
        """

    def pieces(self) -> "Sequence[StoredInput]":
        """If it `has_pieces`: return inputs whose records, one after the other, are its own."""
        raise NotImplementedError


class RangedInput(StoredInput):
    """A stored input of which any range of time can be replayed."""

    start: Moment | None = None
    """The first time to give, such as ``2020-06-30T14:00Z``. From the beginning unless set."""
    end: Moment | None = None
    """The time to stop before. To the end unless set."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise Error("end: it should be after 'start'.")
        return self

    @property
    def range(self) -> tuple[int, int]:
        """`start` and `end` in microseconds."""
        start, end = (moment_microseconds(limit) if limit else None for limit in (self.start, self.end))
        return NO_TIME if start is None else start, AFTER_ALL if end is None else end


@dataclass(frozen=True)
class GeneratorState:
    """The choices that a `GeneratedInput` settles as it starts. With the same state, it makes the same records."""

    seed: int
    start: int
    """The time of its first event, in microseconds."""
    made: int = 0
    last: pa.RecordBatch | None = None
    """One row: the values after `made` events of the fields that build on their own last value."""


@dataclass(frozen=True, kw_only=True)
class GeneratedRecords(TypedRecords):
    """A run of generated records, which depend on all those before them."""

    origin: GeneratorState
    """Makes these records and all later ones, without making every earlier one again."""


class GeneratedInput(StoredInput):
    """An input that makes its records. They are handed on as they are made, unsorted, and any time is allowed."""

    pace_options = Input.pace_options | {"events"}
    edit_options: ClassVar[frozenset[str]] = pace_options
    """The options that can change while it runs at a pace, and keeps its position."""

    events: Annotated[int, Bounds(ge=1, le=10**15)] | None = None
    """How many events to make. It goes on until it is stopped unless set."""

    @property
    def endless(self) -> bool:
        return self.events is None

    @abstractmethod
    def new_origin(self) -> GeneratorState:
        """Settle whatever the options leave to chance, or to the wall clock."""

    @abstractmethod
    def make(self, definition: Definition, origin: GeneratorState, *, after: int = 0) -> Iterator[TypedRecords]:
        """Make the records whose positions are past `after`. Each chunk comes soon, and may be empty."""


class SourceContext(Protocol):
    """The place where a live input puts what it receives. Any thread may call it."""

    sampling: bool
    """Whether this is only a look, which must leave the source as it is: no acknowledging, and no deleting."""
    position: Any
    """The last position given to `put_all`, by this run or, with a journal, by an earlier one. None at first."""
    remote_reader: Any
    """On a cluster: what has the workers read this kind of source. None if it is for the input itself to read."""

    @property
    def definition(self) -> Definition | None:
        """What the records will be typed by, if that is known."""

    @property
    def durable(self) -> bool:
        """Whether the records go to a journal, and the position with them."""

    def put(self, records: Records, *, wait: bool = True) -> None:
        """Hand over records. With `wait`, this waits while the service is too far behind.

        A list or a frame is one message, so its rows are put in time order. A chunk knows which messages it holds.
        """

    def put_all(self, chunks: Sequence[Records], position: Any) -> None:
        """Hand over records at once, with where the source goes on. A crash keeps both or neither.

        `position` is JSON values, which must not be changed afterwards.
        """

    def kept(self) -> "Future[None]":
        """Return a future that is done once all records so far may be acknowledged. It fails if that can never be."""

    def has_room(self) -> bool:
        """Tell whether `put` would return at once."""

    def notify(self, text: str) -> None:
        """Tell the user something, once."""

    def down(self, reason: str, *, stalled: bool = False) -> None:
        """Say that the source cannot be reached, or is silent. Silence does not count until `up`."""

    def retries_in(self, seconds: float) -> None:
        """Say how long it waits before it tries the other system again."""

    def up(self) -> None:
        """Say that the source can be reached."""


class OtherSourceError(Error):
    """The error for records that can never be read again, since the input now reads from somewhere else."""


class Rereader(Protocol):
    """A reader of records that a live input has received before, and that the other system still keeps."""

    def read(self, place: Any, definition: Definition | None) -> TypedRecords:
        """Return the records at a place, numbered from 1. It is tried again after any but an `OtherSourceError`."""

    def close(self) -> None:
        """Let go of the other system."""


class LiveInput(Input):
    """An input whose records come as they happen. Its clock is the wall clock."""

    access_options: ClassVar[frozenset[str]] = frozenset()
    """The options that say how it reaches its source. An edit of them connects anew, and keeps its position."""

    journal_limit: Size = "2GB"
    """With a state folder: the most disk that its journal takes. When that is used up, it takes no more for a time."""

    @abstractmethod
    def listen(self, context: SourceContext) -> Callable[[], None]:
        """Begin to put records in `context`, and return a way to stop."""

    def rereader(self) -> Rereader:
        """Return what reads again the records that a cluster's workers have read, and that no journal holds."""
        raise OtherSourceError("they were read from another kind of input.")

    def sample(self, records: int = 100, timeout: DurationLike = "10s") -> list[Any]:
        """Listen until that many records have come, or the time is up, and return them as dicts.

        It leaves the source as it is. `Definition.infer` and the DefinitionEditor take the result.
        """
        seconds = parse_duration(timeout).total_seconds()
        sampler = Sampler(records, seconds)
        stop = self.listen(sampler)
        try:
            sampler.enough.wait(seconds)
        finally:
            stop()
        return sampler.result()
