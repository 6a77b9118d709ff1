"""Tell when a track stays in one place."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import NO_TIME, Batch, Integers, as_dates
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.geodesy.distances import Distance, Metres
from geostreamz.geo.geodesy.ellipsoid import Places
from geostreamz.steps.base.checks import need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.tracks.fixes import located
from geostreamz.steps.tracks.scans import SeededRows, latest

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


class IdleOperator(KeyedOperator):
    """The operator of the idle step, which keeps where each track's stay began, when, and when it was last there."""

    needs_time = True
    on_removal = "end"

    def __init__(self, source: Definition, step: Idle) -> None:
        state = {"x": np.nan, "y": np.nan, "start": NO_TIME, "seen": NO_TIME}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state)
        self._step, self._after = step, microseconds(step.after)
        self._new = {step.prefix + name: Field(kind) for name, kind in _NEW_FIELDS.items()}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='stop_'.")}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        grouped, x, y = located(batch, grouped)
        line, tracks, state, times = SeededRows(grouped), grouped.tracks, self.state, batch.time[grouped.rows]
        places = Places(line.of(state["x"][tracks], x), line.of(state["y"][tracks], y))
        anchors = latest(line.chain(lambda anchor, later: ~places.within(anchor, later, self._step.tolerance)))
        start, seen = line.of(state["start"][tracks], times)[anchors], line.of(state["seen"][tracks], times)
        idle = seen - start >= self._after

        now, before = idle[line.rows], idle[line.rows - 1]
        told = np.flatnonzero(now | before if self._step.mode == "continuous" else now != before)
        told = told[np.argsort(grouped.rows[told])]
        # The row that ends a stay tells of that stay, as it was last seen.
        stays = line.rows[told] - ~now[told]
        causes = pa.array(["moved", "stayed"]).take(now[told].astype(np.int8))
        out.emit(self._rows(batch.take(grouped.rows[told]), now[told], start[stays], seen[stays], causes))

        state["x"][tracks], state["y"][tracks] = places.x[anchors[line.tails]], places.y[anchors[line.tails]]
        state["start"][tracks], state["seen"][tracks] = start[line.tails], seen[line.tails]
        self.last_rows.keep(tracks, batch.data, grouped.rows[grouped.last])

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
