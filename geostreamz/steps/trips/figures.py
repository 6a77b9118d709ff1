"""The statistics of trips in progress."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Batch
from geostreamz.events.keys import KeyIndex
from geostreamz.steps.base.statistics.formulas import Statistics
from geostreamz.steps.base.statistics.statistic import Entries


class TripFigures:
    """A cell of each statistic for each trip, by the trip's id. Each cell is a pane of its own."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics, self._cells = statistics, KeyIndex()

    def add(self, trips: pa.Array, events: Batch) -> None:
        """Count each event in its trip."""
        cells = self._cells.add(trips)
        self.statistics.make_room(self._cells.capacity)
        self.statistics.add(Entries(cells, cells, events.time), self.statistics.evaluate(events)[0])

    def pop(self, trips: pa.Array, others: Mapping[str, pa.Array]) -> list[pa.Array]:
        """Forget some trips, and return each statistic of them."""
        if not self.statistics.fields:
            return []
        cells = self._cells.find(trips)
        results = self.statistics.results(cells, np.arange(len(cells)), cells.tolist(), others)
        self.statistics.clear(cells, cells.tolist())
        self._cells.remove(cells)
        return results

    def snapshot(self, trips: pa.Array) -> Snapshot:
        """Return the cells of those of some trips that have any."""
        cells = self._cells.find(trips)
        cells = cells[cells >= 0]
        return self.statistics.snapshot(cells, cells.tolist(), {"trip": self._cells.keys(cells)})

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the cells of a snapshot."""
        cells = self._cells.add(snapshot["cells"]["trip"].combine_chunks())
        self.statistics.make_room(self._cells.capacity)
        self.statistics.restore(cells, cells, snapshot)
