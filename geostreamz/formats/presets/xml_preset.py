"""What the presets share whose records are elements of XML."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.format import Decoder
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import XmlElement, elements_of_log
from geostreamz.formats.xml.values import Flattener
from geostreamz.messages import Error

_NOT_ELEMENTS = re.compile(rb"<\?.*?\?>|<!--.*?-->", re.DOTALL)
_TAG = re.compile(rb"<(?:[\w.-]+:)?([\w.-]+)([^<>]*)>")


class XmlPreset(FixedFormat):
    """A format whose records are the elements of one name. Their other values are read as `Xml` does."""

    element: ClassVar[str]
    """The name of a record. A root with that name in the plural may hold several."""
    sources: ClassVar[dict[str, str]]
    """For each field that is a deeper value under a short name, that value's name in `Xml`."""
    media_type = "application/xml"

    @classmethod
    def _first_tags(cls, start: bytes) -> list[tuple[bytes, bytes]]:
        """Return the name and the attributes of each element from the first record on, if the file begins with one."""
        text = _NOT_ELEMENTS.sub(b"", start).lstrip(b"\xef\xbb\xbf \t\r\n")
        tags = _TAG.findall(text) if text.startswith(b"<") else []
        tags = tags[1:] if tags and tags[0][0] == f"{cls.element}s".encode() else tags
        return tags if tags and tags[0][0] == cls.element.encode() else []

    def decoder(self) -> Decoder:
        return _XmlPresetDecoder(self)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        def is_record(open_now: Sequence[XmlElement]) -> bool:
            if (root := open_now[0].name) not in (self.element, f"{self.element}s"):
                raise Error(f"the root of {path.name} is <{root}>, and not <{self.element}>. Try the format 'xml'.")
            return open_now[-1].name == self.element

        for found, text in elements_of_log(source, path.name, is_record):
            if isinstance(found, Error):
                yield found, text
            elif self._is_wanted(found[0]):
                yield found[0], text

    def _is_wanted(self, element: XmlElement) -> bool:
        return True

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        flat = Flattener(definition, (element for element in found if not isinstance(element, Error)))
        repeated = set(self.sources.values())
        repeated -= set(match_names(definition.fields, repeated).values() if definition else ())

        def record(element: XmlElement) -> dict[str, Any] | Error:
            values = flat.record(element)
            try:
                own = {name: values.get(self.sources.get(name, name)) for name in self.fixed.fields}
                own |= self._worked_out(element, own)
            except Error as error:
                return error
            return own | {name: value for name, value in values.items() if name not in own and name not in repeated}

        return [element if isinstance(element, Error) else record(element) for element in found]

    @abstractmethod
    def _worked_out(self, element: XmlElement, values: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that are not simply as `values` has them. An error refuses the record."""


class _XmlPresetDecoder(XmlDecoder):
    """A decoder that reads the documents which have come as one chunk."""

    format: XmlPreset

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return self.format.as_chunks(list(map(self.format.found_in, messages)), definition)
