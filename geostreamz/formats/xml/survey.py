"""Which element of an XML document is its record, judged from the start of the document."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.xml.elements import XmlElement, elements_of_log
from geostreamz.messages import Error

ElementPath = tuple[str, ...]
"""The names of an element and of those round it, from the root on."""

ELEMENTS_STUDIED = 20_000
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ROLE_WORDS = {
    "id": "id uid guid uuid identifier mmsi",
    "time": "time timestamp date datetime sent updated generated",
    "place": "lat latitude lon lng longitude x y easting northing point pos position coordinates polygon circle",
}
_ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
_OF_ANY_HEADER = {"version", "copyright"}
_OF_A_FAILURE = {"error", "errors", "exception", "fault", "message", "html"}


@lru_cache(maxsize=1024)
def _last_word(name: str) -> str:
    return "".join(_WORD.findall(name)[-1:]).lower()


def role_of(name: str) -> str | None:
    """Tell whether a value's name is that of an id, a time or a place.

    >>> [role_of(name) for name in ("vehicleID", "at.RecordedAtTime", "LAT", "valid")]
    ['id', 'time', 'place', None]
    """
    return _ROLES.get(_last_word(name))


def _roles(names: Iterable[str]) -> set[str]:
    return set(filter(None, map(role_of, names)))


def _is_of_a_header(name: str) -> bool:
    return role_of(name) == "time" or _last_word(name) in _OF_ANY_HEADER


@dataclass
class _ElementStats:
    """The elements at one path."""

    first: XmlElement
    count: int = 0
    is_listed: bool = False
    """Whether one parent has several."""
    names: set[str] = field(default_factory=set)
    """Of their values, at any depth."""
    last_attributes: tuple[str, ...] | None = None

    @property
    def own_names(self) -> set[str]:
        return {name for name in self.names if "." not in name}


class _EnoughError(Exception):
    """The signal that a survey has seen enough elements."""


class Survey:
    """A count of what the start of a document has at each path."""

    def __init__(self, path: Readable) -> None:
        self.paths: dict[ElementPath, _ElementStats] = {}
        self._name, self._left, self._is_broken = path.name, ELEMENTS_STUDIED, False
        with opened(path) as source, suppress(_EnoughError):
            try:
                self._is_broken = bool(list(elements_of_log(source, path.name, self._note)))
            except Error:
                # The reading itself will come to the fault, after the records before it.
                self._is_broken = True
                if len(self.paths) < 2:
                    raise

    def _note(self, open_now: Sequence[XmlElement]) -> bool:
        self._left -= 1
        if self._left < 0:
            raise _EnoughError
        path, element = tuple([outer.name for outer in open_now]), open_now[-1]
        seen = self.paths.get(path) or self.paths.setdefault(path, _ElementStats(element))
        seen.count += 1
        seen.is_listed |= element.number > 1
        if (attributes := tuple(element.attributes)) == seen.last_attributes:
            return False
        seen.last_attributes = attributes
        seen.names.update(attributes)
        for depth in range(max(1, len(path) - 4), len(path)):
            inner = ".".join(path[depth:])
            self.paths[path[:depth]].names.update([inner, *(f"{inner}.{name}" for name in element.attributes)])
        return False

    @property
    def root(self) -> XmlElement:
        """The root of the first document."""
        return next(iter(self.paths.values())).first

    def is_empty_feed(self, definition: Definition | None) -> bool:
        """Tell whether it has only what a feed says of itself: nothing of a record, and no word of a failure."""
        if self._is_broken or self.root.has_own_text or any(seen.is_listed for seen in self.paths.values()):
            return False
        values = [name for seen in self.paths.values() for name in seen.first.attributes]
        values += [path[-1] for path, seen in self.paths.items() if seen.first.has_own_text]
        if _OF_A_FAILURE & set(map(_last_word, [*values, *(path[-1] for path in self.paths)])):
            return False
        values = [name for name in values if not _is_of_a_header(name)]
        if definition is None:
            return not values
        found = match_names(definition.fields, {name for seen in self.paths.values() for name in seen.names})
        has_a_record = len(found) == len(definition.fields) or not all(map(_is_of_a_header, found))
        return not has_a_record and "place" not in _roles(values) and 2 * len(values) < len(definition.fields)

    def fitting(self, definition: Definition) -> ElementPath:
        """Return the element that has the most of a definition's fields."""
        counts = {
            path: len(match_names(definition.fields, [*seen.names, *self._inherited(path)]))
            for path, seen in self.paths.items()
            if match_names(definition.fields, seen.names)
        }
        best = max(counts, key=lambda path: (counts[path], -len(path)), default=None)
        if best is None or 2 * counts[best] < len(definition.fields):
            raise Error(f"no element of {self._name} has the definition's fields. Name one in the format's 'records'.")
        return best

    def _inherited(self, path: ElementPath) -> Iterator[str]:
        for depth in range(1, len(path)):
            yield from (f"{path[depth - 1]}.{name}" for name in self.paths[path[:depth]].names)

    def likeliest(self) -> ElementPath:
        """Return the repeated element with the most values, unless it is only a part of a record round it."""
        repeated = [path for path, seen in self.paths.items() if seen.count > 1 and seen.names]
        best = max(repeated or self.paths, key=lambda path: (len(self.paths[path].own_names), -len(path)))
        outwards = [best[:depth] for depth in range(len(best), 0, -1)]
        everything = _roles(self.paths[best[:1]].names)
        if len(everything) < 2 and "place" not in everything:
            return best
        return next(path for path in outwards if self._is_whole(self.paths[path], everything))

    @staticmethod
    def _is_whole(seen: _ElementStats, everything: set[str]) -> bool:
        """Tell whether these elements can be records, in a document that has those roles."""
        roles = _roles(seen.names)
        is_observation = seen.is_listed and bool(roles & {"time", "place"})
        # A feed's header often has the only time.
        is_named = "id" in _roles(seen.own_names) and everything - roles <= {"time"}
        return is_observation or is_named or roles == everything
