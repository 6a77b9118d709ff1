"""The URL of a database, as an option."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, SecretStr

from geostreamz.contracts.secrets import as_written, holds_a_secret
from geostreamz.locations import VARIABLE, Location
from geostreamz.messages import Error

NOT_A_URL = (
    "it should be a URL such as postgresql://user@host:5432/name or sqlite:///name.db, "
    "with any @ or / in a password %-escaped."
)
SQLITE_FILE = re.compile(r"sqlite(?:\+pysqlite)?:///(?!file:|:memory:)([^?]+)")
_ODBC_PASSWORD = re.compile(r"(?i)(pwd|password)(=|%3D)(?!\$\{)")


class SqliteFile(Location):
    """The location of an SQLite database. It is written as a URL, and starts at a folder as any path does."""

    def written_from(self, folder: Path) -> str:
        return f"sqlite:///{super().written_from(folder)}"

    def as_given(self) -> str:
        return f"sqlite:///{super().as_given()}"

    def __repr__(self) -> str:
        return repr(f"sqlite:///{self.text}")


def _database_url(value: Any) -> str | SecretStr | SqliteFile:
    if isinstance(value, SqliteFile):
        return value
    if hasattr(value, "render_as_string"):  # SQLAlchemy's own URL
        value = value.render_as_string(hide_password=False)
    if not isinstance(value, str | SecretStr):
        raise Error(NOT_A_URL)
    text = as_written(value).strip()
    if file := SQLITE_FILE.fullmatch(text):
        return SqliteFile.of(file[1])
    if not (re.match(r"[\w+]+://", text) or VARIABLE.match(text)):
        raise Error(NOT_A_URL)
    return SecretStr(text) if holds_a_secret(text) or _ODBC_PASSWORD.search(text) else text


DatabaseUrl = Annotated[str | SecretStr, PlainValidator(_database_url, json_schema_input_type=str)]
"""A URL as SQLAlchemy takes it. One that holds a literal password is a secret, and an SQLite file's is a location."""
