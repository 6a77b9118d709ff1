"""The operator of the incident step."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.durations import microseconds, write_duration
from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, NO_TIME, Batch, Integers, as_dates, as_microseconds
from geostreamz.events.columns import Flags, flags, joined
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.ids import uuid_texts
from geostreamz.events.keys import Hashes, mix, stable_hash
from geostreamz.events.problems import Problems
from geostreamz.expressions import Expression
from geostreamz.resources.actions import ACTIONS, Action
from geostreamz.steps.base.checks import timed
from geostreamz.steps.base.expression_step import ExpressionOperator
from geostreamz.steps.base.grouping import Grouped, in_order, key_text
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.incident.handling import Escalation, Handling, Worklist
from geostreamz.steps.incident.rows import (
    ENDED,
    EXPIRED,
    ONGOING,
    REMOVED,
    RESET,
    STARTED,
    IncidentRows,
    Incidents,
)

ESCALATED = "escalated"
_ENDINGS = {"expired": EXPIRED, "removed": REMOVED, "reset": RESET}
_NOT_HOLDING = AFTER_ALL
_VERDICTS = ("opening", "open_known", "closing", "close_known")
_STATE = {
    "hash": 0,
    "begun": 0,  # how many incidents, which may begin at one instant
    "is_open": False,
    "start": 0,
    "opening_since": _NOT_HOLDING,
    "closing_since": _NOT_HOLDING,
}


@dataclass(frozen=True)
class IncidentRule:
    """The conditions under which incidents open and close. Holds are in microseconds."""

    open: Expression
    close: Expression | None
    open_hold: int
    close_hold: int
    point_in_time: bool
    ongoing: bool
    seed: str
    """Tells its ids from those of another rule."""


@Rule
def _follow_incidents(
    rows: Integers,
    slots: Integers,
    is_open: Flags,
    begun: Integers,
    start: Integers,
    opening_since: Integers,
    closing_since: Integers,
    times: Integers,
    opening: Flags,
    open_known: Flags,
    closing: Flags,
    close_known: Flags,
    open_hold: int,
    close_hold: int,
    point_in_time: bool,
    stages: Integers,
    starts: Integers,
    numbers: Integers,
) -> None:
    """Write the stage, the start and the number of the incident of each row that has one, in the order of `rows`."""

    def held(since: Integers, slot: int, time: int, true: bool, known: bool, hold: int) -> bool:
        if hold and known:  # a null does not count
            since[slot] = _NOT_HOLDING if not true else time if since[slot] == _NOT_HOLDING else since[slot]
        return true and (not hold or time >= since[slot] + hold)

    for place in range(len(rows)):
        row, slot = rows[place], slots[place]
        opens = held(opening_since, slot, times[row], opening[row], open_known[row], open_hold)
        closes = held(closing_since, slot, times[row], closing[row], close_known[row], close_hold)
        if is_open[slot]:
            is_open[slot] = opens or not closes
            stages[place] = ONGOING if is_open[slot] else ENDED
        elif opens:
            is_open[slot], begun[slot] = not point_in_time, begun[slot] + 1
            start[slot] = opening_since[slot] if open_hold else times[row]
            stages[place] = ENDED if point_in_time else STARTED
        starts[place], numbers[place] = start[slot], begun[slot]


class IncidentOperator(CustomPartitioning, ExpressionOperator):
    """The operator of the incident step, which keeps each key's open incident and that incident's last row."""

    hashes_keys = True
    rules = (_follow_incidents,)
    result_key = ("trackId",)

    def __init__(
        self,
        source: Definition,
        key: tuple[str, ...],
        expire_after: int,
        rule: IncidentRule,
        rows: IncidentRows,
        escalate_after: timedelta | None,
    ) -> None:
        super().__init__(source, key, expire_after, _STATE)
        self._rule, self._rows, self._seed = rule, rows, stable_hash(pa.array([rule.seed]))
        self._verdicts: Flags = np.empty((4, 0), bool)
        self._unsent: Incidents | None = None  # what `follow` has found, while it closes the incidents that expire
        self.drops_late = self.measures_time = not rule.point_in_time
        self._worklist = Worklist(rows.definition)
        self.shortest_timer = microseconds(escalate_after) if escalate_after else None
        self.outputs = dict.fromkeys([OUT, ESCALATED] if escalate_after else [OUT], rows.definition)

    def hashes(self, keys: pa.Array) -> Hashes:
        return mix(stable_hash(keys) ^ self._seed)

    def asks_about(self, removals: Batch) -> bool:
        """Tell whether `open` reads the field that says that these are removed. They are then events like any other."""
        texts = [removals[name] for name in self._rule.open.reads if removals[name].type == pa.string()]
        return any(flags(pc.equal(text, "removed")).all() for text in texts)

    def remove(self, removals: Batch, out: Emitter) -> None:
        if self.asks_about(removals):
            self.process_events(removals.visible().without_marks(), out)
        else:
            self.end_tracks(removals, out)

    def process_events(self, batch: Batch, out: Emitter) -> None:
        if self._rule.open_hold or self._rule.close_hold:
            batch = timed(batch, out)
        verdicts, problems = self._judge(batch, out)
        out.reject(batch, problems)
        if problems:
            sound = problems.valid_rows(len(batch))
            batch, verdicts = batch.take(sound), verdicts[:, sound]
        # `follow` is not given the rows with an empty key.
        keyed = np.logical_and.reduce([flags(batch[name].is_valid()) for name in self.key_fields])
        self._verdicts = verdicts if keyed.all() else verdicts[:, keyed]
        super().process_events(batch, out)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        rule, (stages, starts, numbers) = self._rule, np.full((3, len(grouped.rows)), -1)
        self.run(
            _follow_incidents,
            grouped,
            **dict(zip(_VERDICTS, self._verdicts[:, self.rows_before :], strict=True)),
            times=batch.time,
            open_hold=rule.open_hold,
            close_hold=rule.close_hold,
            point_in_time=rule.point_in_time,
            stages=stages,
            starts=starts,
            numbers=numbers,
        )
        is_open = self.state["is_open"][grouped.tracks]
        self.last_rows.forget(grouped.tracks[~is_open])
        if is_open.any():
            self.last_rows.keep(grouped.tracks[is_open], batch.data, grouped.rows[grouped.last[is_open]])

        at = np.flatnonzero((stages >= 0) & (rule.ongoing | (stages != ONGOING)))
        out.count("filtered", len(stages) - len(at))
        if len(at):
            firsts = Grouped(at, grouped.slots[at]).begins | (np.diff(numbers[at], prepend=0) != 0)
            distinct, order = at[firsts], Grouped.by_slot(grouped.rows[at]).rows
            self._unsent = Incidents(
                batch if len(at) == len(batch) else batch.take(grouped.rows[at[order]]),
                stages[at[order]],
                (np.cumsum(firsts) - 1)[order],
                self._ids(grouped.slots[distinct], starts[distinct], numbers[distinct]),
                starts[distinct],
            )
            self.advance(batch.end, out)
            if self._unsent:
                self._give(self._unsent, out)
                self._unsent = None

    def set_back(self, slot: int, time: int, clock: int) -> None:
        state = self.state
        if (start := state["start"][slot]) > time:
            state["hash"][slot] ^= start ^ time  # the open incident keeps its id
            state["start"][slot] = time
        for name in ("opening_since", "closing_since"):
            if time < state[name][slot] != _NOT_HOLDING:
                state[name][slot] = time

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        ended = self._open_ones(slots, times, _ENDINGS[cause])
        if not self._unsent:
            self._give(ended, out)
        elif len(ended.events):
            self._unsent = self._unsent.merged(ended)

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        return self._worklist.filled(self._rows.make(self._open_ones(slots, self.newest[slots], ONGOING)))

    def lately_closed(self) -> Batch:
        return self._worklist.filled(self._as_timers(self._worklist.ended()[0], NO_TIME))

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if resource != ACTIONS:
            super().update(resource, version, clock, out)
        elif version.incident:
            self._act(version, clock, out)

    def next_timer(self) -> int | None:
        return next((escalation.due for escalation in self._worklist.waiting.values()), None)

    def advance(self, clock: int, out: Emitter) -> None:
        if self._worklist.waiting:
            self._escalate(dict(takewhile(lambda pair: pair[1].due < clock, self._worklist.waiting.items())), out)
        super().advance(clock, out)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        def chosen(texts: pa.Array) -> Flags:
            if keys is None or not len(texts):
                return np.ones(len(texts), bool)
            return np.asarray(keys(texts) if callable(keys) else pc.is_in(texts, key_text(keys, self.key_fields)), bool)

        return {**super().snapshot(keys), **self._worklist.snapshot(chosen)}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._worklist.restore(snapshot)

    def _give(self, incidents: Incidents, out: Emitter) -> None:
        """Emit the rows of incidents, set the timers of those that start, and keep those that end."""
        rows, worklist, stages = self._rows.make(incidents), self._worklist, incidents.stages
        out.emit(worklist.filled(rows))
        if self.shortest_timer and len(at := np.flatnonzero(stages != ONGOING)):
            ids, keys = rows["id"].take(at), key_text(incidents.events.data, self.key_fields).take(at)
            for row, incident, key in zip(at, ids.to_pylist(), keys.to_pylist(), strict=True):
                if stages[row] == STARTED or self._rule.point_in_time:
                    worklist.waiting[incident] = Escalation(key, int(rows.clock[row]) + self.shortest_timer)
                else:
                    worklist.waiting.pop(incident, None)
        if len(at := np.flatnonzero(stages >= ENDED)[-worklist.room :]):
            keys = key_text(incidents.events.data, self.key_fields).take(at)
            worklist.keep_ended(rows.data.take(at), keys)

    def _act(self, action: Action, clock: int, out: Emitter) -> None:
        """Do what a person asks, if the incident is this operator's."""
        rows, keys = self._rows_of([action.incident], self.index.slots())
        handled = self._worklist.handled
        if len(rows) and (before := handled.get(action.incident, Handling(keys[0].as_py()))).action != action.id:
            handled[action.incident] = before.after(action)
            if action.acknowledges:
                what = f"Acknowledged by {action.assignee}" if action.assignee else "Acknowledged"
            elif action.assignee is not None:
                what = f"Assigned to {action.assignee or 'nobody'}"
            else:
                what = "Annotated"
            out.emit(self._told(rows, np.array([clock]), what))

    def _escalate(self, due: Mapping[str, Escalation], out: Emitter) -> None:
        if not due:
            return
        worklist, slots = self._worklist, self.index.find(pa.array([timer.key for timer in due.values()], pa.string()))
        is_there = [
            slot >= 0 and self.expires[slot] > timer.due for slot, timer in zip(slots, due.values(), strict=True)
        ]
        ids = [incident for incident in due if not worklist.handled.get(incident, Handling("")).acknowledged]
        rows, _ = self._rows_of(ids, np.unique(slots[is_there]), ended_too=self._rule.point_in_time)
        for incident in (ids := rows["id"].to_pylist()):
            before = worklist.handled.get(incident, Handling(due[incident].key))
            worklist.handled[incident] = before._replace(escalated=True)
        if ids:
            span = write_duration(timedelta(microseconds=self.shortest_timer or 0))
            clocks = np.array([due[incident].due for incident in ids])
            told = self._told(rows, clocks, f"Not acknowledged in {span}, and escalated")
            for port in self.outputs:
                out.emit(told, port)
        for incident in due:
            del worklist.waiting[incident]

    def _rows_of(self, ids: list[str], slots: Integers, *, ended_too: bool = True) -> tuple[pa.RecordBatch, pa.Array]:
        """Return the last rows and the keys of those of some incidents that are open in these slots, or have ended."""
        slots, wanted = slots[self.last_rows.has(slots)], pa.array(ids, pa.string())
        slots = slots[flags(pc.is_in(self._open_ids(slots), wanted))]
        incidents = self._open_ones(slots, self.newest[slots], ONGOING)
        rows, keys = self._rows.make(incidents).data, key_text(incidents.events.data, self.key_fields)
        if ended_too:
            ended, ended_keys = self._worklist.ended()
            is_wanted = pc.is_in(ended["id"], wanted)
            rows = pa.concat_batches([rows, ended.filter(is_wanted)])
            keys = pa.concat_arrays([keys, ended_keys.filter(is_wanted)])
        return rows, keys

    def _told(self, data: pa.RecordBatch, clocks: Integers, what: str) -> Batch:
        """Return incidents' rows that say what happened to them at some clocks.

        They keep their events' times. With a later one, an output that keeps the newest row might drop their ends.
        """
        order = in_order(clocks, as_microseconds(data["timestamp"]), data["trackId"])
        rows = self._worklist.filled(self._as_timers(data.take(order), clocks[order]))
        when = joined(" at ", as_text(as_dates(rows.clock)), ".")
        self._worklist.forget_handling(lambda: self._open_ids(self.index.slots()))
        return rows.with_columns(rows.definition, {"description": joined(what, when.fill_null("."))})

    def _as_timers(self, data: pa.RecordBatch, clocks: Integers | int) -> Batch:
        rows = Batch.from_timer(self._rows.definition, data, clocks)
        return Batch(rows.definition, data, rows.stamps, rows.end).at_times(as_microseconds(data["timestamp"]))

    def _open_ids(self, slots: Integers) -> pa.Array:
        return uuid_texts(self._ids(slots, self.state["start"][slots], self.state["begun"][slots]))

    def _judge(self, batch: Batch, out: Emitter) -> tuple[Flags, Problems]:
        """Return for each row whether it opens, whether that is known, and the same for closing."""
        opens, problems = self.expressions.evaluate(self._rule.open, batch, out)
        opening, open_known = flags(opens), flags(opens.is_valid())
        if self._rule.close is None:
            return np.stack([opening, open_known, open_known & ~opening, open_known]), problems
        closes, more = self.expressions.evaluate(self._rule.close, batch, out)
        closing = flags(closes) & ~opening
        verdicts = np.stack([opening, open_known | closing, closing, flags(closes.is_valid()) | opening])
        return verdicts, Problems.first_of([problems.prefixed("open: "), more.prefixed("close: ")])

    def _open_ones(self, slots: Integers, times: Integers, stage: int) -> Incidents:
        places, events = self.last_events(slots, times)
        slots = slots[places]
        starts = self.state["start"][slots]
        ids = self._ids(slots, starts, self.state["begun"][slots])
        return Incidents(events, np.full(len(slots), stage), np.arange(len(slots)), ids, starts)

    def _ids(self, slots: Integers, starts: Integers, numbers: Integers) -> Hashes:
        return mix(mix((self.state["hash"][slots] ^ starts).view(np.uint64)) ^ numbers.view(np.uint64))
