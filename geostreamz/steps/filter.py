"""Keep the events that meet a condition."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from geostreamz.events.batch import Batch
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.expressions import compile_condition
from geostreamz.graph.element import IN, OUT
from geostreamz.graph.step import Emitter, Operator, Step
from geostreamz.options import Holds


class Filter(Step):
    """Keep the events for which a condition is true. Where it is false or null, they are filtered."""

    positional = "where"

    type: Literal["filter"] = "filter"
    where: Annotated[str, Holds.EXPRESSION]
    """The condition, such as ``SOG > 5 and Status == 0``."""

    @property
    def hint(self) -> str:
        return self.where

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return _Filtering(self.where, inputs[IN])


class _Filtering(Operator):
    def __init__(self, where: str, definition: Definition) -> None:
        self._condition = compile_condition(where, definition)
        self.outputs = {OUT: definition}
        self.reads = self._condition.reads

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        verdicts, problems = self._condition.evaluate(batch)
        kept = batch.filter(flags(verdicts))
        out.reject(batch, problems)
        out.count("filtered", len(batch) - len(kept) - len(problems))
        out.emit(kept)
