"""Colours and sizes by the values of a field. A colour here is a number, and static/map.css says how it looks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import geostreamz as gs
from geostreamz_widgets.shared.texts import as_text

Codes = NDArray[np.uint8]

CLASSES = 10  # colours 0 to 9
_OTHER, _MISSING, _FIRST_OF_RAMP, _FIRST_CHOSEN = 10, 11, 12, 17
_STEPS = 5
_AGES = {15: "under 15 min ago", 60: "under 1 h ago", 240: "under 4 h ago", 1_440: "under a day ago", 0: "earlier"}
_MOST_NAMED = 50  # a field with more values is taken for an id, which a legend cannot explain


class Ramp:
    """A division of the numbers seen so far into a few round steps, which are whole while the numbers are."""

    def __init__(self) -> None:
        self._low, self._high, self._whole = np.inf, -np.inf, True

    def of(self, numbers: NDArray[np.float64]) -> tuple[NDArray[np.int64], list[tuple[int, str]]]:
        """Return each number's step from 0 to 4, or -1 for none, and the steps' names."""
        known = np.isfinite(numbers)
        self._low = numbers.min(initial=self._low, where=known)
        self._high = numbers.max(initial=self._high, where=known)
        self._whole = self._whole and bool(np.all(numbers == np.floor(numbers), where=known))
        if self._low > self._high:
            return np.full(len(numbers), -1), []
        ranges = self._ranges()
        steps = np.linspace(0, _STEPS - 1, len(ranges)).round().astype(np.int64)  # two or three lie far apart
        names = [as_text(low) if low == high else f"{as_text(low)} to {as_text(high)}" for low, high in ranges]
        found = steps[np.digitize(numbers, [low for low, _ in ranges[1:]])]
        return np.where(known, found, -1), list(zip(steps.tolist(), names, strict=True))

    def _ranges(self) -> list[tuple[float, float]]:
        if self._whole and self._high - self._low < _STEPS:
            return [(float(self._low + n),) * 2 for n in range(int(self._high - self._low) + 1)]
        unit = 10.0 ** np.floor(np.log10(self._high / _STEPS - self._low / _STEPS or 1))
        for step in unit * np.array([1, 2, 2.5, 5, 10, 20]):
            first, last = np.floor(self._low / step), np.ceil(self._high / step)
            if last - first <= _STEPS and (step.is_integer() or not self._whole):
                break
        edges = [float(step * (first + n)) for n in range(max(int(last - first), 1) + 1)]
        return [(low, high - (self._whole and high < edges[-1])) for low, high in pairwise(edges)]


class Colors:
    """The colours of a field's values: a ramp for numbers and ages, and else a choice that ignores their order."""

    def __init__(self, field: str, chosen: Mapping[Any, str]) -> None:
        self._field = field
        self._chosen = [str(value).lower() if isinstance(value, bool) else as_text(value) for value in chosen]
        self._ramp = Ramp()
        self._seen: set[str] = set()
        self.shows_ages = False
        """Whether the field has dates, whose colours change with the clock."""

    def of(self, batches: Sequence[gs.Batch], clock: int = 0) -> tuple[Codes, list[tuple[int | None, str]]]:
        """Return the colour of each event of the batches, and the legend. Ages are counted from `clock`."""
        columns = [column_of(batch, self._field) for batch in batches]
        legend: list[tuple[int | None, str]]
        self.shows_ages = not self._chosen and all(pa.types.is_timestamp(column.type) for column in columns)
        if self.shows_ages:
            times = pa.concat_arrays(columns).cast(pa.int64()).to_numpy(zero_copy_only=False)
            steps = len(_AGES) - 1 - np.digitize((clock - times) / 60e6, list(_AGES)[:-1])
            colors = np.where(np.isnan(times), _MISSING, _FIRST_OF_RAMP + steps).astype(np.uint8)
            legend = [(_FIRST_OF_RAMP + len(_AGES) - 1 - step, name) for step, name in enumerate(_AGES.values())]
        elif not self._chosen and all(_is_numeric(column) or pa.types.is_null(column.type) for column in columns):
            steps, names = self._ramp.of(numbers_of(batches, self._field))
            colors = np.where(steps < 0, _MISSING, _FIRST_OF_RAMP + steps).astype(np.uint8)
            legend = [(_FIRST_OF_RAMP + step, name) for step, name in names]
        else:
            colors, legend = self._by_class(pa.concat_arrays([_texts(column) for column in columns]))
        rest = [(_OTHER, "all others"), (_MISSING, "never" if self.shows_ages else "no value")]
        return colors, legend + [value for value in rest if (colors == value[0]).any()]

    def _by_class(self, column: pa.Array) -> tuple[Codes, list[tuple[int | None, str]]]:
        encoded = column.dictionary_encode()
        values, which = encoded.dictionary, encoded.indices.to_numpy()
        named = np.asarray(pc.not_equal(values, ""), bool)
        if self._chosen:
            found = pc.index_in(values, pa.array(self._chosen)).fill_null(-1).to_numpy()
            palette, listed = np.where(found < 0, _OTHER, _FIRST_CHOSEN + found), np.flatnonzero(named & (found >= 0))
        else:
            if len(self._seen) <= _MOST_NAMED:
                self._seen.update(values.filter(named)[: _MOST_NAMED + 1].to_pylist())
            if len(self._seen) > _MOST_NAMED:
                palette, listed = _favourites(values.to_numpy(zero_copy_only=False)), np.empty(0, np.int64)
            else:
                names = sorted(self._seen)
                groups = (_distinct(set(names[start : start + CLASSES])) for start in range(0, len(names), CLASSES))
                given = {name: color for group in groups for name, color in group.items()}
                palette = np.array([given.get(value, _MISSING) for value in values.to_pylist()], np.int64)
                listed = np.flatnonzero(named)
        sharing: dict[int, list[str]] = {}
        for name, color in sorted(zip(values.take(listed).to_pylist(), palette[listed].tolist(), strict=True)):
            sharing.setdefault(color, []).append(name)
        legend: list[tuple[int | None, str]] = [(color, as_text(names)) for color, names in sharing.items()]
        if len(self._seen) > CLASSES:
            legend.append((None, f"{named.sum():,} values; colours repeat"))
        return np.where(named, palette, _MISSING).astype(np.uint8)[which], legend


def column_of(batch: gs.Batch, field: str) -> pa.Array:
    """Return a field, or nulls if these events lack it."""
    return batch[field] if field in batch.definition else pa.nulls(len(batch))


def numbers_of(batches: Sequence[gs.Batch], field: str) -> NDArray[np.float64]:
    """Return a field of each batch in turn, with NaN where it is no number."""
    columns = (column_of(batch, field) for batch in batches)
    return np.concatenate(
        [
            column.to_numpy(zero_copy_only=False) if _is_numeric(column) else np.full(len(column), np.nan)
            for column in columns
        ],
        dtype=np.float64,
    )


def _favourites(values: NDArray[np.object_]) -> NDArray[np.int64]:
    hashes: NDArray[np.uint64] = pd.util.hash_array(values, categorize=False)  # the same in every process
    return (hashes % np.uint64(CLASSES)).astype(np.int64)


def _distinct(values: set[str]) -> dict[str, int]:
    """Give each value its favourite colour, unless one before it in the alphabet has that too."""
    names = sorted(values)
    favourites = dict(zip(names, _favourites(np.array(names, object)).tolist(), strict=True))
    owners = {color: name for name, color in reversed(favourites.items())}
    for name, color in favourites.items():
        if owners[color] != name:
            following = (number % CLASSES for number in range(color, color + CLASSES))
            owners[next(candidate for candidate in following if candidate not in owners)] = name
    return {name: color for color, name in owners.items()}


def _texts(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
    return column.cast(pa.string()).fill_null("")


def _is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
