"""Lookup tables on other systems. Their fields are recorded, so that a service can be checked with no connection."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar

import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.chunks import places_in_header
from geostreamz.formats.registry import format_for
from geostreamz.locations import VARIABLE, LiteralLocation, Location
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Options
from geostreamz.resources.tables import LookupResource, LookupTable, TableResource

CORRECT_FIELDS = "If the column has another type now, correct its 'fields', or leave them out."


class RemoteSource(Protocol):
    """The declaration of a table on another system."""

    @property
    def fields(self) -> Mapping[str, Field] | None:
        """Its fields, if they are recorded."""

    @property
    def label(self) -> str:
        """Its name."""


_Source = TypeVar("_Source", bound=RemoteSource)


class RemoteTable(LookupResource[_Source]):
    """A lookup table on another system. Until it connects, it has the recorded fields and no rows."""

    kind: ClassVar[str] = "table"
    adds_geometry: ClassVar[bool] = True
    """Whether its geometry is among the columns to add, when none are chosen."""

    @abstractmethod
    def find_fields(self) -> Mapping[str, Field]:
        """Ask the other system for all the table's fields."""

    @abstractmethod
    def read(self, definition: Definition) -> pa.RecordBatch:
        """Return all its rows. One that cannot be read is an error."""

    @property
    def label(self) -> str:
        return f"the {self.kind} {self._source.label}"

    @property
    def has_unknown_fields(self) -> bool:
        return not self._source.fields

    def connect(self) -> None:
        before = self.load()
        with about(self.label):
            if not (data := self.read(before.definition)).equals(before.data):
                self._lookup = LookupTable(data, before.definition, self._keys)

    def load(self) -> LookupTable:
        if self._lookup is None:
            recorded = list((self._source.fields or {}).items())
            with about(self.label):
                places = places_in_header([name for name, _ in recorded], [*self._keys, *(self._columns or ())])
            for place, (name, field) in enumerate(() if self._columns else recorded):
                if place not in places.values() and (self.adds_geometry or field.type != "geometry"):
                    places[name] = place
            definition = Definition("table", fields={name: recorded[place][1] for name, place in places.items()})
            self._lookup = LookupTable(definition.no_rows, definition, self._keys)
        return self._lookup

    def reload(self) -> LookupTable:
        self.connect()
        return self.load()


class RemoteFile(Options):
    """A table in a file at a URL."""

    positional = "path"

    path: Location
    """The file's https:// or s3:// URL."""
    fields: ByName[Field] | None = None
    """Its fields, as `Service.save` records them, so that a service file can be checked with no connection."""

    @property
    def label(self) -> str:
        """The file's name."""
        return self.path.stem


class RemoteFileTable(RemoteTable[RemoteFile]):
    """A lookup table that is read from a copy of a file."""

    _last: tuple[Path | None, pa.RecordBatch] = None, None

    @property
    def files(self) -> tuple[Path, ...]:
        path = self._source.path
        return () if path.is_url or VARIABLE.search(path.text) else (path.path,)

    def find_fields(self) -> Mapping[str, Field]:
        copy = self._source.path.fetched()
        local = TableResource(
            LiteralLocation.of(copy), keys=self._keys, columns=None, refresh=None, format=self._format
        )
        try:
            return local.load().definition.fields
        except Error as error:
            raise Error(str(error).replace(str(copy), self._source.label)) from None

    def read(self, definition: Definition) -> pa.RecordBatch:
        if (copy := self._source.path.fetched()) is self._last[0]:
            return self._last[1]
        parts = list(format_for(copy, self._format).read(copy, definition))
        for refused in (refused for part in parts for refused in part.refused):
            raise Error(f"record {refused.position}: {refused.reason} {CORRECT_FIELDS}")
        self._last = copy, pa.concat_batches([definition.no_rows, *(part.data for part in parts)])
        return self._last[1]
