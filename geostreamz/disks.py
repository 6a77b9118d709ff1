"""Calls on files that differ between operating systems."""

import contextlib
import os
import sys
from pathlib import PurePath


def sync_descriptor(descriptor: int) -> None:
    """Wait until what was written to an open file is on the disk."""
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the data in the drive's own cache. Network file systems refuse this stronger call.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sqlite_uri(path: PurePath, query: str) -> str:
    """Return the URI of a database. SQLite takes no host in one, so a Windows share's server goes in the path."""
    rest = path.as_uri().removeprefix("file://")
    return f"file://{rest if rest.startswith('/') else f'//{rest}'}?{query}"
