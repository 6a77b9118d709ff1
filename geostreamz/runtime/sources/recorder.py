"""Writes what an input hands on, tick by tick where it matters.

An entry holds records alone, or one whole tick that brought an input's status or a version, or only moved the clock.
Such a tick is played when the clock of its group has reached ``at``.
"""

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from geostreamz.contracts.step import Resource
from geostreamz.events.batch import NO_TIME, wall_clock
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.ticks import CheckpointBarrier, Signal
from geostreamz.storage import files
from geostreamz.storage.entries import Entry, Tables
from geostreamz.storage.log import Log, LogOffset, cut_back, read_log, segments
from geostreamz.storage.recordings import HEADER, RecordingHeader, check_recordable

_HELD_ROWS = 50_000
_HELD_SECONDS = 1.0
_QUIET_SECONDS = 10.0
_SEGMENTS_KEPT = 10  # at least, where it keeps events for a time


class Recorder:
    """The writer of a recording. The run's loop owns it. If it cannot write, only its input fails."""

    def __init__(self, folder: Path, meter: Meter, header: RecordingHeader, resume: LogOffset | None) -> None:
        """A live input adds to the recording that is there, and any other replaces it, unless it resumes."""
        self.folder, self._meter, self._header = folder, meter, header
        check_recordable(folder, live=header.live)
        adds = (folder / HEADER).exists() and RecordingHeader.read(folder).live
        if not folder.exists() or not any(folder.iterdir()):
            header.write(folder)
        self._lock = filelock.FileLock(folder / "recording.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Error(f"record: another input is recording in {folder}.") from None
        if header.definition or not adds:
            header.write(folder)
        if resume or not adds:
            cut_back(folder, resume or LogOffset())
        self._log: Log | None = Log(folder)
        self._held: list[pa.RecordBatch] = []
        self._fresh: list[pa.RecordBatch] = []
        self._versions: dict[tuple[str, str], tuple[Resource, Any]] = {}
        self.keep_for: int | None = None
        """The microseconds for which it keeps events, if not for good."""
        self._segment_began = NO_TIME
        self._end = self._end_written = NO_TIME
        self._written_at = time.monotonic()
        if adds and not resume and (last := _last_clock(folder)) != NO_TIME:
            now = max(wall_clock(), last)
            self._write({"at": last, "end": now, "news": [False, now, now - last]}, {})

    def keep(self, record_table: pa.RecordBatch, definition: Definition) -> None:
        """Take the records of the tick that is being made."""
        if definition is not self._header.definition:
            self._flush()
            self._header = self._header._replace(definition=definition)
            with self._failing():
                self._header.write(self.folder)
        self._fresh.append(record_table)

    def tick(self, signal: Signal, resource: Resource | None, *, at: int, end: int) -> None:
        """Finish a tick. `resource` is that of the signal's update, if this input's events meet it."""
        fresh, self._fresh, name = self._fresh, [], self._meter.logical.name
        if not signal.statuses and not resource:
            self._held, self._end = [*self._held, *fresh], end
            waited = time.monotonic() - self._written_at
            if sum(map(len, self._held)) >= _HELD_ROWS or waited >= (_HELD_SECONDS if self._held else _QUIET_SECONDS):
                self._flush()
            return
        self._flush()
        metadata: dict[str, Any] = {"at": at, "end": end}
        if own := next((news for news in signal.statuses if news.input == name), None):
            metadata["news"] = [own.down, own.clock, own.lost]
        tables = {"records": pa.concat_batches(fresh)} if fresh else {}
        self._make_room(self._end_written)
        if resource and signal.update:
            key = signal.update.step, signal.update.resource
            metadata["version"], packed = self._packed(key, resource, signal.update.version.value, is_whole=False)
            tables |= packed
        self._write(metadata, tables)

    def _packed(
        self, key: tuple[str, str], resource: Resource, value: Any, *, is_whole: bool
    ) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        before = None if is_whole or key not in self._versions else self._versions[key][1]
        self._versions[key] = resource, value
        about = {"step": key[0], "resource": key[1], "label": resource.label, "whole": before is None}
        return about, {f"version.{name}": table for name, table in resource.pack(value, before).items()}

    def _make_room(self, clock: int) -> None:
        """Drop the segments that are too old. Each that is left begins with whole versions, so it may be the first."""
        if not (self.keep_for and self._log) or clock == NO_TIME:
            return
        if self._log.end.offset and clock - self._segment_began < self.keep_for // _SEGMENTS_KEPT:
            return
        with self._failing():
            self._log.begin_segment()
            self._segment_began = clock
            for key, (resource, value) in self._versions.copy().items():
                about, tables = self._packed(key, resource, value, is_whole=True)
                self._write({"at": clock, "end": clock, "version": about}, tables)
            for number in segments(self.folder) if self._log else ():
                first = next(read_log(self.folder, LogOffset(number), tables=False), None)
                if not first or first[0].metadata["end"] >= clock - self.keep_for:
                    break
                self._log.trim(LogOffset(number))

    def save(self, barrier: CheckpointBarrier) -> LogOffset | None:
        """Return its part of a checkpoint."""
        self._flush()
        if self._log and self._log.end.offset:
            barrier.before_commit.append(partial(files.sync, self._log.newest_file))
        return self._log.end if self._log else None

    def close(self) -> None:
        """Write what is held."""
        self._flush()
        with self._failing():
            if self._log and self._log.end.offset:
                files.sync(self._log.newest_file)
        self._log = None
        self._lock.release()

    def _flush(self) -> None:
        held, self._held, end = self._held, [], self._end
        self._make_room(self._end_written)
        self._end = end
        if held:
            self._write({"end": self._end}, {"records": pa.concat_batches(held)})
        elif self._end > self._end_written:
            self._write({"at": self._end, "end": self._end}, {})

    def _write(self, metadata: dict[str, Any], tables: Tables) -> None:
        self._end = self._end_written = metadata["end"]
        self._written_at = time.monotonic()
        with self._failing():
            if self._log:
                self._log.append([Entry(metadata, tables)], durably=False)

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._log = None
            self._meter.fail(f"its recording ends here: {describe(error)}")


def _last_clock(folder: Path) -> int:
    for number in reversed(segments(folder)):
        if ends := [entry.metadata["end"] for entry, _, _ in read_log(folder, LogOffset(number), tables=False)]:
            return int(ends[-1])
    return NO_TIME
