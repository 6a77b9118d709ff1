"""A hidden folder beside an output, with a numbered note of each file that is made, renamed or removed.

A note is written before its change, so a change may be missing but never a note. A position holds the next number.
Every name is ``TOKEN-NUMBER.KIND``, and the token tells one output's run of positions from any other.
"""

import contextlib
import json
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from geostreamz.connectors.file.names import partial_of
from geostreamz.storage.files import make_folder, sync

HEAD_BYTES = 1024


def undo_folder(path: Path) -> Path:
    """Return the hidden folder of the output `path`."""
    return path.with_name(f".{path.name}.undo")


def head_of(path: Path) -> bytes | None:
    """Return the first bytes of a file, if it is there."""
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except FileNotFoundError:
        return None


class _UndoEntry(NamedTuple):
    """One file in the folder of an `UndoLog`."""

    number: int
    kind: str
    path: Path


class UndoResult(NamedTuple):
    """The outcome of going back to a position."""

    is_published: bool
    """The file that was open has its final name, and no row from after the position, so it stays so."""
    gone: list[str]
    """Files with rows from after the position that are no longer there to take back."""


class UndoLog:
    """The log of the files that one output has made, renamed and removed."""

    def __init__(self, path: Path, token: str | None) -> None:
        self.token, self._parent, self._folder = token or secrets.token_hex(8), path.parent, undo_folder(path)
        make_folder(self._folder)
        for entry in self._folder.iterdir():
            if not entry.name.startswith(self.token):
                entry.unlink()
        self.next = max((item.number for item in self._items()), default=0) + 1

    def number(self) -> int:
        """Give out the next number."""
        self.next += 1
        return self.next - 1

    def own(self, number: int, kind: str) -> Path:
        """Return a place for what belongs to a number."""
        return self._folder / f"{self.token}-{number}.{kind}"

    def will_make(self, path: Path, head: bytes = b"") -> None:
        """Note a new file, and what it will begin with if others might put a file of that name there."""
        self._note("made", name=path.name, head=head[:HEAD_BYTES].hex())

    def publish(self, path: Path, mark: Any) -> None:
        """Give a file its final name. `mark` is how far it had been written."""
        partial = partial_of(path)
        head, size = head_of(partial) or b"", partial.stat().st_size
        self._note("published", name=path.name, head=head.hex(), size=size, mark=mark)
        partial.replace(path)

    def remove(self, path: Path) -> None:
        """Move a file in here. That writes no data, so it works on a full disk."""
        with contextlib.suppress(FileNotFoundError):
            path.rename(self.own(self.number(), f"removed.{path.name}"))

    def take_back(self, first: int, published: Any) -> UndoResult:
        """Undo the changes from number `first` on, but for the publishing of a file at the mark `published`.

        It can be cut short, and called again.
        """
        self.next, is_published, gone = max(self.next, first), False, []
        for item in sorted((note_file for note_file in self._items() if note_file.number >= first), reverse=True):
            if item.kind.startswith("removed."):
                path = self._parent / item.kind.removeprefix("removed.")
                if not path.exists():
                    item.path.rename(path)
            elif note := _read(item):
                path, head = self._parent / note["name"], bytes.fromhex(note["head"])
                found = head_of(path)
                if item.kind == "made":
                    if found is not None and head.startswith(found[: len(head)]):
                        path.unlink()
                    elif head:
                        gone.append(path.name)
                elif partial_of(path).exists():
                    pass  # it was never renamed
                elif published and note["mark"] == published:
                    is_published = True
                    continue
                elif found == head and path.stat().st_size == note["size"]:
                    path.rename(partial_of(path))
                else:
                    gone.append(path.name)
                    continue  # the note stays, to say the same after another crash
                sync(self._parent)
            item.path.unlink(missing_ok=True)
        sync(self._folder)
        return UndoResult(is_published, gone)

    def forget(self, before: int, but: int | None) -> None:
        """Remove what belongs to the numbers below `before`, but for one."""
        for item in self._items():
            if item.number < before and item.number != but:
                item.path.unlink()

    def end(self) -> None:
        """Remove everything."""
        self.forget(self.next, None)
        self._folder.rmdir()

    def _items(self) -> list[_UndoEntry]:
        parts = ((path, *path.name.partition("-")[2].partition(".")) for path in self._folder.glob(f"{self.token}-*"))
        return [_UndoEntry(int(number), kind, path) for path, number, _, kind in parts]

    def _note(self, kind: str, **metadata: Any) -> None:
        make_folder(self._folder)
        (path := self.own(self.number(), kind)).write_text(json.dumps(metadata))
        sync(path)
        sync(self._folder)


def _read(item: _UndoEntry) -> Any:
    """Return a note, unless it is something else, or was torn and so its change was never made."""
    try:
        return json.loads(item.path.read_bytes()) if item.kind in ("made", "published") else None
    except ValueError:
        return None
