"""What the text formats share: an encoding, and writing rows between an opening and a trailer."""

import codecs
from collections.abc import Callable
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator

from geostreamz.events.columns import flags
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.format import Encoder, Format
from geostreamz.messages import Error

_ROWS_AT_ONCE = 20_000  # keeps the text of wide rows within one Arrow array


class TextFormat(Format):
    """A format whose files are text."""

    encoding: str = "utf-8"
    """The text's encoding, by Python's name for it. A byte-order mark is skipped."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except (LookupError, UnicodeError):
            raise Error(f"{name!r} is not a text encoding. Try 'utf-8', 'cp1252' or 'utf-16'.") from None
        return codecs.lookup(name).name

    def in_utf8(self) -> Self:
        return self if self.encoding == "utf-8" else self.copy(encoding="utf-8")

    def unwritable(self, data: pa.RecordBatch, definition: Definition) -> Problems:
        reasons: dict[int, str] = {}
        for name, field in () if self.encoding.startswith("utf") else definition.fields.items():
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
    """Writes `opening`, then the text of each row with `between` between them, then `trailer`."""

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
        self._sink, self._encoding, self._rows, self._between = sink, encoding, rows, between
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
            self._sink.write(lead + (text.as_buffer().to_pybytes() if utf8 else self._encoded(text.as_py())))
            self._has_rows = True

    def each(self, data: pa.RecordBatch) -> list[bytes]:
        texts = pc.utf8_trim(self._rows(data), "\n")
        if self._encoding == "utf-8":
            return list(texts.cast(pa.binary()).to_pylist())
        return [self._encoded(text) for text in texts.to_pylist()]

    def close(self) -> None:
        self._sink.write(self.trailer)
        self.trailer = b""
