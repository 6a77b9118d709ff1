"""The operator of the call step: which lookups a batch needs, their cache, and the rows that they give."""

from collections import OrderedDict, deque
from concurrent.futures import wait
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Operator, OutageError
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.frames import convert_column
from geostreamz.loop_thread import LoopThread
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.call.asking import Asking
from geostreamz.steps.call.lookups import Lookup, Lookups, Waiting

if TYPE_CHECKING:
    from geostreamz.steps.call.step import Call

_Planned = tuple[list[Lookup], Integers, list[tuple[int, str, Lookup]]]


class Calling(Operator):
    """The cache is no state: it changes how often the other system is asked, and not what it answers."""

    waits = True

    def __init__(self, step: "Call", source: Definition, asking: Asking) -> None:
        self._step, self._asking, self._lookups = step, asking, Lookups(step, asking)
        added = {name: field.copy(column=None) for name, field in step.adds.items()}
        fix = "Give the new field another name, and set its column to the name in the answer."
        self.outputs = {OUT: with_new_fields(source, added, fix)}
        self._cache: OrderedDict[str, Lookup] = OrderedDict()
        self._held_up: tuple[Batch, _Planned, Waiting] | None = None  # by an outage

    def open(self) -> None:
        self._background = LoopThread("call")
        self._background.run(partial(self._asking.open, self._background.exits))

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if self._held_up and self._held_up[0] is batch:
            (_, planned, waiting), self._held_up = self._held_up, None
        else:
            planned = self._plan(batch)
            questions = self._asking.questions(batch.take(np.array([row for row, _, _ in planned[2]], np.int64)))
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
        keys = self._asking.keys(batch).dictionary_encode(null_encoding="encode")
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
        out.emit_sound(batch, batch.with_columns(self.outputs[OUT], columns), problems)
