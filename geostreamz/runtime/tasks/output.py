"""The task of an output: opening, writing, errors, counts and closing."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from geostreamz.contracts.element import IN, OUT, REJECTS
from geostreamz.contracts.output import Helper, Output, Sender, Writer, WriterContext
from geostreamz.contracts.rejects import rejected_rows
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.messages import Error, describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.tasks.first_positions import FirstPosition
from geostreamz.runtime.tasks.output_locks import OutputLock
from geostreamz.runtime.tasks.row_ids import WithIds, event_ids
from geostreamz.runtime.ticks import CheckpointBarrier, Message, Ports

_RETRY_SECONDS = 0.5
_log = logging.getLogger(__name__)


class OutputSetup(NamedTuple):
    """The settings that an output's task gets from its run."""

    service: str
    midway: bool
    has_failed_upstream: Callable[[str], bool]
    """Tells whether the element of that name, or one upstream of it, has failed."""
    durable: bool
    resume: Any = None
    first: FirstPosition | None = None
    share: tuple[Any, int] | None = None


class OutputTask:
    """The task of an output. Its own thread owns it, and it outlives the edits that leave the output alone."""

    def __init__(self, node: PhysicalNode, meter: Meter, setup: OutputSetup) -> None:
        assert isinstance(node.logical.element, Output)
        self.node, self.meter = node, meter
        self.finished = False
        self._output: Output = node.logical.element
        self._setup = setup
        self._writer: Writer | None = None
        self._last_writer: Writer | None = None
        self._progress: tuple[int, Any] = (0, setup.resume)  # the rows handled, and the position after them
        self._position = setup.resume
        self._settled: SimpleQueue[Any] = SimpleQueue()
        self._abandoned = self._lacks_room = self._is_ending = False
        self._woken = threading.Event()
        self._lock = OutputLock(self._output, is_needed=not setup.share)
        self._seconds_to_gather = self._output.seconds_to_gather(node.upstream)
        self._gathered: list[Batch] = []
        self._gathered_rows, self._next_write = 0, 0.0

    def can_serve(self, node: PhysicalNode) -> bool:
        """Tell whether this writer can go on as that output."""
        before, after = self.node.incoming[IN], node.incoming[IN]
        return (
            self._output == node.logical.element
            and (self.node.upstream.live, self.node.withheld) == (node.upstream.live, node.withheld)
            and (before.holds_same_as(after) if before and after else before is after)
        )

    def open(self) -> None:
        """Open the destination now, if the definition is known. This never raises."""
        if definition := self.node.incoming[IN]:
            self._write(Batch.empty(definition))
        else:
            with contextlib.suppress(Error, OSError):  # its first write tries again, and says why it fails
                self._lock.acquire()

    def handle(self, message: Message) -> Ports:
        """Write the rows of one or more ticks. This never raises."""
        self.settle()
        if not self.finished:
            self._is_ending = message.signal.ended.issuperset(self.node.inputs)
            if self._seconds_to_gather:
                self._gather(message.ports[IN], is_due=bool(message.signal.barrier))
            else:
                for part in self._parts(message.ports[IN]):
                    self._write_and_count(part)
            if self._is_ending:
                self.meter.end()
                self.close(complete=not self._setup.has_failed_upstream(self.node.name) and not self._abandoned)
        if (barrier := message.signal.barrier) and not self._abandoned:
            try:
                if self._writer:
                    self._writer.sync()
                    self._note_position()
                    self._progress = self._progress[0], self._position
                self.save(barrier)
            except Exception as error:  # noqa: BLE001 - what is on the disk is now unknown
                barrier.fail(Error(f"output {self.node.name}: {describe(error)}"))
        return {}

    @property
    def has_gathered(self) -> bool:
        """Whether rows wait to share a write."""
        return bool(self._gathered)

    def write_gathered(self) -> None:
        """Write the rows that wait to share a write. This never raises."""
        batches, self._gathered, self._gathered_rows = self._gathered, [], 0
        if batches:
            self._next_write = time.monotonic() + self._seconds_to_gather
            self._write_and_count(Batch.concat(batches))

    def _gather(self, batch: Batch, *, is_due: bool) -> None:
        if not (len(batch) or self._gathered):
            self._write_and_count(batch)
            return
        self._gathered += [batch] if len(batch) else []
        self._gathered_rows += len(batch)
        if is_due or self._gathered_rows >= self._output.most_gathered or time.monotonic() >= self._next_write:
            self.write_gathered()

    def save(self, barrier: CheckpointBarrier) -> None:
        """Give its part of a checkpoint."""
        self._give(barrier, self._progress[1])

    def settle(self) -> None:
        """Tell the writer of the checkpoints that have been committed. This never raises."""
        while not self._settled.empty():
            with contextlib.suppress(Exception):  # it only tidies up, and is asked again
                position = self._settled.get()
                if self._last_writer:
                    self._last_writer.settle(position)

    def share(self, count: int, undo: int | None, helper: Helper | None = None) -> Any:
        """Do as `Writer.share`. Return None if the destination is not open."""
        return self._writer.share(count, undo, helper) if self._writer else None

    def abandon(self) -> None:
        """Write nothing after the write that is under way. Any thread may call this."""
        self._abandoned = True
        self._woken.set()

    def close(self, *, complete: bool) -> None:
        """Close the destination. This never raises."""
        if not (self._abandoned and self._setup.durable):  # or the next start writes them
            self.write_gathered()
        writer, self._writer = self._writer, None
        try:
            if writer:
                writer.close(complete)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the run must still end, and say why it failed
            self.meter.fail(describe(error))
        self.finished = True
        self.settle()
        self._lock.release()

    def retire(self) -> None:
        """Close it for good, since an edit has replaced it."""
        self._settled.put(None)
        self.close(complete=False)

    def _give(self, barrier: CheckpointBarrier, position: Any, **more: Any) -> None:
        barrier.after_commit.append(partial(self._settled.put, None if self.finished else position))
        if self._setup.first and position is not None:
            barrier.after_commit.append(self._setup.first.remove)
        barrier.give(self.meter, position=position, finished=self.finished, **more)

    def _parts(self, batch: Batch) -> Iterable[Batch]:
        return [batch]

    def _write_and_count(self, batch: Batch) -> None:
        began, option = time.perf_counter(), getattr(self._output, "format", None)
        format = option if isinstance(option, Format) else None
        unwritable = format.unwritable(batch.data, batch.definition) if format and len(batch) else NO_PROBLEMS
        rows = unwritable.valid_rows(len(batch)) if unwritable is not NO_PROBLEMS and unwritable else None
        sound = batch if rows is None else batch.take(rows)
        problems = self._write(sound) if len(sound) or self._writer or self._lacks_room else NO_PROBLEMS
        left = {OUT: batch}
        if rows is not None or problems is not NO_PROBLEMS:
            if problems and self._abandoned and self._setup.durable:
                return  # the next start writes them
            if rows is not None:
                problems = Problems.first_of([unwritable, Problems(rows[problems.rows], problems.reasons)])
            if problems:
                left[OUT] = batch.take(problems.valid_rows(len(batch)))
                left[REJECTS] = rejected_rows(self.node.name, batch, problems)
        self.meter.see([batch], left)
        passed = {"withheld" if self.node.withheld else "out": len(left[OUT])}
        self.meter.record(
            {"in": len(batch), "rejected": len(batch) - len(left[OUT]), **passed}, time.perf_counter() - began
        )
        self._progress = self._progress[0] + len(batch), self._position

    def _deliver(self, writer: Writer, batch: Batch) -> Problems:
        return writer.write(batch)

    def _write(self, batch: Batch) -> Problems:
        while True:
            try:
                self._writer = self._writer or self._open(batch.definition)
                problems = self._deliver(self._writer, batch)
                self._note_position()
            except (Exception, SystemExit) as error:  # noqa: BLE001 - it fails this output, and no other
                _log.debug("%s raised", self.node.name, exc_info=True)
                if self._abandoned and isinstance(error, CancelledError):
                    return Problems.every(len(batch), "not sent: the service was stopped.")
                if not (isinstance(error, OSError) and self._setup.durable and not self.node.sends):
                    # The next batch is tried all the same: a full disk may have room again.
                    self.meter.fail(describe(error))
                elif self._wait_for_room(error, batch):
                    continue
                return Problems.every(len(batch), describe(error))
            self._lacks_room = False
            self.meter.unblock()
            return problems

    def _note_position(self) -> None:
        if self._setup.durable and self._writer:
            self._position = self._writer.position()

    def _wait_for_room(self, error: OSError, batch: Batch) -> bool:
        """Drop the writer, whose last write may be half made. Tell whether to try the rows again."""
        writer, self._writer = self._writer, None
        with contextlib.suppress(OSError):
            if writer:
                writer.abandon()
        self._lacks_room = True
        self.settle()  # which may free some
        self.meter.block(f"it cannot write: {describe(error)}. Its rows wait until it can.")
        must_pass = bool(len(batch)) or self._is_ending
        return must_pass and not self._abandoned and not self._woken.wait(_RETRY_SECONDS)

    def _open(self, definition: Definition) -> Writer:
        self._lock.acquire()
        setup, ids = self._setup, partial(event_ids, f"{self._setup.service}/{self.node.name}")
        context = WriterContext(
            definition, self.node.upstream, setup.midway, self.meter.notify, ids, setup.durable, self._position
        )
        context = replace(context, link_down=self.meter.link_down, link_up=self.meter.link_up, share=setup.share)
        id_field = self._output.id_field if isinstance(self._output, Sender) else None
        self._last_writer = WithIds(id_field, context, self._new_writer) if id_field else self._new_writer(context)
        if setup.durable:
            position = self._last_writer.position()
            if setup.first and self._position is None and position is not None and not self.node.incoming[IN]:
                setup.first.write(position)
            self._position = position
            self._progress = self._progress[0], self._position
        return self._last_writer

    def _new_writer(self, context: WriterContext) -> Writer:
        if not self.node.withheld:
            return self._output.open(context)
        self.meter.notify("this is a replay, so nothing is sent. See withheld(), and start with send=True to send.")
        return _WithheldWriter(self._output, self.meter)


class _WithheldWriter(Writer):
    """A writer that only keeps what its output would send."""

    def __init__(self, output: Output, meter: Meter) -> None:
        self._output, self._meter = output, meter

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            self._meter.withheld.extend(self._output.show(batch))
        return NO_PROBLEMS
