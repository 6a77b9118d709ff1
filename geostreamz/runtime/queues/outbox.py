"""The queue of an output whose destination may be down. A checkpoint takes what waits in it along."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from geostreamz.contracts.element import IN
from geostreamz.contracts.output import LaterRows
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.queues import spill_queue
from geostreamz.runtime.tasks.row_ids import with_ordinals
from geostreamz.runtime.ticks import Message, Signal
from geostreamz.storage.batches import as_tables, from_tables
from geostreamz.storage.blobs import Blob, BlobStore
from geostreamz.storage.entries import encode
from geostreamz.storage.record_table import conformed, definition_from, definition_metadata

_ROWS_IN_MEMORY = 50_000
_PART_WEIGHT = 10_000
_PART_TICKS = 256


class _Part(NamedTuple):
    signal: Signal
    ticks: int
    rows: int
    batch: Batch | None
    """None if the rows are only in the parcel."""
    blob: Blob
    sent: int = 0
    """How many rows at the start of the parcel an earlier run has sent. They are not among `rows`."""


class Outbox(spill_queue.Queue):
    """Joins ticks into parts. What memory cannot hold waits on disk, and it is full once its share of that is used."""

    def __init__(
        self, disk: BlobStore, at_marker: Callable[[CheckpointBarrier], None], reject: Callable[[Batch, Problems], None]
    ) -> None:
        """`reject` is given the rows of an earlier run that no longer fit the definition."""
        self.definition: Definition | None = None
        """What rows from an earlier run must be made to fit."""
        self._disk, self._at_marker, self._reject = disk, at_marker, reject
        self._parts: deque[_Part] = deque()
        self._newest: list[Message] = []
        self._in_hand: _Part | None = None
        self._newest_weight = self._rows_in_memory = self._bytes = self._rows_given = 0
        self._lock = threading.Lock()  # between `put` and `later_rows`

    def __bool__(self) -> bool:
        return bool(self._parts or self._newest)

    def is_full(self) -> bool:
        return self._bytes > spill_queue.MOST_BYTES or self._rows_in_memory > 2 * _ROWS_IN_MEMORY

    def put(self, message: Message) -> None:
        """Add a message. A checkpoint does not wait for its turn."""
        barrier = message.signal.barrier
        with self._lock:
            self._newest.append(Message(replace(message.signal, barrier=None), message.ports) if barrier else message)
            self._newest_weight += message.weight
            if barrier or self._newest_weight >= _PART_WEIGHT or len(self._newest) >= _PART_TICKS:
                self._seal(may_spill=True)
        if barrier:
            self._at_marker(barrier)

    def take(self) -> Message:
        """Remove the oldest part, as one message."""
        if not self._parts:
            self._seal(may_spill=False)
        part = self._parts.popleft()
        if part.batch is None:
            self._bytes -= part.blob.size
            part, batch = self._read(part)
        else:
            self._rows_in_memory, batch = self._rows_in_memory - part.rows, part.batch
        self._in_hand, self._rows_given = part, self._rows_given + part.rows
        self._note_taken(part.ticks)
        return Message(part.signal, {IN: batch})

    def later_rows(self, rest: Batch) -> LaterRows:
        """Return `rest` of the part in hand, and all that is queued. The output's thread may call this."""
        with self._lock:
            parts, newest = list(self._parts), [each.ports[IN] for each in self._newest]
        last = with_ordinals(Batch.concat(newest)) if newest else rest.slice(0, 0, rest.end)
        waiting: list[Batch | _Part] = [rest, *parts, last]
        sizes = [len(rest), *(part.rows for part in parts), len(last)]

        def read(row: int) -> Batch | None:
            for size, held in zip(sizes, waiting, strict=True):
                if row < size:
                    batch = held if isinstance(held, Batch) else held.batch or _stored_rows(held)
                    fitted, problems = self._fitted(batch.slice(row, row + 1, batch.end))
                    return None if problems else fitted
                row -= size
            return None

        return LaterRows(sum(sizes), read)

    def save(self, handled: int) -> list[dict[str, Any]]:
        """Return all that is not yet sent, given how many of the rows that were taken have been."""
        parts = list(self._parts)
        if self._in_hand and (left := self._rows_given - handled):
            parts.insert(0, self._in_hand._replace(rows=left, sent=self._in_hand.sent + self._in_hand.rows - left))
        return [{"parcel": part.blob, "sent": part.sent, "rows": part.rows} for part in parts if part.rows]

    def restore(self, saved: list[Mapping[str, Any]]) -> int:
        """Queue what `save` gave, and return how many rows that is. They count as no tick."""
        self._parts.extend(_Part(Signal(), 0, each["rows"], None, each["parcel"], each["sent"]) for each in saved)
        self._bytes += sum(each["parcel"].size for each in saved)
        return sum(each["rows"] for each in saved)

    def _seal(self, *, may_spill: bool) -> None:
        messages, self._newest, self._newest_weight = self._newest, [], 0
        signal, ticks = messages[-1].signal, len(messages)
        batch = with_ordinals(Batch.concat([each.ports[IN] for each in messages]))
        if not len(batch) and self._parts:  # a quiet flow takes no room, however long the wait
            self._parts[-1] = self._parts[-1]._replace(signal=signal, ticks=self._parts[-1].ticks + ticks)
            return
        part = _Part(signal, ticks, len(batch), batch, Blob(partial(_encoded, batch)))
        if may_spill and self._rows_in_memory + len(batch) > _ROWS_IN_MEMORY and self._spill(part.blob):
            part = part._replace(batch=None)
        else:
            self._rows_in_memory += part.rows
        self._parts.append(part)

    def _spill(self, blob: Blob) -> bool:
        try:
            self._disk.store(blob)
        except OSError:
            return False  # the rows stay in memory, until that is full too
        self._bytes += blob.size
        return True

    def _read(self, part: _Part) -> tuple[_Part, Batch]:
        fitted, problems = self._fitted(batch := _stored_rows(part))
        if not problems:
            return part, fitted
        self._reject(batch, problems)
        fitted = fitted.take(problems.sound_rows(len(fitted)))
        return _Part(part.signal, part.ticks, len(fitted), None, Blob(partial(_encoded, fitted))), fitted

    def _fitted(self, batch: Batch) -> tuple[Batch, Problems]:
        if self.definition is None:
            return batch, NO_PROBLEMS
        data, problems = conformed(batch.data, self.definition)
        return Batch(self.definition, data, batch.stamps, batch.end), problems


def _stored_rows(part: _Part) -> Batch:
    entry = part.blob.read()
    batch = from_tables(IN, entry, definition_from(entry.metadata["definition"]), entry.metadata["end"])
    return batch.slice(part.sent, len(batch), batch.end)


def _encoded(batch: Batch) -> bytes:
    metadata = {"definition": definition_metadata(batch.definition), "end": batch.end}
    return encode(metadata, as_tables(IN, batch), compress=True)
