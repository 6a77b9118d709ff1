"""Has workers read and type the files of a set, several at once."""

import contextlib
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from geostreamz.cluster import worker_state
from geostreamz.cluster.remote_task import MOST_LOSSES
from geostreamz.cluster.worker_pool import ClusterGoneError, RunEndedError, WorkerCall, WorkerLostError, WorkerPool
from geostreamz.contracts.input import StoredInput
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.messages import Error

BYTES_OF_A_TASK = 16 << 20


class _FileScan(NamedTuple):
    """A request to read one file on a worker."""

    name: str
    piece: StoredInput
    definition: Definition
    only: str | None
    latest: int


def scan_on_workers(
    pool: WorkerPool, pieces: Sequence[StoredInput], definition: Definition, only: str | None, latest: int
) -> Iterator[Iterator[TypedRecords]]:
    """Yield the chunks of each piece in turn, while the next few are being read."""
    name = f"{pool.name}-{uuid.uuid4().hex}"
    waiting = deque(_FileScan(f"{name}-{at}.", piece, definition, only, latest) for at, piece in enumerate(pieces))
    ahead: deque[tuple[_FileScan, WorkerCall]] = deque()
    turns = count()
    try:
        while waiting or ahead:
            workers = pool.wait_for_workers(bool)
            while waiting and len(ahead) <= len(workers):
                scan = waiting.popleft()
                ahead.append((scan, pool.submit(workers[next(turns) % len(workers)], _read, scan, 0)))
            yield _chunks(pool, *ahead[0])
            ahead.popleft()
    finally:
        # A scan that an edit gives up would leave its files open on the workers.
        with contextlib.suppress(RunEndedError, ClusterGoneError):
            for worker in pool.alive if ahead else ():
                pool.fire_and_forget(worker, worker_state.remove_for_good, name)


def _chunks(pool: WorkerPool, scan: _FileScan, call: WorkerCall) -> Iterator[TypedRecords]:
    done = losses = 0
    while True:
        try:
            (chunks, more), _ = pool.result(call)
        except WorkerLostError:
            if (losses := losses + 1) >= MOST_LOSSES:
                raise Error("each worker that was given it died.") from None
            workers = pool.wait_for_workers(bool)
            call = pool.submit(workers[losses % len(workers)], _read, scan, done)
            continue
        done, losses = done + len(chunks), 0
        if more:
            call = pool.submit(call.worker, _read, scan, done)
        yield from chunks
        if not more:
            return


def _read(scan: _FileScan, done: int) -> tuple[list[TypedRecords], bool]:
    """On a worker: read on from the chunk `done`, and tell whether there may be more."""
    try:
        chunks = worker_state.find(f"{scan.name}-{done}-")
    except worker_state.MissingStateError:
        chunks = islice(scan.piece.scan(scan.definition, only=scan.only, latest=scan.latest), done, None)
    worker_state.remove(scan.name)
    taken, size = [], 0
    for chunk in chunks:
        taken.append(chunk)
        size += chunk.data.nbytes + sum(len(refusal.record) for refusal in chunk.refused)
        if size >= BYTES_OF_A_TASK:
            worker_state.keep(f"{scan.name}-{done + len(taken)}-", chunks)
            return taken, True
    return taken, False
