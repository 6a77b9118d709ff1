"""Lookup tables, from a file or a DataFrame."""

from collections.abc import Sequence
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
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import KeyIndex
from geostreamz.formats.decode.chunks import RejectedRecord
from geostreamz.formats.frames import parse_frame, settle_frame
from geostreamz.formats.inference import infer_columns
from geostreamz.formats.registry import format_for
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.storage.entries import whole

_LONG, _DOUBLE = Field("long"), Field("double")
_Source = TypeVar("_Source")


class LookupTable:
    """One version of a table, indexed by its key. If the key is a number on either side, numbers are matched."""

    def __init__(self, data: pa.RecordBatch, definition: Definition, key: str, event_key: Field) -> None:
        self.data, self.definition, self.key, self.event_key = data, definition, key, event_key
        self._number: Field | None = None
        if definition[key].type in NUMBER_TYPES or event_key.type in NUMBER_TYPES:
            # Longs where they will do, since doubles cannot tell long ids apart.
            are_whole = convert(data[key], _LONG)[0].null_count == convert(data[key], _DOUBLE)[0].null_count
            self._number = _LONG if are_whole else _DOUBLE
        keys = self._comparable(data[key])
        self._rows = np.flatnonzero(keys.is_valid())
        keys = keys.drop_null()
        counts = keys.value_counts()
        if len(counts) < len(keys):
            repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
            raise Error(f"the key {as_text(repeated)[0].as_py()!r} stands more than once in the column {key!r}.")
        self._numbers = pd.Index(keys.to_numpy() if self._number else [])
        self._texts = KeyIndex()
        if not self._number:
            self._texts.add(keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return LookupTable, (self.data, self.definition, self.key, self.event_key)

    def find(self, keys: pa.Array) -> Integers:
        """Return the table's row for each key, or -1."""
        keys = self._comparable(keys)
        known = keys.drop_null() if keys.null_count else keys
        found = self._numbers.get_indexer(known.to_numpy()) if self._number else self._texts.find(known)
        if len(self._rows) < self.data.num_rows:
            found = np.append(self._rows, -1)[found]
        if not keys.null_count:
            return found
        rows = np.full(len(keys), -1)
        rows[np.asarray(keys.is_valid())] = found
        return rows

    def _comparable(self, keys: pa.Array) -> pa.Array:
        if not self._number:
            return as_text(keys)
        # By way of text, a float of 0.1 becomes the double 0.1.
        return convert(as_text(keys) if keys.type == pa.float32() else keys, self._number)[0]


class LookupResource(Resource, Generic[_Source]):
    """A resource whose versions are `LookupTable`s of one definition."""

    storable = True

    def __init__(
        self, source: _Source, *, key: str, columns: Sequence[str] | None, event_key: Field, refresh: timedelta | None
    ) -> None:
        self.refresh = refresh
        self._source, self._key, self._columns, self._event_key = source, key, columns, event_key
        self._lookup: LookupTable | None = None

    def pack(self, version: LookupTable, before: LookupTable | None) -> Snapshot:
        return {"rows": pa.table(version.data)}

    def unpack(self, tables: Snapshot, before: LookupTable | None) -> LookupTable | None:
        like = self._lookup
        if like is None or not tables["rows"].schema.equals(like.data.schema):
            return None
        return LookupTable(whole(tables["rows"]), like.definition, like.key, like.event_key)


class TableResource(LookupResource[Location | FrameOption]):
    """A lookup table from a file or a DataFrame. Its columns and their types are those of the first load."""

    _loaded: object = None

    @property
    def files(self) -> tuple[Path, ...]:
        return (self._source.path,) if isinstance(self._source, Location) else ()

    @property
    def label(self) -> str:
        return f"the table {self._source.stem if isinstance(self._source, Location) else self._key}"

    def load(self) -> LookupTable:
        source: Path | FrameOption
        if isinstance(self._source, Location):
            source = self._source.existing_file()
            status = source.stat()
            state: object = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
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
        return source.once((self._key, *(self._columns or ()), self._event_key), partial(self._read, source))

    def _read(self, source: Path | FrameOption) -> LookupTable:
        definition = self._lookup.definition if self._lookup else self._infer(source)
        data, refused = _whole(source, definition)
        if refused and not self._lookup:
            # Inference saw only the first records, and lets a few stray values pass. A table may lose no row.
            plain = [
                name for name, field in definition.fields.items() if field.label in (*NUMBER_TYPES, "date", "boolean")
            ]
            texts, _ = _whole(source, definition.with_fields(dict.fromkeys(plain, "string")))
            mixed = [name for name in plain if convert(texts[name], definition[name])[1]]
            definition = definition.with_fields(dict.fromkeys(mixed, "string"))
            data, refused = _whole(source, definition)
        if refused:
            raise Error(f"record {refused[0].position}: {refused[0].reason}")
        return LookupTable(data, definition, next(iter(definition.fields)), self._event_key)

    def _infer(self, source: Path | FrameOption) -> Definition:
        """Return the definition of the key, then of the wanted columns."""
        wanted = [self._key, *(self._columns or ())]
        fields, typed = infer_columns(
            source if isinstance(source, Path) else source.frame, wanted, others=not self._columns
        )
        definition = Definition("table", fields=fields)
        if typed or self._event_key.type != "string":
            return definition
        # Text is matched as text, unless the table's keys are numbers that stay apart as numbers.
        as_texts = definition.with_fields({self._key: "string"})
        if fields[self._key].type in NUMBER_TYPES:
            texts = _whole(source, as_texts.keeping([self._key]))[0][self._key]
            if pc.count_distinct(convert(texts, fields[self._key])[0]) == pc.count_distinct(texts):
                return definition
        return as_texts


def _whole(source: Path | FrameOption, definition: Definition) -> tuple[pa.RecordBatch, list[RejectedRecord]]:
    if isinstance(source, Path):
        parts = list(format_for(source, None).read(source, definition))
    else:
        parts = [parse_frame(source.frame, settle_frame(source.frame, definition))]
    data = pa.concat_batches([definition.no_rows, *(part.data for part in parts)])
    return data, [refused for part in parts for refused in part.refused]
