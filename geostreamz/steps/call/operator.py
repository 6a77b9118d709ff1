"""Makes the lookups of a batch at once, and keeps their answers."""

import asyncio
import contextlib
from collections import OrderedDict, deque
from collections.abc import Mapping
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.frames import convert_column
from geostreamz.graph.durations import microseconds
from geostreamz.graph.element import OUT
from geostreamz.graph.links import backoff
from geostreamz.graph.step import Emitter, Operator, OutageError
from geostreamz.resources.background import Background
from geostreamz.resources.http import RequestError
from geostreamz.steps.call.asking import Asking
from geostreamz.steps.checks import with_new_fields
from geostreamz.steps.grouping import Grouped

if TYPE_CHECKING:
    from geostreamz.steps.call.step import Call

_LONGEST_WAIT = 60.0


@dataclass
class _Lookup:
    clock: int
    values: tuple[Any, ...] | None = None
    """A value for each new field, or None if nothing was found."""
    failure: RequestError | None = None


_Planned = tuple[list[_Lookup], Integers, list[tuple[int, str, _Lookup]]]


class Calling(Operator):
    """The cache is no state: it changes how often the other system is asked, and not what it answers."""

    waits = True

    def __init__(self, step: "Call", source: Definition, asking: Asking) -> None:
        self._step, self._asking = step, asking
        self._paths = [field.column or name for name, field in step.adds.items()]
        added = {name: field.copy(column=None) for name, field in step.adds.items()}
        fix = "Give the new field another name, and set its column to the name in the answer."
        self.outputs = {OUT: with_new_fields(source, added, fix)}
        self._cache: OrderedDict[str, _Lookup] = OrderedDict()
        self._answered: list[Any] = []  # the last question that had an answer
        self._was_down = False
        self._held_up: tuple[Batch, _Planned, deque[tuple[Any, _Lookup]]] | None = None  # by an outage

    def open(self) -> None:
        self._background = Background("call")
        self._background.run(partial(self._asking.open, self._background.exits))

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if self._held_up and self._held_up[0] is batch:
            (_, planned, waiting), self._held_up = self._held_up, None
        else:
            planned = self._plan(batch)
            questions = self._asking.questions(batch.take(np.array([row for row, _, _ in planned[2]], np.int64)))
            waiting = deque(zip(questions, (lookup for _, _, lookup in planned[2]), strict=True))
        (lookups, which, asked), before = planned, len(waiting)
        work = self._background.start(self._ask_all(waiting))
        try:
            while not self.given_up and wait([work], timeout=0.1).not_done:
                pass
            if self.given_up:
                return
            work.result()
        except OutageError as error:
            if not self._held_up or len(batch) >= len(self._held_up[0]):
                self._held_up = batch, planned, waiting
            error.made_progress = len(waiting) < before
            raise
        finally:
            work.cancel()
        out.count("calls", len(asked))
        for _, key, lookup in asked:
            if lookup.failure is None:
                self._cache[key] = lookup
                self._cache.move_to_end(key)
        while len(self._cache) > self._step.cache_size:
            self._cache.popitem(last=False)
        self._give(batch, lookups, which, out)

    def release(self) -> None:
        self._background.close()

    def _plan(self, batch: Batch) -> _Planned:
        """Return the lookups, the one that serves each row, and (row, key, lookup) of those still to be made."""
        keys = self._asking.keys(batch).dictionary_encode(null_encoding="encode")
        grouped, age = Grouped.by_slot(keys.indices.to_numpy().astype(np.int64)), microseconds(self._step.cache_age)
        clocks, lookups, sizes, asked = batch.clock[grouped.rows], [], [], []
        for key, start, last in zip(
            keys.dictionary.to_pylist(), grouped.first.tolist(), grouped.last.tolist(), strict=True
        ):
            while start <= last:
                lookup = self._cache.get(key) if key is not None else _Lookup(int(clocks[last]))
                if lookup is None or lookup.clock + age < clocks[start]:
                    lookup = _Lookup(int(clocks[start]))
                    asked.append((int(grouped.rows[start]), key, lookup))
                elif key is not None:
                    self._cache.move_to_end(key)
                size = int(clocks[start : last + 1].searchsorted(lookup.clock + age, "right"))
                lookups.append(lookup)
                sizes.append(size if self._step.cache_size else 1)
                start += sizes[-1]
        which = np.empty(len(batch), np.int64)
        which[grouped.rows] = np.repeat(np.arange(len(lookups)), sizes)
        return lookups, which, sorted(asked, key=lambda each: each[0])

    async def _ask_all(self, waiting: deque[tuple[Any, _Lookup]]) -> None:
        """Make the lookups, and take each from `waiting` once it is settled. Raise if the other system is down."""
        retries = self._step.retries
        while waiting:
            failed = await self._ask_until_many_fail(waiting, max(retries, 1))
            try:
                await self._check_is_up(failed)
                again = deque(each for each in failed if retries and _is_worth_a_try(each[1].failure))
                await asyncio.sleep(max((_pause(each.failure, retries) for _, each in again), default=0))
                again, self._was_down = deque(failed) if self._was_down else again, False
                while again:  # the last try stands between two signs of life, so the end of an outage blames no event
                    await self._check_is_up(await self._ask_until_many_fail(again, 1))
            except OutageError:
                self._was_down = True
                waiting.extendleft(each for each in reversed(failed) if each[1].failure)
                raise

    async def _ask_until_many_fail(self, waiting: deque[tuple[Any, _Lookup]], tries: int) -> list[tuple[Any, _Lookup]]:
        """Return those that failed. An outage so shows before all the lookups of a batch have had their tries."""
        failed: list[tuple[Any, _Lookup]] = []

        async def work() -> None:
            while waiting and len(failed) < self._step.concurrency:
                question, lookup = waiting.popleft()
                try:
                    lookup.values, lookup.failure = self._picked(await self._insist(question, tries)), None
                    self._answered = [question]
                except RequestError as error:
                    lookup.failure = error
                    failed.append((question, lookup))

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(self._step.concurrency, len(waiting))):
                tasks.create_task(work())
        return failed

    async def _insist(self, question: Any, tries: int) -> Any:
        for failures in range(1, tries):
            try:
                return await self._asking.ask(question)
            except RequestError as error:
                if not _is_worth_a_try(error):
                    raise
                await asyncio.sleep(_pause(error, failures))
        return await self._asking.ask(question)

    async def _check_is_up(self, failed: list[tuple[Any, _Lookup]]) -> None:
        """Raise unless the events are at fault. They are if the last question that had an answer still has one."""
        errors = (each.failure for _, each in failed if each.failure and self._asking.may_be_outage(each.failure))
        if self._step.on_failure == "null" or (error := next(errors, None)) is None:
            return
        for question in self._answered:
            with contextlib.suppress(RequestError):
                await self._asking.ask(question)
                return
        raise OutageError(str(error), wait=error.wait)

    def _picked(self, answer: Any) -> tuple[Any, ...] | None:
        """Keep only what is wanted of an answer. One that is no object is the value of the only new field."""
        only, *others = self._step.adds.values()
        if not others and not only.column and not isinstance(answer, Mapping):
            values = (answer,)
        else:
            values = tuple(_at(answer, path) for path in self._paths)
        return None if all(value is None for value in values) else values

    def _give(self, batch: Batch, lookups: list[_Lookup], which: Integers, out: Emitter) -> None:
        failed = [number for number, lookup in enumerate(lookups) if lookup.failure]
        found = [Problems(np.array(failed, np.int64), [str(lookups[number].failure) for number in failed])]
        columns = {}
        for place, (name, field) in enumerate(self._step.adds.items()):
            values, unfit = convert_column([each.values and each.values[place] for each in lookups], field)
            columns[name] = values.take(pa.array(which))
            found.append(unfit.prefixed(f"{name}: "))
        empty = np.array([each.values is None and not each.failure for each in lookups])
        out.count("unmatched", np.count_nonzero(empty[which]))
        if self._step.on_failure == "null":
            out.count("failed", np.count_nonzero(np.isin(which, found.pop(0).rows)))
        wrong = Problems.first_of(found)
        rows = np.flatnonzero(np.isin(which, wrong.rows))
        problems = Problems(rows, [wrong.reasons[place] for place in np.searchsorted(wrong.rows, which[rows])])
        out.emit_sound(batch, batch.with_columns(self.outputs[OUT], columns), problems)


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
