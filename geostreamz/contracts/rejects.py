"""Rejects as events, so that they can flow to an output like any others."""

from collections.abc import Sequence

import pyarrow as pa

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.chunks import RejectedRecord
from geostreamz.formats.decode.records import to_json_texts

REJECT = Definition("reject", fields={"element": "string", "reason": "string", "record": "string", "position": "long"})


def rejected_rows(element: str, batch: Batch, problems: Problems) -> Batch:
    """Return the rejects of a step or an output. Each record is the row as it arrived, in JSON."""
    rows = batch.take(problems.rows)
    records = to_json_texts(rows.data, rows.definition, wind=False)
    return Batch(REJECT, _data(element, problems.reasons, records, None), rows.stamps, batch.end)


def refused_records(element: str, refused: Sequence[RejectedRecord], stamps: Integers, end: int) -> Batch:
    """Return the rejects of an input."""
    reasons, records = [reject.reason for reject in refused], [_encodable(reject.record) for reject in refused]
    return Batch(REJECT, _data(element, reasons, records, [reject.position for reject in refused]), stamps, end)


def _data(
    element: str, reasons: Sequence[str], records: Sequence[str], positions: Sequence[int] | None
) -> pa.RecordBatch:
    count = len(reasons)
    columns: list[Sequence[object]] = [
        [element] * count,
        list(map(_encodable, reasons)),
        records,
        positions or [None] * count,
    ]
    return pa.record_batch(columns, schema=REJECT.arrow_schema)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
