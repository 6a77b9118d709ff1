"""A run's counts and rejects as DataFrames."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import NO_TIME, as_dates
from geostreamz.formats.frames import to_pandas
from geostreamz.graph.rejects import REJECT
from geostreamz.messages import Error, suggest
from geostreamz.runtime.meter import Meter

COUNTS = ("in", "accepted", "filtered", "late", "rejected", "out")
_BEFORE = {
    "kind": "string",
    "type": "string",
    **dict.fromkeys(COUNTS, "Int64"),
    "rate": "Float64",
    "seconds": "Float64",
}
_AFTER = {"progress": "Float64", "clock": "", "table_age": "Float64", "error": "string"}


def stats_frame(meters: Mapping[str, Meter]) -> pd.DataFrame:
    """Return a row of figures for each element."""
    rows = [meter.read() for meter in meters.values()]
    own = {name: "Int64" for row in rows for name in row if name not in _BEFORE and name not in _AFTER}
    columns = {
        name: pd.array([row.get(name) for row in rows], dtype) if dtype else _dates([row[name] for row in rows])
        for name, dtype in (_BEFORE | own | _AFTER).items()
    }
    return pd.DataFrame(columns, index=pd.Index(list(meters), name="element"))


def rejects_frame(meters: Mapping[str, Meter], element: str | None) -> pd.DataFrame:
    """Return the rejects of one element, or of all."""
    if element is not None and element not in meters:
        raise Error(f"no element {element!r} has run. {suggest(element, meters)}")
    parts = [part for name, meter in meters.items() if element in (None, name) for part in meter.rejects()]
    return to_pandas(pa.Table.from_batches(parts, REJECT.arrow_schema), REJECT)


def withheld_frame(meters: Mapping[str, Meter]) -> pd.DataFrame:
    """Return what outputs would have sent."""
    rows = [(name, text) for name, meter in meters.items() for text in meter.withheld.copy()]
    return pd.DataFrame(rows, columns=["element", "message"], dtype="string")


def _dates(clocks: list[int | None]) -> pd.api.extensions.ExtensionArray:
    return as_dates(np.array([NO_TIME if clock is None else clock for clock in clocks], np.int64)).to_pandas().array
