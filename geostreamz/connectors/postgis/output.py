"""The options of the output."""

import re
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PrivateAttr, SecretStr, field_validator, model_validator

from geostreamz.connectors.base.table_output import TableOutput
from geostreamz.connectors.net.tls import TlsOption
from geostreamz.connectors.postgis.connecting import NOT_A_URL, DatabaseLogin
from geostreamz.connectors.postgis.table import check_name
from geostreamz.connectors.postgis.writer import TableWriter
from geostreamz.contracts.output import UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.secrets import Address, as_written
from geostreamz.events.definition import Definition
from geostreamz.locations import VARIABLE, is_confined
from geostreamz.messages import Error


class PostGIS(TableOutput):
    """Write to a PostGIS table, which is created if it is missing."""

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

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        if definition:
            self.key_of(definition)
            for name in definition.fields:
                check_name(name)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return TableWriter(self._login(), self.table, self.key_of(context.definition), context)
