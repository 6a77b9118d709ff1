"""A connection through SQLAlchemy that only reads, and whose failures say whether they may pass."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pydantic import SecretStr

from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.net.tls import Tls
from geostreamz.connectors.postgis.login import PASSING_STATES, DatabaseLogin
from geostreamz.connectors.sql.results import QueryResult, raw_columns
from geostreamz.connectors.sql.urls import NOT_A_URL, SQLITE_FILE
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import revealed
from geostreamz.events.field import Field, crs_name
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.locations import Location
from geostreamz.messages import Error, about

_POSTGRES = re.compile(r"^postgres(ql)?(\+psycopg2?)?://")
_HAS_READ_ONLY = ("postgresql", "mysql", "mariadb", "oracle")
_POSTGRES_TYPES = {"bool": "boolean", "int2": "short", "int4": "integer", "int8": "long"}
_POSTGRES_TYPES |= dict.fromkeys(("float4", "float8"), "double")
_POSTGRES_TYPES |= dict.fromkeys(("date", "timestamp", "timestamptz"), "date")
_SECONDS_FOR_A_LOCK = 10
_STEPS_BETWEEN_LOOKS = 100_000  # of SQLite's virtual machine, between two looks at the clock


class SqlDatabase:
    """A database that is asked one query at a time, each in a transaction that is rolled back. One thread owns it."""

    def __init__(
        self,
        url: str | SecretStr | Location,
        password: SecretStr | None,
        tls: Tls | None,
        seconds: float,
        secrets: Callable[[], Iterable[str]],
    ) -> None:
        """This opens no connection. A query may take so many `seconds`. No message shows what `secrets` gives."""
        self.sqlalchemy = needed("sqlalchemy", "sql")
        self._url, self._password, self._tls, self._seconds = url, password, tls, seconds
        self._secret: str | None = None
        self._secrets = secrets
        self._type_names: dict[int, str] = {}
        self._crs_names: dict[int, str] = {}

    @property
    def dialect(self) -> str:
        """SQLAlchemy's name for its kind."""
        return str(self._engine.dialect.name)

    def ask(self, statement: Any, params: Mapping[str, Any]) -> QueryResult:
        """Return all the rows of a statement."""
        with self._reading() as connection:
            answer = connection.execute(statement, params)
            if not answer.returns_rows:
                raise LinkError("the query gives no rows. It should be a SELECT.", passing=False)
            names = list(map(str, answer.keys()))
            described = getattr(answer.cursor, "pgresult", None)
            types = [(described.ftype(at), described.fmod(at)) for at in range(len(names))] if described else []
            # SQLAlchemy's own rows would take longer to make than the driver's, and add nothing to these two.
            is_plain = described or isinstance(answer.cursor, sqlite3.Cursor)
            result = QueryResult(names, answer.cursor.fetchall() if is_plain else list(map(tuple, answer.fetchall())))
            answer.close()
            return self._with_postgres_types(connection, result, types) if types else result

    def columns_of(self, result: QueryResult, crs: str | None) -> RawColumns:
        """Return a result as raw columns. `crs` is that of geometry with no SRID."""
        return raw_columns(result, lambda srid: self._crs_of(srid) if srid else crs)

    def close(self) -> None:
        """Close any connection that is open."""
        if "_engine" in vars(self):
            self._engine.dispose()

    @cached_property
    def _engine(self) -> Any:
        sqlalchemy, url = self.sqlalchemy, self._url
        create = partial(sqlalchemy.create_engine, hide_parameters=True)
        if not isinstance(url, Location):
            text = revealed_text(url)
            url = Location.of(file[1]) if (file := SQLITE_FILE.fullmatch(text)) else text
        if isinstance(url, str) and _POSTGRES.match(url):
            login = DatabaseLogin(SecretStr(_POSTGRES.sub("postgresql://", url)), self._password, self._tls)
            return create("postgresql+psycopg://", creator=partial(_open_postgres, login), pool_pre_ping=True)
        if self._tls:
            raise Error("'tls' is for PostgreSQL. For another database, put its driver's settings in the URL.")
        if isinstance(url, Location):  # opened for each query, since the file may have been replaced
            return create("sqlite://", creator=partial(_open_sqlite, url), poolclass=sqlalchemy.NullPool)
        try:
            parsed = sqlalchemy.make_url(url)
        except (sqlalchemy.exc.ArgumentError, ValueError):
            raise Error(f"url: {NOT_A_URL}") from None  # its own message would quote the password
        if "@" in f"{parsed.host}{parsed.database}" and parsed.host:
            raise Error(f"url: {NOT_A_URL}")
        parsed = parsed.set(password=revealed(self._password)) if self._password else parsed
        self._secret = parsed.password
        try:
            return create(parsed, pool_pre_ping=True)
        except sqlalchemy.exc.NoSuchModuleError:
            raise Error(f"url: SQLAlchemy knows no database {parsed.drivername!r}. Install its dialect.") from None
        except ImportError as error:
            raise Error(f"url: {parsed.drivername} needs the driver {error.name}. Install that.") from None
        except sqlalchemy.exc.ArgumentError:
            raise Error(f"url: {NOT_A_URL}") from None

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        engine, is_connected = self._engine, False
        try:
            with engine.connect() as connection:
                is_connected = True
                self._restrict(connection)
                yield connection
        except (self.sqlalchemy.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
            raise self._explained(error, is_connected) from None

    def _restrict(self, connection: Any) -> None:
        """Have the database refuse to write, and give up in time, where it can."""
        kind = connection.dialect.name
        if kind in _HAS_READ_ONLY:
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        if kind == "postgresql":
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {min(int(self._seconds * 1000) + 1, 2**31 - 1)}")
        if isinstance(driver := connection.connection.dbapi_connection, sqlite3.Connection):
            connection.exec_driver_sql("PRAGMA query_only = ON")
            deadline = time.monotonic() + self._seconds
            driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)

    def _explained(self, error: Any, is_connected: bool) -> LinkError:
        cause = getattr(error, "orig", None) or error
        reason = str(cause).replace(self._secret, "***") if self._secret else str(cause)
        for secret in sorted(filter(None, map(str.strip, self._secrets())), key=len, reverse=True):
            pattern = re.escape(secret) if len(secret) > 3 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            reason = re.sub(pattern, "***", reason, flags=re.IGNORECASE)
        reason = reason.strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        state = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None) or ""
        if state == "SQLITE_INTERRUPT" or "statement timeout" in reason:
            return LinkError(f"the query took over {self._seconds:g} s. Make it quicker, or raise 'timeout'.")
        if not is_connected:  # drivers have no common way to tell a wrong password from a server that is down
            is_refusal = re.search(r"(?i)denied|password|login failed|authenticat", reason)
            return LinkError(f"the database cannot be reached: {reason}.", passing=not is_refusal)
        is_lost = getattr(error, "connection_invalidated", False)
        return LinkError(
            f"the query failed: {reason}.", passing=is_lost or state.startswith((*PASSING_STATES, "SQLITE_BUSY"))
        )

    def _with_postgres_types(self, connection: Any, result: QueryResult, types: list[tuple[int, int]]) -> QueryResult:
        if unknown := sorted({oid for oid, _ in types} - self._type_names.keys()):
            naming = self.sqlalchemy.text("SELECT oid::int8, typname FROM pg_type WHERE oid::int8 = ANY(:oids)")
            self._type_names |= dict(connection.execute(naming, {"oids": unknown}).all())
        stated, srids = {}, {}
        for name, (oid, modifier) in zip(result.names, types, strict=True):
            kind = self._type_names.get(oid)
            if kind in ("geometry", "geography"):
                srids[name] = 0 if modifier < 0 else modifier >> 8 & 0xFFFFF
            elif kind in _POSTGRES_TYPES:
                stated[name] = Field(type=_POSTGRES_TYPES[kind])
            elif kind == "numeric" and (modifier - 4) & 0xFFFF == 0 and (digits := modifier >> 16) > 15:
                stated[name] = Field("long" if digits <= 18 else "string")
            elif kind == "numeric" and not result.rows:  # where there are values, they tell whether it holds long ids
                stated[name] = Field("double")
        return replace(result, stated=stated, srids=srids)

    def _crs_of(self, srid: int) -> str:
        """An SRID is a row of the database's own table, and need not be an EPSG code."""
        if srid not in self._crs_names:
            kind, rows = self._engine.dialect.name, []
            asked = {
                "postgresql": "SELECT auth_name, auth_srid, srtext FROM spatial_ref_sys WHERE srid = :srid",
                "sqlite": "SELECT organization, organization_coordsys_id, definition FROM gpkg_spatial_ref_sys "
                "WHERE srs_id = :srid",
            }
            try:
                rows = list(self.ask(self.sqlalchemy.text(asked[kind]), {"srid": srid}).rows) if kind in asked else []
            except LinkError as error:
                if error.passing:  # or there is no such table
                    raise
            authority, code, wkt = rows[0] if rows else ("EPSG", srid, None)
            is_known = str(authority).upper() in ("EPSG", "ESRI")
            with about(f"the SRID {srid}"):
                self._crs_names[srid] = crs_name(f"{authority.upper()}:{code}" if is_known else wkt)
        return self._crs_names[srid]


def _open_postgres(login: DatabaseLogin) -> Any:
    """Return a connection that reads an infinite time as null, and ``char(n)`` without its padding."""
    from psycopg.adapt import Loader
    from psycopg.pq import Format

    connection: Any = login.connect(autocommit=False)
    adapters = connection.adapters
    oids = [adapters.types[name].oid for name in ("bpchar", "date", "timestamp", "timestamptz")]
    usual = {oid: adapters.get_loader(oid, Format.TEXT) for oid in oids}

    class TimeLoader(Loader):
        """The loader of times, which may be infinite."""

        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self.usual = usual[oid](oid, context).load

        def load(self, data: Any) -> Any:
            return None if data[-8:] == b"infinity" else self.usual(data)

    class CharLoader(TimeLoader):
        """The loader of padded text."""

        def load(self, data: Any) -> Any:
            return self.usual(bytes(data).rstrip(b" "))

    for oid in oids:
        adapters.register_loader(oid, CharLoader if oid == oids[0] else TimeLoader)
    return connection


def _open_sqlite(location: Location) -> sqlite3.Connection:
    if not (path := location.path).is_file():
        raise LinkError(f"there is no database {path}.")
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=_SECONDS_FOR_A_LOCK)
