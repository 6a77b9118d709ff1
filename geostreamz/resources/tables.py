"""Lookup tables, from a file or a DataFrame."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.python_objects import FrameOption
from geostreamz.contracts.step import Resource, Snapshot
from geostreamz.events.batch import Integers
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert, field_for
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import KeyIndex, joined_keys
from geostreamz.formats.decode.chunks import RejectedRecord
from geostreamz.formats.decode.unpacking import files_of, version_of
from geostreamz.formats.format import Format
from geostreamz.formats.frames import parse_frame, settle_frame
from geostreamz.formats.inference import infer_columns
from geostreamz.formats.registry import format_for
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.storage.entries import whole

_LONG, _DOUBLE = Field("long"), Field("double")
_Source = TypeVar("_Source")


class _KeyColumn:
    """The way in which one of a table's keys is compared. If it is a number on either side, numbers are matched."""

    def __init__(self, values: pa.Array, field: Field, event_key: Field) -> None:
        self.number: Field | None = None
        if field.type in NUMBER_TYPES or event_key.type in NUMBER_TYPES:
            # Longs where they will do, since doubles cannot tell long ids apart.
            are_whole = convert(values, _LONG)[0].null_count == convert(values, _DOUBLE)[0].null_count
            self.number = _LONG if are_whole else _DOUBLE

    def comparable(self, values: pa.Array) -> pa.Array:
        if not self.number:
            return as_text(values)
        # By way of text, a float of 0.1 becomes the double 0.1.
        return convert(as_text(values) if values.type == pa.float32() else values, self.number)[0]


class LookupTable:
    """One version of a table, indexed by its keys. `keys` has, for each key column, the events' field to match."""

    def __init__(self, data: pa.RecordBatch, definition: Definition, keys: Mapping[str, Field]) -> None:
        self.data, self.definition, self.keys = data, definition, keys
        self._columns = [_KeyColumn(data[name], definition[name], field) for name, field in keys.items()]
        self._is_number = len(keys) == 1 and bool(self._columns[0].number)
        own = self._comparable([data[name] for name in keys])
        self._rows = np.flatnonzero(own.is_valid())
        own = own.drop_null()
        if pc.count_distinct(own).as_py() < len(own):
            row = self._rows[pd.Series(own).duplicated(keep=False).argmax()]
            key = ", ".join(repr(as_text(data[name][row : row + 1])[0].as_py()) for name in keys)
            columns = "column" + "s" * (len(keys) > 1)
            raise Error(f"the key {key} stands more than once in the {columns} {', '.join(map(repr, keys))}.")
        self._numbers = pd.Index(own.to_numpy() if self._is_number else [])
        self._texts = KeyIndex()
        if not self._is_number:
            self._texts.add(own)

    def __reduce__(self) -> tuple[Any, ...]:
        return LookupTable, (self.data, self.definition, self.keys)

    def find(self, columns: Sequence[pa.Array]) -> Integers:
        """Return the table's row for each event, or -1, given the events' column for each key."""
        keys = self._comparable(columns)
        known = keys.drop_null() if keys.null_count else keys
        found = self._numbers.get_indexer(known.to_numpy()) if self._is_number else self._texts.find(known)
        if len(self._rows) < self.data.num_rows:
            found = np.append(self._rows, -1)[found]
        if not keys.null_count:
            return found
        rows = np.full(len(keys), -1)
        rows[np.asarray(keys.is_valid())] = found
        return rows

    def _comparable(self, columns: Sequence[pa.Array]) -> pa.Array:
        keys = [key.comparable(values) for key, values in zip(self._columns, columns, strict=True)]
        return keys[0] if len(keys) == 1 else joined_keys(keys)


class LookupResource(Resource, Generic[_Source]):
    """A resource whose versions are `LookupTable`s of one definition."""

    storable = True

    def __init__(
        self,
        source: _Source,
        *,
        keys: Mapping[str, Field],
        columns: Sequence[str] | None,
        refresh: timedelta | None,
        format: Format | None = None,
    ) -> None:
        self.refresh = refresh
        self._source, self._keys, self._columns, self._format = source, keys, columns, format
        self._lookup: LookupTable | None = None

    def pack(self, version: LookupTable, before: LookupTable | None) -> Snapshot:
        return {"rows": pa.table(version.data)}

    def unpack(self, tables: Snapshot, before: LookupTable | None) -> LookupTable | None:
        like = self._lookup
        if like is None or not tables["rows"].schema.equals(like.data.schema):
            return None
        return LookupTable(whole(tables["rows"]), like.definition, like.keys)


class TableResource(LookupResource[Location | FrameOption]):
    """A lookup table from a file or a DataFrame. Its columns and their types are those of the first load."""

    _loaded: object = None

    @property
    def files(self) -> tuple[Path, ...]:
        return files_of(self._source.path) if isinstance(self._source, Location) else ()

    @property
    def label(self) -> str:
        return f"the table {self._source.stem if isinstance(self._source, Location) else ', '.join(self._keys)}"

    def load(self) -> LookupTable:
        source: Path | FrameOption
        if isinstance(self._source, Location):
            source = self._source.existing_file()
            state = version_of(source)
        else:
            state = source = FrameOption(self._source.original) if self.refresh else self._source
        if self._lookup is None or state != self._loaded:
            try:
                self._lookup, self._loaded = self._read_once(source), state
            except Error as error:
                raise Error(f"the table {self._source}: {error}") from None
        return self._lookup

    def _read_once(self, source: Path | FrameOption) -> LookupTable:
        if isinstance(source, Path) or self._lookup:
            return self._read(source)
        return source.once((*self._keys.items(), *(self._columns or ())), partial(self._read, source))

    def _read(self, source: Path | FrameOption) -> LookupTable:
        definition = self._lookup.definition if self._lookup else self._infer(source)
        data, refused = self._whole(source, definition)
        if refused and not self._lookup:
            # Inference saw only the first records, and lets a few stray values pass. A table may lose no row.
            plain = [
                name for name, field in definition.fields.items() if field.label in (*NUMBER_TYPES, "date", "boolean")
            ]
            texts, _ = self._whole(source, definition.with_fields(dict.fromkeys(plain, "string")))
            mixed = [name for name in plain if convert(texts[name], definition[name])[1]]
            definition = definition.with_fields(dict.fromkeys(mixed, "string"))
            data, refused = self._whole(source, definition)
        if refused:
            raise Error(f"record {refused[0].position}: {refused[0].reason}")
        return LookupTable(data, definition, self._keys)

    def _infer(self, source: Path | FrameOption) -> Definition:
        """Return the definition of the keys, then of the wanted columns."""
        records = source if isinstance(source, Path) else source.frame
        fields, typed = infer_columns(records, list(self._keys), self._columns, self._format)
        definition = Definition("table", fields=fields)
        # Text is matched as text, unless the table's keys are numbers that stay apart as numbers.
        for key in (key for key, field in self._keys.items() if field.type == "string" and not typed):
            as_texts = definition.with_fields({key: "string"})
            if fields[key].type in NUMBER_TYPES:
                texts = self._whole(source, as_texts.keeping([key]))[0][key]
                if pc.count_distinct(convert(texts, fields[key])[0]) == pc.count_distinct(texts):
                    continue
            definition = as_texts
        return definition

    def _whole(self, source: Path | FrameOption, definition: Definition) -> tuple[pa.RecordBatch, list[RejectedRecord]]:
        if isinstance(source, Path):
            parts = list(format_for(source, self._format).read(source, definition))
        else:
            parts = [parse_frame(source.frame, settle_frame(source.frame, definition))]
        data = pa.concat_batches([definition.no_rows, *(part.data for part in parts)])
        return data, [refused for part in parts for refused in part.refused]


def table_of(fences: FenceSet, keys: Mapping[str, Field], fields: Mapping[str, Field] | None = None) -> LookupTable:
    """Return the names, categories and attributes of fences as a table, with these `fields` if they are settled."""
    columns = {name: fences.attribute(name) for name in fences.attribute_names}
    columns = {"name": fences.names, "category": fences.categories} | {
        name: column for name, column in columns.items() if name not in ("name", "category")
    }
    definition = Definition(
        "table", fields=fields or {name: field_for(column.type) for name, column in columns.items()}
    )
    with about("table_key"):
        definition.keeping(list(keys))
    absent = pa.nulls(len(fences))
    arrays = [convert(columns.get(name, absent), field)[0] for name, field in definition.fields.items()]
    return LookupTable(pa.record_batch(arrays, schema=definition.arrow_schema), definition, keys)
