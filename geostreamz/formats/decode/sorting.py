"""Put records in the order of their times: those of a message in memory, and those of a file in bounded memory."""

import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import NO_TIME, Integers, as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RejectedRecord, TypedRecords, by_position
from geostreamz.formats.decode.repeated_hour import RepeatedHours

RUN_BYTES = 64 << 20
"""This much is sorted in memory at once."""
PIECE_ROWS = 4096
_PIECES_IN_A_CHUNK = 16


def positions_by_time(parsed: TypedRecords, time: str | None, message_ends: Integers, first: int) -> Integers | None:
    """Return the position that each record has once the rows of each message are in order, or None if they are.

    The records are numbered from `first`. Rows with one time keep their order, and rejects keep their positions.
    """
    if time is None:
        return None
    times = as_microseconds(parsed.data[time])
    falls = np.flatnonzero(times[1:] < times[:-1])
    before, after = (np.searchsorted(message_ends, parsed.positions[rows]) for rows in (falls, falls + 1))
    if not (before == after).any():
        return None
    order = np.lexsort([times, np.searchsorted(message_ends, parsed.positions)])
    positions = np.arange(first, first + len(parsed))
    positions[parsed.positions[order] - first] = parsed.positions
    return positions


def at_positions(parsed: TypedRecords, positions: Integers, first: int) -> TypedRecords:
    """Return records that are numbered from `first`, each moved to its new position."""
    order = np.argsort(moved := positions[parsed.positions - first])
    refused = [replace(reject, position=int(positions[reject.position - first])) for reject in parsed.refused]
    return replace(parsed, data=parsed.data.take(order), positions=moved[order], refused=by_position(refused))


def is_in_order(chunks: Iterable[TypedRecords], time: str, check: Callable[[], None]) -> bool:
    """Tell whether no row is earlier than the one before it, or has a time to settle. `check` raises to give up."""
    newest = NO_TIME
    for chunk in chunks:
        check()
        times = as_microseconds(chunk.data[time])
        falls = (times[:1] < newest).any() or (times[1:] < times[:-1]).any()
        if falls or any(reject.repeated for reject in chunk.refused):
            return False
        newest = times[-1] if len(times) else newest
    return True


def sorted_by_time(
    chunks: Iterable[TypedRecords], definition: Definition, check: Callable[[], None]
) -> Generator[TypedRecords]:
    """Yield the refused records, then the rows by time. Rows with one time keep their order."""
    nothing = TypedRecords(definition.no_rows, np.empty(0, np.int64), progress=0.0)
    with Sorter(definition) as sorter:
        for chunk in chunks:
            check()
            if (refused := sorter.add(chunk)) or chunk.notices:
                yield replace(nothing, refused=refused, notices=chunk.notices)
        unsettled, rows = sorter.finish()
        if unsettled:
            yield replace(nothing, refused=unsettled)
        yield from rows


class Sorter(ExitStack):
    """An external sort of rows that are added in the order of their positions. Closing it removes its files."""

    def __init__(self, definition: Definition) -> None:
        super().__init__()
        self._time, self._hours = str(definition.time), RepeatedHours(definition)
        self._runs: list[Iterator[TypedRecords]] = []
        self._held: list[TypedRecords] = []
        self._held_bytes = self._total = 0
        self._newest: int | None = NO_TIME  # None once a row has been out of order

    def add(self, chunk: TypedRecords) -> list[RejectedRecord]:
        """Keep the rows, and return the records that are refused whatever comes later."""
        chunk = self._hours.without_repeated(chunk)
        if self._newest is not None:
            times = np.append(self._newest, as_microseconds(chunk.data[self._time]))
            self._newest = None if (times[1:] < times[:-1]).any() else int(times[-1])
        self._held.append(TypedRecords(chunk.data, chunk.positions))
        self._held_bytes += chunk.data.nbytes
        self._total += chunk.data.num_rows
        if self._held_bytes >= RUN_BYTES:
            file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._runs.append(_spilled(self._run(PIECE_ROWS), self._held[0].data.schema, file))
            self._held, self._held_bytes = [], 0
        return list(chunk.refused)

    def finish(self) -> tuple[list[RejectedRecord], Iterator[TypedRecords]]:
        """Return the records whose repeated times nothing has settled, and all the rows by time."""
        rows = PIECE_ROWS * _PIECES_IN_A_CHUNK
        runs, settled = [*self._runs, self._run(rows)], self._hours.settled()
        self._total += len(settled.positions)
        if self._newest is not None:
            runs = [chain.from_iterable(runs)]
        if len(settled.positions):
            runs.append(_pieces(_sorted([settled], self._time), rows))
        return list(settled.refused), self._with_progress(_merged(runs, self._time))

    def _run(self, rows: int) -> Iterator[TypedRecords]:
        """Return what is held, sorted, in pieces of at most so many rows."""
        if self._newest is not None:
            return chain.from_iterable(_pieces(chunk, rows) for chunk in self._held)
        return _pieces(_sorted(self._held, self._time), rows) if self._held else iter(())

    def _with_progress(self, chunks: Iterator[TypedRecords]) -> Iterator[TypedRecords]:
        done = 0
        for chunk in chunks:
            done += len(chunk)
            yield replace(chunk, progress=done / self._total)


def _sorted(chunks: list[TypedRecords], time: str) -> TypedRecords:
    """Sort chunks that stand in the file's order."""
    data = pa.concat_batches([chunk.data for chunk in chunks])
    order = np.argsort(as_microseconds(data[time]), kind="stable")
    return TypedRecords(data.take(order), np.concatenate([chunk.positions for chunk in chunks])[order])


def _part(chunk: TypedRecords, start: int, stop: int) -> TypedRecords:
    return TypedRecords(chunk.data[start:stop], chunk.positions[start:stop])


def _pieces(run: TypedRecords, rows: int) -> Iterator[TypedRecords]:
    return (_part(run, start, start + rows) for start in range(0, len(run), rows))


def _spilled(pieces: Iterator[TypedRecords], schema: pa.Schema, file: IO[bytes]) -> Iterator[TypedRecords]:
    last = len(schema)
    with pa.ipc.new_stream(file, schema.append(pa.field("", pa.int64()))) as writer:
        for piece in pieces:
            writer.write_batch(piece.data.append_column("", pa.array(piece.positions)))
    file.seek(0)
    return (TypedRecords(data.remove_column(last), data.column(last).to_numpy()) for data in pa.ipc.open_stream(file))


def _merged(runs: list[Iterator[TypedRecords]], time: str) -> Iterator[TypedRecords]:
    """Merge sorted runs. Each round takes all up to the end of the piece that ends first."""
    heads = {number: head for number, run in enumerate(runs) if (head := next(run, None))}
    while heads:
        times: dict[int, Integers] = {number: as_microseconds(head.data[time]) for number, head in heads.items()}
        limit, leader = min((own[-1], number) for number, own in times.items())
        taken = []
        for number, head in list(heads.items()):
            cut = int(np.searchsorted(times[number], limit, "right" if number <= leader else "left"))
            taken.append(_part(head, 0, cut))
            if rest := _part(head, cut, len(head)) or next(runs[number], None):
                heads[number] = rest
            else:
                del heads[number]
        yield _sorted(taken, time) if len(taken) > 1 else taken[0]
