"""The compiled search for the positions that each event is near."""

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.geo.geodesy.ellipsoid import geodesic, in_degrees, judge_chord, on_surface
from geostreamz.steps.base.rules import Rule

_STAYS_PUT = 60_000_000  # for how long a track whose course is unknown is taken to be at its fix
# A cube's code is a weighted sum of its three numbers. Cubes that share a code only add candidates.
_X, _Y, _Z = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB


@Rule
def find_contacts(
    x: Floats,
    y: Floats,
    time: Integers,
    axis_x: Floats,
    axis_y: Floats,
    axis_z: Floats,
    velocity_x: Floats,
    velocity_y: Floats,
    velocity_z: Floats,
    kept: int,
    stops: Integers,
    begins: Floats,
    ends: Floats,
    samples: Integers,
    side: float,
    meet_within: float,
    part_beyond: float,
    max_age: int,
    most: int,
) -> tuple[Integers, int]:
    """Return the contacts, and how many events were searched, which ends once there are more than `most`.

    The contacts are three rows: an event's position, an earlier one that is near it, and whether they can meet.
    The first `kept` positions are no events. Each is its track's latest until the event that `stops` numbers, and is
    entered in the cubes of so many `samples` of its way, from `begins` to `ends` seconds after it. A cube's `side` is
    twice the reach, so all that is in reach of an event lies in the eight cubes around its nearest corner.
    """

    def is_moving(fix: int) -> bool:
        return bool(abs(velocity_x[fix]) + abs(velocity_y[fix]) + abs(velocity_z[fix]) > 0)

    def after(fix: int, seconds: float) -> tuple[float, float, float]:
        if not is_moving(fix):
            return axis_x[fix], axis_y[fix], axis_z[fix]
        return on_surface(
            axis_x[fix] + velocity_x[fix] * seconds,
            axis_y[fix] + velocity_y[fix] * seconds,
            axis_z[fix] + velocity_z[fix] * seconds,
        )

    def cube_of(place: tuple[float, float, float], shift: float) -> int:
        one, two, three = place[0] / side - shift, place[1] / side - shift, place[2] / side - shift
        return int(np.floor(one)) * _X + int(np.floor(two)) * _Y + int(np.floor(three)) * _Z

    def are_within(one: int, other: int, limit: float) -> bool:
        seconds = (time[one] - time[other]) / 1e6
        there = after(other, seconds)
        may, must = judge_chord((axis_x[one], axis_y[one], axis_z[one]), there, limit)
        if must or not may:
            return must
        to_x, to_y = in_degrees(*there) if seconds and is_moving(other) else (x[other], y[other])
        return geodesic(x[one], y[one], to_x, to_y) <= limit

    # A hash table of chains of entries, each of a cube and a position.
    room, entry = samples.sum(), 0
    chains = np.full(2 ** int(np.log2(room + 1) + 1), -1, np.int32)
    cubes, positions, onward = np.empty(room, np.int64), np.empty(room, np.int32), np.empty(room, np.int32)
    compared, found, count = np.full(len(x), -1), np.empty((min(most, len(x) ** 2) + len(x), 3), np.int64), 0
    for one in range(len(x)):
        corner = cube_of((axis_x[one], axis_y[one], axis_z[one]), 0.5)
        for around in range(8 if one >= kept else 0):
            cube = corner + (around & 1) * _X + (around >> 1 & 1) * _Y + (around >> 2) * _Z
            chain, before = cube >> 32 & len(chains) - 1, -1
            at = chains[chain]
            while at >= 0:
                other = positions[at]
                if stops[other] > one - kept:
                    before, age = at, abs(time[one] - time[other])
                    # A backlog comes all at once. By the clock alone, a ship would meet where another was hours ago.
                    if cubes[at] == cube and compared[other] != one and age <= max_age:
                        compared[other] = one
                        if are_within(one, other, part_beyond):
                            is_known = age <= _STAYS_PUT or not np.isnan(velocity_x[other])
                            meets = is_known and (meet_within == part_beyond or are_within(one, other, meet_within))
                            found[count, 0], found[count, 1], found[count, 2] = one, other, meets
                            count += 1
                elif before < 0:  # it is no longer its track's latest, and leaves the chain
                    chains[chain] = onward[at]
                else:
                    onward[before] = onward[at]
                at = onward[at]
        if count > most:
            return found[:count].T, one + 1 - kept
        for sample in range(samples[one]):
            cube = cube_of(after(one, begins[one] + (sample + 0.5) * (ends[one] - begins[one]) / samples[one]), 0.0)
            if not sample or cube != cubes[entry - 1]:
                chain = cube >> 32 & len(chains) - 1
                cubes[entry], positions[entry], onward[entry] = cube, one, chains[chain]
                chains[chain], entry = entry, entry + 1
    return found[:count].T, len(x) - kept
