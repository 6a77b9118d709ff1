"""Paths as the user wrote them, resolved only when they are used."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from geostreamz.messages import Error

VARIABLE = re.compile(r"\$\{(\w+)\}")
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+://|/vsi", re.IGNORECASE)
_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Make relative paths declared in this block start at `folder`."""
    token = _folder.set(folder.absolute())
    try:
        yield
    finally:
        _folder.reset(token)


def current_folder() -> Path:
    """Return the folder at which a relative path declared now starts."""
    return _folder.get() or Path.cwd()


def expand_variables(text: str) -> str:
    """Replace each ``${NAME}`` by that environment variable."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise Error(f"the environment variable {match[1]} is not set, and {text!r} needs it.")
        return os.environ[match[1]]

    return VARIABLE.sub(value, text)


@dataclass(frozen=True)
class Location:
    """A local path, which may hold ``${NAME}`` variables, and the folder it starts at."""

    text: str
    folder: Path

    @classmethod
    def of(cls, value: Any) -> "Location":
        """Return the location of a text or a path."""
        if isinstance(value, Location):
            return value
        if not isinstance(value, str | os.PathLike) or not os.fspath(value):
            raise Error(f"it should be a path, not {value!r}.")
        return cls(os.fspath(value), current_folder())

    @property
    def path(self) -> Path:
        """The absolute path, with variables read now."""
        text = expand_variables(self.text)
        if _REMOTE.match(text):
            raise Error(f"{self.text!r} is not a local file. Download it first.")
        return self.folder / os.path.expanduser(text)  # noqa: PTH111 - Path's raises on a name such as ~draft.csv

    @property
    def stem(self) -> str:
        """The file's name up to its first dot."""
        return Path(self.text).name.lstrip(".").partition(".")[0]

    @property
    def identity(self) -> str:
        """Text that is the same for two spellings of one path. It needs no variable to be set."""
        if VARIABLE.search(self.text):
            return str(self.folder / self.text)
        return str(self.path.resolve())

    def existing_file(self) -> Path:
        """Return the path, or say that no file is there."""
        path = self.path
        if not path.is_file():
            raise Error(f"{path} is a folder, not a file." if path.is_dir() else f"there is no file {path}.")
        return path

    def written_from(self, folder: Path) -> str:
        """Return how a file in `folder` should spell this location."""
        if VARIABLE.match(self.text) or self.text.startswith("~"):
            return self.text
        target, folder = (self.folder / self.text).resolve(), folder.resolve()
        if Path(self.text).is_absolute() and not target.is_relative_to(folder):
            return self.text
        return Path(os.path.relpath(target, folder)).as_posix()

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return repr(self.text)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.of,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(),
        )
