"""The arrivals of a live input whose rows a cluster's workers have, or had."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from geostreamz.contracts.input import LiveInput, Rereader
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.events.definition import UNKNOWN, Definition
from geostreamz.formats.decode.chunks import RawChunk, TypedRecords
from geostreamz.loop_thread import Worker
from geostreamz.messages import describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.sources.arrivals import Arrival, RemoteRecords
from geostreamz.runtime.sources.remote import ChunkStamps, RemoteChunk, RemotePorts


class RemoteArrivals:
    """The summaries of the chunks that wait at a live input. The run's loop owns it, and any thread may `add`.

    A chunk has none after a crash, or once its definition has changed. It is then read again here, in a thread.
    """

    def __init__(self, meter: Meter, wake: Callable[[], None]) -> None:
        self._meter, self._wake = meter, wake
        self._chunks: dict[str, tuple[RemoteChunk, Definition]] = {}
        self._rereading: set[str] = set()
        self._worker: Worker | None = None
        self._rereader: Rereader | None = None
        self.may_give_up = False
        """Whether an outage ends the wait for records, as when an input with no journal closes."""

    def add(self, chunk: RemoteChunk, definition: Definition) -> None:
        """Note a chunk that is about to arrive."""
        self._chunks[chunk.name] = chunk, definition

    def is_ready(self, arrival: Arrival, element: LiveInput, definition: Definition | None, *, is_dealt: bool) -> bool:
        """Tell whether an arrival can be handed on as it is. If not, its records are on their way to this process."""
        name = arrival.records.name
        if is_dealt and name in self._chunks and self._chunks[name][1] == definition:
            return True
        if name not in self._rereading:
            self._chunks.pop(name, None)
            reading = self.reread(arrival.records, element, definition)
            reading.add_done_callback(lambda done: self._replace(arrival, done.result(), definition or UNKNOWN))
        return False

    def reread(
        self, records: RemoteRecords, element: LiveInput, definition: Definition | None
    ) -> "asyncio.Future[TypedRecords | None]":
        """Read records again, here. If that can never be done, the input fails, and the result is None."""
        self._rereading.add(records.name)
        self._worker = self._worker or Worker(f"{self._meter.logical.name} rereading")
        reading = self._worker.do(partial(self._reread, records, element, definition))
        reading.add_done_callback(lambda _: self._rereading.discard(records.name))
        return reading

    def take(self, arrivals: Sequence[Arrival], definition: Definition, rank: int, seq: int, end: int) -> RemotePorts:
        """Hand on arrivals that are ready, numbered from `seq`."""
        ports = RemotePorts(definition, end)
        for arrival in arrivals:
            chunk, _ = self._chunks.pop(arrival.records.name)
            ports.add(chunk, ChunkStamps(rank, seq, arrival.first, arrival.received), seq, self._meter)
            seq += arrival.rows
        return ports

    def release(self) -> None:
        """Let go of the other system, unless records are being read."""
        if self._worker and not self._rereading:
            self._worker.do(self._close_rereader)
            self._worker.close()
            self._worker = None

    def _replace(self, arrival: Arrival, records: TypedRecords | None, definition: Definition) -> None:
        arrival.records, arrival.definition = RawChunk.of_typed(records, definition) if records else [], definition
        self._wake()

    def _reread(self, records: RemoteRecords, element: LiveInput, definition: Definition | None) -> TypedRecords | None:
        failures = 0
        while self._worker and not self._worker.loop.is_closed():
            try:
                self._rereader = self._rereader or element.rereader()
                return self._rereader.read(records.place, definition)
            except Exception as error:  # noqa: BLE001 - the input must go on, and say what was lost
                self._close_rereader()
                if self.may_give_up or not isinstance(error, LinkError):
                    self._meter.fail(f"{len(records):,} records cannot be read again: {describe(error)}")
                    return None
                self._meter.notify(f"records wait to be read again: {describe(error)}")
                time.sleep(backoff(failures := failures + 1))
        return None

    def _close_rereader(self) -> None:
        rereader, self._rereader = self._rereader, None
        if rereader:
            rereader.close()
