"""Records that were typed in another process. Their messages come along, in case they must be read anew."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.formats.lots import Lot
from geostreamz.formats.parsed import Parsed
from geostreamz.formats.raw import Raw


class TypedLot(Lot):
    """Its messages are decoded here only if someone asks for them, or for another definition."""

    failure = None

    def __init__(self, parsed: Parsed, definition: Definition, opened: Callable[[], Lot]) -> None:
        """The positions in `parsed` count from 1. `opened` gives the same records, untyped."""
        self._parsed, self._definition, self._opened = parsed, definition, opened

    def __len__(self) -> int:
        return len(self._parsed)

    def __getitem__(self, span: slice) -> Lot:
        start, stop, _ = span.indices(len(self))
        if (start, stop) == (0, len(self)):
            return self
        whole, opened = self._parsed, self._opened
        first, last = np.searchsorted(whole.positions, [start, stop], "right").tolist()
        refused = [each for each in whole.refused if start < each.position <= stop]
        part = replace(whole, data=whole.data[first:last], positions=whole.positions[first:last], refused=refused)
        assert self._definition is not None
        return TypedLot(_moved(part, -start), self._definition, lambda: opened()[start:stop])

    def raw(self, definition: Definition | None) -> Raw:
        return self._opened().raw(definition)

    def fits(self, definition: Definition | None) -> bool:
        """Tell whether it was typed by that definition."""
        return definition is self._definition or definition == self._definition

    def parsed(self, first: int) -> Parsed:
        """Return the records, numbered from `first`."""
        return _moved(self._parsed, first - 1)


def _moved(parsed: Parsed, by: int) -> Parsed:
    refused = [replace(each, position=each.position + by) for each in parsed.refused] if by else parsed.refused
    return replace(parsed, positions=parsed.positions + by, refused=refused)
