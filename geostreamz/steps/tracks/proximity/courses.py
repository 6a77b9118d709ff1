"""Where tracks are between their fixes, by dead reckoning from the last two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.geodesy.ellipsoid import between, chords_within, from_centre, in_degrees, on_surface
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.tracks.scans import SeededRows, latest

Columns = Mapping[str, NDArray[Any]]
VELOCITY = ("velocity_x", "velocity_y", "velocity_z")
"""Metres a second along the axes through the centre of the earth, or NaN while a track's course is unknown."""

_FASTEST = 350  # metres a second. A leg that is faster has a wrong fix at one end.
_SLOWEST = 0.25  # A leg that is slower is the error of its fixes, which would grow if it were carried on.
_STAYS_PUT = 60_000_000  # for how long a track whose course is unknown is taken to be at its fix


def velocities(grouped: Grouped, kept: Columns, x: Floats, y: Floats, times: Integers) -> dict[str, Floats]:
    """Return the velocity over the leg that ends at each row. `kept` has each track's fix before them."""
    line = SeededRows(grouped)
    axes, times = np.array(from_centre(line.of(kept["x"], x), line.of(kept["y"], y))), line.of(kept["time"], times)
    seconds = np.diff(times, prepend=0) / 1e6
    legs = np.diff(axes, prepend=0) / np.where(seconds > 0, seconds, np.nan)
    squares = (legs * legs).sum(axis=0)
    legs *= np.where(squares > _FASTEST**2, np.nan, squares >= _SLOWEST**2)
    legs[:, line.heads], seconds[line.heads] = [kept[name] for name in VELOCITY], 1
    # A fix with the time of the one before leaves the course as it was.
    return dict(zip(VELOCITY, legs.take(latest(seconds > 0)[line.rows], axis=1), strict=True))


class Courses:
    """A set of fixes, by their numbers, each with its track's velocity. Two are compared at the time of the first."""

    def __init__(self, columns: Columns) -> None:
        self.x, self.y, self.time = columns["x"], columns["y"], columns["time"]
        self.axes = np.array(from_centre(self.x, self.y))
        velocity = np.array([columns[name] for name in VELOCITY])
        self._unknown = np.isnan(velocity[0])
        self._velocity = np.where(self._unknown, 0, velocity)
        self.speeds = np.sqrt((self._velocity * self._velocity).sum(axis=0))

    def after(self, fixes: Integers, seconds: Floats) -> Floats:
        """Return where tracks are so long after these fixes, in metres from the centre of the earth."""
        places, moving = self.axes.take(fixes, axis=1), np.flatnonzero(self.speeds.take(fixes))
        ways = self._velocity.take(fixes[moving], axis=1) * seconds[moving]
        for axis, values in zip(places, on_surface(places.take(moving, axis=1) + ways), strict=True):
            axis[moving] = values
        return places

    def chords(self, one: Integers, other: Integers) -> Floats:
        """Return the length of the straight line between each two tracks."""
        x, y, z = self.axes.take(one, axis=1) - self.after(other, self._ages(one, other))
        chords: Floats = np.sqrt(x * x + y * y + z * z)
        return chords

    def within(self, one: Integers, other: Integers, chords: Floats, limit: float) -> Flags:
        """Tell whether `metres` is at most `limit`, given the `chords`."""
        return chords_within(chords, limit, lambda some: self.metres(one[some], other[some]))

    def metres(self, one: Integers, other: Integers) -> Floats:
        """Return the distance between each two tracks."""
        seconds = self._ages(one, other)
        moved, x, y = np.flatnonzero(self.speeds[other] * seconds), self.x[other], self.y[other]
        x[moved], y[moved] = in_degrees(self.after(other[moved], seconds[moved]))
        return between(self.x[one], self.y[one], x, y)[0]

    def can_tell(self, one: Integers, other: Integers) -> Flags:
        """Tell whether it is known where the other track is."""
        known: Flags = ~self._unknown[other] | (np.abs(self.time[one] - self.time[other]) <= _STAYS_PUT)
        return known

    def _ages(self, one: Integers, other: Integers) -> Floats:
        seconds: Floats = (self.time[one] - self.time[other]) / 1e6
        return seconds
