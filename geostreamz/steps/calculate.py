"""Add or replace fields with the values of expressions."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.expressions import Expression, compile_expression
from geostreamz.graph.element import IN, OUT
from geostreamz.graph.step import Emitter, Operator, Step
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds


def _as_formula(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value) if isinstance(value, int | float | None) else value


Formula = Annotated[str, BeforeValidator(_as_formula), Holds.EXPRESSION]
"""An expression. A number, a boolean or null stands for itself."""


class Calculate(Step):
    """Set fields to the values of expressions. Each expression can use the fields set before it."""

    positional = "fields"

    type: Literal["calculate"] = "calculate"
    fields: ByName[Formula]
    """The expression for each field. Naming a field that exists replaces it."""

    @property
    def hint(self) -> str:
        return next(iter(self.fields), "")

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        if not self.fields:
            raise Error("fields: give at least one field and its expression.")
        return _Calculating(self.fields, inputs[IN])


class _Calculating(Operator):
    def __init__(self, formulas: Mapping[str, str], definition: Definition) -> None:
        self._stages: list[tuple[str, Expression, Definition]] = []
        for name, text in formulas.items():
            with about(name):
                expression = compile_expression(text, definition)
                definition = definition.with_fields({name: expression.field})
            self._stages.append((name, expression, definition))
            self.reads |= expression.reads
        self.outputs = {OUT: definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        result, problems = batch, []
        for name, expression, definition in self._stages:
            values, found = expression.evaluate(result)
            result = result.with_columns(definition, {name: values})
            problems.append(found and found.prefixed(f"{name}: "))
        out.emit_sound(batch, result, Problems.first_of(problems))
