"""Keep the events that meet a condition."""

from typing import Annotated, Literal

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import Batch
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.options import Holds
from geostreamz.steps.base.expression_step import Evaluating, Expressions, ExpressionStep


class Filter(ExpressionStep):
    """Keep the events for which a condition is true. Where it is false or null, they are filtered."""

    positional = "where"

    type: Literal["filter"] = "filter"
    where: Annotated[str, Holds.EXPRESSION]
    """The condition, such as ``SOG > 5 and Status == 0``."""

    @property
    def hint(self) -> str:
        return self.where

    def operator(self, source: Definition, expressions: Expressions) -> Evaluating:
        return _Filtering(self.where, source, expressions)


class _Filtering(Evaluating):
    def __init__(self, where: str, definition: Definition, expressions: Expressions) -> None:
        self._condition = expressions.add(where, definition, condition=True)
        self.outputs = {OUT: definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        verdicts, problems = self.expressions.evaluate(self._condition, batch, out)
        kept = batch.filter(flags(verdicts))
        out.reject(batch, problems)
        out.count("filtered", len(batch) - len(kept) - len(problems))
        out.emit(kept)
