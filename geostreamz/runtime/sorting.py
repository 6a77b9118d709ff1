"""Put stored records in the order of their times, in bounded memory."""

import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import NO_TIME, Integers, as_microseconds
from geostreamz.formats.parsed import Parsed

RUN_BYTES = 64 << 20
"""This much is sorted in memory at once."""
_PIECE_ROWS = 4096
_PIECES_IN_A_CHUNK = 16


def is_in_order(chunks: Iterable[Parsed], time: str, check: Callable[[], None]) -> bool:
    """Tell whether no row is earlier than the one before it. `check` raises to give up."""
    newest = NO_TIME
    for chunk in chunks:
        check()
        times = np.append(newest, as_microseconds(chunk.data[time]))
        if (times[1:] < times[:-1]).any():
            return False
        newest = times[-1]
    return True


def sorted_by_time(chunks: Iterable[Parsed], time: str, check: Callable[[], None]) -> Generator[Parsed]:
    """Yield the refused records, then the rows by time. Rows with one time keep their order."""
    with ExitStack() as files:
        runs: list[Iterator[Parsed]] = []
        held: list[Parsed] = []
        held_bytes = total = 0
        for chunk in chunks:
            check()
            if chunk.refused or chunk.notices:
                yield replace(chunk, data=chunk.data.slice(0, 0), positions=chunk.positions[:0], progress=0.0)
            held.append(Parsed(chunk.data, chunk.positions))
            held_bytes += chunk.data.nbytes
            total += chunk.data.num_rows
            if held_bytes >= RUN_BYTES:
                runs.append(_spilled(_sorted(held, time), files.enter_context(tempfile.TemporaryFile())))
                held, held_bytes = [], 0
        if held:
            runs.append(_pieces(_sorted(held, time), _PIECE_ROWS * _PIECES_IN_A_CHUNK))
        done = 0
        for chunk in _merged(runs, time):
            done += len(chunk)
            yield replace(chunk, progress=done / total)


def _sorted(chunks: list[Parsed], time: str) -> Parsed:
    """Sort chunks that stand in the file's order."""
    data = pa.concat_batches([chunk.data for chunk in chunks])
    order = np.argsort(as_microseconds(data[time]), kind="stable")
    return Parsed(data.take(order), np.concatenate([chunk.positions for chunk in chunks])[order])


def _part(chunk: Parsed, start: int, stop: int) -> Parsed:
    return Parsed(chunk.data[start:stop], chunk.positions[start:stop])


def _pieces(run: Parsed, rows: int) -> Iterator[Parsed]:
    return (_part(run, start, start + rows) for start in range(0, len(run), rows))


def _spilled(run: Parsed, file: IO[bytes]) -> Iterator[Parsed]:
    last = run.data.num_columns
    with pa.ipc.new_stream(file, run.data.schema.append(pa.field("", pa.int64()))) as writer:
        for piece in _pieces(run, _PIECE_ROWS):
            writer.write_batch(piece.data.append_column("", pa.array(piece.positions)))
    file.seek(0)
    return (Parsed(data.remove_column(last), data.column(last).to_numpy()) for data in pa.ipc.open_stream(file))


def _merged(runs: list[Iterator[Parsed]], time: str) -> Iterator[Parsed]:
    """Merge sorted runs. Each round takes all up to the end of the piece that ends first."""
    heads = {number: head for number, run in enumerate(runs) if (head := next(run, None))}
    while heads:
        times: dict[int, Integers] = {number: as_microseconds(head.data[time]) for number, head in heads.items()}
        limit, leader = min((each[-1], number) for number, each in times.items())
        taken = []
        for number, head in list(heads.items()):
            cut = int(np.searchsorted(times[number], limit, "right" if number <= leader else "left"))
            taken.append(_part(head, 0, cut))
            if rest := _part(head, cut, len(head)) or next(runs[number], None):
                heads[number] = rest
            else:
                del heads[number]
        yield _sorted(taken, time) if len(taken) > 1 else taken[0]
