"""The base of operators that remember something of each track, or of each value of some fields."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.compiled import compiled
from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Keys, Operator, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, SOURCE, TIME, Batch, Integers, as_dates, column_at, least
from geostreamz.events.definition import Definition
from geostreamz.events.keys import Hashes, KeyIndex, compiled_lookup, stable_hash
from geostreamz.events.problems import Problems
from geostreamz.events.records import as_column, copy_column
from geostreamz.messages import Error
from geostreamz.steps.base.checks import timed
from geostreamz.steps.base.grouping import Grouped, in_order, key_text
from geostreamz.steps.base.last_rows import LastRows, conformed, grown
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.base.track_times import AHEAD_STATE, DOUBTED, IN_TIME, LATE, SET_BACK, SET_ON, judge

_NEWEST, _EXPIRES = "newest", "expires"


class KeyedOperator(Operator):
    """An operator that gives each key a slot, keeps numbers and a row by slot, and forgets keys that fall silent.

    A subclass writes `follow`. Rows with an empty key are rejected, and late rows set aside, before it sees them.
    Snapshots, outages and expiry need no code of its own. A key that is forgotten and comes back within one batch has
    a new slot from there on, so `follow` takes it for another track. Expired slots are closed after `follow`.

    Parameters
    ----------
    source
        The incoming definition.
    key
        The fields that state is kept by.
    expire_after
        The microseconds of silence after which a key is forgotten.
    state
        The value that each of its numbers has for a new key: a bool, an int, a float or a record.
        ``self.state[name]`` is an array of them, by slot.
    """

    ends_tracks = True
    drops_late = True
    """Whether a row earlier than its key's newest goes to the port ``late``, and not to `follow`."""
    measures_time = True
    """Whether it works with the times of a key's rows. `follow` is then spared those that are plainly wrong."""
    rows_before = 0
    """Where the rows that `follow` is given begin in the batch, which is cut at each wrong time."""
    needs_time = False
    """Whether a row with no time is rejected."""
    has_quiet_rows = False
    """Whether to offer `follow_quiet` the rows that come alone."""
    hashes_keys = False
    """Whether the state ``hash``, which a subclass declares, is set to each key's hash. Ids are made from it."""
    rules: Sequence[Rule] = ()
    """The rules that it may `run`, which are made ready before the first event."""
    on_removal: Literal["follow", "pass", "end"] = "follow"
    """What happens to a removal before its track ends: `follow` sees it, it is passed on, or nothing."""

    def __init__(
        self, source: Definition, key: Sequence[str], expire_after: int, state: Mapping[str, Any] | None = None
    ) -> None:
        self.source = source
        self.key = self.key_fields = tuple(key)
        self.reads |= frozenset(key)
        self._expire_after = expire_after
        self.index = KeyIndex()
        self.last_rows = LastRows(source.arrow_schema)
        """The row that a subclass has chosen to keep for each slot."""
        self._fresh = {_NEWEST: NO_TIME, _EXPIRES: AFTER_ALL, **(state or {})}
        self.state: dict[str, NDArray[Any]] = {name: np.full(0, fill) for name, fill in self._fresh.items()}
        self._first_expiry = AFTER_ALL  # no key expires before this
        self._ending: tuple[Integers, Batch] | None = None  # the slots that are being removed, and the rows that say so
        self._previous_clocks: Integers = np.empty(
            0, np.int64
        )  # the clock at the row before, for each key of the batch at hand

    @abstractmethod
    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        """Take each key through its rows of `batch`, which `grouped` lists. There may be none."""

    def open(self) -> None:
        compiled_lookup()
        if not isinstance(self.rules, Sequence) or not all(isinstance(rule, Rule) for rule in self.rules):
            raise Error("its 'rules' should be a tuple, such as (count,), of functions marked with @gs.steps.Rule.")
        for rule in self.rules:
            rule.load()

    def run(self, rule: Rule, grouped: Grouped, **given: Any) -> Any:
        """Run a rule, whose parameters are filled by name: ``rows`` and ``slots``, the state, and what is `given`."""
        return rule({**self.state, "rows": grouped.rows, "slots": grouped.slots}, **given)

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        """Give what is owed for keys about to be forgotten, at these times.

        `cause` is ``expired``, ``removed`` or ``reset``.
        """

    def hashes(self, keys: pa.Array) -> Hashes:
        """Return the hash of each key, for `hashes_keys`."""
        return stable_hash(keys)

    def follow_doubted(self, row: Batch, grouped: Grouped, estimate: int, out: Emitter) -> None:
        """Take a row whose time has leapt ahead of the clock, as if it had the time `estimate`."""
        own = Emitter()
        self.follow(row.at_times(np.array([estimate])), grouped, own)
        for batches in own.batches.values():
            batches[:] = [_with_time_of(row, given) for given in batches]
        out.include(own)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        """Remember no time after `time` for a key. Its clock was ahead, and its next row has that time."""

    def set_on(self, slot: int) -> None:
        """Take note that a key's clock has leapt ahead and stayed so. Its times are believed from its next row on."""

    def give_late(self, rows: Batch, out: Emitter) -> None:
        """Pass on rows that came too late."""
        out.late(rows)

    @property
    def newest(self) -> Integers:
        """The newest event time of each slot, the rows being followed included."""
        return self.state[_NEWEST]

    @property
    def expires(self) -> Integers:
        """The last clock at which each slot's key is remembered, the rows being followed included."""
        return self.state[_EXPIRES]

    def heard(self, slots: Integers) -> Integers:
        """Return the clock at the last row of some slots."""
        return self.expires[slots] - self._expire_after

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if (count := len(batch)) == 1 and self.has_quiet_rows and self._took_quietly(batch):
            return
        most = count if count == 1 else self.rows_at_once(count)
        if count <= most and not batch.has_removals:
            self.process_events(batch, out)
            return
        for rows in (part for run in batch.split_at_removals() for part in run.in_parts(most)):
            self.advance(int(rows.clock[0]), out)
            if rows.has_removals:
                self.remove(rows, out)
            else:
                self.process_events(rows, out)

    def follow_quiet(self, row: Batch, slot: int) -> bool:
        """Do as `follow` for a lone row that gives nothing, and return True. For any other, change nothing."""
        return False

    def _took_quietly(self, row: Batch) -> bool:
        """Take a lone row that is in time and gives nothing. Arrays of one would be most of such a row's cost."""
        time, clock, keys = row.stamps.item(TIME), row.stamps.item(CLOCK), key_text(row.data, self.key_fields)
        expires = clock + self._expire_after
        if row.has_removals or keys.null_count or min(self._first_expiry, expires) < row.end:
            return False
        slot = self.slots_for(keys).item()
        is_in_time = NO_TIME < self.newest.item(slot) <= time <= clock and _ahead_names(_NEWEST)[0] not in self.state
        if is_quiet := is_in_time and self.follow_quiet(row, slot):
            self.newest[slot], self.expires[slot] = time, expires
            self._first_expiry = min(self._first_expiry, expires)
        return is_quiet

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many rows to follow in one call, where a row may take much memory."""
        return rows

    def remove(self, removals: Batch, out: Emitter) -> None:
        """Take removals that have one clock, and end their tracks."""
        if self.on_removal == "pass":
            out.emit(removals.with_columns(self.outputs[OUT]))
        elif self.on_removal == "follow":
            if seen := removals.visible():
                self.process_events(seen, out)
            self.carry(removals.hidden_removals(), out)
        self.end_tracks(removals, out)

    def end_tracks(self, removals: Batch, out: Emitter) -> None:
        """Close and forget the tracks of these removals, if tracks are what its state is kept by."""
        if self.source.track_id in self.key_fields:
            rows, slots = self.ended_by(removals, _NEWEST)
            self._ending = slots, removals.take(rows)
            self.close(slots, removals.clock[rows], "removed", out)
            self._ending = None
            self.forget(slots)

    def ended_by(self, removals: Batch, newest: str) -> tuple[Integers, Integers]:
        """Return the removals that end a key, in order, and its slot.

        One that is older than the key's `newest` ends nothing: the source has only dropped a record of its past.
        """
        keys = key_text(removals.data, self.key_fields)
        rows, slots = np.flatnonzero(keys.is_valid()), self.index.find(keys.drop_null())
        rows, slots = rows[slots >= 0], slots[slots >= 0]
        ending = np.flatnonzero(removals.time[rows] >= self.state[newest][slots])
        ending = ending[np.sort(np.unique(slots[ending], return_index=True)[1])]
        return rows[ending], slots[ending]

    def process_events(self, batch: Batch, out: Emitter) -> None:
        """Give rows their slots, set aside those that are late, and follow the others."""
        if self.needs_time:
            batch = timed(batch, out)
        keys = key_text(batch.data, self.key_fields)
        for name in self.key_fields if keys.null_count else ():
            if batch[name].null_count:
                empty = np.asarray(batch[name].is_null())
                role = "track id" if name == self.source.track_id else "key"
                out.reject(batch, Problems.where(empty, f"{name}: the {role} is empty."))
                batch, keys = batch.filter(~empty), keys.filter(~empty)
        grouped = Grouped.by_slot(self.slots_for(keys))
        if len(batch) and min(self._first_expiry, batch.clock.item(0) + self._expire_after) < batch.end:
            grouped = self._with_returns(batch, grouped, keys)
        self._previous_clocks = self.heard(grouped.tracks)
        self._set_expiry(grouped.tracks, batch.clock[grouped.rows[grouped.last]] + self._expire_after)
        judged = self.judged(batch, grouped) if self.drops_late or self.measures_time else None
        if judged is None:
            self.follow(batch, grouped, out)
        else:
            verdicts, taken = judged
            if self.drops_late:
                self.give_late(batch.filter(verdicts == LATE), out)
                grouped = grouped.where(verdicts[grouped.rows] != LATE)
            self._follow_past_wrong_times(batch, grouped, verdicts, taken, out)
        self.advance(batch.end, out)

    def may_expire(self, clock: int) -> bool:
        """Tell whether any key may be forgotten before a clock."""
        return self._first_expiry < clock

    def advance(self, clock: int, out: Emitter) -> None:
        if self._first_expiry < clock:
            if len(slots := np.flatnonzero(self.expires < clock)):
                out.count("expired", len(slots))
                self.close(slots, self.expires[slots], "expired", out)
                self.forget(slots)
            self._first_expiry = int(self.expires.min(initial=AFTER_ALL))

    def postpone(self, microseconds: int) -> None:
        expires = self.state[_EXPIRES]
        expires[expires != AFTER_ALL] += microseconds

    def reset(self, clock: int, out: Emitter) -> None:
        slots = self.index.slots()
        self.close(slots, np.full(len(slots), clock), "reset", out)
        self.forget(slots)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        numbers = {name: as_column(values[slots]) for name, values in self.state.items()}
        return {
            "keys": pa.table({"key": self.index.keys(slots), **numbers}),
            "rows": pa.table(self.last_rows.take(slots[self.last_rows.has(slots)])),
        }

    def restore(self, snapshot: Snapshot) -> None:
        slots = self.slots_for(snapshot["keys"]["key"].combine_chunks())
        saved = snapshot["keys"].column_names
        ahead = {f"{name}_{part}": fill for name in self.state for part, fill in AHEAD_STATE.items()}
        self._add_state({name: fill for name, fill in ahead.items() if name in saved and name not in self.state})
        for name in self.state.keys() & saved:
            copy_column(self.state[name], slots, snapshot["keys"][name])
        self._set_expiry(slots, self.state[_EXPIRES][slots])
        rows = conformed(snapshot["rows"], self.source.arrow_schema)
        self.last_rows.keep(self.index.find(key_text(rows, self.key_fields)), rows, np.arange(rows.num_rows))

    def slots_of(self, keys: Keys) -> Integers:
        """Return the slots of those of `keys` that it holds, or all slots."""
        if keys is None:
            return self.index.slots()
        if callable(keys):
            slots = self.index.slots()
            return slots[np.flatnonzero(keys(self.index.keys(slots)))]
        slots = self.index.find(key_text(keys, self.key_fields).drop_null())
        return np.unique(slots[slots >= 0])

    def slots_in(self, snapshot: Snapshot) -> Integers:
        """Return the slots of the keys of a snapshot that has been restored."""
        return self.index.find(snapshot["keys"]["key"].combine_chunks())

    def slots_for(self, keys: pa.Array) -> Integers:
        """Return the slot of each key, giving one to those that are new."""
        known = len(self.index)
        slots = self.index.add(keys)
        if len(self.index) > known:
            self._begin_slots(slots, keys)
        return slots

    def _begin_slots(self, slots: Integers, keys: pa.Array) -> None:
        """Make room in the state for those of these keys' slots that are new."""
        if self.index.capacity > len(self.expires):
            for name, fill in self._fresh.items():
                self.state[name] = grown(self.state[name], self.index.capacity, fill)
        if self.hashes_keys:
            new = np.flatnonzero(self.expires[slots] == AFTER_ALL)
            self.state["hash"][slots[new]] = self.hashes(keys.take(new)).view(np.int64)

    def forget(self, slots: Integers) -> None:
        """Free these distinct slots."""
        self.index.remove(slots)
        self.last_rows.forget(slots)
        self.begin_afresh(slots, list(self.state))

    def begin_afresh(self, slots: Integers, names: Sequence[str]) -> None:
        """Give some of these slots' numbers the values that they have for a new key."""
        for name in names:
            self.state[name][slots] = self._fresh[name]

    def last_events(self, slots: Integers, times: Integers) -> tuple[Integers, Batch]:
        """Return the kept rows of these slots as a timer's rows at `times`, by time and then by key.

        Also return the place in `slots` of each. A slot with no kept row is left out.
        """
        places = np.flatnonzero(self.last_rows.has(slots))
        data = self.last_rows.take(slots[places])
        order, events = self.closing_rows(
            slots[places], data, times[places], *(column_at(data, name) for name in self.key_fields)
        )
        return places[order], events

    def closing_rows(
        self, slots: Integers, data: pa.RecordBatch, times: Integers, *ties: pa.Array
    ) -> tuple[Integers, Batch]:
        """Return the order of some keys' rows that no position caused, and those rows in it.

        They go by time and then by `ties`. Those that removals cause stand in the places of the removals.
        """
        if (ending := self.removals_of(slots)) is None:
            order = in_order(times, *ties)
            return order, Batch.from_timer(self.source, data.take(order), times[order])
        removals, causes = ending
        order = in_order(causes, *ties)
        events = Batch.from_timer(self.source, data.take(order), times[order])
        events.stamps[SOURCE:] = removals.stamps[SOURCE:, causes[order]]
        return order, events

    def removals_of(self, slots: Integers) -> tuple[Batch, Integers] | None:
        """In `close`, return the removals that end these slots and each slot's row there, if that is the cause."""
        if self._ending is None:
            return None
        ending, removals = self._ending
        return removals, np.asarray(pc.index_in(slots, pa.array(ending)), np.int64)

    def judged(self, batch: Batch, grouped: Grouped, newest: str = _NEWEST) -> tuple[Integers, Integers] | None:
        """Return the verdict on each row of `batch` and the time that it is taken to have, or None if all is in order.

        `newest` names the state that it moves on. See `track_times`.
        """
        times, latest, names = batch.time[grouped.rows], self.state[newest], _ahead_names(newest)
        if names[0] not in self.state and np.count_nonzero(batch.time > batch.clock) and batch.end != NO_TIME:
            self._add_state(dict(zip(names, AHEAD_STATE.values(), strict=True)))
        if names[0] not in self.state and not np.count_nonzero(times < grouped.previous(times, latest[grouped.tracks])):
            latest[grouped.tracks] = times[grouped.last]
            return None
        clocks, silences = batch.clock[grouped.rows], np.zeros(len(times), np.int64)
        if self.measures_time:
            silences = np.maximum(clocks - grouped.previous(clocks, self._previous_clocks), 0)
        tracks, state = grouped.tracks, [latest[grouped.tracks]]
        for name, fill in zip(names, AHEAD_STATE.values(), strict=True):
            state.append(self.state[name][tracks] if name in self.state else np.full(len(tracks), fill))
        verdicts, taken = np.full(len(batch), IN_TIME), batch.time.copy()
        verdicts[grouped.rows], taken[grouped.rows] = compiled(judge)(
            grouped.track_numbers, times, clocks, silences, self.measures_time, *state
        )
        for name, values in zip([newest, *names], state, strict=True):
            if name in self.state:
                self.state[name][tracks] = values
        return verdicts, taken

    def _add_state(self, fresh: Mapping[str, int]) -> None:
        self._fresh |= fresh
        self.state |= {name: np.full(len(self.newest), fill) for name, fill in fresh.items()}

    def _follow_past_wrong_times(
        self, batch: Batch, grouped: Grouped, verdicts: Integers, taken: Integers, out: Emitter
    ) -> None:
        """Follow the rows, with a stop at each whose time is doubted or shows that a clock has been changed."""
        stops = np.flatnonzero(verdicts > LATE)
        if not len(stops) or not self.measures_time:
            self.follow(batch, grouped, out)
            return
        slots = np.full(len(batch), -1)
        slots[grouped.rows] = grouped.slots
        for start, stop in pairwise(np.unique([0, *stops, *stops[verdicts[stops] == DOUBTED] + 1, len(batch)])):
            rows, own = batch.slice(start, stop, int(batch.clock[stop - 1])), slots[start:stop]
            timely = Grouped.by_slot(own)
            timely = timely.where(timely.slots >= 0)
            self.rows_before = int(start)
            self.advance(int(rows.clock[0]), out)
            if verdicts[start] == SET_BACK:
                self.set_back(int(own[0]), int(rows.time[0]), int(rows.clock[0]))
            elif verdicts[start] == SET_ON:
                self.set_on(int(own[0]))
            if verdicts[start] == DOUBTED:
                self.follow_doubted(rows, timely, int(taken[start]), out)
            else:
                self.follow(rows, timely, out)
        self.rows_before = 0

    def _set_expiry(self, slots: Integers, times: Integers) -> None:
        self.state[_EXPIRES][slots] = times
        self._first_expiry = least(times, self._first_expiry)

    def _with_returns(self, batch: Batch, grouped: Grouped, keys: pa.Array) -> Grouped:
        """Give a key a new slot at each row that comes after it has expired."""
        clocks = batch.clock[grouped.rows]
        returns = clocks > grouped.previous(clocks + self._expire_after, self.expires[grouped.tracks])
        if not len(at := np.flatnonzero(returns)):
            return grouped
        slots = grouped.slots.copy()
        slots[at] = self.index.renew(slots[at])
        self._begin_slots(slots[at], keys.take(grouped.rows[at]))
        begins = np.flatnonzero(returns | grouped.begins)
        return Grouped(grouped.rows, slots[begins].repeat(np.diff(begins, append=len(slots))))


@cache
def _ahead_names(newest: str) -> tuple[str, ...]:
    return tuple(f"{newest}_{part}" for part in AHEAD_STATE)


def _with_time_of(row: Batch, given: Batch) -> Batch:
    """Return what `row` gave, with the time that it came with. The rows of timers keep theirs."""
    given = given.at_times(np.where(given.seq == row.seq[0], row.time[0], given.time))
    name = given.definition.time
    return given.with_columns(given.definition, {name: as_dates(given.time)}) if name else given
