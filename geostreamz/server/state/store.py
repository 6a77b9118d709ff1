"""What the server keeps for its next start, in a hidden folder that no confined location can name."""

import hashlib
import json
import re
import threading
from pathlib import Path
from typing import Any

from geostreamz.messages import Error, describe, notify
from geostreamz.storage import files


def hidden_folder(folder: Path) -> Path:
    """Return the folder of the server's own files, which is made if need be."""
    hidden = folder / ".geostreamz"
    hidden.mkdir(mode=files.OWNER_ONLY, parents=True, exist_ok=True)  # records may hold passwords
    return hidden


class RecordStore:
    """A store of JSON records of one kind, by name."""

    def __init__(self, folder: Path, kind: str) -> None:
        self._home, self._folder = folder, hidden_folder(folder) / kind
        self._locks: dict[str, threading.RLock] = {}

    def changing(self, name: str) -> threading.RLock:
        """Return the lock that lets one change at a time happen under a name."""
        if not re.fullmatch(r"\w[\w .-]{0,99}", name):
            raise Error(
                f"a name has up to 100 letters, digits, spaces, dots and hyphens, which {name[:120]!r} has not."
            )
        return self._locks.setdefault(name, threading.RLock())

    def read(self) -> dict[str, dict[str, Any]]:
        """Return all records."""
        records = {}
        for path in self._folder.glob("*.json"):
            try:
                name, record = json.loads(path.read_bytes())
                records[name] = record
            except (OSError, ValueError, TypeError) as error:
                notify(f"{path} cannot be read, and is left out: {describe(error)}")
        return dict(sorted(records.items()))

    def write(self, name: str, record: dict[str, Any]) -> None:
        """Keep a record whole, or leave the old one."""
        hidden_folder(self._home)
        self._folder.mkdir(exist_ok=True)
        files.replace(self._path(name), json.dumps([name, record]).encode())

    def remove(self, name: str) -> None:
        """Drop a record."""
        self._path(name).unlink(missing_ok=True)

    def state_of(self, name: str) -> Path:
        """Return the place of a state folder, beside the record."""
        return self._path(name).with_suffix(".state")

    def _path(self, name: str) -> Path:
        # Some file systems take two names for one, or refuse a name such as CON.
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"
