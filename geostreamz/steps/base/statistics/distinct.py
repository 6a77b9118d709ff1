"""The number of distinct values."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Integers
from geostreamz.events.convert.texts import as_text
from geostreamz.events.field import Field
from geostreamz.events.keys import stable_hash
from geostreamz.expressions import Expression
from geostreamz.geo.linework import spread
from geostreamz.steps.base.statistics.statistic import Entries, Statistic, groups_of

_NO_PAIRS = np.empty((2, 0), np.int64)


class Distinct(Statistic):
    """A statistic that keeps a hash of each value that a cell has had."""

    def __init__(self, kind: str, expression: Expression) -> None:
        super().__init__(expression, Field("long"))
        self._seen: dict[int, list[Integers]] = {}
        """By pane: columns of a cell and a value's hash. No array has repeats."""

    def include(self, entries: Entries, values: pa.Array) -> None:
        self._note(entries.cells, entries.panes, stable_hash(as_text(values)).view(np.int64))

    def result(self, cells: Integers, starts: Integers, panes: Iterable[int]) -> pa.Array:
        seen = self._pairs(panes)
        seen = seen[:, np.argsort(seen[0])]
        firsts, stops = (np.searchsorted(seen[0], cells, side) for side in ("left", "right"))
        if len(cells) == len(starts):
            return pa.array(stops - firsts)
        owners, places = spread(stops - firsts, firsts)
        pairs = np.stack([groups_of(starts, len(cells))[owners], seen[1, places]])
        return pa.array(np.bincount(_distinct(pairs)[0], minlength=len(starts)))

    def clear(self, cells: Integers, panes: Iterable[int]) -> None:
        super().clear(cells, panes)
        for pane in panes:
            self._seen.pop(pane, None)

    def snapshot(self, cells: Integers, panes: Sequence[int]) -> Snapshot:
        owners, hashes = self._pairs(panes)
        places = pd.Index(cells).get_indexer(owners)
        return {"seen": pa.table({"cell": places[places >= 0], "hash": hashes[places >= 0]})}

    def restore(self, cells: Integers, panes: Integers, tables: Snapshot) -> None:
        rows, hashes = (tables["seen"][column].to_numpy() for column in ("cell", "hash"))
        self._note(cells[rows], panes[rows], hashes)

    def _pairs(self, panes: Iterable[int]) -> Integers:
        """Return the distinct values of each cell of these panes, as two rows: the cell, and the hash of the value."""
        lists = [self._seen[pane] for pane in panes if pane in self._seen]
        for parts in (pane_parts for pane_parts in lists if len(pane_parts) > 1):
            parts[:] = [_distinct(np.concatenate(parts, axis=1))]
        return np.concatenate([_NO_PAIRS, *(parts[0] for parts in lists)], axis=1)

    def _note(self, cells: Integers, panes: Integers, hashes: Integers) -> None:
        found = _distinct(np.stack([panes, cells, hashes]))
        for pane, pairs in _by_pane(found[0], found[1:]):
            parts = self._seen.setdefault(pane, [])
            parts.append(pairs)
            if len(parts) > 100 or sum(part.size for part in parts[1:]) > parts[0].size + 200_000:
                self._pairs([pane])


def _by_pane(panes: Integers, values: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each distinct pane, with its columns of `values`."""
    if len(panes) and (panes == panes[0]).all():
        yield int(panes[0]), values
    elif len(panes):
        order = np.argsort(panes, kind="stable")
        distinct, firsts = np.unique(panes[order], return_index=True)
        yield from zip(distinct.tolist(), np.split(values[..., order], firsts[1:], axis=-1), strict=True)


def _distinct(rows: Integers) -> Integers:
    """Return the distinct columns."""
    if rows.shape[1] < 2:
        return rows
    table = pa.table({str(number): row for number, row in enumerate(rows)})
    found = table.group_by(table.column_names, use_threads=False).aggregate([])
    return np.stack([column.to_numpy() for column in found.columns])
