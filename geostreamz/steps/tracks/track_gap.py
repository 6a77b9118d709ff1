"""Notice when a track falls silent, and when it is heard again."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, InputStatus, Keys, Operator, Snapshot, Step
from geostreamz.events.batch import AFTER_ALL, NO_TIME, SOURCE, Batch, Integers, as_dates, as_microseconds
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.keys import as_key
from geostreamz.geo.linework import spread
from geostreamz.messages import Error
from geostreamz.steps.base.checks import need_roles
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.base.track_times import LATE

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
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long is forgotten."""

    @model_validator(mode="after")
    def _times_fit(self) -> Self:
        if self.every and self.mode != "continuous":
            raise Error("every: it is for the mode 'continuous'. Set that mode, or leave 'every' out.")
        if self.expire_after and self.expire_after < self.after:
            raise Error(
                f"expire_after: after {write_duration(self.expire_after)}, tracks would be forgotten before their gaps "
                f"are seen. Make it {write_duration(self.after)} or more."
            )
        return self

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id")
        return TrackGapOperator(self, inputs[IN])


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
        self.shortest_timer = min(self._after, self._every or AFTER_ALL)
        self._first_due = AFTER_ALL  # no timer is due before this
        self._clock = NO_TIME
        self._down: set[int] = set()
        self._fired: list[tuple[Batch, Integers]] = []
        geometry = TRACK_GAP["geometry"].copy(shape="point" if source.has_points else "any")
        self.outputs = {OUT: TRACK_GAP.with_fields({"geometry": geometry.copy(crs=source.crs or geometry.crs)})}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        slots, first, last = grouped.tracks, grouped.rows[grouped.first], grouped.rows[grouped.last]
        if self._first_due < batch.end:
            limits = np.full(len(self.state["due"]), batch.end)
            limits[slots] = batch.clock[first]
            self._fire(limits)
        judged = self.judged(batch, grouped)
        fresh = grouped.where(judged[0][grouped.rows] != LATE) if judged else grouped
        if self.source.geometry:
            fresh = fresh.where(batch.has_geometry()[fresh.rows])
        if len(back := np.flatnonzero(self.state["silent"][slots])):
            back = back[np.argsort(first[back])]
            rows, own = batch.take(first[back]), np.isin(first[back], fresh.rows)
            # A report that is late, or has no geometry, ends the gap at the last known position.
            data = pa.concat_batches([rows.data, self.last_rows.take(slots[back])])
            rows = Batch(self.source, data.take(np.arange(len(back)) + ~own * len(back)), rows.stamps, rows.end)
            out.emit(self._rows(rows, False, self.state["heard"][slots[back]]))
        new = ~self.last_rows.has(slots)
        if new.any():
            self.last_rows.keep(slots[new], batch.data, first[new])
        if self.source.geometry:
            self.last_rows.keep(fresh.tracks, batch.data, fresh.rows[fresh.last])
        self.state["heard"][slots], self.state["source"][slots] = batch.clock[last], batch.stamps[SOURCE, last]
        self.state["due"][slots], self.state["silent"][slots] = batch.clock[last] + self._after, False
        self._first_due = int(self.state["due"][slots].min(initial=self._first_due))
        self._give(out)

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
        due, theirs = self.state["due"], self._from([news.source])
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

    def _from(self, sources: list[int]) -> Flags:
        """Tell which tracks were last heard on these inputs. Behind a step such as reorder, it may be any input."""
        return np.isin(self.state["source"], [*sources, AFTER_ALL] if sources else [])

    def _fire(self, limits: Integers) -> None:
        """Fire the timers of each slot that are due before its limit."""
        due, running = self.state["due"], ~self._from(list(self._down))
        if len(slots := np.flatnonzero((due < limits) & running)):
            every = self._every or 0
            counts = -((due[slots] - limits[slots]) // every) if every else np.ones(len(slots), np.int64)
            which, repeats = spread(counts)
            fired = slots[which]
            rows = Batch.from_timer(self.source, self.last_rows.take(fired), due[fired] + repeats * every)
            self._fired.append((rows, self.state["heard"][fired]))
            due[slots], self.state["silent"][slots] = due[slots] + counts * every if every else AFTER_ALL, True
        self._first_due = int(due.min(initial=AFTER_ALL, where=running))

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
            definition, dict(zip(definition.fields, [*columns, as_dates(events.clock)], strict=True))
        )
