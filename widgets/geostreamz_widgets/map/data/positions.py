"""The events of one flow that are on the map."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import geostreamz as gs
from geostreamz_widgets.map import mercator
from geostreamz_widgets.map.data import summaries
from geostreamz_widgets.map.data.trails import MOST_POSITIONS, Integers, Trails

# Batches that wait here keep the service from reusing their memory, which slows it more than reading them does.
ENOUGH_WAITING_ROWS = 200_000
MOST_WAITING_ROWS = 5_000_000  # past this the timer has stalled, and the service's thread does the work
_ROWS_OF_A_BATCH = 100  # what one weighs besides its rows
SMALL_BATCH = 5_000  # batches with fewer rows than this, on average, are joined before they are read
MOST_TRACKS = 500_000  # past this, those that have been silent longest go
RECENT_ROWS = 100_000  # of all tracks together, for the chart of one
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1)
_MOST_SMALL_BATCHES = 100
_generations = itertools.count()


@dataclass(frozen=True, eq=False)
class Points:
    """A set of events with their places on the map."""

    events: gs.Batch
    places: mercator.Floats
    ids: NDArray[np.int64]
    """Numbers by which the browser knows a point from one snapshot to the next."""
    generation: int
    """Which numbering the ids belong to."""
    origin: str
    """The service and inputs that they came from. Elsewhere, the same track id may mean another thing."""
    trails: Trails = field(default_factory=Trails)

    def take(self, rows: NDArray[np.int64]) -> "Points":
        """Return these points."""
        return replace(self, events=self.events.take(rows), places=self.places[rows], ids=self.ids[rows])

    def followed_by(self, others: "Points") -> "Points":
        """Return these points, and then the others."""
        return Points(
            gs.Batch.concat([self.events, others.events]),
            np.concatenate([self.places, others.places]),
            np.concatenate([self.ids, others.ids]),
            self.generation,
            others.origin,
            self.trails,
        )


class PositionStore:
    """The newest event with a geometry of each track or, if events have no track id, the `last` few.

    The service's thread only queues batches. Whichever thread holds the lock works them in.
    """

    def __init__(self, forget_after: timedelta | None, last: int, trail: int | timedelta | None = None) -> None:
        """With no `forget_after`, points go after a day, unless the run `is_finite`."""
        self._forget_after, self.is_finite = forget_after, False
        self.inputs: list[str] = []
        """Those that its events come from."""
        self._last, self._trail = last, trail
        self.origin = ""
        self._lock = threading.Lock()
        self._waiting: deque[gs.Batch] = deque()
        self._rows_added = self._rows_taken = 0  # each has one writer, so neither needs a lock
        self._begin()

    @property
    def waiting_rows(self) -> int:
        """The weight, in rows, of the batches that have been added and not yet read."""
        return self._rows_added - self._rows_taken

    def add(self, batch: gs.Batch) -> None:
        """Take a batch from the service's thread. This never waits, and leaves the work to `read` if it can."""
        self._waiting.append(batch)
        self._rows_added += len(batch) + _ROWS_OF_A_BATCH
        if self.waiting_rows > MOST_WAITING_ROWS and self._lock.acquire(blocking=False):
            try:
                self._catch_up()
            finally:
                self._lock.release()

    def read(self) -> Points | None:
        """Return the points. It is the same object for as long as they stay the same."""
        with self._lock:
            self._catch_up()
            return self._points

    def thin(self) -> None:
        """Let go of the waiting batches if they are many. It is for a reader that skips a frame."""
        shown = len(points.ids) if (points := self._points) else 0  # each reading goes over all of these
        if self.waiting_rows > max(ENOUGH_WAITING_ROWS, 4 * shown):
            self.read()

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._take_waiting()
            self._begin()

    def keep(self, stays: Callable[[gs.Batch], NDArray[np.bool_]]) -> None:
        """Take off the map the points whose events `stays` does not mark."""
        with self._lock:
            self._catch_up()
            if self._points:
                self._drop(self._points, ~stays(self._points.events))

    def restore(self, rows: gs.Batch, clock: int) -> None:
        """Show the last events that a step has kept, unless newer ones of their tracks are shown."""
        with self._lock:
            self._catch_up()
            rows = rows.with_columns(self._points.events.definition) if self._points else rows
            # When they were received is not kept. Their own times stand for that, if they go by the same clock.
            is_near = rows.time >= clock - _DAY // _MICROSECOND
            stamps = gs.Batch.from_timer(
                rows.definition, rows.data, np.where(is_near, np.minimum(rows.time, clock), clock)
            )
            self._show([gs.Batch(rows.definition, rows.data, stamps.stamps, clock).at_times(rows.time)])

    def recent(self) -> list[gs.Batch]:
        """Return the newest events of all tracks."""
        with self._lock:
            return list(self._recent)

    def _begin(self) -> None:
        self.hidden: Counter[str] = Counter()
        """How many events are not shown, since they were too ``old``, too ``many`` or ``unplaced``."""
        self._recent: list[gs.Batch] = []
        self._points: Points | None = None
        self._index = gs.steps.KeyIndex()
        self.generation = next(_generations)
        self._count = 0
        self.clock: int | None = None

    def replace(self, batch: gs.Batch) -> None:
        """Show these events alone. Each track keeps the number by which the browser knows it."""
        with self._lock:
            numbering = self._index, self.generation
            self._begin()
            self._index, self.generation = numbering
            self._absorb([batch])

    def _take_waiting(self) -> list[gs.Batch]:
        batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._rows_taken += sum(len(batch) + _ROWS_OF_A_BATCH for batch in batches)
        return list(map(summaries.as_shown, batches))

    def _catch_up(self) -> None:
        alike: list[gs.Batch] = []
        for batch in self._take_waiting():
            if alike and (batch.definition is not alike[-1].definition or batch.end < alike[-1].end):
                self._absorb(alike)
                alike = []
            alike.append(batch)
        if alike:
            self._absorb(alike)

    def _absorb(self, batches: list[gs.Batch]) -> None:
        if self.clock is not None and batches[0].end < self.clock:
            self._begin()  # only an input that was swapped for another turns the clock back
        definition, end = batches[0].definition, batches[-1].end
        self._adapt_to(definition)
        self.clock = end
        batches = [batch for batch in batches if len(batch)]
        if (rows := sum(map(len, batches))) and definition.crs:
            batches = [gs.Batch.concat(batches)] if rows < SMALL_BATCH * len(batches) else batches
            self.hidden["unplaced"] += sum(batch[definition.geometry_fields[0]].null_count for batch in batches)
            self._show(batches)
            self._remember(batches if definition.track_id else [])
        if old := self._points:
            age, clocks, kept = self._forget_after or _DAY, old.events.clock, ~old.events.removals
            forgets = bool(self._forget_after or not self.is_finite) and not summaries.is_streets(definition)
            if summaries.is_cells(definition) and len(clocks):
                kept, forgets = kept & (old.events.time == old.events.time.max()), bool(self._forget_after)
            is_old = kept & (clocks < end - age // _MICROSECOND) & forgets
            self.hidden["old"] += int(is_old.sum())
            if (excess := int((kept := kept & ~is_old).sum()) - max(MOST_TRACKS, self._last)) > 0:
                kept[np.flatnonzero(kept)[np.argpartition(clocks[kept], excess)[:excess]]] = False
                self.hidden["many"] += excess
            self._drop(old, ~kept)

    def _drop(self, old: Points, gone: NDArray[np.bool_]) -> None:
        if gone.any():
            points = old.take(np.flatnonzero(~gone))
            if old.events.definition.track_id:
                self._index.remove(old.ids[gone])
            self._points = replace(points, trails=_of_tracks(points.trails, points.ids))

    def _remember(self, batches: list[gs.Batch]) -> None:
        recent = [*self._recent, *batches]
        rows = sum(map(len, recent))
        while recent and (rows := rows - len(recent[0])) >= RECENT_ROWS:
            del recent[0]
        if sum(len(batch) < SMALL_BATCH for batch in recent) > _MOST_SMALL_BATCHES:
            whole = gs.Batch.concat(recent)
            recent = [whole.slice(max(len(whole) - RECENT_ROWS, 0), len(whole), whole.end)]
        self._recent = recent

    def _adapt_to(self, new: gs.Definition) -> None:
        """Keep the points through an edit of the flow, unless it changes what their fields mean."""
        points = self._points
        if points is None or (old := points.events.definition) is new:
            return
        same_roles = (old.track_id, old.time, old.geometry) == (new.track_id, new.time, new.geometry)
        if same_roles and all(old[name].arrow_type == new[name].arrow_type for name in old.fields if name in new):
            self._points = replace(points, events=points.events.with_columns(new))
            self._recent = self._recent if old == new else []
        else:
            self._begin()

    def _show(self, batches: list[gs.Batch]) -> None:
        track_id, old, trails = batches[0].definition.track_id, self._points, None
        if track_id:
            # This is the one costly thing that is done to every row, in one call that releases the GIL.
            encoded = pa.chunked_array([batch[track_id] for batch in batches]).dictionary_encode(null_encoding="encode")
            keys, codes = encoded.chunks[-1].dictionary, [chunk.indices.to_numpy() for chunk in encoded.chunks]
            rows, owners = _newest_rows(batches, codes, len(keys))
            if not len(rows):
                return
            ids, seen = np.full(len(keys), -1), np.flatnonzero(np.bincount(owners))
            ids[seen] = self._index.add(keys.take(seen).cast(pa.string()))
            points = self._placed(batches, rows, ids[owners])
            if self._trail and len(rows := _last_rows(batches, MOST_POSITIONS)):
                past = self._placed(batches, rows, ids[np.concatenate(codes)[rows]])
                times = past.events.sure_times()
                trails = Trails(past.ids, np.where(times == past.events.time, times, past.events.clock), past.places)
        else:
            if not len(rows := _last_rows(batches, self._last)):
                return
            points = self._placed(batches, rows, (self._count + np.arange(len(rows))) % 2**32)
            self._count += len(rows)
            coming = sum(int((_usable(batch) & ~batch.removals).sum()) for batch in batches)
            self.hidden["many"] += max(coming + (len(old.ids) if old else 0) - self._last, 0)
        points = old.followed_by(points) if old else points
        everything = np.arange(len(points.ids))
        points = points.take(
            points.events.newest_of_each(points.ids, everything) if track_id else everything[-self._last :]
        )
        if trails and self._trail:
            count, span = (self._trail, None) if isinstance(self._trail, int) else (None, self._trail // _MICROSECOND)
            points = replace(points, trails=points.trails.extended(trails, count=count, span=span))
        self._points = points

    def _placed(self, batches: list[gs.Batch], rows: Integers, ids: Integers) -> Points:
        """Return those of some rows, counted through all the batches in rising order, that have a place on Earth."""
        starts = np.cumsum([0, *map(len, batches)])
        parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        taken = [
            batch.take(part - start) for batch, part, start in zip(batches, parts, starts, strict=False) if len(part)
        ]
        events = gs.Batch.concat(taken)
        places = mercator.project(*events.points(), events.definition.crs or mercator.WGS84)
        points = Points(events, places, ids, self.generation, self.origin)
        lost = np.isnan(places[:, 0]) & ~events.removals
        return points.take(np.flatnonzero(~lost)) if lost.any() else points


def _newest_rows(batches: list[gs.Batch], codes: list[Integers], count: int) -> tuple[Integers, Integers]:
    """Return the rows that may be the newest of `count` codes, counted through all the batches, and their codes.

    It goes backwards, so that one comparison settles most rows of the earlier batches.
    """
    latest, start = np.full(count, np.iinfo(np.int64).min), sum(map(len, batches))
    found, owners = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for batch, own in zip(reversed(batches), reversed(codes), strict=True):
        start -= len(batch)
        times = batch.sure_times()
        if len(rows := np.flatnonzero((times > latest.take(own)) | (times < batch.time))):
            rows = rows[_usable(batch)[rows]]
            rows = np.sort(batch.newest_of_each(own, rows))
            latest[own[rows]] = np.maximum(latest[own[rows]], times[rows])
            found.insert(0, start + rows)
            owners.insert(0, own[rows])
    return np.concatenate(found), np.concatenate(owners)


def _last_rows(batches: list[gs.Batch], count: int) -> Integers:
    """Return the last `count` usable rows, counted through all the batches."""
    parts: list[Integers] = []
    start = sum(map(len, batches))
    for batch in reversed(batches):
        start -= len(batch)
        parts.insert(0, start + np.flatnonzero(_usable(batch) & ~batch.removals))
        if sum(map(len, parts)) >= count:
            break
    return np.concatenate(parts)[-count:]


def _usable(batch: gs.Batch) -> NDArray[np.bool_]:
    definition = batch.definition
    usable: NDArray[np.bool_]
    if definition.has_points:
        x, y = batch.points()
        usable = np.isfinite(x) & np.isfinite(y)
    else:
        usable = np.asarray(batch[str(definition.geometry)].is_valid())
    usable = usable | batch.removals
    if definition.track_id and batch[definition.track_id].null_count:
        usable = usable & np.asarray(batch[definition.track_id].is_valid(), bool)
    return usable


def _of_tracks(trails: Trails, ids: Integers) -> Trails:
    return trails.take(np.isin(trails.ids, ids))
