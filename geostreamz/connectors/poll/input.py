"""The poll input: its options, its requests and its position."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any, Literal, Self

import aiohttp
from pydantic import SecretStr, model_validator
from yarl import URL

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.changes import ChangeDetector, SeenRecords, SnapshotInput, value_at
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.polling_input import PollOnce
from geostreamz.connectors.http.charsets import for_format
from geostreamz.connectors.http.client import (
    HttpResponse,
    RequestError,
    WebAddress,
    json_of,
    new_session,
    request,
    web_url,
)
from geostreamz.connectors.net.sent_texts import TextOrJson
from geostreamz.connectors.net.tls import TlsOption, client_context
from geostreamz.connectors.poll.login import Login, TokenCache
from geostreamz.connectors.poll.paging import Paginator, Paging
from geostreamz.connectors.poll.placeholders import as_pairs, check_names, filled, filled_text, names_in
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import Pairs, as_written
from geostreamz.contracts.templates import in_url
from geostreamz.events.batch import NO_TIME, as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, convert_raw
from geostreamz.formats.decode.packing import packed, unpacked
from geostreamz.formats.format import document
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error


class Poll(SnapshotInput):
    """An input that asks a URL again and again, and gives the records that are new.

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

    async def prepare(self, reception: Reception) -> PollOnce:
        session = await reception.exits.enter_async_context(new_session(1, client_context(self.tls)))
        return UrlPoller(self, session, reception).poll


@dataclass
class PollPosition:
    """The position of a poll input."""

    cursor: Any
    last_time: float
    seen: SeenRecords = field(default_factory=SeenRecords)


class UrlPoller:
    """The poller of a poll input. The cursor moves only when every page of a poll has been handed over."""

    def __init__(self, source: Poll, session: aiohttp.ClientSession, reception: Reception) -> None:
        self.position = PollPosition(source.first_cursor, time.time() - source.look_back.total_seconds())
        self._source, self._session, self._reception = source, session, reception
        self._bookmark, self._asks_by_time = Bookmark(reception, self._saved), "last_time" in source.names
        if saved := self._bookmark.last():
            last_time = saved["last_time"] or self.position.last_time
            self.position = PollPosition(unpacked(saved["cursor"]), last_time, SeenRecords(**saved["seen"]))
        self._changes = ChangeDetector(
            source, reception, self._bookmark, self.position.seen, source.remember.total_seconds()
        )
        self._tokens = source.login and TokenCache(source.login, session, source.timeout.total_seconds())
        self._conditions: tuple[object, dict[str, str]] = None, {}

    async def poll(self) -> None:
        """Ask for every page, and hand over what is new."""
        with self._bookmark:
            await self._poll()

    def _saved(self) -> dict[str, Any]:
        position = self.position
        last_time = position.last_time if self._asks_by_time else None  # else it would differ at every poll
        return {"cursor": packed(position.cursor), "last_time": last_time, "seen": vars(position.seen)}

    async def _poll(self) -> None:
        source, position, now = self._source, self.position, time.time()
        times = {"now": datetime.fromtimestamp(now, UTC), "last_time": datetime.fromtimestamp(position.last_time, UTC)}
        cursor, newest = position.cursor, position.last_time
        pages = Paginator(source.paging) if source.paging else None
        self._changes.begin()
        while True:
            url, options = self._request({**times, "cursor": position.cursor, "page": pages and pages.value}, pages)
            try:
                answer = await self._ask(url, options)
            except RequestError as error:
                if error.status == 304 and not pages:
                    return
                if error.status == 404 and source.paging and source.paging.by == "page" and pages and pages.read:
                    break  # the way of many servers to say that the pages have run out
                raise
            count = 0
            if (body := for_format(source.format, answer.raw, answer.charset)).strip():
                definition = source.to_read(self._reception.definition)
                chunk = document(source.format, body, definition, "the answer")
                records = await self._changes.page(chunk, definition, source.key)
                cursor, count = self._cursor_after(cursor, records, answer, url), len(chunk)
                newest = max(newest, _newest_time(chunk, definition, now) if self._asks_by_time else now)
            elif source.snapshot and not (pages and pages.read):
                raise Error("the answer is empty, which says nothing of the records. None is taken as removed.")
            if not pages or not pages.advance(url, answer, count):
                break
        await self._changes.finish()
        position.cursor, position.last_time = cursor, newest
        if not pages:  # that the first page is as it was says nothing of the others
            self._conditions = (url, options), _conditions_of(answer)
            if "next" in answer.links:
                self._reception.notify("the answer links to a next page. To follow it, set 'paging' to 'link'.")

    def _request(self, values: dict[str, Any], pages: Paginator | None) -> tuple[URL, dict[str, Any]]:
        source, params = self._source, as_pairs(self._source.params, values)
        if source.paging and values["page"] is not None and "page" not in source.names:
            params[source.paging.parameter or source.paging.by] = str(values["page"])
        url = (pages and pages.link) or web_url(filled_text(source.url, values, in_url)).update_query(params)
        options: dict[str, Any] = {"headers": as_pairs(source.headers, values)}
        if isinstance(source.body, str | SecretStr):
            options["data"] = filled_text(source.body, values, str)
        elif source.body is not None:
            options["json"] = filled(source.body, values)
        elif source.form:
            options["data"] = as_pairs(source.form, values)
        return url, options

    async def _ask(self, url: URL, options: dict[str, Any], *, renewed: bool = False) -> HttpResponse:
        source = self._source
        method = source.method or ("POST" if options.keys() & {"data", "json"} else "GET")
        conditions = self._conditions[1] if method == "GET" and self._conditions[0] == (url, options) else {}
        headers, params = await self._tokens.credentials() if self._tokens else ({}, {})
        sent = options | {"headers": options["headers"] | conditions | headers}
        try:
            return await request(
                self._session, method, url.update_query(params), seconds=source.timeout.total_seconds(), **sent
            )
        except RequestError as error:
            if self._tokens and error.status in (401, 403):
                self._tokens.drop()
            if error.status != 401:
                raise
            if renewed or not self._tokens:
                raise RequestError(f"{error} Check the credentials.", passing=False) from None
        return await self._ask(url, options, renewed=True)

    def _cursor_after(self, cursor: Any, records: list[dict[str, Any]], answer: HttpResponse, url: URL) -> Any:
        name, path = self._source.cursor_field, self._source.cursor_at
        if not (name or path):
            return None
        values = (
            [value_at(record, name) for record in records] if name else [value_at(json_of(answer, url), path or "")]
        )
        values = [value for value in values if value is not None and value != ""]
        if records and not values and cursor == self._source.first_cursor:
            self._reception.notify(f"the answer has no {name or path!r}, so the cursor does not move.")
        if name and cursor is not None:
            values.append(cursor)
        return max(values, key=_order, default=cursor)


def _order(value: Any) -> tuple[bool, Any]:
    """Numbers go by size even when they come as text. Times in one ISO 8601 form sort as text."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return False, str(value)
    return (True, number) if number.is_finite() else (False, str(value))


def _newest_time(chunk: RawChunk, definition: Definition | None, now: float) -> float:
    if definition is None or definition.time is None:
        return now
    read = definition.as_read
    column = chunk.raw(definition).columns.get(read.time or "", [])
    times = as_microseconds(convert_raw(column, read[read.time or ""])[0]) / 1e6
    # A time in the future must not hide the records that come before it.
    return float(times[times <= now].max(initial=NO_TIME))


def _conditions_of(answer: HttpResponse) -> dict[str, str]:
    if "ETag" in answer.headers:
        return {"If-None-Match": answer.headers["ETag"]}
    modified = answer.headers.get("Last-Modified")
    # It counts whole seconds, so it would hide a second change within the second of this answer.
    return {"If-Modified-Since": modified} if modified and modified != answer.headers.get("Date") else {}
