"""Records that a cluster's workers have read. A source gives them their place in its order, and never has the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import OUT, REJECTS
from geostreamz.contracts.rejects import refused_records
from geostreamz.events.batch import (
    CLOCK,
    NO_TIME,
    RECEIVED,
    SEQ,
    SOURCE,
    TIME,
    Batch,
    Integers,
    as_microseconds,
    wall_clock,
)
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RejectedRecord, TypedRecords
from geostreamz.runtime.metrics.meter import LATEST_ROWS, Meter
from geostreamz.runtime.sources.stamping import no_records, reject_places, stamps_of
from geostreamz.runtime.ticks import GivenPorts


@dataclass(frozen=True)
class RemoteChunk:
    """A summary of consecutive records, whose rows a worker has read and dealt out to all the workers."""

    name: str
    """What the workers keep its rows under."""
    rows: int
    newest: pa.RecordBatch
    """The last few rows."""
    last_position: int
    """That of the last row, or 0."""
    refused: Sequence[RejectedRecord]
    reject_places: Integers
    reject_times: Integers
    """The time of the row before each reject."""
    notices: Sequence[str]
    seconds: float = 0.0
    """How long reading it took."""
    origin: Any = None
    """Where the cluster has its rows, and how it can read them again."""

    @classmethod
    def of(cls, name: str, records: TypedRecords, definition: Definition) -> "RemoteChunk":
        """Sum records up."""
        rows, places = len(records.positions), reject_places(records)
        times = np.full(len(places), NO_TIME)
        if definition.time and records.refused:
            times = np.append(NO_TIME, as_microseconds(records.data[definition.time]))[places - np.arange(len(places))]
        newest = records.data.take(np.arange(max(rows - LATEST_ROWS, 0), rows))
        last = int(records.positions[-1]) if rows else 0
        return cls(name, rows, newest, last, records.refused, places, times, records.notices)

    def __len__(self) -> int:
        return self.rows + len(self.refused)


class ChunkStamps(NamedTuple):
    """The place of a chunk in its input's order."""

    source: int
    seq: int
    clock: int
    """The input's clock before it, or for a live input the stamp of its arrival."""
    received: int | None = None
    """When it arrived, if its input is live."""

    def batch(self, definition: Definition, data: pa.RecordBatch, places: Integers, end: int) -> Batch:
        """Return some of the chunk's rows, given where each stands among its records."""
        received = None if self.received is None else np.full(len(places), self.received)
        arrived = None if received is None else np.full(len(places), self.clock)
        records = TypedRecords(data, places)
        stamps = stamps_of(records, definition, clock=self.clock, received=received, arrival_stamps=arrived)
        stamps[SOURCE], stamps[SEQ] = self.source, places
        stamps[SEQ] += self.seq
        return Batch(definition, data, stamps, end)


class RemotePorts(GivenPorts):
    """The rejects that an input gives for one tick, and the chunks whose rows are on the workers."""

    __slots__ = ("chunks",)

    def __init__(self, definition: Definition, end: int) -> None:
        super().__init__(no_records(definition, end).definitions, end)
        self.chunks: list[tuple[RemoteChunk, ChunkStamps]] = []

    def add(self, chunk: RemoteChunk, place: ChunkStamps, before: int, meter: Meter) -> None:
        """Hand on a chunk, and count it. Its positions are counted from the record `before`."""
        definition = self[OUT].definition
        seen = {OUT: place.batch(definition, chunk.newest, np.zeros(len(chunk.newest), np.int64), self.end)}
        if chunk.refused:
            stamps = np.empty((5, len(chunk.refused)), np.int64)
            stamps[TIME], stamps[RECEIVED] = place.received or NO_TIME, place.received or wall_clock()
            stamps[CLOCK] = place.clock if place.received else np.maximum(chunk.reject_times, place.clock)
            stamps[SOURCE], stamps[SEQ] = place.source, place.seq + chunk.reject_places
            moved = [replace(reject, position=reject.position + before) for reject in chunk.refused]
            seen[REJECTS] = refused_records(meter.logical.name, moved, stamps, self.end)
            self[REJECTS] = Batch.concat([self[REJECTS], seen[REJECTS]])
        self.chunks.append((chunk, place))
        for notice in chunk.notices:
            meter.notify(notice)
        meter.see((), seen, [reject.values for reject in chunk.refused])
        meter.port_rows[OUT] += chunk.rows - len(chunk.newest)
        meter.record({"in": len(chunk), "rejected": len(chunk.refused), "out": chunk.rows}, chunk.seconds)
