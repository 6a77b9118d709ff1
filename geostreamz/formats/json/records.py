"""The records in a JSON document, found at a path, in lists or under keys."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any

from geostreamz.events.columns import quoted
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.numbered_columns import MOST_COLUMNS, names_in_order
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decode.records import record_text
from geostreamz.formats.json_text.document import Document, Run
from geostreamz.messages import Error, suggest

ANY_KEY = "*"


@dataclass(frozen=True)
class _JsonPath:
    """The path by which a value was reached."""

    outline: Callable[[], Any]
    """Gives the document's own object, without the arrays in it."""
    keys: tuple[str, ...] = ()
    parents: tuple[tuple[str, Mapping[str, Any]], ...] = ()
    """The objects within lists that lie on the way, outermost first, each with the name that it stood under."""
    matched: tuple[str, ...] = ()
    """The keys that a ``*`` stood for."""

    def down(self, step: str, key: str, parent: Mapping[str, Any] | None = None) -> "_JsonPath":
        name = next((outer for outer in reversed(self.keys) if outer != ANY_KEY), "root")
        parents = self.parents if parent is None else (*self.parents, (name, parent))
        return _JsonPath(self.outline, (*self.keys, step), parents, self.matched + (key,) * (step == ANY_KEY))


@dataclass(frozen=True)
class RecordFinder:
    """A search for the records of one definition. `Json` describes its options."""

    path: Sequence[str]
    columns: Sequence[str] | None
    key: str
    inherit: bool | None
    definition: Definition | None
    in_bulk: Callable[[Run], RawColumns | None] | None = None
    """Reads a long run of objects that are records as they stand."""

    def records(self, document: Document, outline: Callable[[], Any]) -> Iterator[Any]:
        """Yield the records of the value that begins here, and whatever `in_bulk` gives."""
        return self._streamed(document, self.path, _JsonPath(cache(outline)))

    def _streamed(self, document: Document, path: Sequence[str], route: _JsonPath) -> Iterator[Any]:
        if document.peek() == "[":
            in_bulk = None if path or self.inherit else self.in_bulk
            yield from self._items(document.runs(in_bulk) if in_bulk else document.items(), path, route)
        elif not path or document.peek() != "{":
            yield from self._within(*document.value(), path, route)
        else:
            seen: list[str] = []
            for key in document.members():
                if path[0] == ANY_KEY:
                    yield from self._within(*document.value(), path[1:], route.down(ANY_KEY, key))
                elif key == path[0]:
                    yield from self._streamed(document, path[1:], route.down(key, key))
                else:
                    document.skip()
                seen += [key] if len(seen) < MOST_COLUMNS or key == path[0] else []
            if path[0] not in (ANY_KEY, *seen):
                raise Error(f"records: {document.name} has no member {path[0]!r}. {suggest(path[0], seen)}")

    def _within(self, value: Any, text: str | None, path: Sequence[str], route: _JsonPath) -> Iterator[Record]:
        if isinstance(value, list):
            yield from self._items(((item, None) for item in value), path, route)
        elif value is None:  # feeds say null for an empty list
            return
        elif not path or isinstance(value, Error):
            yield self._record(value, text, route)
        elif not isinstance(value, dict):
            yield Error(f"records: {quoted(value)} is no object that could hold {path[0]!r}."), record_text(value)
        elif path[0] == ANY_KEY:
            for key, inner in value.items():
                yield from self._within(inner, None, path[1:], route.down(ANY_KEY, key))
        elif path[0] in value:
            parent = {key: member for key, member in value.items() if key != path[0]}
            yield from self._within(value[path[0]], None, path[1:], route.down(path[0], path[0], parent))
        else:
            reason = f"records: there is no member {path[0]!r}. {suggest(path[0], value)}"
            yield Error(reason), text or record_text(value)

    def _items(self, items: Iterator[Any], path: Sequence[str], route: _JsonPath) -> Iterator[Any]:
        start = list(islice(items, 1))
        if start and not path and _is_value(start[0]) and not isinstance(start[0][0], list):
            start += islice(items, MOST_COLUMNS)
            if len(start) <= MOST_COLUMNS and all(map(_is_value, start)):
                yield self._record([value for value, _ in start], None, route)
                return
        for item in chain(start, items):
            if isinstance(item, RawColumns):
                yield item
            elif path:
                yield from self._within(item[0], item[1], path, route)
            else:
                yield self._record(item[0], item[1], route)

    def _record(self, value: Any, text: str | None, route: _JsonPath) -> Record:
        text = record_text(value) if text is None else text
        keys = {self.key + f"_{place}" * (place > 1): key for place, key in enumerate(route.matched, 1)}
        if isinstance(value, list):
            value = self._named(value, keys)
        if not isinstance(value, dict):
            return value, text
        if self.inherit or (route.parents and self.inherit is None):
            value = self._with_parents(value, route)
        return {**keys, **value} if keys else value, text

    def _named(self, row: list[Any], keys: Mapping[str, str]) -> dict[str, Any] | Error:
        fields = [name for name in self.definition.fields if name not in keys] if self.definition else []
        names = self.columns or names_in_order(fields, min(len(row), MOST_COLUMNS))
        if len(row) != len(names):
            fix = "" if self.columns else " Give the format's 'columns' a name for each."
            return Error(f"the record is an array of {len(row)} values, and should have {len(names)}.{fix}")
        return dict(zip(names, row, strict=True))

    def _with_parents(self, record: dict[str, Any], route: _JsonPath) -> dict[str, Any]:
        outer, name, parents = route.outline(), "root", []
        for key in route.keys:
            if not isinstance(outer, dict) or key == ANY_KEY:
                break
            parents.append((name, {member: value for member, value in outer.items() if member != key}))
            outer, name = outer.get(key), key
        inherited: dict[str, Any] = {}
        for name, parent in reversed([*parents, *route.parents]):
            inherited = {
                f"{name}.{key}" if key in record or key in inherited else key: value
                for key, value in parent.items()
                if not isinstance(value, list)
            } | inherited
        if self.definition:
            inherited = {key: inherited[key] for key in match_names(self.definition.fields, inherited).values()}
        return inherited | record


def _is_value(item: Record | RawColumns) -> bool:
    """Tell whether an item could be one value of a record that is an array."""
    return not isinstance(item, RawColumns) and not isinstance(item[0], dict | Error)
