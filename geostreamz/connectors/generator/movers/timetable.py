"""Closed tours with a time at every vertex, so that a position at any moment is one search."""

from typing import NamedTuple

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.geo.linework import spread
from geostreamz.messages import Error

_MOST_ADDED_LEGS = 1_000_000
_METRES_PER_SWING = 1500.0


class Legs(NamedTuple):
    """The legs of tours, in order. Each is straight in degrees, and its longitudes may pass 180."""

    start: Floats
    end: Floats
    tour: Integers
    wait: Floats
    """Seconds spent standing, for a leg that ends where it starts."""

    @classmethod
    def through(cls, points: Floats, tour: Integers) -> "Legs":
        """Return the legs that join each tour's points, and its last to its first."""
        return cls(points, points[following(tour)], tour, np.zeros(len(tour)))

    def pieces(self) -> Integers:
        """Return how many pieces each needs, so that a steady pace in degrees is steady on the ground to 1%."""
        across, up = np.abs(self.end - self.start).T
        latitude = np.minimum(np.abs(self.start[:, 1] + self.end[:, 1]) / 2, 89.9)
        narrowing = np.radians(up) * np.tan(np.radians(latitude)) / 0.01
        return np.asarray(np.ceil(np.maximum(np.maximum(across, up) / 0.5, narrowing)).clip(1, 2000), np.intp)

    def divided(self) -> "Legs":
        """Return the same tours in short legs."""
        pieces = self.pieces()
        if (added := int((pieces - 1).sum())) > _MOST_ADDED_LEGS:  # round a pole, or the whole globe many times
            pieces = 1 + (pieces - 1) * _MOST_ADDED_LEGS // added
        leg, piece = spread(pieces)
        step = ((self.end - self.start) / pieces[:, None])[leg]
        start = self.start[leg] + step * piece[:, None]
        return Legs(start, start + step, self.tour[leg], self.wait[leg])


def following(tour: Integers) -> Integers:
    """Return the position of each point's successor. In tours [0, 0, 0, 1, 1] they are [1, 2, 0, 4, 3]."""
    firsts = np.flatnonzero(np.diff(tour, prepend=-1))
    after = np.arange(1, len(tour) + 1)
    after[np.append(firsts[1:], len(tour)) - 1] = firsts
    return after


def wrapped(longitudes: Floats) -> Floats:
    """Return longitudes from -180 to 180. Those already there keep every digit."""
    return longitudes - 360 * np.round(longitudes / 360)


class TimedTours:
    """The tours, laid end to end on one axis of time."""

    def __init__(self, legs: Legs, speeds: tuple[float, float], random: np.random.Generator) -> None:
        start, end, tour, wait = legs.divided()
        metres, headings = between(wrapped(start[:, 0]), start[:, 1], wrapped(end[:, 0]), end[:, 1])
        # Each tour has a usual speed, and swings slowly round it without leaving the range.
        usual, phase = random.random((2, tour[-1] + 1))[:, tour]
        swing = np.minimum(usual, 1 - usual).clip(max=0.2)
        share = usual + swing * np.sin(np.cumsum(metres) / _METRES_PER_SWING + 2 * np.pi * phase)
        moving = (wait == 0) & (metres > 0)
        speed = np.where(moving, speeds[0] + (speeds[1] - speeds[0]) * share, 0)
        seconds = np.divide(metres, speed, out=wait.copy(), where=moving)
        # One that stands faces the way it came.
        headings = np.nan_to_num(headings[np.maximum.accumulate(np.where(moving, np.arange(len(tour)), 0))]) % 360
        times = np.append(0, np.cumsum(seconds))
        bounds = times[np.append(np.flatnonzero(np.diff(tour, prepend=-1)), len(tour))]
        self.starts: Floats = bounds[:-1]
        self.periods: Floats = np.diff(bounds)
        if not (self.periods > 0).all():
            raise Error("a shape is too small to move in. Give a larger one.")
        velocity = np.divide(end - start, seconds[:, None], out=np.zeros_like(start), where=moving[:, None])
        self._times = times[:-1]
        self._rows = np.column_stack([self._times, start, velocity, speed, headings])

    def at(self, tours: Integers, seconds: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return x, y, speed and heading at some seconds into each tour, which repeats for ever."""
        starts, periods = self.starts[tours], self.periods[tours]
        # Rounding must not carry the last instant of a tour into the next one.
        times = np.minimum(starts + seconds % periods, np.nextafter(starts + periods, 0) * (1 - 1e-15))
        times = np.maximum(times, starts)
        rows = self._rows.take(np.searchsorted(self._times, times, side="right") - 1, axis=0)
        began, x, y, east, north, speed, heading = rows.T
        elapsed = times - began
        return wrapped(x + east * elapsed), y + north * elapsed, speed.copy(), heading.copy()
