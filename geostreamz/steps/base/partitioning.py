"""How a cluster splits a keyed operator over its workers, and joins what they give.

Any `KeyedOperator` is split by its key fields. Only one that departs from that needs `CustomPartitioning`.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from geostreamz.contracts.step import ALL_KEYS, Operator
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.steps.base.grouping import key_text
from geostreamz.steps.base.keyed import KeyedOperator


class CustomPartitioning(KeyedOperator):
    """A keyed operator whose rows are not simply split, and joined again, by its key fields."""

    result_key: tuple[str, ...] = ()
    """The fields of its results that hold the key, if they have other names."""

    def key_texts(self, port: str, batch: Batch) -> pa.Array | None:
        """Return each row's key as text, or None if one worker must see all the rows."""
        return None if self.key == ALL_KEYS else key_text(batch.data, self.key_fields)

    def without_repeats(self, rows: Batch, batches: Sequence[Batch]) -> Batch:
        """Return `rows`, which are the workers' `batches` joined, with what every worker gave only once."""
        return rows


def key_texts(operator: Operator, port: str, batch: Batch) -> pa.Array | None:
    """Return the text by which each row is sent to a worker, or None if the operator cannot be split."""
    if not isinstance(operator, KeyedOperator) or operator.key == ALL_KEYS:
        return None
    if isinstance(operator, CustomPartitioning):
        return operator.key_texts(port, batch)
    return key_text(batch.data, operator.key_fields)


def follows_tracks(operator: Operator, incoming: Mapping[str, Definition | None]) -> bool:
    """Tell whether an operator keeps its state by the plain track id of its one flow."""
    definition, *others = incoming.values()
    track = (definition and definition.track_id,)
    return not others and isinstance(operator, KeyedOperator) and operator.key == operator.key_fields == track


def result_key(operator: Operator) -> tuple[str, ...]:
    """Return the fields of an operator's rows by which those of its timers are ordered."""
    own = operator.result_key if isinstance(operator, CustomPartitioning) else ()
    return own or (() if operator.key == ALL_KEYS else operator.key)


def repeats_rows(operator: Operator) -> bool:
    """Tell whether every worker may give the same row, which `without_repeats` mends."""
    return isinstance(operator, CustomPartitioning) and (
        type(operator).without_repeats is not CustomPartitioning.without_repeats
    )
