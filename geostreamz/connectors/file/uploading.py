"""The writers of a file output to S3. They write in a local outbox, and upload each file once it is whole."""

import hashlib
import json
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from geostreamz.connectors.file.names import numbered
from geostreamz.connectors.file.rolling import (
    SECOND,
    RolledFile,
    RollingPolicy,
    RollingWriter,
    rolled_among,
    rolled_files,
    rolled_name,
)
from geostreamz.connectors.remote.s3 import S3Store
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.contracts.output import Writer, WriterContext
from geostreamz.events.batch import NO_TIME, Batch
from geostreamz.events.problems import Problems
from geostreamz.locations import Location
from geostreamz.messages import Error, describe
from geostreamz.storage import files

SECONDS_TO_TRY = 30
"""How long the end of a finite run waits for a bucket that is down."""
_SECONDS_BETWEEN_CLEANUPS = 60
_FINITE, _LIVE = "finite", "live"
OpenWriter = Callable[[WriterContext], Writer]


def outbox_file(location: Location) -> Path:
    """Return the local file that stands for an s3 URL. Its folder is the outbox, and is no other URL's."""
    url = location.expanded
    if not url.lower().startswith("s3://"):
        raise Error("a file cannot be written to a web server. Use an s3:// URL, or a webhook output.")
    if url.endswith("/") or "/" not in url[5:]:
        raise Error("it should end in a file's name, as s3://bucket/folder/name.csv does.")
    name = S3Store(url).name
    return (location.folder / f"{name}-{hashlib.sha256(url.encode()).hexdigest()[:8]}.outbox" / name).resolve()


class BucketSeries:
    """The files that one output has in a bucket. `path` is its file in the outbox."""

    def __init__(self, location: Location, path: Path, policy: RollingPolicy, *, live: bool) -> None:
        self.url, self.path, self.store = str(location), path, S3Store(location.expanded)
        self._policy, self._live = policy, live

    def rolled(self, start: int | None = None) -> list[RolledFile]:
        """Return its rolled files, or those with one start, as if they were in the outbox."""
        return self._rolled(self._names(start))

    def remove_old(self, clock: int) -> None:
        """Remove those that are too many or too old."""
        if not (self._policy.keep or self._policy.keep_for):
            return
        names = self._names(None)

        def uploaded(path: Path) -> int:
            return int(names[path.name].timestamp() * SECOND)

        for path in self._policy.expired(self._rolled(names), (), clock, uploaded if self._live else None):
            self.store.beside(path.name).remove()

    def _names(self, start: int | None) -> dict[str, datetime]:
        stem = numbered(self.path, "\0").name.partition("\0")[0]
        time = "" if start is None else rolled_name(self.path, start, 0).name.removeprefix(stem).partition("-")[0]
        return self.store.names_beside(stem + time)

    def _rolled(self, names: Iterable[str]) -> list[RolledFile]:
        return [file for file in rolled_among(self.path, map(self.path.with_name, names)) if not file.is_partial]


class _OutboxWriter(Writer):
    """The base of writers that have another write the outbox."""

    def __init__(self, writer: Writer, series: BucketSeries, context: WriterContext) -> None:
        self._writer, self._series, self._context = writer, series, context
        self.clock = NO_TIME

    def write(self, batch: Batch) -> Problems:
        self.clock = max(self.clock, int(batch.end))
        return self._writer.write(batch)

    def position(self) -> Any:
        return self._writer.position()

    def sync(self) -> None:
        self._writer.sync()

    def abandon(self) -> None:
        self._writer.abandon()


class FiniteUploadWriter(_OutboxWriter):
    """The writer of a finite run. If that completes, its files replace those of an earlier finite run."""

    def __init__(self, open_writer: OpenWriter, series: BucketSeries, context: WriterContext, overwrite: bool) -> None:
        super().__init__(open_writer(context), series, context)
        self._overwrite, self._uploaded = overwrite, list[Path]()

    def close(self, complete: bool) -> None:
        self._writer.close(complete)
        if not complete:
            return
        paths = self._writer.finished if isinstance(self._writer, RollingWriter) else [self._series.path]
        deadline, failures = time.monotonic() + SECONDS_TO_TRY, 0
        while True:
            try:
                self._upload(paths)
                break
            except Error as error:
                if not (isinstance(error, LinkError) and error.passing and time.monotonic() < deadline):
                    raise Error(f"{self._series.url}: {error} The rows are in {self._series.path.parent}.") from None
                time.sleep(backoff(failures := failures + 1, longest=5))
        self._uploaded = paths
        if not self._context.durable:
            self._empty_outbox()

    def settle(self, position: Any) -> None:
        self._writer.settle(position)
        if position is None:  # until then, a restart would go back to a point within the files
            self._empty_outbox()

    def _upload(self, paths: list[Path]) -> None:
        series, names = self._series, [path.name for path in paths]
        if isinstance(self._writer, RollingWriter):
            replaced = [file.path.name for file in series.rolled() if self._writer.covers(file)]
        else:
            replaced = [name for name in series.store.names_beside(series.path.name) if name in names]
        for name in () if self._overwrite else replaced:
            if (mark := series.store.beside(name).mark()) != _FINITE:
                why = "was written by a live run" if mark else "is not a file that geostreamz is known to have written"
                raise Error(f"{name} exists, and {why}. Choose another path, or set 'overwrite' to replace it.")
        for path in paths:
            series.store.beside(path.name).upload(path, _FINITE)
        for name in set(replaced) - set(names):
            series.store.beside(name).remove()
        series.remove_old(self.clock)

    def _empty_outbox(self) -> None:
        for path in self._uploaded:
            path.unlink(missing_ok=True)
        outbox = self._series.path.parent
        if outbox.is_dir() and all(entry.name.startswith(".") for entry in outbox.iterdir()):
            shutil.rmtree(outbox, ignore_errors=True)


class EndlessUploadWriter(_OutboxWriter):
    """The writer of a run with no end. It hands a file to its `Uploader` once no restart can take that back.

    A stop, or the end of a period, may finish a file whose rows a checkpoint holds already. A note then leads a restart
    from that checkpoint to where the file ended, so the upload need not wait for another.
    """

    _writer: RollingWriter

    def __init__(self, open_writer: OpenWriter, series: BucketSeries, context: WriterContext) -> None:
        self._note = series.path.with_name(".ended")
        note = json.loads(self._note.read_bytes()) if self._note.exists() else None
        if note and context.resume and note["after"] == _place(context.resume):
            context = replace(context, resume=note["position"])
        super().__init__(open_writer(context), series, context)
        self._uploader = Uploader(series, context, lambda: self.clock)
        self._ending: dict[str, Any] | None = None  # the next note
        self._handed_at: Any = None
        self._is_closed = False
        self._hand_over(None)

    def write(self, batch: Batch) -> Problems:
        before = self.position() if self._writer.open_file and not len(batch) else None
        problems = super().write(batch)
        if before and not self._writer.open_file:
            self._ended_after(before)
        elif not self._context.durable and self._handed_at != (now := (self._writer.last, self._writer.open_file)):
            self._hand_over(None)
            self._handed_at = now
        return problems

    def settle(self, position: Any) -> None:
        self._writer.settle(position)
        if position is None and self._ending:  # it has ended for good
            self._handed_at = self._ending["after"]
        elif position and _place(position) != self._handed_at:
            self._hand_over(position)
            self._handed_at = _place(position)
        else:
            return
        self._take_note()
        if self._is_closed:
            self._uploader.finish()

    def abandon(self) -> None:
        self._uploader.stop()
        super().abandon()

    def close(self, complete: bool) -> None:
        before, self._ending = self.position(), None
        try:
            self._writer.close(complete)
            self._ended_after(before) if before else self._hand_over(None)
        finally:
            self._is_closed = True
            self._uploader.finish()

    def _ended_after(self, position: Any) -> None:
        self._ending = {"after": _place(position), "position": self.position()}
        self._take_note()

    def _take_note(self) -> None:
        if self._ending and self._ending["after"] == self._handed_at:
            files.replace(self._note, json.dumps(self._ending).encode())
            self._hand_over(self._ending["position"])
            self._ending = None

    def _hand_over(self, position: Any) -> None:
        """Hand over the files that were finished at a position, or with None all that are."""
        found = [file for file in rolled_files(self._series.path) if not file.is_partial]
        if position:
            last, is_open = tuple(position["writer"]["last"]), bool(position["file"])
            found = [file for file in found if file[:2] < last or (file[:2] == last and not is_open)]
        self._uploader.add([file for file in found if file.path != self._writer.open_file])


def _place(position: Any) -> Any:
    """Return the part of a position that changes only when a file does."""
    return json.loads(json.dumps([position["token"], position["next"], position["file"]]))


class Uploader:
    """The thread that empties an outbox into its bucket, oldest file first, and tries again while that fails.

    A file waits in ``ready``. It moves to ``sending`` under a name that is free in the bucket, so that an upload
    which a crash cut short is done again under the same name, and no other file is ever replaced.
    """

    def __init__(self, series: BucketSeries, context: WriterContext, clock: Callable[[], int]) -> None:
        self._series, self._context, self._clock = series, context, clock
        outbox, name = series.path.parent, series.path.name
        self._ready, self._sending = outbox / "ready" / name, outbox / "sending" / name
        self._woken = threading.Event()
        self._is_stopped = self._has_reached = False
        self._turn = threading.Lock()  # held while files are sent, by the thread or by `finish`
        threading.Thread(target=self._serve, name=f"geostreamz upload: {name}", daemon=True).start()

    def add(self, finished: list[RolledFile]) -> None:
        """Take over files that are whole."""
        for file in finished:
            _move(file, self._ready, rolled_files(self._ready))
            self._woken.set()

    def stop(self) -> None:
        """End the thread, once any upload that is under way has ended."""
        self._is_stopped = True
        self._woken.set()

    def finish(self) -> None:
        """End the thread, and make one more attempt at the files that wait."""
        self.stop()
        with self._turn:
            if not self._attempt(lambda: True) and (left := len(self._waiting())):
                outbox = self._series.path.parent
                self._context.notify(f"{left} of its files are not uploaded. They wait in {outbox} for the next start.")

    def _waiting(self) -> list[RolledFile]:
        return rolled_files(self._sending) + rolled_files(self._ready)

    def _serve(self) -> None:
        failures = 0
        while not self._is_stopped:
            with self._turn:
                failures = 0 if self._attempt(lambda: not self._is_stopped) else failures + 1
            self._woken.wait(backoff(failures) if failures else _SECONDS_BETWEEN_CLEANUPS)
            self._woken.clear()

    def _attempt(self, goes_on: Callable[[], bool]) -> bool:
        series = self._series
        try:
            if not self._has_reached:  # so that a wrong bucket or login is told at the start
                series.rolled(0)
            for file in self._waiting():
                if not goes_on():
                    return True
                if file.path.parent == self._ready.parent:
                    file = _move(file, self._sending, series.rolled(file.start))
                series.store.beside(file.path.name).upload(file.path, _LIVE)
                file.path.unlink()
                files.sync(file.path.parent)
            if self._clock() != NO_TIME:
                series.remove_old(self._clock())
        except Exception as error:  # noqa: BLE001 - the files stay, whatever went wrong
            self._has_reached = False
            self._context.link_down(
                f"{series.url}: {describe(error)} Its files wait in {series.path.parent} meanwhile."
            )
            return False
        self._has_reached = True
        self._context.link_up()
        return True


def _move(file: RolledFile, series: Path, taken: list[RolledFile]) -> RolledFile:
    """Move a file into a series, after all those of its start that are `taken`."""
    number = max([file.number, *(other.number + 1 for other in taken if other.start == file.start)])
    files.make_folder(series.parent)
    path = file.path.rename(rolled_name(series, file.start, number))
    files.sync(path.parent)
    files.sync(file.path.parent)
    return RolledFile(file.start, number, path)
