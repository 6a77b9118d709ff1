"""Rows that a task could not handle through no fault of theirs, kept for a second try."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues import spill_queue
from geostreamz.runtime.ticks import Resent
from geostreamz.storage.batches import batch_in, encode_batches
from geostreamz.storage.blobs import Blob
from geostreamz.storage.record_table import conformed


class DeferredRows:
    """The rows that a task gave up at a stop or an edit during an outage, or since it failed.

    They are kept compressed, for the task that follows it. That one goes on from the counts before them.
    """

    def __init__(self, counts_before: Mapping[str, Any], pages: list[Blob] | None = None) -> None:
        self.counts_before = counts_before
        self.rows = 0
        """How many have been added."""
        self._pages = list(pages or ())
        self._port, self._newest = "", list[Batch]()
        self._rows_in_pages = self._bytes = 0

    def add(self, port: str, batch: Batch) -> None:
        """Keep rows, unless as many are kept as a queue may hold."""
        if port != self._port or self.rows - self._rows_in_pages >= spill_queue.PAGE_ROWS:
            self.pages()
        if self._bytes <= spill_queue.MOST_BYTES:
            self._port, self.rows = port, self.rows + len(batch)
            self._newest.append(batch)

    def pages(self) -> list[Blob]:
        """Return all the rows, as a checkpoint holds them."""
        if self._newest:
            data = encode_batches({"rows": Batch.concat(self._newest)}, compress=True, port=self._port)
            self._pages.append(Blob.of(data))
            self._newest, self._rows_in_pages, self._bytes = [], self.rows, self._bytes + len(data)
        return self._pages

    def fitted_to(self, node: PhysicalNode, meter: Meter) -> Iterator[Resent]:
        """Yield the rows for the task that takes them. Those that do not fit its definition are its rejects."""
        for entry in (page.read() for page in self.pages()):
            if (port := entry.metadata["port"]) in node.incoming:
                rows = fitted(batch_in(entry, "rows"), node.incoming[port], meter.reject)
                yield Resent(node.name, rows.data, port, rows.stamps[:5])


def fitted(batch: Batch, definition: Definition | None, reject: Callable[[Batch, Problems], None]) -> Batch:
    """Return stored rows under today's definition, less those that do not fit it."""
    if definition is None:
        return batch
    data, problems = conformed(batch.data, definition)
    rows = Batch(definition, data, batch.stamps, batch.end)
    if not problems:
        return rows
    reject(batch, problems)
    return rows.take(problems.valid_rows(len(batch)))
