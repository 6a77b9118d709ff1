"""What the driver and the workers tell each other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from geostreamz.cluster.partitions import PackedPorts, unpacked
from geostreamz.cluster.placement import Placement
from geostreamz.contracts.element import IN, OUT, REJECTS
from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.rejects import REJECT
from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.sources.remote import ChunkStamps
from geostreamz.runtime.ticks import Signal


class StepSetup(NamedTuple):
    """The makings of a step on one worker."""

    element: bytes
    versions: Mapping[str, str]
    """The digest of the version of each resource."""
    met: frozenset[str]
    """The resources whose versions the state has met. The first ticks bring the others."""
    state: bytes | None
    clock: int
    is_finished: bool
    error: str | None


class WriterSetup(NamedTuple):
    """The makings of an output on one worker."""

    element: bytes
    key: tuple[str, ...]
    share: Any
    """What `Writer.share` gave, unless it is a `Sender`."""
    first_tick: int
    """The rows of earlier ticks have been written."""


class PipelineSetup(NamedTuple):
    """The makings of a pipeline on one worker."""

    service: str
    is_durable: bool
    workers: Sequence[str]
    number: int
    """Its place among `workers`."""
    plan: Plan
    """With stand-ins for the elements, and no operators."""
    placements: Mapping[str, Placement]
    steps: Mapping[str, StepSetup]
    writers: Mapping[str, WriterSetup]
    versions: Mapping[str, bytes]
    results: Mapping[str, Sequence[str]]
    """The ports of each element whose rows the driver wants. For an output, those are the rows that are not written."""


class PieceReading(NamedTuple):
    """A request for some records of a piece of a stored input."""

    number: int
    piece: StoredInput | str
    """The piece, or the name under which the worker has been given its records."""
    latest: int
    start: int
    """How many records come before them."""
    most: int


class Rereading(NamedTuple):
    """A request for records that a live input has received before."""

    element: bytes
    place: Any


Reading = PieceReading | Rereading | TypedRecords
"""A request for records, or the records themselves if only the driver could read them."""


class PieceSurvey(NamedTuple):
    """The number and the times of the records of a piece of a stored input."""

    records: int
    is_in_order: bool
    has_repeated_times: bool
    """Whether a local time is one of two, which only the records round it can settle."""
    times: Integers
    """The first, the last, and some between them."""
    seconds: float


class SentChunk(NamedTuple):
    """A chunk of an input that has its turn in a tick."""

    name: str
    stamps: ChunkStamps
    reading: Reading | None
    """What this worker must read and deal first, if the workers do not have its rows."""


class SentTick(NamedTuple):
    """A tick, as one worker gets it. The version of an update is a `SentVersion`."""

    number: int
    signal: Signal
    has_barrier: bool
    rows: Mapping[str, PackedPorts]
    chunks: Mapping[str, Sequence[SentChunk]]


class MeterChanges(NamedTuple):
    """The additions to an element's meter on one worker."""

    counts: Counter[str]
    seconds: float
    port_rows: Counter[str]
    rejects: Sequence[tuple[pa.RecordBatch, Integers]]
    """With their notes, and their stamps. `RejectOrder` adds them."""
    latest: PackedPorts
    latencies: Sequence[tuple[int, int, Integers]]
    notices: Sequence[str]
    error: str | None

    def add_to(self, meter: Meter, node: PhysicalNode) -> None:
        """Add them to the driver's meter of the element."""
        meter.port_rows.update(self.port_rows)
        for port, batch in unpacked(self.latest, seen_definitions(node)).items():
            meter.keep_latest(port, batch)
        meter.latencies.extend(self.latencies)
        for notice in self.notices:
            meter.notify(notice)
        if self.error:
            meter.fail(self.error)
        meter.record(self.counts, self.seconds)


def seen_definitions(node: PhysicalNode) -> Mapping[str, Definition | None]:
    """Return the definition of each port whose newest rows a meter keeps."""
    first = next(iter(node.incoming.values()))
    return {IN: first, **(node.outgoing or {OUT: first, REJECTS: REJECT})}


class StepPart(NamedTuple):
    """The state of a step on one worker, at a barrier."""

    state: bytes | None
    clock: int
    is_finished: bool
    deferred: Sequence[bytes]
    """The pages of rows that it has put off since the barrier before."""
    deferred_rows: int
    deferred_counts: Counter[str]
    """What those have added to its counts."""


class StepStatus(NamedTuple):
    """The rows that wait for a step on one worker, and why."""

    queued: int = 0
    oldest: int | None = None
    outage: str | None = None


class Report(NamedTuple):
    """The news of a pipeline on one worker."""

    changes: Sequence[tuple[str, MeterChanges | None, StepPart | None]]
    statuses: Mapping[str, StepStatus]
    notices: Sequence[tuple[str, str]]
    """What reading an input again has shown, such as that the other system has deleted records."""
    results: Sequence[tuple[str, PackedPorts, MeterChanges | None]]
    """The next tick's rows of an element. For an output, also what writing the others has added to its meter."""
