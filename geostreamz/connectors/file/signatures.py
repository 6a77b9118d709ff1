"""Tells the files that geostreamz wrote, which a finite run may replace, from all others.

A file gets a signature as it is written. One that has none, since it is a copy or is older, is judged by its content.
"""

import contextlib
import io
import os
import zlib
from collections.abc import Collection
from pathlib import Path

import pyarrow.parquet as pq

from geostreamz.connectors.file.names import partial_of
from geostreamz.events.convert.texts import object_as_json
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.files import opened
from geostreamz.formats.format import Format, TextFormat
from geostreamz.formats.parquet import Parquet, has_our_metadata

_ATTRIBUTE = "user.geostreamz"
_UNFINISHED = b"unfinished"
_END_BYTES = 1 << 16
_ROWS_COMPARED = 100
_TELLING_COLUMNS = 3


def sign_partial(path: Path) -> None:
    """Note that the partial file of `path` is ours, whatever it will hold, if its file system can."""
    _set_attribute(partial_of(path), _UNFINISHED)


def sign(path: Path) -> None:
    """Note what the finished partial file of `path` holds: in an extended attribute, or else in a hidden file."""
    if not _set_attribute(partial_of(path), signature := _signature(partial_of(path))):
        _signature_file(path).write_bytes(signature)


def is_foreign(path: Path, file_format: Format, definition: Definition) -> bool:
    """Tell whether there is a file with something in it that geostreamz did not write."""
    if not path.is_file() or not path.stat().st_size:
        return False
    signatures = []
    with contextlib.suppress(AttributeError, OSError):
        signatures.append(os.getxattr(path, _ATTRIBUTE))
    with contextlib.suppress(OSError):
        signatures.append(_signature_file(path).read_bytes())
    if _signature(path) in signatures or (path.suffix == ".partial" and _UNFINISHED in signatures):
        return False
    if set(signatures) - {_UNFINISHED}:  # somebody has changed it since
        return True
    with contextlib.suppress(Exception):  # what cannot be read in this format is not ours
        return not _looks_ours(path, file_format, definition)
    return True


def are_most_of(columns: Collection[str], fields: Collection[str]) -> bool:
    """Tell whether a flow with these fields could once have had just those columns."""
    return set(columns) <= set(fields) and 2 * len(columns) > len(fields)


def _are_telling(shared: Collection[str], definition: Definition) -> bool:
    """Tell whether a file that is laid out as ours has enough of a flow's fields to be of an earlier version of it."""
    return len(shared) >= _TELLING_COLUMNS or 2 * len(shared) > len(definition.fields)


def _looks_ours(path: Path, file_format: Format, definition: Definition) -> bool:
    if isinstance(file_format, Parquet):
        shared = definition.fields.keys() & pq.read_schema(path).names
        return has_our_metadata(path, file_format.compression) and _are_telling(shared, definition)
    if not isinstance(file_format, TextFormat):
        return False
    with opened(path, file_format.encoding) as source:
        head = source.read()
    plain = file_format.in_utf8()
    if not file_format.appendable:  # a document, whose opening and line breaks no other program has
        context, _, rest = head.partition(b"\n")
        ours = plain.as_document(definition.no_rows, definition).partition(b"\n")[0]
        is_alike = context == ours or (b'"fields":[' in context and context.endswith(b'"features":['))
        first = rest.partition(b"\n")[0]
        shared = [name for name in definition.fields if f"{object_as_json(name)}:".encode() in first]
        return is_alike and (first.startswith(b"]") or (first.startswith(b'{"') and _are_telling(shared, definition)))
    columns = file_format.columns_in(path, definition) or list(definition.fields)
    if not are_most_of(columns, definition.fields):
        return False
    # Lines have no metadata, but ours are the same bytes when they are read and written again.
    written = {
        name: definition[name].copy(column=None, nulls=(), format=None, decimal=".", thousands=None) for name in columns
    }
    parsed = next(file_format.read(path, held := Definition(fields=written)))
    plain.encoder(held, again := io.BytesIO()).write(parsed.data[:_ROWS_COMPARED])
    return not parsed.refused and head[: again.tell()] == again.getvalue()[: len(head)]


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        checksum, size = zlib.crc32(file.read(_END_BYTES)), file.seek(0, os.SEEK_END)
        file.seek(max(size - _END_BYTES, 0))
        return f"{size} {zlib.crc32(file.read(), checksum)}".encode()


def _signature_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.written")


def _set_attribute(path: Path, value: bytes) -> bool:
    try:
        os.setxattr(path, _ATTRIBUTE, value)
    except (AttributeError, OSError):  # Python has them only on Linux
        return False
    return True
