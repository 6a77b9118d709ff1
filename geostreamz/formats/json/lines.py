"""JSON Lines: one object on each line."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Literal

from geostreamz.events.columns import joined
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawColumns, record_count
from geostreamz.formats.decode.files import Readable, opened
from geostreamz.formats.decode.records import to_json_texts
from geostreamz.formats.format import Decoder, Encoder, TextEncoder, TextFormat
from geostreamz.formats.json_text.columns import one_member
from geostreamz.formats.json_text.lines import JsonDecoder, decode_line
from geostreamz.messages import Error


class JsonLines(TextFormat):
    """One JSON object on each line."""

    type: Literal["jsonl"] = "jsonl"

    suffixes = (".jsonl", ".ndjson")
    appendable = True
    media_type = "application/x-ndjson"

    def decoder(self) -> Decoder:
        return JsonDecoder(self)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        return self.scan_only(path, definition, None)

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        only = only if definition and only and definition[only].type == "date" else None
        with opened(path, self.encoding) as source:
            first, decoder = 1, JsonDecoder(self)
            for block in source.lines():
                is_array = first == 1 and isinstance(path, Path) and block.lstrip().startswith(b"[")
                if is_array and block[:200].translate(None, b"[ \t\r\n").startswith(b"{"):
                    raise Error(f"{path.name} is a JSON array, not JSON Lines. Set the format to 'json'.")
                raw = (one_member(block, only, first) if only else None) or decoder.raw(block, definition, first)
                first += record_count(raw)
                yield replace(raw, progress=source.progress)
            if first == 1:
                raise Error(f"{path.name} is empty.")

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        return TextEncoder(
            sink, self.encoding, lambda data: joined(to_json_texts(data, definition), "\n"), continuing=continuing
        )

    def columns_in(self, path: Path, definition: Definition) -> list[str] | None:
        if not path.exists():
            return None
        with opened(path, self.encoding) as source:
            line = next(filter(bytes.strip, next(source.lines(), b"").splitlines()), None)
        if not line:
            return None
        record = decode_line(line)[0]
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
