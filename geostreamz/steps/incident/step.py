"""The incident step, which turns a condition into incidents that start, go on and end."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import AFTER_ALL, Batch, Integers
from geostreamz.events.columns import Flags, flags
from geostreamz.events.definition import Definition
from geostreamz.events.keys import Hashes, mix, stable_hash
from geostreamz.events.problems import Problems
from geostreamz.expressions import Expression
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.steps.base.checks import single_valued, timed
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.expression_step import ExpressionOperator, Expressions, ExpressionStep
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.base.rules import Rule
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


class Incident(ExpressionStep):
    """A step that gives an event when a condition starts to hold for a track, while it goes on, and when it ends.

    The event has the fields of `INCIDENT`, then those of the event that caused it.
    """

    positional = "open"

    type: Literal["incident"] = "incident"
    open: Annotated[str, Holds.EXPRESSION]
    """The condition that starts an incident, or keeps it going."""
    close: Annotated[str | None, Holds.EXPRESSION] = None
    """The condition that ends it. Unless set, it ends when `open` is false. A null ends nothing."""
    label: str | None = None
    """What the incidents are called, in their ``name`` field. The `open` condition unless set."""
    severity: Literal["notification", "warning", "urgent"] = "notification"
    """Goes in the ``alertType`` field."""
    kind: Literal["cumulative", "point_in_time"] = "cumulative"
    """With ``point_in_time``, each event that meets `open` is an incident of its own, already ended."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields that have one incident at a time. The track id unless set."""
    open_hold: Duration | None = None
    """How long `open` must stay true before an incident starts."""
    close_hold: Duration | None = None
    """How long the closing condition must stay true before it ends."""
    expire_after: Expiry = timedelta(days=30)
    """An incident whose key is silent for this long ends."""
    ongoing: bool = True
    """Whether to give an Ongoing event for each event between the start and the end."""
    keep_source: bool = True
    """Whether to keep the events' own fields. One that has the name of an incident field gains ``source_``."""

    @property
    def hint(self) -> str:
        return self.label or self.open

    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        key, point_in_time = self._key(source), self.kind == "point_in_time"
        for option in ("close", "open_hold", "close_hold"):
            if point_in_time and getattr(self, option) is not None:
                raise Error(f"{option}: a 'point_in_time' incident ends as it starts. Leave one of the two out.")
        with about("open"):
            opens = expressions.add(self.open, source, condition=True)
        with about("close"):
            closes = None if self.close is None else expressions.add(self.close, source, condition=True)
        if opens.crossings and not closes and not point_in_time:
            expressions.warnings.append(
                "enter() and exit() are true for one event, so each incident ends at the next. "
                "Give a close condition, or open on inside()."
            )
        if (opens.crossings and self.open_hold) or (closes and closes.crossings and self.close_hold):
            raise Error("enter() and exit() are true for one event, so they cannot hold. Use inside() or outside().")
        fixed = {
            "name": self.label or self.open,
            "type": "PointInTime" if point_in_time else "Cumulative",
            "alertType": self.severity.title(),
            "openCondition": self.open,
        }
        if not point_in_time:
            fixed["closeCondition"] = self.close or f"not ({self.open})"
        holds = [microseconds(hold or timedelta()) for hold in (self.open_hold, self.close_hold)]
        rule = IncidentRule(opens, closes, holds[0], holds[1], point_in_time, self.ongoing, "\n".join(fixed.values()))
        rows = IncidentRows(source, key, {**fixed, "definitionName": source.name}, keep_source=self.keep_source)
        return IncidentOperator(source, key, lifetime(self.expire_after), rule, rows)

    def memory_key(self, source: Definition) -> tuple[str, ...]:
        return () if source.track_id else self.key

    def _key(self, source: Definition) -> tuple[str, ...]:
        if not self.key and source.track_id is None:
            raise Error(f"key: {source.name!r} has no track id. Name the fields that have one incident at a time.")
        with about("key"):
            for name in self.key:
                single_valued(source, name)
        return tuple(dict.fromkeys(self.key)) or (str(source.track_id),)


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
        self, source: Definition, key: tuple[str, ...], expire_after: int, rule: IncidentRule, rows: IncidentRows
    ) -> None:
        super().__init__(source, key, expire_after, _STATE)
        self._rule, self._rows, self._seed = rule, rows, stable_hash(pa.array([rule.seed]))
        self._verdicts: Flags = np.empty((4, 0), bool)
        self._unsent: Incidents | None = None  # what `follow` has found, while it closes the incidents that expire
        self.drops_late = self.measures_time = not rule.point_in_time
        self.outputs = {OUT: rows.definition}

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
                out.emit(self._rows.make(self._unsent))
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
            out.emit(self._rows.make(ended))
        elif len(ended.events):
            self._unsent = self._unsent.merged(ended)

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        return self._rows.make(self._open_ones(slots, self.newest[slots], ONGOING))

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
