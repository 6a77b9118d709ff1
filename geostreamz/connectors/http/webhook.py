"""Post events to a web service."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pyarrow.compute as pc
from pydantic import Field as Bounds
from pydantic import SecretStr, model_validator

from geostreamz.connectors.base.writers import AsyncWriter
from geostreamz.connectors.http.charsets import content_type
from geostreamz.connectors.http.client import RequestError, new_session, request, web_url
from geostreamz.connectors.http.urls import UrlTemplate
from geostreamz.connectors.net.proxies import proxy_for
from geostreamz.connectors.net.sent_texts import texts_in
from geostreamz.connectors.net.tls import TlsOption, client_context
from geostreamz.connectors.tcp.endpoint import connect_tcp
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.secrets import Address, Pairs, Structure, revealed, revealed_structure, shown_address
from geostreamz.contracts.templates import Template, field_of
from geostreamz.events.batch import Batch
from geostreamz.events.convert.texts import as_json
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error, about

_ABOUT_THE_ROWS = {400, 409, 413, 414, 422}
_ONE_FIELD = re.compile(r"\{([^{}]+)\}")


class Webhook(Sender):
    """An output that makes a request for each event, or for several at once, in order."""

    positional = "url"

    type: Literal["webhook"] = "webhook"
    url: Address
    """Where to send, with ``{field}`` where an event's value goes. Write a secret as ``${NAME}``."""
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    """The request's method."""
    headers: Pairs | None = None
    """Headers to send. Write a secret as ``${NAME}``."""
    format: AnyFormat = Json()
    """The format of the body."""
    body: Structure | None = None
    """In place of the whole event: JSON with ``{field}`` in its texts, as in ``{text: "{name} is in {fence}"}``."""
    batch: Annotated[int, Bounds(ge=1, le=100_000)] = 1
    """The most events in one request. Above 1, JSON is always an array."""
    tls: TlsOption = None
    """For https: the files of a private CA and of a client certificate."""
    timeout: Duration = timedelta(seconds=30)
    """How long one request may take."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        UrlTemplate(self.url)
        if self.body is not None and not (isinstance(self.body, Mapping | list) and isinstance(self.format, Json)):
            raise Error("body: it is JSON, so give a mapping, such as {text: '{name} has arrived'}, and no 'format'.")
        return self

    @property
    def destination(self) -> str:
        return shown_address(self.url)

    @property
    def most_rows(self) -> int:
        return self.batch

    def shared_key(self, definition: Definition) -> tuple[str, ...] | None:
        return (definition.track_id,) if definition.track_id else None

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        self.format.check_writable()
        if definition:
            UrlTemplate(self.url).check(definition)
            with about("body"):
                for text in (text for text in texts_in(self.body) if isinstance(text, str)):
                    Template(text).check(definition)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return WebhookWriter(self, context)

    def show(self, batch: Batch) -> Sequence[str]:
        return super().show(batch) if self.body is None else _filled(self.body, batch, reveal=False)


class WebhookWriter(AsyncWriter):
    """The writer of a webhook output."""

    def __init__(self, output: Webhook, context: WriterContext) -> None:
        self._output, self._url, self._ids = output, UrlTemplate(output.url), context.ids
        self._origin, self._context = self._url.open(), client_context(output.tls)
        given = {name.title(): revealed(value) for name, value in (output.headers or {}).items()}
        media_type = content_type(output.format) if output.body is None else output.format.media_type
        self._headers = {"Content-Type": media_type} | given
        _filled(output.body, Batch.empty(context.definition))  # a variable that is not set should fail the start
        self._has_tried = False
        super().__init__(output.type)

    async def open(self, exits: AsyncExitStack) -> None:
        self._session = await exits.enter_async_context(new_session(1, self._context))
        if not self._has_tried:  # no request is known to be harmless, but a wrong host or certificate shows without
            first = proxy_for(self._origin) or self._origin
            secure = self._context if first.scheme == "https" else None
            _, probe = await connect_tcp(str(first.host), first.port or 0, secure)
            probe.transport.abort()

    async def send(self, batch: Batch) -> Problems:
        self._has_tried, start, found = True, 0, []
        for url, run in groupby(self._url.fill(batch).to_pylist()):
            stop = start + len(list(run))
            for first in range(start, stop, self._output.batch):  # rows may have waited for a larger batch
                found.append(await self._send_rows(url, batch, first, min(first + self._output.batch, stop)))
            start = stop
        return Problems.first_of(found)

    async def _send_rows(self, url: str | None, batch: Batch, start: int, stop: int) -> Problems:
        """Halve what is refused until the rows at fault stand alone."""
        if url is None:
            reason = "a field that the URL needs is null, '.' or '..'."
            return Problems(np.arange(start, stop), [reason] * (stop - start))
        output, rows = self._output, batch.slice(start, stop, batch.end)
        headers = {"Idempotency-Key": _key(self._ids(rows))} | self._headers
        options: dict[str, Any] = {"data": self._body(rows), "headers": headers}
        try:
            seconds, address = output.timeout.total_seconds(), web_url(url, encoded=True)
            await request(self._session, output.method, address, seconds=seconds, follows_see_other=False, **options)
        except RequestError as error:
            if error.status not in _ABOUT_THE_ROWS and not (error.status in (404, 410) and self._url.fields):
                raise
            if stop - start == 1:
                return Problems(np.array([start]), [str(error)])
            middle = (start + stop) // 2
            halves = [await self._send_rows(url, batch, *half) for half in ((start, middle), (middle, stop))]
            return Problems.first_of(halves)
        return NO_PROBLEMS

    def _body(self, batch: Batch) -> bytes:
        output = self._output
        if output.body is not None:
            texts = _filled(output.body, batch)
            return (texts[0] if output.batch == 1 else f"[{','.join(texts)}]").encode()
        if output.batch == 1 and not output.format.appendable:
            return output.format.as_messages(batch.data, batch.definition)[0]
        return output.format.as_document(batch.data, batch.definition)


def _key(ids: list[str]) -> str:
    """Return a key for just these rows, in the quotes of a structured header's string."""
    return f'"{ids[0] if len(ids) == 1 else hashlib.blake2b("".join(ids).encode(), digest_size=16).hexdigest()}"'


def _filled(body: Any, batch: Batch, *, reveal: bool = True) -> list[str]:
    """Return each event's JSON. A text that is one field and nothing else keeps that field's type."""
    if isinstance(body, Mapping | list) and body:
        named = isinstance(body, Mapping)
        leads = [f"{json.dumps(name)}:" if named else "" for name in body]
        members = [
            _filled(member, batch, reveal=reveal) for member in (body.values() if isinstance(body, Mapping) else body)
        ]
        rows = (",".join(map(str.__add__, leads, row)) for row in zip(*members, strict=True))
        return [f"{{{row}}}" if named else f"[{row}]" for row in rows]
    if not isinstance(body, str):
        constant = (revealed_structure(body) if reveal else str(body)) if isinstance(body, SecretStr) else body
        return [json.dumps(constant)] * len(batch)
    if (alone := _ONE_FIELD.fullmatch(body)) and field_of(alone[1], batch.definition) == alone[1]:
        return list(pc.fill_null(as_json(batch[alone[1]], batch.definition.at(alone[1])), "null").to_pylist())
    template = Template(body)
    if reveal:
        template.read_variables()
    return list(as_json(template.fill(batch, empty="")).to_pylist())
