"""Blocks of JSON Lines to columns with no Python for each line, which works while the records are alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.lib.stride_tricks import sliding_window_view

from geostreamz.events.batch import Integers
from geostreamz.events.columns import plain
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import match_names, spellings, splits
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.encodings import is_utf8
from geostreamz.formats.decode.files import LONGEST_RECORD, shown
from geostreamz.formats.decode.members import member_columns
from geostreamz.formats.decode.parts import texts_between

_NO_MEMBERS = Field("group", fields={"": "string"})
_LONGEST_VALUE = 40  # bytes, with room for a time in nanoseconds and its zone
_LINE_END, _OPEN, _CLOSE, _QUOTE, _COLON, _COMMA, _SPACE = b'\n{}":, '


@dataclass(frozen=True)
class ObjectLines:
    """A block of lines, each of which is an object if it is JSON at all."""

    block: bytes
    starts: Integers

    @classmethod
    def of(cls, block: bytes) -> "ObjectLines | None":
        """Return the lines of a block, if every one is text between braces."""
        if b"\r" in block and b"\r" in (block := block.replace(b"\r\n", b"\n")):
            return None
        if not block.startswith(b"{") or len(block) > LONGEST_RECORD or not is_utf8(block):
            return None
        codes = np.frombuffer(block, np.uint8, len(block) - block.endswith(b"\n"))
        breaks = np.flatnonzero(codes[:-1] == _LINE_END)
        # Within one JSON value, "{" never follows "}". So these line breaks all lie between records.
        if codes[-1] != _CLOSE or (codes[breaks - 1] != _CLOSE).any() or (codes[breaks + 1] != _OPEN).any():
            return None
        return cls(block, np.append(0, breaks + 1))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.block.splitlines()

    def record(self, row: int) -> str:
        """Return a line as a reject shows it."""
        return shown(self._lines[row])

    def member(self, key: str) -> pa.Array | None:
        """Return each object's value for a key, if all are short texts or all are numbers, and nothing is in doubt.

        The rest of a line is not checked, so one that is not JSON may have a value too.

        Examples
        --------
        >>> ObjectLines.of(b'{"a":1,"t":"x"}\\n{"t": "yz"}').member("t").to_pylist()
        ['x', 'yz']
        """
        quoted = f'"{key}"'.encode()
        # With no escapes, a key has one spelling, and a text ends at the next quote.
        if b"\\" in self.block or not key.isidentifier():
            return None
        codes = np.frombuffer(self.block + bytes(len(quoted) + _LONGEST_VALUE + 3), np.uint8)
        keys = np.flatnonzero((codes[:-1] == _QUOTE) & (codes[1:] == quoted[1]))
        for offset in range(2, len(quoted)):
            keys = keys[codes[offset:][keys] == quoted[offset]]
        if len(keys) != len(self) or (codes[keys + len(quoted)] != _COLON).any():
            return None
        # Each key must come before the next brace in its line, or it may be of an inner object.
        inner = codes == _OPEN
        inner[self.starts] = False
        braces = np.flatnonzero(inner)
        if (keys < self.starts).any() or (keys[:-1] > self.starts[1:]).any():
            return None
        if (braces < keys[np.searchsorted(self.starts, braces) - 1]).any():
            return None
        values = keys + len(quoted) + 1
        values += codes[values] == _SPACE
        if (codes[values] == _QUOTE).all():
            return _texts(codes, values + 1, lambda following: following == _QUOTE)
        numbers = _texts(codes, values, lambda following: (following == _COMMA) | (following == _CLOSE))
        try:
            return numbers and numbers.cast(pa.float64())
        except pa.ArrowInvalid:
            return None


def _texts(codes: np.ndarray, starts: Integers, is_end: Callable[[np.ndarray], np.ndarray]) -> pa.Array | None:
    """Return the text from each start up to the first byte that ends it, if that is near and before the next."""
    ends = starts + is_end(sliding_window_view(codes, _LONGEST_VALUE)[starts]).argmax(axis=1)
    if not is_end(codes[ends]).all() or (ends[:-1] > starts[1:]).any():
        return None
    return texts_between(codes, starts, ends)


def one_member(block: bytes, key: str, first: int) -> RawColumns | None:
    """Return the records of a block with just one member, if it can be found without parsing them."""
    lines = ObjectLines.of(block)
    if not lines or not (values := lines.member(key)):
        return None
    return RawColumns({key: values}, np.arange(first, first + len(lines)), lines.record, "json")


def all_at_once(block: bytes, schema: pa.Schema, definition: Definition, first: int) -> RawColumns | None:
    """Read a block with Arrow, if every line is one object that fits the schema."""
    if not (lines := ObjectLines.of(block) or ObjectLines.of(block.strip())):
        return None
    columns = read_objects(lines.block, len(lines), schema)
    if columns is None:
        return None
    return for_fields(RawColumns(columns, np.arange(first, first + len(lines)), lines.record, "json"), definition)


def read_objects(block: bytes, count: int, schema: pa.Schema) -> dict[str, pa.Array] | None:
    """Return the columns of so many objects, one after another, if all fit the schema."""
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    return dict(zip(schema.names, map(plain, table.columns), strict=True)) if table.num_rows == count else None


def for_fields(raw: RawColumns, definition: Definition) -> RawColumns:
    """Return columns that have the source's own names under those of the fields that read them."""
    found = match_names(definition.fields, raw.columns)
    paths = (name for name in definition.dotted if name not in found)
    members, outer = member_columns(paths, raw.columns, raw.columns.__getitem__)
    unknown = [key for key in raw.columns if key not in found.values() and key not in outer]
    return replace(raw, columns={name: raw.columns[key] for name, key in found.items()} | members, unknown=unknown)


def schema_for(records: list[Any], definition: Definition) -> pa.Schema | None:
    """Return the types in which Arrow reads such records with nothing lost, if there are any."""
    try:
        return pa.schema(_struct([record for record in records if isinstance(record, dict)], definition.fields))
    except (TypeError, UnicodeError):
        return None


def _struct(objects: list[dict[str, Any]], fields: Mapping[str, Field]) -> pa.DataType:
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    found = spellings(fields, keys)
    if any(len(matches) > 1 for matches in found.values()) or len(keys) > len(fields) + 1000:
        raise TypeError
    field_of = {matches[0]: fields[name] for name, matches in found.items() if matches}
    for path, field in fields.items():
        for head, rest in splits(path):
            # A field with a dotted name needs its member in a type that suits it.
            if (key := match_names([head], keys).get(head)) and (group := field_of.get(key, _NO_MEMBERS)).fields:
                field_of[key] = group.copy(fields={**group.fields, rest: field.copy(column=None)})
    return pa.struct([(key, _type([record.get(key) for record in objects], field_of.get(key))) for key in keys])


def _type(values: list[Any], field: Field | None) -> pa.DataType:
    kinds = set(map(type, values)) - {type(None)}
    present = [value for value in values if value is not None]
    if not kinds:
        return pa.null()
    if kinds <= {int, float}:
        # A double would round a long id, so Arrow must fail on what a long cannot hold.
        return pa.int64() if field and field.type in ("string", "long") else pa.float64()
    if kinds in ({str}, {bool}):
        return pa.string() if str in kinds else pa.bool_()
    # A struct has every key in every row, which would show in an object kept as text.
    if kinds == {dict} and (field is None or field.type == "group"):
        return _struct(present, (field and field.fields) or {})
    if kinds == {list} and (field is None or field.many):
        return pa.list_(_type(list(chain.from_iterable(present)), field))
    if (
        kinds == {dict}
        and field
        and field.type == "geometry"
        and all(point.get("type") == "Point" for point in present)
    ):
        return pa.struct([("type", pa.string()), ("coordinates", pa.list_(pa.float64()))])
    raise TypeError
