"""Writes a series of whole files, cut by the clock and by size."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.formats.records import to_json_texts
from geostreamz.graph.output import Opening, Writer
from geostreamz.messages import Error, describe
from geostreamz.outputs.file_writers import OpenFile, append_to, live_marker, partial_of
from geostreamz.outputs.rolled_files import SECOND, Policy, rolled_files, rolled_name

_LOOK_FOR_OLD_FILES_EVERY = 60 * SECOND


@dataclass
class _Current:
    path: Path
    start: int
    size: int
    file: OpenFile | None
    """None for a file that is appended to under its final name."""
    has_rows: bool = False


class Rolling(Writer):
    """A run with no end goes on after the files that are there. A finite one replaces those of its span of time."""

    def __init__(self, path: Path, file_format: Format, opening: Opening, policy: Policy) -> None:
        self._path, self._format, self._opening, self._policy = path, file_format, opening, policy
        self._definition, self._endless = opening.definition, opening.supply.endless
        self._opening_size = (
            len(file_format.as_document(self._definition.no_rows, self._definition)) if policy.size else 0
        )
        self._current: _Current | None = None
        self._finished: list[Path] = []
        self._first: int | None = None
        self._last = NO_TIME, 0
        self._clock = self._next_look = NO_TIME
        if opening.supply.live:
            live_marker(path).touch()
        elif opening.midway and not self._endless:
            opening.notify(f"{path.name} gets the rows from here on. Call run() for those of the whole input.")

    def write(self, batch: Batch) -> Problems:
        every, row = self._policy.every, 0
        if every and len(batch) and batch.clock[0] == NO_TIME:
            raise Error("roll_every needs event times. Give the definition a time role, or roll by size alone.")
        ends = np.concatenate([[0], self._sizes(batch).cumsum()])
        while row < len(batch):
            current = self._current or self._begin(int(batch.clock[row]))
            stop = int(np.searchsorted(batch.clock, current.start + every)) if every else len(batch)
            if self._policy.size:
                fitting = int(np.searchsorted(ends, ends[row] + self._policy.size - current.size, "right")) - 1
                stop = min(stop, max(fitting, row + (not current.has_rows)))
            if stop > row:
                self._add(current, batch.slice(row, stop, batch.end))
                current.size, current.has_rows, row = current.size + int(ends[stop] - ends[row]), True, stop
            if row < len(batch):
                self._finish()
        self._clock = batch.end
        if every and self._current and batch.end >= self._current.start + every:
            self._finish()
        if self._endless and batch.end > self._next_look:
            self._remove_old()
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._finish()
        if not complete or self._endless:
            return
        ours = set(self._finished) | set(map(partial_of, self._finished))
        for path in self._finished:
            partial_of(path).replace(path)
        for file in rolled_files(self._path) if self._first is not None else ():
            is_covered = (self._first or 0) <= file.start <= max(self._clock, self._last[0])
            if is_covered and file.path not in ours and not (file.is_partial and self._opening.midway):
                file.path.unlink()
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

    def _begin(self, clock: int) -> _Current:
        start = 0 if clock == NO_TIME else clock - clock % (self._policy.every or SECOND)
        number = self._last[1] if self._last[0] == start else 0
        if self._endless or self._opening.midway:
            number = max([number, *(each.number for each in rolled_files(self._path) if each.start == start)])
        path = rolled_name(self._path, start, number + 1)
        appends = self._endless and self._format.appendable
        file = None if appends else OpenFile(partial_of(path), self._format, self._definition)
        self._first = start if self._first is None else self._first
        self._current, self._last = _Current(path, start, self._opening_size, file), (start, number + 1)
        self._next_look = NO_TIME
        return self._current

    def _add(self, current: _Current, rows: Batch) -> None:
        if current.file:
            current.file.write(rows)
        else:
            append_to(current.path, self._format, rows)

    def _finish(self) -> None:
        current, self._current = self._current, None
        if current and current.file:
            current.file.close()
            if self._endless:
                partial_of(current.path).replace(current.path)
            else:
                self._finished.append(current.path)

    def _remove_old(self) -> None:
        policy, live = self._policy, self._opening.supply.live
        self._next_look = self._clock + min(policy.keep_for or _LOOK_FOR_OLD_FILES_EVERY, _LOOK_FOR_OLD_FILES_EVERY)
        if not (policy.keep or policy.keep_for):
            return
        current = (self._current.path, partial_of(self._current.path)) if self._current else ()
        try:
            for path in policy.expired(rolled_files(self._path), current, self._clock, live=live):
                path.unlink(missing_ok=True)
        except OSError as error:  # the rows are written, so they are no rejects
            self._opening.notify(f"an old file cannot be removed: {describe(error)}")
