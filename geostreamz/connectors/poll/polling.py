"""A poll at work: its requests, and its position."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import aiohttp
from pydantic import SecretStr
from yarl import URL

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.changes import ChangeDetector, Seen, value_at
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.http.charsets import for_format
from geostreamz.connectors.http.client import HttpResponse, RequestError, json_of, request, web_url
from geostreamz.connectors.poll.filling import as_pairs, filled, filled_text
from geostreamz.connectors.poll.login import Tokens
from geostreamz.connectors.poll.paging import Pages
from geostreamz.contracts.templates import in_url
from geostreamz.events.batch import NO_TIME, as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, convert_raw
from geostreamz.formats.decode.packing import packed, unpacked
from geostreamz.formats.format import document
from geostreamz.messages import Error

if TYPE_CHECKING:
    from geostreamz.connectors.poll.input import Poll


@dataclass
class Position:
    """Where a poll has got to."""

    cursor: Any
    last_time: float
    seen: Seen = field(default_factory=Seen)


class Polling:
    """The cursor moves only when every page of a poll has been handed over."""

    def __init__(self, source: "Poll", session: aiohttp.ClientSession, reception: Reception) -> None:
        self.position = Position(source.first_cursor, time.time() - source.look_back.total_seconds())
        self._source, self._session, self._reception = source, session, reception
        self._bookmark, self._asks_by_time = Bookmark(reception, self._saved), "last_time" in source.names
        if saved := self._bookmark.last():
            last_time = saved["last_time"] or self.position.last_time
            self.position = Position(unpacked(saved["cursor"]), last_time, Seen(**saved["seen"]))
        self._news = ChangeDetector(
            source, reception, self._bookmark, self.position.seen, source.remember.total_seconds()
        )
        self._tokens = source.login and Tokens(source.login, session, source.timeout.total_seconds())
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
        pages = Pages(source.paging) if source.paging else None
        self._news.begin()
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
                records = await self._news.page(chunk, definition, source.key)
                cursor, count = self._cursor_after(cursor, records, answer, url), len(chunk)
                newest = max(newest, _newest_time(chunk, definition, now) if self._asks_by_time else now)
            elif source.snapshot and not (pages and pages.read):
                raise Error("the answer is empty, which says nothing of the records. None is taken as removed.")
            if not pages or not pages.turn(url, answer, count):
                break
        await self._news.finish()
        position.cursor, position.last_time = cursor, newest
        if not pages:  # that the first page is as it was says nothing of the others
            self._conditions = (url, options), _conditions_of(answer)
            if "next" in answer.links:
                self._reception.context.notify("the answer links to a next page. To follow it, set 'paging' to 'link'.")

    def _request(self, values: dict[str, Any], pages: Pages | None) -> tuple[URL, dict[str, Any]]:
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
        headers, params = await self._tokens.carriers() if self._tokens else ({}, {})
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
        values = [value_at(each, name) for each in records] if name else [value_at(json_of(answer, url), path or "")]
        values = [value for value in values if value is not None and value != ""]
        if records and not values and cursor == self._source.first_cursor:
            self._reception.context.notify(f"the answer has no {name or path!r}, so the cursor does not move.")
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
