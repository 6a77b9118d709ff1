"""The first and the last value, by the events' times."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import AFTER_ALL, Integers
from geostreamz.expressions import Expression
from geostreamz.expressions.common_types import plain
from geostreamz.steps.base.last_rows import LastRows
from geostreamz.steps.base.statistics.statistic import Entries, Statistic


class End(Statistic):
    """A statistic that keeps one value in each cell. Of events with one time, the first and last go by arrival."""

    def __init__(self, kind: str, expression: Expression) -> None:
        self._is_first = kind == "first"
        super().__init__(expression, plain(expression.field), {"time": AFTER_ALL if self._is_first else -AFTER_ALL})
        self._values = LastRows(pa.schema({"value": self.field.arrow_type}))

    def include(self, entries: Entries, values: pa.Array) -> None:
        (cells, _, times), best = entries, self.cells["time"]
        is_new = times < best[cells] if self._is_first else True
        (np.minimum if self._is_first else np.maximum).at(best, cells, times)
        rows = np.flatnonzero((times == best[cells]) & is_new)
        rows = rows[~pd.Index(cells[rows]).duplicated("first" if self._is_first else "last")]
        if len(rows):
            self._values.keep(cells[rows], pa.record_batch({"value": values.take(rows)}), np.arange(len(rows)))

    def result(self, cells: Integers, starts: Integers, panes: Iterable[int]) -> pa.Array:
        gather, none = (np.minimum, len(cells)) if self._is_first else (np.maximum, -1)
        places = gather.reduceat(np.where(self.cells["n"][cells] > 0, np.arange(len(cells)), none), starts)
        found = places != none
        return self._values.take(cells[places[found]]).column(0).take(pa.array(np.cumsum(found) - 1, mask=~found))

    def clear(self, cells: Integers, panes: Iterable[int]) -> None:
        super().clear(cells, panes)
        self._values.forget(cells)

    def snapshot(self, cells: Integers, panes: Sequence[int]) -> Snapshot:
        places = np.flatnonzero(self._values.has(cells))
        return {"values": pa.table({"cell": places, "value": self._values.take(cells[places]).column(0)})}

    def restore(self, cells: Integers, panes: Integers, tables: Snapshot) -> None:
        places, values = (column.combine_chunks() for column in tables["values"].columns)
        self._values.keep(cells[places.to_numpy()], pa.record_batch({"value": values}), np.arange(len(values)))
