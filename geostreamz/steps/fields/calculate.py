"""Add or replace fields with the values of expressions."""

from collections.abc import Mapping
from typing import Literal

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.field import CELL
from geostreamz.events.problems import Problems
from geostreamz.expressions import Expression
from geostreamz.formats.decode.records import off_the_globe
from geostreamz.messages import Error, about
from geostreamz.options import ByName
from geostreamz.steps.base.expression_step import ExpressionOperator, Expressions, Formula, KeyedExpressionStep


class Calculate(KeyedExpressionStep):
    """A step that sets fields to the values of expressions. Each expression can use the fields set before it."""

    positional = "fields"

    type: Literal["calculate"] = "calculate"
    fields: ByName[Formula]
    """The expression for each field. Naming a field that exists replaces it."""

    @property
    def hint(self) -> str:
        return next(iter(self.fields), "")

    def keeps(self, field: str) -> bool:
        return field.partition(".")[0] not in {name.partition(".")[0] for name in self.fields}

    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        if not self.fields:
            raise Error("fields: give at least one field and its expression.")
        return CalculateOperator(self.fields, source, expressions)


class CalculateOperator(ExpressionOperator):
    """The operator of the calculate step."""

    def __init__(self, formulas: Mapping[str, str], definition: Definition, expressions: Expressions) -> None:
        self._stages: list[tuple[str, Expression, Definition]] = []
        for name, text in formulas.items():
            with about(name):
                expression = expressions.add(text, definition)
                # A tag stays with its field, and does not spread to copies.
                tags = [tag for tag in (definition[name].tags if name in definition else ()) if tag != CELL]
                tags += [CELL] * (CELL in expression.field.tags)
                definition = definition.with_fields({name: expression.field.copy(tags=tags)})
            self._stages.append((name, expression, definition))
        self._places_anew = not formulas.keys().isdisjoint(definition.geometry_fields)
        self.outputs = {OUT: definition}

    def carry(self, removals: Batch, out: Emitter) -> None:
        """It may work out the track id."""
        if self.expressions.has_memory:  # what follows tracks must not see them
            super().carry(removals, out)
            return
        self.process(IN, removals, own := Emitter())
        out.batches[OUT] += own.batches[OUT]

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        result, problems = batch, []
        for name, expression, definition in self._stages:
            values, found = self.expressions.evaluate(expression, result, out)
            result = result.with_columns(definition, {name: values})
            problems.append(found and found.prefixed(f"{name}: "))
        if self._places_anew:
            problems.append(off_the_globe(result.data, result.definition))
        out.emit_valid(batch, result, Problems.first_of(problems))
