"""Set aside the positions that repeat, and those that a track cannot have reached."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator
from pydantic import Field as Bounds

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import NO_TIME, Batch, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.geodesy.distances import METRES_IN, Distance, Metres
from geostreamz.geo.geodesy.ellipsoid import is_within
from geostreamz.messages import Error
from geostreamz.steps.base.checks import OTHER_INTO, need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.tracks.fixes import located

SET_ASIDE = "set_aside"
_REASONS = pa.array(["jump", "duplicate", "no_fix"])
_JUMP, _DUPLICATE, _NO_FIX = range(3)
_NEAR_ORIGIN = 10_000.0  # metres. From further off, a position at exactly 0, 0 is a receiver that has no fix.
_NOWHERE = {"x": np.nan, "y": np.nan, "time": NO_TIME}
_UNITS = {"kn": METRES_IN["nmi"] / 3600, "km/h": METRES_IN["km"] / 3600, "mph": METRES_IN["mi"] / 3600, "m/s": 1.0}
_WRITTEN = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)})")


def metres_a_second(speed: Any) -> float:
    """Return what a speed stands for. A bare number is refused: knots, km/h and m/s are all in daily use.

    >>> metres_a_second("36km/h")
    10.0
    """
    written = _WRITTEN.fullmatch(str(speed).strip())
    if not written or not float(written[1]):
        raise Error(f"{speed!r} is not a speed. Write one above zero with its unit: 50kn, 120km/h, 70mph or 30m/s.")
    return float(written[1]) * _UNITS[written[2]]


def _checked(speed: Any) -> str:
    metres_a_second(speed)
    return str(speed).strip().replace(" ", "")


Speed = Annotated[str, BeforeValidator(_checked)]
"""It stays text, so that forms and files show it in the unit that it was given in."""


class CleanTracks(Step):
    """A step that moves each track's duplicates, lost fixes and jumps to the port ``set_aside``."""

    keeps_values = True

    type: Literal["clean_tracks"] = "clean_tracks"
    max_speed: Speed = "200km/h"
    """The fastest that a track can go, such as 50kn, 120km/h, 70mph or 30m/s."""
    tolerance: Distance = Metres(50)
    """The error of a position. A move no longer than this is never a jump."""
    settle_after: Annotated[int, Bounds(ge=2, le=1_000_000)] = 3
    """When this many positions in a row agree with each other, the track goes on from the last of them."""
    into: str = "reason"
    """The new field of what is set aside, which holds ``duplicate``, ``jump`` or ``no_fix``."""
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long is forgotten."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        return CleanTracksOperator(inputs[IN], self)


@Rule
def _judge_fixes(
    rows: Integers,
    slots: Integers,
    passed_x: Floats,
    passed_y: Floats,
    passed_time: Integers,
    last_x: Floats,
    last_y: Floats,
    last_time: Integers,
    streak: Integers,
    new_x: Floats,
    new_y: Floats,
    times: Integers,
    at_origin: Flags,
    speed: float,
    tolerance: float,
    settle_after: int,
) -> Integers:
    """Return for each row the reason that it is set aside, or -1."""

    def reach(since: int, time: int) -> float:
        return max(speed * ((time - since) / 1e6), tolerance)

    reasons = np.full(len(times), -1)
    for place in range(len(rows)):
        row, slot, x, y = rows[place], slots[place], new_x[place], new_y[place]
        time = times[row]
        if not is_within(last_x[slot], last_y[slot], x, y, reach(last_time[slot], time)):
            streak[slot] = 1
        elif time > last_time[slot]:  # copies count once
            streak[slot] += 1
        last_x[slot], last_y[slot], last_time[slot] = x, y, time

        from_x, from_y, since = passed_x[slot], passed_y[slot], passed_time[slot]
        if at_origin[row] and not is_within(from_x, from_y, x, y, _NEAR_ORIGIN):
            reasons[row] = _NO_FIX
        elif time <= since:
            reasons[row] = _DUPLICATE if is_within(from_x, from_y, x, y, tolerance) else _JUMP
        elif since == NO_TIME or streak[slot] >= settle_after or is_within(from_x, from_y, x, y, reach(since, time)):
            passed_x[slot], passed_y[slot], passed_time[slot] = x, y, time
        else:
            reasons[row] = _JUMP
    return reasons


class CleanTracksOperator(KeyedOperator):
    """The operator of the clean_tracks step.

    It keeps each track's last position that passed, its last of all, and how many agree up to that one.
    """

    needs_time = True
    on_removal = "pass"
    rules = (_judge_fixes,)

    def __init__(self, source: Definition, step: CleanTracks) -> None:
        state = {f"{which}_{name}": fill for which in ("passed", "last") for name, fill in _NOWHERE.items()}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state | {"streak": 0})
        self._into = step.into
        self._options = {
            "speed": metres_a_second(step.max_speed),
            "tolerance": step.tolerance,
            "settle_after": step.settle_after,
        }
        aside = with_new_fields(source, {step.into: Field("string")}, OTHER_INTO)
        self.outputs = {OUT: source, SET_ASIDE: aside}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        in_time, (own_x, own_y) = grouped.marks(len(batch)), batch.points()
        grouped, x, y = located(batch, grouped)
        fixes = {"new_x": x, "new_y": y, "times": batch.time, "at_origin": (own_x == 0) & (own_y == 0)}
        reasons = self.run(_judge_fixes, grouped, **fixes, **self._options)
        out.emit(batch.filter(in_time & (reasons < 0)))
        if len(rows := np.flatnonzero(reasons >= 0)):
            out.count("filtered", len(rows))
            texts = {self._into: _REASONS.take(reasons[rows])}
            out.emit(batch.take(rows).with_columns(self.outputs[SET_ASIDE], texts), SET_ASIDE)

    def follow_doubted(self, row: Batch, grouped: Grouped, estimate: int, out: Emitter) -> None:
        """Judge it by its own time, and judge no later position by it."""
        before = {name: values[grouped.tracks] for name, values in self.state.items()}
        self.follow(row, grouped, out)
        for name, values in before.items():
            self.state[name][grouped.tracks] = values

    def set_back(self, slot: int, time: int, clock: int) -> None:
        for which in ("passed", "last"):
            if self.state[f"{which}_time"][slot] > time:
                for name, fill in _NOWHERE.items():
                    self.state[f"{which}_{name}"][slot] = fill
