"""Batches as entries, to wait on disk."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.storage.entries import Entry, encode, whole
from geostreamz.storage.record_table import definition_from, definition_metadata


def encode_batches(batches: Mapping[str, Batch], *, compress: bool, **metadata: Any) -> bytes:
    """Return an entry with the fields and the stamps of each batch, and the definition of the first."""
    tables: dict[str, pa.RecordBatch] = {}
    first = next(iter(batches.values()))
    for name, batch in batches.items():
        stamps = pa.record_batch(list(batch.stamps), names=list(map(str, range(len(batch.stamps)))))
        tables |= {f"{name}.fields": batch.data, f"{name}.stamps": stamps}
    metadata |= {"definition": definition_metadata(first.definition), "end": first.end}
    return encode(metadata, tables, compress=compress)


def batch_in(entry: Entry, name: str, definition: Definition | None = None) -> Batch:
    """Return one of the batches that `encode_batches` was given. Any but the first needs its definition."""
    stamps = np.stack([column.to_numpy() for column in entry.tables[f"{name}.stamps"].columns])
    definition = definition or definition_from(entry.metadata["definition"])
    return Batch(definition, whole(entry.tables[f"{name}.fields"]), stamps, entry.metadata["end"])
