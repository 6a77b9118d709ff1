"""Give an element its rejects again, once what made it reject them is mended."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.connectors.base.record_selection import as_chunk
from geostreamz.connectors.python.streamz_input import copied_records
from geostreamz.events.columns import Converted, as_groups, as_lists
from geostreamz.events.convert.values import convert_objects, item_of
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS
from geostreamz.formats.decode.chunks import Records
from geostreamz.formats.decode.records import parse_records
from geostreamz.formats.decode.reparse import raw_again, values_for
from geostreamz.formats.format import Format
from geostreamz.formats.frames import parse_frame
from geostreamz.messages import Error, about, suggest
from geostreamz.runtime.metrics.kept_rejects import NOTE, crs_note
from geostreamz.runtime.run import Run
from geostreamz.runtime.sources.live.live_source import LiveSource

_ADVICE = "Nothing was sent. Give resend the mended records."


def resend(run: Run, name: str, records: Any) -> int:
    """Send an element its kept rejects, or `records` in their place. If this raises, the rejects stay."""
    if name not in run.plan:
        raise Error(f"no element {name!r} is running. {suggest(name, run.plan)}")
    physical, kept = run.plan[name], run.meters[name].rejects
    mended = None if records is None else copied_records(records)
    with kept.resending, about(f"the rejects of {name}"):
        parts, mark = kept.noted()
        if not len(parts if mended is None else mended):
            return 0
        if physical.logical.kind == "input":
            if not physical.upstream.live:
                raise Error("it replays stored records. Run the service again instead.")
            source = run.dataflow.live_source(name)
            chunk = _chunk_of(parts, source) if mended is None else mended
            if source.offer(chunk) < len(chunk):
                raise Error("the input stopped before it had taken them all.")
            source.kept().result()
            kept.forget(mark, (part.filter(part[NOTE].is_null()) for part in parts if mended is None))
            return len(chunk)
        definition, *others = physical.incoming.values()
        if definition is None:
            raise Error("there is no definition to read them by. Give the input one.")
        data = _rows_of(parts, definition, others) if mended is None else _mended_rows(mended, definition)

        def rows() -> pa.RecordBatch:
            kept.forget(mark)
            return data

        run.call(run.dataflow.resend, name, rows)
        return len(data)


def _texts_and_notes(parts: Sequence[pa.RecordBatch]) -> list[tuple[str, str | None]]:
    return [pair for part in parts for pair in zip(part["record"].to_pylist(), part[NOTE].to_pylist(), strict=True)]


def _chunk_of(parts: Sequence[pa.RecordBatch], source: LiveSource) -> Records:
    """Return the records that could be split into values. The text of any other may be cut off, or no record."""
    rejects, definition = _texts_and_notes(parts), source.definition
    split = [(text, values) for text, values in rejects if values]
    if len(split) < len(rejects):
        source.notify("rejects that could not be split into values stay. To replace them, give resend mended records.")
    if not split or definition is None:
        return []
    try:
        records = [
            values_for(definition.as_read, values, _whole(text, source.element.own_format)) for text, values in split
        ]
    except Error as error:
        raise Error(f"{error} {_ADVICE}") from None
    return as_chunk(raw_again(records, [text for text, _ in split]), definition)


def _whole(text: str, own: Format | None) -> Mapping[str, Any] | None:
    """Return a record whose text is one JSON object with all its values at the top."""
    if own and (own.type not in ("json", "jsonl") or getattr(own, "records", None) or getattr(own, "inherit", None)):
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict) and (own or not record.keys() & {"properties", "attributes"}):
            return record
    return None


def _rows_of(
    parts: Sequence[pa.RecordBatch], definition: Definition, others: list[Definition | None]
) -> pa.RecordBatch:
    """Return the rows that a step or an output rejected. They go to its first port."""
    rejects, now = _texts_and_notes(parts), json.loads(crs_note(definition))
    records = [json.loads(text) for text, _ in rejects]
    for names in set(map(frozenset, records)):
        if any(other and names >= other.fields.keys() for other in others):
            raise Error(f"some may be of its second flow, and only its first takes rows again. {_ADVICE}")
        for name in definition.fields.keys() - names:
            raise Error(f"they have no field {name!r}, which its rows have gained since. {_ADVICE}")
    for note in {note for _, note in rejects if note}:
        for name, crs in json.loads(note).items():
            if now.get(name, crs) != crs:
                raise Error(f"their {name!r} is in {crs[:80]}, and now it takes {now[name][:80]}. {_ADVICE}")
    columns = []
    for name, field in definition.for_typed_rows().fields.items():
        column, problems = _restored([record[name] for record in records], field)
        if problems:
            raise Error(f"record {problems.rows[0] + 1} does not fit: {name}: {problems.reasons[0]} {_ADVICE}")
        columns.append(column)
    return pa.record_batch(columns, schema=definition.arrow_schema)


def _restored(values: list[Any], field: Field) -> Converted:
    """Convert what a row's JSON holds. Unlike a source's text, an empty one is not null."""
    kinds, missing = set(map(type, values)) - {type(None)}, np.array([value is None for value in values], bool)
    if field.many and kinds == {list}:
        items = _restored(list(chain.from_iterable(row or () for row in values)), item_of(field))
        return as_lists(items, np.array([len(row or ()) for row in values]), missing)
    if field.fields and not field.many and kinds == {dict}:
        members = field.fields.items()
        columns = {name: _restored([(row or {}).get(name) for row in values], member) for name, member in members}
        return as_groups(columns, missing)
    if field.type == "string" and not field.many and kinds == {str}:
        return pa.array(values, pa.string()), NO_PROBLEMS
    return convert_objects(values, field)


def _mended_rows(records: Any, definition: Definition) -> pa.RecordBatch:
    plain = definition.for_typed_rows()
    parsed = (parse_frame if isinstance(records, pd.DataFrame) else parse_records)(records, plain)
    if parsed.refused:
        raise Error(f"record {parsed.refused[0].position} does not fit: {parsed.refused[0].reason} Nothing was sent.")
    if parsed.notices:
        raise Error(f"{parsed.notices[0].partition(', so')[0]}. Nothing was sent.")
    return pa.record_batch(parsed.data.columns, schema=definition.arrow_schema)
