"""Pass the first few rows of each key in an interval. `throttle` and `deduplicate` both do that."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Snapshot
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.messages import about
from geostreamz.steps.base.grouping import Grouped, first_reaching
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.tracks.scans import Lineup, latest, running, totals, visited

Texts = Callable[[pa.RecordBatch], pa.Array]
_NEVER = NO_TIME - 2**61  # so long before any time, or the lack of one, that the first row begins an interval


def checked_key(source: Definition, key: Sequence[str]) -> tuple[str, ...]:
    """Return the fields of a key, all of which must be there."""
    with about("key"):
        return tuple(dict.fromkeys(name for name in key if source[name]))


class RateLimiter(KeyedOperator):
    """An interval begins with a key's first row, and the next with its first row after that interval.

    Parameters
    ----------
    texts
        Gives each row a text that stands for its `key`, where the fields cannot: there are none, or null is a value.
    lateness
        How long before its key's open interval a row may be, and still count as part of it.
    """

    drops_late = False
    on_removal = "pass"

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
    ) -> None:
        self._texts, self._text_field = texts, max(source.fields, key=len) + "_key"
        keyed = source.with_fields({self._text_field: Field("string")}) if texts else source
        super().__init__(keyed, [self._text_field] if texts else key, expire_after, {"start": _NEVER, "count": 0})
        self.key, self.reads = key or ALL_KEYS, frozenset(key)
        self.shortest_timer = None  # `follow` sees to the keys that expire between two rows of one batch
        self.outputs = {OUT: source}
        self._limit, self._interval, self._lateness, self._silence = limit, interval, lateness, expire_after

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
        clocks, times = batch.clock[grouped.rows], batch.time[grouped.rows]
        forgotten = clocks - grouped.previous(clocks, clocks[grouped.first]) > self._silence
        if forgotten.any():
            out.count("expired", forgotten.sum())
        # A key that comes back after it was forgotten has a new life, with nothing remembered.
        lives = Grouped(grouped.rows, np.cumsum(grouped.begins | forgotten))
        slots, new = grouped.slots[lives.first], forgotten[lives.first]
        kept_start = np.where(new, _NEVER, self.state["start"][slots])

        line = Lineup(lives)
        newest = line.of(kept_start, running(np.maximum, times, lives, kept_start))
        stops = np.repeat(line.tails + 1, line.tails + 1 - line.heads)
        onward = first_reaching(newest, np.arange(len(newest)) + 1, stops, newest + self._interval)
        begins = visited(onward, stops, line.heads)
        starts = newest[latest(begins)][line.rows]
        in_time = times >= starts - self._lateness
        counts = totals(line.of(self.state["count"][slots], in_time.astype(np.int64)), begins)[line.rows]
        self.state["start"][grouped.tracks] = starts[grouped.last]
        self.state["count"][grouped.tracks] = counts[grouped.last]

        rows, passing = batch.with_columns(self.outputs[OUT]), np.zeros(len(batch), bool)
        passing[grouped.rows] = in_time & (counts <= self._limit)
        if not in_time.all():
            out.late(rows.take(np.sort(grouped.rows[~in_time])))
        out.count("filtered", in_time.sum() - passing.sum())
        out.emit(rows.filter(passing))
