"""A message with more records than a batch. It is typed and put in time order as a whole, and handed on in parts."""

from functools import partial

from geostreamz.contracts.input import Records
from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Lot
from geostreamz.formats.decode.parsed import Parsed
from geostreamz.formats.decode.sorting import at_positions, positions_by_time
from geostreamz.formats.decode.typed_chunks import TypedLot, untyped
from geostreamz.formats.messages import parse_unsorted


class LongMessage:
    """The order is found once, so that an edit between two parts neither loses nor repeats a record."""

    def __init__(self, records: Records, received: int, latest: int) -> None:
        self._records, self._received, self._latest = records, received, latest
        self._positions: Integers | None = None
        self._typed: TypedLot | None = None

    def part(self, start: int, stop: int, definition: Definition | None) -> Lot | None:
        """Return those records of the sorted message, or None while there is no definition."""
        if definition is None:
            return None
        if not (self._typed and self._typed.fits(definition)):
            parsed = self._sorted(definition)
            self._typed = TypedLot(parsed, definition, partial(untyped, parsed, definition))
        return self._typed[start:stop]

    def _sorted(self, definition: Definition) -> Parsed:
        parsed, _, ends = parse_unsorted([(self._records, self._latest)], definition, 1, [self._received])
        if self._typed is None:
            self._positions = positions_by_time(parsed, definition.time, ends, 1)
        if self._positions is None or len(self._positions) != len(parsed):
            return parsed
        return at_positions(parsed, self._positions, 1)
