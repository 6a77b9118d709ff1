"""Local times in the hour that comes twice when the clocks go back, settled by their order or their receipt."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import Integers, as_microseconds
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.convert.dates import DAY, SECOND, zone_offsets
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RejectedRecord, TypedRecords

_MINUTE = 60 * SECOND
_HOUR = 60 * _MINUTE
_NEAR = 3 * _HOUR  # rows this near to the repeated hour show which way a log runs
_JITTER = 5 * _MINUTE  # a log that steps back by no more than this is still in order
_LONGEST_STEP = 30 * _MINUTE  # a row this near to its neighbour, or to its receipt, is in the same pass


class _ClockReading(NamedTuple):
    """One record's reading of the local clock."""

    position: int
    time: int
    """In the first pass, if it could be in either."""
    shift: int
    """How much later it is in the second pass, or 0 if it names one instant."""
    track: object


class RepeatedHours:
    """The records that were refused for a repeated time, held back until all that may settle them has been seen."""

    def __init__(self, definition: Definition) -> None:
        members = definition.members if isinstance(definition, CombinedDefinition) else [definition]
        self._zones = {member[member.time].timezone for member in members if member.time} - {None, "UTC"}
        self._definition = definition
        self._near: list[_ClockReading] = []
        self._held: list[RejectedRecord] = []

    def without_repeated(self, chunk: TypedRecords) -> TypedRecords:
        """Take note of records, and return them without those that are held back."""
        if not self._zones:
            return chunk
        times = as_microseconds(chunk.data[self._definition.time])
        if len(rows := _near_a_change(times, self._zones)):
            self._near += self._readings(chunk.data.take(rows), chunk.positions[rows].tolist(), [0] * len(rows))
        self._held += [reject for reject in chunk.refused if reject.repeated]
        return replace(chunk, refused=[reject for reject in chunk.refused if not reject.repeated])

    def settled(self, message_ends: Sequence[int] = (), received: Integers | None = None) -> TypedRecords:
        """Return the records that were held back: as rows, or refused after all.

        Live records come in messages, each with its last position and when it was received.
        """
        held, definition = self._held, self._definition
        if not held:
            return TypedRecords(definition.no_rows, np.empty(0, np.int64))
        first, second = (self._rows(in_pass) for in_pass in (0, 1))
        positions = np.array([reject.position for reject in held])
        early, late = (as_microseconds(rows[definition.time]) for rows in (first, second))
        readings = sorted([*self._near, *self._readings(first, positions.tolist(), (late - early).tolist())])
        messages = np.searchsorted(message_ends, [reading.position for reading in readings]).tolist()
        by_order: dict[int, int] = {}
        for _, message in groupby(zip(messages, readings, strict=True), lambda pair: pair[0]):
            for night in _nights([reading for _, reading in message]):
                by_order |= _passes_in_log(night)
        passes = np.array([by_order.get(reject.position, -1) for reject in held])
        if received is not None:
            delays = received[np.searchsorted(message_ends, positions)] - late
            passes[(passes < 0) & (delays <= _LONGEST_STEP)] = 1
            passes[delays < -2 * _JITTER] = 0  # the second pass has yet to come to that time
        passes[(passes == 1) & (late > [reject.repeated.latest for reject in held if reject.repeated])] = -1
        known = np.flatnonzero(passes >= 0)
        data = pa.concat_batches([first, second]).take(known + len(held) * passes[known])
        return TypedRecords(
            data, positions[known], [replace(held[at], repeated=None) for at in np.flatnonzero(passes < 0)]
        )

    def _rows(self, in_pass: int) -> pa.RecordBatch:
        parts = []
        for _, run in groupby(
            (reject.repeated for reject in self._held if reject.repeated), lambda time: id(time.passes)
        ):
            some = list(run)
            columns = some[0].passes[in_pass].take([time.row for time in some]).columns
            parts.append(pa.record_batch(columns, schema=self._definition.arrow_schema))
        return pa.concat_batches(parts)

    def _readings(self, data: pa.RecordBatch, positions: list[int], shifts: list[int]) -> list[_ClockReading]:
        time, track_id = self._definition.time, self._definition.track_id
        tracks = data[track_id].to_pylist() if track_id else [None] * len(data)
        return list(map(_ClockReading, positions, as_microseconds(data[time]).tolist(), shifts, tracks))


def _near_a_change(times: Integers, zones: set[str | None]) -> Integers:
    """Return the rows whose times are near a moment at which the clocks go back."""
    hours = pd.unique(times // _HOUR)
    before, after = hours * _HOUR - _NEAR, hours * _HOUR + _NEAR + _HOUR
    near = [hours[zone_offsets(before, str(zone)) > zone_offsets(after, str(zone))] for zone in zones]
    return np.flatnonzero(np.isin(times // _HOUR, np.concatenate(near)))


def _nights(readings: list[_ClockReading]) -> list[list[_ClockReading]]:
    """Return the readings round each change of the clocks, in the log's order."""
    days = sorted({reading.time // DAY for reading in readings if reading.shift})
    firsts = [day for day in days if day - 1 not in days]
    return [[reading for reading in readings if abs(reading.time // DAY - day) <= 1] for day in firsts]


def _passes_in_log(log: list[_ClockReading]) -> dict[int, int]:
    """Return the pass, 0 or 1, of each repeated time that the order settles, by its position."""
    if len(log) == 1:
        return {}
    tracks = defaultdict(list)
    for reading in log:
        tracks[reading.track].append(reading)
    courses = list(tracks.values())
    is_by_track = len(tracks) < len(log) and len(list(groupby(log, lambda reading: reading.track))) == len(tracks)
    courses += [] if is_by_track else [log]
    is_newest_first = sum(_direction(*pair) for course in courses for pair in pairwise(course)) < 0
    passes: dict[int, int] = {}
    for course in courses:
        passes |= _passes_in_course(course[::-1] if is_newest_first else course)
    return passes


def _direction(one: _ClockReading, following: _ClockReading) -> float:
    """Return a step's vote. A long one counts for more than jitter does, and for less than many short ones."""
    step = following.time - one.time
    changes_pass = one.shift and following.shift and abs(step) > one.shift - 2 * _JITTER
    step -= int(math.copysign(one.shift, step)) if changes_pass else 0
    return math.copysign(abs(step) ** 0.5, step)


def _passes_in_course(course: list[_ClockReading]) -> dict[int, int]:
    """Do as `_passes_in_log` for readings that run forward in time. If they turn out not to, none is settled."""
    repeated = [reading for reading in course if reading.shift]
    if not repeated:
        return {}
    passes, in_pass = {repeated[0].position: 0}, 0
    for one, following in pairwise(repeated):
        step = following.time - one.time
        in_pass = 1 if step < -_JITTER else 0 if step > one.shift - _JITTER else in_pass
        passes[following.position] = in_pass
    instants = [reading.time + reading.shift * passes.get(reading.position, 0) for reading in course]
    if any(following - one < -_JITTER for one, following in pairwise(instants)):
        return {}
    if any(passes.values()):
        return passes
    # With no step back, only the rows that follow closely on one side of the hour are known.
    start, stop = course.index(repeated[0]), course.index(repeated[-1]) + 1
    early = _close_run(course[start - 1 : stop], 0) if start else set()
    late = _close_run(course[start : stop + 1][::-1], 1) if stop < len(course) else set()
    is_hourly = len(course) > len(repeated) == 2 and abs(repeated[1].time - repeated[0].time) <= _JITTER
    if is_hourly and not early | late:
        return {repeated[0].position: 0, repeated[1].position: 1}
    return dict.fromkeys(early - late, 0) | dict.fromkeys(late - early, 1)


def _close_run(course: list[_ClockReading], in_pass: int) -> set[int]:
    """Return the positions that lead on from the first reading with no long step, if all are in that pass."""

    def is_close(pair: tuple[_ClockReading, _ClockReading]) -> bool:
        one, following = (reading.time + reading.shift * in_pass for reading in pair)
        return abs(following - one) <= _LONGEST_STEP

    return {following.position for _, following in takewhile(is_close, pairwise(course))}
