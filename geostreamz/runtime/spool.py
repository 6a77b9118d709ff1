"""The queue of an output whose destination may be down. What memory cannot hold waits on disk."""

import asyncio
import tempfile
from collections import deque
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.graph.element import IN
from geostreamz.runtime.ticks import Message

MOST_BYTES = 1 << 30
_ROWS_IN_MEMORY = 50_000
_PART_WEIGHT = 10_000
_PART_TICKS = 256


class _Part(NamedTuple):
    message: Message
    """With no rows, if they are in `file`."""
    ticks: int
    file: Path | None = None
    size: int = 0


class Spool:
    """A `Backlog` that joins ticks into parts. The sender waits only once the disk's share is used up."""

    def __init__(self) -> None:
        self.taken = 0
        self._parts: deque[_Part] = deque()
        self._newest: list[Message] = []
        self._newest_weight = self._weight_in_memory = self._bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._numbers = count()
        self._room: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._parts) + bool(self._newest)

    def put(self, message: Message) -> None:
        """Add a message."""
        self._newest.append(message)
        self._newest_weight += message.weight
        if self._newest_weight >= _PART_WEIGHT or len(self._newest) >= _PART_TICKS:
            self._seal(may_spill=True)

    def take(self) -> Message:
        """Remove the oldest part, as one message."""
        if not self._parts:
            self._seal(may_spill=False)
        message, ticks, file, size = self._parts.popleft()
        self.taken, self._bytes = self.taken + ticks, self._bytes - size
        if file:
            message = Message(message.signal, {IN: _read(file, message.ports[IN])})
        else:
            self._weight_in_memory -= message.weight
        if self._room and not self._is_full():
            self._room.set_result(None)
            self._room = None
        return message

    def waits(self) -> list["asyncio.Future[None]"]:
        """Return what the sender must await."""
        if not self._is_full():
            return []
        self._room = self._room or asyncio.get_running_loop().create_future()
        return [asyncio.shield(self._room)]

    def close(self) -> None:
        """Remove what is on disk."""
        if self._folder:
            self._folder.cleanup()

    def _is_full(self) -> bool:
        return self._bytes > MOST_BYTES or self._weight_in_memory > 2 * _ROWS_IN_MEMORY

    def _seal(self, *, may_spill: bool) -> None:
        messages, self._newest, self._newest_weight = self._newest, [], 0
        signal, batch = messages[-1].signal, Batch.concat([each.ports[IN] for each in messages])
        part = _Part(Message(signal, {IN: batch}), len(messages))
        if not len(batch) and self._parts:  # a quiet flow takes no room, however long the wait
            last = self._parts.pop()
            self._parts.append(
                last._replace(message=last.message._replace(signal=signal), ticks=last.ticks + part.ticks)
            )
            return
        if may_spill and self._weight_in_memory + len(batch) > _ROWS_IN_MEMORY and (file := self._write(batch)):
            empty = Message(signal, {IN: Batch.empty(batch.definition, batch.end)})
            part = _Part(empty, part.ticks, file, file.stat().st_size)
        self._parts.append(part)
        self._bytes += part.size
        self._weight_in_memory += 0 if part.file else part.message.weight

    def _write(self, batch: Batch) -> Path | None:
        """Return the file, or None if the disk has no room. The rows then stay in memory, until that is full too."""
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="geostreamz-")
            file = Path(self._folder.name, str(next(self._numbers)))
            columns = [*batch.data.columns, *map(pa.array, batch.stamps)]
            data = pa.record_batch(columns, names=list(map(str, range(len(columns)))))
            with pa.ipc.new_stream(file, data.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
                writer.write(data)
        except OSError:
            return None
        return file


def _read(file: Path, like: Batch) -> Batch:
    columns = pa.ipc.open_stream(file.read_bytes()).read_next_batch().columns
    file.unlink()
    fields = len(like.definition.fields)
    data = pa.record_batch(columns[:fields], schema=like.definition.arrow_schema)
    return Batch(like.definition, data, np.stack(columns[fields:]), like.end)
