"""Rows and fences as Arrow IPC streams, for the server to write and `RemoteService` to read."""

import json

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch
from geostreamz.geo.fences import packing
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.server.state.newest_rows import RowsSince
from geostreamz.storage.entries import whole
from geostreamz.storage.record_table import definition_from, definition_metadata

ARROW = "application/vnd.apache.arrow.stream"
_STAMPS = ("$time", "$received", "$clock", "$source", "$seq")
_ATTRIBUTE = "attribute."


def write_news(news: RowsSince) -> bytes:
    """Return the rows' fields and then their stamps, with the rest, the definition and the clock as metadata."""
    rows, metadata = news.rows, {"cursor": news.cursor, "anew": json.dumps(news.anew)}
    if rows is None:
        return _stream(pa.table({}), metadata)
    table = pa.table([*rows.data.columns, *rows.stamps], names=[*rows.data.schema.names, *_STAMPS])
    return _stream(
        table, metadata | {"definition": json.dumps(definition_metadata(rows.definition)), "clock": str(rows.end)}
    )


def read_news(body: bytes) -> RowsSince:
    """Undo `write_news`."""
    table, metadata = _table(body)
    place = metadata["cursor"], metadata["anew"] == "true"
    if "definition" not in metadata:
        return RowsSince(None, *place)
    definition, columns = definition_from(json.loads(metadata["definition"])), whole(table).columns
    data = pa.record_batch(columns[: -len(_STAMPS)], schema=definition.arrow_schema)
    stamps = np.array([column.to_numpy() for column in columns[-len(_STAMPS) :]], np.int64)
    return RowsSince(Batch(definition, data, stamps, int(metadata["clock"])), *place)


def write_fences(fences: FenceSet) -> bytes:
    """Return a row for each fence, with its shape in WKB, and the CRS as metadata."""
    tables = packing.pack(fences, None)
    table, attributes = tables["fences"], tables["attributes"]
    for name, column in zip(attributes.column_names, attributes.columns, strict=True):
        table = table.append_column(_ATTRIBUTE + name, column)
    return _stream(table, {"crs": fences.crs})


def read_fences(body: bytes) -> FenceSet:
    """Undo `write_fences`."""
    table, metadata = _table(body)
    names = [name for name in table.column_names if name.startswith(_ATTRIBUTE)]
    attributes = pa.table({name.removeprefix(_ATTRIBUTE): table[name] for name in names})
    kept = pa.table({"crs": [metadata["crs"]], "head": [0], "tail": [0]})
    return packing.unpack({"kept": kept, "fences": table, "attributes": attributes}, None)


def _stream(table: pa.Table, metadata: dict[str, str]) -> bytes:
    sink, table = pa.BufferOutputStream(), table.replace_schema_metadata(metadata)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


def _table(body: bytes) -> tuple[pa.Table, dict[str, str]]:
    table = pa.ipc.open_stream(body).read_all()
    table.validate(full=True)
    return table, {key.decode(): value.decode() for key, value in (table.schema.metadata or {}).items()}
