"""The declaration of a poll."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import SecretStr, model_validator
from yarl import URL

from geostreamz.connectors.base.changes import Comparing
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.repeating import Look
from geostreamz.connectors.http.client import WebAddress, new_session
from geostreamz.connectors.net.sent_texts import TextOrJson
from geostreamz.connectors.net.tls import TlsOption, client_context
from geostreamz.connectors.poll.filling import check_names, names_in
from geostreamz.connectors.poll.login import Login
from geostreamz.connectors.poll.paging import Paging
from geostreamz.connectors.poll.polling import Polling
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import Pairs, as_written
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error


class Poll(Comparing):
    """Ask a URL again and again, and give the records that are new.

    The URL, parameters, headers and body may hold ``{cursor}``, ``{last_time}``, ``{now}`` and ``{page}``.
    """

    positional = "url"

    type: Literal["poll"] = "poll"
    url: WebAddress
    """What to ask for."""
    format: AnyFormat = Json()
    """The format of the answers."""
    method: Literal["GET", "POST"] | None = None
    """GET unless there is a body or a form."""
    params: Pairs | None = None
    """Query parameters."""
    headers: Pairs | None = None
    """Headers to send. Write a secret as ``${NAME}``."""
    body: TextOrJson = None
    """A mapping or a list to send as JSON, or a text to send as it is."""
    form: Pairs | None = None
    """Form fields to send."""
    login: Login | None = None
    """How to get a token. It is renewed before it expires, and when it is refused."""
    paging: Paging | None = None
    """How to get the next page."""
    key: Names = ()
    """The names in a record that tell it from the others. The whole record unless set."""
    remember: Duration = timedelta(minutes=10)
    """How long a record that has left the answers still counts as seen."""
    cursor_at: str | None = None
    """Where the answer holds the next ``{cursor}``, as keys joined by dots."""
    cursor_field: str | None = None
    """The name in the records whose greatest value is the next ``{cursor}``."""
    first_cursor: int | str | None = None
    """The ``{cursor}`` of the first poll. Unless set, a parameter that holds it is left out."""
    look_back: Duration = timedelta(hours=1)
    """How long before the first poll its ``{last_time}`` is."""
    timeout: Duration = timedelta(seconds=30)
    """How long one request may take."""
    tls: TlsOption = None
    """For https: the files of a private CA and of a client certificate."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_names([self.url, self.params])
        if self.body is not None and self.form:
            raise Error("give 'body' or 'form', not both.")
        if isinstance(self.body, str | SecretStr) and "cursor" in names_in(self.body):
            raise Error("body: a text cannot hold {cursor} safely. Give a mapping, which is sent as JSON, or a 'form'.")
        if int("cursor" in self.names) != bool(self.cursor_at) + bool(self.cursor_field):
            raise Error("{cursor} in the request goes with one of 'cursor_at' and 'cursor_field'.")
        if "page" in self.names and (self.paging is None or self.paging.by == "link"):
            raise Error("{page} needs 'paging' by 'token', 'offset' or 'page'.")
        if self.snapshot and not self.key:
            raise Error("a snapshot needs a 'key', to tell a changed record from a new one.")
        if self.snapshot and self.names & {"cursor", "last_time"}:
            raise Error("a snapshot needs the whole state in each answer, so it has no {cursor} or {last_time}.")
        return self

    @property
    def names(self) -> set[str]:
        """What the request asks to have filled in."""
        return names_in([self.url, self.params, self.headers, self.body, self.form])

    @property
    def hint(self) -> str:
        text = as_written(self.url)
        return "" if "${" in text else URL(text).host or ""

    async def prepare(self, reception: Reception) -> Look:
        session = await reception.exits.enter_async_context(new_session(1, client_context(self.tls)))
        return Polling(self, session, reception).poll
