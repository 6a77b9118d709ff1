"""The methods of a flow that evaluate expressions."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from geostreamz import steps
from geostreamz.contracts.durations import DurationLike
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.service.methods.base import StepMethods


class ConditionMethods(StepMethods):
    """Part of `Flow`."""

    def filter(
        self,
        where: str,
        *,
        fences: Geofences | None = None,
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Keep the events for which the condition `where` is true."""
        return self._add(steps.Filter, locals())

    def choice(
        self,
        when: Mapping[str, str],
        *,
        fences: Geofences | None = None,
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Send each event to the first branch whose condition is true: ``flow["branch"]``, or ``flow["otherwise"]``."""
        return self._add(steps.Choice, locals())

    def calculate(
        self,
        fields: Mapping[str, str | float],
        *,
        fences: Geofences | None = None,
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Set fields to the values of expressions, as in ``{"kmh": "SOG * 1.852"}``."""
        return self._add(steps.Calculate, locals())

    def incident(
        self,
        open: str,
        *,
        close: str | None = None,
        label: str | None = None,
        severity: Literal["notification", "warning", "urgent"] = "notification",
        kind: Literal["cumulative", "point_in_time"] = "cumulative",
        key: str | Sequence[str] = (),
        fences: Geofences | None = None,
        open_hold: DurationLike | None = None,
        close_hold: DurationLike | None = None,
        expire_after: DurationLike | None = "30d",
        ongoing: bool = True,
        keep_source: bool = True,
        name: str | None = None,
    ) -> Self:
        """Give an event when the condition `open` starts to hold for a track, while it goes on, and when it ends."""
        return self._add(steps.Incident, locals())

    def map_fields(
        self,
        fields: Mapping[str, str | float] | None = None,
        *,
        to: Definition | None = None,
        name: str | None = None,
    ) -> Self:
        """Rename, convert and calculate fields into the definition `to`, as in ``{"id": "MMSI"}``."""
        return self._add(steps.MapFields, {**locals(), "fields": fields or {}})
