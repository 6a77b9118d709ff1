"""Runs SQL on one GeoPackage for the process that started it. It is a script, and needs only the standard library.

GDAL has its own copy of SQLite, and two copies in one process do not see each other's file locks
(sqlite.org/howtocorrupt.html, 2.2). A notebook that read a layer while we wrote it could be given half a write.
Each transaction is one job, since GDAL keeps Python's other threads from running while it waits for a lock.
"""

import hashlib
import json
import pickle
import sqlite3
import struct
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

RECEIPTS = "gpkgext_geostreamz_receipts"  # GDAL lists no table with such a name as a layer
Receipt = tuple[str, int, int]
"""A writer's token, the number of a write, and the last number whose receipt is no longer needed."""

_EMPTY = 0b10000
_ENVELOPE = struct.Struct("<8x4d")
NAMED = "table_name = ?1 COLLATE NOCASE"
_TOUCH = f"UPDATE gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now') WHERE {NAMED}"
_WIDEN = f"""
    UPDATE gpkg_contents SET min_x = min(coalesce(min_x, ?2), ?2), max_x = max(coalesce(max_x, ?3), ?3),
        min_y = min(coalesce(min_y, ?4), ?4), max_y = max(coalesce(max_y, ?5), ?5) WHERE {NAMED}
"""


def quoted(name: str) -> str:
    """Return a name as SQL."""
    return '"' + name.replace('"', '""') + '"'


def _bound(place: int, blob: bytes) -> float:
    # The index's triggers ask this only of geometries that we write, which all have an envelope.
    return float(_ENVELOPE.unpack_from(blob)[place])


def _query(connection: sqlite3.Connection, statement: str, values: Sequence[Any]) -> list[Any]:
    return connection.execute(statement, values).fetchall()


def _script(connection: sqlite3.Connection, steps: Sequence[tuple[Any, ...]]) -> None:
    with connection:
        connection.execute("BEGIN EXCLUSIVE")
        for statement, *values in steps:
            connection.execute(statement, values)


def _insert(connection: sqlite3.Connection, tables: dict[str, Sequence[Sequence[Any]]]) -> None:
    with connection:
        connection.execute("BEGIN EXCLUSIVE")
        for table, columns in tables.items():
            statement = f"INSERT OR REPLACE INTO {quoted(table)} VALUES ({', '.join('?' * len(columns))})"
            connection.executemany(statement, zip(*columns, strict=True))


def _write(
    connection: sqlite3.Connection,
    layer: str,
    statements: Sequence[str],
    columns: Sequence[Sequence[Any]],
    has_extent: bool,
    receipt: Receipt | None,
) -> dict[int, str]:
    refused, written, added, cursor = {}, [], [], connection.cursor()
    with connection:
        connection.execute("BEGIN EXCLUSIVE")
        for number, row in enumerate(zip(*columns, strict=True)):
            try:
                for statement in statements:
                    if cursor.execute(statement, row).rowcount:
                        written.append(row[-1])
                        added.append(cursor.lastrowid)
                        break
            except (sqlite3.IntegrityError, sqlite3.DataError) as error:
                if not connection.in_transaction:  # a trigger has rolled the other rows back too
                    raise
                refused[number] = str(error)
        connection.execute(_TOUCH, [layer])
        if has_extent and (envelopes := b"".join([blob[8:40] for blob in written if blob])):
            bounds = struct.unpack(f"<{len(envelopes) // 8}d", envelopes)
            west, east, south, north = (bounds[side::4] for side in range(4))
            connection.execute(_WIDEN, [layer, min(west), max(east), min(south), max(north)])
        if receipt:
            token, number, settled = receipt
            connection.execute(f"DELETE FROM {RECEIPTS} WHERE token = ? AND number BETWEEN 1 AND ?", [token, settled])
            values = [token, number, json.dumps(added), _digest(connection, layer, added)]
            connection.execute(f"INSERT INTO {RECEIPTS} VALUES (?, ?, ?, ?)", values)
    return refused


def _digest(connection: sqlite3.Connection, layer: str, added: Sequence[int | None]) -> str:
    """Tell the rows of a write from any that have their numbers in a layer that was made anew."""
    ends = f"SELECT * FROM {quoted(layer)} WHERE rowid IN (?, ?)"
    rows = connection.execute(ends, [added[0], added[-1]]).fetchall() if added else []
    return hashlib.blake2b(repr(rows).encode(), digest_size=8).hexdigest()


def _take_back(connection: sqlite3.Connection, layer: str, token: str, after: int) -> bool:
    is_whole, later = True, f"FROM {RECEIPTS} WHERE token = ? AND number > ?"
    with connection:
        connection.execute("BEGIN EXCLUSIVE")
        connection.execute(
            f"CREATE TABLE IF NOT EXISTS {RECEIPTS} "
            "(token TEXT, number INTEGER, added TEXT, digest TEXT, PRIMARY KEY (token, number))"
        )
        connection.execute(f"INSERT OR IGNORE INTO {RECEIPTS} VALUES (?, 0, '[]', '')", [token])
        counts = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'").fetchall()
        for text, digest in _query(connection, f"SELECT added, digest {later} ORDER BY number DESC", [token, after]):
            if _digest(connection, layer, added := json.loads(text)) != digest:
                is_whole = False
                continue
            connection.executemany(f"DELETE FROM {quoted(layer)} WHERE rowid = ?", zip(added))
            if added and counts:  # so that the rows get the same numbers again
                rewind = "UPDATE sqlite_sequence SET seq = ? WHERE name = ? COLLATE NOCASE AND seq = ?"
                connection.execute(rewind, [min(added) - 1, layer, max(added)])
        connection.execute(f"DELETE {later}", [token, after])
    return is_whole


_JOBS: dict[str, Callable[..., Any]] = {
    "query": _query,
    "script": _script,
    "insert": _insert,
    "write": _write,
    "take_back": _take_back,
}


def _serve(uri: str, seconds_to_wait: float) -> None:
    connection = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, *arguments = pickle.load(sys.stdin.buffer)
        answer: Any
        try:
            connection = connection or _connect(uri, seconds_to_wait)
            answer = _JOBS[job](connection, *arguments)
        except sqlite3.Error as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    if connection:
        connection.close()


def _connect(uri: str, seconds_to_wait: float) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, seconds_to_wait, isolation_level=None, uri=True)
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, where a plain sync stops at the drive's cache
    connection.create_function("ST_IsEmpty", 1, lambda blob: blob and bool(blob[3] & _EMPTY), deterministic=True)
    for place, name in enumerate(("ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY")):
        connection.create_function(name, 1, partial(_bound, place), deterministic=True)
    return connection


if __name__ == "__main__":
    _serve(sys.argv[1], float(sys.argv[2]))
