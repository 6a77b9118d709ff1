"""The rows that a database gives, as raw columns."""

import re
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from geostreamz.events.field import Field
from geostreamz.formats.decode.chunks import RawColumns, places_in_header
from geostreamz.formats.decode.records import record_text
from geostreamz.messages import Error

Row = Sequence[Any]
_HAS_SRID = 0x20000000
_ENVELOPE_BYTES = (0, 32, 48, 48, 64, 0, 0, 0)  # by the three bits that a GeoPackage's blob has for it
_WKT = re.compile(r"(?i)(?:SRID=(\d+);)?(?=(?:(?:multi)?(?:point|linestring|polygon)|geometrycollection)\s*[zm]*\s*\()")
_LONG = Field("long")


@dataclass(frozen=True)
class QueryResult:
    """The answer to a query."""

    names: Sequence[str]
    rows: Sequence[Row]
    stated: Mapping[str, Field] = field(default_factory=dict)
    """The types that the database gives to columns."""
    srids: Mapping[str, int] = field(default_factory=dict)
    """The columns that the database calls geometry, each with the SRID that it is declared with, or 0."""


def raw_columns(result: QueryResult, crs_of: Callable[[int], str | None]) -> RawColumns:
    """Return a result's columns, with geometry as WKB. `crs_of` gives the CRS of an SRID."""
    names, rows = result.names, result.rows
    places_in_header(names, None)
    columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
    stated, geometries, as_text = dict(result.stated), {}, {}
    for name, values in columns.items():
        kinds = set() if name in stated else set(map(type, values)) - {type(None)}
        if kinds == {int}:
            stated[name] = _LONG
        if kinds == {Decimal} and any(_is_long_and_whole(value) for value in values):
            fits = all(not value or (value.is_finite() and value.adjusted() < 18 and not value % 1) for value in values)
            stated[name] = _LONG if fits else Field("string")
        if name in result.srids:
            values = columns[name] = [value and bytes.fromhex(value) for value in values]
        elif kinds == {str} and _WKT.match(next(filter(None, values), "")):
            starts = [value and _WKT.match(value) for value in values]
            as_text[name] = crs_of(_only_srid(name, (int(start[1]) for start in starts if start and start[1])))
            columns[name] = [
                value[start.end() :] if start else value for value, start in zip(values, starts, strict=True)
            ]
            continue
        elif kinds != {bytes}:
            continue
        srids = {_srid(head) for head in {value[:9] for value in values if value}} - {None}
        if not (srids or name in result.srids):
            columns[name] = [value and value.hex() for value in values]
            continue
        geometries[name] = crs_of(_only_srid(name, filter(None, [*srids, result.srids.get(name)])))
        columns[name] = [_without_header(value) if value and value[0] > 1 else value for value in values]

    def record(row: int) -> str:
        return record_text(dict(zip(names, rows[row], strict=True)))

    positions, geometries = np.arange(1, len(rows) + 1), geometries | as_text
    return RawColumns(columns, positions, record, "json" if rows else "typed", geometries=geometries, stated=stated)


def check_no_curves(name: str, shapes: Iterable[Any]) -> None:
    """Refuse a column of WKB that has a curved shape."""
    for shape in shapes:
        if isinstance(shape, bytes) and len(shape) > 4:
            code = int.from_bytes(shape[1:5], "little" if shape[0] else "big")
            if 8 <= (code & 0xFFFF) % 1000 <= 12:
                raise Error(f"the column {name!r} has curves. Make them lines in the query, as with ST_CurveToLine.")


def _is_long_and_whole(value: Decimal | None) -> bool:
    """Tell whether it is an integer of more digits than a double keeps."""
    return value is not None and value.adjusted() >= 15 and value == value.to_integral_value()


def _srid(head: bytes) -> int | None:
    """Return the SRID in the first bytes of WKB or of a GeoPackage's blob: 0 for none, and None for other bytes."""
    if len(head) < 9:
        return None
    if head.startswith(b"GP\0"):
        return max(int.from_bytes(head[4:8], "little" if head[3] & 1 else "big", signed=True), 0)
    if head[0] > 1:
        return None
    code, srid = struct.unpack("<II" if head[0] else ">II", head[1:])
    if not (code & 0x1FFFFFFF < 4000 and 1 <= (code & 0xFFFF) % 1000 <= 17):
        return None
    return int(srid) if code & _HAS_SRID else 0


def _only_srid(name: str, srids: Iterable[int]) -> int:
    if len(found := sorted(set(srids))) > 1:
        raise Error(
            f"the column {name!r} has shapes of several SRIDs, such as {found[0]} and {found[1]}. "
            "Bring them to one in the query, as with ST_Transform."
        )
    return found[0] if found else 0


def _without_header(blob: bytes) -> bytes:
    return blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :] if blob.startswith(b"GP\0") and len(blob) > 8 else blob
