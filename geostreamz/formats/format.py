"""What every file format can do: check a file, read it in parts, and write one."""

import io
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import pyarrow as pa
from pydantic import SerializerFunctionWrapHandler, model_serializer

from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.chunks import RawColumns, TypedRecords
from geostreamz.formats.decode.files import NOT_TEXT, Readable
from geostreamz.formats.decode.positions import check_crs
from geostreamz.formats.decode.rows import type_rows
from geostreamz.formats.decoder import Decoder
from geostreamz.formats.infer.format_detection import settle
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.messages import Error, suggest
from geostreamz.options import Options


class Encoder(ABC):
    """Writes rows of one definition to a sink, which it never closes."""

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

    @abstractmethod
    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns, None, None]:
        """Yield the file's records in parts: the definition's columns, or else all of them."""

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

    def decoder(self) -> Decoder:
        """Return what reads the messages or the bytes of one connection."""
        return Decoder(self)

    def decoder_for(self, sender: str | None) -> Decoder:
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
        check_crs(sample.columns, settle(definition, sample))

    def read(
        self, path: Path, definition: Definition, *, only: str | None = None, latest: int | None = None
    ) -> Iterator[TypedRecords]:
        """Yield the file's records in parts, in order. A time after `latest`, in microseconds, is refused.

        With `only`, just that field is read and checked, so more records may pass.
        """
        names = [only] if only else list(definition.fields)
        only, definition = only and (definition[only].column or only), definition.as_read
        with closing(self.scan(path, definition)) as start:
            spelt = settle(definition, RecordSample(start))
        with closing(self.scan_only(path, definition, only) if only else self.scan(path, definition)) as parts:
            wanted = spelt.keeping([only]) if only and not isinstance(spelt, CombinedDefinition) else spelt
            for raw in parts:
                parsed = type_rows(raw, wanted, latest=latest)
                yield (replace(parsed, data=parsed.data.select([only])) if only else parsed).under(names)

    def scan_only(self, path: Readable, definition: Definition, name: str) -> Generator[RawColumns, None, None]:
        """Do as `scan`, but other columns than `name` may be left out."""
        return self.scan(path, definition)
