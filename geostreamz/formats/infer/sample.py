"""The first records of a source, from which its types and spellings are worked out."""

from collections.abc import Iterable, Iterator
from itertools import chain

from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import SAMPLE_SIZE, RawColumns, RejectedRecord, joined_column
from geostreamz.formats.decode.members import member_columns


class RecordSample:
    """The first 10,000 records of a source, and a way on to the rest."""

    def __init__(self, parts: Iterator[RawColumns]) -> None:
        self._read: list[RawColumns] = []
        self._unread = parts
        self.was_passed = False
        """Whether a caller has gone past the sample."""
        self.count = 0
        """How many records are in `columns`."""
        self.refused: list[RejectedRecord] = []
        """The records that could not be split into values."""
        for part in parts:
            self._read.append(part)
            self.count += len(part.positions)
            self.refused += part.refused
            if self.count + len(self.refused) >= SAMPLE_SIZE:
                break
        names = dict.fromkeys(chain.from_iterable(part.columns for part in self._read))
        self.columns = {name: joined_column(self._read, name)[:SAMPLE_SIZE] for name in names}
        self.count = min(self.count, SAMPLE_SIZE)
        self.unknown = list(dict.fromkeys(chain.from_iterable(part.unknown for part in self._read)))
        last = self._read[-1] if self._read else None
        self.kind = last.kind if last else "json"
        self.geometries = last.geometries if last else {}
        self.stated = {name: field for part in self._read for name, field in part.stated.items()}
        self.roles = {role: column for part in self._read for role, column in part.roles.items()}
        self.widths = {name: width for part in self._read for name, width in (part.widths or {}).items()}
        self.decimal_comma = bool(last and last.decimal_comma)

    def add_members(self, names: Iterable[str]) -> None:
        """Add a column for each of these names that is none yet, but leads with dots into one that is nested."""
        paths = [str(name) for name in names if not match_names([name], self.columns)]
        self.columns |= member_columns(paths, self.columns, self.columns.__getitem__)[0]

    def all_parts(self) -> Iterator[RawColumns]:
        """Yield the source from its start to its end. Only one caller can go past the sample."""
        yield from self._read
        for part in self._unread:
            self.was_passed = True
            yield part
