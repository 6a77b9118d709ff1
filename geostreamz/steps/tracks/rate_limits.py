"""The throttle and deduplicate steps, which both pass the first few rows of each key in an interval."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field as Bounds

from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot, Step
from geostreamz.events.batch import NO_TIME, Batch, Integers, column_at
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import DATE, Field
from geostreamz.messages import about
from geostreamz.options import Holds
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.base.rules import Rule

Texts = Callable[[pa.RecordBatch], pa.Array]
_NEVER = NO_TIME - 2**61  # so long before any time, or the lack of one, that the first row begins an interval


def _checked_key(source: Definition, key: Sequence[str]) -> tuple[str, ...]:
    """Return the fields of a key, all of which must be there."""
    with about("key"):
        return tuple(dict.fromkeys(name for name in key if source.at(name)))


@Rule
def _count_in_intervals(
    rows: Integers,
    slots: Integers,
    start: Integers,
    count: Integers,
    times: Integers,
    interval: int,
    lateness: int,
    numbers: Integers,
) -> None:
    """Write the number of each row in its key's interval, from 1. That of a late row is left alone."""
    for place in range(len(rows)):
        row, slot = rows[place], slots[place]
        if times[row] >= start[slot] + interval:
            start[slot], count[slot] = times[row], 0
        if times[row] >= start[slot] - lateness:
            count[slot] += 1
            numbers[row] = count[slot]


class RateLimitOperator(CustomPartitioning):
    """The operator of the throttle and deduplicate steps.

    An interval begins with a key's first row, and the next with its first row after that interval.

    Parameters
    ----------
    texts
        Gives each row a text that stands for its `key`, where the fields cannot: there are none, or null is a value.
    lateness
        How long before its key's open interval a row may be, and still count as part of it.
    """

    drops_late = False
    on_removal = "pass"
    rules = (_count_in_intervals,)

    def __init__(
        self,
        source: Definition,
        key: tuple[str, ...],
        texts: Texts | None,
        *,
        limit: int,
        interval: int,
        lateness: int,
        expire_after: int,
        needs_time: bool = False,
    ) -> None:
        self._texts, self._text_field = texts, max(source.fields, key=len) + "_key"
        keyed = source.with_fields({self._text_field: Field("string")}) if texts else source
        super().__init__(keyed, [self._text_field] if texts else key, expire_after, {"start": _NEVER, "count": 0})
        self.key, self.reads = key or ALL_KEYS, frozenset(key)
        self.outputs, self.needs_time = {OUT: source}, needs_time
        self._limit, self._interval, self._lateness = limit, interval, lateness

    def process_events(self, batch: Batch, out: Emitter) -> None:
        if self._texts:
            batch = batch.with_columns(self.source, {self._text_field: self._texts(batch.data)})
        super().process_events(batch, out)

    def key_texts(self, port: str, batch: Batch) -> pa.Array | None:
        return self._texts(batch.data) if self._texts and self.key != ALL_KEYS else super().key_texts(port, batch)

    def slots_of(self, keys: Keys) -> Integers:
        if isinstance(keys, pa.Table) and self._texts:
            keys = pa.table({self._text_field: pa.chunked_array(map(self._texts, keys.to_batches()), pa.string())})
        return super().slots_of(keys)

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        np.maximum(self.newest, self.state["start"], out=self.newest)  # the first release kept no newest time

    def set_back(self, slot: int, time: int, clock: int) -> None:
        self.state["start"][slot] = min(self.state["start"][slot], time)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        numbers, rows = np.zeros(len(batch), np.int64), batch.with_columns(self.outputs[OUT])
        options = {"interval": self._interval, "lateness": self._lateness}
        self.run(_count_in_intervals, grouped, times=batch.time, numbers=numbers, **options)
        if not numbers.all():
            out.late(rows.filter(numbers == 0))
        out.count("filtered", np.count_nonzero(numbers > self._limit))
        out.emit(rows.filter((numbers > 0) & (numbers <= self._limit)))


class Throttle(Step):
    """A step that passes the first events of each track in an interval, and filters the rest."""

    positional = "interval"
    keeps_values = True

    type: Literal["throttle"] = "throttle"
    interval: Duration
    """How long an interval lasts, in event time. It begins with the first event after the last one has ended."""
    limit: Annotated[int, Bounds(ge=1, le=10**12)] = 1
    """How many events pass in an interval."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to count by. The track id unless set; with no track id, the whole flow has one count."""
    expire_after: Expiry = timedelta(days=30)
    """A key that is silent for this long, and for an interval, is forgotten."""

    @property
    def hint(self) -> str:
        return write_duration(self.interval)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source = inputs[IN]
        key = _checked_key(source, self.key or ([source.track_id] if source.track_id else []))
        return RateLimitOperator(
            source,
            key,
            None if key else _all_alike,
            limit=self.limit,
            interval=microseconds(self.interval),
            lateness=0,
            needs_time=True,
            expire_after=max(lifetime(self.expire_after), microseconds(self.interval)),
        )


def _all_alike(data: pa.RecordBatch) -> pa.Array:
    return pa.repeat("", data.num_rows)


class Deduplicate(Step):
    """A step that filters each event that equals one that passed a short time before. Null equals null."""

    positional = "key"
    keeps_values = True

    type: Literal["deduplicate"] = "deduplicate"
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to compare. All of them unless set."""
    within: Duration = timedelta(minutes=10)
    """An event is a duplicate if it is less than this after the one that passed. A key silent so long is forgotten."""

    @property
    def hint(self) -> str:
        return self.key[0] if self.key else ""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, within = inputs[IN], microseconds(self.within)
        key = _checked_key(source, self.key or sorted(source.fields))
        texts = partial(_field_texts, key)
        return RateLimitOperator(source, key, texts, limit=1, interval=within, lateness=within, expire_after=within)


def _field_texts(key: Sequence[str], data: pa.RecordBatch) -> pa.Array:
    """Return a text for each row, which is equal where all its fields in `key` are equal or null."""
    parts = []
    for column in (column_at(data, name) for name in key):
        if column.type == DATE:
            parts.append(column.view(pa.int64()).cast(pa.string()))
        elif pa.types.is_floating(column.type):
            parts.append(pc.add(column, 0.0).cast(pa.string()))  # adding makes -0 into 0
        else:
            # The length tells an empty text from null, and a slash in a text from one between two.
            text = as_text(column)
            parts += [pc.binary_length(text).cast(pa.string()), text]
    return pc.binary_join_element_wise(*parts, "/", null_handling="replace")
