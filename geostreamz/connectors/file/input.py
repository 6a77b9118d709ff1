"""Replay a file."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from geostreamz.contracts.input import StoredInput
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.decode.unpacking import files_of, version_of
from geostreamz.formats.inference import infer_definition
from geostreamz.formats.registry import AnyFormat, format_for
from geostreamz.locations import LiteralLocation, Location


class File(StoredInput):
    """The records of a file, in the order of their times.

    A file that is in that order already is streamed. Any other is first sorted, on disk if it is large.
    """

    positional = "path"

    type: Literal["file"] = "file"
    path: Location
    """The file, or its https:// or s3:// URL."""
    format: AnyFormat | None = None
    """Its format. Told from its suffix unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def files(self) -> tuple[Path, ...]:
        return () if self.path.is_url else files_of(self.path.path)

    def signature(self) -> Any:
        if not self.path.is_url:
            return super().signature()
        copy = self.path.fetched()
        return File(LiteralLocation.of(copy)).signature()

    def infer(self, **choices: Any) -> Definition:
        return infer_definition(self.path.fetched(), format=self.format, **choices)

    def settled(self, definition: Definition) -> Self:
        if self.path.is_url:
            return self
        usual = format_for(path := self.path.existing_file(), self.format)
        found = usual.settled(path, definition.as_read.fields)
        return self if found == usual else self.copy(format=found)

    def check(self, definition: Definition) -> None:
        super().check(definition)
        if not self.path.is_url:
            path = self.path.existing_file()
            state = definition, self.format, path, version_of(path)
            if state not in self._checked:  # a flow is checked as it is built, and again as it starts
                format_for(path, self.format).check(path, definition)
                self._checked[:] = [state]

    @cached_property
    def _checked(self) -> list[Any]:
        return []

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        # A replay looks at the times first, and must then read the same records.
        path = self.path.fetched(afresh=bool(only or not definition.time))
        file_format = format_for(path, self.format)
        if self.path.is_url:
            file_format.check(path, definition)
        yield from file_format.read(path, definition, only=only, latest=latest)
