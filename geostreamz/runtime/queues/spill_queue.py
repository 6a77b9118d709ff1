"""A bounded queue of ticks. What memory cannot hold may wait on disk."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.runtime.ticks import Message, Signal
from geostreamz.storage.batches import as_tables, from_tables
from geostreamz.storage.blobs import Blob, BlobStore
from geostreamz.storage.entries import encode

QUEUE_ROWS = 100_000
MOST_BYTES = 1 << 30
"""The disk that one queue may take."""
_PAGE_WEIGHT = 20_000

Waits = list[Awaitable[object]]
"""What a sender must await before it sends again. This is streamz's backpressure."""


class Queue:
    """It always takes a message, and tells the sender to wait once it is full."""

    taken = 0
    """How many messages have left it."""
    _room: "asyncio.Future[None] | None" = None

    def is_full(self) -> bool:
        """Tell whether senders must wait."""
        raise NotImplementedError

    def waits(self) -> Waits:
        """Return what the sender must await."""
        if not self.is_full():
            return []
        self._room = self._room or asyncio.get_running_loop().create_future()
        return [asyncio.shield(self._room)]

    def _note_taken(self, messages: int) -> None:
        self.taken += messages
        if self._room and not self.is_full():
            self._room.set_result(None)
            self._room = None


class _Page(NamedTuple):
    blob: Blob
    signals: Sequence[Signal]
    definitions: Mapping[str, Definition]


class SpillQueue(Queue):
    """Gives back each tick as it came. The oldest are in memory, then come pages on disk, and then the newest."""

    def __init__(self, disk: BlobStore | None = None) -> None:
        self._disk = disk
        self._oldest: deque[Message] = deque()
        self._pages: deque[_Page] = deque()
        self._newest: list[Message] = []
        self._oldest_weight = self._newest_weight = self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._oldest or self._pages or self._newest)

    def __iter__(self) -> Iterator[Message]:
        yield from self._oldest
        for page in self._pages:
            yield from _read(page)
        yield from self._newest

    def is_full(self) -> bool:
        if self._disk:
            return self._bytes > MOST_BYTES or self._newest_weight > QUEUE_ROWS
        return self._oldest_weight > QUEUE_ROWS

    def put(self, message: Message) -> None:
        """Add a message."""
        if not (self._disk and (self._pages or self._newest or self._oldest_weight > QUEUE_ROWS)):
            self._oldest.append(message)
            self._oldest_weight += message.weight
            return
        self._newest.append(message)
        self._newest_weight += message.weight
        if self._newest_weight >= _PAGE_WEIGHT:
            self._spill(self._disk)

    def peek(self) -> Message:
        """Return the oldest message."""
        if not self._oldest:
            if self._pages:
                self._bytes -= self._pages[0].blob.size
                self._oldest.extend(_read(self._pages.popleft()))
            else:
                self._oldest, self._newest, self._newest_weight = deque(self._newest), [], 0
            self._oldest_weight = sum(message.weight for message in self._oldest)
        return self._oldest[0]

    def take(self) -> Message:
        """Remove the oldest message."""
        self.peek()
        message = self._oldest.popleft()
        self._oldest_weight -= message.weight
        self._note_taken(1)
        return message

    def _spill(self, disk: BlobStore) -> None:
        ports = {port: [each.ports[port] for each in self._newest] for port in self._newest[0].ports}
        metadata = {
            port: [[len(each) for each in ticks], [each.end for each in ticks]] for port, ticks in ports.items()
        }
        joined = {port: Batch.concat(ticks) for port, ticks in ports.items()}
        tables = {name: table for port, batch in joined.items() for name, table in as_tables(port, batch).items()}
        try:
            disk.store(blob := Blob(partial(encode, metadata, tables)))
        except OSError:
            return  # they stay in memory, until that is full too
        definitions = {port: batch.definition for port, batch in joined.items()}
        self._pages.append(_Page(blob, [each.signal for each in self._newest], definitions))
        self._newest, self._newest_weight, self._bytes = [], 0, self._bytes + blob.size


def _read(page: _Page) -> list[Message]:
    entry, ports = page.blob.read(), {}
    for port, (sizes, ends) in entry.metadata.items():
        batch = from_tables(port, entry, page.definitions[port], ends[-1])
        spans = pairwise(accumulate(sizes, initial=0))
        ports[port] = [batch.slice(start, stop, end) for (start, stop), end in zip(spans, ends, strict=True)]
    return [
        Message(signal, {port: ticks[number] for port, ticks in ports.items()})
        for number, signal in enumerate(page.signals)
    ]
