"""Options that hold, or name, a Python object."""

import importlib
import re
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pandas as pd
from pydantic import BeforeValidator, PlainValidator

from geostreamz.formats.frames import as_pandas, unshared
from geostreamz.locations import Location, current_folder
from geostreamz.messages import Error
from geostreamz.options import Holds

_Made = TypeVar("_Made")
_FUNCTION_NAME = re.compile(r"(\w[\w.]*):(\w[\w.]*)")


class FrameOption:
    """A DataFrame as it was when it was given. Two are equal when their contents are."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.original = frame
        self.frame = unshared(frame)
        self._made: dict[Hashable, Any] = {}

    def once(self, what: Hashable, make: Callable[[], _Made]) -> _Made:
        """Return something that follows from the frame alone. A service is checked many times as it is built."""
        if what not in self._made:
            self._made[what] = make()
        made: _Made = self._made[what]
        return made

    @classmethod
    def of(cls, value: Any) -> "FrameOption":
        """Hold a DataFrame or a GeoDataFrame."""
        if isinstance(value, FrameOption):
            return value
        if not isinstance(value := as_pandas(value), pd.DataFrame):
            kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix("builtins.")
            raise Error(f"it should be a DataFrame, not a {kind}.")
        return cls(value)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, FrameOption) and bool(self.frame.equals(other.frame)))

    def __hash__(self) -> int:
        return hash(self.frame.shape)

    def __repr__(self) -> str:
        return f"<DataFrame of {len(self.frame):,} rows>"


@dataclass(frozen=True)
class FunctionName:
    """A function named as ``module:name``. Nothing is imported until `load`."""

    module: str
    name: str
    folder: Path
    """Where the module is looked for, besides the installed packages."""

    @property
    def own_file(self) -> Path | None:
        """The module, if it is one file in the folder."""
        file = self.folder / f"{self.module}.py"
        return file if file.is_file() else None

    def load(self) -> Callable[..., Any]:
        """Import the function."""
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        importlib.invalidate_caches()
        try:
            function: Any = reduce(getattr, self.name.split("."), importlib.import_module(self.module))
        except Exception as error:
            raise Error(f"cannot import {self}: {type(error).__name__}: {error}") from error
        if not callable(function):
            raise Error(f"{self} is a {type(function).__name__}, not a function.")
        return function  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


def _function(value: Any) -> Any:
    if callable(value) or isinstance(value, FunctionName):
        return value
    if isinstance(value, str) and (named := _FUNCTION_NAME.fullmatch(value)):
        return FunctionName(named[1], named[2], current_folder())
    raise Error(f"it should be a function, or its name as 'module:name', not {value!r}.")


def as_table(value: Any) -> Location | FrameOption:
    """Return a DataFrame as it is now, or the location of a file."""
    value = as_pandas(value)
    return FrameOption.of(value) if isinstance(value, pd.DataFrame | FrameOption) else Location.of(value)


def _stream(value: Any) -> Any:
    import streamz  # late, because it imports Dask where that is installed

    if not isinstance(value, streamz.Stream):
        raise Error(f"it should be a streamz.Stream, not a {type(value).__name__}.")
    return value


def one_or_several(value: Any) -> Any:
    """Let one text stand for a list of one."""
    return (value,) if isinstance(value, str) else value


UserStream = Annotated[Any, PlainValidator(_stream), Holds.OBJECT]
Function = Annotated[Callable[..., Any] | FunctionName, PlainValidator(_function, json_schema_input_type=str)]
Names = Annotated[tuple[str, ...], BeforeValidator(one_or_several)]
"""Several names, or one."""
