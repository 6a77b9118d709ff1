"""What every format can do: check a file, read it in parts, decode a connection, and encode rows."""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import SerializerFunctionWrapHandler, field_validator, model_serializer

from geostreamz.events.columns import flags
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.chunks import RawChunk, RawColumns, TypedRecords, as_message
from geostreamz.formats.decode.files import (
    KEPT_OF_LONG_RECORD,
    LONGEST_RECORD,
    NOT_TEXT,
    TOO_LONG,
    Payload,
    Readable,
    opened,
    shown,
)
from geostreamz.formats.decode.records import check_crs, type_rows
from geostreamz.formats.infer.format_detection import detect_formats
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.messages import Error, suggest
from geostreamz.options import Options

CUT_OFF = "the connection ended in the middle of this record."
_ROWS_AT_ONCE = 20_000  # keeps the text of wide rows within one Arrow array


class Encoder(ABC):
    """A writer of the rows of one definition to a sink, which it never closes."""

    sink: BinaryIO
    """Where the bytes go. For a format that is `appendable`, it may be changed between two writes."""
    trailer: bytes = b""
    """What `close` would add to a text format."""

    @abstractmethod
    def write(self, data: pa.RecordBatch) -> None:
        """Add rows."""

    def learnt(self) -> dict[str, Any]:
        """Return, as JSON values, what the rows so far have told it about the trailer."""
        return {}

    def learn(self, members: Mapping[str, Any]) -> None:  # noqa: B027
        """Take over what an earlier encoder of the same file had `learnt`."""

    def each(self, data: pa.RecordBatch) -> list[bytes] | None:
        """Return each row alone, with nothing round it, if such a thing can be read."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Write whatever makes the file whole."""


class Format(Options):
    """A way to keep records in a file or a message. A file whose name ends in ``.gz`` is read through gzip."""

    type: str
    """The format's name."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    appendable: ClassVar[bool] = False
    """Whether rows can be added to the end of a finished file."""
    media_type: ClassVar[str] = "application/octet-stream"
    writable: ClassVar[bool] = True
    names_definitions: ClassVar[bool] = False
    """Whether each record names its definition, so that an input can carry several."""

    @model_serializer(mode="wrap")
    def _with_type(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # A dump that leaves out defaults must still say which format it is.
        return {"type": self.type, **dump(self)}

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        """Tell whether the first few kilobytes of a file, in UTF-8, can be in no other format."""
        return False

    @abstractmethod
    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        """Yield the file's records in parts: the definition's columns, or else all of them."""

    def settled(self, path: Readable, names: Collection[str] = ()) -> Self:
        """Return the format with what it finds from this file as options. `names` are fields that are wanted."""
        return self

    def looking_for(self, path: Readable, names: Collection[str]) -> Self:
        """Do as `settled`, and also fix what may differ tomorrow, such as the row in which these names stand."""
        return self.settled(path, names)

    def with_layer(self, layer: str) -> Self:
        """Return the format for one layer, sheet or folder of a file."""
        raise Error(f"a {self.type} file has no layers. Leave 'layer' out.")

    def for_shapes(self) -> Self:
        """Return the format that gives whole shapes, where it could also give their points one by one."""
        return self

    def metadata(self, path: Readable, key: str) -> Any:
        """Return what a file says under this key about all of its records, or None."""
        return None

    @property
    def definition(self) -> Definition | None:
        """The fields and roles of its records, if the format itself fixes them."""
        return None

    def check_writable(self) -> None:
        """Raise an error if an output cannot write this format."""
        if not self.writable:
            raise Error(f"the format {self.type!r} can be read, but not written. Choose another, such as 'geojson'.")

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        """Begin a file, or with `continuing` go on with one whose opening is already written."""
        self.check_writable()
        raise NotImplementedError

    def unwritable(self, data: pa.RecordBatch, definition: Definition) -> Problems:
        """Return the rows for which an encoder would raise."""
        return NO_PROBLEMS

    def in_utf8(self) -> Self:
        """Return the format for text that has already been turned into UTF-8."""
        return self

    def decoder(self) -> "Decoder":
        """Return what reads the messages or the bytes of one connection."""
        return Decoder(self)

    def decoder_for(self, sender: str | None) -> "Decoder":
        """Do as `decoder` on a listener, where only `sender` may tell whose the records are."""
        return self.decoder()

    def as_document(self, data: pa.RecordBatch, definition: Definition) -> bytes:
        """Return rows as one whole document."""
        encoder = self.encoder(definition, sink := io.BytesIO())
        encoder.write(data)
        encoder.close()
        return sink.getvalue()

    def as_messages(self, data: pa.RecordBatch, definition: Definition) -> list[bytes]:
        """Return a message for each row: the bare record if the format has such a thing, or else a document."""
        bare = self.encoder(definition, io.BytesIO()).each(data)
        return [self.as_document(data.slice(row, 1), definition) for row in range(len(data))] if bare is None else bare

    def columns_in(self, path: Path, definition: Definition) -> list[str] | None:
        """Return the columns of a file that rows of `definition` are to be added to, if it names any."""
        return None

    def widened(self, path: Path, definition: Definition) -> Iterator[bytes] | None:
        """Return a file's content in blocks of UTF-8, with the columns that it lacks. None if it needs no change."""
        return None

    def check_append(self, path: Path, definition: Definition, *, may_gain: bool = False) -> None:
        """Raise an error if rows of `definition` cannot be added to the file at `path`, if there is one.

        With `may_gain`, they may have more columns than the file has.
        """
        if not self.appendable and path.exists():
            raise Error(f"{path} exists, and a {self.type} file cannot be added to.")

    def sample(self, path: Path, definition: Definition | None) -> RecordSample:
        """Return the file's first records, or raise an error if they are not in this format."""
        sample = RecordSample(self.scan(path, definition))
        undecodable = sum(reject.reason == NOT_TEXT for reject in sample.refused)
        if undecodable > sample.count:
            raise Error(f"{path.name}: {NOT_TEXT}")
        if sample.refused and not sample.count:
            raise Error(f"{path.name} has no record that can be read as {self.type}: {sample.refused[0].reason}")
        return sample

    def check(self, path: Path, definition: Definition) -> None:
        """Raise an error if the start of the file shows that it does not fit the definition."""
        definition = definition.as_read
        sample = self.sample(path, definition)
        for name in definition.role_fields if sample.count and not isinstance(definition, CombinedDefinition) else ():
            if name not in sample.columns:
                raise Error(f"no record has the field {name!r}. {suggest(name, sample.unknown or sample.columns)}")
        check_crs(sample.columns, detect_formats(definition, sample))

    def read(
        self, path: Path, definition: Definition, *, only: str | None = None, latest: int | None = None
    ) -> Iterator[TypedRecords]:
        """Yield the file's records in parts, in order. A time after `latest`, in microseconds, is refused.

        With `only`, just that field is read and checked, so more records may pass.
        """
        fields = {only: definition[only]} if only else definition.fields
        only, definition = only and (definition[only].column or only), definition.as_read
        alone = None if definition.has_split_times else only
        with closing(self.scan(path, definition)) as start, closing(self.scan_only(path, definition, alone)) as anew:
            spelt = detect_formats(definition, sample := RecordSample(start))
            parts = anew if alone or sample.was_passed else sample.all_parts()
            wanted = spelt.keeping([alone]) if alone and not isinstance(spelt, CombinedDefinition) else spelt
            for raw in parts:
                if raw.type_later_parts and not wanted.has_split_times:
                    raw.type_later_parts(wanted)
                parsed = type_rows(raw, wanted, latest=latest)
                yield (replace(parsed, data=parsed.data.select([only])) if only else parsed).under(fields)

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        """Do as `scan`, but other columns than `only` may be left out."""
        return self.scan(path, definition)


class Decoder:
    """The decoder of one connection, which reads each message as a document. On a stream, each line is a message.

    A format whose records are lines, or that remembers something from one message to the next, has a subclass.
    No method raises for bad data: that becomes a reject.
    """

    def __init__(self, format: Format) -> None:
        self.format = format.in_utf8()
        self._encoding = getattr(format, "encoding", "utf-8")
        self._text = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        self._rest = bytearray()
        self._skipping = False

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        """Return the records of whole messages, in order. A blank one has none."""
        if self._encoding != "utf-8":
            messages = [self._in_utf8(message, whole=True) for message in messages]
        return self.whole([message.removeprefix(codecs.BOM_UTF8) for message in messages], definition)

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        """Do the work of `messages`, once they are UTF-8."""
        return [document(self.format, message, definition) for message in messages if message.strip()]

    def lines(self, block: bytes, definition: Definition | None) -> list[RawChunk]:
        """Return the records of whole lines of a stream, in UTF-8."""
        return self.whole(block.splitlines(), definition)

    def _in_utf8(self, data: bytes, *, whole: bool) -> bytes:
        try:
            text = data.decode(self._encoding, "surrogateescape") if whole else self._text.decode(data)
        except UnicodeError:
            self._text.reset()
            text = data.decode("ascii", "surrogateescape") + "\udcff"  # which its reader will refuse
        return text.encode(errors="surrogatepass")

    def stream(self, chunk: bytes, definition: Definition | None) -> list[RawChunk]:
        """Take the next bytes of a stream, and return the records of the lines that they complete."""
        chunk = chunk if self._encoding == "utf-8" else self._in_utf8(chunk, whole=False)
        if self._skipping:
            ends = [at for at in (chunk.find(b"\n"), chunk.find(b"\r")) if at >= 0]
            chunk, self._skipping = chunk[min(ends, default=len(chunk)) :], not ends
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        chunks = self.lines((bytes(self._rest) + chunk[:end]).removeprefix(codecs.BOM_UTF8), definition) if end else []
        self._rest[0 if end else len(self._rest) :] = chunk[end:]
        if len(self._rest) > LONGEST_RECORD:
            chunks.append(self._too_long())
        return chunks

    def _too_long(self) -> RawChunk:
        """Refuse the record that is held, and skip the rest of it."""
        start, self._rest, self._skipping = bytes(self._rest[:KEPT_OF_LONG_RECORD]), bytearray(), True
        return RawChunk.refusing(shown(start), TOO_LONG)

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        """Return what is left when the stream closes. If it was `cut` off, a last part of a line is a reject."""
        rest, self._rest = bytes(self._rest).removeprefix(codecs.BOM_UTF8), bytearray()
        if cut and rest.strip():
            return [RawChunk.refusing(shown(rest), CUT_OFF)]
        return self.lines(rest + b"\n", definition)


class BinaryDecoder(Decoder):
    """The decoder for a format that does not mark where a document ends: all that a connection sends is one."""

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return [document(self.format, message, definition) for message in messages if message]

    def stream(self, chunk: bytes, definition: Definition | None) -> list[RawChunk]:
        self._rest += b"" if self._skipping else chunk
        return [self._too_long()] if len(self._rest) > LONGEST_RECORD else []

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        rest, self._rest = bytes(self._rest), bytearray()
        return [RawChunk.refusing(shown(rest), CUT_OFF)] if cut and rest else self.messages([rest], definition)


def document(format: Format, data: bytes, definition: Definition | None, name: str = "the message") -> RawChunk:
    """Return the records of one whole document, read as a file would be."""
    return as_message(
        [RawChunk(partial(format.scan, Payload(data, name)), definition, partial(shown, data))], definition
    )


def chosen_layer(layers: Sequence[str], layer: str | None, option: str = "layer") -> str:
    """Return the layer, sheet or file that is asked for, or else the only one."""
    if not layers:
        raise Error(f"it holds no {option} that can be read.")
    if layer is None and len(layers) > 1:
        raise Error(f"it holds several {option}s. Set {option!r} to one of: {', '.join(layers):.1000}.")
    if layer is not None and not (found := match_names([layer], layers)):
        raise Error(f"there is no {option} {layer!r}. {suggest(layer, layers)}")
    return layers[0] if layer is None else str(found[layer])


class TextFormat(Format):
    """A format whose files are text."""

    encoding: str = "utf-8"
    """The text's encoding, by Python's name for it. A file in UTF-8, UTF-16 or Windows-1252 needs none."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except (LookupError, UnicodeError):
            raise Error(f"{name!r} is not a text encoding. Try 'utf-8', 'cp1252' or 'utf-16'.") from None
        return codecs.lookup(name).name

    def settled(self, path: Readable, names: Collection[str] = ()) -> Self:
        with opened(path, self.encoding) as source:
            source.read()
        return self if source.encoding == self.encoding else self.copy(encoding=source.encoding)

    def in_utf8(self) -> Self:
        return self if self.encoding == "utf-8" else self.copy(encoding="utf-8")

    def unwritable(self, data: pa.RecordBatch, definition: Definition) -> Problems:
        if self.encoding.startswith("utf"):
            return NO_PROBLEMS
        reasons: dict[int, str] = {}
        for name, field in definition.fields.items():
            if field.type in ("string", "group"):
                texts = as_text(data[name], field)
                rows = np.flatnonzero(flags(pc.invert(pc.string_is_ascii(texts))))
                for row, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True):
                    try:
                        text.encode(self.encoding)
                    except UnicodeEncodeError as error:
                        reasons.setdefault(row, f"{name}: {_lacking(error, self.encoding)}")
        return Problems(np.array(sorted(reasons), np.int64), [reasons[row] for row in sorted(reasons)])


def _lacking(error: UnicodeEncodeError, encoding: str) -> str:
    return f"{error.object[error.start : error.end]!r} cannot be written in {encoding}. Use the encoding 'utf-8'."


class TextEncoder(Encoder):
    """An encoder that writes `opening`, then the text of each row with `between` between them, then `trailer`."""

    def __init__(
        self,
        sink: BinaryIO,
        encoding: str,
        rows: Callable[[pa.RecordBatch], pa.Array],
        *,
        continuing: bool,
        opening: str = "",
        between: str = "",
        trailer: str = "",
    ) -> None:
        self.sink, self._encoding, self._rows, self._between = sink, encoding, rows, between
        self._encoder = codecs.getincrementalencoder(encoding)()
        self._has_rows = continuing
        start = self._encoded(opening)  # with any byte-order mark, which is written once
        if not continuing:
            sink.write(start)
        self.trailer = self._encoded(trailer)

    def rewrite(self, change: Callable[[pa.Array], pa.Array]) -> None:
        """Pass the text of each later row through `change`."""
        rows = self._rows
        self._rows = lambda data: change(rows(data))

    def _encoded(self, text: str) -> bytes:
        try:
            return self._encoder.encode(text)
        except UnicodeEncodeError as error:
            raise Error(_lacking(error, self._encoding)) from None

    def write(self, data: pa.RecordBatch) -> None:
        for start in range(0, data.num_rows, _ROWS_AT_ONCE):
            rows = self._rows(data.slice(start, _ROWS_AT_ONCE))
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), self._between)[0]
            lead = self._encoded(self._between if self._has_rows else "")
            utf8 = self._encoding == "utf-8"
            self.sink.write(lead + (memoryview(text.as_buffer()) if utf8 else self._encoded(text.as_py())))
            self._has_rows = True

    def each(self, data: pa.RecordBatch) -> list[bytes]:
        texts = pc.utf8_trim(self._rows(data), "\n")
        if self._encoding == "utf-8":
            return list(texts.cast(pa.binary()).to_pylist())
        return [self._encoded(text) for text in texts.to_pylist()]

    def close(self) -> None:
        self.sink.write(self.trailer)
        self.trailer = b""
