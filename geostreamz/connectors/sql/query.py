"""The declaration of a query, which a table, fences and an input share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from itertools import product
from typing import Any, Self

from pydantic import SecretStr, model_validator

from geostreamz.connectors.net.tls import TlsOption
from geostreamz.connectors.sql.database import SqlDatabase
from geostreamz.connectors.sql.order import Order, in_order
from geostreamz.connectors.sql.results import QueryResult
from geostreamz.connectors.sql.urls import DatabaseUrl
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.secrets import Structure, revealed, revealed_structure
from geostreamz.events.field import Crs, Field
from geostreamz.formats.decode.chunks import SAMPLE_SIZE, RawColumns, places_in_header
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Options, chosen

_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?![:\w])")  # as SQLAlchemy finds one
_CAST_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?=::)")
_IN_PARAMETER = re.compile(r"(?i)\bin\s*(?::(\w+)|\(\s*:(\w+)\s*\))")
_NAME = re.compile(r'\w+|(?:"[^"]+")+|`[^`]+`|\[[^]]+]')
_TABLE = re.compile(rf"(?:{_NAME.pattern})(?:\.(?:{_NAME.pattern}))*")
_FIRST_TABLE = re.compile(r"""(?i)\bfrom\s+(?:[\w"`\[\]]+\.)*["`\[]?(\w+)""")
_LAST_SEMICOLON = re.compile(r";\s*(--[^\n']*\s*)*$")


class SqlQuery(Options):
    """A query of a database. Making one opens no connection."""

    positional = "url"

    url: DatabaseUrl
    """The database, as ``postgresql://user@host:5432/name``, ``sqlite:///name.db`` or another SQLAlchemy URL."""
    sql: str
    """A SELECT, or the name of a table."""
    params: ByName[Structure] | None = None
    """A value for each ``:name`` in the query. They are sent apart from its text."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    tls: TlsOption = None
    """For PostgreSQL: a private CA and a client certificate. Another machine must have verified TLS in any case."""
    crs: Crs | None = None
    """The CRS of shapes that have no SRID."""
    timeout: Duration = timedelta(minutes=5)
    """How long PostgreSQL or SQLite may take over one query."""
    fields: ByName[Field] | None = None
    """The types of its columns. `Service.save` records a table's, so that a file can be checked with no connection."""

    def __init__(self, /, url: Any = None, query: str | None = None, **options: Any) -> None:
        if query is not None and "sql" in options:
            raise Error("give the query once: 'query' and 'sql' are two names for it.")
        given = {"url": url, "sql": query}
        super().__init__(**{name: value for name, value in given.items() if value is not None}, **options)

    @model_validator(mode="after")
    def _has_its_params(self) -> Self:
        if not self.sql.strip():
            raise Error("sql: it should not be empty.")
        for name in (self.params or {}).keys() - {*_PARAMETER.findall(self.sql), *_CAST_PARAMETER.findall(self.sql)}:
            raise Error(f"params: the query has no :{name}.")
        return self

    @property
    def label(self) -> str:
        """The name of the first table that it reads."""
        found = _FIRST_TABLE.search(self._select)
        return found[1] if found else "query"

    def database(self) -> SqlDatabase:
        """Return its database, which is not yet connected to."""
        return SqlDatabase(
            self.url, self.password, self.tls, self.timeout.total_seconds(), lambda: _secrets(self.params)
        )

    def ask(
        self,
        database: SqlDatabase,
        *,
        most: int | None = None,
        by: str | None = None,
        order: Order | None = None,
        since: Any = None,
    ) -> QueryResult:
        """Return its rows, or the first so many. With `by`, they are in that column's order, from `since` on."""
        sqlalchemy, params = database.sqlalchemy, revealed_structure(dict(self.params or {}))
        text = _CAST_PARAMETER.sub(
            lambda found: f"({found[0]})" if found[1] in params else found[0], self._select_in(database)
        )
        lists = {
            bare or held for bare, held in _IN_PARAMETER.findall(text) if isinstance(params.get(bare or held), list)
        }
        text = _IN_PARAMETER.sub(lambda found: f"IN :{found[2]}" if found[2] in lists else found[0], text)
        # Any other colon is the query's own, as in a JSON literal.
        text = _PARAMETER.sub(lambda found: found[0] if found[1] in params else f"\\{found[0]}", text)
        statement = sqlalchemy.text(f"{text}\n")  # it may end in a comment
        statement = statement.bindparams(*(sqlalchemy.bindparam(name, expanding=True) for name in lists))
        if most is not None:
            rows = statement.columns().subquery("q")
            statement = sqlalchemy.select(sqlalchemy.text("*")).select_from(rows).limit(most)
        if by:
            statement = in_order(sqlalchemy, database.dialect, statement, by, order, since)
        return database.ask(statement, params)

    def records(self, most: int | None = None) -> RawColumns:
        """Connect, and return its rows, or the first so many."""
        with closing(self.database()) as database:
            return database.columns_of(self.ask(database, most=most), self.crs)

    def scan_sample(self) -> Iterator[RawColumns]:
        """Yield its first rows, for `Definition.infer`."""
        yield self.with_types(self.records(SAMPLE_SIZE))

    def with_types(self, raw: RawColumns) -> RawColumns:
        """Return its columns with those types that `fields` gives them, for inference."""
        with about("fields"):
            places, names = places_in_header(list(raw.columns), self.fields or ()), list(raw.columns)
        return replace(
            raw, stated={**raw.stated, **{names[at]: (self.fields or {})[name] for name, at in places.items()}}
        )

    def plain_options(self) -> dict[str, Any]:
        """Return the options that were given, for a table or for fences, which are not polled as an input is."""
        given = {name: value for name, value in chosen(self).items() if name != "type"}
        for name in given.keys() - SqlQuery.model_fields.keys():
            raise Error(
                f"{name!r} is for a query that is an input. A table or fences are read whole, at each 'refresh'."
            )
        return given

    def _select_in(self, database: SqlDatabase) -> str:
        """PostgreSQL reads a bare name in small letters. A table that is spelt just as given comes before that one."""
        name = _LAST_SEMICOLON.sub("", self.sql.strip())
        if name != name.lower() and _TABLE.fullmatch(name) and database.dialect == "postgresql":
            parts = ([part] if part[0] == '"' else [f'"{part}"', part] for part in _NAME.findall(name))
            for spelling in map(".".join, product(*parts)):
                if database.ask(database.sqlalchemy.text("SELECT to_regclass(:name)"), {"name": spelling}).rows[0][0]:
                    return f"SELECT * FROM {spelling}"
        return self._select

    @property
    def _select(self) -> str:
        text = _LAST_SEMICOLON.sub("", self.sql.strip())
        return f"SELECT * FROM {text}" if _TABLE.fullmatch(text) else text


def _secrets(value: Any) -> Iterator[str]:
    """Yield the texts in parameters that no message may show."""
    if isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _secrets(member)
    elif isinstance(value, SecretStr):
        yield revealed(value)
    elif isinstance(value, str):
        yield from (revealed(found[0]) for found in VARIABLE.finditer(value))
