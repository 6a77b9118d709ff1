"""Which cluster to use, and how much of it."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PositiveInt, model_validator

from geostreamz.contracts.durations import Duration
from geostreamz.messages import Error
from geostreamz.options import Holds, Options

MOST_WORKERS = 1_000
_RANGE = re.compile(r"(\d+)(?::(\d+))?")


def _range(value: Any) -> tuple[int, int]:
    text = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    found = _RANGE.fullmatch(text.strip())
    least, most = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= least <= most <= MOST_WORKERS:
        raise Error(f"it should be a number from 1 to {MOST_WORKERS:,}, or a range such as '1:8', not {value!r}.")
    return least, most


class Cluster(Options):
    """The workers that a service runs on.

    With neither `scheduler` nor `dask`, workers are started on this machine.

    Examples
    --------
    >>> Cluster("2:8").workers
    (2, 8)
    """

    positional = "workers"

    workers: Annotated[
        tuple[int, int] | None, BeforeValidator(lambda value: None if value is None else _range(value))
    ] = None
    """How many workers to use, or ``MIN:MAX`` to follow the load. All that the cluster has unless set."""
    scheduler: str | None = None
    """The address of a Dask scheduler, such as ``tcp://10.0.0.5:8786``."""
    dask: Annotated[Any, Holds.OBJECT] = None
    """A Dask cluster, which is scaled as `workers` says, or a ``Client``, whose workers are used as they are."""
    policy: Literal["follow", "once"] = "follow"
    """``once`` scales up one time, and not again until it has scaled down."""
    calm: Duration = timedelta(seconds=60)
    """How long the load must stay low before workers are released."""
    start_with: PositiveInt | None = None
    """How many workers to begin with. The least unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, workers: int | str | tuple[int, int] | None = None, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.scheduler and self.dask is not None:
            raise Error("give a cluster either scheduler or dask, not both.")
        if not (self.workers or self.scheduler or self.dask is not None):
            raise Error("say how many workers to start, as in gs.Cluster(4), or name a scheduler.")
        if self.dask is not None and not hasattr(self.dask, "scheduler_info"):
            raise Error(
                f"a cluster is a number of workers, an address, or a Dask cluster or Client, not {self.dask!r:.80}."
            )
        return self

    @classmethod
    def of(cls, value: Any) -> "Cluster":
        """Read what `Service.start` takes: a number or a range of workers, an address, or an object of Dask's."""
        if isinstance(value, Cluster):
            return value
        if isinstance(value, int | tuple) or (isinstance(value, str) and _RANGE.fullmatch(value.strip())):
            return cls(value)
        return cls(scheduler=value) if isinstance(value, str) else cls(dask=value)

    @property
    def scales(self) -> bool:
        """Whether the number of workers follows the load."""
        return self.workers is not None and self.workers[0] < self.workers[1]
