"""A worker's reading of an input: it types some records, deals their rows out, and tells the driver only a summary."""

import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from geostreamz.cluster.messages import PieceReading, PieceSurvey, Reading, Rereading
from geostreamz.cluster.partitions import dealt_to, read_rows, rows_of_each
from geostreamz.cluster.worker.exchanges import Peers
from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.batch import NO_TIME, Integers, as_microseconds
from geostreamz.events.columns import taken
from geostreamz.events.definition import Definition
from geostreamz.formats.decode import spool
from geostreamz.formats.decode.chunks import TypedRecords, interleaved
from geostreamz.messages import Error
from geostreamz.runtime.sources.remote import RemoteChunk
from geostreamz.runtime.sources.replay import is_worth_spooling
from geostreamz.runtime.sources.rereading import RetryingRereader
from geostreamz.runtime.sources.stamping import row_places

SAMPLED_EVERY = 1_000
"""A survey has the time of one row in so many."""


class InputReader:
    """The reader of one input on one worker. One thread at a time may `survey` or `read`, and any may `deal`."""

    def __init__(self, name: str, definition: Definition, key: Sequence[str], peers: Peers) -> None:
        self.definition = definition
        self.given: dict[str, TypedRecords] = {}
        """The pieces that Dask's shuffle has made, by name."""
        self.shares: dict[str, tuple[pa.RecordBatch, Integers]] = {}
        """By chunk, this worker's rows and their places among its records. The pipeline's loop owns it."""
        self.given_up = threading.Event()
        self._name, self._key, self._peers = name, key, peers
        self._spools: dict[int, tuple[spool.Spool, int]] = {}
        self._scans: dict[tuple[int, int], tuple[Iterator[TypedRecords], TypedRecords | None]] = {}
        self._rereader = RetryingRereader(self._wait)

    def survey(self, number: int, piece: StoredInput, latest: int) -> PieceSurvey:
        """Read the times of a piece. Its rows are kept on the disk for `read`, if that pays and there is room."""
        began, field, scan, size = time.perf_counter(), self.definition.time, piece.scan, 0
        if is_worth_spooling(piece) and sum(kept for _, kept in self._spools.values()) < spool.MOST_BYTES:
            scan = (kept := spool.Spool(piece.scan)).scan
            self._spools[number] = kept, 0
        records, is_in_order, has_repeated, samples, newest = 0, True, False, [np.empty(0, np.int64)], NO_TIME
        for chunk in scan(self.definition, only=field or next(iter(self.definition.fields)), latest=latest):
            records, size = records + len(chunk), size + chunk.data.nbytes
            has_repeated |= any(reject.repeated for reject in chunk.refused)
            if field and len(times := as_microseconds(chunk.data[field])):
                is_in_order &= bool(newest <= times[0] and (times[1:] >= times[:-1]).all())
                samples.append(times[::SAMPLED_EVERY].copy())
                newest = int(times[-1])
        if number in self._spools:
            self._spools[number] = self._spools[number][0], size
        times = np.concatenate([*samples, [newest]]) if newest != NO_TIME else samples[0]
        return PieceSurvey(records, is_in_order, has_repeated, times, time.perf_counter() - began)

    def read(self, name: str, reading: Reading) -> RemoteChunk | None:
        """Read some records and `deal` them. Return None at the end of a piece."""
        began = time.perf_counter()
        records: TypedRecords | None
        if isinstance(reading, Rereading):
            records = self._rereader.read(pickle.loads(reading.element), reading.place, self.definition)
        else:
            records = self._next_of_piece(reading) if isinstance(reading, PieceReading) else reading
        if records is None:
            return None
        return replace(self.deal(name, records), seconds=time.perf_counter() - began)

    def deal(self, name: str, records: TypedRecords) -> RemoteChunk:
        """Send each worker its share of the rows, under a name, and return their summary."""
        peers, data = self._peers, records.data
        places = row_places(records) if records.refused else np.arange(len(data))
        if peers.count == 1:
            peers.post(0, "take_share", self._name, name, data, places)
        else:
            for worker, rows in enumerate(rows_of_each(dealt_to(data, self._key, places, peers.count), peers.count)):
                share, own = taken(data, pa.array(rows)), (places[rows] if records.refused else rows).astype(np.int32)
                peers.post(
                    worker, "take_share", self._name, name, share if worker == peers.number else share.serialize(), own
                )
        return RemoteChunk.of(name, records, self.definition)

    def take_share(self, name: str, rows: pa.RecordBatch | pa.Buffer, places: Integers) -> None:
        """Keep this worker's share of a chunk until its turn comes."""
        self.shares[name] = (
            read_rows(rows, self.definition.arrow_schema) if isinstance(rows, pa.Buffer) else rows,
            places,
        )

    def close(self) -> None:
        """Close its files and its connections."""
        self._scans.clear()
        for kept, _ in self._spools.values():
            kept.close()
        self._rereader.close()

    def _wait(self, error: Exception, seconds: float) -> None:
        """Wait out an outage of the other system, until the pipeline closes."""
        if not (isinstance(error, LinkError) and error.passing) or self.given_up.wait(seconds):
            raise error

    def _next_of_piece(self, reading: PieceReading) -> TypedRecords | None:
        """A scan is kept open where it has stopped, since the next request mostly goes on from there."""
        number, piece, latest, start, most = reading
        given = self.given.pop(piece, None) if isinstance(piece, str) else None
        if (number, start) in self._scans:
            scan, rest = self._scans.pop((number, start))
        else:
            scan = iter([given]) if given is not None else self._scan(number, piece, latest)
            _, rest = _next_records(scan, None, start, keep=False)
        parts, rest = _next_records(scan, rest, most, keep=True)
        if not parts:
            self._spools.pop(number, None)
            return None
        self._scans[number, start + sum(map(len, parts))] = scan, rest
        return parts[0] if len(parts) == 1 else interleaved(parts)

    def _scan(self, number: int, piece: StoredInput | str, latest: int) -> Iterator[TypedRecords]:
        if isinstance(piece, str):
            raise Error("the worker was not given its sorted rows.")
        scan = self._spools[number][0].scan if number in self._spools else piece.scan
        return scan(self.definition, only=None, latest=latest)


def _next_records(
    scan: Iterator[TypedRecords], rest: TypedRecords | None, count: int, *, keep: bool
) -> tuple[list[TypedRecords], TypedRecords | None]:
    """Return a scan's next records, beginning with the `rest` of a chunk, and what is then left of the last chunk."""
    parts = []
    while count and (chunk := next(scan, None) if rest is None else rest) is not None:
        chunk, rest = _cut(chunk, count) if len(chunk) > count else (chunk, None)
        count -= len(chunk)
        parts += [chunk] * (keep and bool(len(chunk)))
    return parts, rest


def _cut(chunk: TypedRecords, count: int) -> tuple[TypedRecords, TypedRecords]:
    rows = int(np.searchsorted(row_places(chunk), count)) if chunk.refused else count
    head, tail = (
        TypedRecords(chunk.data[own], chunk.positions[own], chunk.refused[rejects], chunk.notices)
        for own, rejects in ((slice(rows), slice(count - rows)), (slice(rows, None), slice(count - rows, None)))
    )
    return head, tail
