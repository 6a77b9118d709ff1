"""JSON Lines: one object on each line."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Literal

from geostreamz.events.columns import joined
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decode.records import to_json_texts
from geostreamz.formats.format import Decoder, Encoder, TextEncoder, TextFormat
from geostreamz.formats.json_text.columns import LineReader, one_member
from geostreamz.formats.json_text.document import decode_line, is_json_lines
from geostreamz.formats.json_text.lines import JsonDecoder
from geostreamz.messages import Error


class JsonLines(TextFormat):
    """One JSON object on each line."""

    type: Literal["jsonl"] = "jsonl"

    suffixes = (".jsonl", ".ndjson")
    appendable = True
    media_type = "application/x-ndjson"

    def decoder(self) -> Decoder:
        return JsonDecoder(self, LineReader(_records))

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns, None, None]:
        return self._scan(path, definition, None)

    def scan_only(self, path: Readable, definition: Definition, name: str) -> Generator[RawColumns, None, None]:
        return self._scan(path, definition, name if definition[name].type == "date" else None)

    def _scan(
        self, path: Readable, definition: Definition | None, only: str | None
    ) -> Generator[RawColumns, None, None]:
        with opened(path, self.encoding) as source:
            first, reader = 1, LineReader(_records)
            for block in source.lines():
                if (
                    first == 1
                    and isinstance(path, Path)
                    and block.lstrip().startswith(b"[")
                    and block[:200].translate(None, b"[ \t\r\n").startswith(b"{")
                ):
                    raise Error(f"{path.name} is a JSON array, not JSON Lines. Set the format to 'json'.")
                raw = one_member(block, only, first) if only else None
                raw = raw or reader.raw(block, block.splitlines, definition, first)
                first += len(raw.positions) + len(raw.refused)
                yield replace(raw, progress=source.progress)
            if first == 1:
                raise Error(f"{path.name} is empty.")

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        return TextEncoder(
            sink,
            self.encoding,
            lambda data: joined(to_json_texts(data, definition), "\n"),
            continuing=continuing,
        )

    def columns_in(self, path: Path, definition: Definition) -> list[str] | None:
        if not path.exists():
            return None
        with opened(path, self.encoding) as source:
            lines = _lines(next(source.lines(), b""))
        if not lines:
            return None
        record = decode_line(lines[0])[0]
        return list(record) if isinstance(record, dict) else []

    def check_append(self, path: Path, definition: Definition, *, may_gain: bool = False) -> None:
        if (names := self.columns_in(path, definition)) is None:
            return
        if set(names) != set(definition.fields) and not (may_gain and names and set(names) < set(definition.fields)):
            held = f"the fields {', '.join(names)}" if names else "no JSON Lines"
            raise Error(
                f"{path} holds {held}, but these rows have {', '.join(definition.fields)}. "
                "Write to another file, or move that one away."
            )


def _lines(block: bytes) -> list[bytes]:
    return [line for line in block.splitlines() if line.strip()]


def _records(piece: bytes, definition: Definition | None) -> Iterator[Record]:
    """Yield the record of a line, or those of a message, which may also be one record over several lines."""
    whole = decode_line(piece.rstrip(b"\r\n"))
    yield from map(decode_line, _lines(piece)) if isinstance(whole[0], Error) and is_json_lines(piece) else [whole]
