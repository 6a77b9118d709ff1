"""The one unit of storage: some JSON, some Arrow tables and perhaps plain bytes, with checksums."""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

MAGIC = b"GSZ1"
_SIZES = struct.Struct("<IQI")  # the length of the JSON, and the length and the checksum of what follows it
_FRAME = struct.Struct(f"<4sI{_SIZES.size}s")  # the magic, the checksum of the sizes and the JSON, and the sizes
_LONGEST_JSON = 1 << 30

Tables = Mapping[str, pa.Table | pa.RecordBatch]


class DamagedError(Exception):
    """The bytes are not what was written."""


class Entry(NamedTuple):
    """The unit of storage: some JSON, some Arrow tables, and perhaps plain bytes."""

    metadata: dict[str, Any]
    tables: Tables
    rest: bytes = b""
    """The bytes after the tables."""


def encode(
    metadata: Mapping[str, Any], tables: Tables | None = None, rest: bytes = b"", *, compress: bool = False
) -> bytes:
    """Return an entry's bytes."""
    streams = {name: _stream(table, compress) for name, table in (tables or {}).items()}
    text = json.dumps([metadata, {name: len(stream) for name, stream in streams.items()}]).encode()
    body, checksum = [*streams.values(), rest], 0
    for part in body:
        checksum = zlib.crc32(part, checksum)
    sizes = _SIZES.pack(len(text), sum(map(len, body)), checksum)
    return b"".join([_FRAME.pack(MAGIC, zlib.crc32(sizes + text), sizes), text, *body])


def read_entry(file: BinaryIO, *, tables: bool = True) -> Entry | None:
    """Read the next entry, or None at the end. Without `tables`, those are skipped and not checked."""
    if not (frame := file.read(_FRAME.size)):
        return None
    if len(frame) < _FRAME.size or not frame.startswith(MAGIC):
        raise DamagedError
    _, head_checksum, sizes = _FRAME.unpack(frame)
    text_size, body_size, body_checksum = _SIZES.unpack(sizes)
    if text_size > _LONGEST_JSON or zlib.crc32(sizes + (text := file.read(text_size))) != head_checksum:
        raise DamagedError
    metadata, lengths = json.loads(text)
    if not tables:
        file.seek(body_size, 1)
        return Entry(metadata, {})
    if len(body := file.read(body_size)) < body_size or zlib.crc32(body) != body_checksum:
        raise DamagedError
    source = pa.BufferReader(body)
    found = {name: pa.ipc.open_stream(source.read_buffer(size)).read_all() for name, size in lengths.items()}
    return Entry(metadata, found, source.read())


def whole(table: pa.Table) -> pa.RecordBatch:
    """Return a table as one batch."""
    batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _stream(table: pa.Table | pa.RecordBatch, compress: bool) -> pa.Buffer:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4" if compress else None)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write(table)
    return sink.getvalue()
