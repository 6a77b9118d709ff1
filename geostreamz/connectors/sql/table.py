"""A query as the table of `enrich`."""

from collections.abc import Mapping

import pyarrow as pa

from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.connectors.sql.results import check_no_curves
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import can_name_a_field
from geostreamz.formats.decode.chunks import check_same_crs, convert_raw, places_in_header
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.formats.inference import column_fields
from geostreamz.messages import Error, about
from geostreamz.resources.remote_tables import CORRECT_FIELDS, RemoteTable


class QueryTable(RemoteTable[SqlQuery]):
    """A lookup table that is read from a database."""

    def find_fields(self) -> Mapping[str, Field]:
        with about(self.label):
            raw = self._source.records()
        fields = column_fields(
            RecordSample(iter([raw])), {name: name for name in raw.columns if can_name_a_field(name)}
        )
        # Inference sees only the first rows, and lets a few stray values pass. A table may lose no row.
        mixed = [name for name, field in fields.items() if convert_raw(raw.columns[name], field)[1]]
        return fields | dict.fromkeys(mixed, Field("string"))

    def read(self, definition: Definition) -> pa.RecordBatch:
        raw, arrays = self._source.records(), []
        columns = list(raw.columns)
        for name, place in places_in_header(columns, definition.fields).items():
            if (field := definition[name]).type == "geometry":
                check_same_crs(raw.geometries.get(columns[place]), field.crs, name)
                check_no_curves(name, raw.columns[columns[place]])
            values, problems = convert_raw(raw.columns[columns[place]], field)
            if problems:
                raise Error(f"row {problems.rows[0] + 1}: {name}: {problems.reasons[0]} {CORRECT_FIELDS}")
            arrays.append(values)
        return pa.record_batch(arrays, schema=definition.arrow_schema)
