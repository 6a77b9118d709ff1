"""Give records their times and their places, and hand them on in parts."""

import time
from typing import TYPE_CHECKING

import numpy as np

from geostreamz.contracts.element import OUT, REJECTS
from geostreamz.contracts.input import Input
from geostreamz.contracts.rejects import REJECT, refused_records
from geostreamz.events.batch import (
    CLOCK,
    NO_TIME,
    RECEIVED,
    REMOVAL,
    SEQ,
    SOURCE,
    TIME,
    Batch,
    Integers,
    as_microseconds,
)
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.ticks import Ports
from geostreamz.storage.record_table import to_record_table

if TYPE_CHECKING:
    from geostreamz.runtime.sources.recorder import Recorder

from geostreamz.events.batch import wall_clock
from geostreamz.events.definition import UNKNOWN


def no_records(definition: Definition | None, clock: int) -> Ports:
    """Return what a quiet input gives."""
    ports = {port: Batch.empty(each or UNKNOWN, clock) for port, each in ports_of(definition).items()}
    return {**ports, REJECTS: Batch.empty(REJECT, clock)}


def ports_of(definition: Definition | None) -> dict[str, Definition | None]:
    """Return the ports by which an input's rows leave: one, or one for each of several definitions."""
    return (
        {each.name: each for each in definition.members}
        if isinstance(definition, CombinedDefinition)
        else {OUT: definition}
    )


class StampedRecords:
    """Records of one input, rows and rejects alike, each with its clock."""

    def __init__(
        self,
        parsed: TypedRecords,
        definition: Definition,
        *,
        clock: int,
        received: Integers | None = None,
        heard: Integers | None = None,
    ) -> None:
        """`clock` is the input's clock before them. A live input's clock follows `heard`, not the event times."""
        self.parsed, self.definition = parsed, definition
        refused = np.array([each.position for each in parsed.refused], np.int64)
        self._reject_places = np.searchsorted(parsed.positions, refused) + np.arange(len(refused))
        rows = np.delete(np.arange(len(parsed)), self._reject_places) if len(refused) else slice(None)
        self._stamps = stamps = np.empty((5, len(parsed)), np.int64)
        self._live = received is not None
        if received is not None:
            stamps[RECEIVED] = received
        if len(refused) or not definition.time:
            stamps[TIME] = NO_TIME if received is None else received
        if definition.time:
            stamps[TIME, rows] = as_microseconds(parsed.data[definition.time])
        clocks = stamps[TIME] if heard is None else heard
        # Looking is quicker than mending.
        np.maximum(
            np.maximum.accumulate(clocks) if (clocks[1:] < clocks[:-1]).any() else clocks, clock, out=stamps[CLOCK]
        )
        self._taken = self.rows_taken = 0

    def __len__(self) -> int:
        return len(self.parsed) - self._taken

    @property
    def clocks(self) -> Integers:
        """The clock at each record that is left."""
        return self._stamps[CLOCK, self._taken :]

    @property
    def position(self) -> int:
        """The position of the last record taken, be it a row or a reject, or 0."""
        return max(int(self.parsed.positions[self.rows_taken - 1]) if self.rows_taken else 0, self.last_refused)

    @property
    def last_refused(self) -> int:
        """The position of the last reject taken, or 0."""
        rejects = self._taken - self.rows_taken
        return self.parsed.refused[rejects - 1].position if rejects else 0

    def take(
        self, count: int, *, source: int, seq: int, end: int, meter: Meter, recorder: "Recorder | None" = None
    ) -> Ports:
        """Hand on the next `count` records, and count and record them."""
        began = time.perf_counter()
        start, stop = self._taken, self._taken + count
        stamps = self._stamps[:, start:stop]
        if not self._live:  # a stored record is received when its turn comes, not when it is read ahead
            stamps[RECEIVED] = wall_clock()
        stamps[SOURCE], stamps[SEQ] = source, np.arange(seq, seq + count)
        first, last = np.searchsorted(self._reject_places, [start, stop]) if self.parsed.refused else (0, 0)
        rejects, refused = Batch.empty(REJECT, end), self.parsed.refused[first:last]
        own, element = slice(self.rows_taken, self.rows_taken + count - (last - first)), meter.logical.element
        if isinstance(element, Input) and (removals := element.removals(self.parsed.data[own])):
            stamps[RECEIVED, np.delete(np.arange(count), self._reject_places[first:last] - start)[removals]] += REMOVAL
        if recorder:
            taken = TypedRecords(self.parsed.data[own], self.parsed.positions[own], refused)
            recorder.keep(to_record_table(taken, stamps[CLOCK], stamps[RECEIVED]), self.definition)
        if last > first:
            places = self._reject_places[first:last] - start
            rejects = refused_records(meter.logical.name, refused, stamps[:, places], end)
            stamps = np.delete(stamps, places, axis=1)
        rows = Batch(self.definition, self.parsed.data.slice(self.rows_taken, stamps.shape[1]), stamps, end)
        self._taken, self.rows_taken = stop, self.rows_taken + len(rows)
        for notice in self.parsed.notices:
            meter.notify(notice)
        ports = self.definition.split(rows) if isinstance(self.definition, CombinedDefinition) else {OUT: rows}
        ports[REJECTS] = rejects
        meter.see((), ports, [each.values for each in refused])
        meter.record({"in": count, "rejected": len(rejects), "out": len(rows)}, time.perf_counter() - began)
        return ports
