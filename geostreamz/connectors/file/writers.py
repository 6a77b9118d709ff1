"""The three ways of writing a file: replacing it, appending to it, and adding parts beside it."""

import time
from datetime import UTC, datetime
from pathlib import Path

from geostreamz.connectors.file.names import live_marker, make_way, numbered, partial_of, set_partial_aside
from geostreamz.connectors.file.origin import is_foreign, sign, sign_partial
from geostreamz.connectors.file.sink import Desk, DeskWriter
from geostreamz.contracts.output import Opening
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.messages import Error

_PART_SECONDS = 60


class Replacing(DeskWriter):
    """Writes ``NAME.partial``, and puts it in the place of ``NAME`` if the run completes."""

    def __init__(self, path: Path, desk: Desk, opening: Opening, *, overwrite: bool) -> None:
        super().__init__(desk)
        self._path, self._overwrite = path, overwrite
        if not desk.path:
            make_way(path, opening)
            if is_foreign(partial := partial_of(path), desk.format, desk.definition):
                opening.notify(f"{partial.name} was not its own, and is now {set_partial_aside(path).name}.")
            desk.begin(path, publishes=False)
            sign_partial(path)

    def write(self, batch: Batch) -> Problems:
        self._desk.add(batch)
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._desk.finish()
        if complete:
            if not self._overwrite and is_foreign(self._path, self._desk.format, self._desk.definition):
                raise Error(
                    f"another program has written {self._path} meanwhile, so it is left alone. "
                    f"The rows are in {partial_of(self._path).name}."
                )
            sign(self._path)
            self._desk.publish(self._path)
            live_marker(self._path).unlink(missing_ok=True)


class Appending(DeskWriter):
    """Adds lines to a file."""

    def __init__(self, path: Path, desk: Desk, opening: Opening) -> None:
        super().__init__(desk)
        if opening.durable:
            desk.format.check_append(
                path, desk.definition, may_gain=may_gain_columns(path, desk.format, desk.definition)
            )
        live_marker(path).touch()
        if not desk.path:
            if desk.widen(path):
                opening.notify(f"{path.name} has been given the new columns, which are empty in its earlier rows.")
            desk.begin_appending(path)
            desk.add(Batch.empty(opening.definition))

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            self._desk.add(batch)
        else:
            self._desk.sync_if_due()
        return NO_PROBLEMS


def may_gain_columns(path: Path, file_format: Format, definition: Definition) -> bool:
    """Tell whether a file is one of ours, which may be rewritten to take more columns."""
    return live_marker(path).exists() or not is_foreign(path, file_format, definition)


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
