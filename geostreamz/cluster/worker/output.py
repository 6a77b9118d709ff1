"""An output on a worker."""

import contextlib
import pickle
from collections import deque
from dataclasses import replace
from functools import partial

from geostreamz.cluster.calls import UnsharedOutputError
from geostreamz.cluster.messages import WriterSetup
from geostreamz.cluster.partitions import packed
from geostreamz.cluster.worker.reports import Reporter, WorkerMeter
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.output import Sender
from geostreamz.events.batch import Batch
from geostreamz.events.problems import Problems
from geostreamz.loop_thread import Worker
from geostreamz.messages import describe
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import Waits, with_ordinals
from geostreamz.runtime.tasks.output import OutputSetup, OutputTask
from geostreamz.runtime.tasks.task_queue import Relay
from geostreamz.runtime.ticks import Message

_STAMPS = 5  # besides the ordinal


class WorkerOutput(OutputTask, Relay):
    """The task of an output, for the rows of one worker's partitions. It writes in a thread of its own.

    It never waits out an outage. From a sender's first failure on, its rows go to the driver's task, which does.
    """

    meter: WorkerMeter

    def __init__(
        self, outline: PhysicalNode, setup: WriterSetup, service: str, number: int, reporter: Reporter
    ) -> None:
        node = replace(outline, logical=replace(outline.logical, element=pickle.loads(setup.element)))
        share = None if setup.share is None else (setup.share, number)
        super().__init__(node, WorkerMeter(node), OutputSetup(service, True, lambda name: False, False, share=share))
        self.ticks: deque[int] = deque()
        """The numbers of the ticks that are on their way to it."""
        self._first_tick, self._reporter, self._passes_on = setup.first_tick, reporter, False
        self._thread = Worker(node.name)
        if share and (definition := node.incoming[IN]):
            try:
                self._write(Batch.empty(definition))
            except Exception as error:  # noqa: BLE001 - the driver then writes, and says what is wrong if it cannot
                self._thread.close()
                raise UnsharedOutputError(node.name, describe(error)) from None

    def put(self, message: Message) -> Waits:
        self._thread.do(partial(self._handle, message, is_written=self.ticks.popleft() < self._first_tick))
        return []

    def release(self) -> None:
        """Write no more, and let go of the destination."""
        self.abandon()
        self._thread.do(self._close_writer)
        self._thread.close()

    def _handle(self, message: Message, *, is_written: bool) -> None:
        batch, barrier = message.ports[IN].visible(), message.signal.barrier
        rest = Batch.empty(batch.definition)
        try:
            if is_written or self._abandoned:
                pass
            elif isinstance(self._output, Sender):
                rest = self._send(batch, self._output.most_rows)
            else:
                self._gather(batch, is_due=bool(barrier))
                if barrier and self._writer:
                    self._writer.sync()
        except Exception as error:  # noqa: BLE001 - the driver then writes, and says what is wrong if it cannot
            self._reporter.fail(UnsharedOutputError(self.node.name, describe(error)))
            self.abandon()
        else:
            changes = self.meter.changes(with_rows=bool(barrier))
            self._reporter.add_result(self.node.name, packed({OUT: rest}, batch.end), changes)
            self._reporter.wake()

    def _send(self, batch: Batch, most_rows: int) -> Batch:
        """Write rows, and return those from the first failure on."""
        rows, start = batch if len(batch.stamps) > _STAMPS else with_ordinals(batch), 0
        while start < len(rows) and not (self._passes_on or self._abandoned):
            try:
                self._write_and_count(rows.slice(start, min(start + most_rows, len(rows)), rows.end))
                start += most_rows
            except Exception as error:  # noqa: BLE001 - the driver meets it too, unless it is this worker's fault
                self.meter.notify(f"the driver writes for a worker that could not: {describe(error)}")
                self._passes_on = True
                self._close_writer()
        rest = rows.slice(min(start, len(rows)), len(rows), rows.end)
        return Batch(rest.definition, rest.data, rest.stamps[:_STAMPS], rest.end)

    def _write(self, batch: Batch) -> Problems:
        if not self._writer:
            self._writer = self._open(batch.definition)
            self._writer.connect()
        return self._writer.write(batch)

    def _close_writer(self) -> None:
        writer, self._writer = self._writer, None
        with contextlib.suppress(Exception):  # its destination may be out of reach
            if writer:
                writer.close(False)
