"""The proximity step, which follows which tracks are near each other."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot, Step
from geostreamz.events.batch import NO_TIME, Batch, Floats, Integers, as_dates
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.ids import id_texts
from geostreamz.events.keys import mix
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.steps.base.checks import need_roles, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.tracks.fixes import located
from geostreamz.steps.tracks.proximity.contacts import find_contacts
from geostreamz.steps.tracks.proximity.courses import (
    VELOCITY,
    Columns,
    closest_approach,
    follow_courses,
    metres_apart,
    with_axes,
)
from geostreamz.steps.tracks.proximity.positions import FreshPositions, MeetingSpans

MOST_CONTACTS = 250_000  # at one time; each takes about 150 bytes
_MOST_EVENTS = 2**15
_POSITION = {"x": np.nan, "y": np.nan, "time": NO_TIME, "fresh_until": NO_TIME - 1, "number": 0}
_POSITION |= dict.fromkeys(VELOCITY, np.nan)
ONE, OTHER, START, PAIR, ID = range(5)
"""The rows of an array of meetings. `ONE` and `OTHER` are the slots of the two tracks."""
_SAVED = {"start": START, "pair": PAIR, "id": ID}
MOVED, FIRST_SEEN, STALE, RESET, STAYED, REMOVED = range(6)

_CAUSES = pa.array(["moved", "first_seen", "stale", "reset", "stayed", "removed"])
_TRANSITIONS = pa.array(["part", "meet"])
_NEW_FIELDS = {
    "apart_m": "double",
    "transition": "string",
    "cause": "string",
    "pair_id": "string",
    "meeting_id": "string",
    "meeting_start": "date",
    "meeting_seconds": "double",
    "other_age_seconds": "double",
}


class Proximity(Step):
    """A step that gives an event each time two tracks come within a distance of each other, and each time they part.

    The event has the fields of the position that caused it, and ``other_id``, ``apart_m``, ``transition``,
    ``cause``, ``pair_id``, ``meeting_id``, ``meeting_start``, ``meeting_seconds`` and ``other_age_seconds``.
    """

    positional = "distance"

    type: Literal["proximity"] = "proximity"
    distance: Distance
    """Two tracks meet when they are this far apart, or less, at one instant."""
    margin: Distance | None = None
    """They part only when they are this much further apart, so that noise does not make them meet again and again."""
    predict: Duration | None = None
    """They meet once their courses will bring them that near within this time. Adds ``closest_m``, ``closest_at``."""
    max_age: Duration = timedelta(minutes=10)
    """A position older than this is near nothing."""
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long, and for twice max_age, is forgotten."""
    prefix: str = ""
    """Put before the name of each new field."""

    @property
    def hint(self) -> str:
        return str(self.distance)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        return ProximityOperator(
            inputs[IN],
            MeetingRows(inputs[IN], self.prefix, self.predict.total_seconds() if self.predict else 0.0),
            meet_within=self.distance,
            part_beyond=self.distance + (self.margin or 0),
            max_age=microseconds(self.max_age),
            expire_after=lifetime(self.expire_after),
        )


class MeetingRows:
    """The builder of the proximity step's output."""

    def __init__(self, source: Definition, prefix: str, predict: float) -> None:
        self.predict = predict
        kinds = {"other_id": source[str(source.track_id)].type, **_NEW_FIELDS}
        kinds |= {"closest_m": "double", "closest_at": "date"} if predict else {}
        self._new = {prefix + name: Field(kind) for name, kind in kinds.items()}
        self.definition = with_new_fields(source, self._new, "Set a prefix, such as prefix='near_'.")

    def make(
        self,
        events: Batch,
        others: pa.Array,
        meetings: Integers,
        fixes: Columns,
        sides: Integers,
        meets: Integers,
        causes: Integers,
        *,
        later_first: bool = False,
    ) -> Batch:
        """Return a row for each of `events`, in the order given. `sides` has its own fix and the other track's."""
        one, other = sides
        other_times = fixes["time"][other]
        if later_first:  # they are measured as they were when last compared
            one, other = np.where(fixes["time"][one] < other_times, sides[::-1], sides)
        # A live input's own times may run behind the clock that stamps a timer's row.
        seconds = np.maximum(events.time - meetings[START], 0) / 1e6
        if self.predict:
            apart, closest, times = closest_approach(fixes, ones=one.copy(), others=other.copy(), predict=self.predict)
        columns = [
            others,
            pa.array(apart if self.predict else metres_apart(fixes, one, other)),
            _TRANSITIONS.take(meets),
            _CAUSES.take(causes),
            id_texts("p", meetings[PAIR]),
            id_texts("m", meetings[ID]),
            as_dates(meetings[START]),
            pa.array(seconds, mask=meetings[START] == NO_TIME),
            pa.array(np.maximum(events.time - other_times, 0) / 1e6, mask=other_times == NO_TIME),
        ]
        if self.predict:
            columns += [pa.array(closest), as_dates(times)]
        return events.with_columns(self.definition, dict(zip(self._new, columns, strict=True)))


class ProximityOperator(KeyedOperator):
    """The operator of the proximity step, which keeps each track's latest position and the open meetings."""

    on_removal = "end"
    hashes_keys = True
    rules = (follow_courses, find_contacts, closest_approach)

    def __init__(
        self,
        source: Definition,
        rows: MeetingRows,
        *,
        meet_within: float,
        part_beyond: float,
        max_age: int,
        expire_after: int,
    ) -> None:
        expire_after = max(expire_after, 2 * max_age)
        super().__init__(source, [str(source.track_id)], expire_after, {**_POSITION, "hash": 0})
        self.key = ALL_KEYS
        self.outputs = {OUT: rows.definition}
        self._rows, self._meet_within, self._part_beyond, self._max_age = rows, meet_within, part_beyond, max_age
        self._open = np.empty((5, 0), np.int64)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        grouped, x, y = located(batch, grouped)
        events = self._events(batch, grouped, x, y)
        batch, start, size = batch.filter(grouped.marks(len(batch))), 0, _MOST_EVENTS
        while start < len(batch):
            stop = min(start + size, len(batch))
            part = batch.slice(start, stop, batch.end)
            self._part_stale(int(part.clock[0]), out)
            fresh = self._latest(np.flatnonzero(self.state["fresh_until"] >= part.clock[0]))
            positions = FreshPositions(fresh, {name: values[start:stop] for name, values in events.items()}, part.clock)
            contacts, searched = positions.contacts(
                self._meet_within, self._part_beyond, self._max_age, self._rows.predict, MOST_CONTACTS
            )
            if contacts.shape[1] <= MOST_CONTACTS or len(part) == 1:
                self._compare(part, positions, contacts, out)
                start = stop
            size = int(np.clip(0.7 * searched * MOST_CONTACTS / (contacts.shape[1] + 1), 1, _MOST_EVENTS))

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        if cause == "removed" and len(slots):
            places = np.full(self.index.capacity, len(slots))
            places[slots] = np.arange(len(slots))
            one, other = places[self._open[:START]]
            ending = np.minimum(one, other) < len(slots)
            meetings = _swapped(self._open, other < one)[:, ending]
            out.emit(self._remembered(meetings, np.full(meetings.shape[1], times[0]), REMOVED))
            self._open = self._open[:, ~ending]

    def set_back(self, slot: int, time: int, clock: int) -> None:
        self.state["time"][slot] = min(self.state["time"][slot], time)
        self._open[START, (self._open[:START] == slot).any(axis=0) & (self._open[START] > time)] = time

    def advance(self, clock: int, out: Emitter) -> None:
        self._part_stale(clock, out)
        super().advance(clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self.state["fresh_until"][self.state["number"] > 0] += microseconds

    def reset(self, clock: int, out: Emitter) -> None:
        meetings = self._told_by_lesser(self._open)
        out.emit(self._remembered(meetings, np.full(meetings.shape[1], clock), RESET))
        self._open = self._open[:, :0]
        super().reset(clock, out)

    def current(self, clock: int) -> Batch:
        meetings = self._told_by_lesser(self._open)
        return self._remembered(meetings, self.state["time"][meetings[:START]].max(axis=0), STAYED)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        tracks = {"one": self.index.keys(self._open[ONE]), "other": self.index.keys(self._open[OTHER])}
        meetings = pa.table(tracks | {name: self._open[row] for name, row in _SAVED.items()})
        return {**super().snapshot(), "meetings": meetings}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        meetings = snapshot["meetings"]
        slots = [self.index.find(meetings[name].combine_chunks()) for name in ("one", "other")]
        self._open = np.stack([*slots, *(meetings[name].to_numpy() for name in _SAVED)])

    def _latest(self, slots: Integers) -> Columns:
        return with_axes({"slot": slots} | {name: self.state[name][slots] for name in _POSITION})

    def _events(self, batch: Batch, grouped: Grouped, x: Floats, y: Floats) -> Columns:
        """Return the position of each of these rows, in the batch's order."""
        order, count = Grouped.by_slot(grouped.rows).rows, len(x)
        rows, places = grouped.rows[order], np.empty(count, np.int64)
        places[order] = np.arange(count)
        events = {"slot": grouped.slots[order], "x": x[order], "y": y[order], "time": batch.time[rows]}
        events = with_axes(events | {"fresh_until": batch.clock[rows] + self._max_age})
        fixes = {
            name: np.concatenate([events[name] if name in events else np.empty(count, kept.dtype), kept])
            for name, kept in self._latest(grouped.tracks).items()
        }
        follow_courses(fixes | {"rows": places, "begins": grouped.begins, "kept": count + grouped.track_numbers})
        return {name: values[:count] for name, values in fixes.items()}

    def _compare(self, batch: Batch, positions: FreshPositions, contacts: Integers, out: Emitter) -> None:
        """Take the meetings through the events of `batch`, and remember where each track ends."""
        one, other, close = contacts

        # An open meeting that these events touch is a contact too, which came before them all.
        sides = np.searchsorted(positions.slot[: positions.kept], self._open[:START])
        touched = positions.end[sides].min(axis=0) < positions.never
        earlier = self._open[:, touched]
        one, other = np.append(sides[ONE, touched], one), np.append(sides[OTHER, touched], other)
        spans = MeetingSpans.of(positions, one, other, np.append(np.ones(earlier.shape[1], bool), close > 0))
        new = spans.first >= earlier.shape[1]
        meetings = np.empty((5, len(new)), np.int64)
        meetings[:, ~new] = earlier[:, spans.first[~new]]
        met = np.stack([one[spans.first[new]], other[spans.first[new]]])
        meetings[:, new] = self._begun(positions, met)

        last = np.stack([one[spans.last], other[spans.last]])
        moved, lasting = spans.end % 2 == 1, spans.end == positions.never
        mover = positions.coming_at(spans.end[moved])
        left = np.where(positions.slot[mover] == positions.slot[last[ONE, moved]], *last[::-1, moved])
        changes = np.hstack([meetings[:, moved], meetings[:, new]])
        self._emit_changes(batch, positions, np.hstack([[mover, left], met]), changes, len(mover), out)
        self._emit_stale(batch, positions, last[:, ~moved & ~lasting], meetings[:, ~moved & ~lasting], out)

        self._open = np.hstack([self._open[:, ~touched], meetings[:, lasting]])
        latest = positions.by_track.rows[positions.by_track.last]
        latest = latest[latest >= positions.kept]
        for name in _POSITION:
            self.state[name][positions.slot[latest]] = positions.columns[name][latest]
        self.last_rows.keep(positions.slot[latest], batch.data, latest - positions.kept)

    def _begun(self, positions: FreshPositions, met: Integers) -> Integers:
        """Return the meetings that begin with these pairs of positions."""
        slots, starts = positions.slot[met], positions.time[met[ONE]]
        hashes = self.state["hash"][slots].view(np.uint64)
        pairs = mix(mix(hashes.min(axis=0)) + hashes.max(axis=0))
        # A pair may meet twice at one instant, so the count of the track's positions is part of the id.
        ids = pairs
        for part in (hashes[ONE], starts.view(np.uint64), positions.columns["number"][met[ONE]].view(np.uint64)):
            ids = mix(ids ^ part)
        return np.vstack([slots, starts, pairs.view(np.int64), ids.view(np.int64)])

    def _emit_changes(
        self, batch: Batch, positions: FreshPositions, sides: Integers, meetings: Integers, partings: int, out: Emitter
    ) -> None:
        """Emit what events caused: by event, partings first, and then by the other track."""
        if not sides.size:
            return
        meets = (np.arange(sides.shape[1]) >= partings).astype(np.int64)
        others = self._ids(positions.slot[sides[OTHER]])
        order = in_order(2 * sides[ONE] + meets, others)
        one, other = sides[:, order]
        first = positions.columns["number"][one] == 1
        far_in_time = np.abs(positions.time[one] - positions.time[other]) > self._max_age
        causes = np.select([first, far_in_time], [FIRST_SEEN, STALE], MOVED)
        events, fixes = batch.take(one - positions.kept), (positions.columns, sides[:, order])
        out.emit(self._rows.make(events, others.take(order), meetings[:, order], *fixes, meets[order], causes))

    def _emit_stale(
        self, batch: Batch, positions: FreshPositions, sides: Integers, meetings: Integers, out: Emitter
    ) -> None:
        """Emit the partings of pairs of positions, one of which went stale between two events."""
        if not sides.size:
            return
        swap = self._second_tells(positions.slot[sides], positions.fresh_until[sides])
        one, _ = sides = np.where(swap, sides[::-1], sides)
        meetings[:START] = positions.slot[sides]
        data = self.last_rows.take_or_newer(positions.slot[one], batch.data, np.maximum(one - positions.kept, -1))
        out.emit(self._timed(data, meetings, positions.fresh_until[one], positions.columns, sides, STALE))

    def _part_stale(self, clock: int, out: Emitter) -> None:
        fresh_until = self.state["fresh_until"][self._open[:START]]
        stale = fresh_until.min(axis=0) < clock
        if stale.any():
            meetings, fresh_until = self._open[:, stale], fresh_until[:, stale]
            meetings = _swapped(meetings, self._second_tells(meetings[:START], fresh_until))
            out.emit(self._remembered(meetings, fresh_until.min(axis=0), STALE))
            self._open = self._open[:, ~stale]

    def _second_tells(self, slots: Integers, fresh_until: Integers) -> np.ndarray:
        """A timer's row is that of the track that goes stale first or, failing that, of the lesser id."""
        lesser = np.asarray(pc.less(self._ids(slots[OTHER]), self._ids(slots[ONE])))
        return np.where(fresh_until[ONE] == fresh_until[OTHER], lesser, fresh_until[OTHER] < fresh_until[ONE])

    def _told_by_lesser(self, meetings: Integers) -> Integers:
        return _swapped(meetings, self._second_tells(meetings[:START], np.zeros_like(meetings[:START])))

    def _remembered(self, meetings: Integers, times: Integers, cause: int) -> Batch:
        """Return a row for each meeting from the latest positions of its tracks."""
        fixes, sides = self._latest(meetings[:START].ravel()), np.arange(2 * len(times)).reshape(2, -1)
        return self._timed(self.last_rows.take(meetings[ONE]), meetings, times, fixes, sides, cause)

    def _timed(
        self, data: pa.RecordBatch, meetings: Integers, times: Integers, fixes: Columns, sides: Integers, cause: int
    ) -> Batch:
        """Return rows that no event caused: by time, by track, and then by the other track."""
        others = self._ids(meetings[OTHER])
        order, events = self.closing_rows(meetings[ONE], data, times, self._ids(meetings[ONE]), others)
        meets, causes = np.full(len(order), int(cause == STAYED)), np.full(len(order), cause)
        meetings, sides = meetings[:, order], sides[:, order]
        return self._rows.make(events, others.take(order), meetings, fixes, sides, meets, causes, later_first=True)

    def _ids(self, slots: Integers) -> pa.Array:
        return self.index.keys(slots).cast(self.source[self.key_fields[0]].arrow_type)


def _swapped(meetings: Integers, swap: np.ndarray) -> Integers:
    """Return the meetings, with the two tracks of some changing places."""
    return np.where(swap, meetings[[OTHER, ONE, START, PAIR, ID]], meetings)
