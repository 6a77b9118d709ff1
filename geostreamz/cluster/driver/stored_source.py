"""The source of an archive or a history that workers read."""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from geostreamz.cluster.calls import WorkerError
from geostreamz.cluster.driver import shuffle
from geostreamz.cluster.driver.assignment import Assignment, first_error
from geostreamz.cluster.driver.dealing import ChunkOrigin
from geostreamz.cluster.messages import PieceReading, PieceSurvey
from geostreamz.cluster.worker.handler import give_piece
from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import StoredInput
from geostreamz.events.batch import Integers, as_microseconds, wall_clock
from geostreamz.loop_thread import ignore_outcome
from geostreamz.messages import Error, describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.sources.remote import ChunkStamps, RemoteChunk, RemotePorts
from geostreamz.runtime.sources.replay import LastRow
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.ticks import Ports

_CHUNKS_AHEAD, _ROWS_AHEAD = 40, 1_000_000  # for each worker
_CHUNK_ROWS = 500_000
_MOST_SHUFFLED_RECORDS = 20_000_000  # of one piece, which a worker must hold whole
_FIRST_CHUNKS = 5
_LOOK_SECONDS = 0.01


class _ReadChunk(NamedTuple):
    """A chunk, and where in the pieces it begins."""

    chunk: RemoteChunk
    piece: int
    start: int


class RemoteStoredSource(StoredSource):
    """The source of a stored input whose pieces workers read and deal out. It only gives each chunk its turn.

    They first survey the pieces. If those are not in the order of time, Dask's shuffle makes others that are. Where
    workers cannot go on, the driver reads the rest as any stored input.
    """

    unread = _chunks_taken = 0
    _next: _ReadChunk | None
    _pieces: Sequence[StoredInput]
    _surveys: dict[int, PieceSurvey]
    _before: list[int]  # the records before each piece
    _sorted: Sequence[Any]  # the futures of the pieces that take their place, if they are not in order
    _cursor: tuple[int, int] | None  # the piece, and the records of it that have been handed on
    _changed: "asyncio.Future[None]"
    _taken: asyncio.Event

    def __init__(self, node: PhysicalNode, meter: Meter, saved: Mapping[str, Any] | None, signature: Any) -> None:
        self._is_remote, self._may_have_ended = True, False
        self._task: asyncio.Task[Any] | None = None
        super().__init__(node, meter, saved, signature)

    @property
    def clocks(self) -> Integers | None:
        """A chunk stands as its last record, since it is handed on whole."""
        if not self._is_remote:
            return super().clocks
        if not self._next:
            return None
        time, newest = self.definition.time, self._next.chunk.newest
        return np.array([max(self.clock, as_microseconds(newest[time])[-1]) if time and len(newest) else self.clock])

    @property
    def is_behind(self) -> bool:
        """Whether workers have more of it to read."""
        return self._is_remote and not self.ended

    def follow_plan(self, *, is_alone: bool) -> bool:
        """Tell whether workers are to read it under a new plan."""
        if not is_alone:
            self._read_here("its flow meets that of another input.")
        self._check_pace()
        return self.is_behind

    def poll(self) -> "asyncio.Future[Any] | None":
        self._check_pace()
        if not self._is_remote:
            return super().poll()
        if self._next or self.ended:
            return None
        if self._may_have_ended:
            self.ended, self.meter.progress = True, 1.0
            self.meter.end()
            return None
        if self._changed.done():
            self._changed = asyncio.get_running_loop().create_future()
        return self._changed

    def take(self, count: int, *, source: int, end: int) -> Ports:
        if not (self._is_remote and count and self._next):
            return super().take(count, source=source, end=end)
        (chunk, piece, start), self._next, place = self._next, None, self._place or LastRow()
        before = 0 if self._sorted else self._before[piece]
        stamps, self._cursor = ChunkStamps(source, self.seq, self.clock), (piece, start + len(chunk))
        self.meter.clock = self.clock = max(self.clock, end)
        (ports := RemotePorts(self.definition, self.clock)).add(chunk, stamps, before, self.meter)
        if chunk.rows:
            time = chunk.newest[self.definition.time][-1].value if self.definition.time else 0
            place = replace(place, time=time, position=before + chunk.last_position)
        self._place = replace(place, refused=before + chunk.refused[-1].position) if chunk.refused else place
        self.seq, self.position = self.seq + len(chunk), max(self._place.position, self._place.refused)
        self.meter.progress = min(self.seq / max(self._before[-1], 1), 1.0)
        self._chunks_taken += 1
        self._note_taken()
        return ports

    async def read_on(self, assignment: Assignment, rows_of_a_tick: Callable[[], int]) -> None:
        """Do as `ChunkReader.read_on`."""
        self._next = None
        while self._is_remote and not (self.ended or self._may_have_ended):
            self._task = asyncio.create_task(self._read_all(assignment, rows_of_a_tick))
            ignore_outcome(self._task)  # it may fail as this is cancelled, when a worker is lost
            try:
                await asyncio.wait([self._task])
            finally:
                self._task.cancel()
            if not self._task.cancelled() and (fault := self._task.exception()):
                if not isinstance(error := first_error(fault), Error | OSError):
                    raise error
                self._read_here(f"they cannot: {describe(error)}")

    def _begin(self) -> None:
        if not self._is_remote:
            super()._begin()
            return
        self._next, self._pieces, self._surveys, self._before, self._sorted, self._cursor = None, (), {}, [0], (), None
        self._changed, self._taken = asyncio.get_running_loop().create_future(), asyncio.Event()
        self._latest, self._may_have_ended = wall_clock() + microseconds(self.element.max_ahead), False

    def _give_up(self) -> None:
        if not self._is_remote:
            super()._give_up()
        elif self._task:
            self._task.cancel()

    def _check_pace(self) -> None:
        if self.meter.speed or self.element.loop or self.element.record:
            self._read_here("it is paced, looped or recorded.")

    def _read_here(self, reason: str) -> None:
        if self._is_remote:
            self._give_up()
            self._is_remote = False
            self._begin()
            self._tell_scheduler()
            if not self.ended:
                self.meter.notify(f"the driver reads it, and not the workers, because {reason}")

    def _note_taken(self) -> None:
        self._taken.set()
        self._taken = asyncio.Event()

    def _tell_scheduler(self) -> None:
        if not self._changed.done():
            self._changed.set_result(None)

    async def _read_all(self, assignment: Assignment, rows_of_a_tick: Callable[[], int]) -> None:
        readers = await self._survey(assignment) if self._cursor is None else {}
        assert self._cursor is not None
        (first, start), count = self._cursor, len(assignment)
        numbers = range(first, len(self._sorted or self._pieces))
        readers = {number: readers.get(number, number % count) for number in numbers}
        queues = [asyncio.Queue[_ReadChunk | None]() for _ in range(count)]

        async def read_ahead(worker: int) -> None:
            for number in (number for number in numbers if readers[number] == worker):
                reading = await self._reading_of(assignment, worker, number, start if number == first else 0, 0)
                while True:
                    while queues[worker].qsize() >= self._chunks_ahead(most := min(rows_of_a_tick(), _CHUNK_ROWS)):
                        await self._taken.wait()
                    name, reading = uuid.uuid4().hex, reading._replace(most=most)
                    if (chunk := await assignment.call(worker, "read", self.meter.logical.name, name, reading)) is None:
                        break
                    again = partial(
                        self._reread, (self._sorted or self._pieces)[number], reading._replace(most=len(chunk))
                    )
                    origin = ChunkOrigin(assignment.name, again)
                    queues[worker].put_nowait(_ReadChunk(replace(chunk, origin=origin), number, reading.start))
                    reading = reading._replace(start=reading.start + len(chunk))
                queues[worker].put_nowait(None)

        async with asyncio.TaskGroup() as group:
            for worker in range(count):
                group.create_task(read_ahead(worker))
            for number in numbers:
                while read := await queues[readers[number]].get():
                    self._next = read
                    self._tell_scheduler()
                    await self._taken.wait()
                self._note_taken()
        self._may_have_ended = True
        self._tell_scheduler()

    def _chunks_ahead(self, rows: int) -> int:
        """Return how many chunks a worker may read ahead. The first are small, since no row's cost is known yet."""
        return min(_CHUNKS_AHEAD, max(_ROWS_AHEAD // rows, 2)) if self._chunks_taken > _FIRST_CHUNKS else 1

    async def _survey(self, assignment: Assignment) -> dict[int, int]:
        """Learn the order of the records, and where to go on. Return which worker has read each piece."""
        self._pieces = self._pieces or await asyncio.to_thread(self.element.pieces)
        left, readers = (
            deque(number for number in range(len(self._pieces)) if number not in self._surveys),
            dict[int, int](),
        )

        async def survey(worker: int) -> None:
            while left:
                readers[number := left.popleft()] = worker
                given = self.meter.logical.name, number, self._pieces[number], self._latest
                self._surveys[number] = found = await assignment.call(worker, "survey", *given)
                assignment.pool.busy_seconds += found.seconds
                self.meter.record({}, found.seconds)

        async with asyncio.TaskGroup() as group:
            for worker in range(len(assignment)):
                group.create_task(survey(worker))
        surveys = [survey for _, survey in sorted(self._surveys.items())]
        self._before = np.cumsum([0, *(survey.records for survey in surveys)]).tolist()
        if any(survey.has_repeated_times for survey in surveys):
            raise Error("some local times come twice, and only all the records together can tell which is meant.")
        spans = [survey.times for survey in surveys if len(survey.times)]
        passed = max(self._place.position, self._place.refused) if self._place else 0
        is_in_order = all(own.is_in_order for own in surveys) and all(
            one[-1] <= other[0] for one, other in pairwise(spans)
        )
        if is_in_order and passed == self.seq:  # or the run before has sorted them, and so gave all rejects first
            piece = min(int(np.searchsorted(self._before, passed, "right")) - 1, len(surveys))
            self._cursor = piece, passed - self._before[piece]
            return readers
        if max(survey.records for survey in surveys) > _MOST_SHUFFLED_RECORDS:
            raise Error(f"it is not in the order of time, and a file has over {_MOST_SHUFFLED_RECORDS:,} records.")
        given = self._pieces, surveys, self.definition, self._latest, self._place, len(assignment)
        self._sorted, self._cursor = (
            await asyncio.to_thread(shuffle.sorted_pieces, assignment.pool.client, *given),
            (0, 0),
        )
        return {}

    async def _reading_of(
        self, assignment: Assignment, worker: int, number: int, start: int, most: int
    ) -> PieceReading:
        piece = await self._on_worker(assignment, worker, (self._sorted or self._pieces)[number])
        return PieceReading(number, piece, self._latest, start, most)

    async def _reread(self, piece: Any, reading: PieceReading, assignment: Assignment) -> tuple[int, PieceReading]:
        worker = reading.number % len(assignment)
        return worker, reading._replace(piece=await self._on_worker(assignment, worker, piece))

    async def _on_worker(self, assignment: Assignment, worker: int, piece: Any) -> StoredInput | str:
        """Return a piece as a worker can read it. Dask first brings it one that its shuffle has made."""
        if isinstance(piece, StoredInput):
            return piece
        name, pool = uuid.uuid4().hex, assignment.pool
        given = assignment.name, self.meter.logical.name, name, piece
        future = pool.client.submit(give_piece, *given, pure=False, workers=[assignment.workers[worker]])
        while not future.done():
            await asyncio.sleep(_LOOK_SECONDS)
            pool.busy_seconds += _LOOK_SECONDS * (not piece.done())
        if future.status != "finished":
            raise WorkerError(
                describe(
                    await asyncio.to_thread(future.exception)
                    if future.status == "error"
                    else Error("its sorting was given up.")
                )
            )
        return name
