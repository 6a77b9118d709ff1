"""Posts that a journal keeps as they came, so that their senders wait for the disk and not for typing too."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.formats.bodies import read_body
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.messages import parse_arrivals
from geostreamz.formats.registry import as_format
from geostreamz.storage.entries import Entry, whole
from geostreamz.storage.record_table import definition_from, definition_metadata, to_record_table


class Post(NamedTuple):
    """It has all that typing it takes, so it gives the same records after any edit."""

    body: bytes
    format: Mapping[str, Any]
    definition: Definition
    stamp: int
    received: int
    latest: int
    """The latest time that a record may hold."""
    chunk: RawChunk | None = None
    """Its records, unless it comes from the disk."""

    def chunks(self) -> list[RawChunk]:
        """Return its records."""
        return read_body(as_format(self.format), self.body, self.definition) if self.chunk is None else [self.chunk]


Stored: TypeAlias = pa.RecordBatch | Post
"""The records of an entry: a ledger, or a post."""


class PostPacker:
    """Makes entries of posts, and remembers what they have in common."""

    def __init__(self) -> None:
        self._known: tuple[Mapping[str, Any], Definition] | None = None
        self._reading = ""

    def entry(self, post: Post, rows: int) -> Entry:
        """Return what `stored_in` reads."""
        data, format, definition = post[:3]
        if self._known != (format, definition):
            self._known = format, definition
            self._reading = json.dumps([format, definition_metadata(definition)])
        metadata = {"kind": "records", "first": post.stamp, "last": post.stamp, "rows": rows}
        return Entry(metadata | {"reading": self._reading, "received": post.received, "latest": post.latest}, {}, data)


def stored_in(entry: Entry) -> Stored | None:
    """Return the records of a journal's entry, if it has any."""
    metadata, tables, data = entry
    if data:
        return Post(
            data, *_reading_from(metadata["reading"]), metadata["first"], metadata["received"], metadata["latest"]
        )
    return whole(tables["records"]) if tables else None


@lru_cache(16)
def _reading_from(text: str) -> tuple[Mapping[str, Any], Definition]:
    format, definition = json.loads(text)
    return format, definition_from(definition)


def as_ledgers(parts: Iterable[Stored]) -> Iterator[pa.RecordBatch]:
    """Yield the records as ledgers. Posts in a row are typed together."""
    for definition, run in groupby(parts, lambda each: each.definition if isinstance(each, Post) else None):
        if definition is None:
            yield from run
        elif chunks := [(chunk, post) for post in run for chunk in post.chunks()]:
            times = [[post.stamp for _, post in chunks], [post.received for _, post in chunks]]
            parsed, sizes = parse_arrivals([(chunk, post.latest) for chunk, post in chunks], definition, 1, times[1])
            yield to_record_table(parsed, *np.repeat(times, sizes, axis=1))
