"""Distance, speed and heading, from each track's own positions."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import NO_TIME, Batch, Floats, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.steps.base.checks import need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.tracks.fixes import located

_NEW_FIELDS = (
    "distance_m",
    "step_seconds",
    "speed_mps",
    "heading_deg",
    "acceleration_mps2",
    "total_distance_m",
    "total_seconds",
    "min_speed_mps",
    "max_speed_mps",
    "mean_speed_mps",
)


class Motion(Step):
    """A step that adds how far, how fast and which way each track has moved since its last position, and its totals.

    The new fields are ``distance_m``, ``step_seconds``, ``speed_mps``, ``heading_deg``, ``acceleration_mps2``,
    ``total_distance_m``, ``total_seconds``, ``min_speed_mps``, ``max_speed_mps`` and ``mean_speed_mps``.
    """

    keeps_values = True

    type: Literal["motion"] = "motion"
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long is forgotten, and its totals begin again."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        return MotionOperator(inputs[IN], self)


@Rule
def _measure(
    rows: Integers,
    slots: Integers,
    time: Integers,
    speed: Floats,
    way: Integers,
    age: Integers,
    least: Floats,
    greatest: Floats,
    times: Integers,
    metres: Floats,
    headings: Floats,
    fields: Floats,
) -> None:
    """Write `_NEW_FIELDS` end to end, with NaN for null. `metres` and `headings` are in the order of `rows`."""
    for place in range(len(rows)):
        row, slot, moved = rows[place], slots[place], metres[place]
        timeless = time[slot] == NO_TIME or times[row] == NO_TIME
        step = 0 if timeless else times[row] - time[slot]
        seconds = step / 1e6 if step > 0 else np.nan  # there is no rate where no time has passed
        now = moved / seconds
        acceleration = (now - speed[slot]) / seconds
        time[slot], speed[slot], age[slot] = times[row], now, age[slot] + step
        least[slot], greatest[slot] = np.fmin(least[slot], now), np.fmax(greatest[slot], now)
        total = np.nan
        if not np.isnan(moved):
            way[slot] += int(np.rint(moved * 1e6))
            total = way[slot] / 1e6
        taken, in_all = (np.nan, np.nan) if timeless else (step / 1e6, age[slot] / 1e6)
        mean = total / (age[slot] / 1e6) if age[slot] > 0 else np.nan
        values = moved, taken, now, headings[place], acceleration, total, in_all, least[slot], greatest[slot], mean
        for field in range(len(values)):
            fields[field * len(times) + row] = values[field]


class MotionOperator(KeyedOperator):
    """The operator of the motion step."""

    on_removal = "pass"
    rules = (_measure,)

    def __init__(self, source: Definition, step: Motion) -> None:
        # Totals are whole micrometres and microseconds, since a sum of floats depends on where batches are cut.
        state = dict.fromkeys(["x", "y", "speed", "least", "greatest"], np.nan) | {"time": NO_TIME, "way": 0, "age": 0}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state)
        self._new = {step.prefix + name: Field("double") for name in _NEW_FIELDS}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='gps_'.")}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        in_time = grouped.marks(len(batch))
        grouped, x, y = located(batch, grouped)
        kept_x, kept_y, tracks = self.state["x"], self.state["y"], grouped.tracks
        from_x, from_y = grouped.previous(x, kept_x[tracks]), grouped.previous(y, kept_y[tracks])
        (metres, headings), legs = np.full((2, len(x)), np.nan), np.flatnonzero(~np.isnan(from_x))
        metres[legs], headings[legs] = between(from_x[legs], from_y[legs], x[legs], y[legs])
        kept_x[tracks], kept_y[tracks] = x[grouped.last], y[grouped.last]
        fields = np.full((len(self._new), len(batch)), np.nan)
        self.run(_measure, grouped, times=batch.time, metres=metres, headings=headings, fields=fields.ravel())
        columns = {name: pa.array(values, from_pandas=True) for name, values in zip(self._new, fields, strict=True)}
        out.emit(batch.with_columns(self.outputs[OUT], columns).filter(in_time))

    def follow_doubted(self, row: Batch, grouped: Grouped, estimate: int, out: Emitter) -> None:
        out.emit(row.with_columns(self.outputs[OUT]))

    def set_back(self, slot: int, time: int, clock: int) -> None:
        if self.state["time"][slot] > time:
            self.set_on(slot)

    def set_on(self, slot: int) -> None:
        """How long the next step takes is unknown, so it is not measured."""
        for name in ("x", "y", "speed"):
            self.state[name][slot] = np.nan
        self.state["time"][slot] = NO_TIME
