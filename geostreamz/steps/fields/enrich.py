"""Add the columns of a table's row to each event with the same key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.connectors.arcgis.table import LayerTable, TableOrLayer
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Operator, Resource, Step
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.resources.tables import LookupTable, TableResource
from geostreamz.steps.base.checks import single_valued, with_new_fields


class Enrich(Step):
    """A step that looks each event up in a table, and adds that row's columns.

    An event with no row gets nulls, and is counted as ``unmatched``.
    """

    positional = "table"

    type: Literal["enrich"] = "enrich"
    table: TableOrLayer
    """A file, a DataFrame, or an ArcGIS layer."""
    key: Annotated[str, Holds.FIELD]
    """The events' field to look up."""
    table_key: str | None = None
    """The table's column to find it in. The same as `key` unless set."""
    fields: Names | None = None
    """The columns to add. All unless set."""
    prefix: str = ""
    """Put before the name of each new field."""
    refresh: Duration | None = None
    """How often to look for changes in the table. Never unless set."""

    @property
    def hint(self) -> str:
        return self.table.stem if isinstance(self.table, Location) else self.key

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        with about("key"):
            key = single_valued(inputs[IN], self.key)
        kind: Any = LayerTable if isinstance(self.table, FeatureLayer) else TableResource
        table = kind(
            self.table, key=self.table_key or self.key, columns=self.fields, event_key=key, refresh=self.refresh
        )
        return {"table": table}

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return EnrichOperator(self, inputs[IN], resources["table"])


class EnrichOperator(Operator):
    """The operator of the enrich step."""

    def __init__(self, step: Enrich, source: Definition, lookup: LookupTable) -> None:
        self._key, self._lookup = step.key, lookup
        columns = step.fields or [name for name in lookup.definition.fields if name != lookup.key]
        if not columns:
            raise Error(f"the table has no column besides {lookup.key!r}, so there is nothing to add.")
        self._columns = {step.prefix + name: name for name in columns}
        new = {name: lookup.definition[column] for name, column in self._columns.items()}
        fix = "Set a prefix, such as prefix='table_', or choose some with 'fields'."
        self.outputs = {OUT: with_new_fields(source, new, fix)}
        self.reads = frozenset([step.key])

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        rows = self._lookup.find(batch[self._key])
        unmatched = rows < 0
        out.count("unmatched", np.count_nonzero(unmatched))
        indices = pa.array(rows, mask=unmatched if unmatched.any() else None)
        columns = {name: self._lookup.data[column].take(indices) for name, column in self._columns.items()}
        out.emit(batch.with_columns(self.outputs[OUT], columns))

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        self._lookup = version
