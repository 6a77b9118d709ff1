"""Limit how many events pass."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import Field as Bounds

from geostreamz.contracts.durations import Duration, microseconds, write_duration
from geostreamz.contracts.element import IN
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Operator, Step
from geostreamz.events.definition import Definition
from geostreamz.options import Holds
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.tracks.rate_limiter import RateLimiter, checked_key


class Throttle(Step):
    """Pass the first events of each track in an interval, and filter the rest."""

    positional = "interval"

    type: Literal["throttle"] = "throttle"
    interval: Duration
    """How long an interval lasts, in event time. It begins with the first event after the last one has ended."""
    limit: Annotated[int, Bounds(ge=1, le=10**12)] = 1
    """How many events pass in an interval."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to count by. The track id unless set; with no track id, the whole flow has one count."""
    expire_after: Expiry = timedelta(days=30)
    """A key that is silent for this long, and for an interval, is forgotten."""

    @property
    def hint(self) -> str:
        return write_duration(self.interval)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source = inputs[IN]
        key = checked_key(source, self.key or ([source.track_id] if source.track_id else []))
        return _Throttling(
            source,
            key,
            None if key else _all_alike,
            limit=self.limit,
            interval=microseconds(self.interval),
            lateness=0,
            expire_after=max(lifetime(self.expire_after), microseconds(self.interval)),
        )


class _Throttling(RateLimiter):
    needs_time = True


def _all_alike(data: pa.RecordBatch) -> pa.Array:
    return pa.repeat("", data.num_rows)
