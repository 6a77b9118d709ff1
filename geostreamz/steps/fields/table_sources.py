"""What the table of `enrich` can be, and the resource that reads each kind."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import PlainValidator

from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.connectors.arcgis.table import LayerTable
from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.connectors.sql.table import QueryTable
from geostreamz.contracts.python_objects import FrameOption, as_table
from geostreamz.locations import Location
from geostreamz.resources.remote_tables import RemoteFile, RemoteFileTable, RemoteTable

Remote: TypeAlias = FeatureLayer | SqlQuery | RemoteFile
REMOTE_TABLES: Mapping[type, type[RemoteTable[Any]]] = {
    FeatureLayer: LayerTable,
    SqlQuery: QueryTable,
    RemoteFile: RemoteFileTable,
}


def _table(value: Any) -> Location | FrameOption | Remote:
    if isinstance(value, SqlQuery):
        return SqlQuery(**value.plain_options())
    if isinstance(value, FeatureLayer | RemoteFile):
        return value
    if isinstance(value, Mapping):
        kind = SqlQuery if value.keys() & {"sql", "query"} else RemoteFile if "path" in value else FeatureLayer
        return kind(**value)
    table = as_table(value)
    return RemoteFile(path=table) if isinstance(table, Location) and table.is_url else table


Table = Annotated[Location | FrameOption | Remote, PlainValidator(_table, json_schema_input_type=str | Remote)]
