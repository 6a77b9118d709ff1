"""An input that makes its records, in a run."""

from collections.abc import Generator, Mapping
from functools import partial
from typing import Any

from geostreamz.contracts.input import Made, MadeInput, Origin
from geostreamz.formats.decode.chunks import Parsed
from geostreamz.runtime.barrier import Marker
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Planned
from geostreamz.runtime.sources.stored import StoredFeed
from geostreamz.runtime.ticks import Ports
from geostreamz.storage.blobs import Parcel
from geostreamz.storage.entries import encode, whole


class MadeFeed(StoredFeed):
    """`origin` and `position` are all that it takes to go on where it is."""

    source: MadeInput

    def __init__(self, planned: Planned, meter: Meter, saved: Mapping[str, Any] | None, signature: Any) -> None:
        element = planned.placed.element
        assert isinstance(element, MadeInput)
        self.origin = _origin(saved["origin"]) if saved else element.new_origin()
        super().__init__(planned, meter, saved, signature)

    def save(self, marker: Marker) -> dict[str, Any]:
        origin = self.origin
        last = None if origin.last is None else Parcel(partial(encode, {}, {"last": origin.last}))
        facts = {"seed": origin.seed, "start": origin.start, "made": origin.made, "last": last}
        return super().save(marker) | {"origin": facts}

    def take(self, count: int, *, source: int, end: int) -> Ports:
        if count and self.ready and isinstance(self.ready.parsed, Made):
            self.origin = self.ready.parsed.origin
        return super().take(count, source=source, end=end)

    def set_rate(self, rate: float | None, blocksize: int | None) -> None:
        """Change the pace. None is full speed, whatever else had slowed it."""
        pacing = self.throttle.pacing
        pause = self.source.pacing.pause if rate else None
        self._pace(pacing.copy(rate=rate, blocksize=blocksize or pacing.blocksize, pause=pause))
        self.meter.speed = None

    def _reads_as(self, before: object) -> bool:
        return isinstance(before, MadeInput) and before.events == self.source.events

    def _chunks(self) -> Generator[tuple[Parsed, int]]:
        return ((chunk, 0) for chunk in self.source.make(self.definition, self.origin, after=self.position))


def _origin(saved: Mapping[str, Any]) -> Origin:
    return Origin(**{**saved, "last": saved["last"] and whole(saved["last"].read().tables["last"])})
