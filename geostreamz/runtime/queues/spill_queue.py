"""The bounded queue of messages in front of a task or a merge. What memory cannot hold may wait on disk."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from geostreamz.contracts.element import IN
from geostreamz.events.batch import AFTER_ALL, CLOCK, Batch
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.runtime.ticks import Message, Ports, Signal
from geostreamz.storage.batches import batch_in, encode_batches
from geostreamz.storage.blobs import Blob, BlobStore

QUEUE_ROWS = 100_000
"""The rows that one queue holds in memory. A sender's queue holds half as many."""
MOST_BYTES = 1 << 30
"""The disk that one queue may take."""
PAGE_ROWS = 10_000
_MOST_JOINED_TICKS = 256

Waits = list[Awaitable[object]]
"""What a sender must await before it sends again. This is streamz's backpressure."""


def is_empty(message: Message) -> bool:
    """Tell whether a message brings nothing but the clock."""
    return weight(message) == 1 and message.signal == Signal()


def weight(message: Message) -> int:
    """Return how much room a message takes in a queue: its rows, and one for itself."""
    return 1 + sum(map(len, message.ports.values()))


@dataclass
class Page:
    """A run of consecutive messages, whose rows are in memory or in a blob."""

    signals: list[Signal]
    ticks: int
    """How many messages were put, which is more than it holds if they were joined."""
    rows: int
    held: Sequence[Ports] | None
    """The rows of each message, unless they are only in the blob."""
    blob: Blob
    spans: Sequence[Mapping[str, tuple[Definition, int, int]]] = field(default_factory=list)
    """Once it has spilled: the definition, the number of rows and the end of each message's batches."""
    sent: int = 0
    """How many rows at the start of the blob an earlier run has sent. They are not among `rows`."""

    def read(self) -> Sequence[Ports]:
        """Return the rows of each message. Any thread may call this."""
        if (held := self.held) is not None:
            return held
        entry = self.blob.read()
        if not self.spans:  # it is from a checkpoint
            batch = batch_in(entry, IN)
            return [{IN: batch.slice(self.sent, len(batch), batch.end)}]
        messages: list[dict[str, Batch]] = [{} for _ in self.spans]
        for port, (definition, _, _) in self.spans[0].items():
            batch, start = batch_in(entry, port, definition), 0
            for ports, span in zip(messages, self.spans, strict=True):
                _, rows, end = span[port]
                ports[port], start = batch.slice(start, start + rows, end), start + rows
        return messages


class SpillQueue:
    """A queue that always takes a message, and tells its sender to wait once it is full. The run's loop owns it.

    Messages gather in pages. With a disk, the pages that memory has no room for go there.
    """

    def __init__(self, disk: BlobStore | None = None, fit: Callable[[Batch], Batch] | None = None) -> None:
        """With `fit` it is a sender's: each page is joined into one message, and checkpoints take the pages along.

        `fit` is given the rows that come from the disk, which an earlier run may have had another definition for.
        """
        self.taken = 0
        """How many of the messages that were put have left it."""
        self.joins = fit is not None
        self._disk, self._fit, self._can_spill = disk, fit, disk is not None
        self._most_held = QUEUE_ROWS // 2 if fit else QUEUE_ROWS
        self._oldest: deque[Message] = deque()
        self._pages: deque[Page] = deque()
        self._newest: list[Message] = []
        self._last_page: Page | None = None
        self._newest_weight = self._held = self._bytes = self._rows_taken = 0
        self._room: asyncio.Future[None] | None = None
        self._lock = threading.Lock()  # between `seal` and `waiting`

    def __bool__(self) -> bool:
        return bool(self._oldest or self._pages or self._newest)

    def put(self, message: Message) -> None:
        """Add a message."""
        self._newest.append(message)
        self._newest_weight += weight(message)
        if self._newest_weight >= PAGE_ROWS or (self.joins and len(self._newest) >= _MOST_JOINED_TICKS):
            self.seal()

    def waits(self) -> Waits:
        """Return what its sender must await."""
        if not self._is_full():
            return []
        self._room = self._room or asyncio.get_running_loop().create_future()
        return [asyncio.shield(self._room)]

    def peek(self) -> Message:
        """Return the oldest message."""
        if self._oldest:
            return self._oldest[0]
        if self._pages or self.joins:
            self._open_page()
        else:
            self._held += self._newest_weight
            self._oldest, self._newest, self._newest_weight = deque(self._newest), [], 0
        return self._oldest[0]

    def take(self) -> Message:
        """Remove the oldest message."""
        self._held -= weight(self.peek())
        self.taken += 1
        if self._room and not self._is_full():
            self._room.set_result(None)
            self._room = None
        return self._oldest.popleft()

    def seal(self, *, may_spill: bool = True) -> None:
        """Make a page of the newest messages."""
        with self._lock:
            messages, self._newest, self._newest_weight = self._newest, [], 0
            page = self._page_of([_joined(messages)] if self.joins else messages, len(messages))
            if self.joins and not page.rows and self._pages:  # a quiet flow takes no room, however long the wait
                self._pages[-1].signals = page.signals
                self._pages[-1].ticks += page.ticks
                return
            self._pages.append(page)
        size = page.rows + len(page.signals)
        if not (may_spill and self._held and self._held + size > self._most_held and self._spill(page)):
            self._held += size

    def waiting(self) -> list[Page]:
        """Return all that waits in a sender's queue. The sender's thread may call this while it writes."""
        with self._lock:
            pages, newest = list(self._pages), list(self._newest)
        return [*pages, self._page_of([_joined(newest)], len(newest))] if newest else pages

    def save(self, handled: int) -> list[dict[str, Any]]:
        """Return a sender's sealed pages for a checkpoint, given how many of the rows that it took it has handled."""
        pages = [(page.blob, page.sent, page.rows) for page in self._pages]
        if (last := self._last_page) and (left := self._rows_taken - handled):
            pages.insert(0, (last.blob, last.sent + last.rows - left, left))
        return [{"parcel": blob, "sent": sent, "rows": rows} for blob, sent, rows in pages if rows]

    def restore(self, saved: Sequence[Mapping[str, Any]]) -> int:
        """Queue what `save` gave, and return how many rows that is. They count as no tick."""
        self._pages.extend(Page([Signal()], 0, page["rows"], None, page["parcel"], sent=page["sent"]) for page in saved)
        self._bytes += sum(page["parcel"].size for page in saved)
        return sum(page["rows"] for page in saved)

    def _is_full(self) -> bool:
        return self._bytes > MOST_BYTES or (not self._can_spill and self._held + self._newest_weight > QUEUE_ROWS)

    def _page_of(self, messages: Sequence[Message], ticks: int) -> Page:
        held, rows = [message.ports for message in messages], sum(map(weight, messages)) - len(messages)
        return Page(
            [message.signal for message in messages], ticks, rows, held, Blob(partial(_encode, held, self.joins))
        )

    def _spill(self, page: Page) -> bool:
        if self._disk is None:
            return False
        try:
            self._disk.store(page.blob)
        except OSError:  # the rows stay in memory, until that is full too
            self._can_spill = False
            return False
        page.spans = [
            {port: (batch.definition, len(batch), batch.end) for port, batch in ports.items()} for ports in page.read()
        ]
        page.held, self._bytes, self._can_spill = None, self._bytes + page.blob.size, True
        return True

    def _open_page(self) -> None:
        if not self._pages:
            self.seal(may_spill=False)
        page = self._pages.popleft()
        messages = list(map(Message, page.signals, page.read()))
        if page.held is None:
            self._bytes -= page.blob.size
            if self._fit:
                messages = [Message(signal, {IN: self._fit(ports[IN])}) for signal, ports in messages]
                page = page if len(messages[0].ports[IN]) == page.rows else self._page_of(messages, page.ticks)
            self._held += page.rows + len(messages)
        self._oldest.extend(messages)
        self._last_page, self._rows_taken = page if self.joins else None, self._rows_taken + page.rows
        self.taken += page.ticks - len(messages)


def _encode(messages: Sequence[Ports], compress: bool) -> bytes:
    joined = {port: Batch.concat([ports[port] for ports in messages]) for port in messages[0]}
    return encode_batches(joined, compress=compress)


def _joined(messages: Sequence[Message]) -> Message:
    return Message(messages[-1].signal, {IN: with_ordinals(Batch.concat([message.ports[IN] for message in messages]))})


def with_ordinals(batch: Batch) -> Batch:
    """Return rows with a stamp added that numbers those of one event, or of one track's timers. Ids come from it."""
    if not len(batch):
        return batch
    rows, track = np.arange(len(batch)), batch.definition.track_id
    begins = np.append(True, (batch.stamps[CLOCK:, 1:] != batch.stamps[CLOCK:, :-1]).any(axis=0))
    if track and len(timed := np.flatnonzero(~begins & (batch.seq == AFTER_ALL))):
        # Which other tracks have a row at the same moment depends on the worker.
        begins[timed] = flags(pc.not_equal(batch[track].take(timed), batch[track].take(timed - 1)))
    ordinals = rows - np.maximum.accumulate(rows * begins)
    return Batch(batch.definition, batch.data, np.vstack([batch.stamps, ordinals]), batch.end)
