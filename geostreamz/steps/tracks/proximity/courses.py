"""Where tracks are between their fixes, by dead reckoning from the last two."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.geodesy.ellipsoid import MEAN_RADIUS, between, from_centre, geodesic, in_degrees, on_surface
from geostreamz.steps.base.rules import Rule

Columns = Mapping[str, NDArray[Any]]
AXES = ("axis_x", "axis_y", "axis_z")
"""Metres from the centre of the earth."""
VELOCITY = ("velocity_x", "velocity_y", "velocity_z")
"""Metres a second along the axes through the centre of the earth, or NaN while a track's course is unknown."""

_NEAR_METRES = 30_000  # up to here, an arc over the chord is the way over the ground to half a millimetre
_FASTEST = 350  # metres a second. A leg that is faster has a wrong fix at one end.
_SLOWEST = 0.25  # A leg that is slower is the error of its fixes, which would grow if it were carried on.


def with_axes(fixes: Columns) -> dict[str, NDArray[Any]]:
    """Return the fixes with their `AXES`."""
    return {**fixes, **dict(zip(AXES, from_centre(fixes["x"], fixes["y"]), strict=True))}


@Rule
def follow_courses(
    rows: Integers,
    begins: Flags,
    time: Integers,
    number: Integers,
    axis_x: Floats,
    axis_y: Floats,
    axis_z: Floats,
    velocity_x: Floats,
    velocity_y: Floats,
    velocity_z: Floats,
    kept: Integers,
) -> None:
    """Number the fixes at `rows`, and give each the velocity over the leg that ends there.

    They go track by track. `kept` has for each the place of the fix that is remembered of its track.
    """
    for place in range(len(rows)):
        fix, before = rows[place], kept[place] if begins[place] else rows[place - 1]
        number[fix], seconds = number[before] + 1, (time[fix] - time[before]) / 1e6
        x, y, z = velocity_x[before], velocity_y[before], velocity_z[before]
        if seconds > 0:  # a fix with the time of the one before leaves the course as it was
            x, y = (axis_x[fix] - axis_x[before]) / seconds, (axis_y[fix] - axis_y[before]) / seconds
            z = (axis_z[fix] - axis_z[before]) / seconds
            if x * x + y * y + z * z > _FASTEST**2:
                x = y = z = np.nan
            elif x * x + y * y + z * z < _SLOWEST**2:
                x = y = z = 0.0
        velocity_x[fix], velocity_y[fix], velocity_z[fix] = x, y, z


def speeds_of(fixes: Columns) -> Floats:
    """Return the speed at each fix, which is 0 where the course is unknown."""
    x, y, z = (fixes[name] for name in VELOCITY)
    speeds: Floats = np.fmax(np.sqrt(x * x + y * y + z * z), 0)
    return speeds


@for_loops
def seconds_to_closest(here: Any, there: Any, closing: Any, most: float) -> Any:
    """Return how soon, up to `most`, two are nearest, given the second's velocity less the first's, or 0 for NaN."""
    toward = (here[0] - there[0]) * closing[0] + (here[1] - there[1]) * closing[1] + (here[2] - there[2]) * closing[2]
    seconds = toward / (closing[0] ** 2 + closing[1] ** 2 + closing[2] ** 2 + 1e-12)
    return (most if seconds > most else seconds) if seconds > 0 else 0.0


def metres_apart(fixes: Columns, one: Integers, other: Integers) -> Floats:
    """Return the distance between the tracks of each two fixes, at the time of the first."""
    seconds, x, y = (fixes["time"][one] - fixes["time"][other]) / 1e6, fixes["x"][other], fixes["y"][other]
    velocity = {name: fixes[name][other] for name in VELOCITY}
    moved = np.flatnonzero(speeds_of(velocity) * seconds)
    ends = (
        fixes[axis][other[moved]] + velocity[name][moved] * seconds[moved]
        for axis, name in zip(AXES, VELOCITY, strict=True)
    )
    x[moved], y[moved] = in_degrees(*on_surface(*ends))
    return between(fixes["x"][one], fixes["y"][one], x, y)[0]


@Rule
def closest_approach(
    time: Integers,
    axis_x: Floats,
    axis_y: Floats,
    axis_z: Floats,
    velocity_x: Floats,
    velocity_y: Floats,
    velocity_z: Floats,
    ones: Integers,
    others: Integers,
    predict: float,
) -> tuple[Floats, Floats, Integers]:
    """Return for each two fixes how far apart their tracks are at the first, how near they then come, and when."""

    def after(fix: int, seconds: float) -> tuple[float, float, float]:
        if math.isnan(velocity_x[fix]) or not seconds:
            return axis_x[fix], axis_y[fix], axis_z[fix]
        return on_surface(
            axis_x[fix] + velocity_x[fix] * seconds,
            axis_y[fix] + velocity_y[fix] * seconds,
            axis_z[fix] + velocity_z[fix] * seconds,
        )

    def metres(here: tuple[float, float, float], there: tuple[float, float, float]) -> float:
        chord = math.sqrt((here[0] - there[0]) ** 2 + (here[1] - there[1]) ** 2 + (here[2] - there[2]) ** 2)
        if chord <= _NEAR_METRES:
            return chord * (1 + (chord / MEAN_RADIUS) ** 2 / 24)
        (x, y), (to_x, to_y) = in_degrees(*here), in_degrees(*there)
        return geodesic(x, y, to_x, to_y)

    apart, closest, times = np.empty(len(ones)), np.empty(len(ones)), np.empty(len(ones), np.int64)
    for row, (one, other) in enumerate(zip(ones, others)):  # noqa: B905 - numba has no `strict`
        seconds = (time[one] - time[other]) / 1e6
        here, there = after(one, 0.0), after(other, seconds)
        closing = (
            velocity_x[other] - velocity_x[one],
            velocity_y[other] - velocity_y[one],
            velocity_z[other] - velocity_z[one],
        )
        ahead = seconds_to_closest(here, there, closing, predict)
        apart[row], closest[row] = metres(here, there), metres(after(one, ahead), after(other, seconds + ahead))
        times[row] = time[one] + round(ahead * 1e6)
    return apart, closest, times
