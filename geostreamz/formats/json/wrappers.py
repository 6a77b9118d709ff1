"""Where the records of a JSON document could be, and where they most likely are."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import SAMPLE_SIZE
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.infer.guessing import usual_roles_among
from geostreamz.formats.json_text.document import Document

_MOST_PLACES = 200
_DEEPEST = 16
_RECORDS_STUDIED = 20


class RecordPath(NamedTuple):
    """An object, or an array of objects, that the `records` of `Json` can name."""

    keys: tuple[str, ...]
    """The keys that lead to it. The document itself has none."""
    records: int | None
    """How many objects the array holds, up to 10,000. None for an object."""


_Names = dict[tuple[str, ...], set[str]]
"""The names in the first records of each array, with dots, and under no keys those that are in no array."""


def record_paths(path: Readable, encoding: str, names: _Names | None = None) -> list[RecordPath]:
    """Return the places in the order of the file, each object before its members. `names` is filled in.

    The search ends at the first array of 10,000 items, so that it does not read a large file to its end.
    """
    found = []
    with opened(path, encoding) as source:
        for place in _places(Document(source, path.name), (), {} if names is None else names):
            found.append(place)
            if len(found) == _MOST_PLACES or place.records == SAMPLE_SIZE:
                break
    return found


def _places(document: Document, keys: tuple[str, ...], names: _Names) -> Iterator[RecordPath]:
    if len(outer := names.setdefault((), set())) < SAMPLE_SIZE and keys:
        outer.add(".".join(keys))
    if document.peek() == "{" and len(keys) < _DEEPEST:
        yield RecordPath(keys, None)
        for key in document.members():
            if key and "." not in key:
                yield from _places(document, (*keys, key), names)
            else:  # `records` has no way to spell it
                outer.add(".".join((*keys, key)))
                document.skip()
    elif document.peek() == "[":
        count, is_empty, own = 0, True, names.setdefault(keys, set())
        for value, _ in document.items():
            count, is_empty = count + isinstance(value, dict), False
            own.update(_paths_in(value) if count <= _RECORDS_STUDIED else ())
            if count == SAMPLE_SIZE:
                break
        if count or is_empty:
            yield RecordPath(keys, count)
    else:
        document.skip()


def _paths_in(value: Any) -> Iterator[str]:
    for key, member in value.items() if isinstance(value, dict) else ():
        yield key
        yield from (f"{key}.{path}" for path in _paths_in(member))


def may_be_wrapper(value: Mapping[str, Any], fields: Collection[str]) -> bool:
    """Tell quickly whether an object has few of the fields, and holds an array of objects or an empty one."""

    def holds_array(members: Iterable[Any]) -> bool:
        return any(
            holds_array(member.values()) if type(member) is dict else type(member) is list and _may_be_records(member)
            for member in members
        )

    return 2 * len(value.keys() & fields) <= len(fields) and holds_array(value.values())


def _may_be_records(array: list[Any]) -> bool:
    return not array or type(array[0]) is dict


def likely_records(path: Readable, encoding: str, wanted: Collection[str], *, is_file: bool) -> dict[str, Any]:
    """Return the options of `Json` that find the records in a wrapper. There are none if it is a record itself.

    The records are in the array that has more of the `wanted` fields than the rest of the document. With none wanted,
    they are in the longest array, of those with positions if any has. A message is more often a record than a file is.
    """
    names: _Names = {}
    arrays = [place for place in record_paths(path, encoding, names) if place.keys and place.records is not None]
    outer = names[()]
    around = [name for name in outer if not any(".".join(place.keys) == name for place in arrays)]
    if wanted:
        in_outer = len(match_names(wanted, outer))
        merits = {place: len(match_names(wanted, names[place.keys])) for place in arrays}
        # An empty array shows no names, so it stands only where nothing else fits.
        arrays = [place for place in arrays if merits[place] > in_outer or not (in_outer or place.records)]
    else:
        merits = {place: _is_located(names[place.keys]) for place in arrays}
        could_be_record = _is_located(around) or not is_file or "track_id" in usual_roles_among(around)
        arrays = [place for place in arrays if place.records and (merits[place] or not could_be_record)]
        # A located message may list other places, but a located document with many is likely to state its centre.
        arrays = [place for place in arrays if not _is_located(around) or (is_file and place.records != 1)]
    if not arrays:
        return {}
    best = max(arrays, key=lambda place: (merits[place], place.records))
    lacking = [name for name in wanted if not match_names([name], names[best.keys])]
    inherits = match_names(lacking, {name.rpartition(".")[2] for name in around} | set(around)) or (
        "track_id" in usual_roles_among(name for name in around if "." not in name) and not wanted
    )
    return {"records": ".".join(best.keys)} | ({"inherit": True} if inherits else {})


def _is_located(names: Iterable[str]) -> bool:
    names = list(names)
    return usual_roles_among(names) >= {"x", "y"} or bool(match_names(["geometry"], names))
