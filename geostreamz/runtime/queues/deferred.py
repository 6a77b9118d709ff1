"""Rows that a step or an output could not handle through no fault of theirs, kept for a second try."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from geostreamz.contracts.element import REJECTS
from geostreamz.contracts.rejects import rejected_rows
from geostreamz.events.batch import Batch
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues import spill_queue
from geostreamz.runtime.ticks import Resent
from geostreamz.storage.batches import as_tables, from_tables
from geostreamz.storage.blobs import Blob
from geostreamz.storage.entries import encode
from geostreamz.storage.record_table import conformed, definition_from, definition_metadata

_ROWS_OF_A_PAGE = 10_000


class DeferredRows:
    """The rows that an element gave up at a stop or an edit during an outage, or since it failed.

    They are kept compressed, for the element that follows it. That one goes on from the counts before them.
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
        if port != self._port or self.rows - self._rows_in_pages >= _ROWS_OF_A_PAGE:
            self.pages()
        if self._bytes <= spill_queue.MOST_BYTES:
            self._port, self.rows = port, self.rows + len(batch)
            self._newest.append(batch)

    def pages(self) -> list[Blob]:
        """Return all the rows, as a checkpoint holds them."""
        if self._newest:
            batch, self._newest, self._rows_in_pages = Batch.concat(self._newest), [], self.rows
            metadata = {"port": self._port, "definition": definition_metadata(batch.definition), "end": batch.end}
            data = encode(metadata, as_tables("rows", batch), compress=True)
            self._pages.append(Blob(partial(bytes, data)))
            self._bytes += len(data)
        return self._pages

    def fitted_to(self, node: PhysicalNode, meter: Meter) -> Iterator[Resent]:
        """Yield the rows for the element that takes them. Those that do not fit its definition are its rejects."""
        for entry in (page.read() for page in self.pages()):
            batch = from_tables("rows", entry, definition_from(entry.metadata["definition"]), entry.metadata["end"])
            if (port := entry.metadata["port"]) not in node.incoming:
                continue
            definition = node.incoming[port] or batch.definition
            data, problems = conformed(batch.data, definition)
            if problems:
                meter.see([batch.take(problems.rows)], {REJECTS: rejected_rows(node.name, batch, problems)})
                meter.record({"in": len(problems), "rejected": len(problems)}, 0.0)
            rows = Batch(definition, data, batch.stamps[:5], batch.end).take(problems.sound_rows(len(batch)))
            yield Resent(node.name, rows.data, port, rows.stamps)
