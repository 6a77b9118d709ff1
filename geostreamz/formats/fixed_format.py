"""What the formats share that fix the fields and roles of their records."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84
from geostreamz.formats.decode.chunks import Column, RawChunk, RawColumns, by_position, check_same_crs, raw_values
from geostreamz.formats.decode.files import ByteSource, Payload, Readable, opened, shown
from geostreamz.formats.decode.parts import Record, raw_parts
from geostreamz.formats.decode.records import raw_records
from geostreamz.formats.features import feature_crs, geometry_name, raw_features
from geostreamz.formats.format import Format
from geostreamz.messages import Error


class FixedFormat(Format):
    """A format that is only read, and needs no definition."""

    fixed: ClassVar[Definition]
    """The fields and roles of its records."""
    writable = False

    @property
    def definition(self) -> Definition:
        return self.fixed

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        with opened(path) as source:
            found = self._found_in_bulk(source, path, definition) if definition else self._found(source, path)
            for raw in raw_parts(found, partial(self._raw, path=path, definition=definition)):
                yield replace(raw, progress=source.progress)

    def _found_in_bulk(
        self, source: ByteSource, path: Readable, definition: Definition
    ) -> Iterator[Record | RawColumns]:
        """Do as `_found`, but long runs of records may come in the definition's columns."""
        return self._found(source, path)

    @abstractmethod
    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        """Yield each record as it is found."""

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        """Return a dict, or the error that refuses it, for each of some consecutive records."""
        return found

    def _raw(
        self, found: list[Any], texts: list[str], positions: Integers, path: Readable, definition: Definition | None
    ) -> RawColumns:
        return raw_fixed(self._records(found, path, definition), self.fixed, definition, positions, texts)

    def found_in(self, message: bytes) -> list[Record]:
        """Return what is found in one message. What cannot be read of it is one refused record."""
        found: list[Record] = []
        try:
            with opened(payload := Payload(message)) as source:
                for record in self._found(source, payload) if message.strip() else ():
                    found.append(record)
        except Error as error:
            found.append((error, shown(message)))
        return found

    def as_chunks(self, messages: Sequence[Sequence[Record]], wanted: Definition | None) -> list[RawChunk]:
        """Return what was found in each of several messages as one chunk, if anything was."""
        found = [value for message in messages for value, _ in message]
        texts = [text for message in messages for _, text in message]

        def reading(definition: Definition | None) -> Iterator[RawColumns]:
            copies = [value.copy() if isinstance(value, dict) else value for value in found]
            raw = self._raw(copies, texts, np.arange(1, len(found) + 1), Payload(b""), definition)
            yield replace(raw, message_sizes=list(map(len, messages)))

        return [RawChunk(reading, wanted, partial("\n".join, texts))] if found else []


def most_lines_are(is_own: Callable[[bytes], object], start: bytes) -> bool:
    """Tell whether most lines at the start of a file pass a test. A log may begin in the middle of one."""
    lines = list(filter(None, map(bytes.strip, start.splitlines())))
    return 2 * sum(bool(is_own(line)) for line in lines) > len(lines)


def raw_fixed(
    records: Sequence[Any], fixed: Definition, definition: Definition | None, positions: Integers, texts: Sequence[str]
) -> RawColumns:
    """Put records with the fields of `fixed`, and perhaps more, into columns. Their positions are in WGS 84.

    The `definition` may take a position as x and y fields or as a geometry field, whichever way `fixed` has it.
    """
    check_same_crs(WGS84, feature_crs(definition), fixed.name)
    own, name = fixed.geometry, geometry_name(definition)
    if definition and isinstance(own, Coordinates) and definition.fields == fixed.fields:
        return replace(raw_records(records, definition, positions, texts), unknown=[])
    for record in (value for value in records if isinstance(value, dict)) if definition else ():
        if isinstance(own, Coordinates):
            record[name] = None if record[own.x] is None else [_number(record[own.x]), _number(record[own.y])]
        else:
            record[name] = record.pop(own)
    if definition:
        raw = raw_features(records, definition, positions, texts, WGS84)
        # The format's own definition leaves out extensions by design, so they are not worth a notice.
        return replace(raw, unknown=[]) if definition.fields == fixed.fields else raw
    return _with_roles(raw_records(records, None, positions, texts), fixed)


def _number(value: Any) -> Any:
    """Return a coordinate that came as text as a number. Any other value is left for the geometry to judge."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def raw_fixed_columns(raw: RawColumns, fixed: Definition, definition: Definition | None) -> RawColumns:
    """Do as `raw_fixed` for records that are in the columns of `fixed` already."""
    if definition is None:
        return _with_roles(raw, fixed)
    if definition.fields.keys() <= fixed.fields.keys():
        check_same_crs(WGS84, feature_crs(definition), fixed.name)
        return replace(raw, columns={name: raw.columns[name] for name in definition.fields})
    rows = zip(*map(raw_values, raw.columns.values()), strict=True)
    records = [dict(zip(raw.columns, row, strict=True)) for row in rows]
    own = raw_fixed(records, fixed, definition, raw.positions, list(map(raw.record, range(len(records)))))
    return replace(own, refused=by_position(raw.refused, own.refused))


def _with_roles(raw: RawColumns, fixed: Definition) -> RawColumns:
    own = fixed.geometry
    roles = {"x": own.x, "y": own.y} if isinstance(own, Coordinates) else {"geometry": str(own)}
    for role, column in (("track_id", fixed.track_id), ("time", fixed.time)):
        if column and _has_a_value(raw.columns.get(column, [])):
            roles[role] = column
    geometries = {own: WGS84} if isinstance(own, str) else {}
    return replace(raw, kind="text", stated=fixed.fields, roles=roles, geometries=geometries)


def _has_a_value(column: Column) -> bool:
    return any(value is not None for value in column) if isinstance(column, list) else column.null_count < len(column)
