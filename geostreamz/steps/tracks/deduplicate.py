"""Filter the events that have been seen before."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Operator, Step
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import DATE
from geostreamz.options import Holds
from geostreamz.steps.tracks.rate_limiter import RateLimiter, checked_key


class Deduplicate(Step):
    """Filter each event that equals one that passed a short time before. Null equals null."""

    positional = "key"

    type: Literal["deduplicate"] = "deduplicate"
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields to compare. All of them unless set."""
    within: Duration = timedelta(minutes=10)
    """An event is a duplicate if it is less than this after the one that passed. A key silent so long is forgotten."""

    @property
    def hint(self) -> str:
        return self.key[0] if self.key else ""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        source, within = inputs[IN], microseconds(self.within)
        key = checked_key(source, self.key or sorted(source.fields))
        texts = partial(_texts, key)
        return RateLimiter(source, key, texts, limit=1, interval=within, lateness=within, expire_after=within)


def _texts(key: Sequence[str], data: pa.RecordBatch) -> pa.Array:
    """Return a text for each row, which is equal where all its fields in `key` are equal or null."""
    parts = []
    for column in map(data.column, key):
        if column.type == DATE:
            parts.append(column.view(pa.int64()).cast(pa.string()))
        elif pa.types.is_floating(column.type):
            parts.append(pc.add(column, 0.0).cast(pa.string()))  # adding makes -0 into 0
        else:
            # The length tells an empty text from null, and a slash in a text from one between two.
            text = as_text(column)
            parts += [pc.binary_length(text).cast(pa.string()), text]
    return pc.binary_join_element_wise(*parts, "/", null_handling="replace")
