"""Tell when a track stays in one place."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import NO_TIME, Batch, Floats, Integers, as_dates
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.geodesy.distances import Distance, Metres
from geostreamz.geo.geodesy.ellipsoid import is_within
from geostreamz.steps.base.checks import need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.tracks.fixes import located

_NEW_FIELDS = {"idle": "boolean", "idle_start": "date", "idle_seconds": "double", "cause": "string"}


class Idle(Step):
    """A step that gives an event when a track has stayed in one place for a time, and another when it moves on.

    The event has the fields of the position that caused it, and ``idle``, ``idle_start``, ``idle_seconds``
    and ``cause``.
    """

    type: Literal["idle"] = "idle"
    after: Duration = timedelta(minutes=5)
    """How long a track must stay to be idle."""
    tolerance: Distance = Metres(36.576)
    """How far it may stray from the first position of its stay."""
    mode: Literal["on_change", "continuous"] = "on_change"
    """Whether to give only the first position of an idle track, or each one."""
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long is no longer idle, and is forgotten."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        return IdleOperator(inputs[IN], self)


@Rule
def _follow_stays(
    rows: Integers,
    slots: Integers,
    x: Floats,
    y: Floats,
    start: Integers,
    seen: Integers,
    new_x: Floats,
    new_y: Floats,
    times: Integers,
    tolerance: float,
    after: int,
    continuous: bool,
) -> tuple[Flags, Flags, Integers, Integers]:
    """Return for each row whether it is told, whether it is idle, and its stay's start and end."""
    told, idle = np.zeros((2, len(times)), np.bool_)
    starts, ends = np.empty((2, len(times)), np.int64)
    for place in range(len(rows)):
        row, slot = rows[place], slots[place]
        was_idle = seen[slot] - start[slot] >= after
        starts[row], ends[row] = start[slot], seen[slot]  # the row that ends a stay tells of it as it was last seen
        seen[slot] = times[row]
        if not is_within(x[slot], y[slot], new_x[place], new_y[place], tolerance):
            x[slot], y[slot], start[slot] = new_x[place], new_y[place], times[row]
        if seen[slot] - start[slot] >= after:
            idle[row], starts[row], ends[row] = True, start[slot], seen[slot]
        told[row] = idle[row] != was_idle or (continuous and idle[row])
    return told, idle, starts, ends


class IdleOperator(KeyedOperator):
    """The operator of the idle step, which keeps where each track's stay began, when, and when it was last there."""

    needs_time = True
    on_removal = "end"
    rules = (_follow_stays,)

    def __init__(self, source: Definition, step: Idle) -> None:
        state = {"x": np.nan, "y": np.nan, "start": NO_TIME, "seen": NO_TIME}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state)
        self._step, self._after = step, microseconds(step.after)
        self._new = {step.prefix + name: Field(kind) for name, kind in _NEW_FIELDS.items()}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='stop_'.")}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        grouped, x, y = located(batch, grouped)
        options = {
            "tolerance": self._step.tolerance,
            "after": self._after,
            "continuous": self._step.mode == "continuous",
        }
        told, idle, starts, ends = self.run(_follow_stays, grouped, new_x=x, new_y=y, times=batch.time, **options)
        if told.any():
            causes = pa.array(["moved", "stayed"]).take(idle[told].astype(np.int8))
            out.emit(self._rows(batch.filter(told), idle[told], starts[told], ends[told], causes))
        self.last_rows.keep(grouped.tracks, batch.data, grouped.rows[grouped.last])

    def set_back(self, slot: int, time: int, clock: int) -> None:
        start, seen = self.state["start"], self.state["seen"]
        if seen[slot] > time:
            is_idle = seen[slot] - start[slot] >= self._after
            start[slot], seen[slot] = min(start[slot], time - self._after if is_idle else time), time

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        out.emit(self._idlers(slots, times, cause))

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        return self._idlers(slots, self.state["seen"][slots], "stayed")

    def _idlers(self, slots: Integers, times: Integers, cause: str) -> Batch:
        """Return the last position of those of `slots` that are idle, at `times`."""
        start, seen = self.state["start"][slots], self.state["seen"][slots]
        idle = np.flatnonzero(seen - start >= self._after)
        order, events = self.last_events(slots[idle], times[idle])
        idle = idle[order]
        still = np.full(len(idle), cause == "stayed")
        return self._rows(events, still, start[idle], seen[idle], pa.repeat(cause, len(idle)))

    def _rows(self, events: Batch, idle: Flags, start: Integers, seen: Integers, causes: pa.Array) -> Batch:
        columns = [pa.array(idle), as_dates(start), pa.array((seen - start) / 1e6), causes]
        return events.with_columns(self.outputs[OUT], dict(zip(self._new, columns, strict=True)))
