"""The methods of a flow that test events against fences."""

from collections.abc import Sequence
from typing import Literal, Self

from geostreamz import steps
from geostreamz.contracts.durations import DurationLike
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import DistanceLike
from geostreamz.service.methods.base import StepMethods


class FenceMethods(StepMethods):
    """Part of `Flow`."""

    def geotag(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        into: str = "fences",
        choose: Literal["all", "first", "priority", "smallest"] = "all",
        priority: str | None = None,
        with_category: bool = False,
        attributes: str | Sequence[str] = (),
        name: str | None = None,
    ) -> Self:
        """Add the names of the fences that each event is in, as the field `into`."""
        return self._add(steps.Geotag, locals())

    def geofence(
        self,
        fences: "Geofences | Self | None" = None,
        *,
        select: str | None = None,
        transitions: str | Sequence[str] = ("enter", "exit"),
        dwell: DurationLike | None = None,
        enter_hold: DurationLike | None = None,
        exit_hold: DurationLike | None = None,
        exit_margin: DistanceLike | None = None,
        cross_within: DurationLike = "10min",
        direction: Literal["both", "left_to_right", "right_to_left"] = "both",
        expire_after: DurationLike | None = "30d",
        prefix: str = "",
        name: str | None = None,
    ) -> Self:
        """Give an event each time a track enters a fence, dwells in it, leaves it or crosses it.

        `fences` may be another flow, each of whose tracks is then a fence that moves.
        """
        if isinstance(fences, StepMethods):
            return self._add(steps.Geofence, {**locals(), "fences": None}, fences=fences)
        return self._add(steps.Geofence, locals())
