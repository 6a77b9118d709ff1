"""Records as a source gave them, in columns but not yet typed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Converted
from geostreamz.events.convert.objects import convert_objects
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.events.names import match_names, spellings
from geostreamz.formats.decode.parsed import Refused
from geostreamz.messages import Error, suggest

Column: TypeAlias = pa.Array | list[Any]


@dataclass(frozen=True)
class Raw:
    """Consecutive records, each of which is a row of `columns` or one of `refused`."""

    columns: Mapping[str, Column]
    """By field where they were read for a definition, else by the source's own names."""
    positions: Integers
    record: Callable[[int], str]
    """Gives the text of a row as it came."""
    kind: Literal["text", "json", "typed"]
    """How much the values say of their types: nothing, what JSON says, or all."""
    refused: Sequence[Refused] = ()
    unknown: Sequence[str] = ()
    """Names in the source that the definition does not have."""
    geometries: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that the source calls geometry, the main one first, each with any CRS that it states."""
    decimal_comma: bool = False
    """Whether the layout suggests that ``1,234`` is a little over one."""
    progress: float | None = None
    stated: Mapping[str, Field] = field(default_factory=dict)
    """The types that the source itself gives to columns, which inference takes as they are."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The column that the source has for each role: ``track_id``, ``time``, ``x``, ``y``, ``z`` or ``geometry``."""
    widths: Mapping[str, int] | None = None
    """If the records name their definitions and were read for none, how many cells those of each name have."""
    message_sizes: Sequence[int] | None = None
    """How many records each message gave, in turn. None if each record came alone."""


def convert_raw(column: Column, field: Field) -> Converted:
    """Convert an Arrow array or a list of Python values."""
    return convert_objects(column, field) if isinstance(column, list) else convert(column, field)


def take_raw(column: Column, rows: Integers) -> Column:
    """Return these rows of an Arrow array or a list."""
    return [column[row] for row in rows] if isinstance(column, list) else column.take(rows)


def raw_values(column: Column) -> list[Any]:
    """Return an Arrow array or a list as a list."""
    return column if isinstance(column, list) else column.to_pylist()


def joined_column(parts: Sequence[Raw], name: str) -> Column:
    """Return one column of consecutive parts. It is null in a part that lacks it."""
    pieces = [part.columns[name] if name in part.columns else [None] * len(part.positions) for part in parts]
    if len(pieces) == 1:
        return pieces[0]
    arrays = [piece for piece in pieces if isinstance(piece, pa.Array)]
    if len(arrays) == len(pieces) and all(array.type == arrays[0].type for array in arrays):
        return pa.concat_arrays(arrays)
    return list(chain.from_iterable(map(raw_values, pieces)))


def places_in_header(names: Sequence[str], fields: Iterable[str] | None) -> dict[str, int]:
    """Return the place of each field's column, or of every column. A field with no column is an error."""
    wanted = list(names if fields is None else fields)
    found = match_names(wanted, names)
    for name in wanted:
        if name not in found:
            if len(several := spellings(wanted, names)[name]) > 1:
                raise Error(f"the field {name!r} could be any of the columns {several}. Spell it as one of them.")
            others = [other for other in names if other not in found.values()]
            raise Error(f"there is no column {name!r}. {suggest(name, others or names)}")
        if names.count(found[name]) > 1:
            raise Error(f"two columns are named {found[name]!r}. Rename one.")
    return {name: names.index(found[name]) for name in wanted}


def axes_from_geometry(definition: Definition, names: Iterable[Any]) -> dict[str, str]:
    """Return the axis of each coordinate field, if these names lack x and y, for a geometry to fill."""
    role = definition.geometry
    if not isinstance(role, Coordinates) or match_names([role.x, role.y], names):
        return {}
    axes = dict(zip(definition.geometry_fields, "xyz", strict=False))
    present = match_names(list(axes), names)
    return {name: axis for name, axis in axes.items() if name not in present}


def check_same_crs(stated: str | None, declared: str | None, name: str) -> None:
    """Refuse a geometry column whose source states another CRS than its field."""
    if stated and declared and stated != declared:
        raise Error(
            f"{name!r} is in the CRS {stated[:80]}, but the definition says {declared[:80]}. "
            "Give the definition the data's CRS, and add a project step to change it."
        )
