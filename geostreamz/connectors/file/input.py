"""Replay a file."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from geostreamz.contracts.input import StoredInput
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.inference import infer_definition
from geostreamz.formats.registry import AnyFormat, format_for
from geostreamz.locations import Location


class File(StoredInput):
    """The records of a file, in the order of their times.

    A file that is in that order already is streamed. Any other is first sorted, on disk if it is large.
    """

    positional = "path"

    type: Literal["file"] = "file"
    path: Location
    """The file."""
    format: AnyFormat | None = None
    """Its format. Told from its suffix unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path.path,)

    def infer(self, **choices: Any) -> Definition:
        return infer_definition(self.path.existing_file(), format=self.format, **choices)

    def check(self, definition: Definition) -> None:
        super().check(definition)
        path = self.path.existing_file()
        format_for(path, self.format).check(path, definition)

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        path = self.path.existing_file()
        return format_for(path, self.format).read(path, definition, only=only, latest=latest)
