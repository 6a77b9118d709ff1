"""The statistics that need every value: a median, a percentile, and a line through the positions."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import lines_as_wkb
from geostreamz.events.field import Field
from geostreamz.events.records import RecordArray, record_type, records_of
from geostreamz.expressions import Expression
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.crs import is_geographic
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.base.statistics.statistic import Entries, Statistic, groups_of
from geostreamz.steps.base.track_lists import TrackLists

_MOST_AT_ONCE = 2_000_000  # values; windows that slide have each many times


class Samples(Statistic):
    """A statistic that keeps a list of records in each cell."""

    keeps_values = True
    kind: ClassVar[np.dtype[Any]]

    def __init__(self, expression: Expression, field: Field) -> None:
        super().__init__(expression, field)
        self._lists = TrackLists({"samples": self.kind})

    @abstractmethod
    def records(self, times: Integers, values: pa.Array) -> RecordArray:
        """Return what it keeps of some values."""

    @abstractmethod
    def of(self, records: RecordArray, bounds: Integers) -> pa.Array:
        """Return the statistic of the records between each two bounds."""

    def include(self, entries: Entries, values: pa.Array) -> None:
        grouped = Grouped.by_slot(entries.cells)
        self._lists.add("samples", grouped.slots, self.records(entries.times, values).take(grouped.rows))

    def result(self, cells: Integers, starts: Integers, panes: Iterable[int]) -> pa.Array:
        counts, limits = np.add.reduceat(self.cells["n"][cells], starts), np.append(starts, len(cells))
        parts, cuts = [], np.flatnonzero(np.diff(np.cumsum(counts) // _MOST_AT_ONCE)) + 1
        for first, stop in zip([0, *cuts], [*cuts, len(starts)], strict=True):
            _, places = self._lists.places(cells[limits[first] : limits[stop]])
            parts.append(
                self.of(self._lists.columns["samples"].take(places), np.append(0, counts[first:stop].cumsum()))
            )
        return pa.concat_arrays(parts)

    def clear(self, cells: Integers, panes: Iterable[int]) -> None:
        super().clear(cells, panes)
        self._lists.clear(cells)

    def snapshot(self, cells: Integers, panes: Sequence[int]) -> Snapshot:
        return {"samples": self._lists.snapshot(cells)}

    def restore(self, cells: Integers, panes: Integers, tables: Snapshot) -> None:
        self._lists.restore(cells, tables["samples"])


@Rule
def _find_percentiles(values: Floats, bounds: Integers, share: float, results: Floats) -> None:
    """Write the percentile of each run of values, which it puts in another order."""
    for run in range(len(results)):
        low, high = bounds[run], bounds[run + 1] - 1
        if high < low:
            continue
        place = share * (high - low)
        wanted = low + int(place)
        while low < high:  # Hoare's selection
            pivot, left, right = values[wanted], low, high
            while left <= right:
                while values[left] < pivot:
                    left += 1
                while values[right] > pivot:
                    right -= 1
                if left <= right:
                    values[left], values[right], left, right = values[right], values[left], left + 1, right - 1
            low, high = left if right < wanted else low, right if wanted < left else high
        results[run] = values[wanted]
        if place > int(place):
            results[run] += (values[wanted + 1 : bounds[run + 1]].min() - values[wanted]) * (place - int(place))


class Percentile(Samples):
    """The number that so many percent lie below. Between two values it goes in a straight line, as numpy's does."""

    kind = np.dtype(np.float64)
    rules = (_find_percentiles,)

    def __init__(self, kind: str, expression: Expression, percent: float = 50) -> None:
        super().__init__(expression, Field("double"))
        self._share = percent / 100

    def records(self, times: Integers, values: pa.Array) -> RecordArray:
        return np.asarray(values.cast(pa.float64(), safe=False))

    def of(self, records: RecordArray, bounds: Integers) -> pa.Array:
        results = np.full(len(bounds) - 1, np.nan)
        _find_percentiles({}, values=records, bounds=bounds, share=self._share, results=results)
        return pa.array(results, mask=~np.isfinite(results))


class Line(Samples):
    """A line through some points in the order of their times. A lone point gives a line of no length."""

    kind = record_type({"time": "i8", "x": "f8", "y": "f8"})

    def __init__(self, kind: str, expression: Expression) -> None:
        super().__init__(expression, Field("geometry", crs=expression.field.crs))

    def records(self, times: Integers, values: pa.Array) -> RecordArray:
        return records_of(self.kind, len(times), time=times, x=values.field("x"), y=values.field("y"))

    def of(self, records: RecordArray, bounds: Integers) -> pa.Array:
        counts, lines = np.diff(bounds), groups_of(bounds[:-1], len(records))
        if ((np.diff(records["time"]) < 0) & (np.diff(lines) == 0)).any():
            records = records.take(np.lexsort((records["time"], lines)))
        drawn = np.flatnonzero(counts)
        lengths = np.maximum(counts[drawn], 2)
        owners, numbers = spread(lengths)
        records = records.take(bounds[drawn][owners] + np.minimum(numbers, counts[drawn][owners] - 1))
        wkb = lines_as_wkb(np.column_stack([records["x"], records["y"]]).ravel(), np.append(0, lengths.cumsum()))
        wkb = antimeridian.cut_wkb(wkb, records["x"]) if is_geographic(self.field.crs) else wkb
        return wkb.take(pa.array(np.cumsum(counts > 0) - 1, mask=counts == 0))
