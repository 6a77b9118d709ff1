"""The base of operators that remember something of each track, or of each value of some fields."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.events.batch import AFTER_ALL, NO_TIME, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex
from geostreamz.events.problems import Problems
from geostreamz.graph.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot
from geostreamz.steps.checks import timed
from geostreamz.steps.grouping import Grouped, in_order, key_text
from geostreamz.steps.last_rows import LastRows, conformed, grown

_NEWEST, _EXPIRES = "newest", "expires"


class KeyedOperator(Operator):
    """Gives each key a slot, keeps numbers and a row by slot, and forgets keys that fall silent.

    A subclass writes `follow`. Rows with an empty key are rejected, and late rows set aside, before it sees them.
    Snapshots, outages and expiry need no code of its own.

    Parameters
    ----------
    source
        The incoming definition.
    key
        The fields that state is kept by.
    expire_after
        The microseconds of silence after which a key is forgotten.
    state
        The value that each of its numbers has for a new key: a bool, an int or a float.
        ``self.state[name]`` is an array of them, by slot.
    """

    drops_late = True
    """Whether a row earlier than its key's newest goes to the port ``late``, and not to `follow`."""
    needs_time = False
    """Whether a row with no time is rejected."""

    def __init__(
        self, source: Definition, key: Sequence[str], expire_after: int, state: Mapping[str, Any] | None = None
    ) -> None:
        self.source = source
        self.key = self.key_fields = tuple(key)
        self.reads |= frozenset(key)
        self.shortest_timer = self._expire_after = expire_after
        self.index = KeyIndex()
        self.last_rows = LastRows(source.arrow_schema)
        """The row that a subclass has chosen to keep for each slot."""
        self._fresh = {_NEWEST: NO_TIME, _EXPIRES: AFTER_ALL, **(state or {})}
        self.state: dict[str, NDArray[Any]] = {name: np.full(0, fill) for name, fill in self._fresh.items()}
        self._first_expiry = AFTER_ALL  # no key expires before this

    @abstractmethod
    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        """Take each key through its rows of `batch`, which `grouped` lists. There may be none."""

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        """Give what is owed for keys about to be forgotten, at these times. `cause` is ``expired`` or ``reset``."""

    def welcome(self, slots: Integers, keys: pa.Array) -> None:
        """Set state for keys that have just been given a slot. Both may hold repeats."""

    def give_late(self, rows: Batch, out: Emitter) -> None:
        """Pass on rows that came too late."""
        out.late(rows)

    @property
    def newest(self) -> Integers:
        """The newest event time of each slot, the rows being followed included."""
        return self.state[_NEWEST]

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if self.needs_time:
            batch = timed(batch, out)
        for name in self.key_fields:
            if batch[name].null_count:
                empty = np.asarray(batch[name].is_null())
                role = "track id" if name == self.source.track_id else "key"
                out.reject(batch, Problems.where(empty, f"{name}: the {role} is empty."))
                batch = batch.filter(~empty)
        keys = key_text(batch.data, self.key_fields)
        if self._any_expires_before(batch.end):
            self._expire(self._silent_despite(batch, keys), out)
        grouped = Grouped.by_slot(self.slots_for(keys))
        self._set_expiry(grouped.tracks, batch.clock[grouped.rows[grouped.last]] + self._expire_after)
        if self.drops_late:
            grouped = self.in_time(grouped, batch.time[grouped.rows])
            if len(grouped.rows) < len(batch):
                self.give_late(batch.filter(~grouped.marks(len(batch))), out)
        self.follow(batch, grouped, out)

    def advance(self, clock: int, out: Emitter) -> None:
        if self._any_expires_before(clock):
            self._expire(np.flatnonzero(self.state[_EXPIRES] < clock), out)

    def postpone(self, microseconds: int) -> None:
        expires = self.state[_EXPIRES]
        expires[expires != AFTER_ALL] += microseconds

    def reset(self, clock: int, out: Emitter) -> None:
        slots = self.index.slots()
        self.close(slots, np.full(len(slots), clock), "reset", out)
        self.forget(slots)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        numbers = {name: values[slots] for name, values in self.state.items()}
        return {
            "keys": pa.table({"key": self.index.keys(slots), **numbers}),
            "rows": pa.table(self.last_rows.take(slots[self.last_rows.has(slots)])),
        }

    def restore(self, snapshot: Snapshot) -> None:
        slots = self.slots_for(snapshot["keys"]["key"].combine_chunks())
        for name, values in self.state.items():
            values[slots] = snapshot["keys"][name].to_numpy()
        self._set_expiry(slots, self.state[_EXPIRES][slots])
        rows = conformed(snapshot["rows"], self.source.arrow_schema)
        self.last_rows.keep(self.index.find(key_text(rows, self.key_fields)), rows, np.arange(rows.num_rows))

    def key_texts(self, port: str, batch: Batch) -> pa.Array | None:
        return None if self.key == ALL_KEYS else key_text(batch.data, self.key_fields)

    def slots_of(self, keys: Keys) -> Integers:
        """Return the slots of those of `keys` that it holds, or all slots."""
        if keys is None:
            return self.index.slots()
        if callable(keys):
            slots = self.index.slots()
            return slots[np.flatnonzero(keys(self.index.keys(slots)))]
        slots = self.index.find(key_text(keys, self.key_fields).drop_null())
        return np.unique(slots[slots >= 0])

    def slots_for(self, keys: pa.Array) -> Integers:
        """Return the slot of each key, giving one to those that are new."""
        known = len(self.index)
        slots = self.index.add(keys)
        if len(self.index) > known:
            for name, fill in self._fresh.items():
                self.state[name] = grown(self.state[name], self.index.capacity, fill)
            new = np.flatnonzero(self.state[_EXPIRES][slots] == AFTER_ALL)
            self.welcome(slots[new], keys.take(new))
        return slots

    def forget(self, slots: Integers) -> None:
        """Free these distinct slots."""
        self.index.remove(slots)
        self.last_rows.forget(slots)
        for name, fill in self._fresh.items():
            self.state[name][slots] = fill

    def last_events(self, slots: Integers, times: Integers) -> tuple[Integers, Batch]:
        """Return the kept rows of these slots as a timer's rows at `times`, by time and then by key.

        Also return the place in `slots` of each. A slot with no kept row is left out.
        """
        places = np.flatnonzero(self.last_rows.has(slots))
        data = self.last_rows.take(slots[places])
        order = in_timer_order(times[places], data, self.key_fields)
        return places[order], Batch.from_timer(self.source, data.take(order), times[places[order]])

    def in_time(self, grouped: Grouped, times: Integers) -> Grouped:
        """Return the rows that are not late, and move `newest` on."""
        before = grouped.previous(times, self.newest[grouped.tracks])
        if (times >= before).all():
            self.newest[grouped.tracks] = times[grouped.last]
            return grouped
        newest = grouped.highest(times, self.newest[grouped.tracks])
        self.newest[grouped.tracks] = newest[grouped.last]
        return grouped.where(times >= newest)

    def _set_expiry(self, slots: Integers, times: Integers) -> None:
        self.state[_EXPIRES][slots] = times
        self._first_expiry = min(self._first_expiry, int(times.min(initial=AFTER_ALL)))

    def _any_expires_before(self, clock: int) -> bool:
        if self._first_expiry < clock:
            self._first_expiry = int(self.state[_EXPIRES].min(initial=AFTER_ALL))
        return self._first_expiry < clock

    def _silent_despite(self, batch: Batch, keys: pa.Array) -> Integers:
        """Return the slots that expire inside this batch, before any row of theirs in it."""
        expires = self.state[_EXPIRES]
        expiring = expires < batch.end
        slots = self.index.find(keys)
        known = np.flatnonzero(slots >= 0)
        expiring[slots[known[batch.clock[known] <= expires[slots[known]]]]] = False
        return np.flatnonzero(expiring)

    def _expire(self, slots: Integers, out: Emitter) -> None:
        if len(slots):
            out.count("expired", len(slots))
            self.close(slots, self.state[_EXPIRES][slots], "expired", out)
            self.forget(slots)


def in_timer_order(times: Integers, data: pa.RecordBatch, key: Sequence[str]) -> Integers:
    """Return the order of rows that timers make: by time, and then by key. Ties keep their order."""
    return in_order(times, *map(data.column, key))
