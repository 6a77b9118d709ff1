"""JSON: records in an array, alone, or somewhere within a document."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, BinaryIO, Literal, Self

from geostreamz.events.columns import joined
from geostreamz.events.convert.texts import object_as_json
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names, splits
from geostreamz.formats.decode.chunks import RawColumns, record_count
from geostreamz.formats.decode.files import Payload, Readable, opened, shown
from geostreamz.formats.decode.parts import Record, raw_parts
from geostreamz.formats.decode.records import raw_records, to_json_texts
from geostreamz.formats.esri.format import EsriJson
from geostreamz.formats.format import Encoder, TextEncoder, TextFormat
from geostreamz.formats.geojson import GeoJson
from geostreamz.formats.json.records import ANY_KEY, RecordFinder
from geostreamz.formats.json.wrappers import likely_records, may_be_wrapper
from geostreamz.formats.json_text.columns import for_fields, schema_for
from geostreamz.formats.json_text.document import Document, LookAhead, Run
from geostreamz.formats.json_text.lines import JsonDecoder, decode_line, is_json_lines
from geostreamz.formats.json_text.runs import RunReader
from geostreamz.messages import Error

_InBulk = Callable[[Run], RawColumns | None]
_ESRI_MEMBERS = {"objectIdFieldName", "displayFieldName", "geometryType", "spatialReference"}


class Json(TextFormat):
    """An array of records, one record, or JSON Lines. A set of features is read as GeoJSON or Esri JSON."""

    type: Literal["json"] = "json"
    records: str | None = None
    """Where the records are, as keys joined by dots, such as ``data.vehicles``. ``*`` stands for every key. Unless set,
    the array that fits best, if the document is a wrapper round one."""
    columns: tuple[str, ...] | None = None
    """The names of the values in a record that is an array. The definition's fields unless set."""
    key: str = "key"
    """The field that gets the key for which a ``*`` stands."""
    inherit: bool | None = None
    """Give each record the members of the objects round it. Unless set, only in nested lists."""

    suffixes = (".json",)
    media_type = "application/json"

    def decoder(self) -> JsonDecoder:
        apart = None if self.records else b'"features"'
        return JsonDecoder(self, self.in_utf8()._in_message, flat=not (self.records or self.columns), apart=apart)

    def settled(self, path: Readable, names: Collection[str] = ()) -> Self:
        own = super().settled(path)
        with opened(path, own.encoding) as source:
            head = source.read()
        is_object = head.lstrip().startswith(b"{") and not is_json_lines(head)
        if self.records is not None or not is_object or own.feature_format(path):
            return own
        return own._within_wrapper(path, names, is_file=not isinstance(path, Payload))

    def _within_wrapper(self, path: Readable, names: Collection[str], *, is_file: bool) -> Self:
        with suppress(Error):  # the reading itself will come to the fault
            if found := likely_records(path, self.encoding, names, is_file=is_file):
                return self.copy(**found | ({} if self.inherit is None else {"inherit": self.inherit}))
        return self

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        with opened(path, self.encoding) as source:
            has_lines = is_json_lines(head := source.read())
        if not self.records and (b'"features"' in head or not has_lines) and (other := self.feature_format(path)):
            yield from other.scan(path, definition)
            return
        with opened(path, self.encoding) as source:
            if has_lines:
                first, decoder = 1, self.decoder()
                for block in source.lines():
                    raw = decoder.raw(block, definition, first)
                    first += record_count(raw)
                    yield replace(raw, progress=source.progress)
                return
            own = self if self.records is not None else self.settled(path, definition.fields if definition else ())
            found = own._records(
                Document(source, path.name), path, definition, _in_bulk(definition) if definition else None
            )
            for raw in raw_parts(found, lambda values, texts, at: raw_records(values, definition, at, texts)):
                yield replace(raw, progress=source.progress)

    def feature_format(self, path: Readable) -> GeoJson | EsriJson | None:
        """Return the format of a file that holds a set of features."""
        with opened(path, self.encoding) as source:
            document, is_esri = Document(source, path.name), False
            for key in document.members() if document.peek() == "{" else ():
                is_esri |= key in _ESRI_MEMBERS
                if key == "type":
                    return GeoJson(encoding=self.encoding) if document.value()[0] == "FeatureCollection" else None
                if document.peek() != "[":
                    document.outline()
                    continue
                first = next((items := document.items()), [None])[0]
                if key == "features" and isinstance(first, dict) and first.get("type") == "Feature":
                    return GeoJson(encoding=self.encoding)
                if key == "features" and (is_esri or (isinstance(first, dict) and "attributes" in first)):
                    return EsriJson(encoding=self.encoding)
                if isinstance(first, dict) and key != "fields":
                    break
                for _ in items:
                    pass
        return None

    def _in_message(self, message: bytes, definition: Definition | None) -> Iterator[Record]:
        """Yield the records of a message or a line. What cannot be read of it is one refused record."""
        value, text = decode_line(message.rstrip(b"\r\n"))
        own, fields = self, definition.fields if definition else {}
        if isinstance(value, dict) and self.records is None and may_be_wrapper(value, fields):
            own = self._within_wrapper(Payload(message), fields, is_file=False)
        if isinstance(value, dict) and not own.records:
            yield _envelope_error(value, definition) or value, text
        elif isinstance(value, Error) and is_json_lines(message):
            for line in filter(bytes.strip, message.splitlines()):
                yield from self._in_message(line, definition)
        else:
            try:
                with opened(payload := Payload(message)) as source:
                    yield from own._records(Document(source, payload.name), payload, definition)
            except Error as error:
                yield value if isinstance(value, Error) else error, shown(message)

    def _records(
        self, document: Document, path: Readable, definition: Definition | None, in_bulk: _InBulk | None = None
    ) -> Iterator[Any]:
        if document.peek() not in ("[", "{"):
            raise document.broken(f"expected '[' or '{{', but found {document.peek()!r}.")
        finder = RecordFinder(self._keys, self.columns, self.key, self.inherit, definition, in_bulk)
        with closing(LookAhead(path, self.encoding, Document.outline)) as ahead:
            # Programs that append to a file leave one document after another.
            for number in count(1):
                if not (start := document.peek()):
                    return
                if start not in "[{":
                    raise document.broken(f"found {start!r} after the end of the document.")
                for record in finder.records(document, partial(ahead.at, number)):
                    if start == "{" and not self.records and (error := _envelope_error(record[0], definition)):
                        raise error
                    yield record

    @property
    def _keys(self) -> list[str]:
        return self.records.split(".") if self.records else []

    def check_writable(self) -> None:
        if self.columns or ANY_KEY in self._keys:
            raise Error("json is written as an array of objects. Leave out 'columns', and any '*' in 'records'.")

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        self.check_writable()
        keys = self._keys
        return TextEncoder(
            sink,
            self.encoding,
            lambda data: joined("\n", to_json_texts(data, definition)),
            continuing=continuing,
            opening="".join(f"{{{object_as_json(key)}:" for key in keys) + "[",
            between=",",
            trailer="\n]" + "}" * len(keys) + "\n",
        )


def _in_bulk(definition: Definition) -> _InBulk:
    reader = RunReader(lambda records: schema_for(records, definition))
    return lambda run: (raw := reader.read(run)) and for_fields(raw, definition)


def _envelope_error(record: Any, definition: Definition | None) -> Error | None:
    """Refuse an object that has none of the declared fields, but holds records."""
    if not definition or not isinstance(record, dict) or not record.keys().isdisjoint(definition.fields):
        return None
    outer = [head for name in definition.dotted for head, _ in splits(name)]
    for key, value in () if match_names([*definition.fields, *outer], record) else record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            return Error(f"the records seem to be under {key!r}. Set the format's 'records' to that.")
        if isinstance(value, dict) and match_names(definition.fields, value):
            return Error(f"the fields seem to be under {key!r}. Set the format's 'records' to that, or to '*'.")
    return None
