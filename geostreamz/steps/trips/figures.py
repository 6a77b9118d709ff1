"""The statistics of trips in progress."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex
from geostreamz.events.problems import Problems
from geostreamz.messages import about
from geostreamz.steps.base.statistics import Statistic, restore_cells, saved_cells


class TripFigures:
    """A cell of each statistic for each trip, by the trip's id. Each cell is a pane of its own."""

    def __init__(self, stats: Mapping[str, str], source: Definition) -> None:
        self.statistics: dict[str, Statistic] = {}
        for name, text in stats.items():
            with about(name):
                self.statistics[name] = Statistic(text, source)
        self._cells = KeyIndex()

    def problems(self, events: Batch) -> Problems:
        """Return the events for which an expression has no value."""
        found = (own.expression.evaluate(events)[1].prefixed(f"{name}: ") for name, own in self.statistics.items())
        return Problems.first_of(list(found))

    def add(self, trips: pa.Array, events: Batch) -> None:
        """Count each event in its trip."""
        cells = self._cells.add(trips)
        for statistic in self.statistics.values():
            statistic.make_room(self._cells.capacity)
            statistic.add(cells, cells, statistic.expression.evaluate(events)[0])

    def pop(self, trips: pa.Array) -> dict[str, pa.Array]:
        """Forget some trips, and return each statistic of them."""
        cells, results = self._cells.find(trips), {}
        for name, statistic in self.statistics.items():
            results[name] = statistic.result(cells, np.arange(len(cells)), cells.tolist())
            statistic.clear(cells, cells.tolist())
        self._cells.remove(cells)
        return results

    def snapshot(self, trips: pa.Array) -> Snapshot:
        """Return the cells of those of some trips that have any."""
        cells = self._cells.find(trips)
        cells = np.sort(cells[cells >= 0])
        numbers, tables = saved_cells(self.statistics, cells, cells.tolist())
        return {**tables, "cells": pa.table({"trip": self._cells.keys(cells), **numbers})}

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the cells of a snapshot."""
        cells = self._cells.add(snapshot["cells"]["trip"].combine_chunks())
        for statistic in self.statistics.values():
            statistic.make_room(self._cells.capacity)
        restore_cells(self.statistics, cells, cells, snapshot)
