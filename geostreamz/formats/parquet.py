"""Parquet, with GeoParquet's metadata where there is geometry."""

import json
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyproj

from geostreamz.events.batch import geometry_column
from geostreamz.events.convert.geometries import points_as_wkb
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Payload, Readable, opened, suffixes_of
from geostreamz.formats.format import BinaryDecoder, Decoder, Encoder, Format
from geostreamz.formats.frames import raw_arrow
from geostreamz.formats.to_frames import free_geometry_name
from geostreamz.messages import Error

_ROWS_READ = 50_000
_ROW_GROUP = 100_000
_ROW_GROUP_BYTES = 128 * 2**20
_MOST_LOOSE_BATCHES = 256
_LARGEST_MESSAGE = 256 * 2**20
# Before 21, pyarrow has no such option, and reads no extension types.
_NO_EXTENSIONS = {"arrow_extensions_enabled": False} if pa.cpp_version_info.major >= 21 else {}


class Parquet(Format):
    """A Parquet file. Geometry is read and written as GeoParquet."""

    type: Literal["parquet"] = "parquet"
    compression: Literal["zstd", "snappy", "gzip", "none"] = "zstd"
    """How the columns are compressed when written."""

    suffixes = (".parquet", ".geoparquet", ".pq")
    media_type = "application/vnd.apache.parquet"

    def decoder(self) -> Decoder:
        return BinaryDecoder(self)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        return self.scan_only(path, definition, None)

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        with _parquet_file(path) as file:
            schema, total, done, columns = file.schema_arrow, file.metadata.num_rows, 0, None
            if isinstance(path, Payload):
                _check_fits_in_memory(path, file.metadata)
            if definition and only and (found := match_names(definition.fields, schema.names).get(only)):
                definition, columns = definition.keeping([only]), [found]
            for batch in file.iter_batches(_ROWS_READ, columns=columns) if total else [schema.empty_table()]:
                raw = raw_arrow(batch.replace_schema_metadata(schema.metadata), definition, done + 1)
                done += batch.num_rows
                yield replace(raw, progress=done / total if total else 1.0)

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        if continuing:
            raise Error("a parquet file cannot be added to.")
        return _ParquetEncoder(definition, sink, self.compression)


@contextmanager
def _parquet_file(path: Readable) -> Iterator[pq.ParquetFile]:
    with opened(path) as source, ExitStack() as stack:
        if not path.stat().st_size:
            raise Error(f"{path.name} is empty.")
        file: Any = path
        if isinstance(path, Payload):
            file = pa.BufferReader(path.data)
        elif suffixes_of(path)[1]:  # Parquet is read from its end, which gzip cannot jump to.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source.stream, file)
        try:
            yield stack.enter_context(pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False))
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{path.name} is not a whole Parquet file: {str(error).rstrip('.')}.") from None


def has_our_metadata(path: Readable, compression: str) -> bool:
    """Tell whether a file is as our encoder leaves one. Other programs add keys of their own, or compress otherwise."""
    with _parquet_file(path) as file:
        metadata, keys = file.metadata, dict(file.metadata.metadata or {})
    geo = json.loads(keys.pop(b"geo", b"null"))
    if list(keys) != [b"ARROW:schema"] or not metadata.created_by.startswith("parquet-cpp-arrow"):
        return False
    if geo:
        return "creator" not in geo and all(column["geometry_types"] == [] for column in geo["columns"].values())
    used = metadata.row_group(0).column(0).compression.lower() if metadata.num_rows else compression
    return used.replace("uncompressed", "none") == compression


def _check_fits_in_memory(message: Payload, metadata: pq.FileMetaData) -> None:
    """Refuse a message that would unpack to too much, since all its records are held at once."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    columns = [group.column(number) for group in groups for number in range(group.num_columns)]
    size = sum(max(column.total_uncompressed_size, 8 * column.num_values) for column in columns)
    if size <= _LARGEST_MESSAGE:
        # A dictionary repeats a long text at no cost, so each is first measured as it is stored.
        texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        file = pq.ParquetFile(pa.BufferReader(message.data), read_dictionary=texts, **_NO_EXTENSIONS)
        size += sum(_repeated_size(column) for batch in file.iter_batches(columns=texts) for column in batch.columns)
    if size > _LARGEST_MESSAGE:
        raise Error(f"{message.name} unpacks to more than {_LARGEST_MESSAGE // 2**20} MB. Send it in parts.")


def _repeated_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if pa.types.is_struct(column.type):
        return sum(map(_repeated_size, column.flatten()))
    return _repeated_size(column.values) if pa.types.is_nested(column.type) else 0


class GeoParquetLayout:
    """The columns and the metadata with which a definition's rows are stored."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        crs = {name: field.crs for name, field in definition.fields.items() if field.label == "geometry"}
        self._fields = list(crs)
        primary = definition.geometry or next(iter(crs), None)
        self.added: str | None = None
        """The column of points that it adds to x and y fields."""
        if isinstance(primary, Coordinates):
            self.added = free_geometry_name(definition)
            crs[self.added], primary = primary.crs, self.added
        self.schema = self.stored(definition.no_rows).schema
        if crs:
            columns = {name: _column_metadata(column_crs) for name, column_crs in crs.items()}
            geo = {"version": "1.1.0", "primary_column": primary, "columns": columns}
            self.schema = self.schema.with_metadata({"geo": json.dumps(geo)})

    def stored(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """Return rows as they are stored."""
        columns = {name: data.column(name) for name in self._definition.fields}
        if self.added:
            columns[self.added] = points_as_wkb(geometry_column(data, self._definition))
        for name in self._fields:
            if columns[name].type != pa.binary():
                columns[name] = points_as_wkb(columns[name])
        return pa.record_batch(columns)


class _ParquetEncoder(Encoder):
    """An encoder that holds rows until they fill a row group."""

    def __init__(self, definition: Definition, sink: BinaryIO, compression: str) -> None:
        self._layout = GeoParquetLayout(definition)
        self._writer = pq.ParquetWriter(sink, self._layout.schema, compression=compression)
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = self._loose = 0

    def write(self, data: pa.RecordBatch) -> None:
        if not data.num_rows:
            return
        self._held.append(data)
        self._rows += data.num_rows
        self._bytes += data.nbytes
        self._loose += 1
        if self._rows >= _ROW_GROUP or self._bytes >= _ROW_GROUP_BYTES:
            self._flush()
        elif self._loose == _MOST_LOOSE_BATCHES:  # a batch of one row takes far more room than its row
            self._held[-self._loose :] = [pa.concat_batches(self._held[-self._loose :])]
            self._loose = 0

    def _flush(self) -> None:
        if self._held:
            self._writer.write_batch(self._layout.stored(pa.concat_batches(self._held)))
        self._held, self._rows, self._bytes, self._loose = [], 0, 0, 0

    def close(self) -> None:
        self._flush()
        self._writer.close()


def _column_metadata(crs: str) -> dict[str, Any]:
    # With no "crs", GeoParquet means longitude and latitude on WGS 84.
    stated = {} if crs == WGS84 else {"crs": pyproj.CRS(crs).to_json_dict()}
    return {"encoding": "WKB", "geometry_types": [], **stated}
