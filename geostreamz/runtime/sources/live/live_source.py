"""The source of a live input: what it has received and not yet handed on."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import LiveInput
from geostreamz.contracts.sampler import as_records, done
from geostreamz.contracts.sizes import in_bytes
from geostreamz.contracts.step import InputStatus
from geostreamz.events.batch import NO_TIME
from geostreamz.events.definition import UNKNOWN, Definition
from geostreamz.formats.decode.chunks import RawChunk, Records
from geostreamz.formats.inference import infer_definition
from geostreamz.formats.live_records import LongMessage, may_need_sorting
from geostreamz.messages import Error, describe
from geostreamz.runtime.identity import position_digest, source_digest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import QUEUE_ROWS
from geostreamz.runtime.sources.arrivals import Arrival, ArrivalClock, RemoteRecords, type_arrivals
from geostreamz.runtime.sources.live.journal_writer import JournalOptions, JournalWriter
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.live.remote_arrivals import RemoteArrivals, is_remote
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.sources.stamping import no_records, stamps_of, to_batches
from geostreamz.runtime.ticks import CheckpointBarrier, Ports
from geostreamz.storage.folder import StateFolder
from geostreamz.storage.record_table import (
    clocks_of,
    definition_from,
    definition_metadata,
    from_record_table,
    refitted,
    to_record_table,
)

_ENOUGH_TO_INFER = 1_000
_WAIT_TO_INFER = 1_000_000  # microseconds
_ANY_TIME = 2**63 - 1
_CAME_TOO_LATE = "records came after the input had stopped, and were not taken."


class LiveSource:
    """The source of a live input, and its `SourceContext`. It outlives edits that leave the input's records alone.

    Arrivals wait in its inbox until the run's loop reads them ahead. With a journal they leave the inbox once they are
    on the disk, and the loop reads them from there. Any thread may use the inbox, under the lock of the
    `ArrivalClock`. The loop owns all that has been read ahead.
    """

    sampling = ended = False
    remote_reader: Any = None
    recorder: Recorder | None = None

    def __init__(
        self,
        node: PhysicalNode,
        meter: Meter,
        arrivals: ArrivalClock,
        batch_rows: int,
        state: StateFolder | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.meter, self.journal, self.durable = meter, journal, journal is not None
        self._arrivals, self._batch_rows = arrivals, batch_rows
        self._stop: Callable[[], None] | None = None
        self.remote_arrivals = RemoteArrivals(meter, arrivals.wake)
        # The inbox.
        self._inbox: deque[Arrival] = deque()
        self._rows_in_memory = 0
        self._rows_stored = journal.rows if journal else 0
        self._is_down = bool(journal and journal.is_down)
        self._blocked_since: int | None = None
        self._is_closing = self._is_closed = False
        self.resumed_at: int | None = None
        """The end of its last downtime, if nothing has come since."""
        # What has been read ahead, and how far it has been handed on.
        saved = journal.saved if journal else Journal.unused()
        self._ahead: deque[Arrival] = deque()
        self._rows_ahead = 0
        self.clock: int = saved["clock"]
        self.seq: int = saved["seq"]
        self._reached: int = saved["reached"]
        self._down_since: int | None = saved["down_since"]
        self._position_passed = saved["position"]
        self.definition: Definition | None = definition_from(journal.inferred) if journal and journal.inferred else None
        self._writer = JournalWriter(self, state, journal) if state and journal else None
        self.reconfigure(node)
        digest, position = (journal and journal.position) or (None, "")
        holds = digest in (self._position_digest, source_digest(self.element))  # format 1 has the second
        self.position: Any = json.loads(position) if holds else None

    def can_serve(self, node: PhysicalNode) -> bool:
        """Tell whether that input gives the same records."""
        element = node.logical.element
        return not self._is_closed and isinstance(element, LiveInput) and element.has_source_of(self.element)

    def reconfigure(self, node: PhysicalNode) -> None:
        """Go on listening under new options, or a new definition."""
        assert isinstance(node.logical.element, LiveInput)
        self.element: LiveInput = node.logical.element
        self.definition, self.is_declared = node.input_definition or self.definition, node.input_definition is not None
        self._most_ahead, self._position_digest = microseconds(self.element.max_ahead), position_digest(self.element)
        if self._writer:
            limit = self.element.journal_limit
            self._writer.send(JournalOptions(source_digest(self.element), limit, in_bytes(limit), self.is_declared))

    def listen(self) -> None:
        """Begin to receive. This may take a while, and raises if the other system cannot be had."""
        self._stop = self.element.listen(self)

    def listen_again(self) -> None:
        """Go on after `stop_listening`. If that fails, so does the input."""
        try:
            self.listen()
        except Exception as error:  # noqa: BLE001 - the edit's own error is the one to raise
            self.meter.fail(describe(error))

    def stop_listening(self) -> None:
        """Let go of the other system. What the connector has in hand is queued, however full the inbox is."""
        stop, self._stop = self._stop, None
        if stop:
            stop()

    def close(self) -> None:
        """Stop listening. What is queued can still be taken."""
        with self._arrivals.lock:
            self._is_closing = True
            self._arrivals.lock.notify_all()
        self.remote_arrivals.may_give_up = not self._writer
        if self._writer:
            self._writer.send("closing")
        self.stop_listening()
        with self._arrivals.lock:
            self._is_closed = True
        if self._writer:
            self._writer.close()

    # What connectors call, from any thread. `SourceContext` describes it.

    def has_room(self) -> bool:
        return self._is_closing or (self._rows_in_memory < QUEUE_ROWS and self._blocked_since is None)

    def notify(self, text: str) -> None:
        self.meter.notify(text)

    def put(self, records: Records, *, wait: bool = True) -> None:
        if self.offer(records, wait=wait) < len(records):
            self.meter.notify(_CAME_TOO_LATE)

    def offer(self, records: Records, *, wait: bool = True) -> int:
        """Do as `put`, and return how many were taken before the input stopped."""
        taken = 0
        for arrival in self._cut(records, sort_now=wait):
            with self._arrivals.lock:
                while wait and not self.has_room():
                    self._arrivals.lock.wait()
                if self._is_closed:
                    break
                self._receive([arrival])
            taken += arrival.rows
        return taken

    def put_all(self, chunks: Sequence[Records | RemoteRecords], position: Any) -> None:
        arrivals = [arrival for chunk in chunks for arrival in self._cut(chunk, sort_now=False)]
        with self._arrivals.lock:
            if self._writer and position is not self.position:
                arrivals = arrivals or [Arrival("records")]
                arrivals[-1].position = self._position_digest, position
            if not self._is_closed:
                self.position = position
                self._receive(arrivals)
            elif any(map(len, chunks)):
                self.meter.notify(_CAME_TOO_LATE)

    def kept(self) -> "Future[None]":
        if not self._writer:
            return done()
        with self._arrivals.lock:
            if not (self._inbox or self._is_closed):
                return done()
            (ack := Future[None]()).set_running_or_notify_cancel()  # so that its holder cannot cancel it
            ack.set_exception(OSError("the input has stopped.")) if self._is_closed else self._writer.send(ack)
            return ack

    def down(self, reason: str, *, stalled: bool = False) -> None:
        self._set_down(True)
        self.meter.link_down(reason, stalled=stalled)

    def retries_in(self, seconds: float) -> None:
        self.meter.next_try = time.monotonic() + seconds

    def up(self) -> None:
        self._set_down(False)
        self.meter.link_up()

    def record_downtime(self, first: int, last: int = 0) -> None:
        """Have the time from the stamp `first` to `last`, or to now, count as no track's silence."""
        with self._arrivals.lock:
            self._receive([Arrival("lost", first, last)])

    def _cut(self, records: Records | RemoteRecords, *, sort_now: bool) -> Iterator[Arrival]:
        """Yield records in parts of a batch at most, which are yet to be stamped."""
        if isinstance(records, RemoteRecords):
            yield Arrival("records", rows=len(records), records=records)
            return
        sliceable, message = records.iloc if isinstance(records, pd.DataFrame) else records, None
        if len(records) > self._batch_rows and may_need_sorting(records, self.definition):
            now = self._arrivals.stamp()
            message = LongMessage(records, now, self._latest(records, now))
            if sort_now:  # this thread can spare the time, and the one that runs the steps cannot
                message.part(0, 0, self.definition)
        for start in range(0, len(records), self._batch_rows):
            part = sliceable[start : start + self._batch_rows]
            yield Arrival("records", rows=len(part), records=part, part_of=(message, start) if message else None)

    def _latest(self, records: Any, received: int) -> int:
        return _ANY_TIME if isinstance(records, RawChunk) and records.made else received + self._most_ahead

    def _set_down(self, down: bool) -> None:
        with self._arrivals.lock:
            if down != self._is_down and not self._is_closed:
                self._is_down = down
                self._receive([Arrival("down" if down else "up")])

    def _receive(self, arrivals: list[Arrival]) -> None:
        """Stamp arrivals, and put them in the inbox. Hold the lock."""
        for arrival in arrivals:
            arrival.received = arrival.last = arrival.last or self._arrivals.stamp(after=arrival.first)
            arrival.first, arrival.latest = arrival.first or arrival.last, self._latest(arrival.records, arrival.last)
            self._blocked_since = self._blocked_since and arrival.last  # it was on its way, and must be let through
            self.resumed_at = arrival.last if arrival.kind == "lost" else None
            if arrival.rows:
                self._rows_in_memory += arrival.rows
                self.meter.oldest = self.meter.oldest or arrival.received
        self._inbox += arrivals
        self.meter.queued = self._rows_in_memory + self._rows_stored
        self._writer.send(arrivals) if self._writer else self._arrivals.wake()

    def _remember(self, arrivals: Sequence[Arrival]) -> None:
        """Keep the newest records as they came, for previews. Only the thread that types them calls this."""
        for arrival in (arrival for arrival in arrivals[-_ENOUGH_TO_INFER:] if arrival.rows):
            for records in arrival.records.sample if is_remote(arrival) else [arrival.records]:
                self.meter.remember(records)

    # What the journal's thread calls. `JournaledSource` describes it.

    def infer(self, arrivals: Sequence[Arrival], *, force: bool) -> bool:
        filled = [] if self.definition else [arrival for arrival in arrivals if arrival.rows]
        if not filled:
            return True
        is_early = self._arrivals.stamp() - filled[0].first < _WAIT_TO_INFER
        if not force and is_early and sum(arrival.rows for arrival in filled) < _ENOUGH_TO_INFER:
            return False
        lists = [arrival.records for arrival in filled if not isinstance(arrival.records, pd.DataFrame)]
        sample = filled[0].records if isinstance(filled[0].records, pd.DataFrame) else as_records(lists)
        try:
            self.definition = infer_definition(sample, name=self.meter.logical.name)
        except Error as error:
            self.meter.notify(f"no definition can be inferred yet: {error}")
        return True

    def is_behind(self) -> bool:
        return self._rows_stored >= self._batch_rows

    def note_written(self, arrivals: Sequence[Arrival] | None, *, kept: bool) -> None:
        self._remember(arrivals or ())
        with self._arrivals.lock:
            rows = sum(self._inbox.popleft().rows for _ in range(len(self._inbox if arrivals is None else arrivals)))
            self._rows_in_memory, self._rows_stored = self._rows_in_memory - rows, self._rows_stored + rows * kept
            if not kept:
                self._is_closing = self._is_closed = True
                self._blocked_since = None
            self._arrivals.lock.notify_all()
        self._arrivals.wake()

    def block(self) -> None:
        with self._arrivals.lock:
            self._blocked_since = self._blocked_since or self._arrivals.stamp()

    def unblock(self) -> bool:
        with self._arrivals.lock:
            if self._blocked_since and not self._inbox:
                self.record_downtime(self._blocked_since + 1)
                self._blocked_since = None
                self._arrivals.lock.notify_all()
            return not self._blocked_since

    # What the run's loop calls.

    @property
    def needs_checkpoint(self) -> bool:
        """Whether a checkpoint should come soon, since only that frees its journal's disk."""
        return self._writer is not None and self._writer.needs_checkpoint

    def has_records_before(self, stamp: int) -> bool:
        """Tell whether something that arrived by then can be taken."""
        return bool(self._read_ahead()) and self._ahead[0].first <= stamp

    def has_pending_before(self, stamp: int) -> bool:
        """Tell whether something that arrived by then has yet to be taken, now or later."""
        with self._arrivals.lock:
            is_on_its_way = bool(self._inbox) and self._inbox[0].first <= stamp
        return is_on_its_way or self.has_records_before(stamp)

    def limit(self, now: int, *, force: bool) -> int:
        """Return the stamp, `now` at most, up to which it can give one tick.

        A mark always begins a tick, so steps hear of it at the same place however often a journal is read.
        """
        if self._writer:
            with self._arrivals.lock:
                if force and self._blocked_since and self._blocked_since < now and not self._inbox:
                    self.record_downtime(self._blocked_since + 1)  # or inputs that it is merged with could not pass
                now = min(now, self._blocked_since or now, self._inbox[0].first - 1 if self._inbox else now)
        ahead, room = self._read_ahead(), self._batch_rows
        if not self._writer and not self.infer(ahead, force=force):
            now = min(now, next(arrival.first for arrival in ahead if arrival.rows) - 1)
        if (self._writer or self.remote_reader) and any(map(is_remote, ahead)):
            is_dealt = bool(self.remote_reader and self.remote_reader.is_dealt)
            if held := self.remote_arrivals.first_held(ahead, self.element, self.definition, is_dealt=is_dealt):
                now = min(now, held.first - 1)
        elif not self._rows_stored:
            self.remote_arrivals.release()
        for arrival in ahead:
            if arrival.rows > room:
                beyond = clocks_of(arrival.records)[room] if arrival.last > arrival.first else arrival.first
                return min(now, max(int(beyond) - 1, ahead[0].first))
            if not arrival.rows and (arrival is not ahead[0] or self._reached < arrival.first - 1):
                return min(now, arrival.first - 1)
            room -= arrival.rows
        return now

    def take(self, cut: int, *, rank: int) -> tuple[Ports, InputStatus | None]:
        """Hand on what arrived up to the stamp `cut`. Also return what steps have yet to hear of its health."""
        began, before = time.perf_counter(), self.clock
        taken, status = self._advance_to(min(cut, self._blocked_since or cut), rank)
        definition, rows = self.definition or UNKNOWN, sum(arrival.rows for arrival in taken)
        self.meter.clock, self._rows_ahead = self.clock, self._rows_ahead - rows
        with self._arrivals.lock:
            if self._writer:
                self._rows_stored -= rows
            else:
                self._rows_in_memory -= rows
                self._arrivals.lock.notify_all()
            self.meter.queued, waiting = self._rows_in_memory + self._rows_stored, self._ahead or self._inbox
            self.meter.oldest = waiting[0].received or waiting[0].first if waiting else None
        if not taken:
            return no_records(definition, self.clock), status
        if is_remote(taken[0]):
            self._remember(() if self._writer else taken)
            self.seq, seq = self.seq + rows, self.seq
            return self.remote_arrivals.take(taken, definition, rank, seq, self.clock), status
        if self._writer:
            table = pa.concat_batches(tables) if len(tables := _record_tables(taken, definition)) > 1 else tables[0]
            (records, received), arrival_stamps = from_record_table(table, definition, self.seq + 1), clocks_of(table)
        else:
            self._remember(taken)
            records, arrival_stamps, received = type_arrivals(taken, self.definition, self.seq + 1)
        stamps = stamps_of(records, definition, clock=before, received=received, arrival_stamps=arrival_stamps)
        self.meter.record({}, time.perf_counter() - began)
        ports = to_batches(records, stamps, definition, rank, self.seq, self.clock, self.meter, self.recorder)
        self.seq += rows
        return ports, status

    def save(self, barrier: CheckpointBarrier) -> dict[str, Any]:
        """Return its part of a checkpoint, which frees the journal's disk before its place."""
        assert self._writer is not None
        assert self.journal is not None
        place = self._ahead[0].offset if self._ahead else self._writer.reader.next
        barrier.after_commit.append(partial(self._writer.trim, place))
        inferred = None if self.is_declared or self.definition is None else definition_metadata(self.definition)
        part = {"journal": self.journal.name, "place": place, "position": self._position_passed, "inferred": inferred}
        return part | {"clock": self.clock, "seq": self.seq, "reached": self._reached, "down_since": self._down_since}

    def held_since(self, stamp: int) -> list[Arrival]:
        """Return the arrivals in memory that came after a stamp. A journal's keep their place through a pause."""
        return [] if self._writer else [arrival for arrival in self._read_ahead() if arrival.last > stamp]

    def record_pause(self, began: int, ended: int) -> None:
        """Have a pause count as no silence. What is `held_since` it `began` is about to be stamped anew."""
        if not self._writer:
            self._ahead.insert(len(self._ahead) - len(self.held_since(began)), Arrival("lost", began + 1, ended))

    def _read_ahead(self) -> deque[Arrival]:
        if not self._writer:
            while self._inbox:
                self._ahead.append(arrival := self._inbox.popleft())
                self._rows_ahead += arrival.rows
        elif self._rows_ahead <= self._batch_rows:
            for arrival in self._writer.reader.read():
                self._ahead.append(arrival)
                self._rows_ahead += arrival.rows
                if self._rows_ahead > self._batch_rows:
                    break
        return self._ahead

    def _advance_to(self, cut: int, rank: int) -> tuple[list[Arrival], InputStatus | None]:
        """Move the clock on to the stamp `cut`. Return the records on the way, and what the marks there say."""
        taken, status = [], None
        while self._ahead and (arrival := self._ahead[0]).first <= cut:
            if arrival.rows and arrival.last > cut:  # a record table, which can be cut at any record
                table, clocks = arrival.records, clocks_of(arrival.records)
                count = int(np.searchsorted(clocks, cut, "right"))
                taken.append(replace(arrival, records=table[:count], rows=count))
                self.clock = max(self.clock, int(clocks[count - 1]))
                arrival.records, arrival.rows, arrival.first = table[count:], len(table) - count, int(clocks[count])
                break
            was_down = self._down_since is not None
            if arrival.rows:
                taken.append(arrival)
            elif arrival.kind not in ("records", "down" if was_down else "up"):
                lost = (status.lost if status else 0) + arrival.last - (self._down_since or arrival.first)
                is_down = arrival.kind == "down" or (arrival.kind == "lost" and was_down)
                self._down_since = arrival.last if is_down else None
                status = InputStatus(self.meter.logical.name, rank, is_down, arrival.last, lost)
            self.clock, self._position_passed = max(self.clock, arrival.last), arrival.position or self._position_passed
            self._ahead.popleft()
        self.clock, self._reached = max(self.clock, NO_TIME if self._down_since else cut), max(self._reached, cut)
        return taken, status


def _record_tables(stored: Sequence[Arrival], definition: Definition) -> list[pa.RecordBatch]:
    """Return what a journal gave as record tables of today's definition. Posts in a row are typed together."""
    tables = []
    for read_by, group in groupby(stored, lambda arrival: arrival.definition):
        if read_by:
            tables.append(to_record_table(*type_arrivals(list(group), read_by, 1)))
        else:
            tables += [arrival.records for arrival in group]
    return [refitted(table, definition) for table in tables]
