"""XML: each element of one name is a record of its attributes and children."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Payload, Readable, opened
from geostreamz.formats.decode.parts import raw_parts
from geostreamz.formats.decode.records import raw_records
from geostreamz.formats.format import Decoder, Format
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import Found, XmlElement, elements_of_log
from geostreamz.formats.xml.georss import GeoRss
from geostreamz.formats.xml.gpx import Gpx
from geostreamz.formats.xml.runs import ElementRun
from geostreamz.formats.xml.survey import ElementPath, Survey
from geostreamz.formats.xml.values import Flattener
from geostreamz.messages import Error, suggest

_ATOM = "http://www.w3.org/2005/Atom"
_chosen: WeakKeyDictionary[Payload, ElementPath] = WeakKeyDictionary()
"""The records of each message that a definition has read. A poll reads it again with none, and must get the same."""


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
            wanted = tuple(name.rpartition(":")[2] for name in self.records.strip("/").split("/"))
        elif other := _own_format(survey := Survey(path)):
            yield from other.scan(path, definition)
            return
        else:
            wanted = _records_in(survey, path, definition)

        def is_record(open_now: Sequence[XmlElement]) -> bool:
            return bool(wanted) and tuple(element.name for element in open_now[-len(wanted) :]) == wanted

        def as_raw(found: Sequence[Any], texts: Sequence[str], positions: Integers) -> RawColumns:
            # A live feed may well be empty, but in a file the name is more likely wrong.
            if not found and self.records and isinstance(path, Path):
                names = dict.fromkeys(seen[-1] for seen in Survey(path).paths)
                raise Error(f"records: {path.name} has no element {self.records!r}. {suggest(wanted[-1], names)}")
            flat = Flattener(definition, (record[0] for record in found if not isinstance(record, Error)))
            records = [
                record if isinstance(record, Error) else flat.record(record[0]) | flat.inherited(record[1])
                for record in found
            ]
            return raw_records(records, definition, positions, texts)

        def in_bulk(shapes: list[Found], run: ElementRun) -> RawColumns | None:
            return run.filled(as_raw(shapes, [""] * len(shapes), np.arange(len(shapes))))

        with opened(path) as source:
            for raw in raw_parts(
                elements_of_log(source, path.name, is_record, in_bulk if definition else None), as_raw
            ):
                yield replace(raw, kind="text", progress=source.progress)


def _own_format(survey: Survey) -> Format | None:
    """Return the format of a document that is RSS, Atom or GPX."""
    is_atom = ("feed", "entry") in survey.paths or (survey.root.name, survey.root.namespace) == ("feed", _ATOM)
    if is_atom or ("rss", "channel") in survey.paths:
        return GeoRss()
    return Gpx() if ("gpx",) in survey.paths else None


def _records_in(survey: Survey, path: Readable, definition: Definition | None) -> ElementPath:
    """Return the element that is a record, or none for a feed that is empty."""
    if definition is None:
        if isinstance(path, Payload) and (chosen := _chosen.get(path)) is not None:
            return chosen
        return () if survey.is_empty_feed(None) else survey.likeliest()
    chosen = () if survey.is_empty_feed(definition) else survey.fitting(definition)
    if isinstance(path, Payload):
        _chosen.pop(path, None)  # or the entry would last only as long as an earlier, equal message
        _chosen[path] = chosen
    return chosen
