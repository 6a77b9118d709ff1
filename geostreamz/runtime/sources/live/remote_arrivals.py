"""The arrivals of a live input whose rows a cluster's workers have, or had."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from geostreamz.contracts.input import LiveInput, OtherSourceError
from geostreamz.events.definition import UNKNOWN, Definition
from geostreamz.formats.decode.chunks import RawChunk, TypedRecords
from geostreamz.loop_thread import Worker
from geostreamz.messages import describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.sources.arrivals import Arrival, RemoteRecords
from geostreamz.runtime.sources.remote import ChunkStamps, RemoteChunk, RemotePorts
from geostreamz.runtime.sources.rereading import RetryingRereader


class RemoteArrivals:
    """The summaries of the chunks that wait at a live input. The run's loop owns it, and any thread may `add`.

    A chunk has none after a crash, or once its definition has changed. It is then read again here, in a thread.
    """

    def __init__(self, meter: Meter, wake: Callable[[], None]) -> None:
        self._meter, self._wake = meter, wake
        self._chunks: dict[str, tuple[RemoteChunk, Definition]] = {}
        self._rereading: set[str] = set()
        self._worker: Worker | None = None
        self._rereader = RetryingRereader(self._wait)
        self.may_give_up = False
        """Whether an outage ends the wait for records, as when an input with no journal closes."""

    def add(self, chunk: RemoteChunk, definition: Definition) -> None:
        """Note a chunk that is about to arrive."""
        self._chunks[chunk.name] = chunk, definition

    def first_held(
        self, ahead: Sequence[Arrival], element: LiveInput, definition: Definition | None, *, is_dealt: bool
    ) -> Arrival | None:
        """Return the first arrival that the next tick cannot have. Its rows are all here, or all on the workers."""
        filled = [arrival for arrival in ahead if arrival.rows]
        held = [
            arrival
            for arrival in filled
            if (is_remote(arrival) and not self._is_ready(arrival, element, definition, is_dealt))
            or is_remote(arrival) != is_remote(filled[0])
        ]
        return held[0] if held else None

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
            self._worker.do(self._rereader.close)
            self._worker.close()
            self._worker = None

    def _is_ready(self, arrival: Arrival, element: LiveInput, definition: Definition | None, is_dealt: bool) -> bool:
        """Tell whether an arrival can be handed on as it is. If not, its records are on their way to this process."""
        name = arrival.records.name
        if is_dealt and name in self._chunks and self._chunks[name][1] == definition:
            return True
        if name not in self._rereading:
            self._chunks.pop(name, None)
            reading = self.reread(arrival.records, element, definition)
            reading.add_done_callback(lambda done: self._replace(arrival, done.result(), definition or UNKNOWN))
        return False

    def _replace(self, arrival: Arrival, records: TypedRecords | None, definition: Definition) -> None:
        arrival.records, arrival.definition = RawChunk.of_typed(records, definition) if records else [], definition
        self._wake()

    def _reread(self, records: RemoteRecords, element: LiveInput, definition: Definition | None) -> TypedRecords | None:
        try:
            return self._rereader.read(element, records.place, definition)
        except Exception as error:  # noqa: BLE001 - the input must go on, and say what was lost
            self._meter.fail(f"{len(records):,} records cannot be read again: {describe(error)}")
            return None

    def _wait(self, error: Exception, seconds: float) -> None:
        """Their offsets are committed, so records that are given up are lost."""
        if self.may_give_up or isinstance(error, OtherSourceError) or not self._worker or self._worker.loop.is_closed():
            raise error
        self._meter.notify(f"records wait to be read again: {describe(error)}")
        time.sleep(seconds)


def is_remote(arrival: Arrival) -> bool:
    """Tell whether an arrival only stands for its records."""
    return type(arrival.records) is RemoteRecords
