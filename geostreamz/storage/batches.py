"""Batches as tables, to wait on disk."""

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.storage.entries import Entry, Tables, whole


def as_tables(name: str, batch: Batch) -> Tables:
    """Return a batch's fields and its stamps."""
    names = [str(number) for number in range(len(batch.stamps))]
    return {f"{name}.fields": batch.data, f"{name}.stamps": pa.record_batch(list(batch.stamps), names=names)}


def from_tables(name: str, entry: Entry, definition: Definition, end: int) -> Batch:
    """Undo `as_tables`."""
    stamps = np.stack([column.to_numpy() for column in entry.tables[f"{name}.stamps"].columns])
    return Batch(definition, whole(entry.tables[f"{name}.fields"]), stamps, end)
