"""Makes the lookups of a batch at once, and keeps their answers."""

import asyncio
from collections import OrderedDict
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
from geostreamz.graph.step import Emitter, Operator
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
    failure: str | None = None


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

    def open(self) -> None:
        self._background = Background("call")
        self._background.run(partial(self._asking.open, self._background.exits))

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        lookups, which, asked = self._plan(batch)
        questions = self._asking.questions(batch.take(np.array([row for row, _, _ in asked], np.int64)))
        work = self._background.start(self._ask_all(questions, [lookup for _, _, lookup in asked]))
        try:
            while not self.given_up and wait([work], timeout=0.1).not_done:
                pass
            if self.given_up:
                return
            work.result()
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

    def _plan(self, batch: Batch) -> tuple[list[_Lookup], Integers, list[tuple[int, str, _Lookup]]]:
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

    async def _ask_all(self, questions: list[Any], lookups: list[_Lookup]) -> None:
        queue = iter(zip(questions, lookups, strict=True))

        async def work() -> None:
            for question, lookup in queue:
                try:
                    lookup.values = self._picked(await self._insist(question))
                except RequestError as error:
                    lookup.failure = str(error)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(self._step.concurrency, len(lookups))):
                tasks.create_task(work())

    async def _insist(self, question: Any) -> Any:
        for failures in range(1, self._step.retries + 1):
            try:
                return await self._asking.ask(question)
            except RequestError as error:
                if not error.passing or (error.wait or 0) > _LONGEST_WAIT:
                    raise
                await asyncio.sleep(backoff(failures, longest=10) if error.wait is None else error.wait)
        return await self._asking.ask(question)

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
