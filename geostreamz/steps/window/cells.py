"""The counts and statistics of a window step, in cells: one for each key and pane of time.

A pane is the stretch of time that no window begins or ends within. Cells keep sums, not rows.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.step import Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, Integers
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex
from geostreamz.steps.base.grouping import in_order, key_text_with_nulls, with_one_zero
from geostreamz.steps.base.last_rows import LastRows, conformed, grown
from geostreamz.steps.window.statistics import Statistic, by_pane

# The last two are of the window that begins with the cell's pane: how often it was given, and with what count.
_FRESH = {"start": AFTER_ALL, "count": 0, "given": 0, "given_count": 0}


class Cells:
    """The cells of all the panes that a window step still holds."""

    def __init__(self, source: Definition, key: Sequence[str], statistics: Mapping[str, Statistic]) -> None:
        self.panes: dict[int, Integers] = {}
        """The cells of each pane, by its start."""
        self._key, self._statistics = key, statistics
        self._index = KeyIndex()
        self._key_schema = pa.schema([*(source.arrow_schema.field(name) for name in key), ("", pa.string())])
        self._key_rows = LastRows(self._key_schema)  # each cell's key fields, and last their text
        self._numbers = {name: np.empty(0, np.int64) for name in _FRESH}

    def add(self, data: pa.RecordBatch, starts: Integers, values: Mapping[str, pa.Array]) -> None:
        """Put events in the panes that begin at `starts`, with each one's value for each statistic."""
        cells = self._cells_for(self._with_text(data), starts)
        np.add.at(self._numbers["count"], cells, 1)
        for name, statistic in self._statistics.items():
            statistic.add(cells, starts, values[name])

    def changed(self, starts: range, *, giving: bool) -> tuple[list[pa.Array], list[Integers | pa.Array]]:
        """Return the keys of a window that have had events since it was given. `starts` are those of its panes.

        Also return their counts, their statistics and their revisions. With `giving`, they count as given from now on.
        """
        numbers, panes = self._numbers, [start for start in starts if start in self.panes]
        cells = np.concatenate([self.panes[start] for start in panes])
        keys = self._key_rows.take(cells)
        order = in_order(
            *(column for column in keys.columns if not pa.types.is_nested(column.type)), numbers["start"][cells]
        )
        cells, keys = cells[order], keys.take(order)
        firsts = np.flatnonzero(np.diff(keys[""].dictionary_encode().indices.to_numpy(), prepend=-1))
        counts, heads = np.add.reduceat(numbers["count"][cells], firsts), cells[firsts]
        results = [statistic.result(cells, firsts, panes) for statistic in self._statistics.values()]
        has_head = numbers["start"][heads] == starts[0]
        revisions = numbers["given"][heads] * has_head
        changed = np.flatnonzero(counts != numbers["given_count"][heads] * has_head)
        keys, heads = keys.take(firsts[changed]), heads[changed]
        if giving:
            if not has_head[changed].all():
                heads = self._cells_for(keys, np.full(len(changed), starts[0]))
            numbers["given"][heads], numbers["given_count"][heads] = revisions[changed] + 1, counts[changed]
        return keys.columns[:-1], [counts[changed], *(result.take(changed) for result in results), revisions[changed]]

    def forget(self, starts: Iterable[int]) -> None:
        """Drop one or more panes."""
        panes = {start: self.panes.pop(start) for start in starts}
        cells = np.concatenate(list(panes.values()))
        self._index.remove(cells)
        self._key_rows.forget(cells)
        for name, fill in _FRESH.items():
            self._numbers[name][cells] = fill
        for statistic in self._statistics.values():
            statistic.clear(cells, panes)

    def snapshot(self, keys: Keys) -> Snapshot:
        """Return the cells of these keys, or of all, as tables."""
        cells = self._index.slots()
        if isinstance(keys, pa.Table) and self._key:
            wanted = self._with_text(conformed(keys, self._key_schema))[""]
            cells = cells[np.asarray(pc.is_in(self._key_rows.take(cells)[""], wanted))]
        numbers = {name: values[cells] for name, values in self._numbers.items()}
        tables = {"keys": pa.table(self._key_rows.take(cells))}
        for name, statistic in self._statistics.items():
            numbers |= {f"{name}/{part}": values[cells] for part, values in statistic.cells.items()}
            seen = statistic.seen(self.panes)
            seen = seen[:, np.isin(seen[0], cells)]
            tables[f"{name}/seen"] = pa.table({"cell": np.searchsorted(cells, seen[0]), "hash": seen[1]})
        return {**tables, "cells": pa.table(numbers)}

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the cells of a snapshot."""
        saved, starts = snapshot["cells"], snapshot["cells"]["start"].to_numpy()
        cells = self._cells_for(conformed(snapshot["keys"], self._key_schema), starts)
        for name in _FRESH.keys() & saved.column_names:
            self._numbers[name][cells] = saved[name].to_numpy()
        for name, statistic in self._statistics.items():
            for part, values in statistic.cells.items():
                values[cells] = saved[f"{name}/{part}"].to_numpy()
            rows, hashes = (snapshot[f"{name}/seen"][column].to_numpy() for column in ("cell", "hash"))
            statistic.note_seen(cells[rows], starts[rows], hashes)

    def _with_text(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """Return the key fields, and a text that is equal where they are. Null is a key like any other."""
        columns = [*(with_one_zero(data.column(name)) for name in self._key), key_text_with_nulls(data, self._key)]
        return pa.record_batch(columns, schema=self._key_schema)

    def _cells_for(self, keys: pa.RecordBatch, starts: Integers) -> Integers:
        panes, key_numbers = pd.factorize(starts)[0], keys[""].dictionary_encode().indices.to_numpy()
        which, distinct = pd.factorize(panes << 32 | key_numbers)
        rows = np.empty(len(distinct), np.int64)
        rows[which] = np.arange(len(which))
        cells = self._index.add(pc.binary_join_element_wise(as_text(pa.array(starts[rows])), keys[""].take(rows), ""))
        for name, fill in _FRESH.items():
            self._numbers[name] = grown(self._numbers[name], self._index.capacity, fill)
        for statistic in self._statistics.values():
            statistic.make_room(self._index.capacity)
        if len(new := np.flatnonzero(self._numbers["start"][cells] == AFTER_ALL)):
            self._numbers["start"][cells[new]] = starts[rows[new]]
            self._key_rows.keep(cells[new], keys.take(rows[new]), np.arange(len(new)))
            for start, own in by_pane(starts[rows[new]], cells[new]):
                self.panes[start] = np.concatenate([self.panes[start], own]) if start in self.panes else own
        found: Integers = cells[which]
        return found
