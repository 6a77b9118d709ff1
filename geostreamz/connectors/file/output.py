"""The file output: its options, and the writers that replace a file or add parts beside it."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PositiveInt, model_validator

from geostreamz.connectors.file.names import (
    check_writable,
    is_gzip,
    live_marker,
    lock_file_of,
    numbered,
    partial_of,
    set_earlier_rows_aside,
    set_partial_aside,
)
from geostreamz.connectors.file.resuming.files import was_torn_by_a_crash
from geostreamz.connectors.file.resuming.sink import ResumingSink
from geostreamz.connectors.file.rolling import RollingPolicy, RollingWriter, rolled_files
from geostreamz.connectors.file.signatures import is_foreign, sign, sign_partial
from geostreamz.connectors.file.sink import FileSink, SinkWriter
from geostreamz.connectors.file.uploading import BucketSeries, EndlessUploadWriter, FiniteUploadWriter, outbox_file
from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.output import Output, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.sizes import Size, in_bytes
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.extras import needed
from geostreamz.formats.format import Format
from geostreamz.formats.registry import AnyFormat, format_for
from geostreamz.locations import LiteralLocation, Location
from geostreamz.messages import Error

SECONDS_TO_GATHER = 1.0
_ADVICE = "Choose another path, or set 'overwrite' to replace it."
PART_SECONDS = 60


class File(Output):
    """An output that writes a file.

    A run over finite inputs writes ``NAME.partial``, and renames it when they have ended. A live run
    appends to CSV and JSON Lines, and writes other formats as closed parts, one a minute.
    With `roll_every` or `roll_size`, it writes a series of files, ``NAME-TIME-NUMBER.SUFFIX``.
    Files for S3 are written in a local outbox, and uploaded once they are whole.
    """

    positional = "path"

    type: Literal["file"] = "file"
    path: Location
    """The file, or its s3:// URL. Its folder is made if need be."""
    format: AnyFormat | None = None
    """Its format. Told from its suffix unless set."""
    overwrite: bool = False
    """Let a finite run replace a file that geostreamz did not write, or that a live run has appended to."""
    roll_every: Duration | None = None
    """Begin another file at each multiple of this time by the input's clock, such as ``1h``."""
    roll_size: Size | None = None
    """Begin another file rather than pass this size before compression, such as ``100MB``."""
    keep: PositiveInt | None = None
    """Remove the oldest rolled files beyond this many."""
    keep_for: Duration | None = None
    """Remove a rolled file once all its rows are this old."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | os.PathLike[str], **options: Any) -> None: ...

    @model_validator(mode="after")
    def _can_roll(self) -> Self:
        if (self.keep or self.keep_for) and not self._rolls:
            raise Error("'keep' and 'keep_for' are for rolled files. Set 'roll_every' or 'roll_size' too.")
        if self.roll_every and self.roll_every.microseconds:
            raise Error(f"roll_every: it should be whole seconds, not {write_duration(self.roll_every)}.")
        return self

    @property
    def _rolls(self) -> bool:
        return bool(self.roll_every or self.roll_size)

    @property
    def _local(self) -> Path:
        return outbox_file(self.path) if self.path.is_url else self.path.path

    @property
    def hint(self) -> str:
        return self.path.stem

    @property
    def destination(self) -> str:
        return self.path.identity

    @property
    def files(self) -> tuple[Path, ...]:
        path = self._local.resolve()
        return path, partial_of(path), *(file.path for file in (rolled_files(path) if self._rolls else ()))

    @property
    def lock_file(self) -> Path:
        return lock_file_of(self._local.parent if self.path.is_url else self._local.resolve())

    def seconds_to_gather(self, upstream: UpstreamInfo) -> float:
        # Each write that is appended to a gzipped file is a member of its own, and a small one hardly compresses.
        appends = format_for(self._local, self.format).appendable and (
            upstream.endless if self._rolls else upstream.live
        )
        return SECONDS_TO_GATHER if appends and is_gzip(self._local) else 0.0

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        path = self._local.resolve()
        if path.suffix.lower() == ".gpkg" and not self.format:
            raise Error(
                f"a GeoPackage has an output of its own: gs.outputs.GeoPackage({self.path!r}), or type: geopackage."
            )
        file_format = format_for(self._local, self.format)
        file_format.check_writable()
        check_writable(path)
        if self.path.is_url:
            needed("s3fs", "remote")
            if upstream.endless and not self._rolls:
                raise Error("a file in S3 cannot grow, and this flow has no end. Set 'roll_every', such as '10min'.")
            return
        if not (rolled_files(path) if self._rolls else path.exists()):
            return
        if upstream.live and file_format.appendable and definition and not self._rolls:
            try:
                file_format.check_append(path, definition, may_gain=_may_gain_columns(path, file_format, definition))
            except Error:
                if not was_torn_by_a_crash(path, file_format):  # it is checked again once that is taken back
                    raise
        elif not upstream.live and live_marker(path).exists() and not self.overwrite:
            raise Error(f"a live run has appended to {path}. {_ADVICE}")

    def check_replacing(self, definition: Definition, upstream: UpstreamInfo) -> None:
        path, replaces = self._local.resolve(), not (upstream.live or self._rolls or self.path.is_url)
        if replaces and not self.overwrite and is_foreign(path, format_for(self._local, self.format), definition):
            raise Error(f"{path} exists, and is not a file that geostreamz is known to have written. {_ADVICE}")

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        if not self.path.is_url:
            return self._open_local(context)
        local = self.copy(path=LiteralLocation.of(self._local), overwrite=True, keep=None, keep_for=None)
        series = BucketSeries(self.path, self._local, self._policy, live=context.upstream.live)
        if context.upstream.endless:
            return EndlessUploadWriter(local.open, series, context)
        return FiniteUploadWriter(local.open, series, context, self.overwrite)

    @property
    def _policy(self) -> RollingPolicy:
        every, keep_for = (microseconds(span) if span else None for span in (self.roll_every, self.keep_for))
        return RollingPolicy(every, in_bytes(self.roll_size) if self.roll_size else None, self.keep, keep_for)

    def _open_local(self, context: WriterContext) -> Writer:
        path = self._local.resolve()
        file_format = format_for(self._local, self.format)
        path.parent.mkdir(parents=True, exist_ok=True)
        way = "replacing" if not context.upstream.live else "appending" if file_format.appendable else "inparts"
        way = f"{'endless ' * context.upstream.endless}rolling" if self._rolls else way
        sink = (
            ResumingSink(path, file_format, context, way)
            if context.durable
            else FileSink(file_format, context.definition)
        )
        if not self._rolls and not context.upstream.live:
            return ReplacingWriter(path, sink, context, overwrite=self.overwrite)
        if not self._rolls:
            return _open_for_appending(path, sink, context) if file_format.appendable else PartsWriter(path, sink)
        return RollingWriter(path, sink, context, self._policy)


class ReplacingWriter(SinkWriter):
    """The writer of a finite run. It writes ``NAME.partial``, which replaces ``NAME`` if the run completes."""

    def __init__(self, path: Path, sink: FileSink, context: WriterContext, *, overwrite: bool) -> None:
        super().__init__(sink)
        self._path, self._overwrite = path, overwrite
        if not sink.path:
            set_earlier_rows_aside(path, context)
            if is_foreign(partial := partial_of(path), sink.format, sink.definition):
                context.notify(f"{partial.name} was not its own, and is now {set_partial_aside(path).name}.")
            sink.begin(path, publishes=False)
            sign_partial(path)

    def write(self, batch: Batch) -> Problems:
        return self._sink.write(batch)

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


def _open_for_appending(path: Path, sink: FileSink, context: WriterContext) -> FileSink:
    if context.durable:
        sink.format.check_append(path, sink.definition, may_gain=_may_gain_columns(path, sink.format, sink.definition))
    live_marker(path).touch()
    if not sink.path:
        if sink.widen(path):
            context.notify(f"{path.name} has been given the new columns, which are empty in its earlier rows.")
        sink.begin_appending(path)
        sink.add(Batch.empty(context.definition))
    return sink


def _may_gain_columns(path: Path, file_format: Format, definition: Definition) -> bool:
    """Tell whether a file is one of ours, which may be rewritten to take more columns."""
    return live_marker(path).exists() or not is_foreign(path, file_format, definition)


class PartsWriter(SinkWriter):
    """The writer of a live run that cannot append. It writes ``NAME-TIME.SUFFIX``, and begins a part each minute."""

    def __init__(self, path: Path, sink: FileSink) -> None:
        super().__init__(sink)
        self._path, self._began = path, 0.0
        sink.finish()  # a part that a crash left open

    def write(self, batch: Batch) -> Problems:
        if time.monotonic() - self._began >= PART_SECONDS:
            self._sink.finish()
        if len(batch):
            if not self._sink.path:
                self._sink.begin(numbered(self._path, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}"), publishes=True)
                self._began = time.monotonic()
            self._sink.add(batch)
        return NO_PROBLEMS
