"""The methods of a flow that test events against fences."""

from collections.abc import Sequence
from typing import Literal, Self

from geostreamz import steps
from geostreamz.geo.geofences import Geofences
from geostreamz.graph.durations import DurationLike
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
        fences: Geofences,
        *,
        select: str | None = None,
        transitions: str | Sequence[str] = ("enter", "exit"),
        expire_after: DurationLike = "30d",
        prefix: str = "",
        name: str | None = None,
    ) -> Self:
        """Give an event each time a track enters or leaves a fence."""
        return self._add(steps.Geofence, locals())
