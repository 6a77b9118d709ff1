"""The statistics that a few numbers in each cell give: count, sum, mean, std, min and max."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.field import Field
from geostreamz.expressions import Expression
from geostreamz.steps.base.statistics.statistic import Entries, Statistic, groups_of

_LONGS = np.iinfo(np.int64)


class Sums(Statistic):
    """A statistic that keeps sums or an extreme. Values are added in their order, whatever the batches."""

    def __init__(self, kind: str, expression: Expression) -> None:
        given, extreme = expression.field, kind in ("min", "max")
        self._kind, self._whole = kind, extreme and given.type not in ("float", "double")
        self._gather = {"min": np.minimum, "max": np.maximum}.get(kind, np.add)
        least, greatest = (_LONGS.min, _LONGS.max) if self._whole else (-np.inf, np.inf)
        fresh: dict[str, dict[str, Any]] = {
            "sum": {"sum": 0.0},
            "mean": {"sum": 0.0},
            # Squares are taken from a cell's first value, which keeps large values from swamping a small spread.
            "std": {"origin": 0.0, "sum": 0.0, "squares": 0.0},
            "min": {"extreme": greatest},
            "max": {"extreme": least},
        }
        super().__init__(
            expression, Field(given.type if extreme else "double" if kind in fresh else "long"), fresh.get(kind)
        )

    def include(self, entries: Entries, values: pa.Array) -> None:
        if self._kind == "count":
            return
        cells, numbers = entries.cells, values.cast(pa.int64() if self._whole else pa.float64(), safe=False).to_numpy()
        if self._kind == "std":
            new = np.flatnonzero(self.cells["n"][cells] == 0)
            new = new[np.unique(cells[new], return_index=True)[1]]
            self.cells["origin"][cells[new]] = numbers[new]
            numbers = numbers - self.cells["origin"][cells]
            np.add.at(self.cells["squares"], cells, numbers * numbers)
        self._gather.at(self.cells["extreme" if "extreme" in self.cells else "sum"], cells, numbers)

    def result(self, cells: Integers, starts: Integers, panes: Iterable[int]) -> pa.Array:
        parts = {name: values[cells] for name, values in self.cells.items()}
        counts = np.add.reduceat(parts["n"], starts)
        with np.errstate(all="ignore"):
            values = self._values(parts, starts, counts)
        missing = None if self._kind == "count" else (counts < 1 + (self._kind == "std")) | ~np.isfinite(values)
        return pc.cast(pa.array(values, mask=missing), self.field.arrow_type, safe=False)

    def _values(self, parts: Mapping[str, NDArray[Any]], starts: Integers, counts: Integers) -> Any:
        match self._kind:
            case "count":
                return counts
            case "min" | "max":
                return self._gather.reduceat(parts["extreme"], starts)
            case "sum" | "mean":
                return np.add.reduceat(parts["sum"], starts) / (counts if self._kind == "mean" else 1)
        offsets = parts["sum"] / np.maximum(parts["n"], 1)
        means = parts["origin"] + offsets
        mean = np.add.reduceat(means * parts["n"], starts) / counts
        spreads = (
            parts["squares"] - parts["sum"] * offsets + parts["n"] * (means - mean[groups_of(starts, len(means))]) ** 2
        )
        return np.sqrt(np.maximum(np.add.reduceat(spreads, starts), 0) / (counts - 1))
