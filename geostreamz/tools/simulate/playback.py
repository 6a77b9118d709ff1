"""A file that is sent as a generator's events are: by count, and up to a number."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import Duration
from geostreamz.contracts.input import GeneratedInput, GeneratorState
from geostreamz.contracts.pacing import Blocksize, Pacing, Rate
from geostreamz.events.batch import as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.decode.sorting import sorted_by_time
from geostreamz.formats.registry import format_for
from geostreamz.inputs import File
from geostreamz.messages import Error
from geostreamz.runtime.sources.replay import shifted
from geostreamz.tools.simulate import lines


class Playback(GeneratedInput):
    """The records of a file in its own order, or with `speed` in that of their times."""

    type: Literal["playback"] = "playback"
    file: File
    held: Definition | None
    """What the records hold. Lines that are sent as they were written need it only for their times."""
    as_written: bool = False
    rate: Rate | None = None
    blocksize: Blocksize = 1
    pause: Duration | None = None

    @property
    def endless(self) -> bool:
        return self.loop and self.events is None

    @property
    def pacing(self) -> Pacing:
        return Pacing(rate=self.rate, blocksize=self.blocksize, pause=self.pause)

    @property
    def files(self) -> tuple[Path, ...]:
        return self.file.files

    def infer(self, **choices: Any) -> Definition:
        if self.as_written:
            return lines.TIMED_LINE if self.held else lines.LINE
        assert self.held
        return self.held

    def new_origin(self) -> GeneratorState:
        return GeneratorState(0, 0)

    def make(self, definition: Definition, origin: GeneratorState, *, after: int = 0) -> Iterator[TypedRecords]:
        assert not after, "a simulation is never edited"
        header = self._header()
        left = self.events
        for chunk in self._passes(definition):
            if left is not None:
                chunk = _first(chunk, left)
                left -= chunk.data.num_rows
            if header and chunk.data.num_rows:
                yield TypedRecords(chunk.data[:1].set_column(0, "line", header), np.zeros(1, np.int64))
                header = None
            yield chunk
            if left == 0:
                return

    def scan(self, definition: Definition, *, only: str | None = None, latest: int = 0) -> Iterator[TypedRecords]:
        path = self.file.path.existing_file()
        format = format_for(path, self.file.format)
        if not self.as_written:
            return format.read(path, definition)
        return lines.read_timed_lines(path, format, self.held) if self.held else lines.read_lines(path, format)

    def _header(self) -> pa.Array | None:
        format = self.file.format
        return lines.header_of(self.file.path.path, format) if self.as_written and format else None

    def _passes(self, definition: Definition) -> Iterator[TypedRecords]:
        """With `speed`, each pass has its times moved forward by the span of the file, as a file input's has."""
        time, shift = definition.time if self.speed else None, 0
        while True:
            chunks, first, last = self.scan(definition), None, 0
            for chunk in sorted_by_time(chunks, definition, lambda: None) if time else chunks:
                if chunk.data.num_rows:
                    times = as_microseconds(chunk.data[time]) if time else np.zeros(1, np.int64)
                    first, last = int(times[0]) if first is None else first, int(times[-1])
                yield shifted(chunk, time, shift)
            if first is None or not self.loop:
                return
            if time and first == last:
                raise Error("all its records have one time, so a loop has no span to pace. Give --rate for --speed.")
            shift += last - first


def _first(chunk: TypedRecords, count: int) -> TypedRecords:
    if chunk.data.num_rows < count:
        return chunk
    refused = [reject for reject in chunk.refused if reject.position < chunk.positions[count - 1]]
    return replace(chunk, data=chunk.data[:count], positions=chunk.positions[:count], refused=refused)
