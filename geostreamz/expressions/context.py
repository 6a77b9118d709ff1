"""What an expression may need besides an event's fields: fences, and the past of its track."""

from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

import pyarrow as pa

from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.expressions.syntax import quote
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.messages import Error


@dataclass(frozen=True, eq=False)
class TrackMemory:
    """One value that is kept for each track."""

    type: pa.DataType


Aggregate = Literal["sum", "mean", "count", "min", "max", "change"]


@dataclass(frozen=True, eq=False)
class RollingMemory:
    """The recent numbers that are kept for each track, to aggregate. With no `span` or `count`, it is of all so far."""

    aggregate: Aggregate
    span: int = 0
    """Microseconds."""
    count: int = 0


Memory = TypeVar("Memory", TrackMemory, RollingMemory)


class SelectedFences(Protocol):
    """The fences that one pattern selects."""

    @property
    def fences(self) -> FenceSet:
        """All the fences, selected or not."""

    @property
    def identities(self) -> Integers:
        """A number for each of `fences`, which stays the same in every version."""

    def related(self, batch: Batch, relation: str) -> tuple[Integers, Integers]:
        """Return each (row, fence) pair in which the event has `relation` to the fence, by row."""

    def undecided(self, batch: Batch) -> Flags:
        """Tell which events may be in a fence or not, since they have no height."""

    def has_named(self, names: pa.Array) -> Flags:
        """Tell which texts are the name, or the ``category/name``, of any of `fences`."""

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many rows to ask `related` about in one call."""

    def admits(self, fences: Integers, times: Integers) -> Flags:
        """Tell whether each of `fences` is selected, and active at its time."""

    def count(self, batch: Batch) -> Integers:
        """Return how many are active at each row."""


class ExpressionContext(Protocol):
    """The fences and track memories that a step hands to its expressions with each batch."""

    def select(self, pattern: str | None) -> SelectedFences:
        """Return the fences that match `pattern`, or all."""

    def notify(self, subject: str, text: str) -> None:
        """Tell the user something, unless it has told of that subject before."""

    def has_told(self, subject: str) -> bool:
        """Tell whether it has."""

    def previous(self, memory: TrackMemory, values: pa.Array, counted: Flags | None = None) -> pa.Array:
        """Return for each row the value at its track's row before, and keep the last. Only `counted` rows take part."""

    def rolling(self, memory: RollingMemory, values: Floats, times: Integers) -> Floats:
        """Return for each row the aggregate of its track's recent values, its own included. NaN is no value."""


@dataclass(frozen=True)
class Capabilities:
    """A step's statement of what its `ExpressionContext` will have."""

    fences: bool = False
    """Whether it has fences."""
    has_key: bool = False
    """Whether it keeps memories by a key of its own, in place of the track id."""


@dataclass
class Requirements:
    """The fields, fences and memories that one expression needs. Asking for what is not on offer raises `Error`."""

    definition: Definition
    offer: Capabilities | None
    reads: set[str] = field(default_factory=set)
    patterns: list[str | None] = field(default_factory=list)
    memories: list[TrackMemory | RollingMemory] = field(default_factory=list)
    crossings: bool = False

    def fences(self, text: str, pattern: str | None) -> None:
        """Ask to test the events against the fences that match `pattern`."""
        if not self._offered(text).fences:
            raise Error(f"{quote(text)} tests fences, and the step has none. Give it fences=.")
        if self.definition.geometry is None:
            raise Error(
                f"{quote(text)} needs events with a geometry, and {self.definition.name!r} has none. "
                "Give the definition x= and y=, or geometry=."
            )
        self.reads.update(self.definition.geometry_fields)
        self.patterns.append(pattern)

    def memory(self, text: str, memory: Memory) -> Memory:
        """Ask to have something kept for each track."""
        if not self._offered(text).has_key and self.definition.track_id is None:
            raise Error(
                f"{quote(text)} needs events with a track id, and {self.definition.name!r} has none. "
                "Give the definition track_id=, or the step key=."
            )
        self.memories.append(memory)
        return memory

    def _offered(self, text: str) -> Capabilities:
        if self.offer is None:
            raise Error(
                f"{quote(text)} works only in filter, calculate, choice and incident. "
                "Put its value in a field with calculate first."
            )
        return self.offer
