"""The counts and statistics of a window step, in cells: one for each key and pane of time.

A pane is the stretch of time that no window begins or ends within. Cells keep sums, not rows.
Values are added to a cell one by one in their order, so that a sum of doubles does not depend on the batches.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.contracts.step import Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, Integers, column_at
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import SECRET_WEIGHT, KeyIndex, stable_hash, with_one_zero
from geostreamz.expressions import compile_expression
from geostreamz.geo.linework import spread
from geostreamz.messages import Error, suggest
from geostreamz.steps.base.grouping import Grouped, in_order, key_text_with_nulls
from geostreamz.steps.base.last_rows import LastRows, conformed, grown
from geostreamz.steps.window.cell_loops import find_cells, group_cells

# The last two are of the window that begins with the cell's pane: how often it was given, and with what count.
_FRESH = {"start": AFTER_ALL, "count": 0, "given": 0, "given_count": 0}
_CALL = re.compile(r"\s*(\w+)\s*\((.+)\)\s*", re.DOTALL)
_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|(\w*)\s*\(|\w+|\)"""
)  # quoted brackets do not count
_SUMMABLE = (*NUMBER_TYPES, "boolean")
_TAKES = {
    "count": None,
    "distinct": None,
    "sum": _SUMMABLE,
    "mean": _SUMMABLE,
    "std": _SUMMABLE,
    "min": (*NUMBER_TYPES, "date"),
    "max": (*NUMBER_TYPES, "date"),
}
_MOST_AT_ONCE = 100_000  # cells
_WEIGHT = int(SECRET_WEIGHT.astype(np.int64))
_LONGS = np.iinfo(np.int64)
_NO_PAIRS = np.empty((2, 0), np.int64)


def _statistics_within(text: str) -> list[str]:
    """Return the outermost statistics in a text, unless it is one."""
    parts, start, depth = [], None, 0
    for token in _TOKEN.finditer(text := text.strip()):
        if start is None and token[1] in _TAKES:
            start, depth = token.start(), 0
        depth += token[0].endswith("(") - (token[0] == ")")
        if start is not None and not depth:
            parts.append(text[start : token.end()])
            start = None
    return [] if parts == [text] else list(dict.fromkeys(parts))


class Statistic:
    """One of `_TAKES`, of the values of an expression. Nulls are passed over."""

    def __init__(self, text: str, source: Definition) -> None:
        if parts := _statistics_within(text):
            raise Error(
                f"{text!r} calculates with statistics, and each of stats is just one. Give {' and '.join(parts)} "
                f"{'a name each' if parts[1:] else 'a name'} in stats, and work this out in a calculate step "
                "after the window."
            )
        call = _CALL.fullmatch(text)
        if call is None or call[1] not in _TAKES:
            hint = suggest(call[1] if call else "", _TAKES)
            raise Error(f"{text!r} is not a statistic of one expression, such as 'mean(SOG)'. {hint}")
        self._kind, self.expression = call[1], compile_expression(call[2].strip(), source)
        given = self.expression.field
        if (takes := _TAKES[self._kind]) and given.label not in takes:
            raise Error(f"{self._kind} cannot be taken of a {given.label}. Give it a number.")
        extreme = self._kind in ("min", "max")
        self.field = Field(given.type if extreme else "double" if takes else "long")
        self._whole = extreme and given.type not in ("float", "double")
        least, greatest = (_LONGS.min, _LONGS.max) if self._whole else (-np.inf, np.inf)
        self._fresh: dict[str, Any] = {"n": 0} | {
            "sum": {"sum": 0.0},
            "mean": {"sum": 0.0},
            # Squares are taken from a cell's first value, which keeps large values from swamping a small spread.
            "std": {"origin": 0.0, "sum": 0.0, "squares": 0.0},
            "min": {"extreme": greatest},
            "max": {"extreme": least},
        }.get(self._kind, {})
        self.cells: dict[str, NDArray[Any]] = {name: np.full(0, fill) for name, fill in self._fresh.items()}
        self._seen: dict[int, list[Integers]] = {}
        """For ``distinct``, by pane: columns of a cell and a value's hash. No array has repeats."""

    def make_room(self, cells: int) -> None:
        """Have this many cells or more."""
        self.cells = {name: grown(values, cells, self._fresh[name]) for name, values in self.cells.items()}

    def add(self, cells: Integers, panes: Integers, values: pa.Array) -> None:
        """Put each value in its cell, which is of the pane that starts at `panes`."""
        if values.null_count:
            valid = np.asarray(values.is_valid())
            cells, panes, values = cells[valid], panes[valid], values.drop_null()
        if self._kind == "distinct":
            self.note_seen(cells, panes, stable_hash(as_text(values)).view(np.int64))
        elif self._kind != "count":
            numbers = values.cast(pa.int64() if self._whole else pa.float64(), safe=False).to_numpy()
            if self._kind == "std":
                new = np.flatnonzero(self.cells["n"][cells] == 0)
                new = new[np.unique(cells[new], return_index=True)[1]]
                self.cells["origin"][cells[new]] = numbers[new]
                numbers = numbers - self.cells["origin"][cells]
                np.add.at(self.cells["squares"], cells, numbers * numbers)
            self._gather.at(self.cells["extreme" if "extreme" in self.cells else "sum"], cells, numbers)
        np.add.at(self.cells["n"], cells, 1)

    def result(self, cells: Integers, starts: Integers, panes: Iterable[int]) -> pa.Array:
        """Return the statistic of each group of `cells`, which are of `panes`. Groups begin at `starts`."""
        parts = {name: values[cells] for name, values in self.cells.items()}
        counts = np.add.reduceat(parts["n"], starts)
        if self._kind == "distinct":
            seen = self.seen(panes)
            seen = seen[:, np.argsort(seen[0])]
            firsts, stops = (np.searchsorted(seen[0], cells, side) for side in ("left", "right"))
            if len(cells) == len(starts):
                return pa.array(stops - firsts)
            owners, places = spread(stops - firsts, firsts)
            pairs = np.stack([_groups(starts, len(cells))[owners], seen[1, places]])
            return pa.array(np.bincount(_distinct(pairs)[0], minlength=len(starts)))
        with np.errstate(all="ignore"):
            values = self._values(parts, starts, counts)
        missing = None if _TAKES[self._kind] is None else (counts < 1 + (self._kind == "std")) | ~np.isfinite(values)
        return pc.cast(pa.array(values, mask=missing), self.field.arrow_type, safe=False)

    def clear(self, cells: Integers, panes: Iterable[int]) -> None:
        """Empty these cells, which are all those of `panes`."""
        for name, fill in self._fresh.items():
            self.cells[name][cells] = fill
        for pane in panes if self._seen else ():
            self._seen.pop(pane, None)

    def seen(self, panes: Iterable[int]) -> Integers:
        """Return the distinct values of each cell of these panes, as two rows: the cell, and the hash of the value."""
        lists = [self._seen[pane] for pane in panes if pane in self._seen]
        for parts in (pane_parts for pane_parts in lists if len(pane_parts) > 1):
            parts[:] = [_distinct(np.concatenate(parts, axis=1))]
        return np.concatenate([_NO_PAIRS, *(parts[0] for parts in lists)], axis=1)

    def note_seen(self, cells: Integers, panes: Integers, hashes: Integers) -> None:
        """Add to `seen`."""
        found = _distinct(np.stack([panes, cells, hashes]))
        for pane, pairs in by_pane(found[0], found[1:]):
            parts = self._seen.setdefault(pane, [])
            parts.append(pairs)
            if len(parts) > 100 or sum(part.size for part in parts[1:]) > parts[0].size + 200_000:
                self.seen([pane])

    @property
    def _gather(self) -> np.ufunc:
        return {"min": np.minimum, "max": np.maximum}.get(self._kind, np.add)

    def _values(self, parts: Mapping[str, NDArray[Any]], starts: Integers, counts: Integers) -> Any:
        match self._kind:
            case "count":
                return counts
            case "min" | "max":
                return self._gather.reduceat(parts["extreme"], starts)
            case "sum" | "mean":
                return np.add.reduceat(parts["sum"], starts) / (counts if self._kind == "mean" else 1)
        offsets = parts["sum"] / np.maximum(parts["n"], 1)
        means = parts["origin"] + offsets
        mean = np.add.reduceat(means * parts["n"], starts) / counts
        spreads = (
            parts["squares"] - parts["sum"] * offsets + parts["n"] * (means - mean[_groups(starts, len(means))]) ** 2
        )
        return np.sqrt(np.maximum(np.add.reduceat(spreads, starts), 0) / (counts - 1))


def _groups(starts: Integers, count: int) -> Integers:
    """Return the group of each of `count` cells, where groups begin at `starts`."""
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=count))


def by_pane(panes: Integers, values: Integers) -> Iterator[tuple[int, Integers]]:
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


class Figures(NamedTuple):
    """The rows of some windows, by window and then by key."""

    windows: Integers
    """The number of each row's window among those that were asked for."""
    keys: list[pa.Array]
    values: list[Integers | pa.Array]
    """The count, the statistics and the revision."""


class Cells:
    """The cells of all the panes that a window step still holds."""

    def __init__(self, source: Definition, key: Sequence[str], statistics: Mapping[str, Statistic]) -> None:
        self._key, self._statistics = key, statistics
        self._index = KeyIndex()
        self._key_schema = pa.schema([*((name, source.at(name).arrow_type) for name in key), ("", pa.string())])
        self._key_rows = LastRows(self._key_schema)  # by a key's slot: its fields, and last their text
        self._numbers = {name: np.empty(0, np.int64) for name in (*_FRESH, "key", "next_cell")}
        self._table, self._relink = np.empty(2, np.int64), True  # see `find_cells`

    @property
    def panes(self) -> list[int]:
        """The start of each pane that has cells."""
        starts = self._numbers["start"]
        panes: list[int] = np.unique(starts[starts != AFTER_ALL]).tolist()
        return panes

    def add(self, data: pa.RecordBatch, starts: Integers, values: Mapping[str, pa.Array]) -> None:
        """Put events in the panes that begin at `starts`, with each one's value for each statistic."""
        cells = self._cells_for(self._slots_of_events(data), starts)
        np.add.at(self._numbers["count"], cells, 1)
        for name, statistic in self._statistics.items():
            statistic.add(cells, starts, values[name])

    def changed(self, starts: Integers, length: int, *, giving: bool) -> Iterator[Figures]:
        """Yield the keys that have had events since their window was given, for windows that begin at rising `starts`.

        With `giving`, they count as given from now on.
        """
        panes = self._numbers["start"]
        cells = np.flatnonzero((panes >= starts[0]) & (panes < starts[-1] + length))
        cells = cells[np.argsort(panes[cells], kind="stable")]
        panes, (which, slots) = panes[cells], pd.factorize(self._numbers["key"][cells])
        keys = self._key_rows.take(slots)
        order = in_order(*(key for key in keys.columns if not pa.types.is_nested(key.type)))
        keys, ranks = keys.take(order).columns[:-1], np.argsort(order)[which]
        firsts, stops = np.searchsorted(panes, starts), np.searchsorted(panes, starts + length)
        # Windows that slide have each cell many times.
        cuts = np.flatnonzero(np.diff(np.cumsum(stops - firsts) // _MOST_AT_ONCE)) + 1
        for some in np.split(np.arange(len(starts)), cuts):
            own = slice(firsts[some[0]], stops[some[-1]])
            loop = {"cells": cells[own], "ranks": ranks[own], "order": Grouped.by_slot(ranks[own]).rows}
            loop |= {"firsts": firsts[some] - own.start, "stops": stops[some] - own.start}
            dealt, begins, windows, counts, own_ranks = group_cells(self._numbers | loop)
            held = pd.unique(panes[own]).tolist()
            results = [statistic.result(dealt, begins, held) for statistic in self._statistics.values()]
            changed, revisions = self._revisions(dealt[begins], starts[some][windows], counts, giving=giving)
            values = [counts[changed], *(result.take(changed) for result in results), revisions]
            yield Figures(some[windows[changed]], [key.take(own_ranks[changed]) for key in keys], values)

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
        for statistic in self._statistics.values():
            statistic.clear(cells, panes)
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
        tables = {"keys": pa.table(self._key_rows.take(slots[cells]))}
        panes = self.panes
        for name, statistic in self._statistics.items():
            numbers |= {f"{name}/{part}": values[cells] for part, values in statistic.cells.items()}
            seen = statistic.seen(panes)
            seen = seen[:, np.isin(seen[0], cells)]
            tables[f"{name}/seen"] = pa.table({"cell": np.searchsorted(cells, seen[0]), "hash": seen[1]})
        return {**tables, "cells": pa.table(numbers)}

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the cells of a snapshot."""
        saved, starts = snapshot["cells"], snapshot["cells"]["start"].to_numpy()
        cells = self._cells_for(self._slots_for(conformed(snapshot["keys"], self._key_schema)), starts)
        for name in _FRESH.keys() & saved.column_names:
            self._numbers[name][cells] = saved[name].to_numpy()
        for name, statistic in self._statistics.items():
            for part, values in statistic.cells.items():
                values[cells] = saved[f"{name}/{part}"].to_numpy()
            rows, hashes = (snapshot[f"{name}/seen"][column].to_numpy() for column in ("cell", "hash"))
            statistic.note_seen(cells[rows], starts[rows], hashes)

    def _with_text(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """Return the key fields, and a text that is equal where they are. Null is a key like any other."""
        columns = [*(with_one_zero(column_at(data, name)) for name in self._key), key_text_with_nulls(data, self._key)]
        return pa.record_batch(columns, schema=self._key_schema)

    def _slots_of_events(self, data: pa.RecordBatch) -> Integers:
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
            for statistic in self._statistics.values():
                statistic.make_room(room)
