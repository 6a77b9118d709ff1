"""Give an element its rejects again, once what made it reject them is mended."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.formats.csv import Csv
from geostreamz.formats.frames import parse_frame
from geostreamz.formats.records import parse_records
from geostreamz.graph.input import Records
from geostreamz.inputs.streamz import copied_records
from geostreamz.messages import Error, suggest
from geostreamz.runtime.kept_rejects import KeptRejects
from geostreamz.runtime.live_feed import LiveFeed
from geostreamz.runtime.run import Run


def resend(run: Run, name: str, records: Any) -> int:
    """Send an element its kept rejects, or `records` in their place. If this raises, the rejects stay."""
    if name not in run.plan:
        raise Error(f"no element {name!r} is running. {suggest(name, run.plan)}")
    planned, kept = run.plan[name], run.meters[name].rejects
    mended = None if records is None else copied_records(records)
    texts = [text for part in kept.read() for text in part["record"].to_pylist()]
    if not len(texts if mended is None else mended):
        return 0
    if planned.placed.kind == "input":
        if not planned.supply.live:
            raise Error(f"{name} replays stored records. Run the service again instead.")
        return _to_input(run.live_feed(name), kept, texts, mended)
    definition = next(iter(planned.incoming.values()))
    if definition is None:
        raise Error(f"{name} has no definition to read its rejects by. Give its input one.")
    data = _as_rows(_as_dicts(texts) if mended is None else mended, definition)

    def rows() -> pa.RecordBatch:
        kept.forget(len(texts))
        return data

    run.resend(name, rows)
    return len(data)


def _to_input(feed: LiveFeed, kept: KeptRejects, texts: Sequence[str], mended: Records | None) -> int:
    lots, own = [mended], feed.source.own_format
    if mended is None and (own is None or own.type in ("json", "jsonl")):
        lots = [_as_dicts(texts)]
    elif mended is None and own:
        if isinstance(own, Csv) and own.header is not False and not own.columns:
            raise Error(
                "a line of CSV means nothing without its header. Give resend the mended records, or set columns."
            )
        lots = list(own.decoder().messages([text.encode() for text in texts], feed.definition))
    taken = sum(feed.offer(lot) for lot in lots if lot is not None)
    feed.kept().result()
    kept.forget(len(texts))
    return taken


def _as_dicts(texts: Sequence[str]) -> list[Any]:
    def read(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    return list(map(read, texts))


def _as_rows(records: Any, definition: Definition) -> pa.RecordBatch:
    parsed = (parse_frame if isinstance(records, pd.DataFrame) else parse_records)(records, definition)
    if parsed.refused:
        raise Error(
            f"nothing was sent, since record {parsed.refused[0].position} does not fit: {parsed.refused[0].reason}"
        )
    return parsed.data
