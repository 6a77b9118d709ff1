"""Collects the first records of a live input, outside any service."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, Sampled
from geostreamz.messages import Error, notify


@cache
def done() -> "Future[None]":
    """Return a future that is done."""
    future: Future[None] = Future()
    future.set_result(None)
    return future


class Sampler:
    """An `SourceContext` that keeps so many records."""

    definition: Definition | None = None
    sampling = True
    durable = False
    position: Any = None
    remote_reader: Any = None

    def __init__(self, records: int, seconds: float) -> None:
        self.enough = threading.Event()
        self._deadline = time.monotonic() + seconds
        self._wanted = records
        self._chunks: list[Any] = []
        self._trouble: str | None = None

    def put(self, records: Any, *, wait: bool = True) -> None:
        """Keep those that are still wanted."""
        records = records.to_dict("records") if hasattr(records, "columns") else records
        if self._wanted > 0 and len(records):
            self._chunks.append(records[0 : self._wanted])
            self._wanted -= len(records)
        if self._wanted <= 0:
            self.enough.set()

    def put_all(self, chunks: Sequence[Any], position: Any) -> None:
        """Do as `put` with each."""
        for chunk in chunks:
            self.put(chunk)

    def kept(self) -> "Future[None]":
        """There is nothing to wait for."""
        return done()

    def has_room(self) -> bool:
        """What is not wanted is dropped, so there always is."""
        return True

    def notify(self, text: str) -> None:
        """Tell the user."""
        notify(text)

    def down(self, reason: str, *, stalled: bool = False) -> None:
        """Keep the reason, in case nothing comes."""
        self._trouble = reason

    def retries_in(self, seconds: float) -> None:
        """Do nothing."""

    def up(self) -> None:
        """Forget the reason."""
        self._trouble = None

    def nothing_for(self, seconds: float) -> None:
        """Stop waiting if the next records would come too late."""
        if time.monotonic() + seconds >= self._deadline:
            self.enough.set()

    def result(self) -> list[Any]:
        """Return the records, or say why there are none."""
        records = as_records(self._chunks)
        if not records:
            refused = [
                reject.reason
                for chunk in self._chunks
                if isinstance(chunk, RawChunk)
                for reject in chunk.raw(None).refused
            ]
            reason = f"none could be read: {refused[0]}" if refused else self._trouble or "none came in time."
            raise Error(f"there are no records in the sample: {reason}")
        return records


def as_records(chunks: list[Any]) -> list[Any]:
    """Return the records of chunks, or of lists, as one list."""
    if all(isinstance(chunk, RawChunk) for chunk in chunks):
        return Sampled(chunks)
    return [record for chunk in chunks for record in (chunk.records() if isinstance(chunk, RawChunk) else chunk)]
