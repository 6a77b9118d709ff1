"""Add the columns of a table's row to each event with the same key."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field as Bounds
from pydantic import model_validator

from geostreamz.contracts.durations import Duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Operator, Resource, Step
from geostreamz.events.batch import Batch
from geostreamz.events.columns import taken
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.registry import AnyFormat
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.resources.fences import FenceResource
from geostreamz.resources.remote_tables import RemoteFile
from geostreamz.resources.tables import LookupTable, TableResource, table_of
from geostreamz.steps.base.checks import single_valued, with_new_fields
from geostreamz.steps.fields.table_sources import REMOTE_TABLES, Remote, Table


class Enrich(Step):
    """A step that looks each event up in a table, and adds that row's columns.

    An event with no row gets nulls, and is counted as ``unmatched``.
    """

    positional = "table"
    keeps_values = True

    type: Literal["enrich"] = "enrich"
    table: Table | None = None
    """A file or its URL, a DataFrame, a query, an ArcGIS layer, or fences."""
    key: Annotated[Names, Holds.FIELD, Bounds(min_length=1)]
    """The events' field to look up, or several."""
    table_key: Names | None = None
    """The table's column to find each in. Unless set, the one of the same name, or the name of a fence."""
    fields: Names | None = None
    """The columns to add. All unless set."""
    prefix: str = ""
    """Put before the name of each new field."""
    refresh: Duration | None = None
    """How often to look for changes in the table. Never unless set."""
    format: AnyFormat | None = None
    """The format of a file. Told from its suffix unless set."""
    fences: Geofences | None = None
    """Fences in place of a table, whose attributes are the columns. Edits to them reach the running step."""

    @model_validator(mode="before")
    @classmethod
    def _fences_as_table(cls, options: Any) -> Any:
        is_fences = isinstance(options, dict) and isinstance(options.get("table"), Geofences)
        return (
            {name: value for name, value in options.items() if name != "table"} | {"fences": options["table"]}
            if is_fences
            else options
        )

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if (self.table is None) == (self.fences is None):
            raise Error(
                "give 'table' or 'fences', not both." if self.fences is not None else "the option 'table' is missing."
            )
        if self.table_key and len(set(self.table_key)) != len(self.key):
            raise Error(f"table_key: it should name a column for each key, and so {len(self.key)} in all.")
        if self.format and not isinstance(self.table, Location | RemoteFile):
            raise Error("'format' is for a table that is a file.")
        if self.refresh and self.fences is not None:
            raise Error("fences have a 'refresh' of their own. Give it where they are read.")
        return self

    @property
    def hint(self) -> str:
        if self.fences is not None:
            return self.fences.label
        return self.table.stem if isinstance(self.table, Location) else self.key[0]

    def _keys(self, events: Definition, columns: Sequence[str]) -> dict[str, Field]:
        """Return the events' field for each of the table's key columns."""
        with about("key"):
            fields = [single_valued(events, name) for name in self.key]
            if len(set(self.key)) < len(self.key):
                raise Error("it names a field twice.")
        return dict(zip(self.table_key or columns, fields, strict=True))

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        if self.fences is not None:
            return {"fences": FenceResource(self.fences)}
        return {"table": self._resource(self._keys(inputs[IN], self.key))}

    def recorded(self) -> Self:
        if not isinstance(self.table, Remote) or self.table.fields:
            return self
        # Keys are taken for text here, since that keeps them apart whatever the events' are.
        resource = self._resource(dict.fromkeys(self.table_key or self.key, Field("string")))
        return self.copy(table=self.table.copy(fields=resource.find_fields()))

    def _resource(self, keys: Mapping[str, Field]) -> Any:
        kind: Any = REMOTE_TABLES.get(type(self.table), TableResource)
        return kind(self.table, keys=keys, columns=self.fields, refresh=self.refresh, format=self.format)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        if self.fences is None:
            return EnrichOperator(self, inputs[IN], resources["table"])
        attributes = resources["fences"].attribute_names
        usual = [key if key in attributes else "category" if "category" in key else "name" for key in self.key]
        if not self.table_key and len(set(usual)) < len(usual):
            raise Error("table_key: say which of the fences' name, category and attributes each key is.")
        return EnrichOperator(self, inputs[IN], table_of(resources["fences"], self._keys(inputs[IN], usual)))


class EnrichOperator(Operator):
    """The operator of the enrich step."""

    def __init__(self, step: Enrich, source: Definition, lookup: LookupTable) -> None:
        self._key, self._lookup = step.key, lookup
        left_out = [*lookup.keys, *(("name", "category") if step.fences is not None else ())]
        columns = step.fields or [name for name in lookup.definition.fields if name not in left_out]
        if not columns:
            besides = ", ".join(map(repr, dict.fromkeys(left_out)))
            raise Error(f"the table has no column besides {besides}, so there is nothing to add.")
        self._columns = {step.prefix + name: name for name in columns}
        with about("fields"):
            new = {name: lookup.definition[column] for name, column in self._columns.items()}
        fix = "Set a prefix, such as prefix='table_', or choose some with 'fields'."
        self.outputs = {OUT: with_new_fields(source, new, fix)}
        self.reads = frozenset(step.key)

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        rows = self._lookup.find([batch[name] for name in self._key])
        unmatched = rows < 0
        out.count("unmatched", np.count_nonzero(unmatched))
        indices = pa.array(rows, mask=unmatched if unmatched.any() else None)
        columns = {name: taken(self._lookup.data[column], indices) for name, column in self._columns.items()}
        out.emit(batch.with_columns(self.outputs[OUT], columns))

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        is_table = resource == "table"
        self._lookup = version if is_table else table_of(version, self._lookup.keys, self._lookup.definition.fields)
