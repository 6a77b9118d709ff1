"""Notice when a track falls silent, and when it is heard again."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, InputStatus, Keys, Operator, Resource, Snapshot, Step
from geostreamz.events.batch import AFTER_ALL, NO_TIME, SOURCE, Batch, Integers, as_dates, as_microseconds
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.keys import as_key
from geostreamz.geo.linework import spread
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.steps.base.checks import need_roles, single_valued
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.base.track_times import LATE
from geostreamz.steps.tracks.expected import Absences, Expected, is_timetable, resource_for

TRACK_GAP = Definition(
    "TrackGap",
    fields={
        "trackId": "string",
        "gap": "boolean",
        "lastReceived": "date",
        "geometry": Field("geometry", shape="point"),
        "timestamp": "date",
    },
    track_id="trackId",
    time="timestamp",
    geometry="geometry",
)


class TrackGap(Step):
    """A step that gives an event when a track has been silent for a time, and another when it reports again.

    While an input is down, its tracks are not silent. One event with no ``trackId`` says so instead.
    """

    positional = "after"

    type: Literal["track_gap"] = "track_gap"
    after: Duration
    """The silence that is a gap."""
    mode: Literal["on_change", "continuous"] = "on_change"
    """``continuous`` repeats the event for as long as the gap lasts."""
    every: Duration | None = None
    """How often a continuous gap is repeated. The same as `after` unless set."""
    expected: Expected | None = None
    """What should be heard from: a GTFS timetable, or a table with a column of ids and perhaps one called ``start``.
    One that has not been heard by `after` its start is a gap too."""
    key: Annotated[str | None, Holds.FIELD] = None
    """The field with the ids that are expected. Unless set, ``trip_id`` for a timetable, and else the track id."""
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long is forgotten."""

    @model_validator(mode="after")
    def _times_fit(self) -> Self:
        if self.every and self.mode != "continuous":
            raise Error("every: it is for the mode 'continuous'. Set that mode, or leave 'every' out.")
        if self.key and self.expected is None:
            raise Error("key: it is for the ids that are 'expected'. Give those, or leave 'key' out.")
        if self.expire_after and self.expire_after < self.after:
            raise Error(
                f"expire_after: after {write_duration(self.expire_after)}, tracks would be forgotten before their gaps "
                f"are seen. Make it {write_duration(self.after)} or more."
            )
        return self

    def _expected_key(self, source: Definition) -> str:
        need_roles(source, "track_id")
        key = self.key or ("trip_id" if self.expected and is_timetable(self.expected) else str(source.track_id))
        with about("key"):
            single_valued(source, key)
        return key

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        if self.expected is None:
            return {}
        return {"expected": resource_for(self.expected, inputs[IN], self._expected_key(inputs[IN]))}

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id")
        if self.expected is None:
            return TrackGapOperator(self, inputs[IN])
        absences = Absences(resources["expected"], microseconds(self.after))
        return ExpectingOperator(self, inputs[IN], absences, self._expected_key(inputs[IN]))


class TrackGapOperator(CustomPartitioning):
    """The operator of the track gap step.

    It keeps when each track last reported, and its newest row with a geometry or else its first.
    """

    drops_late = False  # a late row is still a sign of life
    measures_time = False
    needs_time = True
    on_removal = "end"
    result_key = ("trackId",)

    def __init__(self, step: TrackGap, source: Definition) -> None:
        state = {"heard": NO_TIME, "due": AFTER_ALL, "silent": False, "source": 0}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state)
        self._after = microseconds(step.after)
        self._every = microseconds(step.every or step.after) if step.mode == "continuous" else None
        self._first_due = AFTER_ALL  # no timer is due before this
        self._clock = NO_TIME
        self._down: set[int] = set()
        self._fired: list[tuple[Batch, Integers]] = []
        geometry = TRACK_GAP["geometry"].copy(shape="point" if source.has_points else "any")
        self.outputs = {OUT: TRACK_GAP.with_fields({"geometry": geometry.copy(crs=source.crs or geometry.crs)})}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        state, slots, rows = self.state, grouped.tracks, grouped.rows
        if (new := ~self.last_rows.has(slots)).any():
            self.last_rows.keep(slots[new], batch.data, rows[grouped.first[new]])
        judged = self.judged(batch, grouped)
        fresh = judged[0][rows] != LATE if judged else np.ones(len(rows), bool)
        placed = fresh & batch.has_geometry()[rows] if self.source.geometry else np.zeros(len(rows), bool)

        # What each row finds: whether its track's timer has run out since the row before.
        clocks, sources = batch.clock[rows], batch.stamps[SOURCE, rows]
        due = grouped.previous(clocks + self._after, state["due"][slots])
        ran_out = due < clocks
        if self._down:
            ran_out &= ~_are_from(grouped.previous(sources, state["source"][slots]), list(self._down))
        silent = ran_out | grouped.previous(np.zeros(len(rows), bool), state["silent"][slots])
        if len(back := np.flatnonzero(silent)):
            back, heard = back[np.argsort(rows[back])], grouped.previous(clocks, state["heard"][slots])
            known = np.append(rows, -1)[grouped.latest(placed)]
            gaps = back[ran_out[back]]
            before = grouped.previous(known, np.full(len(slots), -1))[gaps]
            data = self.last_rows.take_or_newer(grouped.slots[gaps], batch.data, before)
            self._note_gaps(data, due[gaps], clocks[gaps], heard[gaps])
            # A report that is late, or has no geometry, ends the gap at the last known position.
            data = self.last_rows.take_or_newer(grouped.slots[back], batch.data, known[back])
            out.emit(self._rows(Batch(self.source, data, batch.stamps[:, rows[back]], batch.end), False, heard[back]))

        if self.source.geometry:
            located = grouped.where(placed)
            self.last_rows.keep(located.tracks, batch.data, located.rows[located.last])
        state["heard"][slots], state["source"][slots] = clocks[grouped.last], sources[grouped.last]
        state["due"][slots], state["silent"][slots] = clocks[grouped.last] + self._after, False
        self._first_due = int(state["due"][slots].min(initial=self._first_due))

    def advance(self, clock: int, out: Emitter) -> None:
        super().advance(clock, out)
        if self._first_due < clock:
            self._fire(np.full(len(self.state["due"]), clock))
        self._clock = clock
        self._give(out)

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        if cause == "expired":
            limits = np.full(len(self.state["due"]), NO_TIME)
            limits[slots] = times + 1
            self._fire(limits)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self.state["due"][self.state["due"] != AFTER_ALL] += microseconds

    def hear(self, news: InputStatus, out: Emitter) -> None:
        due, theirs = self.state["due"], _are_from(self.state["source"], [news.source])
        waiting = theirs & (due != AFTER_ALL)
        due[waiting] = np.maximum(due[waiting] + news.lost, self._clock)
        self._first_due = NO_TIME
        if news.down != (news.source in self._down):
            self._down ^= {news.source}
            definition, heard = self.outputs[OUT], self.state["heard"][theirs].max(initial=NO_TIME, keepdims=True)
            row = Batch.from_timer(definition, pa.RecordBatch.from_pylist([{}], definition.arrow_schema), news.clock)
            out.emit(row.with_columns(definition, {"gap": pa.array([news.down]), "lastReceived": as_dates(heard)}))

    def current(self, clock: int) -> Batch:
        slots = np.flatnonzero(self.state["silent"])
        places, rows = self.last_events(slots, np.full(len(slots), clock))
        return self._rows(rows, True, self.state["heard"][slots[places]])

    def without_repeats(self, rows: Batch, batches: Sequence[Batch]) -> Batch:
        if "trackId" not in rows.definition or not rows["trackId"].null_count:
            return rows
        # Each has told of an input's outage, with the last that its own tracks were heard.
        news = [part.filter(np.asarray(part["trackId"].is_null())) for part in batches]
        heard = np.max([as_microseconds(part["lastReceived"]) for part in news], axis=0)
        once = news[0].with_columns(rows.definition, {"lastReceived": as_dates(heard)})
        rows = Batch.concat([once, rows.filter(np.asarray(rows["trackId"].is_valid()))])
        return rows.take(rows.order())

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {**super().snapshot(keys), "down": pa.table({"source": pa.array(sorted(self._down), pa.int64())})}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._down |= set(snapshot["down"]["source"].to_pylist())
        self._first_due = NO_TIME

    def _fire(self, limits: Integers) -> None:
        """Fire the timers of each slot that are due before its limit."""
        due, running = self.state["due"], ~_are_from(self.state["source"], list(self._down))
        if len(slots := np.flatnonzero((due < limits) & running)):
            heard = self.state["heard"][slots]
            due[slots] = self._note_gaps(self.last_rows.take(slots), due[slots], limits[slots], heard)
            self.state["silent"][slots] = True
        self._first_due = int(due.min(initial=AFTER_ALL, where=running))

    def _note_gaps(self, data: pa.RecordBatch, due: Integers, limits: Integers, heard: Integers) -> Integers:
        """Make the rows of gaps from when each is `due` until its limit. Return when each is next due."""
        every = self._every or 0
        counts = -((due - limits) // every) if every else np.ones(len(due), np.int64)
        which, repeats = spread(counts)
        self._fired.append(
            (Batch.from_timer(self.source, data.take(which), due[which] + repeats * every), heard[which])
        )
        return due + counts * every if every else np.full(len(due), AFTER_ALL)

    def _give(self, out: Emitter) -> None:
        if self._fired:
            batches, heard = zip(*self._fired, strict=True)
            rows, self._fired = Batch.concat(batches), []
            order = in_order(rows.time, rows[self.key_fields[0]])
            out.emit(self._rows(rows.take(order), True, np.concatenate(heard)[order]))

    def _rows(self, events: Batch, gap: bool, heard: Integers) -> Batch:
        definition = self.outputs[OUT]
        if self.source.has_points:
            x, y = events.points()
            geometry = pa.StructArray.from_arrays([pa.array(x), pa.array(y)], ["x", "y"], mask=pa.array(np.isnan(x)))
        else:
            geometry = events[str(self.source.geometry)] if self.source.geometry else pa.nulls(len(events), pa.binary())
        columns = [as_key(events[self.key_fields[0]]), pa.repeat(gap, len(events)), as_dates(heard), geometry]
        return events.with_columns(
            definition, dict(zip(TRACK_GAP.fields, [*columns, as_dates(events.clock)], strict=True))
        )


class ExpectingOperator(TrackGapOperator):
    """The operator of a track gap step that also knows what to expect. Any track may bring an id, so it sees all."""

    def __init__(self, step: TrackGap, source: Definition, absences: Absences, key: str) -> None:
        super().__init__(step, source)
        self.key, self._absences, self._id, self.reads = ALL_KEYS, absences, key, self.reads | {key}
        self.outputs = {OUT: self.outputs[OUT].with_fields({"expectedAt": "date"})}
        self._lost = 0

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        self._absences.use(version)

    def next_timer(self) -> int | None:
        return None if self._down else self._absences.next_due()

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        super().follow(batch, grouped, out)
        rows, starts = self._absences.hear(ids := as_key(batch[self._id]), batch.clock)
        if len(rows):
            found = self._rows(batch.take(rows), False, np.full(len(rows), NO_TIME))
            out.emit(found.with_columns(found.definition, {"trackId": ids.take(rows), "expectedAt": as_dates(starts)}))

    def advance(self, clock: int, out: Emitter) -> None:
        super().advance(clock, out)
        if clock == NO_TIME or self._down:
            return
        runs, dues = self._absences.missing(clock)
        if len(dues):
            definition = self.outputs[OUT]
            blank = pa.RecordBatch.from_pylist([{}] * len(dues), definition.arrow_schema)
            columns = {"trackId": runs.ids, "gap": pa.repeat(True, len(dues)), "expectedAt": as_dates(runs.starts)}
            out.emit(Batch.from_timer(definition, blank, dues).with_columns(definition, columns))

    def hear(self, news: InputStatus, out: Emitter) -> None:
        if self._lost or news.lost or (news.source in self._down and not news.down):
            self._absences.postpone(news.clock)
        self._lost = 0
        super().hear(news, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self._lost = microseconds

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {**super().snapshot(keys), **self._absences.snapshot()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._absences.restore(snapshot)


def _are_from(sources: Integers, inputs: list[int]) -> Flags:
    """Tell which of these sources are among the inputs. Behind a step such as reorder, it may be any input."""
    return np.isin(sources, [*inputs, AFTER_ALL] if inputs else [])
