"""The task of an output to another system: connecting, trying again, and giving up."""

import contextlib
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import IN
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import LaterRows, Sender, SuspectRowsError, Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import UNKNOWN
from geostreamz.events.problems import Problems
from geostreamz.messages import describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.deferred import DeferredRows, fitted
from geostreamz.runtime.queues.spill_queue import SpillQueue
from geostreamz.runtime.tasks.outage import PATIENCE_OF_A_FINITE_RUN, Outage, after_failure
from geostreamz.runtime.tasks.output import OutputSetup, OutputTask
from geostreamz.runtime.tasks.row_ids import event_ids
from geostreamz.runtime.ticks import CheckpointBarrier, Message, Ports
from geostreamz.storage.blobs import BlobStore

_SECONDS_BEHIND_THAT_ARE_SLOW = 2.0


class SenderState(Enum):
    """The state of a sender's connection."""

    NEW = auto()
    """It has yet to connect."""
    CONNECTED = auto()
    """Its next write needs no new connection. An outage is over only once rows have passed."""
    RETRYING = auto()
    """Rows wait for its next try."""
    REJECTING = auto()
    """It has waited as long as it may. Rows are rejected, but for a try now and then."""
    DEFERRING = auto()
    """A stop or an edit cannot wait. It tries no more, and keeps the rows for the task that follows it."""


class SenderTask(OutputTask):
    """An output whose rows wait, in order, while the other system is down.

    Its own thread owns its state. The run's loop owns its queue, and reads its progress for a checkpoint.
    """

    _output: Sender

    def __init__(self, node: PhysicalNode, meter: Meter, setup: OutputSetup, disk: BlobStore) -> None:
        super().__init__(node, meter, setup)
        self.queue = SpillQueue(disk, lambda batch: fitted(batch, self.node.incoming[IN], self._reject_unfit))
        self.deferred: DeferredRows | None = None
        self._state = SenderState.NEW
        self._outage: Outage | None = None
        self._must_not_wait = False
        self._behind_since = float("inf")
        self._replacement: SenderTask | None = None
        self._owner = self  # of its writer: the task to which that is handed over, if it is
        self._written_until = 0  # the rows handled, and those at the start of a waiting part that are written
        self._rest = Batch.empty(UNKNOWN)  # of the message in hand, after the part that is being written

    @property
    def outage(self) -> LinkError | None:
        """Why the other system is out of reach, if it is."""
        return (current := self._outage) and current.error

    def save(self, barrier: CheckpointBarrier) -> None:
        handled, position = self._progress
        written = max(self._written_until - handled, 0)
        counts = _with_written(self.meter.save()["counts"], written)
        self._give(barrier, position, counts=counts, outbox=[] if self.finished else self.queue.save(handled + written))

    def connect(self) -> None:
        """Open the destination. Raise if waiting will not help, as for a port in use or a wrong password."""
        self._lock.acquire()
        is_early = self._output.opens_early and not self._output.id_field
        if definition := self.node.incoming[IN] or (UNKNOWN if is_early else None):
            self._writer = self._open(definition)
            try:
                self._reconnect(self._writer)
            except LinkError as error:
                if not error.passing:
                    raise
                self._note_failure(error)

    def can_hand_over(self, node: PhysicalNode) -> bool:
        """Tell whether `node` mends this output, and so should get the rows that are waiting."""
        before, after = self.node.incoming[IN], node.incoming[IN]
        alike = type(self._output) is type(node.logical.element)
        # Waiting for a slow output's rows would hold up every branch. A port must be let go of first, though.
        slow = time.monotonic() - self._behind_since > _SECONDS_BEHIND_THAT_ARE_SLOW
        troubled = self._outage or (slow and node.upstream.endless and not self._output.claims)
        return bool(troubled and alike and not node.withheld and before and after and before.holds_same_as(after))

    def hand_over(self, replacement: "SenderTask") -> None:
        """Go on with the destination that `replacement` has opened. Any thread may call this."""
        self._replacement, self._output, replacement._owner = replacement, replacement._output, self
        self._woken.set()

    def stop_waiting(self, stopped: bool = True) -> None:
        """Try once more, and then defer what waits. Any thread may call this."""
        self._must_not_wait = stopped
        self._woken.set()

    def handle(self, message: Message) -> Ports:
        self._behind_since = min(self._behind_since, time.monotonic())
        ports = super().handle(message)
        if self.meter.queued <= len(message.ports[IN]):
            self._behind_since = float("inf")
        return ports

    def close(self, *, complete: bool) -> None:
        self._follow_requests()
        super().close(complete=complete)

    def _reject_unfit(self, batch: Batch, problems: Problems) -> None:
        self.meter.queued -= len(problems)
        self.meter.reject(batch, problems)

    def _parts(self, batch: Batch) -> Iterator[Batch]:
        """Cut each part when its turn comes, since the output may be mended or given up on the way."""
        start = 0
        while True:
            self._follow_requests()
            hopeless = self._abandoned or self._state is SenderState.DEFERRING
            stop = len(batch) if hopeless else start + self._output.most_rows
            self._rest = batch.slice(min(stop, len(batch)), len(batch), batch.end)
            yield batch.slice(start, stop, batch.end) if len(batch) else batch
            if (start := stop) >= len(batch):
                return

    def _new_writer(self, context: WriterContext) -> Writer:
        return super()._new_writer(replace(context, later_rows=lambda: self._owner._later_rows(context)))

    def _later_rows(self, context: WriterContext) -> LaterRows:
        """Return the rows that wait, as the writer will be given them."""
        rest, pages, id_field = self._rest, self.queue.waiting(), self._output.id_field

        def read(place: int) -> Batch | None:
            batch, rows, later = rest, len(rest), iter(pages)
            while place >= rows:
                place, rows = place - rows, (page := next(later)).rows
                batch = page.read()[0][IN] if place < rows else batch
            row = fitted(batch.slice(place, place + 1, batch.end), self.node.incoming[IN], lambda *_: None)
            if not (len(row) and id_field):
                return row or None
            ids = event_ids(f"{self._setup.service}/{self.node.name}", row)
            return row.with_columns(context.definition, {id_field: pa.array(ids, pa.string())})

        return LaterRows(
            count := len(rest) + sum(page.rows for page in pages), lambda at: read(at) if at < count else None
        )

    def _has_later_rows(self) -> bool:
        return bool(len(self._rest)) or any(page.rows for page in self.queue.waiting())

    def _deliver(self, writer: Writer, batch: Batch) -> Problems:
        written: Collection[int] = ()
        awaits_row = False  # a later one, which may show whether the rows or the other system are at fault
        while True:
            self._follow_requests()
            writer = self._writer or writer
            if self._abandoned or self._state is SenderState.DEFERRING:
                return self._refused(batch, written)
            # A first failure may be no more than a connection that went stale.
            is_last_try = self._outage is not None and (self._must_not_wait or self._is_out_of_patience(self._outage))
            wait = self._outage.next_try - time.monotonic() if self._outage else 0
            if awaits_row and self._has_later_rows():
                awaits_row, wait = False, 0
            if wait > 0 and (self._state is SenderState.REJECTING or not len(batch)):
                return self._refused(batch, written)
            if wait > 0 and not is_last_try:
                self._woken.wait(min(wait, 0.2 if awaits_row else 1.0))
                self._woken.clear()
                continue
            try:
                self._reconnect(writer)
                problems = writer.write(batch)
            except LinkError as error:
                self._note_failure(error)
                if isinstance(error, SuspectRowsError):
                    written, awaits_row = error.written, not (is_last_try or self._has_later_rows())
                    self._written_until = self._progress[0] + min(set(range(len(batch))).difference(written))
                if is_last_try and len(batch):
                    self._state = SenderState.DEFERRING if self._must_not_wait else SenderState.REJECTING
                    if self._state is SenderState.REJECTING:
                        self.meter.fail(f"gave up, and rejected the rows that were waiting: {error}")
                continue
            # A connection that is accepted shows little while there are rows that fail.
            if len(batch) or not self.meter.queued:
                self._outage = None
                self.meter.link_up()
            return problems

    def _refused(self, batch: Batch, written: Collection[int]) -> Problems:
        reason = f"not sent: {self.outage or 'the service was stopped.'}"
        rows = np.delete(np.arange(len(batch)), list(written))
        if self._must_not_wait and not self._abandoned and len(batch):
            self.deferred = self.deferred or DeferredRows(self.meter.save())
            self.deferred.add(IN, batch.take(rows) if written else batch)
            before = self.deferred.counts_before
            self.deferred.counts_before = {**before, "counts": _with_written(before["counts"], len(written))}
        return Problems(rows, [reason] * len(rows))

    def _reconnect(self, writer: Writer) -> None:
        if self._state is not SenderState.CONNECTED:
            writer.connect()
            self._note_position()
            self._progress, self._state = (self._progress[0], self._position), SenderState.CONNECTED
            if not self._outage:
                self.meter.link_up()

    def _note_failure(self, error: LinkError) -> None:
        self._outage = after_failure(self._outage, error)
        if self._state is not SenderState.REJECTING:
            self._state = SenderState.RETRYING
        self.meter.link_down(describe(error))
        self.meter.next_try = self._outage.next_try

    def _is_out_of_patience(self, current: Outage) -> bool:
        limit = self._output.give_up_after
        endless = float("inf") if self.node.upstream.endless else PATIENCE_OF_A_FINITE_RUN
        return time.monotonic() - current.since >= (limit.total_seconds() if limit else endless)

    def _follow_requests(self) -> None:
        """Act on what other threads have asked: `stop_waiting` and `hand_over`."""
        if self._state is (SenderState.REJECTING if self._must_not_wait else SenderState.DEFERRING) and self._outage:
            self._state, self._outage = SenderState.RETRYING, self._outage._replace(next_try=0.0)
        other, self._replacement = self._replacement, None
        if other is None:
            return
        if self._writer:
            with contextlib.suppress(Exception):  # its destination is out of reach, which is why it is replaced
                self._writer.close(False)
        self._lock.release()
        self._writer = self._last_writer = other._writer
        self._state, self._position, self._lock = other._state, other._position, other._lock
        self._outage = other._outage and other._outage._replace(failures=0, next_try=0.0)
        self._written_until = 0  # the new destination is given the whole part


def _with_written(counts: dict[str, int], rows: int) -> dict[str, int]:
    return counts | {name: counts.get(name, 0) + rows for name in ("in", "out") if rows}
