"""JSON: an array of objects, or one object."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, BinaryIO, Literal

from geostreamz.events.columns import joined
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.events.texts import object_as_json
from geostreamz.formats.files import Readable, opened
from geostreamz.formats.format import Encoder
from geostreamz.formats.geojson import GeoJson, is_geojson
from geostreamz.formats.json_text import Document, Record, in_parts
from geostreamz.formats.raw import Raw
from geostreamz.formats.records import raw_records, to_json_texts
from geostreamz.formats.text_format import TextEncoder, TextFormat
from geostreamz.messages import Error


class Json(TextFormat):
    """An array of objects, or one object. A FeatureCollection is read as GeoJSON."""

    type: Literal["json"] = "json"
    records: str | None = None
    """Where the array is within the document, as keys joined by dots, such as ``data.vehicles``."""

    suffixes = (".json",)
    media_type = "application/json"

    def scan(self, path: Readable, definition: Definition | None) -> Generator[Raw, None, None]:
        if not self.records and is_geojson(path, self.encoding):
            yield from GeoJson(encoding=self.encoding).scan(path, definition)
            return
        with opened(path, self.encoding) as source:
            for values, texts, positions in in_parts(self._records(Document(source, path.name), definition)):
                yield replace(raw_records(values, definition, positions, texts), progress=source.progress)

    def _records(self, document: Document, definition: Definition | None) -> Iterator[Record]:
        if document.peek() not in ("[", "{"):
            raise document.broken(f"expected '[' or '{{', but found {document.peek()!r}.")
        # Programs that append to a file leave one document after another.
        while start := document.peek():
            if start not in "[{":
                raise document.broken(f"found {start!r} after the end of the document.")
            for record in document.records(self.records.split(".") if self.records else []):
                if start == "{" and not self.records:
                    _check_is_no_envelope(record[0], definition)
                yield record

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        keys = self.records.split(".") if self.records else []
        return TextEncoder(
            sink,
            self.encoding,
            lambda data: joined("\n", to_json_texts(data, definition)),
            continuing=continuing,
            opening="".join(f"{{{object_as_json(key)}:" for key in keys) + "[",
            between=",",
            trailer="\n]" + "}" * len(keys) + "\n",
        )


def _check_is_no_envelope(record: Any, definition: Definition | None) -> None:
    """Refuse an object that has none of the declared fields, but holds an array of objects."""
    if definition and isinstance(record, dict) and not match_names(definition.fields, record):
        for key, value in record.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                raise Error(f"the records seem to be under {key!r}. Set the format's 'records' to that.")
