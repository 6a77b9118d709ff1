"""Keeps the rows of a file on disk while the order of its times is checked, so that it is decoded only once."""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords

MOST_BYTES = 2**30
IN_MEMORY = 4 * 2**20


class Spool(ExitStack):
    """A scan of a stored input, in which a pass for one field keeps its rows for the whole pass that follows.

    An input whose rows would take over 1 GB, or a tenth of the free disk, is read twice. Closing it removes its file.
    """

    def __init__(self, scan: Callable[..., Iterator[TypedRecords]]) -> None:
        super().__init__()
        self._scan = scan
        self._rest: Iterator[TypedRecords] | None = None
        self._count = 0

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        """Do as `StoredInput.scan`. The pass for one field may be left before its end."""
        if only is None:
            yield from self._scan(definition, only=None, latest=latest) if self._rest is None else self._again()
            return
        self.close()
        self._file = self.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY))  # noqa: SIM115
        self._rest, self._count, last = self._scan(definition, only=None, latest=latest), 0, 0
        for chunk in self._rest:
            if not self._keep(chunk):
                self.close()
                rest = self._scan(definition, only=only, latest=latest)
                yield from (part.between(last, 2**62).moved(last) for part in rest)
                return
            last += len(chunk)
            yield chunk

    def close(self) -> None:
        """Drop what is kept."""
        self._rest = None
        with suppress(OSError):  # a full disk
            super().close()

    def _keep(self, chunk: TypedRecords) -> bool:
        positions: Any = chunk.positions
        if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
            positions = int(positions[0])
        rows, others = chunk.data.serialize(), replace(chunk, data=chunk.data.schema, positions=positions)
        try:
            expected = (self._file.tell() + rows.size) / (chunk.progress or 1)
            if expected > IN_MEMORY and expected > min(MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free / 10):
                return False
            pickle.dump((others, rows.size), self._file)
            self._file.write(rows)
            self._file.flush()
        except OSError:
            return False
        self._count += 1
        return True

    def _again(self) -> Iterator[TypedRecords]:
        self._file.seek(0)
        for _ in range(self._count):
            others, size = pickle.load(self._file)
            self._file.readinto(memoryview(rows := pa.allocate_buffer(size)))
            data, first = pa.ipc.read_record_batch(rows, others.data), others.positions
            yield replace(
                others, data=data, positions=np.arange(first, first + len(data)) if isinstance(first, int) else first
            )
        rest = self._rest or ()
        self.close()
        yield from rest
