"""Put the rows of several flows in their one order."""

from collections.abc import Iterator, Sequence

import numpy as np

from geostreamz.events.batch import CLOCK, NO_TIME, SEQ, SOURCE, Batch
from geostreamz.events.definition import Definition
from geostreamz.runtime.ticks import Ports


def in_order(batches: Sequence[Batch]) -> Batch:
    """Join batches of one tick, each in order. Ties go to the earlier batch."""
    if len(batches) == 1:
        return batches[0]
    joined = Batch.concat(batches)
    return joined.take(joined.order()) if sum(map(bool, batches)) > 1 else joined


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
        if len(merged) and merged.clock[0] < self._clock:
            # A file merged with a live feed, or with an input that an edit found further on.
            stamps = merged.stamps.copy()
            stamps[CLOCK] = np.maximum(stamps[CLOCK], self._clock)
            merged = Batch(definition, merged.data, stamps, merged.end)
        self._clock = max(self._clock, merged.end)
        return merged.ending(self._clock)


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
