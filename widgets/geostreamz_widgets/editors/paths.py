"""What to offer while a path is typed."""

import itertools
import os
from pathlib import Path

_MOST_SUGGESTED = 50
_MOST_LISTED = 5_000


def suggestions(typed: str, suffixes: tuple[str, ...] = ("",)) -> list[str]:
    """Return the files with these suffixes, and then the folders, whose paths begin with what has been typed."""
    start = os.path.split(typed)[1]
    lead = typed.removesuffix(start)
    try:
        with os.scandir(Path(lead).expanduser()) as entries:
            alike = (
                entry for entry in entries if entry.name.lower().startswith(start.lower()) and entry.name[0] != "."
            )
            found = [
                lead + entry.name + "/" * entry.is_dir()
                for entry in itertools.islice(alike, _MOST_LISTED)
                if entry.is_dir() or entry.name.lower().removesuffix(".gz").endswith(suffixes)
            ]
    except (OSError, RuntimeError, ValueError):  # no such folder, no such user, or no path at all
        return []
    return sorted(found, key=lambda path: (path.endswith("/"), path.lower()))[:_MOST_SUGGESTED]
