"""Takes one output through a run: opening, writing, errors, counts and closing."""

import logging
import time
from collections.abc import Callable, Iterable

import numpy as np

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.graph.element import IN, OUT, REJECTS
from geostreamz.graph.output import Opening, Output, Writer
from geostreamz.graph.rejects import rejected_rows
from geostreamz.messages import describe
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Planned
from geostreamz.runtime.ticks import Message, Ports

_log = logging.getLogger(__name__)


class OutputRunner:
    """An output in a run. It outlives the graph, for as long as edits leave the output alone."""

    def __init__(self, planned: Planned, meter: Meter, *, midway: bool, spoilt: Callable[[str], bool]) -> None:
        """`spoilt` tells whether the element of that name, or one upstream of it, has failed."""
        assert isinstance(planned.placed.element, Output)
        self.planned, self.meter = planned, meter
        self.finished = False
        self._output: Output = planned.placed.element
        self._midway, self._spoilt = midway, spoilt
        self._writer: Writer | None = None

    def can_serve(self, planned: Planned) -> bool:
        """Tell whether this writer can go on as that output."""
        before, after = self.planned.incoming[IN], planned.incoming[IN]
        return (
            self._output == planned.placed.element
            and (self.planned.supply.live, self.planned.withheld) == (planned.supply.live, planned.withheld)
            and (before.holds_same_as(after) if before and after else before is after)
        )

    def open(self) -> None:
        """Open the destination now, if the definition is known. This never raises."""
        if definition := self.planned.incoming[IN]:
            self._write(Batch.empty(definition))

    def handle(self, message: Message) -> Ports:
        """Write the rows of one or more ticks. This never raises."""
        if self.finished:
            return {}
        for part in self._parts(message.ports[IN]):
            self._write_and_count(part)
        if message.signal.ended.issuperset(self.planned.inputs):
            self.meter.end()
            self.close(complete=not self._spoilt(self.planned.name))
        return {}

    def close(self, *, complete: bool) -> None:
        """Close the destination. This never raises."""
        writer, self._writer, self.finished = self._writer, None, True
        try:
            if writer:
                writer.close(complete)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the run must still end, and say why it failed
            self.meter.fail(describe(error))

    def _parts(self, batch: Batch) -> Iterable[Batch]:
        return [batch]

    def _write_and_count(self, batch: Batch) -> None:
        began = time.perf_counter()
        problems = self._write(batch) if len(batch) or self._writer else NO_PROBLEMS
        left = {OUT: batch.take(problems.sound_rows(len(batch))) if problems else batch}
        self.meter.see(
            [batch], left | ({REJECTS: rejected_rows(self.planned.name, batch, problems)} if problems else {})
        )
        passed = {"withheld" if self.planned.withheld else "out": len(batch) - len(problems)}
        self.meter.record({"in": len(batch), "rejected": len(problems), **passed}, time.perf_counter() - began)

    def _deliver(self, writer: Writer, batch: Batch) -> Problems:
        return writer.write(batch)

    def _write(self, batch: Batch) -> Problems:
        try:
            self._writer = self._writer or self._open(batch.definition)
            return self._deliver(self._writer, batch)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it fails this output, and no other
            # The next batch is tried all the same: a full disk may have room again.
            _log.debug("%s raised", self.planned.name, exc_info=True)
            self.meter.fail(describe(error))
            return Problems.where(np.ones(len(batch), bool), describe(error))

    def _open(self, definition: Definition) -> Writer:
        if self.planned.withheld:
            self.meter.notify("this is a replay, so nothing is sent. See withheld(), and start with send=True to send.")
            return _Showing(self._output, self.meter)
        return self._output.open(Opening(definition, self.planned.supply, self._midway, self.meter.notify))


class _Showing(Writer):
    def __init__(self, output: Output, meter: Meter) -> None:
        self._output, self._meter = output, meter

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            self._meter.withheld.extend(self._output.show(batch))
        return NO_PROBLEMS
