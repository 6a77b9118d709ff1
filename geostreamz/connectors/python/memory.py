"""Keep events in memory."""

import threading
from collections import deque
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
from pydantic import PositiveInt, PrivateAttr

from geostreamz.contracts.output import Output, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.extras import needed
from geostreamz.formats.to_frames import to_arrow, to_geopandas, to_pandas
from geostreamz.messages import Error


class MemoryWriter(Writer):
    """The rows of a memory output. The output's thread writes them and any thread reads them, under a lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.begin(None, None)

    def begin(self, definition: Definition | None, last: int | None) -> None:
        with self._lock:
            self._definition, self._last = definition, last
            self._parts: deque[pa.RecordBatch] = deque()
            self._count = 0

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            with self._lock:
                self._parts.append(batch.data)
                self._count += len(batch)
                while self._last and self._count - self._parts[0].num_rows >= self._last:
                    self._count -= self._parts.popleft().num_rows
        return NO_PROBLEMS

    def read(self) -> tuple[pa.Table, Definition] | None:
        """Return the rows so far, or None while nothing says what they hold."""
        with self._lock:
            definition, parts = self._definition, list(self._parts)
            surplus = self._count - (self._last or self._count)
        if definition is None:
            return None
        return pa.Table.from_batches(parts, definition.arrow_schema).slice(max(surplus, 0)), definition


class Memory(Output):
    """An output that keeps the events of the present run, for `to_pandas`, `to_geopandas` and `to_arrow`."""

    type: Literal["memory"] = "memory"
    last: PositiveInt | None = None
    """Keep only this many of the newest. A flow that never ends needs it."""

    _rows: MemoryWriter = PrivateAttr(default_factory=MemoryWriter)

    @property
    def destination(self) -> str:
        return "memory"

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        if upstream.endless and self.last is None:
            raise Error("this flow never ends, so memory would fill. Say how much to keep: Memory(last=10_000).")

    def open(self, context: WriterContext) -> Writer:
        self._rows.begin(context.definition, self.last)
        return self._rows

    def to_pandas(self) -> pd.DataFrame:
        """Return the events so far."""
        return to_pandas(*rows) if (rows := self._rows.read()) else pd.DataFrame()

    def to_geopandas(self) -> Any:
        """Return the events so far as a GeoDataFrame, with their CRS."""
        return to_geopandas(*rows) if (rows := self._rows.read()) else needed("geopandas", "geopandas").GeoDataFrame()

    def to_arrow(self) -> pa.Table:
        """Return the events so far as an Arrow table. A geometry field is GeoArrow's WKB, with its CRS."""
        return to_arrow(*rows) if (rows := self._rows.read()) else pa.table({})


def rows_in(memory: Memory) -> Batch:
    """Return the events of an output that has run, stamped with their own times."""
    rows = memory._rows.read()
    assert rows is not None
    return Batch.of_rows(rows[1], pa.concat_batches([rows[1].no_rows, *rows[0].to_batches()]))
