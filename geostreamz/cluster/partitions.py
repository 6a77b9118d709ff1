"""How rows are dealt into partitions, sent between processes, and put in their one order again."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.compiled import compiled
from geostreamz.events.batch import AFTER_ALL, SOURCE, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.keys import offsets_and_text
from geostreamz.runtime.ticks import GivenPorts, Ports
from geostreamz.steps.base.grouping import in_order, key_text

PARTITIONS = 4096
"""A key is always in the same partition. Of so many workers, the Nth holds every partition that leaves N over."""
_Item = TypeVar("_Item")

Holders: TypeAlias = NDArray[np.int16]
"""The number of the worker that holds each row's partition."""
PackedPorts: TypeAlias = tuple[int, Mapping[str, tuple[pa.Buffer, Integers]]]
"""The clock after some ports' rows, and those rows without their definitions, which both sides have."""


def _holder_loop(offsets: Integers, text: NDArray[np.uint8], of_partition: Holders, holders: Holders) -> None:
    for row in range(len(holders)):
        value = np.uint64(0xCBF29CE484222325)  # FNV-1a, and a last multiplication that mixes its high bits
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):  # unsigned, for speed
            value = (value ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        holders[row] = of_partition[value >> np.uint64(52)]


def holders_of(keys: pa.Array, count: int) -> Holders:
    """Return which of so many workers holds each key, given as text."""
    holders = np.empty(len(keys), np.int16)
    if len(keys):
        offsets, text = offsets_and_text(keys.fill_null("") if keys.null_count else keys)
        text.flags.writeable = False  # or the loop would be compiled for both kinds
        compiled(_holder_loop)(offsets, text, np.arange(PARTITIONS, dtype=np.int16) % np.int16(count), holders)
    return holders


def dealt_to(data: pa.RecordBatch, fields: Sequence[str], places: Integers, count: int) -> Holders:
    """Return the worker of each row by its key or, with no `fields`, by its place."""
    return holders_of(key_text(data, fields), count) if fields else (places % count).astype(np.int16)


def rows_of_each(holders: Holders, count: int) -> list[Integers]:
    """Return each worker's rows, in their order."""
    if count <= 2:
        return [np.flatnonzero(holders == number) for number in range(count)]
    order, cuts = np.argsort(holders, kind="stable"), np.cumsum(np.bincount(holders, minlength=count))
    return [order[start:stop] for start, stop in pairwise([0, *cuts])]


def split(batch: Batch, holders: Holders, count: int) -> list[Batch]:
    """Return each worker's share of a batch."""
    return [batch if len(rows) == len(batch) else batch.take(rows) for rows in rows_of_each(holders, count)]


def gathered(batches: Sequence[Batch], tie_key: Sequence[str]) -> Batch:
    """Return as one what several workers gave for one tick. Each one's rows keep their order.

    Timers' rows of one moment go by their time, and then by `tie_key` or else the track id, as a step gives them.
    """
    filled, rows = [batch for batch in batches if len(batch)], Batch.concat(batches)
    if len(filled) < 2:
        return rows
    order, definition = rows.order(), rows.definition
    if len(timed := np.flatnonzero(rows.seq[order] == AFTER_ALL)) > 1:
        has_key = tie_key and all(name in definition for name in tie_key)
        key = tie_key if has_key else [definition.track_id] if definition.track_id else []
        own = rows.take(places := order[timed])
        places = places[in_order(own.clock, own.stamps[SOURCE], own.time, *(own[name] for name in key))]
        senders = np.searchsorted(np.cumsum(list(map(len, filled))), places, "right")
        order[timed[np.argsort(senders, kind="stable")]] = np.sort(places)
    return rows.take(order)


def packed(ports: Ports, end: int) -> PackedPorts:
    """Return ports for sending. Pickling a slice would take the whole of what it is a slice of."""
    return end, {
        port: (batch.data.serialize(), np.ascontiguousarray(batch.stamps))
        for port, batch in ports.items()
        if len(batch)
    }


def unpacked(sent: PackedPorts, definitions: Mapping[str, Definition | None]) -> GivenPorts:
    """Undo `packed`."""
    end, rows = sent
    ports = GivenPorts(definitions, end)
    for port, (data, stamps) in rows.items():
        definition = ports[port].definition
        ports[port] = Batch(
            definition, read_rows(data, definition.arrow_schema), np.require(stamps, None, ["A", "W"]), end
        )
    return ports


def read_rows(data: pa.Buffer, schema: pa.Schema) -> pa.RecordBatch:
    """Return serialized rows. They may have come at any address, and compiled loops need theirs aligned."""
    return pa.ipc.read_record_batch(pa.py_buffer(data.to_pybytes()) if data.address % 8 else data, schema)


class Inbox(Generic[_Item]):
    """The items that have come from each of several senders, which all send one for each tick."""

    def __init__(self, senders: int) -> None:
        self._queues: list[deque[_Item]] = [deque() for _ in range(senders)]

    def add(self, sender: int, item: _Item) -> None:
        """Take a sender's next item."""
        self._queues[sender].append(item)

    def take(self) -> list[_Item] | None:
        """Remove the items of the oldest tick, if all have come."""
        return [queue.popleft() for queue in self._queues] if all(self._queues) else None
