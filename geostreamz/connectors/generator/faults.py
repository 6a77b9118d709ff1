"""Puts the faults of real sources into generated events."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyproj
from pydantic import Field as Bounds

from geostreamz.connectors.generator.draws import RandomStream
from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84
from geostreamz.events.keys import stable_hash
from geostreamz.messages import Error
from geostreamz.options import Options

MALFORMED = "malformed on request."
"""The reason of the rejects that stand for malformed records."""
MOST_EVENTS_LATE = 1_000_000

_Share = Annotated[float, Bounds(ge=0, le=1)]
_ELLIPSOID = pyproj.Geod(ellps="WGS84")


class Faults(Options):
    """The faults to put into the events. Shares are from 0 to 1, and the generator's seed decides where they fall."""

    jitter: Annotated[float, Bounds(ge=0, le=1e6)] = 0
    """The standard deviation of the error in each position, east and north, in metres."""
    duplicates: _Share = 0
    """The share of records that come twice."""
    late: _Share = 0
    """The share of records that come `late_by` after their time."""
    late_by: Duration = timedelta(minutes=1)
    """How long a late record is held back, in event time."""
    malformed: _Share = 0
    """The share of records that cannot be read. They are the input's rejects."""
    dropouts: Annotated[float, Bounds(ge=0, lt=1)] = 0
    """The share of the time for which each track is silent. With no track id, the whole feed is."""
    dropout_lasts: Duration = timedelta(minutes=5)
    """How long one silence is, in event time. Two may follow each other."""

    def check(self, definition: Definition) -> None:
        """Raise unless such events can have these faults."""
        where = definition.geometry
        fits = isinstance(where, Coordinates) and all(definition[axis].label == "double" for axis in (where.x, where.y))
        if self.jitter and not (fits and definition.crs == WGS84):
            raise Error(
                "'faults.jitter' moves longitudes and latitudes. Give 'movers', or geometry: {x, y} of doubles."
            )


@dataclass(frozen=True)
class EventBlock:
    """A block of generated events, with their positions."""

    data: pa.RecordBatch
    positions: Integers
    reasons: pa.Array
    """Why each is a reject, or null."""

    def take(self, rows: Integers) -> "EventBlock":
        """Return these rows."""
        return EventBlock(self.data.take(rows), self.positions[rows], self.reasons.take(rows))


class FaultInjector:
    """The stage of a generator that puts the faults into consecutive events.

    Each event has `stride` positions: for itself, its double, the late record that follows it, and that one's double.
    So a position tells the event number, whatever came before it.
    """

    def __init__(self, faults: Faults, definition: Definition, seed: int, delay: int) -> None:
        """`delay` is how many events overtake a late one."""
        self._faults, self._definition, self._seed = faults, definition, seed
        self._copies = 2 if faults.duplicates else 1
        self.stride = self._copies * (2 if faults.late else 1)
        self.delay = delay if faults.late else 0
        self._held: list[EventBlock] = []

    def inject(self, events: EventBlock, elapsed: Integers, *, ending: bool) -> EventBlock:
        """Return the records that come with these events, whose positions are their numbers."""
        faults, numbers = self._faults, events.positions
        data, reasons = self._jittered(events.data, numbers) if faults.jitter else events.data, events.reasons
        if faults.malformed:
            reasons = pc.if_else(self._falls("malformed", numbers), MALFORMED, reasons)
        if self.stride == 1 and not faults.dropouts:
            return EventBlock(data, numbers, reasons)
        late = self._falls("late", numbers)
        positions = (numbers - 1) * self.stride + 1 + late * (self.delay * self.stride + self._copies)
        rows = np.flatnonzero(~self._silent(data, elapsed)) if faults.dropouts else np.arange(len(numbers))
        twice = rows[self._falls("duplicates", numbers[rows])]
        both = np.append(rows, twice)
        made = EventBlock(data.take(both), np.append(positions[rows], positions[twice] + 1), reasons.take(both))
        parts = [*self._held, made]
        joined = EventBlock(
            pa.concat_batches([part.data for part in parts]),
            np.concatenate([part.positions for part in parts]),
            pa.concat_arrays([part.reasons for part in parts]),
        )
        order = np.argsort(joined.positions, kind="stable")
        due = len(order) if ending else int((joined.positions <= numbers[-1] * self.stride).sum())
        self._held = [joined.take(order[due:])]
        return joined.take(order[:due])

    def _falls(self, fault: str, numbers: Integers) -> Flags:
        share: float = getattr(self._faults, fault)
        return RandomStream(self._seed, fault).uniform(numbers) < share if share else np.zeros(len(numbers), np.bool_)

    def _silent(self, data: pa.RecordBatch, elapsed: Integers) -> Flags:
        """Cut each track's time into spells, out of step with those of other tracks, and silence some."""
        name, lasts = self._definition.track_id, microseconds(self._faults.dropout_lasts)
        tracks = stable_hash(data[name].cast(pa.string()).fill_null("")) if name else np.zeros(len(data), np.uint64)
        keys = RandomStream(self._seed, "tracks").bits(tracks)
        spells = (elapsed + (keys % np.uint64(lasts)).view(np.int64)) // lasts
        return self._falls("dropouts", keys.view(np.int64) + spells)

    def _jittered(self, data: pa.RecordBatch, numbers: Integers) -> pa.RecordBatch:
        where, draws = self._definition.geometry, RandomStream(self._seed, "jitter")
        assert isinstance(where, Coordinates)
        east, north = draws.normal(numbers), draws.normal(numbers, 1)
        x, y = (data[axis].to_numpy(zero_copy_only=False) for axis in (where.x, where.y))
        moved = _ELLIPSOID.fwd(x, y, np.degrees(np.arctan2(east, north)), np.hypot(east, north) * self._faults.jitter)
        on_earth = (np.abs(x) <= 180) & (np.abs(y) <= 90)
        for axis, before, after in ((where.x, x, moved[0]), (where.y, y, moved[1])):
            column = pa.array(np.where(on_earth, after, before), from_pandas=True)
            data = data.set_column(data.schema.get_field_index(axis), axis, column)
        return data


def garbled(record: str) -> str:
    """Return a JSON object without its first colon. It still ends where it did, so it costs no other record."""
    return record.replace('":', '" ', 1)
