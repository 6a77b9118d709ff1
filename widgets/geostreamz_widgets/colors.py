"""Colours by the values of a field. A colour here is a number, and static/map.css says how it looks."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import geostreamz as gs
from geostreamz_widgets.texts import as_text

_CLASSES = 10  # colours 0 to 9
_OTHER, _MISSING, _FIRST_OF_RAMP = 10, 11, 12
_RAMP = 5


class Colors:
    """Numbers get a ramp over the range seen so far. Other values each keep the colour that they first got."""

    def __init__(self, field: str | None) -> None:
        self.field = field
        self._classes: list[str] = []
        self._low, self._high = np.inf, -np.inf

    def of(self, layers: list[gs.Batch]) -> tuple[list[NDArray[np.uint8]], list[tuple[int, str]]]:
        """Return the colour of each event, and the legend."""
        if self.field is None:
            return [np.zeros(len(events), np.uint8) for events in layers], []
        columns = [each[self.field] if self.field in each.definition else pa.nulls(len(each)) for each in layers]
        for column in filter(_is_numeric, columns):
            numbers = _numbers(column)
            self._low = numbers.min(initial=self._low, where=np.isfinite(numbers))
            self._high = numbers.max(initial=self._high, where=np.isfinite(numbers))
        colors = [self._by_size(each) if _is_numeric(each) else self._by_class(each) for each in columns]
        used = {int(color) for each in colors for color in np.flatnonzero(np.bincount(each))}
        legend = sorted(
            ((color, name) for color, name in enumerate(self._classes) if color in used), key=lambda e: e[1]
        )
        if max(used, default=0) >= _FIRST_OF_RAMP:
            steps = pairwise(self._edges())
            legend += [
                (_FIRST_OF_RAMP + n, f"{as_text(low)} to {as_text(high)}") for n, (low, high) in enumerate(steps)
            ]
        return colors, legend + [each for each in [(_OTHER, "all others"), (_MISSING, "no value")] if each[0] in used]

    def _edges(self) -> list[float]:
        """Return round numbers that cut the range into at most `_RAMP` steps."""
        unit = 10.0 ** np.floor(np.log10((self._high - self._low) / _RAMP or 1))
        for step in unit * np.array([1, 2, 2.5, 5, 10, 20]):
            first, last = np.floor(self._low / step), np.ceil(self._high / step)
            if last - first <= _RAMP:
                break
        return [float(step * (first + n)) for n in range(max(int(last - first), 1) + 1)]

    def _by_size(self, column: pa.Array) -> NDArray[np.uint8]:
        numbers = _numbers(column)
        steps = np.digitize(numbers, self._edges()[1:-1]) if self._low <= self._high else 0
        return np.where(np.isfinite(numbers), _FIRST_OF_RAMP + steps, _MISSING).astype(np.uint8)

    def _by_class(self, column: pa.Array) -> NDArray[np.uint8]:
        if pa.types.is_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
        column = column.cast(pa.string())
        missing = np.asarray(pc.equal(column, "").fill_null(True))
        if len(self._classes) < _CLASSES:
            counts = pc.value_counts(column.filter(~missing))
            commonest = counts.field("values").take(pc.sort_indices(pc.negate(counts.field("counts")))[: 2 * _CLASSES])
            self._classes = list(dict.fromkeys(self._classes + commonest.to_pylist()))[:_CLASSES]
        found = pc.index_in(column, pa.array(self._classes, pa.string())).fill_null(_OTHER)
        return np.where(missing, _MISSING, found).astype(np.uint8)


def _is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _numbers(column: pa.Array) -> NDArray[np.float64]:
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
