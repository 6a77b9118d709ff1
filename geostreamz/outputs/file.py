"""Write events to a file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from geostreamz.events.definition import Definition
from geostreamz.formats.registry import AnyFormat, format_for
from geostreamz.graph.output import Opening, Output, Supply, Writer
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.outputs.file_writers import Appending, InParts, Replacing, live_marker, partial_of


class File(Output):
    """Write a file.

    A run over finite inputs writes ``NAME.partial``, and renames it when they have ended. A live run
    appends to CSV and JSON Lines, and writes other formats as closed parts, one a minute.
    """

    positional = "path"

    type: Literal["file"] = "file"
    path: Location
    """The file. Its folder is made if need be."""
    format: AnyFormat | None = None
    """Its format. Told from its suffix unless set."""
    overwrite: bool = False
    """Let a finite run replace a file that a live run has appended to."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | os.PathLike[str], **options: Any) -> None: ...

    @property
    def hint(self) -> str:
        return self.path.stem

    @property
    def destination(self) -> str:
        return self.path.identity

    @property
    def files(self) -> tuple[Path, ...]:
        path = self.path.path.resolve()
        return path, partial_of(path)

    def check(self, definition: Definition | None, supply: Supply) -> None:
        path = self.path.path.resolve()
        file_format = format_for(self.path.path, self.format)
        if path.exists() and not path.is_file():
            raise Error(f"{path} is {'a folder' if path.is_dir() else 'a device or a pipe'}, not a file.")
        folder = next(parent for parent in path.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise Error(f"{path} cannot be written: check that {folder} is a folder that you may write in.")
        if not path.exists():
            return
        if supply.live and file_format.appendable and definition:
            file_format.check_append(path, definition)
        elif not supply.live and live_marker(path).exists() and not self.overwrite:
            raise Error(f"a live run has appended to {path}. Choose another path, or set overwrite to replace it.")

    def open(self, opening: Opening) -> Writer:
        self.check(opening.definition, opening.supply)
        path = self.path.path.resolve()
        file_format = format_for(self.path.path, self.format)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not opening.supply.live:
            return Replacing(path, file_format, opening)
        return (Appending if file_format.appendable else InParts)(path, file_format, opening)
