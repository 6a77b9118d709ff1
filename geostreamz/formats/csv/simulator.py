"""The GeoEvent Simulator's form of delimited text. Each record names its definition, so their widths differ."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import flags, joined, matching, quoted
from geostreamz.events.combined import NAME, CombinedDefinition, key_of
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import folded
from geostreamz.formats.csv.cells import STRAY_QUOTE, Splitter, Tokenizer, splitter_for, tokenizer_for
from geostreamz.formats.csv.format import Csv, StreamLayout, named_cells
from geostreamz.formats.csv.framing import FramedRecord, Framer
from geostreamz.formats.csv.writing import cells_of
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, by_position, places_in_header, record_count
from geostreamz.formats.decode.files import Readable, opened, shown
from geostreamz.formats.decode.numbered_columns import MOST_COLUMNS, last_numbered, numbered_columns
from geostreamz.formats.format import Encoder, TextEncoder
from geostreamz.messages import Error, suggest

_AFTER_NAME = re.compile(rb"^[^,;\t|\r\n]*+([,;\t|])", re.MULTILINE)
_NAMED_POINT = re.compile(rb'[A-Za-z][-\w ]*,(?:.*,)?"-?[0-9]+\.[0-9]+, ?-?[0-9]+\.[0-9]+(?:, ?-?[0-9.]+)?"')
_TWELVE_HOURS = [Field("date", format=f"%m/%d/{year} %I:%M:%S %p") for year in ("%Y", "%y")]
_MOST_NAMES = 100
_NUMBER = r"\s*[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?\s*"
_POSITION = rf"^{_NUMBER},{_NUMBER}(?:,{_NUMBER})?$"


class Simulator(Csv):
    """A table of text with no header. The first cell names the definition, and the others are its fields in order."""

    type: Literal["simulator"] = "simulator"  # type: ignore[assignment]
    header: Literal[False] = False
    """There is none."""
    columns: None = None
    """The definition names them."""

    suffixes = ()
    names_definitions = True

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        lines = start.splitlines()[:-1]
        names = {line.partition(b",")[0] for line in lines}
        return len(lines) > 2 * len(names) and all(_NAMED_POINT.match(line) for line in lines)

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        framer, first, skip, tokens = Framer(), 1, self.skip or 0, None
        widths: dict[str, int] = {}
        with opened(path, self.encoding) as source:
            for block in source.lines():
                if not (skip or framer.is_holding or block.strip()):
                    continue
                lines, tokens = block.splitlines(keepends=True), tokens or self._tokens(block)
                records = [record for line in lines[skip:] for record in framer.take(line, tokens, None)]
                raw, skip = _raw_named(records, tokens, definition, first, widths), max(0, skip - len(lines))
                first += record_count(raw)
                yield replace(raw, progress=source.progress)
            if tokens and framer.is_holding:
                yield replace(
                    _raw_named(list(framer.end(tokens, None)), tokens, definition, first, widths), progress=1.0
                )
            elif first == 1:
                raise Error(f"{path.name} is empty.")

    def _tokens(self, block: bytes) -> Tokenizer:
        """Return the tokenizer for the delimiter that most often follows a name."""
        marks = Counter(_AFTER_NAME.findall(block, 0, 2**16) or [b","])
        return tokenizer_for(self.delimiter or marks.most_common(1)[0][0].decode())

    def expected_width(self, definition: Definition | None) -> int | None:
        return None

    def received(self, block: bytes, layout: StreamLayout, definition: Definition | None) -> RawColumns:
        framer, tokens = Framer(), self._tokens(block)
        records = [record for line in block.splitlines(keepends=True) for record in framer.take(line, tokens, None)]
        raw = _raw_named([*records, *framer.end(tokens, None)], tokens, definition, 1, {})
        columns = dict(raw.columns)
        for name, field in definition.fields.items() if definition else ():
            if field.label == "date" and not (field.format or field.unit) and name in columns:
                columns[name] = _month_first(columns[name])
        return replace(raw, columns=columns)

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        delimiter = self.delimiter or ","
        name = cells_of(pa.array([definition.name]), Field("string"), delimiter)[0]

        def rows(data: pa.RecordBatch) -> pa.Array:
            cells = [cells_of(*_spelt(data[key], field), delimiter) for key, field in definition.fields.items()]
            return joined(pc.binary_join_element_wise(name, *cells, delimiter), "\n")

        return TextEncoder(sink, self.encoding, rows, continuing=continuing)


def _spelt(values: pa.Array, field: Field) -> tuple[pa.Array, Field]:
    if field.label != "geometry" or field.shape == "any":
        return values, field
    x, y, *z = map(as_text, values.flatten())
    return joined(x, ",", y, *(joined(",", height).fill_null("") for height in z)), field


def _month_first(texts: Any) -> pa.Array:
    """Return the Simulator's 12-hour times in ISO 8601. A live feed has no file that could show their order."""
    for spelling in _TWELVE_HOURS if matching(texts, "(?i)[AP]M$").any() else ():
        times = convert(texts, spelling)[0]
        texts = pc.coalesce(pc.utf8_rtrim(as_text(times), "Z"), texts)
    return texts


def _raw_named(
    framed: list[FramedRecord], tokens: Tokenizer, definition: Definition | None, first: int, widths: dict[str, int]
) -> RawColumns:
    """Split the records of each definition by themselves, and put them back in their order."""
    records = [record for record in framed if not tokens.blank.fullmatch(record.text)]
    members = definition.readings if isinstance(definition, CombinedDefinition) else (definition,) if definition else ()
    known, refused = {folded(member.name): member for member in members}, []
    rows: dict[str, list[int]] = {}
    for row, (text, is_open) in enumerate(records):
        name = text.partition(tokens.delimiter)[0][:200].strip(b' "\r\n').decode(errors="backslashreplace")
        if is_open:
            refused.append(RejectedRecord(first + row, shown(text), STRAY_QUOTE))
        elif member := known.get(folded(name)):
            rows.setdefault(member.name, []).append(row)
        elif not members and (name in rows or len(rows) < _MOST_NAMES):
            rows.setdefault(name, []).append(row)
        else:
            hint = suggest(name, [option.name for option in members] or rows)
            reason = f"the record names the definition {quoted(name)}, which this input does not have. {hint}"
            refused.append(RejectedRecord(first + row, shown(text), reason))
    tables, kept = [], [np.empty(0, np.int64)]
    for name, some in rows.items():
        member, places = known.get(folded(name)), np.array(some)
        raw = _of_one([records[row].text for row in some], tokens, name, member, widths)
        refused += [replace(reject, position=first + some[reject.position]) for reject in raw.refused]
        kept.append(places[raw.positions])
        prefixed = isinstance(definition, CombinedDefinition)
        columns = {key_of(name, key) if prefixed else key: column for key, column in raw.columns.items()}
        named = {NAME: pa.repeat(name, len(raw.positions))} if prefixed or not member else {}
        tables.append(pa.table(columns | named))
    order = np.argsort(places := np.concatenate(kept))
    table = pa.concat_tables(tables, promote_options="default").take(order) if tables else pa.table({})
    named_here = pc.unique(table[NAME]).to_pylist() if tables and not definition else []
    return RawColumns(
        {name: table[name].combine_chunks() for name in table.column_names},
        first + places[order],
        lambda row: shown(records[places[order[row]]].text),
        "text",
        by_position(refused),
        widths={name: widths[name] for name in named_here} or None,
    )


def _of_one(
    records: list[bytes], tokens: Tokenizer, name: str, member: Definition | None, widths: dict[str, int]
) -> RawColumns:
    """Return the records of one definition, numbered from 0."""
    fields = list(member.fields) if member else []
    if fields and not last_numbered(fields):
        width, places = len(fields) + 1, {field: place for place, field in enumerate(fields, 1)}
    else:
        cells = (tokens.cells(record, 0, MOST_COLUMNS)[0] or [b""] for record in records[:100])
        usual = max(Counter(map(len, cells)).most_common(1)[0][0], last_numbered(fields), 2)
        names = numbered_columns(width := widths.setdefault(name, usual))
        places = places_in_header(names, fields or names[1:])
    padding = any(record.rstrip(b"\r\n").endswith(tokens.delimiter) for record in records)
    splitter = splitter_for(tokens.delimiter.decode(), width, (*places.values(), 0), padding)
    return named_cells(_split(records, splitter), places, member)


def _split(records: list[bytes], splitter: Splitter) -> RawColumns:
    """Return a row or a refusal for each record, numbered from 0."""
    block = b"".join(records)
    if len(block.splitlines()) == len(records):
        return splitter.split(block, 0, last=True)[0]
    # The splitter would read the further lines of a bad record as records of their own.
    long = {
        row: splitter.split(record, row, last=True)[0] for row, record in enumerate(records) if record.splitlines()[1:]
    }
    bad = {row: alone.refused[0].reason for row, alone in long.items() if alone.refused}
    rows = np.delete(np.arange(len(records)), list(bad))
    cells = splitter.split(b"".join(records[row] for row in rows), 0, last=True)[0]
    refused = [replace(reject, position=int(rows[reject.position])) for reject in cells.refused]
    refused += [RejectedRecord(row, shown(records[row]), reason) for row, reason in bad.items()]
    return replace(cells, positions=rows[cells.positions], refused=refused)


def records_named(
    parts: Iterator[RawColumns], widths: Mapping[str, int], name: str | None
) -> tuple[Iterator[RawColumns], str]:
    """Return the records from which to infer the definition `name`, or the only one that they name, and its name."""
    found = [given for given in widths if folded(given) == folded(name)] or list(widths)
    if len(found) > 1:
        raise Error(f"the records name several definitions: {', '.join(found):.200}. Infer each, with name=.")

    def narrowed(raw: RawColumns) -> RawColumns:
        rows = np.flatnonzero(flags(pc.equal(pa.array(raw.columns.get(NAME, []), pa.string()), found[0])))
        names = numbered_columns(widths[found[0]])[1:] if len(rows) else []
        columns = {column: pa.array(raw.columns[column], pa.string()).take(rows) for column in names}
        # With whole numbers only, the commas could be decimal or thousands marks.
        places = {
            key: None
            for key, texts in columns.items()
            if matching(texts, _POSITION).sum() > 0.9 * len(texts.drop_null()) and matching(texts, r"\.").any()
        }
        return RawColumns(
            columns, raw.positions[rows], lambda row: raw.record(int(rows[row])), "text", geometries=places
        )

    return (part for part in map(narrowed, parts) if len(part.positions)), found[0]
