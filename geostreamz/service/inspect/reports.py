"""A run's counts and rejects as DataFrames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.contracts.element import IN, LATE, REJECTS
from geostreamz.contracts.input import LiveInput
from geostreamz.contracts.rejects import REJECT
from geostreamz.contracts.sampler import as_records
from geostreamz.events.batch import NO_TIME, Batch, as_dates, wall_clock
from geostreamz.formats.to_frames import to_pandas
from geostreamz.messages import Error, suggest
from geostreamz.runtime.metrics.kept_rejects import TIME_REJECTED
from geostreamz.runtime.metrics.meter import KEPT_RECEIVED, Meter
from geostreamz.runtime.plan import Plan

COUNTS = ("in", "accepted", "filtered", "late", "rejected", "out")
_BEFORE = {
    "kind": "string",
    "type": "string",
    **dict.fromkeys(COUNTS, "Int64"),
    "rate": "Float64",
    "seconds": "Float64",
}
_AFTER = {
    **dict.fromkeys(("p50_ms", "p95_ms", "p99_ms"), "Float64"),
    "queued": "Int64",
    "lag_events": "Int64",
    "lag_seconds": "Float64",
    "health": "string",
    **dict.fromkeys(("quiet_seconds", "retry_seconds", "speed", "asked_rate", "progress"), "Float64"),
    "clock": "",
    "table_age": "Float64",
    "error": "string",
    "last_error": "string",
}


def figures(meters: Mapping[str, Meter]) -> dict[str, dict[str, Any]]:
    """Return the figures of each element. Its lag is all that waits in its own queue and in those upstream."""
    rows, now = {name: meter.read() for name, meter in meters.items()}, wall_clock()
    # What waits in a queue with no rows is a mark or a signal, which is no lag.
    oldest = {name: (rows[name]["queued"] and meter.oldest) or now for name, meter in meters.items()}
    upstream: dict[str, set[str]] = {}
    for name, row in rows.items():
        upstream[name] = {name}.union(*(upstream.get(link.name, ()) for link in meters[name].logical.links))
        row["lag_events"] = sum(rows[above]["queued"] for above in upstream[name])
        live = any(isinstance(meters[above].logical.element, LiveInput) for above in upstream[name])
        row["lag_seconds"] = max(now - min(oldest[above] for above in upstream[name]), 0) / 1e6 if live else None
    return rows


def stats_frame(meters: Mapping[str, Meter]) -> pd.DataFrame:
    """Return a row of figures for each element."""
    return frame_of(figures(meters))


def frame_of(by_element: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Return `figures` as a frame."""
    rows = list(by_element.values())
    own = {name: "Int64" for row in rows for name in row if name not in _BEFORE and name not in _AFTER}
    columns = {
        name: pd.array([row.get(name) for row in rows], dtype) if dtype else _dates([row[name] for row in rows])
        for name, dtype in (_BEFORE | own | _AFTER).items()
    }
    return pd.DataFrame(columns, index=pd.Index(list(by_element), name="element"))


def rejects_frame(
    meters: Mapping[str, Meter], element: str | None, last: int | None = None, with_time: bool = False
) -> pd.DataFrame:
    """Return the rejects of one element, or of all."""
    chosen = meters.values() if element is None else [_meter(meters, element)]
    definition = REJECT.with_fields({TIME_REJECTED: "date"}) if with_time else REJECT
    parts = [part.select(list(definition.fields)) for meter in chosen for part in meter.rejects.read(last)]
    return to_pandas(pa.Table.from_batches(parts, definition.arrow_schema), definition)


def latest_batches(meters: Mapping[str, Meter], element: str, port: str | None) -> dict[str, Batch]:
    """Return the newest rows at a port of an element, or at all by which it passes rows on."""
    meter = _meter(meters, element)
    ports, aside = meter.latest.copy(), (IN, REJECTS) if meter.logical.type == "choice" else (IN, REJECTS, LATE)
    names = [port] if port else [name for name in ports if name not in aside]
    return {name: batch for name in names if name in ports and (batch := ports[name].read())}


def latest_frame(meters: Mapping[str, Meter], element: str, port: str | None) -> pd.DataFrame:
    """Return `latest_batches` as one frame."""
    frames = [to_pandas(batch.data, batch.definition) for batch in latest_batches(meters, element, port).values()]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def links_frame(plan: Plan, meters: Mapping[str, Meter]) -> pd.DataFrame:
    """Return the rows that each link has carried."""
    links = [
        (link.name, plan[link.name].port_of(link), name) for name, node in plan.items() for link in node.logical.links
    ]
    rows = [(*link, meters[link[0]].port_rows[link[1]] if link[0] in meters else 0) for link in links]
    return pd.DataFrame(rows, columns=["source", "port", "target", "rows"])


def received(meters: Mapping[str, Meter], name: str) -> list[Any]:
    """Return the newest records of a live input."""
    chunks = _meter(meters, name).received.copy()
    as_lists = (
        chunk.tail(KEPT_RECEIVED).to_dict("records") if isinstance(chunk, pd.DataFrame) else chunk for chunk in chunks
    )
    newest, wanted = [], KEPT_RECEIVED
    for chunk in reversed(list(as_lists)):
        if wanted > 0:
            newest.append(chunk[max(len(chunk) - wanted, 0) : len(chunk)])
            wanted -= len(chunk)
    return as_records(newest[::-1])


def _meter(meters: Mapping[str, Meter], element: str) -> Meter:
    if element not in meters:
        raise Error(f"no element {element!r} has run. {suggest(element, meters)}")
    return meters[element]


def _dates(clocks: list[int | None]) -> pd.api.extensions.ExtensionArray:
    return as_dates(np.array([NO_TIME if clock is None else clock for clock in clocks], np.int64)).to_pandas().array
