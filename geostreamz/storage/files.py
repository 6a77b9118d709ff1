"""Writes that outlast a power cut, to files that only their owner can read."""

import os
from pathlib import Path

from geostreamz.disks import sync_descriptor

OWNER_ONLY = 0o700


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder, and journals its names itself
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def private(path: str, flags: int) -> int:
    """Open a file, as the `opener` of `open`. If it is new, only its owner may read it."""
    return os.open(path, flags, 0o600)


def make_folder(path: Path, *, mode: int = 0o777) -> None:
    """Make a folder, and those above it. `mode` is for the last alone."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync(path.parent)


def replace(path: Path, data: bytes) -> None:
    """Give a file new contents, whole or not at all."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=private) as file:
        file.write(data)
    sync(draft)
    draft.replace(path)
    sync(path.parent)
