"""Where an output stood when it opened, if that was after the last checkpoint, as when a definition is inferred."""

import hashlib
import json
from pathlib import Path
from typing import Any

from geostreamz.storage import files


class FirstPosition:
    """A file in the state folder, which stands in for a position until a checkpoint has one."""

    def __init__(self, state: Path, destination: str) -> None:
        name = hashlib.blake2b(destination.encode(errors="replace"), digest_size=8).hexdigest()
        self._path = state / f"opened-{name}.json"

    def read(self) -> Any:
        """Return the position, if there is one."""
        return json.loads(self._path.read_bytes()) if self._path.exists() else None

    def write(self, position: Any) -> None:
        """Keep a position, before any row is written after it."""
        files.replace(self._path, json.dumps(position).encode())

    def remove(self) -> None:
        """Forget it."""
        self._path.unlink(missing_ok=True)
