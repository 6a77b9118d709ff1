"""Keep some fields, or leave some out."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.options import Holds


class Select(Step):
    """A step that keeps only these fields, in this order. A role goes when its field does."""

    positional = "fields"
    keeps_values = True

    type: Literal["select"] = "select"
    fields: Annotated[Names, Holds.FIELD]
    """The fields to keep."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return SelectOperator(inputs[IN].keeping(list(self.fields)))


class Drop(Step):
    """A step that leaves these fields out. A role goes when its field does."""

    positional = "fields"
    keeps_values = True

    type: Literal["drop"] = "drop"
    fields: Annotated[Names, Holds.FIELD]
    """The fields to leave out."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source = inputs[IN]
        dropped = {name: source[name] for name in self.fields}
        return SelectOperator(source.keeping([name for name in source.fields if name not in dropped]))


class Merge(Step):
    """A step that passes events on unchanged. It gives merged flows one name."""

    keeps_values = True

    type: Literal["merge"] = "merge"

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return SelectOperator(inputs[IN])


class SelectOperator(Operator):
    """The operator of the select, drop and merge steps."""

    def __init__(self, definition: Definition) -> None:
        self.outputs = {OUT: definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        out.emit(batch.with_columns(self.outputs[OUT]))
