"""The methods of a flow that join and sum up flows, and ask other systems."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from geostreamz import steps
from geostreamz.contracts.durations import DurationLike
from geostreamz.service.methods.base import StepMethods


class CombiningMethods(StepMethods):
    """Part of `Flow`."""

    def join(
        self,
        right: Self,
        *,
        key: str | None = None,
        right_key: str | None = None,
        fields: str | Sequence[str] | None = None,
        prefix: str = "",
        trigger: Literal["either", "left"] = "either",
        keep_unmatched: bool = False,
        max_age: DurationLike | None = None,
        expire_after: DurationLike | None = "30d",
        name: str | None = None,
    ) -> Self:
        """Add the fields of the newest event of the flow `right` that has the same key."""
        return self._add(steps.Join, locals(), right=right)

    def window(
        self,
        length: DurationLike,
        *,
        every: DurationLike | None = None,
        key: str | Sequence[str] = (),
        stats: Mapping[str, str] | None = None,
        lateness: DurationLike | None = None,
        name: str | None = None,
    ) -> Self:
        """Count the events of each window of time by `key`, with `stats` such as ``{"knots": "mean(SOG)"}``."""
        return self._add(steps.Window, locals())

    def call(
        self,
        url: str | Callable[[dict[str, Any]], Any] | None = None,
        *,
        adds: Mapping[str, Any],
        headers: Mapping[str, str] | None = None,
        function: Callable[[dict[str, Any]], Any] | str | None = None,
        key: str | Sequence[str] = (),
        concurrency: int = 100,
        timeout: DurationLike = "10s",
        retries: int = 2,
        cache_size: int = 10_000,
        cache_age: DurationLike = "5min",
        on_failure: Literal["reject", "null"] = "reject",
        name: str | None = None,
    ) -> Self:
        """Look each event up at a URL with ``{field}`` in it, or with a function in its place, many at a time."""
        if callable(url) and function is None:
            url, function = None, url
        return self._add(steps.Call, locals())
