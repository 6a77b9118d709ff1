"""How a cluster splits a keyed operator over its workers, and joins what they give.

Any `KeyedOperator` is split by its key fields. Only one that departs from that needs `CustomPartitioning`.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from geostreamz.contracts.step import ALL_KEYS, Operator
from geostreamz.events.batch import AFTER_ALL, Batch
from geostreamz.steps.base.grouping import in_order, key_text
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


def gather(operator: Operator, batches: Sequence[Batch]) -> Batch:
    """Return as one what workers that hold different keys gave on one port for one tick."""
    custom, rows = operator if isinstance(operator, CustomPartitioning) else None, Batch.concat(batches)
    order, key = rows.order(), (custom and custom.result_key) or operator.key
    timed = np.flatnonzero(rows.seq[order] == AFTER_ALL)
    if len(timed) > 1 and all(name in rows.definition for name in key):
        own = rows.take(order[timed])
        order[timed] = order[timed][in_order(own.clock, own.time, *(own[name] for name in key))]
    return custom.without_repeats(rows.take(order), batches) if custom else rows.take(order)
