"""Takes an output to another system through a run: connecting, trying again, and giving up."""

import contextlib
import time
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import IN, REJECTS
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.contracts.output import LaterRows, Sender, SuspectRowsError, Writer, WriterContext
from geostreamz.contracts.rejects import rejected_rows
from geostreamz.events.batch import Batch
from geostreamz.events.definition import UNKNOWN
from geostreamz.events.problems import Problems
from geostreamz.messages import describe
from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.deferred import DeferredRows
from geostreamz.runtime.queues.outbox import Outbox
from geostreamz.runtime.tasks import outage
from geostreamz.runtime.tasks.output import OutputTask, Setting
from geostreamz.runtime.tasks.row_ids import event_ids
from geostreamz.runtime.ticks import Message, Ports
from geostreamz.storage.blobs import BlobStore

_SECONDS_BEHIND_THAT_ARE_SLOW = 2.0


class SenderTask(OutputTask):
    """Rows that meet a `LinkError` wait, in order, until the other system is back."""

    _output: Sender

    def __init__(self, node: PhysicalNode, meter: Meter, setting: Setting, disk: BlobStore) -> None:
        super().__init__(node, meter, setting)
        self.outbox = Outbox(disk, self.save, self._reject_unfit)
        self.outbox.definition = node.incoming[IN]
        self.deferred: DeferredRows | None = None
        """The rows that it gave up because it was hurried."""
        self._failure: LinkError | None = None
        self._failures = 0
        self._failing_since = self._next_try = 0.0
        self._connected = self._hurried = self._gave_up = False
        self._behind_since = float("inf")
        self._heir: SenderTask | None = None
        self._written_until = 0  # the rows handled, and those at the start of a waiting part that are written
        self._user = self  # of its writer: the runner to which that is handed over, if it is
        self._rest = Batch.empty(UNKNOWN)  # of the message in hand, after the part that is being written

    @property
    def outage(self) -> LinkError | None:
        """Why the other system is out of reach, if it is."""
        return self._failure

    def save(self, barrier: CheckpointBarrier) -> None:
        handled, position = self._progress
        written = max(self._written_until - handled, 0)
        counts = _with_written(self.meter.save()["counts"], written)
        self._give(
            barrier, position, counts=counts, outbox=[] if self.finished else self.outbox.save(handled + written)
        )

    def _reject_unfit(self, batch: Batch, problems: Problems) -> None:
        self.meter.queued -= len(problems)
        self.meter.see([batch.take(problems.rows)], {REJECTS: rejected_rows(self.node.name, batch, problems)})
        self.meter.record({"in": len(problems), "rejected": len(problems)}, 0.0)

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
        troubled = self._failure or (slow and node.upstream.endless and not self._output.claims)
        return bool(troubled and alike and not node.withheld and before and after and before.holds_same_as(after))

    def hand_over(self, heir: "SenderTask") -> None:
        """Go on with the destination that `heir` has opened. Any thread may call this."""
        self._heir, self._output = heir, heir._output
        heir._user = self
        self._stirred.set()

    def hurry(self, hurried: bool = True) -> None:
        """Try once more, and then defer what waits. Any thread may call this."""
        if hurried != self._hurried:
            self._hurried, self._gave_up = hurried, False
            if self._next_try == float("inf"):  # it gave up for an edit that was then interrupted
                self._next_try = 0.0
        self._stirred.set()

    def handle(self, message: Message) -> Ports:
        self._behind_since = min(self._behind_since, time.monotonic())
        ports = super().handle(message)
        if self.meter.queued <= len(message.ports[IN]):
            self._behind_since = float("inf")
        return ports

    def close(self, *, complete: bool) -> None:
        self._take_heirs_writer()
        super().close(complete=complete)

    def _parts(self, batch: Batch) -> Iterator[Batch]:
        """Cut each part when its turn comes, since the output may be mended or given up on the way."""
        start = 0
        while True:
            self._take_heirs_writer()
            hopeless = self._abandoned or (self._gave_up and self._hurried)
            stop = len(batch) if hopeless else start + self._output.most_rows
            self._rest = batch.slice(min(stop, len(batch)), len(batch), batch.end)
            yield batch.slice(start, stop, batch.end) if len(batch) else batch
            if (start := stop) >= len(batch):
                return

    def _new_writer(self, context: WriterContext) -> Writer:
        return super()._new_writer(replace(context, later_rows=lambda: self._later_rows(context)))

    def _later_rows(self, context: WriterContext) -> LaterRows:
        """Return the rows that wait, as the writer will be given them."""
        later, id_field = self._user.outbox.later_rows(self._user._rest), self._output.id_field

        def read(place: int) -> Batch | None:
            if (row := later.read(place)) is None or not id_field:
                return row
            ids = event_ids(f"{self._setting.service}/{self.node.name}", row)
            return row.with_columns(context.definition, {id_field: pa.array(ids, pa.string())})

        return LaterRows(later.count, read)

    def _deliver(self, writer: Writer, batch: Batch) -> Problems:
        written: Collection[int] = ()
        awaits_row = False
        while True:
            writer = self._take_heirs_writer() or writer
            if self._abandoned:
                return self._refused(batch, written)
            if awaits_row and self.outbox.later_rows(self._rest).count:  # which may show who is at fault
                awaits_row, self._next_try = False, 0.0
            # A first failure may be no more than a connection that went stale.
            last_try = (self._hurried and self._failure is not None) or self._out_of_patience()
            if self._failure and time.monotonic() < self._next_try and (self._gave_up or not (len(batch) and last_try)):
                if not len(batch) or self._gave_up:
                    return self._refused(batch, written)
                self._stirred.wait(min(self._next_try - time.monotonic(), 0.2 if awaits_row else 1.0))
                self._stirred.clear()
                continue
            try:
                self._reconnect(writer)
                problems = writer.write(batch)
            except LinkError as error:
                self._note_failure(error)
                if isinstance(error, SuspectRowsError):
                    written, awaits_row = error.written, not (last_try or self.outbox.later_rows(self._rest).count)
                    self._written_until = self._progress[0] + min(set(range(len(batch))).difference(written))
                if last_try and len(batch):
                    self._gave_up, self._next_try = True, float("inf") if self._hurried else self._next_try
                    if not self._hurried:
                        self.meter.fail(f"gave up, and rejected the rows that were waiting: {error}")
                continue
            # A connection that is accepted shows little while there are rows that fail.
            if len(batch) or not self.meter.queued:
                self._failure, self._failures, self._gave_up = None, 0, False
                self.meter.link_up()
            return problems

    def _refused(self, batch: Batch, written: Collection[int]) -> Problems:
        reason = f"not sent: {self._failure or 'the service was stopped.'}"
        rows = np.delete(np.arange(len(batch)), list(written))
        if self._hurried and not self._abandoned and len(batch):
            self.deferred = self.deferred or DeferredRows(self.meter.save())
            self.deferred.add(IN, batch.take(rows) if written else batch)
            before = self.deferred.counts_before
            self.deferred.counts_before = {**before, "counts": _with_written(before["counts"], len(written))}
        return Problems(rows, [reason] * len(rows))

    def _reconnect(self, writer: Writer) -> None:
        if not self._connected:
            writer.connect()
            self._note_position()
            self._progress = self._progress[0], self._position
            self._connected = True
            if not self._failure:
                self.meter.link_up()

    def _note_failure(self, error: LinkError) -> None:
        now = time.monotonic()
        self._failing_since = self._failing_since if self._failure else now
        self._failure, self._failures, self._connected = error, self._failures + 1, False
        self._next_try = now + max(backoff(self._failures), error.wait or 0)
        self.meter.link_down(describe(error))

    def _out_of_patience(self) -> bool:
        limit = self._output.give_up_after
        endless = float("inf") if self.node.upstream.endless else outage.PATIENCE_OF_A_FINITE_RUN
        waited = time.monotonic() - self._failing_since
        return self._failure is not None and waited >= (limit.total_seconds() if limit else endless)

    def _take_heirs_writer(self) -> Writer | None:
        heir, self._heir = self._heir, None
        if heir is None:
            return None
        if self._writer:
            with contextlib.suppress(Exception):  # its destination is out of reach, which is why it is replaced
                self._writer.close(False)
        self._writer, self._connected, self._failure = heir._writer, heir._connected, heir._failure
        self._lock.release()
        self._last_writer, self._position, self._lock = heir._writer, heir._position, heir._lock
        self._failures, self._failing_since, self._next_try, self._gave_up = 0, heir._failing_since, 0.0, False
        self._written_until = 0  # the new destination is given the whole part
        return self._writer


def _with_written(counts: dict[str, int], rows: int) -> dict[str, int]:
    return counts | {name: counts.get(name, 0) + rows for name in ("in", "out") if rows}
