"""Paths and URLs as the user wrote them, resolved only when they are used."""

import glob
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from pydantic_core import core_schema

from geostreamz.messages import Error, about

VARIABLE = re.compile(r"\$\{(\w+)\}")
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+://|/vsi", re.IGNORECASE)
_URL = re.compile(r"(https?|s3)://", re.IGNORECASE)
# The second kind of login has a slash in its password. A key in a bucket may hold any character, and has no query.
_LOGIN = re.compile(r"(?<=://)(?:[^/?]*|[^/@:\[]*:(?!(?:\d*|\$\{\w+\})[/?])[^@]*)@")
_QUERY = re.compile(r"^((?:https?://|\$\{)[^?#]*).*", re.IGNORECASE | re.DOTALL)
DOWNLOADERS: dict[str, Callable[[str, bool], Path]] = {}
"""What `Location.fetched` calls for a URL. The package that knows how puts it here."""
_folder: ContextVar[Path | None] = ContextVar("folder", default=None)
_bounds: ContextVar[Path | None] = ContextVar("bounds", default=None)
# Nothing that a program would run or obey: no code, no notebook and no service file.
_DATA = re.compile(
    r"\.(csv|tsv|txt|log|dat|json|jsonl|ndjson|geojson|xml|gpx|rss|atom|nmea|pb|pbf|osm|parquet|gpkg|shp|kml|kmz|zip|gz"
    r"|xlsx|xlsm|xls|ods|fgb|gdb|esrijson|geoparquet|sbs|cot|cap"
    r"|pem|crt|key)",
    re.IGNORECASE,
)


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Make relative paths declared in this block start at `folder`."""
    token = _folder.set(folder.absolute())
    try:
        yield
    finally:
        _folder.reset(token)


@contextmanager
def confined_to(folder: Path) -> Iterator[None]:
    """Make each location declared in this block start at `folder`, and refuse to leave it whenever it is used."""
    token = _bounds.set(folder.resolve())
    try:
        with relative_to(folder.resolve()):
            yield
    finally:
        _bounds.reset(token)


def is_confined() -> bool:
    """Tell whether what is declared now was sent through the management API."""
    return _bounds.get() is not None


def current_folder() -> Path:
    """Return the folder at which a relative path declared now starts."""
    return _folder.get() or Path.cwd()


def expand_variables(text: str) -> str:
    """Replace each ``${NAME}`` by that environment variable."""

    def value(match: re.Match[str]) -> str:
        if is_confined():
            raise Error("what is sent through the API cannot read environment variables.")
        if match[1] not in os.environ:
            raise Error(f"the environment variable {match[1]} is not set.")  # the text may hold a secret beside it
        return os.environ[match[1]]

    return VARIABLE.sub(value, text)


@dataclass(frozen=True)
class Location:
    """A path or a URL, which may hold ``${NAME}`` variables, and the folder it starts at.

    It is shown with no login and no query, since those may be secret.
    """

    text: str
    folder: Path
    bounds: Path | None = None
    """If it is confined: the folder whose data files are all that it may name."""

    @classmethod
    def of(cls, value: Any) -> Self:
        """Return the location of a text or a path."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, str | os.PathLike) or not os.fspath(value):
            raise Error(f"it should be a path, not {value!r}.")
        return cls(os.fspath(value), current_folder(), _bounds.get())

    @property
    def expanded(self) -> str:
        """The text, with variables read now. It is not for showing."""
        return expand_variables(self.text)

    @property
    def is_url(self) -> bool:
        """Whether it is an http, https or s3 URL. One that is confined never counts as one, and so cannot be used."""
        start = VARIABLE.match(self.text)
        return not self.bounds and bool(_URL.match(os.environ.get(start[1], "") if start else self.text))

    @property
    def path(self) -> Path:
        """The absolute path, with variables read now."""
        if self.bounds:
            return self._confined_path()
        text = self.expanded
        if _REMOTE.match(text):
            raise Error(
                f"{str(self)!r} is not a local file. Only the file and archive inputs, tables and fences can be "
                "at https:// or s3:// URLs, and only the file output at s3:// ones."
            )
        return self.folder / os.path.expanduser(text)  # noqa: PTH111 - Path's raises on a name such as ~draft.csv

    def admits(self, path: Path) -> bool:
        """Tell whether a path that is reached from this location, such as a file in its folder, may be used."""
        if self.bounds is None:
            return True
        real = Path(os.path.realpath(path))
        if self.bounds not in real.parents or any(part[0] == "." for part in real.relative_to(self.bounds).parts):
            return False
        return real.is_dir() or bool(_DATA.fullmatch(real.suffix)) or not (real.suffix or real.exists())

    def _confined_path(self) -> Path:
        path = self.folder / self.text
        if not (re.search(r"^~|\$\{|\x00", self.text) or _REMOTE.match(self.text)) and self.admits(path):
            # Files that go with it, such as a .dbf or a .partial, are found by their names.
            beside = (
                candidate.parent.glob(f"*{glob.escape(candidate.name.partition('.')[0])}[.-]*")
                for candidate in (path, path.resolve())
            )
            if all(self.admits(file) for files in beside for file in files if file.is_symlink()):
                return path
        raise Error(
            f"{str(self)!r} is out of reach. What is sent through the API can name only folders and data files, "
            "such as .csv or .geojson, that are inside the server's folder and are not hidden."
        )

    @property
    def stem(self) -> str:
        """The file's name up to its first dot."""
        return Path(unquote(str(self)) if _URL.match(self.text) else str(self)).name.lstrip(".").partition(".")[0]

    @property
    def identity(self) -> str:
        """Text that is the same for two spellings of one path. It needs no variable to be set."""
        if _URL.match(self.text):
            return repr(self)
        if VARIABLE.search(self.text):
            return str(self.folder / self.text)
        return str(self.path.resolve())

    def existing_file(self) -> Path:
        """Return the path, or say that no file is there."""
        path = self.path
        if not (path.is_file() or (path.is_dir() and path.suffix.lower() == ".gdb")):  # a geodatabase is a folder
            raise Error(f"{path} is a folder, not a file." if path.is_dir() else f"there is no file {path}.")
        return path

    def fetched(self, *, afresh: bool = True) -> Path:
        """Do as `existing_file`, but of a URL return a copy, which lasts while the path that is returned is held.

        Unless `afresh`, an earlier copy will do where the server cannot say whether that is still good.
        """
        if not self.is_url:
            return self.existing_file()
        with about(str(self)):
            return DOWNLOADERS["url"](self.expanded, afresh)

    def written_from(self, folder: Path) -> str:
        """Return how a file in `folder` should spell this location."""
        if VARIABLE.match(self.text) or self.text.startswith("~") or _URL.match(self.text):
            return self.text
        target, folder = (self.folder / self.text).resolve(), folder.resolve()
        if Path(self.text).is_absolute() and not target.is_relative_to(folder):
            return self.text
        return Path(os.path.relpath(target, folder)).as_posix()

    def as_given(self) -> str:
        """Return text that means this location in the working folder, changed as little as can be."""
        is_enough = self.folder == Path.cwd() or self.text.startswith(("~", "${")) or _URL.match(self.text)
        return self.text if is_enough else str(self.folder / self.text)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        if not (_REMOTE.match(self.text) or self.is_url):
            return self.text
        return _QUERY.sub(r"\1", _LOGIN.sub("", self.text, count=1))

    def __repr__(self) -> str:
        return repr(self.text if str(self) == self.text else f"{self} #{zlib.crc32(self.text.encode()) % 10_000}")

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.of,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(),
        )


class LiteralLocation(Location):
    """The absolute path or the URL of a file that was found, in which ``${NAME}`` means nothing."""

    @property
    def expanded(self) -> str:
        return self.text
