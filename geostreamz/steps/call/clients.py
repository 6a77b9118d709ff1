"""The two ways to look an event up: a URL, and a function."""

import asyncio
import inspect
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any

import aiohttp
import pyarrow as pa

from geostreamz.connectors.http.client import RequestError, new_session, request, web_url
from geostreamz.connectors.http.urls import UrlTemplate
from geostreamz.contracts.python_objects import Function, FunctionName
from geostreamz.contracts.secrets import Address, revealed
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.records import to_records
from geostreamz.messages import Error, describe
from geostreamz.steps.base.grouping import key_text_with_nulls

_MOST_BYTES = 8 << 20
_REFUSED_LOGIN = (401, 403, 407)
_OF_ONE_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


class _OutOfReachError(RequestError):
    """An error of a function that could not reach the system that it asks."""


class LookupClient(ABC):
    """A way to turn events into questions, and to get their answers."""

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


class UrlLookupClient(LookupClient):
    """A client that gets JSON from a URL. Not found is no answer, and no failure."""

    def __init__(
        self, url: Address, headers: Mapping[str, Any], source: Definition, concurrency: int, seconds: float
    ) -> None:
        self._url, self._written_headers = UrlTemplate(url), headers
        self._concurrency, self._seconds = concurrency, seconds
        self._url.check(source)

    async def open(self, exits: AsyncExitStack) -> None:
        self._url.open()
        self._headers = {"Accept": "application/json"} | {
            name: revealed(value) for name, value in self._written_headers.items()
        }
        self._session = await exits.enter_async_context(new_session(self._concurrency))

    def keys(self, batch: Batch) -> pa.Array:
        return self._url.fill(batch)

    def questions(self, batch: Batch) -> list[Any]:
        return list(self.keys(batch).to_pylist())

    async def ask(self, question: Any) -> Any:
        url = web_url(question, encoded=True)
        try:
            answer = await request(
                self._session, "GET", url, seconds=self._seconds, most_bytes=_MOST_BYTES, headers=self._headers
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


class FunctionLookupClient(LookupClient):
    """A client that awaits an async function, and calls a plain one in threads."""

    _function: Callable[[Any], Any]

    def __init__(self, function: Function, given: Definition, concurrency: int, seconds: float) -> None:
        self._named, self._given, self._seconds = function, given, seconds
        # A thread cannot be stopped when its time is up, so there is room for as many again that are stuck.
        self._threads = threading.BoundedSemaphore(2 * concurrency)

    async def open(self, exits: AsyncExitStack) -> None:
        self._function = self._named.load() if isinstance(self._named, FunctionName) else self._named

    def keys(self, batch: Batch) -> pa.Array:
        return key_text_with_nulls(batch.data, list(self._given.fields))

    def questions(self, batch: Batch) -> list[Any]:
        return list(to_records(batch.with_columns(self._given).data, self._given))

    async def ask(self, question: Any) -> Any:
        try:
            async with asyncio.timeout(self._seconds) as limit:
                is_async = inspect.iscoroutinefunction(self._function)
                answer = self._function(dict(question)) if is_async else await self._in_thread(dict(question))
                return await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever it raises costs this event alone
            reason = f"the function did not answer within {self._seconds:g} s." if limit.expired() else describe(error)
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
            except BaseException as error:  # noqa: BLE001 - whoever awaits it handles it
                future.set_exception(error if isinstance(error, OSError) else Error(describe(error)))
            finally:
                self._threads.release()

        threading.Thread(target=work, name="call", daemon=True).start()
        return asyncio.wrap_future(future)
