"""The counts and statistics of a window step, in cells: one for each key and pane of time."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.step import Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, Batch, Integers, column_at
from geostreamz.events.keys import SECRET_WEIGHT, KeyIndex, with_one_zero
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped, in_order, key_text_with_nulls
from geostreamz.steps.base.last_rows import LastRows, conformed, grown
from geostreamz.steps.base.statistics.statistic import Entries
from geostreamz.steps.window.cell_loops import find_cells, group_cells
from geostreamz.steps.window.rows import WindowRows

# The last two are of the window that begins with the cell's pane: how often it was given, and with what count.
_FRESH = {"start": AFTER_ALL, "count": 0, "given": 0, "given_count": 0}
_MOST_AT_ONCE = 100_000  # cells
_WEIGHT = int(SECRET_WEIGHT.astype(np.int64))


class Cells:
    """The cells of all the panes that a window step still holds."""

    def __init__(self, rows: WindowRows) -> None:
        self._rows, self._key, self._statistics, source = rows, rows.key, rows.statistics, rows.source
        self.rules = find_cells, group_cells, *rows.statistics.rules
        self._index = KeyIndex()
        self._key_schema = pa.schema([*((name, source.at(name).arrow_type) for name in rows.key), ("", pa.string())])
        self._key_rows = LastRows(self._key_schema)  # by a key's slot: its fields, and last their text
        self._numbers = {name: np.empty(0, np.int64) for name in (*_FRESH, "key", "next_cell")}
        self._table, self._relink = np.empty(2, np.int64), True  # see `find_cells`

    @property
    def panes(self) -> list[int]:
        """The start of each pane that has cells."""
        starts = self._numbers["start"]
        panes: list[int] = np.unique(starts[starts != AFTER_ALL]).tolist()
        return panes

    def add(
        self, events: Batch, starts: Integers, values: Mapping[str, pa.Array], rows: Integers | None = None
    ) -> None:
        """Put events, or these rows of them, in the panes that begin at `starts`, with their values for statistics."""
        slots, chosen = self._slots_of_events(events.data, rows), slice(None) if rows is None else rows
        cells = self._cells_for(slots, starts)
        np.add.at(self._numbers["count"], cells, 1)
        self._statistics.add(Entries(cells, starts, events.time[chosen]), values, rows)

    def changed(self, starts: Integers, ends: Integers, clocks: Integers, *, giving: bool) -> Batch:
        """Return a row for each key that has had events since its window was given, for windows in order.

        With `giving`, they count as given from now on.
        """
        panes, parts = self._numbers["start"], [Batch.empty(self._rows.definition)]
        if not len(starts):
            return parts[0]
        cells = np.flatnonzero((panes >= starts[0]) & (panes < ends[-1]))
        cells = cells[np.argsort(panes[cells], kind="stable")]
        panes, (which, slots) = panes[cells], pd.factorize(self._numbers["key"][cells])
        keys = self._key_rows.take(slots)
        order = in_order(*(key for key in keys.columns if not pa.types.is_nested(key.type)))
        keys, ranks = keys.take(order).columns[:-1], np.argsort(order)[which]
        firsts, stops = np.searchsorted(panes, starts), np.searchsorted(panes, ends)
        # Windows that slide have each cell many times.
        cuts = np.flatnonzero(np.diff(np.cumsum(stops - firsts) // _MOST_AT_ONCE)) + 1
        for some in np.split(np.arange(len(starts)), cuts):
            own = slice(firsts[some[0]], stops[some[-1]])
            loop = {"cells": cells[own], "ranks": ranks[own], "order": Grouped.by_slot(ranks[own]).rows}
            loop |= {"firsts": firsts[some] - own.start, "stops": stops[some] - own.start}
            dealt, begins, windows, counts, own_ranks = group_cells(self._numbers | loop)
            changed, revisions = self._revisions(dealt[begins], starts[some][windows], counts, giving=giving)
            if len(changed) < len(begins):
                lengths = np.diff(begins, append=len(dealt))[changed]
                dealt, begins = dealt[spread(lengths, begins[changed])[1]], lengths.cumsum() - lengths
            windows, groups = some[windows[changed]], (dealt, begins, pd.unique(panes[own]).tolist())
            numbers = starts[windows], ends[windows], counts[changed], revisions, clocks[windows]
            parts.append(self._rows.make([key.take(own_ranks[changed]) for key in keys], numbers, groups))
        return Batch.concat(parts)

    def _revisions(
        self, heads: Integers, starts: Integers, counts: Integers, *, giving: bool
    ) -> tuple[Integers, Integers]:
        """Return which rows have changed, and their revisions, from each one's first cell and its window's start."""
        numbers = self._numbers
        has_head = numbers["start"][heads] == starts
        revisions = numbers["given"][heads] * has_head
        changed = np.flatnonzero(counts != numbers["given_count"][heads] * has_head)
        heads, revisions = heads[changed], revisions[changed]
        if giving:
            if len(headless := np.flatnonzero(~has_head[changed])):
                heads[headless] = self._cells_for(numbers["key"][heads[headless]], starts[changed[headless]])
            numbers["given"][heads], numbers["given_count"][heads] = revisions + 1, counts[changed]
        return changed, revisions

    def forget(self, panes: Sequence[int]) -> None:
        """Drop one or more panes, and the keys that have no other."""
        starts, keys = self._numbers["start"], self._numbers["key"]
        cells = np.flatnonzero(starts <= max(panes))
        cells = cells[np.asarray(pc.is_in(starts[cells], pa.array(panes, pa.int64())))]
        for name, fill in _FRESH.items():
            self._numbers[name][cells] = fill
        self._statistics.clear(cells, panes)
        unused = np.zeros(self._index.capacity, bool)
        unused[keys[cells]], unused[keys[starts != AFTER_ALL]], self._relink = True, False, True
        self._index.remove(np.flatnonzero(unused))
        self._key_rows.forget(np.flatnonzero(unused))

    def snapshot(self, keys: Keys) -> Snapshot:
        """Return the cells of these keys, or of all, as tables."""
        cells, slots = np.flatnonzero(self._numbers["start"] != AFTER_ALL), self._numbers["key"]
        if isinstance(keys, pa.Table) and self._key:
            wanted = self._with_text(conformed(keys, self._key_schema))[""]
            cells = cells[np.asarray(pc.is_in(self._key_rows.take(slots[cells])[""], wanted))]
        numbers = {name: self._numbers[name][cells] for name in _FRESH}
        tables = self._statistics.snapshot(cells, self.panes, numbers)
        return {"keys": pa.table(self._key_rows.take(slots[cells])), **tables}

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the cells of a snapshot."""
        saved, starts = snapshot["cells"], snapshot["cells"]["start"].to_numpy()
        cells = self._cells_for(self._slots_for(conformed(snapshot["keys"], self._key_schema)), starts)
        for name in _FRESH.keys() & saved.column_names:
            self._numbers[name][cells] = saved[name].to_numpy()
        self._statistics.restore(cells, starts, snapshot)

    def _with_text(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """Return the key fields, and a text that is equal where they are. Null is a key like any other."""
        columns = [*(with_one_zero(column_at(data, name)) for name in self._key), key_text_with_nulls(data, self._key)]
        return pa.record_batch(columns, schema=self._key_schema)

    def _slots_of_events(self, data: pa.RecordBatch, rows: Integers | None) -> Integers:
        data = data if rows is None else data.take(rows)
        if len(self._key) != 1 or pa.types.is_nested(self._key_schema.types[0]):
            return self._slots_for(self._with_text(data))
        # Only the distinct values need a text.
        codes = column_at(data, self._key[0]).dictionary_encode(null_encoding="encode")
        distinct = self._slots_for(self._with_text(pa.record_batch([codes.dictionary], list(self._key))))
        slots: Integers = distinct.take(codes.indices.to_numpy())
        return slots

    def _slots_for(self, keys: pa.RecordBatch) -> Integers:
        slots = self._index.add(keys[""])
        if len(new := np.flatnonzero(~self._key_rows.has(slots))):
            new = new[~pd.Index(slots[new]).duplicated()]
            self._key_rows.keep(slots[new], keys.take(new), np.arange(len(new)))
        return slots

    def _cells_for(self, slots: Integers, starts: Integers) -> Integers:
        """Return the cell of each key's slot and pane's start, making those that are new."""
        cells, done, numbers = np.empty(len(slots), np.int64), 0, self._numbers
        while True:
            rest = {"keys": slots[done:], "starts": starts[done:], "found": cells[done:]}
            done += find_cells(numbers | rest | {"table": self._table, "weight": _WEIGHT, "relink": self._relink})
            self._relink = done < len(slots)
            if not self._relink:
                return cells
            room = len(numbers["start"]) * 3 // 2 + 256
            numbers |= {name: grown(values, room, _FRESH.get(name, 0)) for name, values in numbers.items()}
            self._table = np.empty(2 ** (room.bit_length() - 1) + 1, np.int64)
            self._statistics.make_room(room)
