"""The methods of a flow that follow and thin tracks."""

from collections.abc import Sequence
from typing import Literal, Self

from geostreamz import steps
from geostreamz.contracts.durations import DurationLike
from geostreamz.geo.geodesy.distances import DistanceLike
from geostreamz.service.methods.base import StepMethods


class TrackMethods(StepMethods):
    """Part of `Flow`."""

    def motion(self, *, expire_after: DurationLike | None = "30d", prefix: str = "", name: str | None = None) -> Self:
        """Add ``distance_m``, ``speed_mps``, ``heading_deg`` and more, from each track's own positions."""
        return self._add(steps.Motion, locals())

    def idle(
        self,
        *,
        after: DurationLike = "5min",
        tolerance: DistanceLike = "120ft",
        mode: Literal["on_change", "continuous"] = "on_change",
        expire_after: DurationLike | None = "30d",
        prefix: str = "",
        name: str | None = None,
    ) -> Self:
        """Give an event when a track has stayed in one place for a time, and another when it moves on."""
        return self._add(steps.Idle, locals())

    def clean_tracks(
        self,
        *,
        max_speed: str = "200km/h",
        tolerance: DistanceLike = "50m",
        settle_after: int = 3,
        into: str = "reason",
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Pass on each track without its duplicates, lost fixes and jumps, which go to ``flow["set_aside"]``."""
        return self._add(steps.CleanTracks, locals())

    def reorder(self, delay: DurationLike = "30s", *, max_rows: int = 1_000_000, name: str | None = None) -> Self:
        """Hold each event for `delay`, and pass all on in the order of their event times."""
        return self._add(steps.Reorder, locals())

    def deduplicate(
        self, key: str | Sequence[str] = (), *, within: DurationLike = "10min", name: str | None = None
    ) -> Self:
        """Filter each event that equals one that passed a short time before, in `key` or in all its fields."""
        return self._add(steps.Deduplicate, locals())

    def throttle(
        self,
        interval: DurationLike,
        *,
        limit: int = 1,
        key: str | Sequence[str] = (),
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Pass the first `limit` events of each track, or of each `key`, in an interval."""
        return self._add(steps.Throttle, locals())

    def proximity(
        self,
        distance: DistanceLike,
        *,
        margin: DistanceLike | None = None,
        max_age: DurationLike = "10min",
        expire_after: DurationLike | None = "30d",
        prefix: str = "",
        name: str | None = None,
    ) -> Self:
        """Give an event each time two tracks come within `distance` of each other, and each time they part."""
        return self._add(steps.Proximity, locals())
