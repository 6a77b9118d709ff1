"""The newest rejects of one element."""

import json
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa

from geostreamz.events.batch import wall_clock
from geostreamz.events.definition import Definition
from geostreamz.events.field import DATE
from geostreamz.storage.blobs import Blob
from geostreamz.storage.entries import encode, whole

MOST_ROWS = 100_000
_MOST_BYTES = 64 << 20
_ROWS_OF_A_BLOB = 5_000
TIME_REJECTED = "time"
NOTE = "note"
"""The column with what it takes to read a record again: at an input its values, and elsewhere a `crs_note`."""


def crs_note(definition: Definition) -> str:
    """Return what a row's JSON does not say of itself: the CRS of each field that has one."""
    shapes = {name: field.crs for name, field in definition.fields.items() if field.type == "geometry"}
    return json.dumps(shapes | dict.fromkeys(definition.geometry_fields, definition.crs))


class KeptRejects:
    """The newest rejects of one element, under a lock so that any thread may use them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: deque[tuple[pa.RecordBatch, Blob | None]] = deque()
        self._rows = self._bytes = self._ever = 0
        self.resending = threading.Lock()
        """Held from `noted` to `forget`, so that none is sent twice."""

    def add(self, rejects: pa.RecordBatch, notes: Sequence[str | None]) -> bool:
        """Keep rejects, and tell whether older ones had to go."""
        noted = rejects.append_column(NOTE, pa.array(notes, pa.string()))
        return self._add(noted.append_column(TIME_REJECTED, pa.repeat(pa.scalar(wall_clock(), DATE), len(noted))))

    def _add(self, rejects: pa.RecordBatch, blob: Blob | None = None) -> bool:
        with self._lock:
            self._ever += len(rejects)
            self._parts.append((rejects, blob))
            self._rows, self._bytes = self._rows + len(rejects), self._bytes + rejects.nbytes
            parts = len(self._parts)
            while len(self._parts) > 1 and (
                self._rows - len(self._parts[0][0]) >= MOST_ROWS or self._bytes > _MOST_BYTES
            ):
                oldest, _ = self._parts.popleft()
                self._rows, self._bytes = self._rows - len(oldest), self._bytes - oldest.nbytes
            return len(self._parts) < parts

    def read(self, last: int | None = None) -> list[pa.RecordBatch]:
        """Return them all, or the `last` of them, oldest first."""
        with self._lock:
            parts = [data.drop_columns([NOTE]) for data, _ in self._parts]
        if last is None or not parts:
            return parts
        table = pa.Table.from_batches(parts[-max(last, 1) :])
        newest: list[pa.RecordBatch] = table.slice(max(table.num_rows - last, 0)).to_batches()
        return newest

    def noted(self) -> tuple[list[pa.RecordBatch], int]:
        """Return them all with their notes, and a mark for `forget`."""
        with self._lock:
            return [data for data, _ in self._parts], self._ever

    def forget(self, mark: int, but: Iterable[pa.RecordBatch] = ()) -> None:
        """Drop those that `noted` gave with this mark, but for some that stay."""
        with self._lock:
            count = self._rows - (self._ever - mark)
            while self._parts and count > 0:
                oldest, _ = self._parts.popleft()
                if count < len(oldest):
                    self._parts.appendleft((rest := oldest[count:], _blob_of(rest)))
                count -= len(oldest)
            self._parts.extendleft((data, _blob_of(data)) for data in reversed(list(but)) if len(data))
            self._rows = sum(len(data) for data, _ in self._parts)
            self._bytes = sum(data.nbytes for data, _ in self._parts)

    def save(self) -> list[Blob]:
        """Return them for a checkpoint. Those that are new share a blob with the last few."""
        with self._lock:
            new: list[pa.RecordBatch] = []
            while self._parts and (self._parts[-1][1] is None or (new and len(self._parts[-1][0]) < _ROWS_OF_A_BLOB)):
                new.append(self._parts.pop()[0])
            if new:
                data = pa.concat_batches(new[::-1])
                self._bytes += data.nbytes - sum(part.nbytes for part in new)
                self._parts.append((data, _blob_of(data)))
            return [blob for _, blob in self._parts if blob]

    def restore(self, blobs: Iterable[Blob]) -> None:
        """Take what `save` gave."""
        for blob in blobs:
            rejects = whole(blob.read().tables["rejects"])
            if TIME_REJECTED not in rejects.schema.names:  # format 1 has none
                rejects = rejects.append_column(TIME_REJECTED, pa.nulls(len(rejects), DATE))
            self._add(rejects, blob)


def _blob_of(rejects: pa.RecordBatch) -> Blob:
    return Blob(partial(encode, {}, {"rejects": rejects}, compress=True))
