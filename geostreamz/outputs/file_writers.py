"""The three ways of writing a file: replacing it, appending to it, and adding parts beside it."""

import time
from datetime import UTC, datetime
from pathlib import Path

from geostreamz.events.batch import Batch
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.graph.output import Opening
from geostreamz.outputs.file_desk import Desk, DeskWriter
from geostreamz.outputs.file_names import live_marker, make_way, numbered

_PART_SECONDS = 60


class Replacing(DeskWriter):
    """Writes ``NAME.partial``, and puts it in the place of ``NAME`` if the run completes."""

    def __init__(self, path: Path, desk: Desk, opening: Opening) -> None:
        super().__init__(desk)
        self._path = path
        if not desk.path:
            make_way(path, opening)
            desk.begin(path, publishes=False)

    def write(self, batch: Batch) -> Problems:
        self._desk.add(batch)
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._desk.finish()
        if complete:
            self._desk.publish(self._path)
            live_marker(self._path).unlink(missing_ok=True)


class Appending(DeskWriter):
    """Adds lines to a file."""

    def __init__(self, path: Path, desk: Desk, opening: Opening) -> None:
        super().__init__(desk)
        if opening.durable:
            desk.format.check_append(path, desk.definition)
        live_marker(path).touch()
        if not desk.path:
            desk.begin_appending(path)
            desk.add(Batch.empty(opening.definition))

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            self._desk.add(batch)
        return NO_PROBLEMS


class InParts(DeskWriter):
    """Writes ``NAME-TIME.SUFFIX``, and begins another part each minute."""

    def __init__(self, path: Path, desk: Desk, opening: Opening) -> None:
        super().__init__(desk)
        self._path, self._began = path, 0.0
        desk.finish()  # a part that a crash left open

    def write(self, batch: Batch) -> Problems:
        if time.monotonic() - self._began >= _PART_SECONDS:
            self._desk.finish()
        if len(batch):
            if not self._desk.path:
                self._desk.begin(numbered(self._path, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}"), publishes=True)
                self._began = time.monotonic()
            self._desk.add(batch)
        return NO_PROBLEMS
