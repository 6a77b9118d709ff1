"""What tells a row from every other on its way to another system, however often it is sent."""

import hashlib

import numpy as np

from geostreamz.events.batch import CLOCK, Batch
from geostreamz.formats.records import to_json_texts


def with_ordinals(batch: Batch) -> Batch:
    """Add a stamp that numbers the rows which one event or one moment gave. `batch` must be whole ticks."""
    if not len(batch):
        return batch
    rows = np.arange(len(batch))
    begins = np.append(True, (batch.stamps[CLOCK:, 1:] != batch.stamps[CLOCK:, :-1]).any(axis=0))
    ordinals = rows - np.maximum.accumulate(rows * begins)
    return Batch(batch.definition, batch.data, np.vstack([batch.stamps, ordinals]), batch.end)


def event_ids(output: str, batch: Batch) -> list[str]:
    """Return 32 hexadecimal digits for each row, from its place in the flow and its values.

    The values count so that, if an edit puts another row in a place, its receiver does not take it for a repeat.
    """
    places, salt = np.ascontiguousarray(batch.stamps[CLOCK:].T, "<i8"), output.encode(errors="replace")
    texts = to_json_texts(batch.data, batch.definition).cast("binary").to_pylist()
    return [
        hashlib.blake2b(salt + place.tobytes() + text, digest_size=16).hexdigest()
        for place, text in zip(places, texts, strict=True)
    ]
