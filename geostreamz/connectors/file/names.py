"""The names that an output's files have on their way to being complete."""

import os
from itertools import count
from pathlib import Path

from geostreamz.contracts.output import WriterContext
from geostreamz.messages import Error


def partial_of(path: Path) -> Path:
    """Return the name that a file has until it is complete."""
    return path.with_name(f"{path.name}.partial")


def live_marker(path: Path) -> Path:
    """Return the empty file whose presence says that a live run has appended to `path`."""
    return path.with_name(f".{path.name}.live")


def lock_file_of(path: Path) -> Path:
    """Return the file that is locked while a service writes `path`."""
    return path.with_name(f".{path.name}.lock")


def check_writable(path: Path) -> None:
    """Refuse a path at which no file can be written."""
    if path.exists() and not path.is_file():
        raise Error(f"{path} is {'a folder' if path.is_dir() else 'a device or a pipe'}, not a file.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise Error(f"{path} cannot be written: check that {folder} is a folder that you may write in.")


def midway_notice(path: Path) -> str:
    """Return the notice for a file that an edit opens in the middle of a finite run."""
    return f"{path.name} gets the rows from here on. Call run() for those of the whole input."


def set_earlier_rows_aside(path: Path, context: WriterContext) -> None:
    """After an edit in the middle of a finite run, set the rows written so far aside."""
    if not context.midway:
        return
    context.notify(midway_notice(path))
    if partial_of(path).exists():
        context.notify(f"the rows written before this edit are in {set_partial_aside(path).name}.")


def set_partial_aside(path: Path) -> Path:
    """Give the partial file of `path` a free name, and return that."""
    names = (partial_of(numbered(path, str(number))) for number in count(1))
    return partial_of(path).rename(next(name for name in names if not name.exists()))


def is_gzip(path: Path) -> bool:
    """Tell whether the name asks for compression."""
    return path.name.removesuffix(".partial").lower().endswith(".gz")


def numbered(path: Path, number: str) -> Path:
    """Return the name with a hyphen and `number` before its suffix."""
    suffix = "".join(path.suffixes[-2:]) if is_gzip(path) else path.suffix
    return path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")
