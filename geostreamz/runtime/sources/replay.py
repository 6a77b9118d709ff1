"""Read a stored input in the order of its times, pass after pass if it loops."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import StoredInput
from geostreamz.events.batch import NO_TIME, as_dates, as_microseconds, wall_clock
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.decode.sorting import is_in_order, sorted_by_time
from geostreamz.formats.decode.spool import Spool
from geostreamz.formats.parquet import Parquet
from geostreamz.messages import Error


class ReplayStoppedError(Exception):
    """The run stopped while a replay was still sorting."""


@dataclass(frozen=True)
class LastRow:
    """The last row that a replay handed on, and the last reject of the same pass."""

    shift: int = 0
    """How far its pass had moved times forward."""
    time: int = NO_TIME
    """Its time in the source, or 0 if events have none."""
    position: int = 0
    refused: int = 0

    def rows_after(self, chunk: TypedRecords, time: str | None) -> TypedRecords:
        """Return a chunk without the rows up to this one."""
        times = as_microseconds(chunk.data[time]) if time else 0
        keep = (times > self.time) | ((times == self.time) & (chunk.positions > self.position))
        return replace(chunk, data=chunk.data.filter(keep), positions=chunk.positions[keep])


def has_same_times(before: Definition, after: Definition | None) -> bool:
    """Tell whether two definitions read the same time from a record, so that a `LastRow` holds for both."""
    time = before.time
    return after is not None and time == after.time and (not time or before[time] == after[time])


def is_worth_spooling(source: StoredInput) -> bool:
    """Tell whether to decode files once. Parquet gives its times alone for less than keeping its rows would cost."""
    return any(path.suffix.lower() not in Parquet.suffixes for path in source.files)


def shifted(chunk: TypedRecords, time: str | None, by: int) -> TypedRecords:
    """Return rows with their times moved forward, for a later pass of a loop."""
    if not (time and by):
        return chunk
    moved = as_dates(as_microseconds(chunk.data[time]) + by)
    return replace(chunk, data=chunk.data.set_column(chunk.data.schema.get_field_index(time), time, moved))


class Replay:
    """A reader of a stored input's chunks, each with the shift of its pass. Its source's thread owns it."""

    def __init__(
        self,
        source: StoredInput,
        definition: Definition,
        *,
        loops: Callable[[], bool],
        after: LastRow | None,
        refused: set[int],
        chunks: Generator[tuple[TypedRecords, int]] | None = None,
    ) -> None:
        """`refused` gathers the positions that a sorting replay refuses, which it does ahead of all rows.

        `chunks` are handed on as they are, in place of what the source stores.
        """
        self._refused = refused
        self._spool = Spool(source.scan)
        self.given_up = False
        self.passes = 0
        """How many passes it has finished."""
        self._source, self._definition, self._loops = source, definition, loops
        self._chunks = chunks or self._passes(after)

    def next_chunk(self) -> tuple[TypedRecords, int] | None:
        """Read on, and return None at the end."""
        return next(self._chunks, None)

    def close(self) -> None:
        """Close the files."""
        self._chunks.close()
        self._spool.close()

    def _scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        pays = only is None or is_worth_spooling(self._source)
        return (self._spool.scan if pays else self._source.scan)(definition, only=only, latest=latest)

    def _check(self) -> None:
        if self.given_up:
            raise ReplayStoppedError

    def _passes(self, after: LastRow | None) -> Generator[tuple[TypedRecords, int]]:
        time = self._definition.time
        shift = after.shift if after else 0
        while True:
            first = last = None
            for chunk, in_order in self._one_pass():
                if chunk.data.num_rows:
                    times = as_microseconds(chunk.data[time]) if time else [0]
                    first, last = int(times[0]) if first is None else first, int(times[-1])
                if after:
                    chunk = self._past(chunk, after, in_order)
                if not in_order:
                    self._refused.update(reject.position for reject in chunk.refused)
                yield shifted(chunk, time, shift), shift
            if first is None or last is None or not self._loops():
                return
            if self._source.speed and last == first:
                raise Error("all its records have one time, so a loop has no span to pace. Leave out loop or speed.")
            shift, after, self.passes = shift + last - first, None, self.passes + 1

    def _one_pass(self) -> Iterator[tuple[TypedRecords, bool]]:
        source, definition, time = self._source, self._definition, self._definition.time
        latest = wall_clock() + microseconds(source.max_ahead)
        in_order = time is None or is_in_order(self._scan(definition, only=time, latest=latest), time, self._check)
        chunks = self._scan(definition, only=None, latest=latest)
        for chunk in chunks if in_order else sorted_by_time(chunks, definition, self._check):
            yield chunk, in_order

    def _past(self, chunk: TypedRecords, place: LastRow, in_order: bool) -> TypedRecords:
        """Leave out what was handed on before an edit or a restart."""
        if in_order or not self._refused:
            last = max(place.refused, place.position if in_order else 0)
            refused = [reject for reject in chunk.refused if reject.position > last]
        else:
            refused = [reject for reject in chunk.refused if reject.position not in self._refused]
        return replace(place.rows_after(chunk, self._definition.time), refused=refused)
