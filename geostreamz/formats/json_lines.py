"""JSON Lines: one object on each line."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.json

from geostreamz.events.columns import joined, plain
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import match_names, spellings
from geostreamz.formats.decoding import Decoder, LineDecoder
from geostreamz.formats.files import LONGEST_RECORD, Readable, is_utf8, opened, shown
from geostreamz.formats.format import Encoder
from geostreamz.formats.json_text import decode_record
from geostreamz.formats.raw import Raw
from geostreamz.formats.records import raw_records, to_json_texts
from geostreamz.formats.text_format import TextEncoder, TextFormat
from geostreamz.messages import Error

_LINES_STUDIED = 200
_LEAST_FOR_ARROW = 16_384  # bytes. Python reads less sooner than Arrow can be told the types.


class JsonLines(TextFormat):
    """One JSON object on each line."""

    type: Literal["jsonl"] = "jsonl"

    suffixes = (".jsonl", ".ndjson")
    appendable = True
    media_type = "application/x-ndjson"

    def decoder(self) -> Decoder:
        return LineDecoder(self)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[Raw, None, None]:
        with opened(path, self.encoding) as source:
            first, schema = 1, None
            for block in source.lines():
                if (
                    first == 1
                    and isinstance(path, Path)
                    and block.lstrip().startswith(b"[")
                    and block[:200].translate(None, b"[ \t\r\n").startswith(b"{")
                ):
                    raise Error(f"{path.name} is a JSON array, not JSON Lines. Set the format to 'json'.")
                if definition and first == 1 and len(block) > _LEAST_FOR_ARROW:
                    start = _lines(block[: block.rfind(b"\n", 0, 2**16) + 1])[:_LINES_STUDIED]
                    schema = _schema([_decoded(line)[0] for line in start], definition)
                raw = _all_at_once(block, schema, definition, first) if definition and schema else None
                if raw is None:
                    records = [_decoded(line) for line in _lines(block)]
                    values, texts = [value for value, _ in records], [text for _, text in records]
                    raw = raw_records(values, definition, np.arange(first, first + len(values)), texts)
                    schema = _schema(values, definition) if definition and len(block) > _LEAST_FOR_ARROW else None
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

    def check_append(self, path: Path, definition: Definition) -> None:
        if not path.exists():
            return
        with opened(path, self.encoding) as source:
            lines = _lines(next(source.lines(), b""))
        record = _decoded(lines[0])[0] if lines else dict(definition.fields)
        if not isinstance(record, dict) or set(record) != set(definition.fields):
            held = f"the fields {', '.join(record)}" if isinstance(record, dict) else "no JSON Lines"
            raise Error(
                f"{path} holds {held}, but these rows have {', '.join(definition.fields)}. "
                "Write to another file, or move that one away."
            )


def _lines(block: bytes) -> list[bytes]:
    return [line for line in block.splitlines() if line.strip()]


def _decoded(line: bytes) -> tuple[Any, str]:
    return decode_record(line.decode(errors="surrogateescape"))


def _all_at_once(block: bytes, schema: pa.Schema, definition: Definition, first: int) -> Raw | None:
    """Read a block with Arrow, if every line is one object that fits the schema."""
    count = block.count(b"\n")
    # Within one JSON value, "{" never follows "}". So these line breaks all lie between records.
    breaks = block.count(b"}\r\n{") if b"\r" in block else block.count(b"}\n{")
    if breaks != count - 1 or not block.startswith(b"{") or len(block) > LONGEST_RECORD or not is_utf8(block):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    if table.num_rows != count or (b"\r" in block and block.count(b"\r") != count):
        return None
    found = match_names(definition.fields, schema.names)
    lines = cache(block.splitlines)
    return Raw(
        {name: plain(table.column(key)) for name, key in found.items()},
        np.arange(first, first + count),
        lambda row: shown(lines()[row]),
        "json",
        unknown=[key for key in schema.names if key not in found.values()],
    )


def _schema(records: list[Any], definition: Definition) -> pa.Schema | None:
    """Return the types in which Arrow reads such records with nothing lost, if there are any."""
    try:
        return pa.schema(_struct([each for each in records if isinstance(each, dict)], definition.fields))
    except (TypeError, UnicodeError):
        return None


def _struct(objects: list[dict[str, Any]], fields: Mapping[str, Field]) -> pa.DataType:
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    found = spellings(fields, keys)
    if any(len(each) > 1 for each in found.values()) or len(keys) > len(fields) + 1000:
        raise TypeError
    field_of = {each[0]: fields[name] for name, each in found.items() if each}
    return pa.struct([(key, _type([each.get(key) for each in objects], field_of.get(key))) for key in keys])


def _type(values: list[Any], field: Field | None) -> pa.DataType:
    kinds = set(map(type, values)) - {type(None)}
    present = [value for value in values if value is not None]
    if not kinds:
        return pa.null()
    if kinds <= {int, float}:
        # A double would round a long id, so Arrow must fail on what a long cannot hold.
        return pa.int64() if field and field.type in ("string", "long") else pa.float64()
    if kinds in ({str}, {bool}):
        return pa.string() if str in kinds else pa.bool_()
    # A struct has every key in every row, which would show in an object kept as text.
    if kinds == {dict} and (field is None or field.type == "group"):
        return _struct(present, (field and field.fields) or {})
    if kinds == {list} and (field is None or field.many):
        return pa.list_(_type(list(chain.from_iterable(present)), field))
    if kinds == {dict} and field and field.type == "geometry" and all(each.get("type") == "Point" for each in present):
        return pa.struct([("type", pa.string()), ("coordinates", pa.list_(pa.float64()))])
    raise TypeError
