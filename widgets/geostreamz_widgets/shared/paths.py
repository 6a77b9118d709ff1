"""What to offer while a path is typed or browsed for."""

import itertools
import os
from pathlib import Path
from typing import Any

_MOST_SUGGESTED = 50
_MOST_LISTED = 5_000


def suggestions(typed: str, suffixes: tuple[str, ...] = ("",), most: int = _MOST_SUGGESTED) -> list[str]:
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
    return sorted(found, key=lambda path: (path.endswith("/"), path.lower()))[:most]


def listing(typed: str) -> dict[str, Any]:
    """Return the nearest folder to what has been typed, with the one above it and what it holds."""
    place = Path(os.path.normpath(typed.strip() or "."))
    folder = next((near for near in (place, *place.parents) if os.path.isdir(os.path.expanduser(near))), Path())  # noqa: PTH111, PTH112 - these never raise
    lead = "" if folder == Path() else folder.as_posix().removesuffix("/") + "/"
    found = suggestions(lead, most=_MOST_LISTED)
    return {
        "folder": lead,
        "title": str(folder.expanduser().resolve()),
        "above": f"{lead}../",
        "paths": sorted(found, key=lambda path: not path.endswith("/")),
        "isCut": len(found) == _MOST_LISTED,
    }
