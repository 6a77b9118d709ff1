"""A statistic, gathered in cells: one for each key and pane of time.

Values are added to a cell one by one in their order, so that a sum of doubles does not depend on the batches.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import stable_hash
from geostreamz.expressions import compile_expression
from geostreamz.messages import Error, suggest
from geostreamz.steps.base.last_rows import grown

_CALL = re.compile(r"\s*(\w+)\s*\((.+)\)\s*", re.DOTALL)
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


class Statistic:
    """One of `_TAKES`, of the values of an expression. Nulls are passed over."""

    def __init__(self, text: str, source: Definition) -> None:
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
        """For ``distinct``, by pane: columns of a cell and a value's hash. A list of one array has no repeats."""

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
        """Return the statistic of each group of `cells`, which are all those of `panes`. Groups begin at `starts`."""
        parts = {name: values[cells] for name, values in self.cells.items()}
        groups = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(cells)))
        counts = np.add.reduceat(parts["n"], starts)
        if self._kind == "distinct":
            seen, order = self.seen(panes), np.argsort(cells)
            pairs = np.stack([groups[order[np.searchsorted(cells, seen[0], sorter=order)]], seen[1]])
            return pa.array(np.bincount(_distinct(pairs)[0], minlength=len(starts)))
        with np.errstate(all="ignore"):
            values = self._values(parts, starts, groups, counts)
        missing = None if _TAKES[self._kind] is None else (counts < 1 + (self._kind == "std")) | ~np.isfinite(values)
        return pc.cast(pa.array(values, mask=missing), self.field.arrow_type, safe=False)

    def clear(self, cells: Integers, panes: Iterable[int]) -> None:
        """Empty these cells, which are all those of `panes`."""
        for name, fill in self._fresh.items():
            self.cells[name][cells] = fill
        for pane in panes:
            self._seen.pop(pane, None)

    def seen(self, panes: Iterable[int]) -> Integers:
        """Return the distinct values of each cell of these panes, as two rows: the cell, and the hash of the value."""
        lists = [self._seen[pane] for pane in panes if pane in self._seen]
        for parts in (pane_parts for pane_parts in lists if len(pane_parts) > 1):
            parts[:] = [_distinct(np.concatenate(parts, axis=1))]
        return np.concatenate([_NO_PAIRS, *(parts[0] for parts in lists)], axis=1)

    def note_seen(self, cells: Integers, panes: Integers, hashes: Integers) -> None:
        """Add to `seen`."""
        for pane, pairs in by_pane(panes, np.stack([cells, hashes])):
            parts = self._seen.setdefault(pane, [_NO_PAIRS])
            parts.append(pairs)
            if len(parts) > 100 or sum(part.size for part in parts[1:]) > parts[0].size + 200_000:
                self.seen([pane])

    @property
    def _gather(self) -> np.ufunc:
        return {"min": np.minimum, "max": np.maximum}.get(self._kind, np.add)

    def _values(self, parts: Mapping[str, NDArray[Any]], starts: Integers, groups: Integers, counts: Integers) -> Any:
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
        spreads = parts["squares"] - parts["sum"] * offsets + parts["n"] * (means - mean[groups]) ** 2
        return np.sqrt(np.maximum(np.add.reduceat(spreads, starts), 0) / (counts - 1))


def by_pane(panes: Integers, values: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each distinct pane, with its columns of `values`."""
    if len(panes) and (panes == panes[0]).all():
        yield int(panes[0]), values
    elif len(panes):
        order = np.argsort(panes, kind="stable")
        distinct, firsts = np.unique(panes[order], return_index=True)
        yield from zip(distinct.tolist(), np.split(values[..., order], firsts[1:], axis=-1), strict=True)


def _distinct(pairs: Integers) -> Integers:
    found = pa.table({"first": pairs[0], "second": pairs[1]}).group_by(["first", "second"], use_threads=False)
    return np.stack([column.to_numpy() for column in found.aggregate([]).columns])
