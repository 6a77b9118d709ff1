"""The two ways to look an event up: a URL, and a function."""

import asyncio
import inspect
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import aiohttp
import pyarrow as pa

from geostreamz.connectors.http.client import RequestError, new_session, request, web_url
from geostreamz.connectors.http.urls import UrlTemplate
from geostreamz.contracts.python_objects import FunctionName
from geostreamz.contracts.secrets import revealed
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.records import to_records
from geostreamz.messages import Error, about, describe
from geostreamz.steps.base.grouping import key_text_with_nulls

if TYPE_CHECKING:
    from geostreamz.steps.call.step import Call

_MOST_BYTES = 8 << 20
_REFUSED_LOGIN = (401, 403, 407)
_OF_ONE_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


class _OutOfReachError(RequestError):
    """A function could not reach what it asks."""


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

    @abstractmethod
    def may_be_outage(self, error: RequestError) -> bool:
        """Tell whether a failure is of a kind that every question would meet."""


class AskingUrl(Asking):
    """Gets JSON. Not found is no answer, and no failure."""

    def __init__(self, step: "Call", source: Definition) -> None:
        self._step = step
        self._url = UrlTemplate(step.url or "")
        self._url.check(source)

    async def open(self, exits: AsyncExitStack) -> None:
        self._url.open()
        self._headers = {"Accept": "application/json"} | {
            name: revealed(value) for name, value in (self._step.headers or {}).items()
        }
        self._session = await exits.enter_async_context(new_session(self._step.concurrency))

    def keys(self, batch: Batch) -> pa.Array:
        return self._url.fill(batch)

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

    def may_be_outage(self, error: RequestError) -> bool:
        """All do but a status that blames the request. A page that is no JSON may be a proxy's or a login's."""
        return error.passing or error.status is None or error.status in _REFUSED_LOGIN or error.status >= 500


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
            is_out_of_reach = isinstance(error, OSError | aiohttp.ClientConnectionError) and not isinstance(
                error, _OF_ONE_FILE
            )
            raise (_OutOfReachError if is_out_of_reach else RequestError)(reason, passing=True) from None

    def may_be_outage(self, error: RequestError) -> bool:
        """Those do that are of a connection or of time. Any other exception is taken for the event's fault."""
        return isinstance(error, _OutOfReachError)

    def _in_thread(self, question: Any) -> "asyncio.Future[Any]":
        if not self._threads.acquire(blocking=False):
            raise TimeoutError("too many earlier calls of the function have not returned.")
        future: Future[Any] = Future()

        def work() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(self._function(question))
            except BaseException as error:  # noqa: BLE001 - the one who awaits it deals with it
                future.set_exception(error if isinstance(error, OSError) else Error(describe(error)))
            finally:
                self._threads.release()

        threading.Thread(target=work, name="call", daemon=True).start()
        return asyncio.wrap_future(future)
