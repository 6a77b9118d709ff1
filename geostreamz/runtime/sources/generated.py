"""An input that makes its records, in a run."""

from collections.abc import Generator, Mapping
from functools import partial
from typing import Any

from geostreamz.contracts.input import GeneratedInput, GeneratedRecords, GeneratorState
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.sources.replay import has_same_times
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.ticks import CheckpointBarrier, Ports
from geostreamz.storage.blobs import Blob
from geostreamz.storage.entries import encode, whole


class GeneratedSource(StoredSource):
    """The source of a generator. `origin` and `position` are all that it takes to go on where it is."""

    element: GeneratedInput

    def __init__(self, node: PhysicalNode, meter: Meter, saved: Mapping[str, Any] | None, signature: Any) -> None:
        element = node.logical.element
        assert isinstance(element, GeneratedInput)
        self.origin = _origin(saved["origin"]) if saved else element.new_origin()
        super().__init__(node, meter, saved, signature)

    def save(self, barrier: CheckpointBarrier) -> dict[str, Any]:
        origin = self.origin
        last = None if origin.last is None else Blob(partial(encode, {}, {"last": origin.last}))
        metadata = {"seed": origin.seed, "start": origin.start, "made": origin.made, "last": last}
        return super().save(barrier) | {"origin": metadata}

    def take(self, count: int, *, source: int, end: int) -> Ports:
        if count and self.ready and isinstance(self.ready.records, GeneratedRecords):
            self.origin = self.ready.records.origin
        return super().take(count, source=source, end=end)

    def set_rate(self, rate: float | None, blocksize: int | None) -> None:
        """Change the pace. None is full speed, whatever else had slowed it."""
        pacing = self.throttle.pacing
        pause = self.element.pacing.pause if rate else None
        self._pace(pacing.copy(rate=rate, blocksize=blocksize or pacing.blocksize, pause=pause))
        self.meter.speed = None

    def can_serve(self, node: PhysicalNode) -> bool:
        """While it plays the part of a live feed, other expressions go on from its position too."""
        element, own = node.logical.element, self.element
        if own.is_simulated and not self.ended and isinstance(element, type(own)):
            alike = all(getattr(element, name) == value for name, value in own if name not in own.edit_options)
            if alike and has_same_times(self.definition, node.input_definition):
                return True
        return super().can_serve(node)

    def _reads_as(self, before: object) -> bool:
        now = self.element
        return isinstance(before, GeneratedInput) and before.events == now.events and before.has_source_of(now)

    def _chunks(self) -> Generator[tuple[TypedRecords, int]]:
        return ((chunk, 0) for chunk in self.element.make(self.definition, self.origin, after=self.position))


def _origin(saved: Mapping[str, Any]) -> GeneratorState:
    return GeneratorState(**{**saved, "last": saved["last"] and whole(saved["last"].read().tables["last"])})
