"""The typed parts that an expression is built of, and the scope in which they run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import Batch
from geostreamz.events.columns import Flags
from geostreamz.events.field import NUMBER_TYPES, WHOLE_TYPES, Field
from geostreamz.events.problems import Problems
from geostreamz.expressions.context import ExpressionContext
from geostreamz.expressions.syntax import quote
from geostreamz.messages import Error

Value = Any
"""An Arrow array with a value for each row, or an Arrow scalar that stands for all rows."""

BOOLEAN, STRING, DATE = Field(type="boolean"), Field(type="string"), Field(type="date")
LONG, FLOAT, DOUBLE = Field(type="long"), Field(type="float"), Field(type="double")
_FALSE = pa.scalar(False)


class Scope:
    """One evaluation: the rows, and the problems found in them so far."""

    __slots__ = ("context", "count", "data", "events", "problems", "remembered")

    events: Batch
    context: ExpressionContext
    """This and `events` are set only where a whole expression runs."""

    def __init__(self, data: pa.RecordBatch, count: int) -> None:
        self.data = data
        self.count = count
        self.problems: list[Problems] = []
        self.remembered: dict[object, Value] = {}

    def array(self, value: Value) -> pa.Array:
        """Return `value` with an item for each row."""
        if not isinstance(value, pa.Scalar):
            return value
        # Arrow cannot repeat a list no times.
        return pa.repeat(value, self.count) if self.count else pa.nulls(0, value.type)

    def mask(self, condition: Value) -> Flags:
        """Mark the rows where `condition` is true, and not those where it is false or null."""
        marks: Flags = self.array(condition).fill_null(_FALSE).to_numpy(zero_copy_only=False)
        return marks

    def numbers(self, *values: Value) -> tuple[list[NDArray[Any]], Flags]:
        """Return numbers as numpy arrays, with anything in place of null, and the rows where any is null."""
        missing = np.zeros(self.count, np.bool_)
        for value in values:
            if not value.is_valid if isinstance(value, pa.Scalar) else value.null_count:
                missing |= self.mask(pc.is_null(value))
        return [raw_numbers(self.array(value)) for value in values], missing

    def reject(self, wrong: Flags, reason: str) -> None:
        """Give a reason to each row that `wrong` marks."""
        if wrong.any():
            self.problems.append(Problems.where(wrong, reason))

    def run_where(self, term: "Term", applies: Callable[[], Flags]) -> Value:
        """Run `term` on all rows, and keep its problems only in those to which it applies."""
        first = len(self.problems)
        value = term.run(self)
        if len(self.problems) > first:
            found = Problems.first_of(self.problems[first:])
            kept = np.flatnonzero(applies()[found.rows])
            del self.problems[first:]
            if len(kept):
                self.problems.append(Problems(found.rows[kept], [found.reasons[index] for index in kept.tolist()]))
        return value


def raw_numbers(values: pa.Array) -> NDArray[Any]:
    """View longs, dates or doubles without a copy. What stands in place of a null is arbitrary."""
    kind = np.float64 if pa.types.is_float64(values.type) else np.int64
    return np.frombuffer(values.buffers()[1] or b"", kind, len(values), 8 * values.offset * bool(len(values)))


@dataclass(frozen=True, eq=False)
class Term:
    """A part of an expression, with its type."""

    text: str
    field: Field
    run: Callable[[Scope], Value]
    constant: pa.Scalar | None = None
    """The value, if it is the same for all rows."""
    is_none: bool = False
    """Whether this is a bare ``None``, which takes the type of what it stands beside."""

    @property
    def label(self) -> str:
        """The type in words."""
        return "None" if self.is_none else self.field.label

    @property
    def is_number(self) -> bool:
        """Whether this is a single number."""
        return self.label in NUMBER_TYPES

    @property
    def is_whole(self) -> bool:
        """Whether this is a single short, integer or long."""
        return self.label in WHOLE_TYPES

    @property
    def known(self) -> Any:
        """The Python value of a constant, else None."""
        return None if self.constant is None else self.constant.as_py()

    def __str__(self) -> str:
        return quote(self.text) if self.is_none else f"{quote(self.text)} ({self.label})"


def constant(text: str, field: Field, value: Any) -> Term:
    """Return a term that has one value for all rows."""
    scalar = value if isinstance(value, pa.Scalar) else pa.scalar(value, field.arrow_type)
    return Term(text, field, lambda scope: scalar, scalar)


def literal(text: str, value: object) -> Term:
    """Return the term for a value that is written out."""
    match value:
        case None:
            return replace(constant(text, STRING, None), is_none=True)
        case bool():
            return constant(text, BOOLEAN, value)
        case int() if -(2**63) <= value < 2**63:
            return constant(text, LONG, value)
        case int():
            raise Error(f"{quote(text)} is too large for a long. Add .0 for a double, or quotes for text.")
        case float() if math.isfinite(value):
            return constant(text, DOUBLE, value)
        case str() if not any("\ud800" <= letter <= "\udfff" for letter in value):
            return constant(text, STRING, value)
    raise Error(f"{quote(text)} is not a value that a field can hold.")


def derived(text: str, field: Field, run: Callable[[Scope], Value], parts: Sequence[Term]) -> Term:
    """Return a term that `run` computes from `parts`. If they are all constant, it runs once, now."""
    if any(part.constant is None for part in parts):
        return Term(text, field, run)
    scope = Scope(None, 1)
    values = scope.array(run(scope))
    if scope.problems:
        raise Error(f"{scope.problems[0].reasons[0].rstrip('.')}, whatever the event.")
    return constant(text, field, values[0])


def computed(text: str, field: Field, kernel: Callable[..., Value], *parts: Term) -> Term:
    """Return a term that is ``kernel(*values)``, and cannot fail."""
    return derived(text, field, lambda scope: kernel(*[part.run(scope) for part in parts]), parts)


def checked(text: str, field: Field, kernel: Callable[..., Value], *parts: Term) -> Term:
    """Return a term that is ``kernel(scope, *values)``, and may reject rows."""
    return derived(text, field, lambda scope: kernel(scope, *[part.run(scope) for part in parts]), parts)


def arrow(name: str, options: Any = None) -> Callable[..., Value]:
    """Return an Arrow function, looked up once."""
    call = pc.get_function(name).call
    return lambda *values: call(values, options)


def shared(term: Term) -> Term:
    """Return a term that runs once in a scope, however often it is used."""

    def run(scope: Scope) -> Value:
        if term not in scope.remembered:
            scope.remembered[term] = term.run(scope)
        return scope.remembered[term]

    return replace(term, run=run)


def cast(term: Term, field: Field) -> Term:
    """Return `term` as another type, unchecked. ``None`` can become any type."""
    if term.is_none:
        return constant(term.text, field, None)
    if term.field.arrow_type == field.arrow_type:
        return term
    return computed(term.text, field, arrow("cast", pc.CastOptions.unsafe(field.arrow_type)), term)
