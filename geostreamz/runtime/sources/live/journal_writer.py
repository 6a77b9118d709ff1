"""A live input of a service with a state folder. What it receives goes to the disk, and from there to the steps."""

import errno
import json
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import pyarrow as pa

from geostreamz.contracts.sampler import done
from geostreamz.contracts.sizes import in_bytes
from geostreamz.contracts.step import InputStatus
from geostreamz.events.definition import UNKNOWN
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.messages import Error, describe
from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.identity import position_digest, source_digest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.sources.live.journal_reader import JournalReader
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.live.live_source import Arrival, LiveSource
from geostreamz.runtime.sources.live.pending_acks import PendingAcks
from geostreamz.runtime.sources.live.posts import Post, PostPacker, Stored, as_ledgers
from geostreamz.runtime.sources.stamping import StampedRecords, no_records
from geostreamz.runtime.ticks import Ports
from geostreamz.storage.entries import Entry
from geostreamz.storage.folder import StateFolder
from geostreamz.storage.log import SEGMENT_BYTES, Log, LogOffset
from geostreamz.storage.record_table import (
    clocks_of,
    definition_from,
    definition_metadata,
    from_record_table,
    refitted,
    to_record_table,
)

_RETRY_SECONDS = 0.1
_Draft = tuple[Entry, Stored | None]


class JournalFeed(LiveSource):
    """A thread of its own stores all that has come since its last write, with one ``fsync``."""

    durable = True

    def __init__(
        self,
        node: PhysicalNode,
        meter: Meter,
        arrivals: Arrivals,
        batch_rows: int,
        state: StateFolder,
        journal: Journal,
    ) -> None:
        self.journal, self._state = journal, state
        saved = journal.saved
        self._log = Log(journal.folder, after=LogOffset(*saved["place"]))
        super().__init__(node, meter, arrivals, batch_rows)
        self.clock, self.seq = saved["clock"], saved["seq"]
        self.definition = self.definition or (journal.inferred and definition_from(journal.inferred))
        source, position = journal.position or (None, "")
        holds = source in (self._position_digest, self._source_digest)  # format 1 has the second
        self.position = self._position_stored = json.loads(position) if holds else None
        self._playhead = JournalReader(journal.folder, saved, batch_rows)
        self._playhead.end = self._log.end
        self._rows_stored = journal.rows
        self._marks: list[dict[str, Any]] = []
        self._positions: dict[int, Any] = {}  # where the source stood after each arrival that waits, by its stamp
        self._promises = PendingAcks(arrivals.lock)
        self._packer = PostPacker()
        self._in_hand: int | None = None  # the first stamp of what is being stored
        self._blocked_since: int | None = None
        self._is_down = journal.is_down
        self._stirred = threading.Event()
        if journal.stopped_at:
            self._marks.append({"kind": "lost", "first": journal.stopped_at, "last": journal.started_at})
            self._stirred.set()
        self._thread = threading.Thread(target=self._keep, name=f"geostreamz journal: {node.name}", daemon=True)
        self._thread.start()

    def go_on_as(self, node: PhysicalNode) -> None:
        super().go_on_as(node)
        self._declared, self._most_bytes = node.carried is not None, in_bytes(self.source.journal_limit)
        self._source_digest, self._position_digest = source_digest(self.source), position_digest(self.source)
        self._log.segment_bytes = min(SEGMENT_BYTES, self._most_bytes // 8)

    @property
    def wants_room(self) -> bool:
        """Whether a checkpoint should come soon, since only that frees its disk."""
        return self._log.size > self._most_bytes // 2 or self._blocked_since is not None

    def has_room(self) -> bool:
        return self._closing or (super().has_room() and self._blocked_since is None)

    def down(self, reason: str, *, stalled: bool = False) -> None:
        self._set_down(True)
        self.meter.link_down(reason, stalled=stalled)

    def up(self) -> None:
        self._set_down(False)
        self.meter.link_up()

    def kept(self) -> "Future[None]":
        with self._arrivals.lock:
            if self._closed:
                refused: Future[None] = Future()
                refused.set_exception(OSError("the input has stopped."))
                return refused
            if self._first_unstored() is None and self.position is self._position_stored:
                return done()
            self._stirred.set()
            return self._promises.add()

    def limit(self, now: int, *, hurry: bool) -> int:
        if hurry and self._blocked_since and self._blocked_since < now and self._first_unstored() is None:
            self._mark("lost", self._blocked_since + 1)  # or inputs that it is merged with could not pass
        unstored = self._first_unstored()
        return self._playhead.limit(min(now, self._blocked_since or now, unstored - 1 if unstored else now))

    def has_records_before(self, stamp: int) -> bool:
        first = self._playhead.first_stamp()
        return first is not None and first <= stamp

    def owes_before(self, stamp: int) -> bool:
        with self._arrivals.lock:
            unstored = self._first_unstored()
        return (unstored is not None and unstored <= stamp) or self.has_records_before(stamp)

    def take(self, cut: int, *, source: int) -> tuple[Ports, InputStatus | None]:
        began, before = time.perf_counter(), self.clock
        records, end, health = self._playhead.take(min(cut, self._blocked_since or cut), before)
        self.meter.clock = self.clock = end
        news = health and InputStatus(self.meter.logical.name, source, *health)
        definition = self.definition or UNKNOWN
        if not records:
            self.meter.oldest = self._playhead.first_stamp()
            return no_records(definition, end), news
        fitting = [refitted(each, definition) for each in as_ledgers(records)]
        record_table = fitting[0] if len(fitting) == 1 else pa.concat_batches(fitting)
        parsed, received = from_record_table(record_table, definition, self.seq + 1)
        stamped = StampedRecords(parsed, definition, clock=before, received=received, heard=clocks_of(record_table))
        with self._arrivals.lock:
            self._rows_stored -= len(parsed)
            self.meter.queued = self._rows_stored + self._waiting_rows
        self.meter.oldest = self._playhead.first_stamp()
        self.meter.record({}, time.perf_counter() - began)
        ports = stamped.take(
            len(parsed), source=source, seq=self.seq, end=end, meter=self.meter, recorder=self.recorder
        )
        self.seq += len(parsed)
        return ports, news

    def save(self, barrier: CheckpointBarrier) -> dict[str, Any]:
        """Return its part of a checkpoint, which frees the disk before its place."""
        playhead = self._playhead.save()
        barrier.after_commit += [partial(self._log.trim, playhead["place"]), self._stirred.set]
        inferred = None if self._declared or self.definition is None else definition_metadata(self.definition)
        return {"journal": self.journal.name, "clock": self.clock, "seq": self.seq, "inferred": inferred, **playhead}

    def close(self) -> None:
        super().close()
        self._stirred.set()
        self._thread.join()

    def _note_arrival(self) -> None:
        if self._waiting and self.position is not None:
            self._positions[self._waiting[-1].stamp] = self.position
        if self._blocked_since and self._waiting:  # these were on their way, and must be let through
            self._blocked_since = max(self._blocked_since, self._waiting[-1].stamp)
        self.meter.queued = self._rows_stored + self._waiting_rows
        self._stirred.set()

    def _set_down(self, down: bool) -> None:
        if down != self._is_down:
            with self._arrivals.lock:
                self._is_down = down
                self._mark("down" if down else "up")

    def _mark(self, kind: str, first: int | None = None) -> None:
        last = self._arrivals.stamp()
        self._blocked_since = self._blocked_since and last
        self._marks.append({"kind": kind, "first": first or last, "last": last})
        self._stirred.set()

    def _first_unstored(self) -> int | None:
        stamps = [self._waiting[0].stamp] if self._waiting else []
        return self._in_hand or min([*stamps, *(mark["first"] for mark in self._marks[:1])], default=None)

    def _keep(self) -> None:
        while True:
            waits = self._blocked_since or (self.definition is None and self._waiting)
            self._stirred.wait(_RETRY_SECONDS if waits else None)
            self._promises.gather()
            self._stirred.clear()
            closed = self._closed
            try:
                self._store_what_waits()
                if not closed:
                    self._judge_room()
                elif self._unblock():
                    self._store_what_waits()
            except Exception as error:  # noqa: BLE001 - such as a state folder that was removed; senders must not wait
                self._give_up(error)
                return
            if closed:
                return

    def _give_up(self, error: Exception) -> None:
        if not self.journal.folder.is_dir():
            error = Error(
                f"the state folder {self._state.path} has been deleted or emptied, so no more events can be kept. "
                "Stop the service, and start it again to begin afresh."
            )
        self.meter.fail(f"its journal cannot go on: {describe(error)}")
        with self._arrivals.lock:
            self._closing = self._closed = True
            self._blocked_since = None
            promises, self._marks, self._in_hand = self._promises.take(len(self._promises)), [], None
            self._waiting.clear()
            self._arrivals.lock.notify_all()
        for promise in promises:
            promise.set_exception(OSError(errno.EIO, describe(error)))

    def _store_what_waits(self) -> None:
        with self._arrivals.lock:
            if not self._closing and self._waits_to_infer(self._arrivals.stamp()):
                return
            self._infer()
            self._in_hand, position = self._first_unstored(), self.position
            positions, self._positions = self._positions, {}
            if position is not self._position_stored:
                if not self._waiting:
                    self._mark("records")
                    self._in_hand = self._first_unstored()
                positions[self._waiting[-1].stamp if self._waiting else self._marks[-1]["last"]] = position
            taken, marks, self._marks, promised = list(self._waiting), self._marks, [], len(self._promises)
            self._waiting.clear()
        rows, error = sum(len(each.records) for each in taken), None
        if taken or marks:
            began = time.perf_counter()
            self._remember(taken)
            is_next = self._rows_stored < self._batch_rows
            drafts = self._drafts(taken, marks, positions, is_next=is_next)
            self.meter.record({}, time.perf_counter() - began)
            error = self._store(drafts, is_next=is_next)
        with self._arrivals.lock:
            self._playhead.end, self._in_hand, self._position_stored = self._log.end, None, position
            self._waiting_rows -= rows
            self._rows_stored += 0 if error else rows
            promises = self._promises.take(promised)
            self._arrivals.lock.notify_all()
        if error and rows:
            self.meter.fail(f"{rows:,} records, which were never acknowledged, could not be stored: {describe(error)}")
        for promise in promises:
            promise.set_exception(error) if error else promise.set_result(None)
        self._arrivals.wake()

    def _drafts(
        self, taken: list[Arrival], marks: list[dict[str, Any]], positions: Mapping[int, Any], *, is_next: bool
    ) -> list[_Draft]:
        """Return entries, with their records. Those that must wait on the disk are all typed, and so are smaller."""
        about = {"input": self.meter.logical.name, "source": self._source_digest}
        if not self._declared and self.definition:
            about["inferred"] = definition_metadata(self.definition)
        stamped: list[tuple[int, Any]] = [(each["first"], (Entry(each, {}), None)) for each in marks]
        stamped += [(each.stamp, (is_next and self._as_it_came(each)) or each) for each in taken]
        drafts: list[_Draft] = []
        for kind, run in groupby(map(itemgetter(1), sorted(stamped, key=itemgetter(0))), type):
            alike = list(run)
            drafts += [self._as_ledger(alike)] if kind is Arrival else alike
        stored = self._position_stored
        for entry, _ in drafts:  # each has its position, since a crash may tear off the rest
            entry.metadata.update(about)
            if (position := positions.get(entry.metadata["last"], stored)) is not stored:
                entry.metadata["position"], stored = [self._position_digest, json.dumps(position)], position
        return drafts

    def _as_it_came(self, arrival: Arrival) -> _Draft | None:
        stamp, received, chunk, _ = arrival
        if not (
            isinstance(chunk, RawChunk) and chunk.body and chunk.definition and chunk.definition is self.definition
        ):
            return None
        post = Post(chunk.body, chunk.format, chunk.definition, stamp, received, self._latest(chunk, received), chunk)
        return self._packer.entry(post, len(chunk)), post

    def _as_ledger(self, arrivals: list[Arrival]) -> _Draft:
        parsed, heard, received = self._typed(arrivals, 1)
        for notice in parsed.notices:
            self.meter.notify(notice)
        metadata = {"kind": "records", "first": arrivals[0].stamp, "last": arrivals[-1].stamp, "rows": len(parsed)}
        record_table = to_record_table(parsed, heard, received)
        return Entry(metadata, {"records": record_table}), record_table

    def _store(self, drafts: list[_Draft], *, is_next: bool) -> OSError | None:
        """Write entries, however long that takes. Return the error only if the input stops first."""
        while True:
            closing = self._closing
            try:
                places = self._log.append([entry for entry, _ in drafts], durably=True)
            except OSError as error:
                if closing:
                    return error
                if not self.journal.folder.is_dir():  # waiting will not bring it back
                    raise
                self._block(f"its journal cannot be written: {describe(error)}.")
                time.sleep(_RETRY_SECONDS)
            else:
                break
        if is_next:
            for (entry, records), span in zip(drafts, pairwise([*places, self._log.end]), strict=False):
                self._playhead.offer(entry.metadata, records, *span)
        return None

    def _judge_room(self) -> None:
        if self._log.size >= self._most_bytes:
            self._block(f"its journal has reached its limit of {self.source.journal_limit}.")
        elif self._state.is_nearly_full():
            self._block("the disk of the state folder is nearly full.")
        elif self._unblock():
            self.meter.unblock()

    def _unblock(self) -> bool:
        with self._arrivals.lock:
            if not self._blocked_since or self._first_unstored() is not None:
                return False
            self._mark("lost", self._blocked_since + 1)
            self._blocked_since = None
            self._arrivals.lock.notify_all()
            return True

    def _block(self, reason: str) -> None:
        with self._arrivals.lock:
            self._blocked_since = self._blocked_since or self._arrivals.stamp()
        self.meter.block(f"{reason} It takes no more until there is room.")
