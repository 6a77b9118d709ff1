"""What tells a row from every other on its way to another system, however often it is sent."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.contracts.output import Writer, WriterContext
from geostreamz.events.batch import CLOCK, Batch
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.records import to_json_texts


def event_ids(output: str, batch: Batch) -> list[str]:
    """Return 32 hexadecimal digits for each row, from its place in the flow and its values.

    The values count so that, if an edit puts another row in a place, its receiver does not take it for a repeat.
    """
    places, salt = np.ascontiguousarray(batch.stamps[CLOCK:].T, "<i8"), output.encode(errors="replace")
    texts = to_json_texts(batch.data, batch.definition, wind=False).cast("binary").to_pylist()
    return [
        hashlib.blake2b(salt + place.tobytes() + text, digest_size=16).hexdigest()
        for place, text in zip(places, texts, strict=True)
    ]


class WithIds(Writer):
    """A writer that opens another, and gives it each row with its id in the field `name`."""

    def __init__(self, name: str, context: WriterContext, open_writer: Callable[[WriterContext], Writer]) -> None:
        self._name, self._ids = name, context.ids
        self._definition = context.definition.with_fields({name: "string"})
        self._writer = open_writer(replace(context, definition=self._definition, ids=self._read_ids))
        self._last: tuple[Batch, Batch] | None = None

    def connect(self) -> None:
        self._writer.connect()

    def write(self, batch: Batch) -> Problems:
        if not self._last or self._last[0] is not batch:  # a writer knows a second try by the batch being the same
            ids = pa.array(self._ids(batch) if len(batch) else [], pa.string())
            self._last = batch, batch.with_columns(self._definition, {self._name: ids})
        return self._writer.write(self._last[1])

    def position(self) -> Any:
        return self._writer.position()

    def settle(self, position: Any) -> None:
        self._writer.settle(position)

    def close(self, complete: bool) -> None:
        self._writer.close(complete)

    def _read_ids(self, batch: Batch) -> list[str]:
        return list(batch[self._name].to_pylist())
