"""XML: each element of one name is a record of its attributes and children."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.decode.parts import in_parts
from geostreamz.formats.decode.records import raw_records
from geostreamz.formats.format import Decoder, Format
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import XmlElement, elements
from geostreamz.formats.xml.georss import GeoRss
from geostreamz.formats.xml.gpx import Gpx
from geostreamz.formats.xml.values import Flattener
from geostreamz.messages import Error, suggest

_ELEMENTS_STUDIED = 20_000
_Place = tuple[str, ...]


class Xml(Format):
    """An XML document. Namespaces need not be named. With no `records`, RSS, Atom and GPX go to their own formats."""

    type: Literal["xml"] = "xml"
    records: str | None = None
    """The element that is a record, by name or by a path such as ``route/vehicle``. Found from the data unless set."""

    suffixes = (".xml",)
    media_type = "application/xml"
    writable = False

    def decoder(self) -> Decoder:
        return XmlDecoder(self)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        if self.records:
            place = tuple(name.rpartition(":")[2] for name in self.records.strip("/").split("/"))
        elif other := _own_format(places := _survey(path)):
            yield from other.scan(path, definition)
            return
        else:
            place = _likeliest(places, definition, path.name)

        def is_record(open_now: Sequence[XmlElement]) -> bool:
            return tuple(element.name for element in open_now[-len(place) :]) == place

        with opened(path) as source:
            for found, texts, positions in in_parts(elements(source, path.name, is_record)):
                # A live feed may well be empty, but in a file the name is more likely wrong.
                if not found and isinstance(path, Path):
                    names = dict.fromkeys(seen[-1] for seen in _survey(path))
                    raise Error(f"records: {path.name} has no element {self.records!r}. {suggest(place[-1], names)}")
                flat = Flattener(definition, (element for element, _ in found))
                records = [flat.record(element) | flat.inherited(parents) for element, parents in found]
                raw = raw_records(records, definition, positions, texts)
                yield replace(raw, kind="text", progress=source.progress)


def _own_format(places: Collection[_Place]) -> Format | None:
    """Return the format of a document that is RSS, Atom or GPX."""
    if ("rss", "channel") in places or ("feed", "entry") in places:
        return GeoRss()
    return Gpx() if ("gpx",) in places else None


@dataclass
class _ElementStats:
    """The elements at one place."""

    count: int = 0
    names: set[str] = field(default_factory=set)
    """Of their values, at any depth."""


class _EnoughError(Exception):
    """The signal that a survey has seen enough elements."""


def _survey(path: Readable) -> dict[_Place, _ElementStats]:
    """Return what the start of a document has at each place."""
    places: dict[_Place, _ElementStats] = {}
    left = iter(range(_ELEMENTS_STUDIED))

    def note(open_now: Sequence[XmlElement]) -> bool:
        if next(left, None) is None:
            raise _EnoughError
        place, attributes = tuple(element.name for element in open_now), open_now[-1].attributes
        seen = places.setdefault(place, _ElementStats())
        seen.count += 1
        seen.names.update(attributes)
        for depth in range(max(1, len(place) - 4), len(place)):
            inner = ".".join(place[depth:])
            places[place[:depth]].names.update([inner, *(f"{inner}.{name}" for name in attributes)])
        return False

    with opened(path) as source, suppress(_EnoughError):
        try:
            list(elements(source, path.name, note))
        except Error:
            if len(places) < 2:  # else the reading itself will come to the fault, after the records before it
                raise
    return places


def _likeliest(places: dict[_Place, _ElementStats], definition: Definition | None, name: str) -> _Place:
    if definition:
        fitting = {
            place: len(match_names(definition.fields, [*seen.names, *_inherited(places, place)]))
            for place, seen in places.items()
            if match_names(definition.fields, seen.names)
        }
        best = max(fitting, key=lambda place: (fitting[place], -len(place)), default=None)
        if best is None or 2 * fitting[best] < len(definition.fields):
            raise Error(f"no element of {name} has the definition's fields. Name one in the format's 'records'.")
        return best
    # A list within a record repeats too, but has fewer values than its record.
    repeated = [place for place, seen in places.items() if seen.count > 1 and seen.names]
    return max(repeated or places, key=lambda place: (len(_own(places, place)), -len(place)))


def _own(places: dict[_Place, _ElementStats], place: _Place) -> set[str]:
    return {name for name in places[place].names if "." not in name}


def _inherited(places: dict[_Place, _ElementStats], place: _Place) -> Iterator[str]:
    for depth in range(1, len(place)):
        yield from (f"{place[depth - 1]}.{name}" for name in places[place[:depth]].names)
