"""The lookups of a call step: many at once, each with its tries, and an outage told from a bad event."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from geostreamz.connectors.http.client import RequestError
from geostreamz.contracts.link_errors import backoff
from geostreamz.contracts.step import OutageError
from geostreamz.events.field import Field
from geostreamz.steps.call.clients import LookupClient

_LONGEST_WAIT = 60.0


@dataclass
class Lookup:
    """One question's outcome, which serves events from `clock` on."""

    clock: int
    values: tuple[Any, ...] | None = None
    """A value for each new field, or None if nothing was found."""
    failure: RequestError | None = None


Waiting = deque[tuple[Any, Lookup]]
"""Questions, each with the lookup that its answer goes in."""


class LookupRunner:
    """The runner of a call step's lookups, with their retries. The thread of the step's own loop owns it."""

    def __init__(
        self, client: LookupClient, adds: Mapping[str, Field], concurrency: int, retries: int, waits_out_outages: bool
    ) -> None:
        self._client, self._adds, self._concurrency, self._retries = client, adds, concurrency, retries
        self._waits_out_outages = waits_out_outages
        self._paths = [field.column or name for name, field in adds.items()]
        self._answered: list[Any] = []  # the last question that had an answer
        self._was_down = False

    async def make(self, waiting: Waiting) -> None:
        """Make the lookups, and take each from `waiting` once it is settled. Raise if the other system is down."""
        retries = self._retries
        while waiting:
            is_first = self._waits_out_outages and not self._answered  # so it may have been down until just now
            failed = await self._ask_until_many_fail(waiting, max(retries, 1))
            try:
                await self._check_is_up(failed)
                may_retry = retries or is_first
                again = deque(pending for pending in failed if may_retry and _is_worth_a_try(pending[1].failure))
                await asyncio.sleep(max((_pause(lookup.failure, retries) for _, lookup in again), default=0))
                again, self._was_down = deque(failed) if self._was_down else again, False
                while again:  # the last try stands between two signs of life, so the end of an outage blames no event
                    await self._check_is_up(await self._ask_until_many_fail(again, 1))
            except OutageError:
                self._was_down = True
                waiting.extendleft(pending for pending in reversed(failed) if pending[1].failure)
                raise

    async def _ask_until_many_fail(self, waiting: Waiting, tries: int) -> list[tuple[Any, Lookup]]:
        """Return those that failed. An outage so shows before all the lookups of a batch have had their tries."""
        failed: list[tuple[Any, Lookup]] = []

        async def work() -> None:
            while waiting and len(failed) < self._concurrency:
                question, lookup = waiting.popleft()
                try:
                    lookup.values, lookup.failure = self._picked(await self._ask_with_retries(question, tries)), None
                    self._answered = [question]
                except RequestError as error:
                    lookup.failure = error
                    failed.append((question, lookup))

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(self._concurrency, len(waiting))):
                tasks.create_task(work())
        return failed

    async def _ask_with_retries(self, question: Any, tries: int) -> Any:
        for failures in range(1, tries):
            try:
                return await self._client.ask(question)
            except RequestError as error:
                if not _is_worth_a_try(error):
                    raise
                await asyncio.sleep(_pause(error, failures))
        return await self._client.ask(question)

    async def _check_is_up(self, failed: list[tuple[Any, Lookup]]) -> None:
        """Raise unless the events are at fault. They are if the last question that had an answer still has one."""
        errors = (
            lookup.failure for _, lookup in failed if lookup.failure and self._client.may_be_outage(lookup.failure)
        )
        if not self._waits_out_outages or (error := next(errors, None)) is None:
            return
        for question in self._answered:
            with contextlib.suppress(RequestError):
                await self._client.ask(question)
                return
        raise OutageError(str(error), wait=error.wait)

    def _picked(self, answer: Any) -> tuple[Any, ...] | None:
        """Keep only what is wanted of an answer. One that is no object is the value of the only new field."""
        only, *others = self._adds.values()
        if not others and not only.column and not isinstance(answer, Mapping):
            values = (answer,)
        else:
            values = tuple(_at(answer, path) for path in self._paths)
        return None if all(value is None for value in values) else values


def _is_worth_a_try(error: RequestError | None) -> bool:
    return error is not None and error.passing and (error.wait or 0) <= _LONGEST_WAIT


def _pause(error: RequestError | None, failures: int) -> float:
    return error.wait if error and error.wait is not None else backoff(failures, longest=10)


def _at(value: Any, path: str) -> Any:
    """Return what stands at a key or a dotted path, or None.

    >>> _at({"places": [{"name": "Hoboken"}]}, "places.0.name")
    'Hoboken'
    """
    if isinstance(value, Mapping) and path in value:
        return value[path]
    for part in path.split("."):
        if isinstance(value, list | tuple) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            value = value.get(part) if isinstance(value, Mapping) else None
    return value
