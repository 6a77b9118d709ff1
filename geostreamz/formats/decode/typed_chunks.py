"""Records that were typed before their turn: in another process, or in order to sort them."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, TypedRecords
from geostreamz.formats.decode.records import to_json_texts


class TypedChunk(RawChunk):
    """Its messages are decoded here only if someone asks for them, or for another definition."""

    failure = None

    def __init__(self, parsed: TypedRecords, definition: Definition, opened: Callable[[], RawChunk]) -> None:
        """The positions in `parsed` count from 1. `opened` gives the same records, untyped."""
        self._parsed, self._definition, self._opened = parsed, definition, opened

    def __len__(self) -> int:
        return len(self._parsed)

    def __getitem__(self, span: slice) -> RawChunk:
        start, stop, _ = span.indices(len(self))
        if (start, stop) == (0, len(self)):
            return self
        whole, opened = self._parsed, self._opened
        first, last = np.searchsorted(whole.positions, [start, stop], "right").tolist()
        low, high = (bisect_right(whole.refused, at, key=lambda reject: reject.position) for at in (start, stop))
        refused = whole.refused[low:high]
        part = replace(whole, data=whole.data[first:last], positions=whole.positions[first:last], refused=refused)
        assert self._definition is not None
        return TypedChunk(part.moved(-start), self._definition, lambda: opened()[start:stop])

    def raw(self, definition: Definition | None) -> RawColumns:
        return self._opened().raw(definition)

    def fits(self, definition: Definition | None) -> bool:
        """Tell whether it was typed by that definition."""
        return definition is self._definition or definition == self._definition

    def parsed(self, first: int) -> TypedRecords:
        """Return the records, numbered from `first`."""
        return self._parsed.moved(first - 1)


def untyped(parsed: TypedRecords, definition: Definition) -> RawChunk:
    """Return typed records as a lot that another definition can read, for when their source is no longer at hand."""
    names = dict(zip(definition.fields, definition.as_read.fields, strict=True))

    def record(row: int) -> str:
        return str(to_json_texts(parsed.data.slice(row, 1), definition, wind=False)[0].as_py())

    def reading(read: Definition | None) -> Iterator[RawColumns]:
        columns = {source: parsed.data[name] for name, source in names.items()}
        if read:
            columns = {name: columns[source] for name, source in match_names(read.fields, columns).items()}
        yield RawColumns(columns, parsed.positions, record, "typed", parsed.refused)

    return RawChunk(reading, definition, str)
