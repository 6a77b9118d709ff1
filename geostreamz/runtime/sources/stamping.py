"""Gives typed records their times and their places, and hands them on as batches."""

import time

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
    wall_clock,
)
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.ticks import GivenPorts, Ports
from geostreamz.storage.record_table import to_record_table


def no_records(definition: Definition | None, clock: int) -> GivenPorts:
    """Return what a quiet input gives."""
    return GivenPorts({**ports_of(definition), REJECTS: REJECT}, clock)


def ports_of(definition: Definition | None) -> dict[str, Definition | None]:
    """Return the ports by which an input's rows leave: one, or one for each of several definitions."""
    if isinstance(definition, CombinedDefinition):
        return {member.name: member for member in definition.members}
    return {OUT: definition}


def stamps_of(
    records: TypedRecords,
    definition: Definition,
    *,
    clock: int,
    received: Integers | None = None,
    arrival_stamps: Integers | None = None,
) -> Integers:
    """Return the times of records that are handed on as they come, rows and rejects alike.

    `clock` is the input's clock before them. It follows `arrival_stamps` if there are any, and else the event times.
    """
    times, clocks = _times_and_clocks(records, definition, clock, received, arrival_stamps)
    return _stamps(times, wall_clock() if received is None else received, clocks)


def _times_and_clocks(
    records: TypedRecords,
    definition: Definition,
    clock: int,
    received: Integers | None,
    arrival_stamps: Integers | None,
) -> tuple[Integers, Integers]:
    """Return each record's time and clock. For rows in order, both are the time column itself."""
    if definition.time and not records.refused:
        times = as_microseconds(records.data[definition.time])
    else:
        times = np.full(len(records), NO_TIME if received is None else received)
        if definition.time:
            times[row_places(records)] = as_microseconds(records.data[definition.time])
    clocks = times if arrival_stamps is None else arrival_stamps
    # Looking is quicker than mending.
    if len(clocks) and (clocks[0] < clock or (len(clocks) > 1 and (clocks[1:] < clocks[:-1]).any())):
        clocks = np.maximum(np.maximum.accumulate(clocks), clock)
    return times, clocks


def _stamps(times: Integers, received: Integers | int, clocks: Integers) -> Integers:
    stamps = np.empty((5, len(times)), np.int64)
    stamps[TIME], stamps[RECEIVED], stamps[CLOCK] = times, received, clocks
    return stamps


def to_batches(
    records: TypedRecords,
    stamps: Integers,
    definition: Definition,
    rank: int,
    seq: int,
    end: int,
    meter: Meter,
    recorder: Recorder | None,
) -> Ports:
    """Return records as the batches of an input's ports, numbered from `seq`. Count them, and record them."""
    began, count, element = time.perf_counter(), stamps.shape[1], meter.logical.element
    stamps[SOURCE], stamps[SEQ] = rank, seq if count == 1 else np.arange(seq, seq + count)
    if isinstance(element, Input) and element.has_removals and (removals := element.removals(records.data)):
        stamps[RECEIVED, row_places(records)[removals]] += REMOVAL
    if recorder:
        recorder.keep(to_record_table(records, stamps[CLOCK], stamps[RECEIVED]), definition)
    ports = no_records(definition, end)
    if records.refused:
        places = reject_places(records)
        ports[REJECTS] = refused_records(meter.logical.name, records.refused, stamps[:, places], end)
        stamps = np.delete(stamps, places, axis=1)
    for notice in records.notices:
        meter.notify(notice)
    rows = Batch(definition, records.data, stamps, end)
    ports.update(definition.split(rows) if isinstance(definition, CombinedDefinition) else {OUT: rows})
    meter.see((), ports, [reject.values for reject in records.refused])
    meter.record({"in": count, "rejected": len(records.refused), "out": len(rows)}, time.perf_counter() - began)
    return ports


def reject_places(records: TypedRecords) -> Integers:
    """Return where each reject stands among the records, from 0."""
    positions = np.array([reject.position for reject in records.refused], np.int64)
    return np.searchsorted(records.positions, positions) + np.arange(len(positions))


def row_places(records: TypedRecords) -> Integers:
    """Return where each row stands among the records, from 0."""
    return np.delete(np.arange(len(records)), reject_places(records))


class StampedRecords:
    """The records that a stored input has read ahead, each with its clock. They are handed on in parts."""

    def __init__(
        self,
        records: TypedRecords,
        definition: Definition,
        *,
        clock: int,
        received: Integers | None = None,
        arrival_stamps: Integers | None = None,
    ) -> None:
        self.records, self.definition, self._received = records, definition, received
        self._times, self._clocks = _times_and_clocks(records, definition, clock, received, arrival_stamps)
        self._reject_places = reject_places(records)
        self._taken = self.rows_taken = 0

    def __len__(self) -> int:
        return len(self.records) - self._taken

    @property
    def clocks(self) -> Integers:
        """The clock at each record that is left."""
        return self._clocks[self._taken :]

    @property
    def position(self) -> int:
        """The position of the last record taken, be it a row or a reject, or 0."""
        return max(int(self.records.positions[self.rows_taken - 1]) if self.rows_taken else 0, self.last_refused)

    @property
    def last_refused(self) -> int:
        """The position of the last reject taken, or 0."""
        rejects = self._taken - self.rows_taken
        return self.records.refused[rejects - 1].position if rejects else 0

    def take(
        self, count: int, *, source: int, seq: int, end: int, meter: Meter, recorder: Recorder | None = None
    ) -> Ports:
        """Hand on the next `count` records."""
        whole, span = self.records, slice(self._taken, self._taken + count)
        # A stored record is received when its turn comes, not when it is read ahead.
        received = wall_clock() if self._received is None else self._received[span]
        stamps = _stamps(self._times[span], received, self._clocks[span])
        first, last = np.searchsorted(self._reject_places, [self._taken, self._taken + count]).tolist()
        rows = slice(self.rows_taken, self.rows_taken + count - (last - first))
        self._taken, self.rows_taken = self._taken + count, rows.stop
        part = TypedRecords(whole.data[rows], whole.positions[rows], whole.refused[first:last], whole.notices)
        return to_batches(part, stamps, self.definition, source, seq, end, meter, recorder)
