"""Runs SQL on one GeoPackage for the process that started it. It is a script, and needs only the standard library.

GDAL has its own copy of SQLite, and two copies in one process do not see each other's file locks
(sqlite.org/howtocorrupt.html, 2.2). A notebook that read a layer while we wrote it could be given half a write.
"""

import pickle
import sqlite3
import struct
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

_EMPTY = 0b10000


def _bound(place: int, blob: bytes) -> float:
    # The index's triggers ask this only of geometries that we write, which all have an envelope.
    return float(struct.unpack_from("<d", blob, 8 + 8 * place)[0])


def _query(connection: sqlite3.Connection, statement: str, values: Sequence[Any]) -> list[Any]:
    return connection.execute(statement, values).fetchall()


def _each(connection: sqlite3.Connection, statements: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[int, str]:
    refused = {}
    for number, row in enumerate(rows):
        try:
            any(connection.execute(statement, row).rowcount for statement in statements)
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:
            if not connection.in_transaction:  # a trigger has rolled the other rows back too
                raise
            refused[number] = str(error)
    return refused


def _serve(uri: str, seconds_to_wait: float) -> None:
    connection = None
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
        job, *arguments = pickle.load(sys.stdin.buffer)
        answer: Any
        try:
            connection = connection or _connect(uri, seconds_to_wait)
            answer = (_each if job == "each" else _query)(connection, *arguments)
        except sqlite3.Error as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    if connection:
        connection.close()


def _connect(uri: str, seconds_to_wait: float) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, seconds_to_wait, isolation_level=None, uri=True)
    connection.create_function("ST_IsEmpty", 1, lambda blob: blob and bool(blob[3] & _EMPTY), deterministic=True)
    for place, name in enumerate(("ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY")):
        connection.create_function(name, 1, partial(_bound, place), deterministic=True)
    return connection


if __name__ == "__main__":
    _serve(sys.argv[1], float(sys.argv[2]))
