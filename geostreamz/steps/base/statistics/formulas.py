"""The option ``stats``: for each new field a statistic, or an expression of several."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.problems import Problems
from geostreamz.expressions import Expression, compile_expression
from geostreamz.expressions.common_types import plain
from geostreamz.messages import Error, about, suggest
from geostreamz.steps.base.statistics.distinct import Distinct
from geostreamz.steps.base.statistics.ends import End
from geostreamz.steps.base.statistics.samples import Line, Percentile
from geostreamz.steps.base.statistics.statistic import Entries, Statistic
from geostreamz.steps.base.statistics.sums import Sums

_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|(\w*)\s*\(|\w+|[][),]"""
)  # quoted signs do not count
_SUMMABLE = (*NUMBER_TYPES, "boolean")
_KINDS: dict[str, tuple[Callable[..., Statistic], tuple[str, ...] | None]] = {
    "count": (Sums, None),
    "distinct": (Distinct, None),
    **dict.fromkeys(("sum", "mean", "std"), (Sums, _SUMMABLE)),
    **dict.fromkeys(("min", "max"), (Sums, (*NUMBER_TYPES, "date"))),
    **dict.fromkeys(("median", "percentile"), (Percentile, NUMBER_TYPES)),
    **dict.fromkeys(("first", "last"), (End, None)),
    "line": (Line, None),
}
"""Each statistic's class, and the types that it takes, if not all."""


class _StatisticCall(NamedTuple):
    """A statistic within a text."""

    kind: str
    arguments: list[str]
    start: int
    stop: int


def _calls_in(text: str, offset: int = 0) -> Iterator[_StatisticCall]:
    """Yield the outermost statistics. With several arguments, ``min`` and ``max`` are the functions of expressions."""
    opening, depth, cuts = None, 0, []
    for token in _TOKEN.finditer(text, offset):
        if opening is None and token[1] in _KINDS:
            opening, depth, cuts = token, 0, [token.end()]
        depth += (token[0].endswith("(") or token[0] == "[") - (token[0] in (")", "]"))
        if opening and (not depth or (depth, token[0]) == (1, ",")):
            cuts.append(token.end())
        if opening and not depth:
            arguments = [text[start : stop - 1].strip() for start, stop in pairwise(cuts)]
            if opening[1] in ("min", "max") and arguments[1:]:
                yield from _calls_in(text[: token.start()], opening.end())
            else:
                yield _StatisticCall(opening[1], arguments, opening.start(), token.end())
            opening = None


def _statistic(call: _StatisticCall, source: Definition) -> Statistic:
    kind, (text, *more), (model, takes) = call.kind, call.arguments, _KINDS[call.kind]
    if kind == "percentile":
        if len(more) != 1 or not re.fullmatch(r"\d{1,3}(\.\d+)?", more[0]) or float(more[0]) > 100:
            raise Error("percentile takes an expression and a number from 0 to 100, as in 'percentile(SOG, 95)'.")
    elif more or not (text or kind in ("line", "count")):
        raise Error(f"{kind} takes one expression, as in '{kind}({'GEOMETRY' if kind == 'line' else 'SOG'})'.")
    expression = compile_expression(text or ("GEOMETRY" if kind == "line" else "1"), source)
    given = expression.field
    if takes and given.label not in takes:
        raise Error(f"{kind} cannot be taken of a {given.label}. Give it a number.")
    if kind == "line" and (given.label != "geometry" or given.shape == "any"):
        raise Error("line goes through points. Put a centroid step first.")
    return model(kind, expression, *map(float, more))


class Statistics:
    """The statistics of a step, and the fields that are worked out from them and from the `others` of its rows."""

    def __init__(self, stats: Mapping[str, str], source: Definition, others: Mapping[str, Field]) -> None:
        self._parts: dict[str, Statistic] = {}  # by the field that it is, or the name that formulas know it by
        self._fields_of_parts: dict[str, str] = {}
        self._formulas: dict[str, tuple[Expression, Definition]] = {}
        self.fields: dict[str, Field] = {}
        for name, text in stats.items():
            with about(name):
                self.fields[name] = self._add(name, text.strip(), source, others)
        parts = self._parts.values()
        self.reads = frozenset[str]().union(*(part.expression.reads for part in parts))
        self.rules = tuple(rule for part in parts for rule in part.rules)
        self.keeps_values = any(part.keeps_values for part in parts)

    def _add(self, name: str, text: str, source: Definition, others: Mapping[str, Field]) -> Field:
        calls, formula = list(_calls_in(text)), text
        is_alone = [(call.start, call.stop) for call in calls] == [(0, len(text))]
        for call in reversed(calls):
            part = name if is_alone else " ".join(text[call.start : call.stop].replace("`", "'").split())
            self._parts[part], self._fields_of_parts[part] = _statistic(call, source), name
            formula = f"{formula[: call.start]}`{part}`{formula[call.stop :]}"
        if is_alone:
            return self._parts[name].field
        parts = {part: statistic.field for part, statistic in self._parts.items()}
        definition = Definition("statistics", fields={**others, **self.fields, **parts})
        try:
            expression = compile_expression(formula, definition)
        except Error as error:
            if (called := re.search(r"there is no function '(\w+)'", str(error))) is None and not (
                (field := re.match(r"there is no field '(.+?)'", str(error))) and field[1] in source
            ):
                raise
            hint = suggest(called[1] if called else "", _KINDS)
            raise Error(
                f"{text!r} is not a statistic, such as 'mean(SOG)', or arithmetic between them. {hint}"
            ) from None
        self._formulas[name] = expression, definition.keeping(sorted(expression.reads) or ["count"])
        return plain(expression.field)

    def evaluate(self, events: Batch) -> tuple[dict[str, pa.Array], Problems]:
        """Return the events' values for each statistic, and the events that have none."""
        found = {name: part.expression.evaluate(events) for name, part in self._parts.items()}
        problems = [own.prefixed(f"{self._fields_of_parts[name]}: ") for name, (_, own) in found.items()]
        return {name: values for name, (values, _) in found.items()}, Problems.first_of(problems)

    def make_room(self, cells: int) -> None:
        """Have this many cells or more."""
        for part in self._parts.values():
            part.make_room(cells)

    def add(self, entries: Entries, values: Mapping[str, pa.Array], rows: Integers | None = None) -> None:
        """Put what `evaluate` gave, or these rows of it, in the cells."""
        for name, part in self._parts.items():
            part.add(entries, values[name] if rows is None else values[name].take(rows))

    def results(
        self, cells: Integers, starts: Integers, panes: Sequence[int], others: Mapping[str, pa.Array]
    ) -> list[pa.Array]:
        """Return each field for each group of cells, as `Statistic.result` does. A formula that fails gives null."""
        if not len(starts):
            return [pa.nulls(0, field.arrow_type) for field in self.fields.values()]
        columns = {**others, **{name: part.result(cells, starts, panes) for name, part in self._parts.items()}}
        for name, (expression, definition) in self._formulas.items():
            data = pa.record_batch([columns[field] for field in definition.fields], schema=definition.arrow_schema)
            columns[name] = expression.evaluate(Batch(definition, data, np.full((5, len(starts)), NO_TIME), NO_TIME))[0]
        return [columns[name] for name in self.fields]

    def clear(self, cells: Integers, panes: Sequence[int]) -> None:
        """Empty these cells, which are all those of `panes`."""
        for part in self._parts.values():
            part.clear(cells, panes)

    def snapshot(self, cells: Integers, panes: Sequence[int], columns: Mapping[str, Integers | pa.Array]) -> Snapshot:
        """Return some cells as tables. The one called ``cells`` has a row for each, with `columns` too."""
        numbers, tables = dict(columns), dict[str, pa.Table]()
        for name, part in self._parts.items():
            numbers |= {f"{name}/{number}": values[cells] for number, values in part.cells.items()}
            tables |= {f"{name}/{title}": table for title, table in part.snapshot(cells, panes).items()}
        return {**tables, "cells": pa.table(numbers)}

    def restore(self, cells: Integers, panes: Integers, snapshot: Snapshot) -> None:
        """Undo `snapshot`, into these cells, each of which is of one of the `panes`."""
        for name, part in self._parts.items():
            for number, values in part.cells.items():
                values[cells] = snapshot["cells"][f"{name}/{number}"].to_numpy()
            part.restore(cells, panes, {title.removeprefix(f"{name}/"): table for title, table in snapshot.items()})
