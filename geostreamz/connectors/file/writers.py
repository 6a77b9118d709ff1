"""The three ways of writing a file: replacing it, appending to it, and adding parts beside it."""

import time
from datetime import UTC, datetime
from pathlib import Path

from geostreamz.connectors.file.names import live_marker, make_way, numbered, partial_of, set_partial_aside
from geostreamz.connectors.file.origin import is_foreign, sign, sign_partial
from geostreamz.connectors.file.sink import FileSink, SinkWriter
from geostreamz.contracts.output import WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.messages import Error

_PART_SECONDS = 60


class Replacing(SinkWriter):
    """Writes ``NAME.partial``, and puts it in the place of ``NAME`` if the run completes."""

    def __init__(self, path: Path, sink: FileSink, context: WriterContext, *, overwrite: bool) -> None:
        super().__init__(sink)
        self._path, self._overwrite = path, overwrite
        if not sink.path:
            make_way(path, context)
            if is_foreign(partial := partial_of(path), sink.format, sink.definition):
                context.notify(f"{partial.name} was not its own, and is now {set_partial_aside(path).name}.")
            sink.begin(path, publishes=False)
            sign_partial(path)

    def write(self, batch: Batch) -> Problems:
        self._sink.add(batch)
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._sink.finish()
        if complete:
            if not self._overwrite and is_foreign(self._path, self._sink.format, self._sink.definition):
                raise Error(
                    f"another program has written {self._path} meanwhile, so it is left alone. "
                    f"The rows are in {partial_of(self._path).name}."
                )
            sign(self._path)
            self._sink.publish(self._path)
            live_marker(self._path).unlink(missing_ok=True)


class Appending(SinkWriter):
    """Adds lines to a file."""

    def __init__(self, path: Path, sink: FileSink, context: WriterContext) -> None:
        super().__init__(sink)
        if context.durable:
            sink.format.check_append(
                path, sink.definition, may_gain=may_gain_columns(path, sink.format, sink.definition)
            )
        live_marker(path).touch()
        if not sink.path:
            if sink.widen(path):
                context.notify(f"{path.name} has been given the new columns, which are empty in its earlier rows.")
            sink.begin_appending(path)
            sink.add(Batch.empty(context.definition))

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            self._sink.add(batch)
        else:
            self._sink.sync_if_due()
        return NO_PROBLEMS


def may_gain_columns(path: Path, file_format: Format, definition: Definition) -> bool:
    """Tell whether a file is one of ours, which may be rewritten to take more columns."""
    return live_marker(path).exists() or not is_foreign(path, file_format, definition)


class InParts(SinkWriter):
    """Writes ``NAME-TIME.SUFFIX``, and begins another part each minute."""

    def __init__(self, path: Path, sink: FileSink, context: WriterContext) -> None:
        super().__init__(sink)
        self._path, self._began = path, 0.0
        sink.finish()  # a part that a crash left open

    def write(self, batch: Batch) -> Problems:
        if time.monotonic() - self._began >= _PART_SECONDS:
            self._sink.finish()
        if len(batch):
            if not self._sink.path:
                self._sink.begin(numbered(self._path, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}"), publishes=True)
                self._began = time.monotonic()
            self._sink.add(batch)
        return NO_PROBLEMS
