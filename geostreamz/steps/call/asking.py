"""The two ways to look an event up: a URL, and a function."""

import asyncio
import inspect
import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.records import to_records
from geostreamz.graph.held import FunctionName
from geostreamz.graph.secrets import as_written, revealed
from geostreamz.graph.templates import Template, in_url
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, about, describe
from geostreamz.resources.http import RequestError, new_session, request, web_url
from geostreamz.steps.grouping import key_text_with_nulls

if TYPE_CHECKING:
    from geostreamz.steps.call.step import Call

_MOST_BYTES = 8 << 20
_PAST_THE_HOST = re.compile(r"[^/?]*//[^/?]*[/?]")


class Asking(ABC):
    """Turns events into questions, and gets their answers."""

    @abstractmethod
    async def open(self, exits: AsyncExitStack) -> None:
        """Get ready, on the loop that will ask."""

    @abstractmethod
    def keys(self, batch: Batch) -> pa.Array:
        """Return a text for each event, equal where the question is. Null means that there is nothing to ask."""

    @abstractmethod
    def questions(self, batch: Batch) -> list[Any]:
        """Return what `ask` takes for each event."""

    @abstractmethod
    async def ask(self, question: Any) -> Any:
        """Return the answer, None if there is none, or raise a `RequestError`."""


class AskingUrl(Asking):
    """Gets JSON. Not found is no answer, and no failure."""

    def __init__(self, step: "Call", source: Definition) -> None:
        self._step = step
        with about("url"):
            self._template = Template(as_written(step.url or ""))
            self._template.check(source)
            if not VARIABLE.search(self._template.texts[0]):
                self._check_host()

    async def open(self, exits: AsyncExitStack) -> None:
        self._template.read_variables()
        with about("url"):
            self._check_host()
        self._template.texts = [quote(text, safe="%/:?&=@[]!$'()*+,;") for text in self._template.texts]
        self._headers = {"Accept": "application/json"} | {
            name: revealed(value) for name, value in (self._step.headers or {}).items()
        }
        self._session = await exits.enter_async_context(new_session(self._step.concurrency))

    def keys(self, batch: Batch) -> pa.Array:
        urls = self._template.fill(batch, in_url)
        # No escape keeps a server from reading these as a way up its paths.
        return pc.if_else(pc.match_substring_regex(urls, r"^[^?]*/\.\.?(/|\?|$)"), None, urls)

    def questions(self, batch: Batch) -> list[Any]:
        return list(self.keys(batch).to_pylist())

    async def ask(self, question: Any) -> Any:
        url, seconds = web_url(question, encoded=True), self._step.timeout.total_seconds()
        try:
            answer = await request(
                self._session, "GET", url, seconds=seconds, most_bytes=_MOST_BYTES, headers=self._headers
            )
        except RequestError as error:
            if error.status == 404:
                return None
            raise
        try:
            return json.loads(answer.body) if answer.body else None
        except (ValueError, RecursionError):
            raise RequestError(f"the answer of {url.host} is not JSON.", passing=False) from None

    def _check_host(self) -> None:
        web_url(start := self._template.texts[0])
        if self._template.fields and not _PAST_THE_HOST.match(start):
            raise Error("a {field} may stand in the path or the query, but an event may not choose the host.")


class AskingFunction(Asking):
    """Awaits an async function, and calls a plain one in threads."""

    _function: Callable[[Any], Any]

    def __init__(self, step: "Call", source: Definition) -> None:
        self._step = step
        with about("key"):
            self._given = source.keeping(list(step.key)) if step.key else source
        # A thread cannot be stopped when its time is up, so there is room for as many again that are stuck.
        self._threads = threading.BoundedSemaphore(2 * step.concurrency)

    async def open(self, exits: AsyncExitStack) -> None:
        function = self._step.function
        assert function is not None
        self._function = function.load() if isinstance(function, FunctionName) else function

    def keys(self, batch: Batch) -> pa.Array:
        return key_text_with_nulls(batch.data, list(self._given.fields))

    def questions(self, batch: Batch) -> list[Any]:
        return list(to_records(batch.with_columns(self._given).data, self._given))

    async def ask(self, question: Any) -> Any:
        seconds = self._step.timeout.total_seconds()
        try:
            async with asyncio.timeout(seconds) as limit:
                is_async = inspect.iscoroutinefunction(self._function)
                answer = self._function(dict(question)) if is_async else await self._in_thread(dict(question))
                return await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever it raises costs this event alone
            reason = f"the function did not answer within {seconds:g} s." if limit.expired() else describe(error)
            raise RequestError(reason, passing=True) from None

    def _in_thread(self, question: Any) -> "asyncio.Future[Any]":
        if not self._threads.acquire(blocking=False):
            raise Error("too many earlier calls of the function have not returned.")
        future: Future[Any] = Future()

        def work() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(self._function(question))
            except BaseException as error:  # noqa: BLE001 - the one who awaits it deals with it
                future.set_exception(Error(describe(error)))
            finally:
                self._threads.release()

        threading.Thread(target=work, name="call", daemon=True).start()
        return asyncio.wrap_future(future)
