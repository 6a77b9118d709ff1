"""One field of a generator, computed for many events at once. It may build on its own last value."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.connectors.generator.dialect import Dialect, Names
from geostreamz.connectors.generator.functions import Hidden
from geostreamz.events.columns import without
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions.common_types import alike, plain
from geostreamz.expressions.syntax import ExpressionText, quote
from geostreamz.expressions.terms import Scope, Term, cast, constant
from geostreamz.messages import Error

Columns = dict[Any, Any]
"""The fields so far by name, and the `Hidden` columns."""

MOST_INIT_BYTES = 10_000
_SAFE_SUM = 2.0**62


def evaluate(term: Term, columns: Columns) -> tuple[pa.Array, Problems]:
    """Return a value for each event, and the events for which there is none."""
    scope = Scope(columns, len(columns[Hidden.NUMBER]))
    values = scope.array(term.run(scope))
    return without(values, Problems.first_of(scope.problems))


def once(term: Term, start: int) -> Term:
    """Return the value of `term` before the first event, as a constant."""
    values, problems = evaluate(term, {Hidden.NUMBER: np.zeros(1, np.int64), Hidden.TIME: np.array([start])})
    if problems:
        raise Error(problems.reasons[0])
    if values.nbytes > MOST_INIT_BYTES:
        raise Error(f"its value takes more than {MOST_INIT_BYTES:,} bytes. Make it a resource.")
    return replace(constant(term.text, term.field, values[0]), is_none=term.is_none)


class Column:
    """A field's expression. If it `recurs`, it must be given every event, in order."""

    def __init__(self, name: str, text: str, names: Names, start: int) -> None:
        source, site = ExpressionText(text), f"field {name}"
        calls = [
            node
            for node in ast.walk(source.tree)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and source.name(node.func.id) == "last"
        ]
        self.recurs = bool(calls)
        if name in names.init and name not in names.fields and not isinstance(source.tree, ast.Name):
            _refuse_own_name(name, source)
        self.last: pa.Scalar = pa.scalar(None)
        self._step: tuple[int, Term] | None = None
        if calls:
            self._recur(source, names, site, calls, _first_value(name, source, names, calls, start))
        else:
            self._term = Dialect(source, names, site).term(source.tree)
        self.field = plain(self._term.field)

    def _recur(self, source: ExpressionText, names: Names, site: str, calls: list[ast.Call], first: Term) -> None:
        # `last(100) + normal(0, 1)` is a double, so its last value is one too.
        guess = Dialect(source, names, site, first.field).term(source.tree)
        first = alike(guess.text, [first, guess])[0]
        dialect = Dialect(source, names, site, first.field)
        self._term, self.last = cast(dialect.term(source.tree), first.field), first.constant
        if len(calls) == 1 and first.label in ("long", "double"):
            match source.tree:
                case ast.BinOp(left, ast.Add() | ast.Sub() as sign, step) if left is calls[0]:
                    self._step = (-1 if isinstance(sign, ast.Sub) else 1, cast(dialect.term(step), first.field))
                case ast.BinOp(step, ast.Add(), right) if right is calls[0]:
                    self._step = (1, cast(dialect.term(step), first.field))

    def values(self, columns: Columns) -> tuple[pa.Array, Problems]:
        """Return the field for these events, and those for which it cannot be computed."""
        if not self.recurs:
            return evaluate(self._term, columns)
        sums = self._summed(columns)
        return self._one_by_one(columns) if sums is None else (sums, NO_PROBLEMS)

    def _summed(self, columns: Columns) -> pa.Array | None:
        """Return a running sum, unless a null or an overflow is in the way."""
        if self._step is None or not self.last.is_valid:
            return None
        sign, step = self._step
        steps, _ = evaluate(step, columns)
        if steps.null_count:
            return None
        # The last value goes first, so that doubles are added in the same order wherever a chunk begins.
        terms = np.append(self.last.as_py(), sign * steps.to_numpy())
        with np.errstate(over="ignore"):
            if not np.abs(terms.astype(np.float64)).sum() < (_SAFE_SUM if step.is_whole else np.inf):
                return None
        sums = pa.array(terms.cumsum()[1:])
        self.last = sums[-1]
        return sums

    def _one_by_one(self, columns: Columns) -> tuple[pa.Array, Problems]:
        """An event that cannot be computed leaves the last value as it was."""
        values, wrong, reasons = [], [], []
        for row in range(len(columns[Hidden.NUMBER])):
            event = {name: column[row : row + 1] for name, column in columns.items()}
            value, problems = evaluate(self._term, event | {Hidden.LAST: pa.repeat(self.last, 1)})
            values.append(value)
            if problems:
                wrong.append(row)
                reasons.append(problems.reasons[0])
            elif value.nbytes > MOST_INIT_BYTES:
                raise Error(f"the value of {quote(self._term.text)} has grown past {MOST_INIT_BYTES:,} bytes.")
            else:
                self.last = value[0]
        return pa.concat_arrays(values), Problems(np.array(wrong, np.int64), reasons)


def _refuse_own_name(name: str, source: ExpressionText) -> None:
    """In `n + 1`, the init value `n` looks like the field's last value, and would give a constant."""
    nodes = list(ast.walk(source.tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    if any(isinstance(node, ast.Name) and node not in called and source.name(node.id) == name for node in nodes):
        raise Error(f"{name!r} is both this field and an init value. Write last() for its last value, or rename one.")


def _first_value(name: str, source: ExpressionText, names: Names, calls: list[ast.Call], start: int) -> Term:
    given = {source.text_of(argument): argument for call in calls for argument in call.args}
    if len(given) > 1 or any(len(call.args) > 1 for call in calls):
        raise Error(f"last() takes one first value, and here it has: {', '.join(map(quote, given))}.")
    if name in names.init:
        return names.init[name]
    if not given:
        raise Error(f"last() needs a first value. Write it as in last(0), or give 'init' a value named {name!r}.")
    (argument,) = given.values()
    return once(Dialect(source, replace(names, fields={}), f"first {name}").term(argument), start)
