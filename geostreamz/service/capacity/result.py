"""What planning gives."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Self

import pandas as pd
from pydantic import Field as Bounds
from pydantic import PositiveInt, model_validator

from geostreamz.contracts.durations import Duration, DurationLike
from geostreamz.contracts.pacing import Rate, Surges
from geostreamz.messages import Error
from geostreamz.options import ByName, Options
from geostreamz.service.capacity import showing
from geostreamz.service.capacity.model import Load, predict
from geostreamz.service.capacity.sizing import size_for


class Demand(Options):
    """What a plan is asked. See `Service.plan`."""

    surge: Surges | None = None
    rate: Rate | None = None
    latency: Duration | None = None
    costs: ByName[Annotated[float, Bounds(ge=0, allow_inf_nan=False)]] = Bounds(default={})
    cores: PositiveInt | None = None

    if TYPE_CHECKING:  # it takes what users write, such as '30s'

        def __init__(self, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _has_a_surge(self) -> Self:
        if (self.rate or self.latency) and not self.surge:
            raise Error("rate and latency are for sizing a surge. Give surge too.")
        return self


@dataclass(repr=False, eq=False)
class Capacity:
    """How many events a service can take, and what it needs for more. Rates are in events a second."""

    name: str
    _: KW_ONLY
    inputs: pd.DataFrame
    """Each input's `delivery`, `history`, `flow`, `routes`, `usual_rate`, `peak_rate`, `event_bytes` and `sample`."""
    branches: pd.DataFrame
    """The same classes for each input and each output that it reaches, and the steps that its history is `kept_by`."""
    costs: pd.DataFrame
    """Each element's `seconds` for a row, and its `share`: the rows that it gets for each event of the service."""
    advice: pd.DataFrame
    """The `kind` (``choice``, ``query`` or ``apart``), the `elements` and the `text` of each piece of advice."""
    unmeasured: pd.DataFrame
    """Each `element` of which something could not be measured, with the `reason`."""
    loads: Mapping[str, Load]
    event_bytes: float
    """The disk that an event takes in a journal."""
    demand: Demand
    surge: pd.DataFrame | None = field(init=False, default=None)
    """What `for_surge` gives for the surge that was asked about."""

    def __post_init__(self) -> None:
        if self.demand.surge:
            self.surge = self.for_surge(self.demand.surge, rate=self.demand.rate, latency=self.demand.latency)

    @property
    def cores(self) -> int:
        """The cores that the service's own process is taken to have."""
        return self.demand.cores or 1

    @property
    def routes(self) -> int:
        """How many ways lead from an input to an output."""
        return int(self.branches["routes"].sum())

    @property
    def rate(self) -> float | None:
        """The most that one process is predicted to take, from all inputs together. None if nothing has a sample."""
        return predict(self.loads, self.cores).rate if self.loads else None

    @property
    def limit(self) -> str | None:
        """The element, or the part of the machine, that allows no more than `rate`."""
        return predict(self.loads, self.cores).cause if self.loads else None

    @property
    def usual_rate(self) -> float:
        """The usual rate of all inputs that have a sample, or NaN if that of one is not known."""
        rates = self.inputs.loc[self.inputs["sample"].notna(), "usual_rate"]
        return float(rates.sum(skipna=False)) if len(rates) else math.nan

    def with_workers(self, *workers: int) -> pd.DataFrame:
        """Return the `rate` and its `limit` with each number of workers. With 0, there is no cluster."""
        if not all(isinstance(count, int) and count >= 0 for count in workers):
            raise Error(f"workers are whole numbers from 0, not {workers!r}.")
        counts = (workers or (0, 2, 4, 8, 16)) if self.loads else ()
        rows = [predict(self.loads, self.cores, count) for count in counts]
        return pd.DataFrame(rows, pd.Index(counts, name="workers"), ["rate", "limit"])

    def for_surge(
        self, surge: Surges | Mapping[str, Any], *, rate: float | None = None, latency: DurationLike | None = None
    ) -> pd.DataFrame:
        """Return the `workers` and the bytes of `disk` for each goal, without measuring again.

        `rate` is the usual rate, which is the samples' unless given. `workers` is null if no number is enough.
        """
        asked = Demand(surge=surge, rate=rate, latency=latency)
        if asked.surge is None:
            raise Error("give a surge, such as {'factor': 10, 'lasts': '5min', 'every': '1h'}.")
        if not self.loads:
            raise Error("a surge cannot be sized, since no input has a sample. Give one.")
        if math.isnan(usual := asked.rate or self.usual_rate):
            raise Error("the sample does not show how many events a second usually come. Give that as rate.")
        seconds = asked.latency.total_seconds() if asked.latency else None
        return size_for(self.loads, self.cores, self.event_bytes, usual, asked.surge, seconds)

    def __repr__(self) -> str:
        return showing.as_text(self)

    def _repr_html_(self) -> str:
        return showing.as_html(self)
