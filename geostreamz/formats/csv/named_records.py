"""Delimited records whose first cell names their definition, and whose widths therefore differ."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import flags, matching, quoted
from geostreamz.events.combined import NAME, CombinedDefinition, key_of
from geostreamz.events.definition import Definition
from geostreamz.events.names import folded
from geostreamz.formats.csv.cells import STRAY_QUOTE, Splitter, Tokenizer, splitter_for
from geostreamz.formats.csv.format import named_cells
from geostreamz.formats.csv.framing import FramedRecord
from geostreamz.formats.decode.chunks import RawColumns, RejectedRecord, by_position, places_in_header
from geostreamz.formats.decode.files import shown
from geostreamz.formats.decode.numbered_columns import MOST_COLUMNS, last_numbered, numbered_columns
from geostreamz.messages import Error, suggest

_MOST_NAMES = 100
_NUMBER = r"\s*[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?\s*"
_POSITION = rf"^{_NUMBER},{_NUMBER}(?:,{_NUMBER})?$"


def raw_named(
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
    return RawColumns(
        {name: table[name].combine_chunks() for name in table.column_names},
        first + places[order],
        lambda row: shown(records[places[order[row]]].text),
        "text",
        by_position(refused),
        widths=None
        if definition or not tables
        else {name: widths[name] for name in pc.unique(table[NAME]).to_pylist()},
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
