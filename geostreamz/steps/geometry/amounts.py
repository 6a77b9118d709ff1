"""Options that are a constant, or an expression that gives a number for each event."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch, Floats
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions import Expression, compile_expression
from geostreamz.geo.geodesy.distances import parse_distance
from geostreamz.geo.geodesy.sweeps import LARGEST_RADIUS
from geostreamz.messages import Error, about

_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_WITH_UNIT = re.compile(r"-?[\d.]+ ?[A-Za-z]+")


@dataclass(frozen=True)
class Span:
    """The values that an amount may have."""

    least: float
    most: float
    unit: str

    def refusal(self, value: float) -> str:
        """Say what is wrong with a value outside it."""
        return f"it should be from {self.least:,.10g} to {self.most:,.10g} {self.unit}, not {value:,.10g}."


METRES = Span(0, LARGEST_RADIUS, "metres")


class Amount:
    """An option's value for each event. A constant number of metres may have a unit, as in ``2km``."""

    def __init__(self, option: str, text: str, source: Definition, span: Span) -> None:
        self._option, self._span, text = option, span, text.strip()
        self._value: Expression | float
        with about(option):
            if _NUMBER.fullmatch(text) or (span is METRES and _WITH_UNIT.fullmatch(text)):
                self._value = float(text if _NUMBER.fullmatch(text) else parse_distance(text))
                if not span.least <= self._value <= span.most:
                    raise Error(span.refusal(self._value))
            else:
                self._value = compile_expression(text, source)
                if self._value.field.label not in NUMBER_TYPES:
                    raise Error(f"{text!r} gives a {self._value.field.label}; it should give a number of {span.unit}.")

    def evaluate(self, batch: Batch) -> tuple[Floats, Problems]:
        """Return the values, and the rows whose value fails or is out of its span. Those and nulls are NaN."""
        if not isinstance(self._value, Expression):
            return np.full(len(batch), self._value), NO_PROBLEMS
        column, failed = self._value.evaluate(batch)
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        wrong = (values < self._span.least) | (values > self._span.most)
        outside = Problems(np.flatnonzero(wrong), [self._span.refusal(value) for value in values[wrong]])
        return np.where(wrong, np.nan, values), Problems.first_of([failed, outside]).prefixed(f"{self._option}: ")
