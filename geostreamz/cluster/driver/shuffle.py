"""Puts the records of a stored input in the order of their times, on the workers, by Dask's shuffle."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.cluster.messages import PieceSurvey
from geostreamz.cluster.worker.reading import SAMPLED_EVERY
from geostreamz.contracts.input import StoredInput
from geostreamz.events.batch import Integers, as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import TypedRecords, interleaved
from geostreamz.runtime.sources.replay import LastRow

ROWS_OF_A_SPAN = 1_000_000


def sorted_pieces(
    client: Any,
    pieces: Sequence[StoredInput],
    surveys: Sequence[PieceSurvey],
    definition: Definition,
    latest: int,
    after: LastRow | None,
    workers: int,
) -> list[Any]:
    """Return futures of `TypedRecords`: first the rejects, and then the rows of each span of time, in order.

    Those up to the row `after` are left out.
    """
    dask, frames = needed("dask", "dask"), needed("dask.dataframe", "dask")
    times = np.sort(np.concatenate([survey.times for survey in surveys]))
    step = max(min(ROWS_OF_A_SPAN // SAMPLED_EVERY, len(times) // workers), 1)
    cuts, before = np.unique(times[step::step]), np.cumsum([0, *(survey.records for survey in surveys)]).tolist()
    parts = [
        dask.delayed(_SpanCutter(piece, definition, latest, first, after, cuts), pure=False)()
        for piece, first in zip(pieces, before, strict=False)
    ]
    spans = frames.from_delayed(parts, _frame([], []), verify_meta=False).set_index(
        "span", divisions=list(range(len(cuts) + 3)), shuffle_method="p2p"
    )
    futures: list[Any] = client.compute(
        [dask.delayed(_SpanSorter(definition), pure=False)(span) for span in spans.to_delayed()]
    )
    return futures


class _SpanCutter:
    """A task that reads a piece, and gives a row with its pickled records for each span. Span 0 has the rejects."""

    def __init__(
        self,
        piece: StoredInput,
        definition: Definition,
        latest: int,
        before: int,
        after: LastRow | None,
        cuts: Integers,
    ) -> None:
        self._piece, self._definition, self._latest = piece, definition, latest
        self._before, self._after, self._cuts = before, after or LastRow(), cuts

    def __call__(self) -> pd.DataFrame:
        time, after = str(self._definition.time), self._after
        chunks = [
            chunk.moved(self._before) for chunk in self._piece.scan(self._definition, only=None, latest=self._latest)
        ]
        if not chunks:
            return _frame([], [])
        records = after.rows_after(interleaved(chunks), time)
        refused = [reject for reject in records.refused if reject.position > after.refused]
        spans = np.searchsorted(self._cuts, as_microseconds(records.data[time]), "right") + 1
        order = np.argsort(spans, kind="stable")
        numbers, starts = np.unique(spans[order], return_index=True)
        parts = [TypedRecords(records.data.take(rows), records.positions[rows]) for rows in np.split(order, starts)[1:]]
        rejects = TypedRecords(self._definition.no_rows, records.positions[:0], refused, records.notices)
        return _frame([0, *numbers.tolist()], [rejects, *parts])


class _SpanSorter:
    """A task that puts the records of one span in order. Rows with one time keep the order in which they are stored."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def __call__(self, span: pd.DataFrame) -> TypedRecords:
        nothing = TypedRecords(self._definition.no_rows, np.empty(0, np.int64))
        records = interleaved([nothing, *map(pickle.loads, span["records"])])
        order = np.argsort(as_microseconds(records.data[str(self._definition.time)]), kind="stable")
        return replace(records, data=records.data.take(order), positions=records.positions[order])


def _frame(spans: Sequence[int], parts: Sequence[TypedRecords]) -> pd.DataFrame:
    """The records are pickled, since a frame would not keep all of Arrow's types."""
    records = pd.array(pa.array(map(pickle.dumps, parts), pa.large_binary()), pd.ArrowDtype(pa.large_binary()))
    return pd.DataFrame({"span": np.array(spans, np.int64), "records": records})
