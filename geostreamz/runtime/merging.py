"""Put the rows of several flows in their one order."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from geostreamz.events.batch import CLOCK, NO_TIME, SEQ, SOURCE, Batch
from geostreamz.events.definition import Definition
from geostreamz.runtime.ticks import Ports


def in_order(batches: Sequence[Batch]) -> Batch:
    """Join batches of one tick, each in order. Ties go to the earlier batch."""
    if len(batches) == 1:
        return batches[0]
    joined = Batch.concat(batches)
    ends = [(batch.stamps[CLOCK:, 0].tolist(), batch.stamps[CLOCK:, -1].tolist()) for batch in batches if len(batch)]
    return joined if all(last <= first for (_, last), (first, _) in pairwise(ends)) else joined.take(joined.order())


class Merger:
    """The merge of the flows that one input port reads."""

    def __init__(self, definition: Definition | None) -> None:
        self._definition = definition
        self._clock = NO_TIME

    def merge(self, batches: Sequence[Batch]) -> Batch:
        """Return one tick's rows."""
        definition = self._definition
        if len(batches) == 1 or definition is None:
            return batches[0]
        merged = in_order(
            [batch.with_columns(definition) if len(batch) else Batch.empty(definition, batch.end) for batch in batches]
        )
        merged = not_before(merged, self._clock)
        self._clock = merged.end
        return merged


def not_before(batch: Batch, clock: int) -> Batch:
    """Return rows with no clock before this one. A file that meets a live feed may have such, as may an edit."""
    if len(batch) and batch.clock[0] < clock:
        stamps = batch.stamps.copy()
        stamps[CLOCK] = np.maximum(stamps[CLOCK], clock)
        batch = Batch(batch.definition, batch.data, stamps, batch.end)
    return batch.ending(max(clock, batch.end))


def interleave(ports: Ports) -> Iterator[tuple[str, Batch]]:
    """Yield the rows of several ports in their one order, as runs of rows from one port."""
    filled = [(port, batch) for port, batch in ports.items() if len(batch)]
    if len(filled) < 2:
        yield from filled
        return
    stamps = np.concatenate([batch.stamps for _, batch in filled], axis=1)
    order = np.lexsort((stamps[SEQ], stamps[SOURCE], stamps[CLOCK]))
    origins = np.repeat(np.arange(len(filled)), [len(batch) for _, batch in filled])[order]
    starts = np.flatnonzero(np.diff(origins, prepend=-1))
    taken = [0] * len(filled)
    for origin, length in zip(origins[starts], np.diff(starts, append=len(origins)), strict=True):
        port, batch = filled[origin]
        yield port, batch.slice(taken[origin], taken[origin] + length, batch.end)
        taken[origin] += length
