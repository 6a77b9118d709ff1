"""Records that a format reads one at a time, gathered into parts of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Integers
from geostreamz.formats.decode.chunks import RawColumns, record_count
from geostreamz.formats.decode.files import LONGEST_RECORD
from geostreamz.messages import Error

_MOST_RECORDS = 10_000

Record = tuple[Any, str]
"""A decoded value, or the error that refuses it, and its text."""


def in_parts(records: Iterator[Record]) -> Iterator[tuple[list[Any], list[str], Integers]]:
    """Yield values, their texts and their positions, in at least one part. An error follows what was read.

    A value that is an Arrow batch takes a position for each of its rows.
    """
    values: list[Any] = []
    texts: list[str] = []
    first, count, size, failure = 1, 0, 0, None
    try:
        for value, text in records:
            if count >= _MOST_RECORDS or size > LONGEST_RECORD:
                yield values, texts, np.arange(first, first + count)
                first, values, texts, count, size = first + count, [], [], 0, 0
            values.append(value)
            texts.append(text)
            count, size = count + (len(value) if type(value) is pa.RecordBatch else 1), size + len(text)
    except Error as error:
        failure = error
    if values or not failure:
        yield values, texts, np.arange(first, first + count)
    if failure:
        raise failure


def raw_parts(
    found: Iterator[Any], as_raw: Callable[[list[Any], list[str], Integers], RawColumns]
) -> Iterator[RawColumns]:
    """Do as `in_parts`, and put each part into columns. Runs that are `RawColumns` already may come between."""
    before = 0
    for in_bulk, group in groupby(found, lambda some: isinstance(some, RawColumns)):
        start = before  # `in_parts` numbers its parts on from each other, and a run begins at 1
        for raw in group if in_bulk else starmap(as_raw, in_parts(group)):
            shift = before if in_bulk else start
            refused = [replace(reject, position=reject.position + shift) for reject in raw.refused]
            yield replace(raw, positions=raw.positions + shift, refused=refused)
            before += record_count(raw)
    if not before:
        yield as_raw([], [], np.arange(0))


def texts_between(block: Any, starts: Integers, ends: Integers) -> pa.Array:
    """Return the text from each start to its end, in a block that is UTF-8 there. The spans must be in order."""
    offsets = np.append(np.stack([starts, ends], axis=1, dtype=np.int32), np.int32(len(block)))
    with_gaps = pa.StringArray.from_buffers(offsets.size - 1, pa.py_buffer(offsets), pa.py_buffer(block))
    return with_gaps.take(np.arange(0, offsets.size - 1, 2))
