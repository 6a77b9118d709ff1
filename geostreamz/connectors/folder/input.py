"""The declaration of a watched folder."""

from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.repeating import Look, Repeating
from geostreamz.connectors.folder.listing import NamePattern
from geostreamz.connectors.folder.watching import Watching
from geostreamz.contracts.durations import Duration
from geostreamz.formats.registry import AnyFormat
from geostreamz.locations import Location
from geostreamz.messages import Error


class Folder(Repeating):
    """The records of the files in a folder, and of those that come later. A file is read once it is finished."""

    positional = "path"
    shares_connection = False  # each service reads the files at its own pace, and they share only their clearing

    type: Literal["folder"] = "folder"
    path: Location
    """The folder."""
    pattern: NamePattern = "*"
    """The names to read, such as ``*.csv``, in any letter case."""
    subfolders: bool = False
    """Look in the folders within it too."""
    format: AnyFormat | None = None
    """The files' format. Told from each one's suffix unless set."""
    move_to: Location | None = None
    """The folder that a file is moved to once it has been read."""
    delete: bool = False
    """Delete a file once it has been read."""
    every: Duration = timedelta(seconds=1)
    """The time from the start of one look to the start of the next."""
    settle: Duration = timedelta(seconds=2)
    """How long a file must stay unchanged before it is read."""
    settle_unfinished: Duration = timedelta(seconds=30)
    """How long before an end that looks cut short is read all the same."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.move_to and self.delete:
            raise Error("give 'move_to' or 'delete', not both.")
        return self

    @property
    def claims(self) -> frozenset[str]:
        takes = self.move_to or self.delete
        return frozenset([f"the files {self.pattern} in {self.path.identity}"] if takes else [])

    def watches(self, path: Path) -> bool:
        folder, path = self.path.path.resolve(), path.resolve()
        return folder in (path, path.parent) or (self.subfolders and path.is_relative_to(folder))

    async def prepare(self, reception: Reception) -> Look:
        if self.move_to and self.move_to.path.resolve() == self.path.path.resolve():
            raise Error("move_to: it is the watched folder itself. Choose another.")
        return Watching(self, reception).look
