"""An input that makes its records, in a run."""

from collections.abc import Generator

from geostreamz.formats.parsed import Parsed
from geostreamz.graph.input import Made, MadeInput
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Planned
from geostreamz.runtime.stored_feed import StoredFeed
from geostreamz.runtime.ticks import Ports


class MadeFeed(StoredFeed):
    """`origin` and `position` are all that it takes to go on where it is."""

    source: MadeInput

    def __init__(self, planned: Planned, meter: Meter) -> None:
        element = planned.placed.element
        assert isinstance(element, MadeInput)
        self.origin = element.new_origin()
        super().__init__(planned, meter)

    def take(self, count: int, *, source: int, end: int) -> Ports:
        if count and self.ready and isinstance(self.ready.parsed, Made):
            self.origin = self.ready.parsed.origin
        return super().take(count, source=source, end=end)

    def set_rate(self, rate: float | None, blocksize: int | None) -> None:
        """Change the pace. None is full speed, whatever else had slowed it."""
        pacing = self.throttle.pacing
        pause = self.source.pacing.pause if rate else None
        self.throttle.change(pacing.copy(rate=rate, blocksize=blocksize or pacing.blocksize, pause=pause), self.seq)
        self.meter.speed = None

    def _reads_as(self, before: object) -> bool:
        return isinstance(before, MadeInput) and before.events == self.source.events

    def _chunks(self) -> Generator[tuple[Parsed, int]]:
        return ((chunk, 0) for chunk in self.source.make(self.definition, self.origin, after=self.position))
