"""A live input in a run: what it has received and not yet handed on."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import LiveInput
from geostreamz.contracts.sampler import as_records, done
from geostreamz.contracts.step import InputStatus
from geostreamz.events.batch import NO_TIME, Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, Records, TypedRecords
from geostreamz.formats.inference import infer_definition
from geostreamz.formats.messages import LongMessage, may_need_sorting, parse_arrivals
from geostreamz.messages import Error, describe
from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import QUEUE_ROWS
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.ticks import Ports

if TYPE_CHECKING:
    from geostreamz.runtime.sources.recorder import Recorder

_ENOUGH_TO_INFER = 1_000
_WAIT_TO_INFER = 1_000_000  # microseconds
_ANY_TIME = 2**63 - 1


class Arrival(NamedTuple):
    """Records that came together."""

    stamp: int
    """Its place in the order of arrivals, and its clock."""
    received: int
    records: Records
    part_of: tuple[LongMessage, int] | None = None
    """If they are cut from a long message: that, and where in it they begin."""

    def to_type(self, definition: Definition | None) -> Records:
        """Return its records or, of a long message, those that stand in their place once that is sorted."""
        if not self.part_of:
            return self.records
        message, start = self.part_of
        part = message.part(start, start + len(self.records), definition)
        return self.records if part is None else part


class LiveSource(ABC):
    """The `SourceContext` of a live input. It outlives edits that leave its source alone."""

    sampling = False
    durable = False
    remote_reader: Any = None

    def __init__(self, node: PhysicalNode, meter: Meter, arrivals: Arrivals, batch_rows: int) -> None:
        self.meter = meter
        self.clock = NO_TIME
        self.seq = 0
        self.ended = False
        self.position: Any = None
        self.definition: Definition | None = None
        self.recorder: Recorder | None = None
        self._arrivals, self._batch_rows = arrivals, batch_rows
        self._waiting: deque[Arrival] = deque()
        self._waiting_rows = self._remembered = 0
        self._closing = self._closed = False
        self.go_on_as(node)
        self._stop: Callable[[], None] | None = None

    @abstractmethod
    def down(self, reason: str, *, stalled: bool = False) -> None:
        """Stop the clock."""

    @abstractmethod
    def up(self) -> None:
        """Let the clock go on, and have the time that it stood discounted."""

    @abstractmethod
    def limit(self, now: int, *, hurry: bool) -> int:
        """Return the stamp up to which this feed can give one tick. Hold the lock of `Arrivals`."""

    @abstractmethod
    def has_records_before(self, stamp: int) -> bool:
        """Tell whether something that arrived by then can be taken."""

    @abstractmethod
    def take(self, cut: int, *, source: int) -> tuple[Ports, InputStatus | None]:
        """Hand on what arrived up to the stamp `cut`. Also return what steps have yet to hear of its health."""

    @abstractmethod
    def _note_arrival(self) -> None:
        """Tell whoever takes records from the queue. The lock is held."""

    def save(self, barrier: CheckpointBarrier) -> dict[str, Any]:
        """Return its part of a checkpoint."""
        raise NotImplementedError

    def owes_before(self, stamp: int) -> bool:
        """Tell whether something that arrived by then has yet to be taken, now or later."""
        return self.has_records_before(stamp)

    def listen(self) -> None:
        """Begin to receive. This may take a while, and raises if the source cannot be had."""
        self._stop = self.source.listen(self)

    def listen_again(self) -> None:
        """Go on after `stop_listening`. If that fails, so does the input."""
        try:
            self.listen()
        except Exception as error:  # noqa: BLE001 - the edit's own error is the one to raise
            self.meter.fail(describe(error))

    def stop_listening(self) -> None:
        """Let go of the source. What it has in hand is queued, however full the queue is."""
        stop, self._stop = self._stop, None
        if stop:
            stop()

    def can_serve(self, node: PhysicalNode) -> bool:
        """Tell whether that input listens to the same source."""
        element = node.logical.element
        return not self._closed and isinstance(element, LiveInput) and element.has_source_of(self.source)

    def go_on_as(self, node: PhysicalNode) -> None:
        """Go on listening under new options, or a new definition."""
        assert isinstance(node.logical.element, LiveInput)
        self.source: LiveInput = node.logical.element
        self._most_ahead = microseconds(self.source.max_ahead)
        self.definition = node.carried or self.definition

    def has_room(self) -> bool:
        """Tell whether the queue can take more."""
        return self._waiting_rows < QUEUE_ROWS or self._closing

    def notify(self, text: str) -> None:
        """Tell the user something, once."""
        self.meter.notify(text)

    def put(self, records: Records, *, wait: bool = True) -> None:
        """Queue records, and perhaps wait while too many are queued."""
        if self.offer(records, wait=wait) < len(records):
            self.meter.notify("records came after the input had stopped, and were not taken.")

    def put_all(self, chunks: Sequence[Records], position: Any) -> None:
        """Queue records at once, with where the source goes on."""
        with self._arrivals.lock:
            for chunk in chunks:
                self.put(chunk, wait=False)
            self.position = position
            self._note_arrival()

    def kept(self) -> "Future[None]":
        """Return what is done once all that was queued is as safe as it will ever be."""
        return done()

    def offer(self, records: Records, *, wait: bool = True) -> int:
        """Do as `put`, and return how many were taken before the input stopped."""
        sliceable = records.iloc if isinstance(records, pd.DataFrame) else records
        message = None
        if len(records) > self._batch_rows and may_need_sorting(records, self.definition):
            now = self._arrivals.stamp()
            message = LongMessage(records, now, self._latest(records, now))
            if wait:  # this thread can spare the time, and the one that runs the steps cannot
                message.part(0, 0, self.definition)
        for start in range(0, len(records), self._batch_rows):
            part = sliceable[start : start + self._batch_rows]
            with self._arrivals.lock:
                self._arrivals.lock.wait_for(lambda: not wait or self.has_room())
                if self._closed:
                    return start
                stamp = self._arrivals.stamp()
                self._waiting.append(Arrival(stamp, stamp, part, (message, start) if message else None))
                self._waiting_rows += len(part)
                self._note_arrival()
        return len(records)

    def close(self) -> None:
        """Stop listening. What is queued can still be taken."""
        with self._arrivals.lock:
            self._closing = True
            self._arrivals.lock.notify_all()
        self.stop_listening()
        self._closed = True

    def _waits_to_infer(self, now: int) -> bool:
        unknown = self.definition is None and bool(self._waiting)
        return unknown and self._waiting_rows < _ENOUGH_TO_INFER and now - self._waiting[0].stamp < _WAIT_TO_INFER

    def _infer(self) -> None:
        """Settle the definition from what is queued, if there is none. Hold the lock."""
        if self.definition or not self._waiting:
            return
        first = self._waiting[0].records
        lists = (each.records for each in self._waiting if not isinstance(each.records, pd.DataFrame))
        sample = first if isinstance(first, pd.DataFrame) else as_records(list(lists))
        try:
            self.definition = infer_definition(sample, name=self.meter.logical.name)
        except Error as error:
            self.meter.notify(f"no definition can be inferred yet: {error}")

    def _typed(self, taken: Sequence[Arrival], first: int) -> tuple[TypedRecords, Integers, Integers]:
        """Return the records, the stamp of each, and when each was received."""
        definition, receipts = self.definition, [each.received for each in taken]
        arrivals = [(each.to_type(definition), self._latest(each.records, each.received)) for each in taken]
        parsed, sizes = parse_arrivals(arrivals, definition, first, receipts)
        heard, received = np.repeat([[each.stamp for each in taken], receipts], sizes, axis=1)
        return parsed, heard, received

    def _latest(self, records: Records, received: int) -> int:
        """Return the latest time that they may hold."""
        return _ANY_TIME if isinstance(records, RawChunk) and records.made else received + self._most_ahead

    def _remember(self, taken: Sequence[Arrival]) -> None:
        """Keep the newest records as they came, for previews."""
        kept = self.meter.received
        for arrival in taken[-_ENOUGH_TO_INFER:]:
            kept.append(arrival.records)
            self._remembered += len(arrival.records)
            while self._remembered - len(kept[0]) >= _ENOUGH_TO_INFER:
                self._remembered -= len(kept.popleft())
