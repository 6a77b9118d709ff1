"""The methods of a flow that watch for silence."""

from typing import Literal, Self

from geostreamz import steps
from geostreamz.contracts.durations import DurationLike
from geostreamz.service.methods.base import StepMethods


class AlertMethods(StepMethods):
    """Part of `Flow`."""

    def track_gap(
        self,
        after: DurationLike,
        *,
        mode: Literal["on_change", "continuous"] = "on_change",
        every: DurationLike | None = None,
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Give an event when a track has been silent for `after`, and another when it reports again."""
        return self._add(steps.TrackGap, locals())
