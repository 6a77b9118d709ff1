"""The forms that records have on their way to a batch: a chunk as it came, raw columns, and typed records."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Converted
from geostreamz.events.convert.texts import as_json_objects
from geostreamz.events.convert.values import convert, convert_objects
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.events.names import match_names, spellings
from geostreamz.messages import Error, describe, suggest

SAMPLE_SIZE = 10_000
"""How many records inference studies."""

_POSITION = attrgetter("position")
Reading = Callable[[Definition | None], Iterable["RawColumns"]]
Column: TypeAlias = pa.Array | list[Any]


class RepeatedTime(NamedTuple):
    """A record that is sound, but for a local time that comes twice when the clocks go back."""

    passes: tuple[pa.RecordBatch, pa.RecordBatch]
    """It and its neighbours as rows: in the first pass through that hour, and in the second."""
    row: int
    latest: int
    """The latest time that it may hold."""


@dataclass(frozen=True)
class RejectedRecord:
    """A record that did not become a row."""

    position: int
    """Its place among the records read, from 1. Headers and blank lines are not records."""
    record: str
    """The record as it came."""
    reason: str
    values: str | None = None
    """At a live input, if it could be split: its values as they came, by which it can be sent again."""
    repeated: RepeatedTime | None = field(default=None, compare=False, repr=False)


def by_position(*rejects: Iterable[RejectedRecord]) -> list[RejectedRecord]:
    """Return rejects from several places in the order in which they were read."""
    return sorted(chain(*rejects), key=_POSITION)


@dataclass(frozen=True)
class TypedRecords:
    """A run of consecutive records after typing, each of which is a row of `data` or one of `refused`."""

    data: pa.RecordBatch
    positions: Integers
    """Each row's place among the records read, from 1, rising."""
    refused: Sequence[RejectedRecord] = ()
    notices: Sequence[str] = ()
    """Things to tell the user, such as a new field. The same text may come again."""
    progress: float | None = None
    """The share of a file read so far, from 0 to 1."""

    def under(self, fields: Mapping[str, Field]) -> "TypedRecords":
        """Return the same, with the columns and their members given the names of the fields that read them."""
        data = self.data if list(fields) == self.data.schema.names else self.data.rename_columns(list(fields))
        for at, (name, own) in enumerate(fields.items()):
            if own.fields and data.schema.types[at] != own.arrow_type:
                data = data.set_column(at, name, data.column(at).view(own.arrow_type))
        return self if data is self.data else replace(self, data=data)

    def moved(self, by: int) -> "TypedRecords":
        """Return the same, with each position so much higher."""
        refused = [replace(reject, position=reject.position + by) for reject in self.refused] if by else self.refused
        return replace(self, positions=self.positions + by, refused=refused)

    def __len__(self) -> int:
        return len(self.positions) + len(self.refused)

    def between(self, start: int, stop: int) -> "TypedRecords":
        """Return the records whose positions are above `start` and up to `stop`, numbered from 1."""
        first, last = np.searchsorted(self.positions, [start, stop], "right").tolist()
        low, high = (bisect_right(self.refused, at, key=_POSITION) for at in (start, stop))
        data, positions = self.data[first:last], self.positions[first:last]
        return replace(self, data=data, positions=positions, refused=self.refused[low:high]).moved(-start)


@dataclass(frozen=True)
class RawColumns:
    """A run of consecutive records before typing, each of which is a row of `columns` or one of `refused`."""

    columns: Mapping[str, Column]
    """By field where they were read for a definition, else by the source's own names."""
    positions: Integers
    record: Callable[[int], str]
    """Gives the text of a row as it came."""
    kind: Literal["text", "json", "typed"]
    """How much the values say of their types: nothing, what JSON says, or all."""
    refused: Sequence[RejectedRecord] = ()
    unknown: Sequence[str] = ()
    """Names in the source that the definition does not have."""
    geometries: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the source calls geometry, the main one first, each with any CRS that it states."""
    decimal_comma: bool = False
    """Whether the layout suggests that ``1,234`` is a little over one."""
    progress: float | None = None
    stated: Mapping[str, Field] = field(default_factory=dict)
    """The types that the source itself gives to columns, which inference takes as they are."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The column that the source has for each role: ``track_id``, ``time``, ``x``, ``y``, ``z`` or ``geometry``."""
    widths: Mapping[str, int] | None = None
    """If the records name their definitions and were read for none, how many cells those of each name have."""
    message_sizes: Sequence[int] | None = None
    """How many records each message gave, in turn. None if each record came alone."""
    type_later_parts: Callable[[Definition], None] | None = None
    """Tells a reader how the fields are spelt, once that is settled, so that it can parse values as it splits them."""


def convert_raw(column: Column, field: Field) -> Converted:
    """Convert an Arrow array or a list of Python values."""
    return convert_objects(column, field) if isinstance(column, list) else convert(column, field)


def take_raw(column: Column, rows: Integers) -> Column:
    """Return these rows of an Arrow array or a list."""
    return [column[row] for row in rows] if isinstance(column, list) else column.take(rows)


def raw_values(column: Column) -> list[Any]:
    """Return an Arrow array or a list as a list."""
    return column if isinstance(column, list) else column.to_pylist()


def joined_column(parts: Sequence[RawColumns], name: str) -> Column:
    """Return one column of consecutive parts. It is null in a part that lacks it."""
    pieces = [part.columns[name] if name in part.columns else [None] * len(part.positions) for part in parts]
    if len(pieces) == 1:
        return pieces[0]
    arrays = [piece for piece in pieces if isinstance(piece, pa.Array)]
    if len(arrays) == len(pieces) and all(array.type == arrays[0].type for array in arrays):
        return pa.concat_arrays(arrays)
    return list(chain.from_iterable(map(raw_values, pieces)))


def places_in_header(names: Sequence[str], fields: Iterable[str] | None) -> dict[str, int]:
    """Return the place of each field's column, or of every column. A field with no column is an error."""
    wanted = list(names if fields is None else fields)
    found = match_names(wanted, names)
    for name in wanted:
        if name not in found:
            if len(several := spellings(wanted, names)[name]) > 1:
                raise Error(f"the field {name!r} could be any of the columns {several}. Spell it as one of them.")
            others = [other for other in names if other not in found.values()]
            raise Error(f"there is no column {name!r}. {suggest(name, others or names)}")
        if names.count(found[name]) > 1:
            raise Error(f"two columns are named {found[name]!r}. Rename one.")
    return {name: names.index(found[name]) for name in wanted}


def axes_from_geometry(definition: Definition, names: Iterable[Any]) -> dict[str, str]:
    """Return the axis of each coordinate field, if these names lack x and y, for a geometry to fill."""
    role = definition.geometry
    if not isinstance(role, Coordinates) or match_names([role.x, role.y], names):
        return {}
    axes = dict(zip(definition.geometry_fields, "xyz", strict=False))
    present = match_names(list(axes), names)
    return {name: axis for name, axis in axes.items() if name not in present}


def check_same_crs(stated: str | None, declared: str | None, name: str) -> None:
    """Refuse a geometry column whose source states another CRS than its field."""
    if stated and declared and stated != declared:
        raise Error(
            f"{name!r} is in the CRS {stated[:80]}, but the definition says {declared[:80]}. "
            "Give the definition the data's CRS, and add a project step to change it."
        )


class RawChunk:
    """A run of consecutive records, read for one definition. It can read them again for another, or for none."""

    made = False
    """Whether a generator made them, so that their times may be ahead of the wall clock."""
    is_message = False
    """Whether they are all of one message, file or poll, and so are put in the order of their times."""
    body: bytes | None = None
    """The message that gives just these records again, if that is worth keeping in their place."""
    format: Mapping[str, Any] = {}
    """The options of the format that reads `body`, as JSON values."""

    def __init__(
        self,
        reading: Reading,
        definition: Definition | None,
        text: Callable[[], str],
        typed: TypedRecords | None = None,
    ) -> None:
        """`reading` is given a definition as it is read, or None. `text` gives the reject if it raises."""
        self._reading, self._text, self.definition = reading, text, definition
        held, failure = self._read(definition) if typed is None else (typed, None)
        self._held: RawColumns | TypedRecords = held
        self.failure: str | None = failure
        """Why some or all of the message could not be split into records. That part is one reject."""
        self._span = slice(None)

    @classmethod
    def refusing(cls, record: str, reason: str) -> "RawChunk":
        """Return one record that cannot be read."""

        def reading(definition: Definition | None) -> Iterator[RawColumns]:
            raise Error(reason)

        return cls(reading, None, lambda: record)

    @classmethod
    def of_typed(cls, typed: TypedRecords, definition: Definition) -> "RawChunk":
        """Return records, numbered from 1, that were typed early. For another definition, their own rows are read."""

        def record(row: int) -> str:
            values = zip(definition.fields, typed.data.slice(row, 1).columns, strict=True)
            return str(as_json_objects(values, definition.fields, 1, wind=False)[0].as_py())

        def reading(read: Definition | None) -> list[RawColumns]:
            columns = dict(zip(definition.as_read.fields, typed.data.columns, strict=True))
            if read:
                columns = {name: columns[found] for name, found in match_names(read.fields, columns).items()}
            return [RawColumns(columns, typed.positions, record, "typed", typed.refused)]

        return cls(reading, definition, str, typed)

    def __len__(self) -> int:
        return record_count(self._held)

    def __getitem__(self, span: slice) -> "RawChunk":
        start, stop, _ = span.indices(count := len(self))
        if (start, stop) == (0, count):
            return self
        part, held, offset = copy(self), self._held, self._span.start or 0
        part._held = held.between(start, stop) if isinstance(held, TypedRecords) else _sliced(held, span)
        part._span, part.body = slice(offset + start, offset + stop if stop < count else self._span.stop), None
        return part

    @property
    def is_typed(self) -> bool:
        """Whether they were typed early, and so are in their order already."""
        return isinstance(self._held, TypedRecords)

    def for_definition(self, definition: Definition | None) -> RawColumns | TypedRecords:
        """Do as `raw`, but give typed records if they were typed early by that definition."""
        if definition is self.definition or definition == self.definition:
            return self._held
        return _sliced(self._read(definition)[0], self._span)

    def raw(self, definition: Definition | None) -> RawColumns:
        """Return the records for a definition, or with None all their columns. Positions count from 1."""
        found = self.for_definition(definition)
        return found if isinstance(found, RawColumns) else _sliced(self._read(definition)[0], self._span)

    def records(self) -> list[dict[str, Any]]:
        """Return each record that could be split, with all its values as they came."""
        columns = {name: raw_values(column) for name, column in self.raw(None).columns.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _read(self, definition: Definition | None) -> tuple[RawColumns, str | None]:
        parts: list[RawColumns] = []
        try:
            for part in self._reading(definition and (definition.renamed or definition)):
                parts.append(part)
        except Exception as error:  # noqa: BLE001 - one message never costs its input
            refused = RejectedRecord(1, self._text(), describe(error))
            parts.append(RawColumns({}, np.empty(0, np.int64), str, parts[-1].kind if parts else "json", [refused]))
            return joined(parts), refused.reason
        return joined(parts), None


Records: TypeAlias = Sequence[Any] | pd.DataFrame | RawChunk
"""What a live input hands over at once."""


def as_message(chunks: Sequence[RawChunk], definition: Definition | None) -> RawChunk:
    """Return the chunks of one message, file or poll as one."""

    def reading(read: Definition | None) -> Iterator[RawColumns]:
        return (chunk.raw(definition if definition and read is definition.as_read else read) for chunk in chunks)

    message = chunks[0] if len(chunks) == 1 else RawChunk(reading, definition, str)
    message.is_message = True
    return message


class Sampled(list[dict[str, Any]]):
    """A list of a live input's records as dicts. Inference also learns from it what the format knew, such as a CRS."""

    def __init__(self, chunks: Sequence[RawChunk]) -> None:
        super().__init__(record for chunk in chunks for record in chunk.records())
        self.chunks = chunks

    def scan(self, definition: Definition | None) -> Iterator[RawColumns]:
        """Yield the records as a format would."""
        yield joined([chunk.raw(definition) for chunk in self.chunks])


def joined(parts: Sequence[RawColumns], first: int = 1) -> RawColumns:
    """Return parts as one, with its records numbered from `first`. A column that a part lacks is null there."""
    if len(parts) == 1 and len((only := parts[0]).positions) and not only.refused and only.progress is None:
        return replace(only, positions=only.positions + shift) if (shift := first - only.positions[0]) else only
    positions, refused = [np.empty(0, np.int64)], []
    for part, start in zip(parts, accumulate(map(record_count, parts), initial=first), strict=False):
        shift = start - min(
            [*part.positions[:1].tolist(), *(reject.position for reject in part.refused[:1])], default=0
        )
        positions.append(part.positions + shift)
        refused += [replace(reject, position=reject.position + shift) for reject in part.refused]
    filled = [part for part in parts if len(part.positions)]
    starts = list(accumulate((len(part.positions) for part in filled), initial=0))

    def record(row: int) -> str:
        number = bisect_right(starts, row) - 1
        return filled[number].record(row - starts[number])

    names = dict.fromkeys(chain.from_iterable(part.columns for part in filled))
    return replace(
        (filled or parts or [RawColumns({}, positions[0], str, "json")])[-1],
        columns={name: joined_column(filled, name) for name in names},
        positions=np.concatenate(positions),
        record=record,
        refused=refused,
        unknown=list(dict.fromkeys(chain.from_iterable(part.unknown for part in parts))),
        progress=None,
        widths={name: width for part in parts for name, width in (part.widths or {}).items()} or None,
        message_sizes=parts[0].message_sizes if len(parts) == 1 else None,
    )


def interleaved(parts: Sequence[TypedRecords]) -> TypedRecords:
    """Return one or more parts of a source as one, in the order of their positions."""
    data, positions = (
        pa.concat_batches([part.data for part in parts]),
        np.concatenate([part.positions for part in parts]),
    )
    if (positions[1:] < positions[:-1]).any():
        order = np.argsort(positions)
        data, positions = data.take(order), positions[order]
    refused = by_position(*(part.refused for part in parts))
    return TypedRecords(data, positions, refused, [notice for part in parts for notice in part.notices])


def record_count(records: RawColumns | TypedRecords) -> int:
    """Return how many records there are, sound and refused."""
    return len(records.positions) + len(records.refused)


def _sliced(raw: RawColumns, span: slice) -> RawColumns:
    start, stop, _ = span.indices(record_count(raw))
    first, last = np.searchsorted(raw.positions, [start, stop], "right").tolist()
    return replace(
        raw,
        columns={name: column[first:last] for name, column in raw.columns.items()},
        positions=raw.positions[first:last] - start,
        record=lambda row: raw.record(first + row),
        refused=[
            replace(reject, position=reject.position - start)
            for reject in raw.refused
            if start < reject.position <= stop
        ],
        message_sizes=None,
    )
