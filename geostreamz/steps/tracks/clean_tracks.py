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
from geostreamz.geo.geodesy.ellipsoid import Places
from geostreamz.messages import Error
from geostreamz.steps.base.checks import OTHER_INTO, need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.tracks.fixes import located
from geostreamz.steps.tracks.scans import SeededRows, latest, totals

SET_ASIDE = "set_aside"
_REASONS = pa.array(["jump", "duplicate", "no_fix"])
_NEAR_ORIGIN = 10_000  # metres. From further off, a position at exactly 0, 0 is a receiver that has no fix.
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


class _Fixes:
    """The places and times of some `SeededRows`."""

    def __init__(self, step: CleanTracks, x: Floats, y: Floats, time: Integers) -> None:
        self.places, self.time = Places(x, y), time
        self._speed, self._tolerance = metres_a_second(step.max_speed), step.tolerance

    def agree(self, earlier: Integers, later: Integers) -> Flags:
        """Tell whether a track can have gone from one to the other."""
        reach = self._speed * ((self.time[later] - self.time[earlier]) / 1e6)
        return self.places.within(earlier, later, np.maximum(reach, self._tolerance))


class CleanTracksOperator(KeyedOperator):
    """The operator of the clean_tracks step.

    It keeps each track's last position that passed, its last of all, and how many agree up to that one.
    """

    needs_time = True
    on_removal = "pass"

    def __init__(self, source: Definition, step: CleanTracks) -> None:
        state = {f"{which}_{name}": fill for which in ("passed", "last") for name, fill in _NOWHERE.items()}
        super().__init__(source, [str(source.track_id)], lifetime(step.expire_after), state | {"streak": 0})
        self._step = step
        aside = with_new_fields(source, {step.into: Field("string")}, OTHER_INTO)
        self.outputs = {OUT: source, SET_ASIDE: aside}

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        passing = grouped.marks(len(batch))
        grouped, x, y = located(batch, grouped)
        line, tracks = SeededRows(grouped), grouped.tracks
        columns = {"x": x, "y": y, "time": batch.time[grouped.rows]}

        def behind(which: str) -> _Fixes:
            kept = {name: self.state[f"{which}_{name}"][tracks] for name in columns}
            return _Fixes(self._step, **{name: line.of(kept[name], values) for name, values in columns.items()})

        every, fixes = behind("last"), behind("passed")
        streaks = self._streaks(every, line, tracks)
        settled = streaks >= self._step.settle_after

        own_x, own_y = batch.points()
        at_origin: Flags = line.of(np.zeros(len(tracks), bool), ((own_x == 0) & (own_y == 0))[grouped.rows])
        any_at_origin = at_origin.any()

        def lost(last: Integers, later: Integers) -> Flags:
            return at_origin[later] & ~fixes.places.within(last, later, _NEAR_ORIGIN)

        def follows(last: Integers, later: Integers) -> Flags:
            believed: Flags = (fixes.time[last] == NO_TIME) | settled[later] | fixes.agree(last, later)
            if any_at_origin:
                believed &= ~lost(last, later)
            return believed & (fixes.time[later] > fixes.time[last])

        passed = line.chain(follows)
        last_passed = latest(passed)
        aside = np.flatnonzero(~passed[line.rows])
        aside = aside[np.argsort(grouped.rows[aside])]
        rows, places = grouped.rows[aside], line.rows[aside]
        reasons = _REASONS.take(
            np.where(lost(last_passed[places], places), 2, fixes.agree(last_passed[places], places))
        )
        passing[rows] = False
        out.count("filtered", len(rows))
        out.emit(batch.filter(passing))
        out.emit(batch.take(rows).with_columns(self.outputs[SET_ASIDE], {self._step.into: reasons}), SET_ASIDE)

        self.state["streak"][tracks] = streaks[line.tails]
        for which, at in (("last", line.tails), ("passed", last_passed[line.tails])):
            for name, values in zip(columns, (fixes.places.x, fixes.places.y, fixes.time), strict=True):
                self.state[f"{which}_{name}"][tracks] = values[at]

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

    def _streaks(self, fixes: _Fixes, line: SeededRows, tracks: Integers) -> Integers:
        """Count the positions in a row, up to each, that agree with the one before. Copies count once."""
        breaks = ~fixes.agree(line.rows - 1, line.rows)
        counted = breaks | (fixes.time[line.rows] > fixes.time[line.rows - 1])
        begins = line.of(np.ones(len(tracks), bool), breaks)
        return totals(line.of(self.state["streak"][tracks], counted.astype(np.int64)), begins)
