"""How many rows an output has appended, which commits with them, so that none is appended again after a crash."""

import secrets
from typing import Any

import numpy as np

from geostreamz.connectors.postgis.table import quoted
from geostreamz.events.batch import NO_TIME, Batch

POSITIONS = "geostreamz_positions"
_SCHEMA = "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(%s)"
_COLUMNS = "token text PRIMARY KEY, target text NOT NULL, rows bigint NOT NULL, clock bigint NOT NULL"


class Positions:
    """One row of a table beside the target. Its token tells this output's run of positions from any other."""

    def __init__(self, resume: Any) -> None:
        position = resume if isinstance(resume, dict) and "rows" in resume else {}
        self._token: str = position.get("token") or secrets.token_hex(8)
        self._rows: int = position.get("rows", 0)
        self._table: str | None = None
        self._committed = 0, NO_TIME  # by the run that crashed: how many rows, and the clock at the last

    def position(self) -> Any:
        """Do as `Writer.position`."""
        return {"token": self._token, "rows": self._rows}

    def read(self, connection: Any, target: str) -> None:
        """In a transaction, learn how far an earlier run came. This waits for a commit of its that is under way."""
        if self._table:
            return
        table = quoted(connection.execute(_SCHEMA, [target]).fetchone()[0], POSITIONS)
        connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
        if not connection.execute("SELECT to_regclass(%s)", [table]).fetchone()[0]:
            connection.execute(f"CREATE TABLE {table} ({_COLUMNS})")
        self._committed = connection.execute(
            f"INSERT INTO {table.replace('%', '%%')} VALUES (%s, %s, %s, %s) "
            "ON CONFLICT (token) DO UPDATE SET target = excluded.target RETURNING rows, clock",
            [self._token, target, self._rows, int(NO_TIME)],
        ).fetchone()
        self._table = table

    def count_written(self, batch: Batch) -> int:
        """Return how many of the first rows are in the table already. After an edit, the clock says when to stop."""
        rows, clock = self._committed
        return max(min(rows - self._rows, int(np.searchsorted(batch.clock, clock, "right"))), 0)

    def store(self, connection: Any, batch: Batch) -> None:
        """In the transaction that appends a batch, note that it has been."""
        assert self._table is not None
        connection.execute(
            f"UPDATE {self._table.replace('%', '%%')} SET rows = %s, clock = %s WHERE token = %s",
            [self._rows + len(batch), int(batch.clock[-1]), self._token],
        )

    def advance(self, batch: Batch) -> None:
        """Count a batch that is in the table."""
        self._rows += len(batch)
