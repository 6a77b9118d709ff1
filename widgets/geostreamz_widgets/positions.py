"""The events of one flow that are on the map."""

import itertools
import threading
from collections import deque
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import geostreamz as gs
from geostreamz_widgets import mercator

_MOST_WAITING_ROWS = 200_000
_generations = itertools.count()


@dataclass(frozen=True, eq=False)
class Points:
    """Events with a place on the map."""

    events: gs.Batch
    places: mercator.Floats
    ids: NDArray[np.int64]
    """Numbers by which the browser knows a point from one snapshot to the next."""
    generation: int
    """Which numbering the ids belong to."""

    def take(self, rows: NDArray[np.int64]) -> "Points":
        """Return these points."""
        return Points(self.events.take(rows), self.places[rows], self.ids[rows], self.generation)

    def followed_by(self, others: "Points") -> "Points":
        """Return these points, and then the others."""
        return Points(
            gs.Batch.concat([self.events, others.events]),
            np.concatenate([self.places, others.places]),
            np.concatenate([self.ids, others.ids]),
            self.generation,
        )


class Positions:
    """Each track's newest event with a geometry or, if events have no track id, the `last` few."""

    def __init__(self, forget_after: timedelta, last: int) -> None:
        self._age = forget_after // timedelta(microseconds=1)
        self._last = last
        self._lock = threading.Lock()
        self._waiting: deque[gs.Batch] = deque()
        self._rows_added = self._rows_taken = 0  # each has one writer, so neither needs a lock
        self._begin()

    def add(self, batch: gs.Batch) -> None:
        """Take a batch from the service's thread. This never waits, and leaves the work to `read` if it can."""
        self._waiting.append(batch)
        self._rows_added += len(batch) + 1
        if self._rows_added - self._rows_taken > _MOST_WAITING_ROWS and self._lock.acquire(blocking=False):
            try:
                self._catch_up()
            finally:
                self._lock.release()

    def read(self) -> Points | None:
        """Return the points. It is the same object for as long as they stay the same."""
        with self._lock:
            self._catch_up()
            return self._points

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._take_waiting()
            self._begin()

    def _begin(self) -> None:
        self._points: Points | None = None
        self._index = gs.steps.KeyIndex()
        self._generation = next(_generations)
        self._count = 0
        self._clock: int | None = None

    def _take_waiting(self) -> list[gs.Batch]:
        batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._rows_taken += sum(len(batch) + 1 for batch in batches)
        return batches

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
        if self._clock is not None and batches[0].end < self._clock:
            self._begin()  # only an input that was swapped for another turns the clock back
        batch = gs.Batch.concat(batches)
        self._adapt_to(batch.definition)
        self._clock = batch.end
        if len(batch) and batch.definition.crs:
            self._show(batch, mercator.project(*batch.points(), batch.definition.crs))
        if self._points and (stale := self._points.events.clock < batch.end - self._age).any():
            if batch.definition.track_id:
                self._index.remove(self._points.ids[stale])
            self._points = self._points.take(np.flatnonzero(~stale))

    def _adapt_to(self, new: gs.Definition) -> None:
        """Keep the points through an edit of the flow, unless it changes what their fields mean."""
        points = self._points
        if points is None or (old := points.events.definition) is new:
            return
        same_roles = (old.track_id, old.time, old.geometry) == (new.track_id, new.time, new.geometry)
        if same_roles and all(old[name].arrow_type == new[name].arrow_type for name in old.fields if name in new):
            self._points = Points(points.events.with_columns(new), points.places, points.ids, points.generation)
        else:
            self._begin()

    def _show(self, batch: gs.Batch, places: mercator.Floats) -> None:
        track_id = batch.definition.track_id
        usable = ~np.isnan(places[:, 0])
        if track_id:
            rows = np.flatnonzero(usable & np.asarray(batch[track_id].is_valid()))
            ids = self._index.add(batch[track_id].take(rows).cast(pa.string()))
            newest = _newest(ids, batch.time[rows])
            rows, ids = rows[newest], ids[newest]
        else:
            rows = np.flatnonzero(usable)[-self._last :]
            ids = (self._count + np.arange(len(rows))) % 2**32
            self._count += len(rows)
        points = Points(batch.take(rows), places[rows], ids, self._generation)
        if self._points:
            points = self._points.followed_by(points)
            everything = np.arange(len(points.ids))
            points = points.take(_newest(points.ids, points.events.time) if track_id else everything[-self._last :])
        self._points = points


def _newest(ids: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the row with the latest time for each id, and the last row of those that tie.

    For the ids 1 0 1 1 at the times 5 3 5 4, that is row 1 for id 0 and row 2 for id 1.
    """
    latest = np.full(ids.max(initial=-1) + 1, np.iinfo(np.int64).min)
    np.maximum.at(latest, ids, times)
    rows = np.flatnonzero(times == latest[ids])
    chosen = np.full(len(latest), -1)
    np.maximum.at(chosen, ids[rows], rows)
    return chosen[chosen >= 0]
