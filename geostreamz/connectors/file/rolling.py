"""Writes a series of whole files, cut by the clock and by size, and removes the old ones."""

import io
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.file.names import live_marker, midway_notice, numbered, partial_of
from geostreamz.connectors.file.sink import FileSink, SinkWriter
from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.output import WriterContext
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.records import to_json_texts
from geostreamz.messages import Error, describe

SECOND = 1_000_000
_CLEANUP_EVERY = 60 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class RolledFile(NamedTuple):
    """One file of a rolling output. They sort as their names do."""

    start: int
    number: int
    path: Path

    @property
    def is_partial(self) -> bool:
        """Whether it is still being written, or was left unfinished."""
        return self.path.name.endswith(".partial")


def rolled_name(path: Path, start: int, number: int) -> Path:
    """Return the name of a file of the output `path`.

    >>> rolled_name(Path("log.csv.gz"), 86_400_000_000, 1).name
    'log-19700102T000000Z-000001.csv.gz'
    """
    time = _EPOCH + timedelta(microseconds=start)
    return numbered(path, f"{time.year:04}{time:%m%dT%H%M%S}Z-{number:06}")


def rolled_files(path: Path) -> list[RolledFile]:
    """Return the files that have just such names as `rolled_name` gives, oldest first."""
    return [
        file
        for file in rolled_among(path, path.parent.iterdir() if path.parent.is_dir() else ())
        if file.path.is_file()
    ]


def rolled_among(path: Path, entries: Iterable[Path]) -> list[RolledFile]:
    """Do as `rolled_files`, among these paths."""
    before, _, after = map(re.escape, numbered(path, "\0").name.partition("\0"))
    pattern, found = re.compile(rf"{before}(\d{{8}}T\d{{6}}Z)-(\d{{6,}}){after}(\.partial)?", re.ASCII), []
    for entry in entries:
        if match := pattern.fullmatch(entry.name):
            try:
                found.append(RolledFile(microseconds(datetime.fromisoformat(match[1]) - _EPOCH), int(match[2]), entry))
            except ValueError:  # no date, so no name of ours
                continue
    return sorted(found)


@dataclass(frozen=True)
class RollingPolicy:
    """The rules for when to begin another file, and how many to keep. Times are in microseconds."""

    every: int | None
    size: int | None
    keep: int | None
    keep_for: int | None

    def expired(
        self, files: list[RolledFile], current: Collection[Path], clock: int, written: Callable[[Path], int] | None
    ) -> list[Path]:
        """Return the finished files that are too many or too old. A file is as old as its newest row can be.

        In a live run, `written` gives the time at which a file was last written.
        """
        files = [rolled for rolled in files if rolled.path in current or not rolled.is_partial]
        finished = [rolled for rolled in files if rolled.path not in current]
        gone = finished[: max(len(files) - self.keep, 0)] if self.keep else []
        for file, following in zip(files, [*files[1:], None], strict=False) if self.keep_for else ():
            end = file.start + self.every if self.every else following.start + SECOND if following else clock
            # An earlier run may have rolled less often. A live run's clock is the disk's too.
            if clock - end >= (self.keep_for or 0) and file.path not in current:
                gone += [file] if not written or clock - written(file.path) >= (self.keep_for or 0) else []
        return list(dict.fromkeys(rolled.path for rolled in gone))


@dataclass
class _CurrentFile:
    """The start time and the size of the file that is being written."""

    start: int
    size: int
    has_rows: bool = False


class RollingWriter(SinkWriter):
    """The writer of a series of files.

    A run with no end goes on after the files that are there. A finite one replaces those of its span of time.
    """

    def __init__(self, path: Path, sink: FileSink, context: WriterContext, policy: RollingPolicy) -> None:
        super().__init__(sink)
        self._path, self._format, self._context, self._policy = path, sink.format, context, policy
        self._definition, self._endless = context.definition, context.upstream.endless
        self._opening_size = (
            len(sink.format.as_document(self._definition.no_rows, self._definition)) if policy.size else 0
        )
        self._current: _CurrentFile | None = None
        self._finished: tuple[str, ...] = ()
        self._first: int | None = None
        self._last = NO_TIME, 0
        self._clock = self._next_cleanup = NO_TIME
        self._midway, sink.metadata = context.midway, self._metadata
        if context.upstream.live:
            live_marker(path).touch()
        if sink.resumed is not None:
            self._resume(sink.resumed)
        elif context.midway and not self._endless:
            context.notify(midway_notice(path))

    @property
    def last(self) -> tuple[int, int]:
        """The start and the number of the last file that it has begun."""
        return self._last

    @property
    def open_file(self) -> Path | None:
        """The file that it is writing."""
        return self._sink.path

    @property
    def finished(self) -> list[Path]:
        """The files that a finite run has finished."""
        return list(map(self._path.with_name, self._finished))

    def covers(self, file: RolledFile) -> bool:
        """Tell whether a file begins within the span of time that it has written."""
        return self._first is not None and self._first <= file.start <= max(self._clock, self._last[0])

    def _metadata(self) -> dict[str, Any]:
        return {
            "current": self._current and vars(self._current).copy(),
            "finished": self._finished,
            "first": self._first,
            "last": self._last,
            "clock": int(self._clock),
            "midway": self._midway,
        }

    def _resume(self, metadata: dict[str, Any]) -> None:
        self._current = _CurrentFile(**metadata["current"]) if self._sink.path else None
        self._first, self._last, self._clock = metadata["first"], tuple(metadata["last"]), metadata["clock"]
        self._midway = metadata["midway"]
        self._finished = tuple(name for name in metadata["finished"] if partial_of(self._path.with_name(name)).exists())
        if gone := sorted(set(metadata["finished"]) - set(self._finished)):
            self._context.notify(
                f"{len(gone)} of its files have been moved away, from {gone[0]} on. None is made again."
            )

    def write(self, batch: Batch) -> Problems:
        every, row = self._policy.every, 0
        if every and len(batch) and batch.clock[0] == NO_TIME:
            raise Error("'roll_every' needs event times. Give the definition a time role, or roll by size alone.")
        ends = np.concatenate([[0], self._sizes(batch).cumsum()])
        while row < len(batch):
            current = self._current or self._begin(int(batch.clock[row]))
            stop = int(np.searchsorted(batch.clock, current.start + every)) if every else len(batch)
            if self._policy.size:
                fitting = int(np.searchsorted(ends, ends[row] + self._policy.size - current.size, "right")) - 1
                stop = min(stop, max(fitting, row + (not current.has_rows)))
            if stop > row:
                self._sink.add(batch.slice(row, stop, batch.end))
                current.size, current.has_rows, row = current.size + int(ends[stop] - ends[row]), True, stop
            if row < len(batch):
                self._finish()
        self._clock = batch.end
        self._sink.sync_if_due()
        if every and self._current and batch.end >= self._current.start + every:
            self._finish()
        if self._endless and batch.end > self._next_cleanup:
            self._remove_old()
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._finish()
        if not complete or self._endless:
            return
        finished = self.finished
        ours = {*finished, *map(partial_of, finished)}
        for path in finished:
            self._sink.publish(path)
        for file in filter(self.covers, rolled_files(self._path)):
            if file.path not in ours and not (file.is_partial and self._midway):
                self._sink.remove(file.path)
        self._remove_old()

    def _sizes(self, batch: Batch) -> Integers:
        """Return the bytes that each row adds, before compression, so that no cut depends on the batches."""
        if not (self._policy.size and len(batch)):
            return np.zeros(len(batch), np.int64)
        file_format, definition = self._format, self._definition
        texts = file_format.encoder(definition, io.BytesIO()).each(batch.data)
        if texts is None:
            return np.asarray(pc.binary_length(to_json_texts(batch.data, definition)), np.int64)
        once, twice = (
            len(file_format.as_document(batch.data.take(pa.array(rows)), definition)) for rows in ([0], [0, 0])
        )
        return np.fromiter(map(len, texts), np.int64) + (twice - once - len(texts[0]))

    def _begin(self, clock: int) -> _CurrentFile:
        start = 0 if clock == NO_TIME else clock - clock % (self._policy.every or SECOND)
        number = self._last[1] if self._last[0] == start else 0
        if self._endless or self._midway:
            number = max([number, *(file.number for file in rolled_files(self._path) if file.start == start)])
        path = rolled_name(self._path, start, number + 1)
        if self._endless and self._format.appendable:
            self._sink.begin_appending(path)
        else:
            self._sink.begin(path, publishes=self._endless)
        self._first = start if self._first is None else self._first
        self._current, self._last = _CurrentFile(start, self._opening_size), (start, number + 1)
        self._next_cleanup = NO_TIME
        return self._current

    def _finish(self) -> None:
        path, self._current = self._sink.path, None
        self._sink.finish()
        if path and not self._endless:
            self._finished += (path.name,)

    def _remove_old(self) -> None:
        policy, written = self._policy, _modified if self._context.upstream.live else None
        self._next_cleanup = self._clock + min(policy.keep_for or _CLEANUP_EVERY, _CLEANUP_EVERY)
        if not (policy.keep or policy.keep_for):
            return
        current = (self._sink.path, partial_of(self._sink.path)) if self._sink.path else ()
        try:
            for path in policy.expired(rolled_files(self._path), current, self._clock, written):
                self._sink.remove(path)
        except OSError as error:  # the rows are written, so they are no rejects
            self._context.notify(f"an old file cannot be removed: {describe(error)}")


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns // 1_000
