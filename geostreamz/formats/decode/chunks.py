"""Records that have come over a connection: split into columns, but not yet typed."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.parsed import Refused
from geostreamz.formats.decode.raw import Raw, joined_column, raw_values
from geostreamz.messages import Error, describe

if TYPE_CHECKING:
    from geostreamz.formats.format import Format

Reading = Callable[[Definition | None], Iterable[Raw]]


@dataclass(frozen=True)
class Payload:
    """Bytes in memory, which a format reads as it would a file."""

    data: bytes
    name: str = "the message"

    def open(self, mode: str = "rb") -> BinaryIO:
        """Return the bytes as a file."""
        return io.BytesIO(self.data)

    def stat(self) -> Any:
        """Return the size, as ``st_size``."""
        return SimpleNamespace(st_size=len(self.data))


class Body(NamedTuple):
    """A message as it came, and what it was read by."""

    data: bytes
    format: "Format"
    definition: Definition


class Lot:
    """Consecutive records, read for one definition. It can read them again for another, or for none."""

    made = False
    """Whether a generator made them, so that their times may be ahead of the wall clock."""
    body: Body | None = None
    """What gives just these records again, if that is worth keeping in their place."""
    is_message = False
    """Whether they are all of one message, file or poll, and so are put in the order of their times."""

    def __init__(self, reading: Reading, definition: Definition | None, text: Callable[[], str]) -> None:
        """`reading` is given a definition as it is read, or None. `text` gives the reject if it raises."""
        self._reading, self._text, self._definition = reading, text, definition
        self._raw, self.failure = self._read(definition)
        """Why some or all of the message could not be split into records. That part is one reject."""
        self._span = slice(None)

    @classmethod
    def refusing(cls, record: str, reason: str) -> "Lot":
        """Return one record that cannot be read."""

        def reading(definition: Definition | None) -> Iterator[Raw]:
            raise Error(reason)

        return cls(reading, None, lambda: record)

    def __len__(self) -> int:
        return _size(self._raw)

    def __getitem__(self, span: slice) -> "Lot":
        if span.indices(len(self))[:2] == (0, len(self)):
            return self
        part, start = object.__new__(Lot), self._span.start or 0
        part.__dict__ |= self.__dict__ | {"_raw": _sliced(self._raw, span), "body": None}
        part._span = slice(start + span.start, start + span.stop if span.stop < len(self) else self._span.stop)
        return part

    def raw(self, definition: Definition | None) -> Raw:
        """Return the records for a definition, or with None all their columns. Positions count from 1."""
        if definition is self._definition or definition == self._definition:
            return self._raw
        return _sliced(self._read(definition)[0], self._span)

    def records(self) -> list[dict[str, Any]]:
        """Return each record that could be split, with all its values as they came."""
        columns = {name: raw_values(column) for name, column in self.raw(None).columns.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _read(self, definition: Definition | None) -> tuple[Raw, str | None]:
        parts: list[Raw] = []
        try:
            for part in self._reading(definition and definition.as_read):
                parts.append(part)
        except Exception as error:  # noqa: BLE001 - one message never costs its input
            refused = Refused(1, self._text(), describe(error))
            parts.append(Raw({}, np.empty(0, np.int64), str, parts[-1].kind if parts else "json", [refused]))
            return joined(parts), refused.reason
        return joined(parts), None


def as_message(lots: Sequence[Lot], definition: Definition | None) -> Lot:
    """Return the lots of one message, file or poll as one."""

    def reading(read: Definition | None) -> Iterator[Raw]:
        return (lot.raw(definition if definition and read is definition.as_read else read) for lot in lots)

    message = lots[0] if len(lots) == 1 else Lot(reading, definition, str)
    message.is_message = True
    return message


class Sampled(list[dict[str, Any]]):
    """Records of a live input as dicts. Inference also learns from it what the format knew, such as a CRS."""

    def __init__(self, lots: Sequence[Lot]) -> None:
        super().__init__(record for lot in lots for record in lot.records())
        self.lots = lots

    def scan(self, definition: Definition | None) -> Iterator[Raw]:
        """Yield the records as a format would."""
        yield joined([lot.raw(definition) for lot in self.lots])


def joined(parts: Sequence[Raw], first: int = 1) -> Raw:
    """Return parts as one, with its records numbered from `first`. A column that a part lacks is null there."""
    positions, refused = [np.empty(0, np.int64)], []
    for part, start in zip(parts, accumulate(map(_size, parts), initial=first), strict=False):
        shift = start - min([*part.positions[:1].tolist(), *(each.position for each in part.refused[:1])], default=0)
        positions.append(part.positions + shift)
        refused += [replace(each, position=each.position + shift) for each in part.refused]
    filled = [part for part in parts if len(part.positions)]
    starts = list(accumulate((len(part.positions) for part in filled), initial=0))

    def record(row: int) -> str:
        number = bisect_right(starts, row) - 1
        return filled[number].record(row - starts[number])

    names = dict.fromkeys(chain.from_iterable(part.columns for part in filled))
    return replace(
        (filled or parts or [Raw({}, positions[0], str, "json")])[-1],
        columns={name: joined_column(filled, name) for name in names},
        positions=np.concatenate(positions),
        record=record,
        refused=refused,
        unknown=list(dict.fromkeys(chain.from_iterable(part.unknown for part in parts))),
        progress=None,
        widths={name: width for part in parts for name, width in (part.widths or {}).items()} or None,
        message_sizes=parts[0].message_sizes if len(parts) == 1 else None,
    )


def _size(raw: Raw) -> int:
    return len(raw.positions) + len(raw.refused)


def _sliced(raw: Raw, span: slice) -> Raw:
    start, stop, _ = span.indices(_size(raw))
    first, last = np.searchsorted(raw.positions, [start, stop], "right").tolist()
    return replace(
        raw,
        columns={name: column[first:last] for name, column in raw.columns.items()},
        positions=raw.positions[first:last] - start,
        record=lambda row: raw.record(first + row),
        refused=[
            replace(each, position=each.position - start) for each in raw.refused if start < each.position <= stop
        ],
        message_sizes=None,
    )
