"""What reading some records gives: typed rows, and the records that could not be typed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from geostreamz.events.batch import Integers


class Repeated(NamedTuple):
    """A record that is sound, but for a local time that comes twice when the clocks go back."""

    passes: tuple[pa.RecordBatch, pa.RecordBatch]
    """It and its neighbours as rows: in the first pass through that hour, and in the second."""
    row: int
    latest: int
    """The latest time that it may hold."""


@dataclass(frozen=True)
class Refused:
    """A record that did not become a row."""

    position: int
    """Its place among the records read, from 1. Headers and blank lines are not records."""
    record: str
    """The record as it came."""
    reason: str
    values: str | None = None
    """At a live input, if it could be split: its values as they came, by which it can be sent again."""
    repeated: Repeated | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Parsed:
    """Consecutive records, each of which is a row of `data` or one of `refused`."""

    data: pa.RecordBatch
    positions: Integers
    """Each row's place among the records read, from 1, rising."""
    refused: Sequence[Refused] = ()
    notices: Sequence[str] = ()
    """Things to tell the user, such as a new field. The same text may come again."""
    progress: float | None = None
    """The share of a file read so far, from 0 to 1."""

    def under(self, names: Iterable[str]) -> "Parsed":
        """Return the same, with the columns given the names of the fields that read them."""
        names = list(names)
        return self if names == self.data.schema.names else replace(self, data=self.data.rename_columns(names))

    def moved(self, by: int) -> "Parsed":
        """Return the same, with each position so much higher."""
        refused = [replace(each, position=each.position + by) for each in self.refused] if by else self.refused
        return replace(self, positions=self.positions + by, refused=refused)

    def __len__(self) -> int:
        return len(self.positions) + len(self.refused)
