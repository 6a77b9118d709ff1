"""Copies batches into a table, each in one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.connectors.base.confirmations import problems_of
from geostreamz.connectors.base.table_output import free_name, missing_keys
from geostreamz.connectors.postgis.connecting import DatabaseLogin, reason_of
from geostreamz.connectors.postgis.positions import POSITIONS, Positions
from geostreamz.connectors.postgis.table import TableLayout, prepare, quoted
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Writer, WriterContext
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import flags
from geostreamz.events.convert.texts import as_text
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.messages import Error

# SQLSTATEs, or their classes, that one row can cause: a value, a constraint, a view's check, a size, a trigger.
# PostGIS reports a geometry that it cannot read as XX000.
_OF_A_ROW = ("22", "23", "44", "54", "P0", "XX000")
_PASSING = ("08", "40", "53", "55P03", "57")
_NO_UNIQUE_INDEX = "42P10"
_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
_STAGE = "pg_temp.geostreamz_stage"
_BEGIN = "SET LOCAL lock_timeout = '10s'; SET CONSTRAINTS ALL IMMEDIATE"


class _Commit(NamedTuple):
    batch: Batch
    transaction: int
    problems: Problems


class TableWriter(Writer):
    """The mode latest copies to a temporary table, and merges from there."""

    _layout: TableLayout

    def __init__(self, login: DatabaseLogin, table: str, key: Sequence[str], context: WriterContext) -> None:
        self._login, self._name, self._key, self._context = login, table, key, context
        self._table = quoted(*table.split(".", 1))
        self._connection: Any = None
        self._last: _Commit | None = None
        self._copy = self._merge = ""
        self._positions = Positions(context.resume) if context.durable and not key else None

    def connect(self) -> None:
        self.close(False)
        self._connection = connection = self._login.connect()
        with self._explaining(), connection.transaction():
            connection.execute(_BEGIN)
            self._layout = prepare(connection, self._table, self._context.definition, self._key, self._context.notify)
            columns = ", ".join(map(quoted, self._layout.columns))
            self._copy = f"COPY {_STAGE if self._key else self._table} ({columns}) FROM STDIN"
            if self._key:
                self._stage(columns)
            self._insert(b"")  # which shows a missing privilege or index now
        self._read_position()

    def write(self, batch: Batch) -> Problems:
        written = self._positions.count_written(batch) if self._positions else 0
        problems = self._commit(batch, written) if written < len(batch) else NO_PROBLEMS
        if self._positions:
            self._positions.advance(batch)
        return problems

    def position(self) -> Any:
        return self._positions and self._positions.position()

    def _read_position(self) -> None:
        with self._explaining():
            try:
                with self._connection.transaction():
                    self._connection.execute(_BEGIN)
                    if self._positions:
                        self._positions.read(self._connection, self._table)
            except self._login.psycopg.errors.InsufficientPrivilege:
                self._positions = None
                self._context.notify(
                    f"it may not create or change the table {POSITIONS} beside its own, so a crash can repeat rows."
                )

    def _commit(self, batch: Batch, start: int) -> Problems:
        """Write the rows from `start` on."""
        connection = self._connection
        with self._explaining():
            if self._last and self._last.batch is batch and self._went_through(self._last.transaction):
                return self._last.problems
            lines, problems = self._lines(batch)
            with connection.transaction():
                connection.execute(_BEGIN)
                rows = problems.sound_rows(len(batch))
                refused = problems_of(self._insert_all(lines, rows[rows >= start]))
                if self._positions:
                    self._positions.store(connection, batch)
                problems = Problems.first_of([problems, refused])
                self._last = _Commit(batch, connection.execute("SELECT txid_current()").fetchone()[0], problems)
        self._last = None
        return problems

    def close(self, complete: bool) -> None:
        if self._connection:
            self._connection.close()

    def _went_through(self, transaction: int) -> bool:
        """Tell whether a commit whose answer was lost took effect."""
        try:
            (status,) = self._connection.execute("SELECT txid_status(%s)", [transaction]).fetchone()
        except self._login.psycopg.errors.InvalidParameterValue:  # a server that has crashed never heard of it
            return False
        if status == "in progress":
            raise LinkError("the database has yet to end the transaction of the connection that was lost.")
        return bool(status == "committed")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Make a `LinkError` of what no row is to blame for, so that rows wait until it is mended."""
        try:
            yield
        except LinkError:
            raise
        except Error as error:
            raise LinkError(f"table {self._name}: {error}", passing=False) from None
        except self._login.psycopg.Error as error:
            reason = reason_of(error)
            if error.sqlstate == _NO_UNIQUE_INDEX:
                index = f"CREATE UNIQUE INDEX ON {self._table} ({self._quoted_key()})"
                reason = f"the mode 'latest' needs a unique key. Run: {index}"
            passing = not error.sqlstate or error.sqlstate.startswith(_PASSING)
            raise LinkError(f"table {self._name}: {reason}", passing=passing) from None

    def _quoted_key(self) -> str:
        return ", ".join(quoted(self._layout.plain[name]) for name in self._key)

    def _stage(self, columns: str) -> None:
        layout, time, key = self._layout, self._context.definition.time, self._quoted_key()
        number = quoted(free_name("number", layout.columns))
        self._connection.execute(
            f"CREATE TEMP TABLE {_STAGE} ON COMMIT DELETE ROWS AS SELECT {columns} FROM {self._table} WITH NO DATA;"
            f"ALTER TABLE {_STAGE} ADD {number} bigint GENERATED ALWAYS AS IDENTITY"
        )
        time = time and quoted(layout.plain[time])
        newest = f"{time} DESC NULLS LAST, " if time else ""
        changes = ", ".join(f"{name} = excluded.{name}" for name in map(quoted, layout.columns))
        self._merge = (
            f"WITH staged AS (DELETE FROM {_STAGE} RETURNING *) INSERT INTO {self._table} AS kept ({columns}) "
            f"SELECT DISTINCT ON ({key}) {columns} FROM staged ORDER BY {key}, {newest}{number} DESC "
            f"ON CONFLICT ({key}) DO UPDATE SET {changes}"
        ) + (f" WHERE kept.{time} IS NULL OR kept.{time} <= excluded.{time}" if time else "")

    def _lines(self, batch: Batch) -> tuple[pa.Array, Problems]:
        """Return each row in COPY's text format, and the rows that need not be tried."""
        texts, found = [], [missing_keys(batch, self._key)]
        for name in self._layout.plain:
            field = batch.definition[name]
            text = as_text(batch[name], field)
            if field.type == "string" or field.many or field.fields:
                has_nul = flags(pc.match_substring(text, "\0"))
                found.append(Problems.where(has_nul, f"{name}: PostgreSQL cannot keep the character NUL in text."))
                for character, escape in _ESCAPES.items():
                    text = pc.replace_substring(text, character, escape)
            texts.append(text)
        for column in self._layout.geometries:
            shapes, problems = column.shapes(batch)
            found.append(problems)
            shapes = shapely.set_srid(shapes, column.srid)
            texts.append(pa.array(shapely.to_wkb(shapes, hex=True, include_srid=True, output_dimension=3), pa.string()))
        lines = pc.binary_join_element_wise(*texts, "\t", null_handling="replace", null_replacement=r"\N")
        return lines, Problems.first_of(found)

    def _insert_all(self, lines: pa.Array, rows: Integers) -> dict[int, str]:
        """Write rows, halving those that fail together. Return why each that fails alone does."""
        if not len(rows):
            return {}
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], lines.take(rows)), "\n")[0]
        try:
            with self._connection.transaction():
                self._insert(text.as_buffer().to_pybytes() + b"\n")
        except self._login.psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_OF_A_ROW):
                raise
            if len(rows) == 1:
                return {int(rows[0]): f"the database refused it: {reason_of(error)}"}
        else:
            return {}
        middle = len(rows) // 2
        return self._insert_all(lines, rows[:middle]) | self._insert_all(lines, rows[middle:])

    def _insert(self, text: bytes) -> None:
        with self._connection.cursor() as cursor:
            with cursor.copy(self._copy) as copy:
                copy.write(text)
            if self._merge:
                cursor.execute(self._merge)
