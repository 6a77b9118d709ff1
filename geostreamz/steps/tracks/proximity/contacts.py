"""The compiled search for the positions that each event is near."""

import numpy as np

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.geo.geodesy.ellipsoid import MEAN_RADIUS, geodesic, in_degrees, judge_chord, on_surface
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.tracks.proximity.courses import seconds_to_closest

_STAYS_PUT = 60_000_000  # for how long a track whose course is unknown is taken to be at its fix
_CURVATURE = 1 / MEAN_RADIUS
# A cube's code is a weighted sum of its three numbers. Cubes that share a code only add candidates.
_X, _Y, _Z = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB


Motion = tuple[float, float, float, float, float, float, float]
"""A place and a velocity along the three axes, and the second at which it is there."""


@for_loops
def _judge_lines(one: Motion, other: Motion, predict: float, limit: float) -> tuple[bool, bool]:
    """Tell by straight lines if two surely pass wide, or surely near, allowing for how those leave the ground."""
    seconds, x, y, z = one[6] - other[6], other[3] - one[3], other[4] - one[4], other[5] - one[5]
    apart = (
        other[0] + other[3] * seconds - one[0],
        other[1] + other[4] * seconds - one[1],
        other[2] + other[5] * seconds - one[2],
    )
    ahead = seconds_to_closest((0.0, 0.0, 0.0), apart, (x, y, z), predict)
    square = (apart[0] + x * ahead) ** 2 + (apart[1] + y * ahead) ** 2 + (apart[2] + z * ahead) ** 2
    speeds = one[3] ** 2 + one[4] ** 2 + one[5] ** 2 + other[3] ** 2 + other[4] ** 2 + other[5] ** 2
    doubt = 0.01 * (limit + 1) + (limit * limit + speeds * (abs(seconds) + predict) ** 2) * _CURVATURE
    return square > (limit + doubt) ** 2, (doubt < limit) & (square < (limit - doubt) ** 2)


@for_loops
def _column(parts: Floats, at: int) -> Motion:
    return parts[0, at], parts[1, at], parts[2, at], parts[3, at], parts[4, at], parts[5, at], parts[6, at]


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
    looks: Integers,
    tracks: Integers,
    predict: float,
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
    An event `looks` around so many samples of its own way in the next `predict` seconds, for the closest approach.
    If `tracks` numbers each position's track, there are so few that an event is quicker held against them all.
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

    def motion_of(fix: int) -> Motion:
        velocity = (velocity_x[fix], velocity_y[fix], velocity_z[fix]) if is_moving(fix) else (0.0, 0.0, 0.0)
        return axis_x[fix], axis_y[fix], axis_z[fix], velocity[0], velocity[1], velocity[2], (time[fix] - time[0]) / 1e6

    def are_within(one: int, other: int, limit: float) -> bool:
        is_wide, is_near = _judge_lines(motion_of(one), motion_of(other), predict, limit)
        if is_wide or (is_near and not np.isnan(velocity_x[one] + velocity_x[other])):
            return is_near
        seconds = (time[one] - time[other]) / 1e6
        here, there = (axis_x[one], axis_y[one], axis_z[one]), after(other, seconds)
        closing = (
            velocity_x[other] - velocity_x[one],
            velocity_y[other] - velocity_y[one],
            velocity_z[other] - velocity_z[one],
        )
        ahead = seconds_to_closest(here, there, closing, predict) if predict else 0.0
        if ahead:
            here, there = after(one, ahead), after(other, seconds + ahead)
        may, must = judge_chord(here, there, limit)
        if must or not may:
            return must
        from_x, from_y = in_degrees(*here) if ahead else (x[one], y[one])
        to_x, to_y = in_degrees(*there) if seconds + ahead and is_moving(other) else (x[other], y[other])
        return geodesic(from_x, from_y, to_x, to_y) <= limit

    # For few tracks, the latest position of each. For many, a hash table of chains of a cube and a position each.
    latest = np.full(tracks.max() + 1 if len(tracks) else 0, -1)
    motions, is_wide = np.zeros((7, len(latest))), np.empty(len(latest), np.bool_)
    room, entry = samples.sum(), 0
    chains = np.full(2 ** int(np.log2(room + 1) + 1), -1, np.int32)
    cubes, positions, onward = np.empty(room, np.int64), np.empty(room, np.int32), np.empty(room, np.int32)
    compared, candidates = np.full(len(x), -1), np.empty(len(x) + 1, np.int64)
    found, count = np.empty((min(most, len(x) ** 2) + len(x), 3), np.int64), 0
    for one in range(len(x)):
        own, near = motion_of(one), 0
        for track in range(len(latest) if one >= kept else 0):  # the processor takes several of these at once
            is_wide[track] = _judge_lines(own, _column(motions, track), predict, part_beyond)[0]
        for track in range(len(latest) if one >= kept else 0):
            candidates[near] = latest[track]
            near += not is_wide[track]
        corner = last_corner = 0
        for look in range(8 * looks[one] if one >= kept else 0):
            around = look & 7
            if not around:
                place = (
                    after(one, (look // 8 + 0.5) * predict / looks[one])
                    if predict
                    else (axis_x[one], axis_y[one], axis_z[one])
                )
                corner, last_corner = cube_of(place, 0.5), corner
            if look >= 8 and corner == last_corner:
                continue
            cube = corner + (around & 1) * _X + (around >> 1 & 1) * _Y + (around >> 2) * _Z
            chain, before = cube >> 32 & len(chains) - 1, -1
            at = chains[chain]
            while at >= 0:
                other = positions[at]
                if stops[other] > one - kept:
                    before = at
                    if cubes[at] == cube and compared[other] != one:
                        compared[other], candidates[near], near = one, other, near + 1
                elif before < 0:  # it is no longer its track's latest, and leaves the chain
                    chains[chain] = onward[at]
                else:
                    onward[before] = onward[at]
                at = onward[at]

        for at in range(near):
            other = candidates[at]
            age = abs(time[one] - time[other])
            # A backlog comes all at once. By the clock alone, a ship would meet where another was hours ago.
            if other >= 0 and stops[other] > one - kept and age <= max_age and are_within(one, other, part_beyond):
                is_known = age <= _STAYS_PUT or not np.isnan(velocity_x[other])
                meets = is_known and (meet_within == part_beyond or are_within(one, other, meet_within))
                found[count, 0], found[count, 1], found[count, 2] = one, other, meets
                count += 1
        if count > most:
            return found[:count].T, one + 1 - kept

        for part in range(7 if len(latest) else 0):
            latest[tracks[one]], motions[part, tracks[one]] = one, own[part]
        for sample in range(samples[one]):
            cube = cube_of(after(one, begins[one] + (sample + 0.5) * (ends[one] - begins[one]) / samples[one]), 0.0)
            if not sample or cube != cubes[entry - 1]:
                chain = cube >> 32 & len(chains) - 1
                cubes[entry], positions[entry], onward[entry] = cube, one, chains[chain]
                chains[chain], entry = entry, entry + 1
    return found[:count].T, len(x) - kept
