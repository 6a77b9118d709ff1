"""The call step: which lookups a batch needs, their cache, and the rows that they give."""

from collections import OrderedDict, deque
from collections.abc import Mapping
from concurrent.futures import wait
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field as Bounds
from pydantic import model_validator

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Function, Names
from geostreamz.contracts.secrets import Address, Pairs
from geostreamz.contracts.step import Emitter, Operator, OutageError, Step
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import Problems
from geostreamz.formats.frames import convert_column
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.call.clients import FunctionLookupClient, LookupClient, UrlLookupClient
from geostreamz.steps.call.lookups import Lookup, LookupRunner, Waiting

_Planned = tuple[list[Lookup], Integers, list[tuple[int, str, Lookup]]]


class Call(Step):
    """A step that looks events up in a web service, or with a slow function, many at a time.

    Events keep their order.
    """

    positional = "url"

    type: Literal["call"] = "call"
    adds: Annotated[ByName[Field], Bounds(min_length=1)]
    """The fields to take from the answer, with their types. A field's ``column`` may be a path, as in ``a.0.b``."""
    url: Address | None = None
    """The URL to get JSON from, with ``{field}`` where an event's value goes."""
    headers: Pairs | None = None
    """Headers to send. Write a secret as ``${NAME}``."""
    function: Function | None = None
    """In place of `url`: a function, plain or async, that takes a dict of the `key` fields."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields that the function needs, which its answers are cached by. All unless set."""
    concurrency: Annotated[int, Bounds(ge=1, le=1_000)] = 100
    """The most lookups under way at once."""
    timeout: Duration = timedelta(seconds=10)
    """How long one try may take."""
    retries: Annotated[int, Bounds(ge=0, le=100)] = 2
    """How often a lookup that fails is tried again."""
    cache_size: Annotated[int, Bounds(ge=0)] = 10_000
    """The most answers to keep. 0 asks for every event."""
    cache_age: Duration = timedelta(minutes=5)
    """How long an answer is used for."""
    on_failure: Literal["reject", "null"] = "reject"
    """What becomes of an event whose lookup fails: it is rejected, or passes with nulls."""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.url is None) == (self.function is None):
            raise Error("give either 'url' or 'function'.")
        if self.url and self.key:
            raise Error("key: it is for a function, since the fields in a URL are its key. Leave it out.")
        if self.function and self.headers:
            raise Error("headers: they are for a URL, not a function. Leave them out.")
        return self

    @property
    def hint(self) -> str:
        return next(iter(self.adds))

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, limits = inputs[IN], (self.concurrency, self.timeout.total_seconds())
        if self.function is None:
            return CallOperator(self, source, UrlLookupClient(self.url or "", self.headers or {}, source, *limits))
        with about("key"):
            given = source.keeping(list(self.key)) if self.key else source
        return CallOperator(self, source, FunctionLookupClient(self.function, given, *limits))


class CallOperator(Operator):
    """The operator of the call step. Its cache is no state: it changes how often it asks, and not the answers."""

    waits = True

    def __init__(self, step: Call, source: Definition, client: LookupClient) -> None:
        self._step, self._client = step, client
        self._lookups = LookupRunner(client, step.adds, step.concurrency, step.retries, step.on_failure == "reject")
        added = {name: field.copy(column=None) for name, field in step.adds.items()}
        fix = "Give the new field another name, and set its column to the name in the answer."
        self.outputs = {OUT: with_new_fields(source, added, fix)}
        self._cache: OrderedDict[str, Lookup] = OrderedDict()
        self._held_up: tuple[Batch, _Planned, Waiting] | None = None  # by an outage

    def open(self) -> None:
        self._background = LoopThread("call")
        self._background.run(partial(self._client.open, self._background.exits))

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if self._held_up and self._held_up[0] is batch:
            (_, planned, waiting), self._held_up = self._held_up, None
        else:
            planned = self._plan(batch)
            questions = self._client.questions(batch.take(np.array([row for row, _, _ in planned[2]], np.int64)))
            waiting = deque(zip(questions, (lookup for _, _, lookup in planned[2]), strict=True))
        (lookups, which, asked), before = planned, len(waiting)
        work = self._background.start(self._lookups.make(waiting))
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
        keys = self._client.keys(batch).dictionary_encode(null_encoding="encode")
        grouped, age = Grouped.by_slot(keys.indices.to_numpy().astype(np.int64)), microseconds(self._step.cache_age)
        clocks, lookups, sizes, asked = batch.clock[grouped.rows], [], [], []
        for key, start, last in zip(
            keys.dictionary.to_pylist(), grouped.first.tolist(), grouped.last.tolist(), strict=True
        ):
            while start <= last:
                lookup = self._cache.get(key) if key is not None else Lookup(int(clocks[last]))
                if lookup is None or lookup.clock + age < clocks[start]:
                    lookup = Lookup(int(clocks[start]))
                    asked.append((int(grouped.rows[start]), key, lookup))
                elif key is not None:
                    self._cache.move_to_end(key)
                size = int(clocks[start : last + 1].searchsorted(lookup.clock + age, "right"))
                lookups.append(lookup)
                sizes.append(size if self._step.cache_size else 1)
                start += sizes[-1]
        which = np.empty(len(batch), np.int64)
        which[grouped.rows] = np.repeat(np.arange(len(lookups)), sizes)
        return lookups, which, sorted(asked, key=lambda question: question[0])

    def _give(self, batch: Batch, lookups: list[Lookup], which: Integers, out: Emitter) -> None:
        failed = [number for number, lookup in enumerate(lookups) if lookup.failure]
        found = [Problems(np.array(failed, np.int64), [str(lookups[number].failure) for number in failed])]
        columns = {}
        for place, (name, field) in enumerate(self._step.adds.items()):
            values, unfit = convert_column([lookup.values and lookup.values[place] for lookup in lookups], field)
            columns[name] = values.take(pa.array(which))
            found.append(unfit.prefixed(f"{name}: "))
        empty = np.array([lookup.values is None and not lookup.failure for lookup in lookups])
        out.count("unmatched", np.count_nonzero(empty[which]))
        if self._step.on_failure == "null":
            out.count("failed", np.count_nonzero(np.isin(which, found.pop(0).rows)))
        wrong = Problems.first_of(found)
        rows = np.flatnonzero(np.isin(which, wrong.rows))
        problems = Problems(rows, [wrong.reasons[place] for place in np.searchsorted(wrong.rows, which[rows])])
        out.emit_valid(batch, batch.with_columns(self.outputs[OUT], columns), problems)
