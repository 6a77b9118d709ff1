"""The file sink of a service with a state folder, which takes back what was written after a checkpoint."""

import hashlib
import json
from pathlib import Path
from typing import Any

from geostreamz.connectors.file.names import partial_of
from geostreamz.connectors.file.resuming.files import (
    AppendedFile,
    FileTail,
    Mark,
    PartialFile,
    PartialTextFile,
    SpooledFile,
    cut_back,
    size_of,
)
from geostreamz.connectors.file.resuming.undo import UndoLog
from geostreamz.connectors.file.sink import FileSink
from geostreamz.contracts.output import WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.format import Format
from geostreamz.formats.parquet import Parquet
from geostreamz.storage.files import replace, sync


def layout_digest(definition: Definition, *more: Any) -> str:
    """Return a digest that changes when rows could no longer follow those that are written."""
    plain = definition.to_plain()
    return hashlib.blake2b(json.dumps([plain["fields"], plain.get("geometry"), *more]).encode()).hexdigest()[:16]


class ResumingSink(FileSink):
    """A `FileSink` that can go back to any position that is not yet settled.

    Making one takes back all that was done after `context.resume`. `way` names the kind of writer.
    """

    def __init__(self, path: Path, file_format: Format, context: WriterContext, way: str) -> None:
        super().__init__(file_format, context.definition)
        position = context.resume if isinstance(context.resume, dict) and "next" in context.resume else None
        self._parent, self._notify = path.parent, context.notify
        self._layout = layout_digest(self.definition, file_format.model_dump(mode="json", exclude_defaults=True), way)
        self._undo = UndoLog(path, position["token"] if position else None)
        self._current: PartialFile | AppendedFile | None = None
        self._description: Mark = {}
        self._cut_to: Mark | None = None  # the mark of a file of lines that was cut back, and whose rows have changed
        if position:
            self._resume(position)

    def begin(self, path: Path, *, publishes: bool) -> None:
        partial, number, shape = partial_of(path), self._undo.number(), (self.format, self.definition)
        self._undo.will_make(partial)
        if isinstance(self.format, Parquet):
            spool = self._undo.own(number, "rows")
            self._hold(path, SpooledFile(spool, FileTail(), partial, shape), "spooled", number, publishes)
            sync(spool.parent)
        else:
            self._hold(path, PartialTextFile(partial, FileTail(), None, shape), "text", number, publishes)

    def begin_appending(self, path: Path) -> None:
        # It keeps its number, since the position that was resumed may be again, and finds its span by that.
        cut_to, self._cut_to = self._cut_to, None
        number = cut_to["number"] if cut_to and cut_to["name"] == path.name else self._undo.number()
        self._hold(path, AppendedFile(path, self.format, self._undo, number), "appended", number, False)

    def add(self, batch: Batch) -> None:
        assert self._current is not None
        self._current.write(batch)

    def finish(self) -> None:
        if self._current and (mark := self._mark()):
            self._close(self._current, mark)
        self.path = self._current = None

    def publish(self, path: Path) -> None:
        self._undo.publish(path, None)

    def remove(self, path: Path) -> None:
        self._undo.remove(path)

    def position(self) -> Any:
        undo = self._undo
        return {
            "token": undo.token,
            "next": undo.next,
            "shape": self._layout,
            "file": self._mark(),
            "writer": self.metadata(),
        }

    def sync(self) -> None:
        if self._current:
            self._current.sync()
        sync(self._parent)

    def settle(self, position: Any) -> None:
        if position is None:
            if not self._current:  # or closing it failed, and its rows may be nowhere else
                self._undo.end()
        elif position["token"] == self._undo.token:
            self._undo.forget(position["next"], position["file"] and position["file"]["number"])

    def abandon(self) -> None:
        self.sync()

    def _replace(self, path: Path, draft: Path) -> None:
        """First note where the resumed mark lies in the new file."""
        if mark := self._cut_to:
            marks = [*self._marks_for(mark), FileTail.read(draft, size_of(draft)).mark()]
            replace(self._undo.own(mark["number"], "widened"), json.dumps(marks).encode())
        super()._replace(path, draft)

    def _marks_for(self, mark: Mark) -> list[Mark]:
        """Return a mark, and the same place in the file after each time that it has been given more columns."""
        note, own = self._undo.own(mark["number"], "widened"), {"size": mark["size"], "tail": mark["tail"]}
        marks: list[Mark] = json.loads(note.read_bytes()) if note.exists() else []
        return marks if marks[:1] == [own] else [own]

    def _hold(self, path: Path, current: PartialFile | AppendedFile, kind: str, number: int, publishes: bool) -> None:
        self.path, self._current = path, current
        self._description = {"name": path.name, "kind": kind, "number": number, "publishes": publishes}

    def _mark(self) -> Mark | None:
        return self._description | self._current.mark() if self._current else None

    def _close(self, current: PartialFile | AppendedFile, mark: Mark) -> None:
        current.close()
        if mark["publishes"]:
            self._undo.publish(self._parent / mark["name"], _place(mark))

    def _resume(self, position: dict[str, Any]) -> None:
        mark, fits = position["file"], position["shape"] == self._layout
        is_published, gone = self._undo.take_back(position["next"], mark and _place(mark))
        self.resumed = position["writer"] if fits else None
        for name in dict.fromkeys(gone):
            self._say_left_alone(name, repeats=True)
        if not mark or is_published or (mark["publishes"] and mark["name"] in gone):
            return
        path, number = self._parent / mark["name"], mark["number"]
        current: PartialFile | AppendedFile | None = None
        if mark["kind"] == "appended":
            place = next(
                (candidate for candidate in reversed(self._marks_for(mark)) if FileTail.find(path, candidate)), mark
            )
            is_back, repeats = cut_back(path, self._undo.own(number, "span"), place)
            self._cut_to = mark if is_back and not fits else None
            if not is_back and path.name not in gone:
                self._say_left_alone(path.name, repeats=repeats)
            current = AppendedFile(path, self.format, self._undo, number) if is_back and fits else None
        elif not (current := self._reopen(partial_of(path), mark, fits)):
            if path.name not in gone:
                self._say_left_alone(partial_of(path).name, repeats=True)
        elif not fits:
            self._close(current, mark)
        if current and fits:
            self._hold(path, current, mark["kind"], number, mark["publishes"])

    def _reopen(self, partial: Path, mark: Mark, fits: bool) -> PartialFile | None:
        file = partial if mark["kind"] == "text" else self._undo.own(mark["number"], "rows")
        shape = self.format, self.definition
        if not file.exists() or (tail := FileTail.find(file, mark)) is None:
            return None
        if mark["kind"] == "text":
            return PartialTextFile(partial, tail, mark, shape if fits else None)
        return SpooledFile(file, tail, partial, shape if fits else (Parquet(), Definition(**mark["definition"])))

    def _say_left_alone(self, name: str, *, repeats: bool) -> None:
        more = " Any rows that it got after the last checkpoint are written again." * repeats
        if (self._parent / name).exists():
            self._notify(f"{name} has been moved, replaced or edited since it was written, so it is left alone.{more}")
        else:
            self._notify(
                f"{name} has been moved or deleted. The run goes on where it was, without its earlier rows.{more}"
            )


def _place(mark: Mark) -> list[int]:
    return [mark["number"], mark["size"]]
