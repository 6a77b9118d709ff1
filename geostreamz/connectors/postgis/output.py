"""The PostGIS output: its options, and a writer that copies each batch into the table in one transaction."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pydantic import PrivateAttr, SecretStr, field_validator, model_validator

from geostreamz.connectors.base.table_output import TableOutput, free_name, missing_keys
from geostreamz.connectors.base.writers import problems_of
from geostreamz.connectors.net.tls import TlsOption
from geostreamz.connectors.postgis.login import NOT_A_URL, PASSING_STATES, DatabaseLogin, reason_of
from geostreamz.connectors.postgis.table import TableLayout, check_name, is_missing, prepare, quoted
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.secrets import Address, as_written
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.columns import flags
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.locations import VARIABLE, is_confined
from geostreamz.messages import Error

# SQLSTATEs, or their classes, that one row can cause: a value, a constraint, a view's check, a size, a trigger.
# PostGIS reports a geometry that it cannot read as XX000.
_OF_A_ROW = ("22", "23", "44", "54", "P0", "XX000")
_NO_UNIQUE_INDEX = "42P10"
_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
_STAGE = "pg_temp.geostreamz_stage"
_BEGIN = "SET LOCAL lock_timeout = '10s'; SET CONSTRAINTS ALL IMMEDIATE"
POSITIONS = "geostreamz_positions"
_SCHEMA = "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(%s)"
_COLUMNS = "token text PRIMARY KEY, target text NOT NULL, rows bigint NOT NULL, clock bigint NOT NULL"


class PostGIS(TableOutput):
    """An output that writes to a PostGIS table, which is created if it is missing."""

    positional = "url"
    type: Literal["postgis"] = "postgis"
    url: Address
    """The database, as ``postgresql://user@host:5432/name``."""
    table: str
    """The table, or ``schema.table``. Letter case counts."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    tls: TlsOption = None
    """The files of a private CA and of a client certificate. Another machine must have verified TLS in any case."""

    _confined: bool = PrivateAttr(default_factory=is_confined)

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _stands_alone(self) -> Self:
        if self._confined:
            self._login()
        return self

    def _login(self) -> DatabaseLogin:
        return DatabaseLogin(self.url, self.password, self.tls, confined=self._confined)

    @field_validator("url")
    @classmethod
    def _is_url(cls, url: str | SecretStr) -> str | SecretStr:
        if not re.match("postgres(ql)?://", as_written(url)) and not VARIABLE.fullmatch(as_written(url)):
            raise Error(NOT_A_URL)
        return url

    @field_validator("table")
    @classmethod
    def _is_name(cls, table: str) -> str:
        for part in table.split(".", 1):
            check_name(part)
        return table

    @property
    def hint(self) -> str:
        return self.table.rpartition(".")[2]

    @property
    def destination(self) -> str:
        return f"{re.sub('(?<=://).*@|[?].*', '', as_written(self.url))} {self.table}"

    def shared_key(self, definition: Definition) -> tuple[str, ...] | None:
        """Only one writer can tell which of its rows a table has, and so append each once."""
        return self.key_of(definition) or None

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        if definition:
            self.key_of(definition)
            for name in definition.fields:
                check_name(name)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return PostgisWriter(self._login(), self.table, self.key_of(context.definition), context)


class _Commit(NamedTuple):
    """The last transaction, which is remembered in case the answer to its commit is lost."""

    batch: Batch
    transaction: int
    problems: Problems


class PostgisWriter(Writer):
    """The writer of a PostGIS output. The mode latest copies to a temporary table, and merges from there."""

    _layout: TableLayout

    def __init__(self, login: DatabaseLogin, table: str, key: Sequence[str], context: WriterContext) -> None:
        self._login, self._name, self._key, self._context = login, table, key, context
        self._table = quoted(*table.split(".", 1))
        self._connection: Any = None
        self._last: _Commit | None = None
        self._copy = self._merge = ""
        self._positions = AppendPosition(context.resume) if context.durable and not key else None

    def connect(self) -> None:
        self.close(False)
        self._connection = connection = self._login.connect()
        with self._as_link_errors(), connection.transaction():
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
        with self._as_link_errors():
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
        with self._as_link_errors():
            if self._last and self._last.batch is batch and self._was_committed(self._last.transaction):
                return self._last.problems
            lines, problems = self._lines(batch)
            with connection.transaction():
                connection.execute(_BEGIN)
                rows = problems.valid_rows(len(batch))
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

    def _was_committed(self, transaction: int) -> bool:
        """Tell whether a commit whose answer was lost took effect."""
        try:
            (status,) = self._connection.execute("SELECT txid_status(%s)", [transaction]).fetchone()
        except self._login.psycopg.errors.InvalidParameterValue:  # a server that has crashed never heard of it
            return False
        if status == "in progress":
            raise LinkError("the database has yet to end the transaction of the connection that was lost.")
        return bool(status == "committed")

    @contextmanager
    def _as_link_errors(self) -> Iterator[None]:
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
            passing = not error.sqlstate or error.sqlstate.startswith(PASSING_STATES)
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


class AppendPosition:
    """The number of rows appended, which commits with them, so that none is appended again after a crash.

    It is one row of a table beside the target. Its token tells this output's run of positions from any other.
    """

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
        if is_missing(connection, table):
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
