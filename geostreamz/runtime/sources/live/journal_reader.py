"""Reads a journal ahead of its source.

Each entry has a ``kind``, and the stamps ``first`` and ``last``. Its records are a record table, or a post: a request's
body as it came, with all that it takes to type it the same way after any edit. An entry of records that
workers have read says only where the other system keeps them.
"""

import json
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.formats.bodies import read_body
from geostreamz.formats.format import Format
from geostreamz.formats.registry import as_format
from geostreamz.runtime.sources.arrivals import Arrival, RemoteRecords
from geostreamz.storage.entries import Entry, whole
from geostreamz.storage.log import LogOffset, read_log
from geostreamz.storage.record_table import clocks_of, definition_from


class JournalReader:
    """The reading end of a journal. The run's loop owns it, and the journal's thread calls `publish`."""

    def __init__(self, folder: Path, start: LogOffset, end: LogOffset, reached: int) -> None:
        """The records up to the stamp `reached` have been handed on by an earlier run."""
        self.next, self.end = start, end
        self._folder, self._reached = folder, reached
        self._fresh: deque[tuple[Arrival, LogOffset]] = deque()

    def publish(self, fresh: list[tuple[Arrival, LogOffset]], end: LogOffset) -> None:
        """Note that the journal is stored up to `end`. `fresh` entries, each with its end, need not be read back."""
        self._fresh.extend(fresh)
        self.end = end

    def read(self) -> Iterator[Arrival]:
        """Yield the entries that have not been read yet. The caller may stop at any."""
        end = self.end
        while self._fresh and (arrival := self._fresh[0][0]).offset <= self.next < end:
            _, following = self._fresh.popleft()
            if arrival.offset == self.next:
                self.next = following
                yield arrival
        if self.next < end:
            for entry, offset, self.next in read_log(self._folder, self.next, end):  # noqa: B020
                yield from self._arrivals_in(entry, offset)
            self.next = end

    def _arrivals_in(self, entry: Entry, offset: LogOffset) -> Iterator[Arrival]:
        metadata, tables, post = entry
        arrival = Arrival(metadata["kind"], metadata["first"], metadata["last"], offset=offset)
        arrival.position = metadata.get("position")
        if tables:
            table = whole(tables["records"])
            arrival.records = table[np.searchsorted(clocks_of(table), self._reached, "right") :]
            if len(arrival.records):
                arrival.rows, arrival.first = len(arrival.records), int(clocks_of(arrival.records)[0])
        elif post and arrival.first > self._reached:
            format, arrival.definition = _reading_from(metadata["reading"])
            if metadata.get("apart"):
                (arrival.records,) = format.decoder().messages(post.split(b"\n"), arrival.definition)
            else:
                (arrival.records,) = read_body(format, post, arrival.definition)
            arrival.rows, arrival.received, arrival.latest = metadata["rows"], metadata["received"], metadata["latest"]
        elif "remote" in metadata and arrival.first > self._reached:
            (name, place), arrival.rows, arrival.received = metadata["remote"], metadata["rows"], metadata["received"]
            arrival.records = RemoteRecords(name, arrival.rows, place)
        if arrival.rows or not (tables or post or "remote" in metadata):
            yield arrival


@lru_cache(16)
def _reading_from(text: str) -> tuple[Format, Definition]:
    format, definition = json.loads(text)
    return as_format(format), definition_from(definition)
