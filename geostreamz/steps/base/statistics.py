"""Statistics of expressions, kept in cells. A pane is a group of cells that are cleared together."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Integers
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import stable_hash
from geostreamz.expressions import compile_expression
from geostreamz.geo.linework import spread
from geostreamz.messages import Error, suggest
from geostreamz.steps.base.last_rows import grown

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


def saved_cells(
    statistics: Mapping[str, Statistic], cells: Integers, panes: Sequence[int]
) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    """Return what a snapshot has of some rising cells: columns for its table ``cells``, and further tables."""
    numbers: dict[str, Any] = {}
    tables = {}
    for name, statistic in statistics.items():
        numbers |= {f"{name}/{part}": values[cells] for part, values in statistic.cells.items()}
        seen = statistic.seen(panes)
        seen = seen[:, np.isin(seen[0], cells)]
        tables[f"{name}/seen"] = pa.table({"cell": np.searchsorted(cells, seen[0]), "hash": seen[1]})
    return numbers, tables


def restore_cells(statistics: Mapping[str, Statistic], cells: Integers, panes: Integers, snapshot: Snapshot) -> None:
    """Undo `saved_cells`, into these cells, each of which is of one of the `panes`."""
    for name, statistic in statistics.items():
        for part, values in statistic.cells.items():
            values[cells] = snapshot["cells"][f"{name}/{part}"].to_numpy()
        rows, hashes = (snapshot[f"{name}/seen"][column].to_numpy() for column in ("cell", "hash"))
        statistic.note_seen(cells[rows], panes[rows], hashes)
