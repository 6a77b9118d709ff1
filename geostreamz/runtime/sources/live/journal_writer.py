"""The thread that writes a live input's journal."""

import errno
import json
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, Literal, NamedTuple, Protocol

from geostreamz.events.definition import Definition
from geostreamz.formats.bodies import as_post
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.messages import Error, describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.sources.arrivals import Arrival, RemoteRecords, type_arrivals
from geostreamz.runtime.sources.live.journal_reader import JournalReader
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.storage.entries import Entry
from geostreamz.storage.folder import StateFolder
from geostreamz.storage.log import SEGMENT_BYTES, Log, LogOffset
from geostreamz.storage.record_table import definition_metadata, to_record_table

_RETRY_SECONDS = 0.1
_FEW_ARRIVALS = 4  # more cost less to type together than to store one by one
_SECONDS_FOR_A_SECOND_SENDER = 0.005


class JournalOptions(NamedTuple):
    """The options of an input that its journal goes by."""

    source: str
    """The digest of those that choose its records."""
    limit: str | int
    most_bytes: int
    """The limit as a number."""
    is_declared: bool
    """Whether it was given a definition. One that is inferred is stored with each entry."""


Phase = Literal["open", "closing", "closed"]
Command = list[Arrival] | Future[None] | JournalOptions | LogOffset | Phase
"""Arrivals to write together, an acknowledgement to give once all before it are written, new options, the offset
before which nothing is needed, or the phase of the input. While it is closing, a write that fails is not tried again.
"""


class JournaledSource(Protocol):
    """The source that a journal belongs to, as the journal's thread may call it."""

    meter: Meter
    definition: Definition | None

    def infer(self, arrivals: Sequence[Arrival], *, force: bool) -> bool:
        """Settle the definition, if there is none. Return False if more records should come first."""

    def is_behind(self) -> bool:
        """Tell whether a batch or more is stored and not yet taken."""

    def note_written(self, arrivals: Sequence[Arrival] | None, *, kept: bool) -> None:
        """Note that the oldest arrivals, or with None all, are stored or are lost. After a loss it takes no more."""

    def block(self) -> None:
        """Take no more records, and stop the clock."""

    def unblock(self) -> bool:
        """Go on, unless arrivals are still on their way. Tell whether it does."""


class JournalWriter:
    """The writing end of a journal. Its own thread owns all of it, and other threads `send` it commands.

    It stores all that has come since its last write with one ``fsync``.
    """

    def __init__(self, source: JournaledSource, state: StateFolder, journal: Journal) -> None:
        self._source, self._state, start = source, state, LogOffset(*journal.saved["place"])
        self._log = Log(journal.folder, after=start)
        self.reader = JournalReader(journal.folder, start, self._log.end, journal.saved["reached"])
        self._commands: SimpleQueue[Command] = SimpleQueue()
        self._options = JournalOptions("", SEGMENT_BYTES, SEGMENT_BYTES, True)
        self._phase: Phase = "open"
        self._waiting: list[Arrival] = []
        self._acks: list[Future[None]] = []
        self._error: OSError | None = None
        self._is_blocked = self._had_several_senders = False
        self._reading: tuple[Mapping[str, Any], Definition, str] | None = None  # of the last post
        self._thread = threading.Thread(target=self._serve, name=f"geostreamz journal: {journal.input}", daemon=True)
        self._thread.start()

    @property
    def needs_checkpoint(self) -> bool:
        """Whether a checkpoint should come soon, since only that frees its disk. Any thread may ask."""
        return self._log.size > self._options.most_bytes // 2 or self._is_blocked

    def send(self, command: Command) -> None:
        """Have the journal's thread carry out a command, after all that were sent before."""
        self._commands.put(command)

    def trim(self, before: LogOffset) -> None:
        """Free the disk before an offset, even if the journal is closed."""
        self.send(before) if self._thread.is_alive() else self._log.trim(before)

    def close(self) -> None:
        """Write all that was sent, and end the thread."""
        self.send("closed")
        self._thread.join()

    def _serve(self) -> None:
        try:
            while self._phase != "closed" or self._waiting or self._acks:
                is_idle = not (self._waiting or self._acks)
                is_waiting = self._is_blocked if is_idle else self._source.definition is None
                self._receive(_RETRY_SECONDS if is_waiting else None if is_idle else 0)
                # Busy senders share a write in pairs, or more: with all in one, the input would idle meanwhile.
                deadline = time.monotonic() + _SECONDS_FOR_A_SECOND_SENDER
                while self._had_several_senders and len(self._acks) < 2 and (left := deadline - time.monotonic()) > 0:
                    self._receive(left)
                if self._source.infer(self._waiting, force=self._phase != "open"):
                    self._write_waiting()
                self._check_disk_limits()
        except Exception as error:  # noqa: BLE001 - such as a state folder that was removed; senders must not wait
            self._give_up(error)

    def _receive(self, seconds: float | None) -> None:
        """Wait this long for a command, and take all that there are."""
        while True:
            try:
                command = self._commands.get(timeout=seconds)
            except Empty:
                return
            match command:
                case list():
                    self._waiting += command
                case Future():
                    self._acks.append(command)
                case JournalOptions():
                    self._options, self._log.segment_bytes = command, min(SEGMENT_BYTES, command.most_bytes // 8)
                case LogOffset():
                    self._log.trim(command)
                case _:
                    self._phase = command
            seconds = 0

    def _write_waiting(self) -> None:
        arrivals, acks, self._waiting = self._waiting, len(self._acks), []
        if arrivals:
            began, is_next = time.perf_counter(), not self._source.is_behind()
            stored = []
            for arrival in arrivals if is_next and len(arrivals) <= _FEW_ARRIVALS else ():
                arrival.records = as_post(arrival.records, self._source.definition) or arrival.records
            for kind, group in groupby(arrivals, lambda arrival: self._kind_of(arrival, is_next)):
                alike = list(group)
                shares = [alike] if kind == "records" else [[arrival] for arrival in alike]
                stored += [self._entry(share, is_post=kind == "post") for share in shares]
            self._source.meter.record({}, time.perf_counter() - began)
            offsets = self._append([entry for entry, _ in stored])
            for (_, arrival), offset in zip(stored, offsets, strict=False):
                arrival.offset = offset
            fresh = zip((arrival for _, arrival in stored), [*offsets[1:], self._log.end], strict=False)
            self.reader.publish(list(fresh) if is_next and offsets else [], self._log.end)
            self._source.note_written(arrivals, kept=not self._error)
            if self._error and (rows := sum(arrival.rows for arrival in arrivals)):
                reason = f"{rows:,} records, which were never acknowledged, could not be stored"
                self._source.meter.fail(f"{reason}: {describe(self._error)}")
        self._receive(0)
        self._had_several_senders = len(self._acks) > 1
        self._acknowledge(acks)

    def _acknowledge(self, count: int) -> None:
        acks, self._acks = self._acks[:count], self._acks[count:]
        for ack in acks:
            ack.set_exception(self._error) if self._error else ack.set_result(None)

    def _kind_of(self, arrival: Arrival, is_next: bool) -> str:
        """Return the kind of entry for an arrival. Only ``records`` in a row share one.

        A post is stored as it came, so that its sender waits for the disk and not for typing too. One that must
        wait on the disk is typed first, since it is then smaller.
        """
        if isinstance(chunk := arrival.records, RemoteRecords):
            return "remote"
        is_post = is_next and isinstance(chunk, RawChunk) and chunk.body and chunk.definition is self._source.definition
        return "post" if is_post else arrival.kind

    def _entry(self, arrivals: list[Arrival], *, is_post: bool) -> tuple[Entry, Arrival]:
        """Return the entry for some arrivals, and what reading it gives."""
        meter, definition = self._source.meter, self._source.definition
        filled = [arrival for arrival in arrivals if arrival.rows] or arrivals[-1:]
        stored = replace(filled[0], last=filled[-1].last, rows=sum(arrival.rows for arrival in filled), position=None)
        metadata: dict[str, Any] = {"kind": stored.kind, "first": stored.first, "last": stored.last}
        metadata |= {"input": meter.logical.name, "source": self._options.source}
        if definition and not self._options.is_declared:
            metadata["inferred"] = definition_metadata(definition)
        # Each entry has its position, since a crash may tear off the rest.
        if position := next((arrival.position for arrival in reversed(arrivals) if arrival.position), None):
            metadata["position"] = stored.position = [position[0], json.dumps(position[1])]
        if not stored.rows:
            return Entry(metadata, {}), stored
        if isinstance(remote := stored.records, RemoteRecords):
            own = {"rows": stored.rows, "received": stored.received, "remote": [remote.name, remote.place]}
            return Entry(metadata | own, {}), stored
        if is_post:
            chunk = stored.records
            stored.definition = chunk.definition
            metadata |= {"rows": stored.rows, "received": stored.received, "latest": stored.latest}
            metadata |= {} if chunk.is_message else {"apart": True}
            return Entry(
                metadata | {"reading": self._reading_of(chunk.format, chunk.definition)}, {}, chunk.body
            ), stored
        records, arrival_stamps, received = type_arrivals(filled, definition, 1)
        for notice in records.notices:
            meter.notify(notice)
        stored.records = to_record_table(records, arrival_stamps, received)
        return Entry(metadata | {"rows": stored.rows}, {"records": stored.records}), stored

    def _reading_of(self, format: Mapping[str, Any], definition: Definition) -> str:
        if not self._reading or self._reading[0] is not format or self._reading[1] is not definition:
            self._reading = format, definition, json.dumps([format, definition_metadata(definition)])
        return self._reading[2]

    def _append(self, entries: list[Entry]) -> list[LogOffset]:
        """Write entries, however long that takes. If the input closes first, keep the error and return nothing."""
        while not self._error:
            is_last_try = self._phase != "open"
            try:
                return self._log.append(entries, durably=True)
            except OSError as error:
                if is_last_try:
                    self._error = error
                elif not self._log.folder.is_dir():  # waiting will not bring it back
                    raise
                else:
                    self._block(f"its journal cannot be written: {describe(error)}.")
                    time.sleep(_RETRY_SECONDS)
                    self._receive(0)
        return []

    def _check_disk_limits(self) -> None:
        if self._phase != "closed" and self._log.size >= self._options.most_bytes:
            self._block(f"its journal has reached its limit of {self._options.limit}.")
        elif self._phase != "closed" and self._state.is_nearly_full():
            self._block("the disk of the state folder is nearly full.")
        elif self._is_blocked and self._source.unblock():
            self._is_blocked = False
            self._receive(0)  # the mark of the time that was lost
            if self._phase != "closed":
                self._source.meter.unblock()

    def _block(self, reason: str) -> None:
        self._is_blocked = True
        self._source.block()
        self._source.meter.block(f"{reason} It takes no more until there is room.")

    def _give_up(self, error: Exception) -> None:
        if not self._log.folder.is_dir():
            error = Error(
                f"the state folder {self._state.path} has been deleted or emptied, so no more events can be kept. "
                "Stop the service, and start it again to begin afresh."
            )
        self._source.meter.fail(f"its journal cannot go on: {describe(error)}")
        self._source.note_written(None, kept=False)
        self._error, self._is_blocked = OSError(errno.EIO, describe(error)), False
        self._receive(0)
        self._acknowledge(len(self._acks))
