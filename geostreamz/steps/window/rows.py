"""The rows that a window step gives."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from geostreamz.events.batch import AFTER_ALL, CLOCK, Batch, Integers, as_dates
from geostreamz.events.definition import Definition
from geostreamz.events.field import CELL, NUMBER_TYPES, Field
from geostreamz.messages import Error
from geostreamz.steps.base.checks import free_name
from geostreamz.steps.base.statistics.formulas import Statistics

_OWN_FIELDS = {"window_start": Field("date"), "window_end": Field("date"), "count": Field("long")}
_LENGTHS_KEPT, _LENGTHS_OF_VALUES_KEPT, _LEAST_TIME_KEPT = 100, 2, 600_000_000


class WindowRows:
    """The fields of a window step's rows, and their statistics. A key that is a cell brings its polygon."""

    def __init__(self, source: Definition, key: Sequence[str], stats: Mapping[str, str]) -> None:
        self.source, self.key, names = source, key, [*key, *_OWN_FIELDS, *stats]
        for name in (name for name in names if names.count(name) > 1):
            raise Error(f"the result would have two fields called {name!r}. Rename one.")
        fields = {name: source.at(name) for name in key} | _OWN_FIELDS
        for cell in [name for name in key if CELL in fields[name].tags and fields[name].label == "string"][:1]:
            if not any(text.strip().startswith("cell_polygon") for text in stats.values()):
                stats = {free_name("geometry", names, "cell_"): f"cell_polygon(`{cell}`)", **stats}
        self.statistics = Statistics(stats, source, fields)
        self.reads = self.statistics.reads.union(key)
        self.definition = Definition(
            "windows",
            fields=fields | self.statistics.fields | {free_name("revision", names, "window_"): Field("long")},
            track_id=key[0] if len(key) == 1 and fields[key[0]].label in ("string", *NUMBER_TYPES) else None,
            time="window_end",
            geometry=next((name for name, own in self.statistics.fields.items() if own.label == "geometry"), None),
        )

    def time_kept(self, length: int) -> int:
        """Return for how long, at least, a window can be revised."""
        lengths = _LENGTHS_OF_VALUES_KEPT if self.statistics.keeps_values else _LENGTHS_KEPT
        return max(min(lengths * length, AFTER_ALL // 100), _LEAST_TIME_KEPT)

    def make(
        self, keys: Sequence[pa.Array], numbers: Sequence[Integers], cells: tuple[Integers, Integers, Sequence[int]]
    ) -> Batch:
        """Return rows from their keys; their starts, ends, counts, revisions and clocks; and their groups of cells."""
        starts, ends, counts, revisions, clocks = numbers
        columns = [*keys, as_dates(starts), as_dates(ends), pa.array(counts)]
        columns += self.statistics.results(*cells, dict(zip(self.definition.fields, columns, strict=False)))
        data = pa.record_batch([*columns, revisions], schema=self.definition.arrow_schema)
        rows = Batch.from_timer(self.definition, data, ends)
        rows.stamps[CLOCK] = clocks
        return rows
