"""Make an event of each item of a list."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.columns import list_lengths
from geostreamz.events.definition import Definition
from geostreamz.messages import Error
from geostreamz.options import Holds


class Explode(Step):
    """A step that repeats each event for every item of a list field, which then holds that one item."""

    positional = "field"

    type: Literal["explode"] = "explode"
    field: Annotated[str, Holds.FIELD]
    """The list field."""
    keep_empty: bool = False
    """Pass an event with no items on once, with null. Unless set, it is filtered."""

    @property
    def hint(self) -> str:
        return self.field

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        field = inputs[IN][self.field]
        if not field.many:
            raise Error(f"{self.field!r} is a {field.label}, not a list. Name a field that holds several values.")
        return ExplodeOperator(self, inputs[IN].with_fields({self.field: field.copy(many=False)}))


class ExplodeOperator(Operator):
    """The operator of the explode step."""

    def __init__(self, step: Explode, definition: Definition) -> None:
        self._step = step
        self.outputs = {OUT: definition}
        self.reads = frozenset([step.field])

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        name, definition = self._step.field, self.outputs[OUT]
        items = batch[name].flatten()
        lengths = list_lengths(batch[name])
        rows = np.repeat(np.arange(len(batch)), np.maximum(lengths, self._step.keep_empty))
        if self._step.keep_empty:
            empty = lengths[rows] == 0
            items = items.take(pa.array(np.cumsum(~empty) - 1, mask=empty))
        else:
            out.count("filtered", np.count_nonzero(lengths == 0))
        # The lists are left out first, or each would be copied once for every item that it holds.
        blank = batch.with_columns(definition, {name: pa.nulls(len(batch), items.type)})
        out.emit(blank.take(rows).with_columns(definition, {name: items}))
