"""The declaration of the proximity step."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN
from geostreamz.contracts.step import Operator, Step
from geostreamz.events.definition import Definition
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.steps.base.checks import need_roles
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.tracks.proximity.meetings import MeetingRows
from geostreamz.steps.tracks.proximity.operator import Nearing


class Proximity(Step):
    """Give an event each time two tracks come within a distance of each other, and each time they part.

    The event has the fields of the position that caused it, and ``other_id``, ``apart_m``, ``transition``,
    ``cause``, ``pair_id``, ``meeting_id``, ``meeting_start``, ``meeting_seconds`` and ``other_age_seconds``.
    """

    positional = "distance"

    type: Literal["proximity"] = "proximity"
    distance: Distance
    """Two tracks meet when they are this far apart, or less, at one instant."""
    margin: Distance | None = None
    """They part only when they are this much further apart, so that noise does not make them meet again and again."""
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
        return Nearing(
            inputs[IN],
            MeetingRows(inputs[IN], self.prefix),
            meet_within=self.distance,
            part_beyond=self.distance + (self.margin or 0),
            max_age=microseconds(self.max_age),
            expire_after=lifetime(self.expire_after),
        )
