"""The latest transitions, for the marks on the map and the list beside it."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import geostreamz as gs
from geostreamz_widgets.map import mercator
from geostreamz_widgets.shared import texts

_KEPT = 200  # more marks than this at once would hide the map
_YEARS_1_TO_9999 = range(-62_135_596_800_000_000, 253_402_300_800_000_000)
_numbers = itertools.count()


class Transition(NamedTuple):
    """A track's entry into a fence, or its dwell, exit or crossing."""

    number: int
    seen_at: float
    """By `time.monotonic`."""
    place: list[float] | None
    kind: str
    track: str
    fence: str
    time: str
    track_id: str
    visit: str


class TransitionLog:
    """The latest transitions. The service's thread queues batches, and a reader converts them under the lock."""

    def __init__(self, label: str | None) -> None:
        self._label = label
        self._lock = threading.Lock()
        self._waiting: deque[tuple[gs.Batch, str, float]] = deque(maxlen=_KEPT)
        self._kept: deque[Transition] = deque(maxlen=_KEPT)

    def add(self, prefix: str, batch: gs.Batch, *, past: bool = False) -> None:
        """Take a batch from a geofence step that has this prefix. One from the `past` is listed, and not marked."""
        if len(batch) and f"{prefix}transition" in batch.definition:
            self._waiting.append((batch, prefix, -np.inf if past else time.monotonic()))

    def read(self) -> list[Transition]:
        """Return the latest, oldest first."""
        with self._lock:
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            after = sum(len(batch) for batch, _, _ in waiting)
            for batch, prefix, seen_at in waiting:
                after -= len(batch)
                if after < _KEPT:
                    tail = batch.slice(max(len(batch) + after - _KEPT, 0), len(batch), batch.end)
                    self._kept.extend(self._transitions(tail, prefix, seen_at))
            return list(self._kept)

    def restore(self, prefix: str, visits: gs.Batch) -> None:
        """List the enters of these open visits before the others, if it has none of theirs and has room."""
        known = {transition.visit for transition in self.read()}
        starts = visits[f"{prefix}visit_start"].cast("int64").fill_null(0).to_numpy()
        newest = np.argsort(starts, kind="stable")[-_KEPT:]
        enters = self._transitions(visits.take(newest).at_times(starts[newest]), prefix, -np.inf)
        missing = [enter._replace(kind="enter") for enter in enters if enter.visit not in known]
        with self._lock:
            self._kept = deque([*missing, *self._kept], maxlen=_KEPT)

    def clear(self) -> None:
        """Forget them all."""
        with self._lock:
            self._waiting.clear()
            self._kept.clear()

    def _transitions(self, batch: gs.Batch, prefix: str, seen_at: float) -> Iterator[Transition]:
        definition = batch.definition
        wanted = {f"{prefix}transition", f"{prefix}fence", f"{prefix}visit_id", definition.track_id, self._label}
        rows = batch.data.select([name for name in definition.fields if name in wanted]).to_pylist()
        places = (
            mercator.project(*batch.points(), definition.crs) if definition.crs else np.full((len(rows), 2), np.nan)
        )
        for row, place, moment in zip(rows, places, batch.time.tolist(), strict=True):
            if row[f"{prefix}transition"]:
                yield Transition(
                    next(_numbers),
                    seen_at,
                    None if np.isnan(place[0]) else place.tolist(),
                    texts.as_text(row[f"{prefix}transition"]),
                    texts.title(definition, row, self._label),
                    texts.as_text(row.get(f"{prefix}fence")),
                    str(np.datetime64(moment // 10**6, "s"))[11:] if moment in _YEARS_1_TO_9999 else "",
                    texts.as_text(row.get(definition.track_id or "")),
                    texts.as_text(row.get(f"{prefix}visit_id")),
                )
