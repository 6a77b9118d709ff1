"""Distance, speed and heading, from each track's own positions."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import NO_TIME, Batch, Floats
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.steps.base.checks import need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.tracks.fixes import located
from geostreamz.steps.tracks.scans import running, totals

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

    type: Literal["motion"] = "motion"
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long is forgotten, and its totals begin again."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        return MotionOperator(inputs[IN], self)


class MotionOperator(KeyedOperator):
    """The operator of the motion step."""

    on_removal = "pass"

    def __init__(self, source: Definition, step: Motion) -> None:
        # Totals are whole micrometres and microseconds, since a sum of floats depends on where batches are cut.
        state = dict.fromkeys(["x", "y", "speed", "least", "greatest"], np.nan) | {"time": NO_TIME, "way": 0, "age": 0}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state)
        self._new = {step.prefix + name: Field("double") for name in _NEW_FIELDS}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='gps_'.")}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        in_time = grouped.marks(len(batch))
        grouped, x, y = located(batch, grouped)
        columns = {}
        for name, values in zip(self._new, self._measure(grouped, x, y, batch), strict=True):
            column = np.full(len(batch), np.nan)
            column[grouped.rows] = values
            columns[name] = pa.array(column, from_pandas=True)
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

    def _measure(self, grouped: Grouped, x: Floats, y: Floats, batch: Batch) -> list[Floats]:
        """Return the new fields, with NaN for null, and remember where each track ends."""
        kept = {name: values[grouped.tracks] for name, values in self.state.items()}
        times = batch.time[grouped.rows]
        metres, heading = between(grouped.previous(x, kept["x"]), grouped.previous(y, kept["y"]), x, y)
        before = grouped.previous(times, kept["time"])
        timeless = (before == NO_TIME) | (times == NO_TIME)
        steps = np.where(timeless, 0, times - before)
        speed = _per_second(metres, steps)
        acceleration = _per_second(speed - grouped.previous(speed, kept["speed"]), steps)
        micrometres = np.rint(np.nan_to_num(metres) * 1e6).astype(np.int64)
        way = totals(micrometres, grouped.begins) + kept["way"][grouped.track_numbers]
        age = totals(steps, grouped.begins) + kept["age"][grouped.track_numbers]
        least = running(np.fmin, speed, grouped, kept["least"])
        greatest = running(np.fmax, speed, grouped, kept["greatest"])
        now = {"x": x, "y": y, "time": times, "speed": speed, "way": way, "age": age}
        for name, values in (now | {"least": least, "greatest": greatest}).items():
            self.state[name][grouped.tracks] = values[grouped.last]
        total = np.where(np.isnan(metres), np.nan, way / 1e6)
        seconds, total_seconds = (np.where(timeless, np.nan, span / 1e6) for span in (steps, age))
        mean = _per_second(total, age)
        return [metres, seconds, speed, heading, acceleration, total, total_seconds, least, greatest, mean]


def _per_second(amounts: Floats, spans: np.ndarray) -> Floats:
    """Divide by spans of microseconds. There is no rate where no time has passed."""
    return amounts / np.where(spans > 0, spans / 1e6, np.nan)
