"""Fields with dots in their names, such as ``position.lat``, read from the members of nested values."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import is_list
from geostreamz.events.names import match_names, splits, values_under
from geostreamz.formats.decode.chunks import Column, raw_values

_DEEPEST = 8


def member_columns(
    wanted: Iterable[str], names: Collection[str], column: Callable[[str], Column]
) -> tuple[dict[str, Column], set[str]]:
    """Return the column for each wanted path that leads into one of the `names`, and the names that paths begin at.

    >>> member_columns(["at.xy.1"], ["at"], lambda name: [{"xy": [4, 52]}, None])
    ({'at.xy.1': [52, None]}, {'at'})
    """
    found, outer = {}, set()
    for path in wanted:
        for head, rest in splits(path):
            if name := match_names([head], names).get(head):
                outer.add(name)
                if (values := _member(column(name), rest)) is not None:
                    found[path] = values
                    break
    return found, outer


def _member(column: Column, path: str) -> Column | None:
    members, items = members_of(column), None
    if name := match_names([path], members).get(path):
        return members[name]()
    number, _, rest = path.partition(".")
    if number.isascii() and number.isdigit() and (isinstance(column, list) or is_list(column.type)):
        at = int(number)
        items = [
            value[at] if isinstance(value, list | tuple) and at < len(value) else None for value in raw_values(column)
        ]
    if items and any(item is not None for item in items):
        return _member(items, rest) if rest else items
    return member_columns([path], members, lambda name: members[name]())[0].get(path)


def members_of(column: Column) -> dict[str, Callable[[], Column]]:
    """Return, by name, what gives each member of a column of objects. Another column has none."""
    if not isinstance(column, list):
        names = [member.name for member in column.type] if pa.types.is_struct(column.type) else []
        return {name: partial(pc.struct_field, column, [place]) for place, name in enumerate(names)}
    groups = [value if isinstance(value, Mapping) else {} for value in column]
    keys = [key for key in dict.fromkeys(chain.from_iterable(groups)) if isinstance(key, str)]
    return {key: partial(values_under, groups, key, [key]) for key in keys}


def all_members(columns: Mapping[str, Column], depth: int = 0) -> Iterator[tuple[str, Column]]:
    """Yield the path and the values of each member of these columns, at any depth."""
    for name, column in columns.items() if depth < _DEEPEST else ():
        members = {f"{name}.{key}": values() for key, values in members_of(column).items()}
        yield from members.items()
        yield from all_members(members, depth + 1)
