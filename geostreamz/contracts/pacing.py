"""How many records a second an input hands on."""

from typing import Annotated, Self

from pydantic import Field as Bounds
from pydantic import model_validator

from geostreamz.contracts.durations import Duration
from geostreamz.messages import Error
from geostreamz.options import Options

MOST_BLOCKSIZE = 1_000_000
Rate = Annotated[float, Bounds(gt=0, le=1e9)]
Blocksize = Annotated[int, Bounds(ge=1, le=MOST_BLOCKSIZE)]


class Surges(Options):
    """A schedule, in real time, of periods with a higher rate."""

    factor: Annotated[float, Bounds(gt=1, le=1e6)]
    """How many times the usual rate."""
    lasts: Duration
    """How long each surge goes on."""
    every: Duration
    """The time from one surge to the next. Each such period ends with its surge."""

    @model_validator(mode="after")
    def _fit(self) -> Self:
        if self.lasts >= self.every:
            raise Error("'lasts' should be shorter than 'every', or the surge never ends.")
        return self

    def gained(self, seconds: float) -> float:
        """Return how many seconds' worth of records the surges have added by then."""
        every, lasts = self.every.total_seconds(), self.lasts.total_seconds()
        periods, rest = divmod(seconds, every)
        return (self.factor - 1) * (periods * lasts + max(0.0, rest - (every - lasts)))


class Pacing(Options):
    """The pace of an input: blocks of records, each of which leaves at the end of its share of time."""

    rate: Rate | None = None
    blocksize: Blocksize = 1
    pause: Duration | None = None
    surges: Surges | None = None

    @property
    def period(self) -> float:
        """The seconds from one block to the next, or 0 at full speed."""
        paced = self.blocksize / max(self.blocksize, self.rate) if self.rate else 0.0
        return paced + (self.pause.total_seconds() if self.pause else 0.0)

    def due(self, since: float, until: float) -> int:
        """Return how many records fall due between two moments, given in seconds from the start."""
        gained = self.surges.gained(until) - self.surges.gained(since) if self.surges else 0.0
        # The nanosecond keeps rounding from holding back a block that is due exactly now.
        return int((until - since + gained + 1e-9) / self.period) * self.blocksize
