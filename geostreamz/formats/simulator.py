"""The GeoEvent Simulator's form of delimited text, in which each record names its definition."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import flags, joined, matching, quoted
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import folded
from geostreamz.events.several import NAME, Several, key_of
from geostreamz.events.values import as_text, convert
from geostreamz.formats.csv import Csv, cells_of, raw_cells
from geostreamz.formats.csv_cells import Tokenizer, splitter_for
from geostreamz.formats.csv_decoder import Shape
from geostreamz.formats.csv_framing import Framed, Framer
from geostreamz.formats.csv_layout import MOST_COLUMNS
from geostreamz.formats.files import Readable, opened, shown
from geostreamz.formats.format import Encoder
from geostreamz.formats.numbered_columns import last_numbered, numbered_columns
from geostreamz.formats.parsed import Refused
from geostreamz.formats.raw import Raw, places_in_header
from geostreamz.formats.text_format import TextEncoder
from geostreamz.messages import Error, suggest

_MOST_NAMES = 100
_NUMBER = r"\s*[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?\s*"
_POSITION = rf"^{_NUMBER},{_NUMBER}(?:,{_NUMBER})?$"
_TWELVE_HOURS = [Field("date", format=f"%m/%d/{year} %I:%M:%S %p") for year in ("%Y", "%y")]
_tokenizer = cache(Tokenizer)


class Simulator(Csv):
    """Delimited text with no header. The first cell names the definition, and the others are its fields in order."""

    type: Literal["simulator"] = "simulator"  # type: ignore[assignment]
    delimiter: str = ","
    """The character between cells."""
    header: Literal[False] = False
    """There is none."""
    columns: None = None
    """The definition names them."""

    suffixes = ()
    names_definitions = True

    def _scan(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[Raw, None, None]:
        framer, tokens, first, skip = Framer(), _tokenizer(self.delimiter), 1, self.skip or 0
        widths: dict[str, int] = {}
        with opened(path, self.encoding) as source:
            for block in source.lines():
                lines = block.splitlines(keepends=True)
                records = [record for line in lines[skip:] for record in framer.take(line, tokens, None)]
                raw, skip = self._raw(records, definition, first, widths), max(0, skip - len(lines))
                first += len(raw.positions) + len(raw.refused)
                yield replace(raw, progress=source.progress)
            if framer.is_holding:
                yield replace(self._raw(list(framer.end(tokens, None)), definition, first, widths), progress=1.0)
            elif first == 1:
                raise Error(f"{path.name} is empty.")

    def expected_width(self, definition: Definition | None) -> int | None:
        return None

    def received(self, block: bytes, shape: Shape, definition: Definition | None) -> Raw:
        framer, tokens = Framer(), _tokenizer(self.delimiter)
        records = [record for line in block.splitlines(keepends=True) for record in framer.take(line, tokens, None)]
        raw = self._raw([*records, *framer.end(tokens, None)], definition, 1, {})
        columns = dict(raw.columns)
        for name, field in definition.fields.items() if definition else ():
            if field.label == "date" and not (field.format or field.unit) and name in columns:
                columns[name] = _month_first(columns[name])
        return replace(raw, columns=columns)

    def _raw(self, framed: list[Framed], definition: Definition | None, first: int, widths: dict[str, int]) -> Raw:
        """Split the records of each definition by themselves, and put them back in their order."""
        tokens = _tokenizer(self.delimiter)
        records = [each for each in framed if not tokens.blank.fullmatch(each.text)]
        members = definition.readings if isinstance(definition, Several) else (definition,) if definition else ()
        known, refused = {folded(each.name): each for each in members}, []
        rows: dict[str, list[int]] = {}
        for row, (text, is_open) in enumerate(records):
            name = text.partition(tokens.delimiter)[0][:200].strip(b' "\r\n').decode(errors="backslashreplace")
            if is_open:
                refused.append(Refused(first + row, shown(text), "a quote is not closed, or text follows it."))
            elif member := known.get(folded(name)):
                rows.setdefault(member.name, []).append(row)
            elif not members and (name in rows or len(rows) < _MOST_NAMES):
                rows.setdefault(name, []).append(row)
            else:
                hint = suggest(name, [each.name for each in members] or rows)
                reason = f"the record names the definition {quoted(name)}, which this input does not have. {hint}"
                refused.append(Refused(first + row, shown(text), reason))
        tables, kept = [], [np.empty(0, np.int64)]
        for name, some in rows.items():
            member, places = known.get(folded(name)), np.array(some)
            raw = self._of_one([records[row].text for row in some], name, member, widths)
            refused += [replace(each, position=first + some[each.position]) for each in raw.refused]
            kept.append(places[raw.positions])
            prefixed = isinstance(definition, Several)
            columns = {key_of(name, key) if prefixed else key: column for key, column in raw.columns.items()}
            named = {NAME: pa.repeat(name, len(raw.positions))} if prefixed or not member else {}
            tables.append(pa.table(columns | named))
        order = np.argsort(places := np.concatenate(kept))
        table = pa.concat_tables(tables, promote_options="default").take(order) if tables else pa.table({})
        return Raw(
            {name: table[name].combine_chunks() for name in table.column_names},
            first + places[order],
            lambda row: shown(records[places[order[row]]].text),
            "text",
            sorted(refused, key=lambda each: each.position),
            widths=None if definition else dict(widths),
        )

    def _of_one(self, records: list[bytes], name: str, member: Definition | None, widths: dict[str, int]) -> Raw:
        """Return the records of one definition, numbered from 0."""
        fields = list(member.fields) if member else []
        if fields and not last_numbered(fields):
            width, places = len(fields) + 1, {field: place for place, field in enumerate(fields, 1)}
        else:
            cells = (_tokenizer(self.delimiter).cells(each, 0, MOST_COLUMNS)[0] or [b""] for each in records[:100])
            usual = max(Counter(map(len, cells)).most_common(1)[0][0], last_numbered(fields), 2)
            names = numbered_columns(width := widths.setdefault(name, usual))
            places = places_in_header(names, fields or names[1:])
        splitter = splitter_for(self.delimiter, width, (*places.values(), 0))
        return raw_cells(splitter.split(b"".join(records), 0, last=True), places, member)

    def encoder(self, definition: Definition, sink: BinaryIO, *, continuing: bool = False) -> Encoder:
        name = cells_of(pa.array([definition.name]), Field("string"), self.delimiter)[0]

        def rows(data: pa.RecordBatch) -> pa.Array:
            cells = [cells_of(*_spelt(data[key], field), self.delimiter) for key, field in definition.fields.items()]
            return joined(pc.binary_join_element_wise(name, *cells, self.delimiter), "\n")

        return TextEncoder(sink, self.encoding, rows, continuing=continuing)


def _spelt(values: pa.Array, field: Field) -> tuple[pa.Array, Field]:
    if field.label != "geometry" or field.shape == "any":
        return values, field
    x, y, *z = map(as_text, values.flatten())
    return joined(x, ",", y, *(joined(",", each).fill_null("") for each in z)), field


def _month_first(texts: Any) -> pa.Array:
    """Return the Simulator's 12-hour times in ISO 8601. A live feed has no file that could show their order."""
    for spelling in _TWELVE_HOURS if matching(texts, "(?i)[AP]M$").any() else ():
        times = convert(texts, spelling)[0]
        texts = pc.coalesce(pc.utf8_rtrim(as_text(times), "Z"), texts)
    return texts


def records_named(parts: Iterator[Raw], widths: Mapping[str, int], name: str | None) -> tuple[Iterator[Raw], str]:
    """Return the records from which to infer the definition `name`, or the only one that they name, and its name."""
    found = [each for each in widths if folded(each) == folded(name)] or list(widths)
    if len(found) > 1:
        raise Error(f"the records name several definitions: {', '.join(found):.200}. Infer each, with name=.")

    def narrowed(raw: Raw) -> Raw:
        rows = np.flatnonzero(flags(pc.equal(pa.array(raw.columns.get(NAME, []), pa.string()), found[0])))
        names = numbered_columns(widths[found[0]])[1:] if len(rows) else []
        columns = {each: pa.array(raw.columns[each], pa.string()).take(rows) for each in names}
        # With one comma and whole numbers, it could be a number with a decimal comma.
        places = {
            key: None
            for key, texts in columns.items()
            if matching(texts, _POSITION).sum() > 0.9 * len(texts.drop_null()) and matching(texts, r"\.|,.*,").any()
        }
        return Raw(columns, raw.positions[rows], lambda row: raw.record(int(rows[row])), "text", geometries=places)

    return (part for part in map(narrowed, parts) if len(part.positions)), found[0]
