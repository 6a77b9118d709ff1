"""Puts the rejects that an element has on several workers in their one order."""

import numpy as np
import pyarrow as pa

from geostreamz.cluster.messages import MeterChanges
from geostreamz.events.batch import AFTER_ALL, CLOCK, SEQ, Integers
from geostreamz.runtime.metrics.kept_rejects import NOTE
from geostreamz.runtime.metrics.meter import Meter


class RejectOrder:
    """The rejects that wait until no worker can have an earlier one."""

    def __init__(self) -> None:
        self._waiting: list[tuple[pa.RecordBatch, Integers]] = []

    def add(self, changes: MeterChanges) -> None:
        """Take a worker's rejects."""
        self._waiting += changes.rejects

    def pass_to(self, meter: Meter, before: int = AFTER_ALL) -> None:
        """Have a meter keep those from before a clock, or all."""
        if not any(stamps[CLOCK, 0] < before for _, stamps in self._waiting):
            return
        rejects = pa.concat_batches([data for data, _ in self._waiting])
        stamps = np.concatenate([stamps[: SEQ + 1] for _, stamps in self._waiting], axis=1)
        order = np.lexsort(stamps[CLOCK:][::-1])
        due, rest = np.split(order, [np.searchsorted(stamps[CLOCK, order], before)])
        self._waiting = [(rejects.take(rest), stamps[:, rest])] if len(rest) else []
        rejects = rejects.take(due)
        meter.keep_rejects(rejects.drop_columns([NOTE]), rejects[NOTE].to_pylist())
