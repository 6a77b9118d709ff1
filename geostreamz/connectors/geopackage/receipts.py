"""Which rows each write has added, as recorded in its own transaction, in a table that readers do not list."""

import secrets
from typing import Any

from geostreamz.connectors.geopackage.database import Database
from geostreamz.connectors.geopackage.sqlite_process import RECEIPTS, Receipt
from geostreamz.contracts.output import WriterContext


class Receipts:
    """Writes are numbered from 1. The receipt 0 has no rows, and marks the file as ours."""

    def __init__(self, context: WriterContext, shape: str) -> None:
        position = context.resume if isinstance(context.resume, dict) and "writes" in context.resume else None
        self._notify, self._shape = context.notify, shape
        self.token: str = position["token"] if position else secrets.token_hex(8)
        self.writes: int = position["writes"] if position else 0
        self.resumes = position is not None
        self.fits = position is not None and position["shape"] == shape
        """Whether the rows that were written have the fields and the key of those to come."""
        self.settled = 0

    def position(self) -> Any:
        """Do as `Writer.position`."""
        return {"token": self.token, "writes": self.writes, "shape": self._shape}

    def next(self) -> Receipt:
        """Return the receipt of the next write."""
        return self.token, self.writes + 1, self.settled

    def are_in(self, database: Database) -> bool:
        """Tell whether this is the file that was written to."""
        return bool(
            database.query("SELECT 1 FROM sqlite_master WHERE name = ?", RECEIPTS)
            and database.query(f"SELECT 1 FROM {RECEIPTS} WHERE token = ?", self.token)
        )

    def take_back(self, database: Database, layer: str) -> None:
        """Remove the rows that were added after the position."""
        was_moved = self.writes > 0 and not self.are_in(database)
        if not database.take_back(layer, self.token, self.writes) or was_moved:
            self._notify(
                f"the layer {layer!r} has been moved, replaced or edited since it was written, so it is left alone. "
                "Any rows that it got after the last checkpoint are written again."
            )
