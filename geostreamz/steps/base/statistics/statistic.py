"""What every kind of statistic does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Integers
from geostreamz.events.field import Field
from geostreamz.expressions import Expression
from geostreamz.steps.base.last_rows import grown
from geostreamz.steps.base.rules import Rule


class Entries(NamedTuple):
    """The cell, the pane and the time of each of some events."""

    cells: Integers
    panes: Integers
    times: Integers


class Statistic(ABC):
    """A statistic of the values of an expression, for each cell. Nulls are passed over."""

    keeps_values: ClassVar[bool] = False
    """Whether its memory grows with the number of events."""
    rules: ClassVar[tuple[Rule, ...]] = ()

    def __init__(self, expression: Expression, field: Field, fresh: Mapping[str, Any] | None = None) -> None:
        self.expression, self.field, self._fresh = expression, field, {"n": 0, **(fresh or {})}
        self.cells: dict[str, NDArray[Any]] = {name: np.full(0, fill) for name, fill in self._fresh.items()}

    def make_room(self, cells: int) -> None:
        """Have this many cells or more."""
        self.cells = {name: grown(values, cells, self._fresh[name]) for name, values in self.cells.items()}

    def add(self, entries: Entries, values: pa.Array) -> None:
        """Put each value in its cell."""
        if values.null_count:
            valid = np.asarray(values.is_valid())
            entries, values = Entries(*(column[valid] for column in entries)), values.drop_null()
        if len(values):
            self.include(entries, values)
            np.add.at(self.cells["n"], entries.cells, 1)

    @abstractmethod
    def include(self, entries: Entries, values: pa.Array) -> None:
        """Do as `add` for one or more values, of which none is null. They are not yet counted in ``n``."""

    @abstractmethod
    def result(self, cells: Integers, starts: Integers, panes: Iterable[int]) -> pa.Array:
        """Return the statistic of each group of `cells`, which are of `panes` in order. Groups begin at `starts`."""

    def clear(self, cells: Integers, panes: Iterable[int]) -> None:
        """Empty these cells, which are all those of `panes`."""
        for name, fill in self._fresh.items():
            self.cells[name][cells] = fill

    def snapshot(self, cells: Integers, panes: Sequence[int]) -> Snapshot:
        """Return what it has of some cells besides their numbers. A row names its cell by its place among them."""
        return {}

    def restore(self, cells: Integers, panes: Integers, tables: Snapshot) -> None:  # noqa: B027
        """Undo `snapshot`, into these cells, each of which is of one of the `panes`."""


def groups_of(starts: Integers, count: int) -> Integers:
    """Return the group of each of `count` cells, where groups begin at `starts`."""
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=count))
