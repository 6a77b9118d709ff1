"""A GeoPackage as an SQLite database, which a process of its own has open."""

import contextlib
import pickle
import sqlite3
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geostreamz.connectors.geopackage.sqlite_process import Receipt
from geostreamz.contracts.link_errors import LinkError
from geostreamz.disks import sqlite_uri

SECONDS_FOR_A_LOCK = 2.0  # new readers wait while we do, and GDAL gives up after five
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


class Database:
    """A connection to a GeoPackage, through a process of its own. Every failure is a `LinkError`."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        script = Path(__file__).with_name("sqlite_process.py")
        command = [sys.executable, "-I", "-S", str(script), sqlite_uri(path, "mode=rw"), str(SECONDS_FOR_A_LOCK)]
        # In a group of its own, a signal to ours cannot end it while queued rows are still to be written.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows has no sessions
        )

    def query(self, statement: str, *values: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        return list(self._ask("query", statement, values))

    def script(self, steps: Sequence[tuple[Any, ...]]) -> None:
        """Run statements, each followed by its values, in one transaction."""
        self._ask("script", steps)

    def write(
        self,
        layer: str,
        statements: Sequence[str],
        columns: Sequence[Any],
        *,
        has_extent: bool,
        receipt: Receipt | None,
    ) -> dict[int, str]:
        """In one transaction, run statements for each row until one changes something. Return the refusals.

        With `has_extent`, the last column is the geometry, which the layer's extent is widened to hold.
        """
        return dict(self._ask("write", layer, statements, columns, has_extent, receipt))

    def insert(self, tables: Mapping[str, Sequence[Sequence[Any]]]) -> None:
        """In one transaction, put rows, given as all their columns, into tables in the place of any with their keys."""
        self._ask("insert", tables)

    def take_back(self, layer: str, token: str, after: int) -> bool:
        """Remove the rows of the writes whose receipts have later numbers. Tell whether all were as they were left."""
        return bool(self._ask("take_back", layer, token, after))

    def close(self) -> None:
        """End the process."""
        with contextlib.suppress(OSError), self._process:
            pass

    def _ask(self, *job: Any) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        try:
            pickle.dump(job, requests)
            requests.flush()
            answer = pickle.load(answers)
        except (OSError, EOFError):
            raise LinkError(f"the process that writes {self._name} has ended.") from None
        if isinstance(answer, sqlite3.Error):
            if getattr(answer, "sqlite_errorcode", 0) & 0xFF in _PASSING:
                raise LinkError(f"another program has {self._name} locked.")
            raise LinkError(f"{self._name}: {answer}.", passing=False) from answer
        return answer
